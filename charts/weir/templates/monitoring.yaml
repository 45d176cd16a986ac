{{- $monitoring := .Values.monitoring | default dict }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "weir.monitoringMetadata" (list . "operator" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  podMetricsEndpoints:
  # The namespace of a policy's metrics is the policy's, and not the operator's.
  - {port: admin, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "weir.monitoringMetadata" (list . "sidecars" dict) | nindent 2 }}
spec:
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
  - {port: weir-admin}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "weir.monitoringMetadata" (list . "alerts" dict) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weir.monitoringMetadata" (list . "dashboard" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  weir.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
