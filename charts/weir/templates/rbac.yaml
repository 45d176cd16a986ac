{{- $name := include "weir.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "weir.clusterMetadata" . | nindent 2 }}
rules:
- apiGroups: [weir.dev]
  resources: [ratelimitpolicies, ratelimitoverrides, addresslists]
  verbs: [list, watch]
- apiGroups: [weir.dev]
  resources: [ratelimitpolicies/status, ratelimitoverrides/status, addresslists/status]
  verbs: [patch]
- apiGroups: [weir.dev]
  resources: [ratelimitincidents]
  verbs: [list, watch, create, patch, delete]
# To remove those of `weir block` once they have expired.
- apiGroups: [weir.dev]
  resources: [ratelimitoverrides]
  verbs: [get, delete]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [list, watch]
- apiGroups: [metrics.k8s.io]
  resources: [pods]
  verbs: [list]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
{{- if (.Values.externalMetrics).enabled }}
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta1.external.metrics.k8s.io]
  verbs: [get, patch]
{{- end }}
# For the rules that a pod with a sidecar must still meet.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [limitranges, nodes, resourcequotas]
  verbs: [list]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ $name }}]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}]
  verbs: [get, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}]
  verbs: [get, create, update, patch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}]
  verbs: [get]
{{- range $kind, $metadata := dict "ClusterRole" "weir.clusterMetadata" "Role" "weir.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- /* Whoever can see or edit a namespace's workloads can do the same to its policies. */}}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-policy-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
- apiGroups: [weir.dev]
  resources: [ratelimitpolicies, ratelimitoverrides]
  verbs: {{ toJson $verbs }}
{{- if eq $role "edit" }}
# Signatures hold what clients sent.
- apiGroups: [weir.dev]
  resources: [ratelimitincidents]
  verbs: [get, list, watch]
{{- end }}
{{- end }}
