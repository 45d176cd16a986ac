{{/* Every object has this name, and RBAC is narrowed to it. */}}
{{- define "weir.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "weir.clusterMetadata" -}}
name: {{ include "weir.name" . }}
labels:
  {{- include "weir.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "weir.metadata" -}}
{{ include "weir.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "weir.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}
{{- end }}

{{/* What the webhooks have in common. The operator alone writes caBundle. */}}
{{- define "weir.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
clientConfig:
  service:
    name: {{ include "weir.name" . }}
    namespace: {{ .Release.Namespace | quote }}
    path: /admit
    port: 443
{{- end }}

{{/* Takes the chart's context, the end of the object's name, and further labels. */}}
{{- define "weir.monitoringMetadata" -}}
{{- $root := index . 0 -}}
name: {{ $root.Release.Name }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (dict) ($root.Values.monitoring.labels | default dict) (index . 2) (include "weir.selector" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}
