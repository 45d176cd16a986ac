# A small pod under Pod Security `restricted`, where the port's name moves to the sidecar.
# Apply it with shop.yaml, whose Service targets the port by name. It needs Kubernetes 1.33.
apiVersion: v1
kind: Namespace
metadata:
  name: small
  labels:
    pod-security.kubernetes.io/enforce: restricted
    weir.dev/inject: enabled
---
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: shop
  namespace: small
spec:
  selector:
    matchLabels: {app: shop}
  capacity: {perPod: 20/s, concurrency: 2}
  connections: {max: 500}    # keeps the sidecar within a few tens of MiB
