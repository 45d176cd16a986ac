# An HTTP and gRPC API with verified callers in tiers, costs by route, and firm handling of bots.
# The Secret `weir` in the same namespace holds the keys `jwks` and `partner-keys`.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: api
spec:
  selector:
    matchLabels: {app: api}
  capacity:
    perPod: 1000/s
    profile: API
  leakyBucket:
    weights: {trusted: 32}
  client:
    trustedProxies: [10.0.8.0/24]
    session:
      jwt:
        issuer: https://id.example
        audience: api
        jwksFrom: {secretKey: jwks}
    tiers:
    - {name: partner, keysFrom: {secretKey: partner-keys}}
    - {name: gold, claim: {name: plan, value: gold}}
  limits:
  - {name: paying, match: {tiers: [partner, gold]}, per: [Session], rate: 6000/min}
  - {name: reports, match: {grpc: {service: api.v1.Reports}}, per: [Session], rate: 30/min}
  routes:
  - name: export
    match: {pathPrefix: /export}
    cost: {base: 10, perKiB: 0.1, perSecond: 5, fromHeader: X-Db-Queries}
    priority: Low
  - {name: checkout, match: {pathPrefix: /checkout}, priority: High}
  - {name: events, match: {path: /events}, longLived: true}
  connections: {perIP: 100, headerTimeout: 5s, minBodyRate: 1KiB/s}
  behavior: {action: Ban, banFor: 10m}
  challenge: {when: UnderPressure}
