apiVersion: v2
name: podsteward
description: Gang admission, a Consul mesh, budgeted liveness restarts and graceful drains for pods
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
