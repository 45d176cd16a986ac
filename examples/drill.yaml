# For `weir drill` on loopback, in front of `weir sample-app --workers 10 --latency 10ms`.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  capacity:
    perPod: 1000/s
  client:
    trustedProxies: [127.0.0.1]
