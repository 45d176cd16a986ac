# The whole policy that most services need: which pods, and what one of them can take.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  capacity:
    perPod: 50/s
