apiVersion: v2
name: weir
description: Keeps a Kubernetes service answering its real users during an HTTP flood
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars.
kubeVersion: ">=1.29.0-0"
keywords: [rate-limiting, ddos, sidecar, operator]
