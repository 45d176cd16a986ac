{{- if and (.Values.podDisruptionBudget).enabled (gt (int .Values.operator.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
{{- end }}
{{- if (.Values.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: control}]
    from: [{namespaceSelector: {}}]
  - ports: [{port: webhook}, {port: aggregated-api}]
    {{- with .Values.networkPolicy.apiServer }}
    from: {{ toJson . }}
    {{- end }}
  - ports: [{port: admin}]
    from:
    # A follower asks the leader for the autoscalers' metric.
    - podSelector:
        matchLabels:
          {{- include "weir.selector" . | nindent 10 }}
    {{- range .Values.networkPolicy.scrapers }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
