# A public Git forge under AI crawlers. Costly pages take a solved challenge, while Git, the API,
# feeds and verified search engines get through. Apply lists/published.yaml first.
apiVersion: weir.dev/v1alpha1
kind: RateLimitPolicy
metadata:
  name: forge
spec:
  selector:
    matchLabels: {app: forge}
  learnCapacity: true
  client:
    trustedProxies: [10.0.8.0/24]
  limits:
  - {name: archives, match: {pathRegex: '^/[^/]+/[^/]+/archive/'}, per: [IP], rate: 10/h}
  routes:
  - name: named-crawlers
    match:
      headersRegex: {User-Agent: '(?i)GPTBot|ClaudeBot|CCBot|Bytespider|Amazonbot|meta-externalagent'}
      except: [{path: /robots.txt}]
    action: Deny
  - name: search-engines
    match: {sources: ["list:googlebot", "list:bingbot"], headersRegex: {User-Agent: '(?i)googlebot|bingbot'}}
    reserve: 5%
  - name: git
    match: {pathRegex: '^/[^/]+/[^/]+/(info/refs$|info/lfs/|git-(upload|receive)-pack$)'}
    challenge: Never
    longLived: true
  - name: history
    match: {pathRegex: '^/[^/]+/[^/]+/(blame|commits?|compare)/'}
    challenge: Always
    priority: Low
  - {name: programs, match: {pathRegex: '^/(api|v2)/|\.(rss|atom)$'}, challenge: Never}
  response:
    page:
      title: One moment, please
      message: Crawlers keep this forge busy. Cloning needs no check.
      helpUrl: https://status.example
