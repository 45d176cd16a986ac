{{- $sidecar := dict "image" (include "weir.image" .) "imagePullPolicy" .Values.image.pullPolicy "imagePullSecrets" .Values.image.pullSecrets }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "weir.selector" . | nindent 8 }}
        weir.dev/inject: disabled
      {{- with .Values.operator.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "weir.name" . }}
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
        {{- merge (deepCopy .Values.operator.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with .Values.operator.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "weir.selector" . | nindent 12 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 14700
        runAsGroup: 14700
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: {{ include "weir.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/weir-operator, --name={{ include "weir.name" . }}]
        {{- if (.Values.externalMetrics).enabled }}
        args: [--external-metrics-port=9445]
        {{- end }}
        env:
        - name: WEIR_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
        - name: WEIR_POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        - name: WEIR_POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        - name: WEIR_LOG
          value: {{ .Values.operator.logLevel }}
        - name: WEIR_SIDECAR
          value: {{ merge $sidecar .Values.sidecar | toJson | quote }}
        ports:
        - {name: webhook, containerPort: 9443}
        - {name: control, containerPort: 9444}
        - {name: aggregated-api, containerPort: 9445}
        - {name: admin, containerPort: 9090}
        startupProbe:
          httpGet: {path: /ready, port: admin}
          periodSeconds: 1
          failureThreshold: 600
        livenessProbe:
          httpGet: {path: /live, port: admin}
          timeoutSeconds: 5
        resources:
          {{- toYaml .Values.operator.resources | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook}
  - {name: control, port: 9444, targetPort: control}
  {{- if (.Values.externalMetrics).enabled }}
  - {name: aggregated-api, port: 9445, targetPort: aggregated-api}
  {{- end }}
---
# The operator fills this with its CA. Running sidecars trust no other, so it outlives an uninstall.
apiVersion: v1
kind: Secret
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
type: Opaque
---
# Created here, so that the operator needs no right to create Leases.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
