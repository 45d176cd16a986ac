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

{{/* The API server is in no mesh, and the operator's ports have TLS of their own. */}}
{{- define "weir.uninjected" -}}
weir.dev/inject: disabled
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
{{- end }}

{{/* These two are what the operator and the install check have in common. */}}
{{- define "weir.podSpec" -}}
securityContext:
  runAsNonRoot: true
  {{- if not (or .Values.openshift (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
  runAsUser: 14700
  runAsGroup: 14700
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.operator.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ . | quote }}
{{- end }}
{{- end }}
nodeSelector:
  {{- merge (deepCopy .Values.operator.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- with .Values.operator.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.sidecar.architectures }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions: [{key: kubernetes.io/arch, operator: In, values: {{ toJson . }} }]
{{- end }}
{{- end }}

{{- define "weir.container" -}}
image: {{ include "weir.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources:
  {{- toYaml .Values.operator.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the chart's context and a weight. The install check's objects go once it has passed. */}}
{{- define "weir.hookMetadata" -}}
{{- $root := index . 0 -}}
name: {{ $root.Release.Name }}-check
namespace: {{ $root.Release.Namespace | quote }}
annotations:
  helm.sh/hook: post-install,post-upgrade,post-rollback
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
