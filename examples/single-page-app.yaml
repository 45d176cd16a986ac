# The API of an app whose shell comes from https://app.example.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: app-api
spec:
  selector:
    matchLabels: {app: app-api}
  client:
    trustedProxies: [10.0.8.0/24]
    # The app answers a signed-in user with `Weir-Vouch: true`.
    session: {cookie: sid}
  response:
    corsOrigins: [https://app.example]
