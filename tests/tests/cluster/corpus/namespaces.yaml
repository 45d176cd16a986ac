# A namespace's rules. `tight` is in the reason why some pods get no sidecar there; elsewhere all do.
# `isFree` marks a quota that counts every request and limit.
plain: {}
privileged: {labels: {pod-security.kubernetes.io/enforce: privileged}}
baseline: {labels: {pod-security.kubernetes.io/enforce: baseline}}
restricted: {labels: {pod-security.kubernetes.io/enforce: restricted}}
openshift:
  labels: {pod-security.kubernetes.io/enforce: restricted}
  annotations: {openshift.io/sa.scc.uid-range: 1000680000/10000}
cpu-maximum: {limits: [{type: Container, max: {cpu: 500m}}]}
minimums: {limits: [{type: Container, min: {cpu: 100m, memory: 64Mi}, default: {cpu: 200m, memory: 128Mi}}]}
low-defaults: {limits: [{type: Container, default: {cpu: 20m, memory: 24Mi}, defaultRequest: {cpu: 10m, memory: 16Mi}}]}
ratios: {limits: [{type: Container, maxLimitRequestRatio: {cpu: 2, memory: 2}}]}
storage-bounds: {limits: [{type: Container, max: {ephemeral-storage: 4Gi}}]}
storage-maximum:
  limits: [{type: Container, default: {ephemeral-storage: 1Gi}}, {type: Pod, max: {ephemeral-storage: 2500Mi}}]
  tight: LimitRange
pod-ratios: {limits: [{type: Pod, maxLimitRequestRatio: {cpu: 2}}]}
pod-maximum: {limits: [{type: Pod, max: {cpu: 450m, memory: 300Mi}}], tight: LimitRange}
roomy-quota: {quota: {hard: {requests.cpu: 4, requests.memory: 4Gi, limits.cpu: 8, limits.memory: 8Gi, pods: 9}}, isFree: true}
tight-quota: {quota: {hard: {cpu: 410m, memory: 300Mi, limits.cpu: 450m, limits.memory: 300Mi}}, tight: ResourceQuota, isFree: true}
only-best-effort: {quota: {hard: {pods: 0}, scopes: [NotBestEffort]}}
terminating-quota: {quota: {hard: {limits.cpu: 1}, scopes: [Terminating]}}
