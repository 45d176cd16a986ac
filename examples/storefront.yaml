# A shop behind a CDN and an ingress, which grows with its real users.
# Install the chart with externalMetrics.enabled=true, or see autoscaling/ for other ways.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  capacity:
    perPod: 400/s
    total: 4000/s                  # what the database can take
  client:
    trustedProxies: [10.0.8.0/24]  # the ingress
    trustedHops: 1                 # the CDN, which must be the only way to the ingress
    session: {cookie: sid}
  limits:
  - {name: per-ip, per: [IP], rate: 20/s, burst: 100}
  routes:
  - {name: checkout, match: {pathPrefix: /checkout}, priority: High}
  challenge: {when: UnderPressure}
  feedback:
    cpu: {above: 70%}              # written, so new pods share their processes, and cuts come in seconds
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: shop
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  minReplicas: 2
  maxReplicas: 12
  metrics:
  - type: External
    external:
      metric:
        name: weir_demand_pods
        selector:
          matchLabels: {policy: shop}
      target: {type: AverageValue, averageValue: 700m}
