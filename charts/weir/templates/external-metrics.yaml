{{- if (.Values.externalMetrics).enabled }}
{{- $name := include "weir.name" . }}
# The operator alone writes caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.external.metrics.k8s.io
  labels:
    {{- include "weir.selector" . | nindent 4 }}
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, port: 9445}
---
# To read how the API server proves itself to an aggregated API.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "weir.clusterMetadata" . | nindent 2 }}
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
