# Everyone comes at once. They get in by order of arrival, and those inside can pay.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: sale
spec:
  selector:
    matchLabels: {app: sale}
  learnCapacity: true
  client:
    trustedProxies: [10.0.8.0/24]
    session: {cookie: sid}
  limits:
  - {name: one-each, match: {pathRegex: '^/reserve([./]|$)', methods: [POST]}, per: [Session], rate: 3/min}
  routes:
  - {name: payments, match: {path: /hooks/paid, sources: [192.0.2.0/24]}, reserve: 5%}
  - {name: pay, match: {pathPrefix: /checkout}, priority: High}
  response:
    page:
      title: You are in line for tickets
      message: A place in the line is no promise of a ticket.
      helpUrl: https://help.example/sale
      color: "#c2185b"
      # data:image/png;base64, and then the output of `base64 logo.png`
      logo: data:image/svg+xml;base64,PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIHdpZHRoPSI0MCIgaGVpZ2h0PSI0MCI+PGNpcmNsZSBjeD0iMjAiIGN5PSIyMCIgcj0iMjAiLz48L3N2Zz4=
      languages:
        es:
          title: Está en la cola de las entradas
          message: Un puesto en la cola no garantiza una entrada.
