# MediaWiki under crawlers. Readers and editors get through with no more than the first two fields.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: wiki
spec:
  selector:
    matchLabels: {app: wiki}
  client:
    trustedProxies: [10.0.8.0/24]
  learnCapacity: true
  limits:
  # A sign-in that works is answered with a redirect.
  - name: failed-sign-ins
    match: {methods: [POST], query: {title: "Special:UserLogin"}}
    per: [IP]
    rate: 20/h
    count: {statuses: [200]}
  routes:
  - {name: revisions, match: {methods: [GET], query: {oldid: "*"}}, priority: Low}
  response:
    page:
      message: Crawlers keep this wiki busy. Thank you for waiting.
      languages:
        de: {message: Crawler belasten dieses Wiki. Danke für Ihre Geduld.}
