# For a cluster whose external metrics API is KEDA's. Prometheus must scrape the operator, and keep
# the `namespace` label of its metrics, as the chart's PodMonitor does.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop
spec:
  scaleTargetRef: {name: shop}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
  - type: prometheus
    metadata:
      serverAddress: http://prometheus-operated.monitoring:9090
      query: max(weir_demand_pods{namespace="shop", policy="shop"})
      threshold: "0.7"
      # With no value, as during a change of leader, stay at the current size.
      ignoreNullValues: "false"
