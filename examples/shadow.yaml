# A first rollout. It refuses nothing: `weir top` shows what it would, and status gives advice.
# When that looks right, remove `mode`. Later limits can be tried one at a time.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  mode: Shadow
  capacity: {perPod: 200/s}
  client:
    trustedProxies: [10.0.8.0/24]
  limits:
  - {name: per-ip, per: [IP], rate: 10/s, burst: 40}
  - {name: stricter, per: [IP], rate: 200/min, mode: Shadow}
