# Everyone comes at once. They wait for up to 2 s, and those who are paying go first.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: sale
spec:
  selector:
    matchLabels: {app: sale}
  capacity: {perPod: 500/s, profile: FlashSale}
  client:
    trustedProxies: [10.0.8.0/24]
    session: {cookie: sid}
  limits:
  - {name: stock, match: {pathPrefix: /reserve}, rate: 200/s}    # for all pods together
  - {name: one-each, match: {pathPrefix: /reserve, methods: [POST]}, per: [Session], rate: 3/min}
  - {name: per-ip, per: [IP], rate: 10/s, burst: 60}
  routes:
  - {name: pay, match: {pathPrefix: /checkout}, priority: High}
  - {name: browse, match: {pathPrefix: /catalog}, priority: Low}
  challenge: {when: UnderPressure}
