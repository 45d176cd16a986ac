# One image holds the operator and the sidecar. Build it with scripts/image.
image:
  repository: weir
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Each must exist here and in every namespace with sidecars.
  pullSecrets: []

crds:
  # The CRDs are upgraded with the chart, and kept on uninstall.
  enabled: true

operator:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  # For clusters whose API server cannot reach pods, such as EKS with an overlay network. Each
  # replica then needs a node of its own, with webhook.port, adminPort, 9444 and 9445 free.
  hostNetwork: false
  # For metrics and probes.
  adminPort: 9090

# Leaves the operator's user to OpenShift. Helm sees that by itself, but `helm template` does not.
openshift: false

installCheck:
  # A Job that holds an install, upgrade or rollback until the webhook answers. It also finds the
  # cluster's Pod Security default.
  enabled: true

webhook:
  # The operator's own port. A private GKE cluster's firewall lets 10250 through.
  port: 9443
  # With Ignore, pods start with no sidecar while the operator is away, and status says so.
  # With Fail, pods that opted in wait for it.
  failurePolicy: Ignore
  timeoutSeconds: 10

externalMetrics:
  # Serves weir_demand_pods to autoscalers. A cluster has one external metrics API, so leave this
  # off where KEDA or prometheus-adapter has it.
  enabled: false

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's dashboard sidecar looks for.
  dashboard: false
  # For all three, such as the label that your Prometheus selects by.
  labels: {}

podDisruptionBudget:
  # It is made only for two replicas or more.
  enabled: true

networkPolicy:
  # Limits who can reach the operator. Each list holds NetworkPolicy peers.
  enabled: false
  # Such as [{ipBlock: {cidr: 10.0.0.0/28}}]. While it is empty, anyone can reach the webhook.
  apiServer: []
  # Who may read the operator's metrics.
  scrapers:
  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

# Defaults for injected sidecars. The pod annotation that overrides each is in brackets.
sidecar:
  # [weir.dev/capture] Redirect, Port, or Auto: Port where Pod Security forbids NET_ADMIN.
  capture: Auto
  # The Pod Security level of a namespace with no label: privileged, baseline, restricted, or Auto
  # for what the install check found.
  podSecurityDefault: Auto
  # [weir.dev/readiness-probe] Keep leaves the probe as written, for a load balancer that copies it.
  # Rewrite sends it by the sidecar's admin port. Auto is Keep on GKE and AKS.
  readinessProbe: Auto
  # Those that the image is built for, such as [amd64, arm64]. Empty means the operator's own.
  architectures: []
  # [weir.dev/app-cpu] Whether to share the pod's process namespace, to read the app's CPU each
  # second: enabled, disabled, or Auto for where the policy writes feedback.cpu. Otherwise the
  # app's CPU comes from the cluster's metrics API.
  appCpu: Auto
  # [weir.dev/kernel-drop] Whether to drop denied and banned sources with XDP. It adds a container
  # that starts with BPF, PERFMON and NET_ADMIN, and helps only where clients connect directly.
  kernelDrop: disabled
  # [weir.dev/secret] The optional Secret, in the pod's namespace, that holds each `secretKey`.
  secret: weir
  # [weir.dev/sidecar-{cpu,memory}-{request,limit}] The sidecar keeps within its memory limit.
  resources:
    requests: {cpu: 50m, memory: 32Mi}
    limits: {cpu: "1", memory: 128Mi}
  threads: 1
  logLevel: info
