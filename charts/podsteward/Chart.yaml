# `make chart` writes this, so that the chart has the package's version.
apiVersion: v2
name: podsteward
description: Gang admission, a Consul mesh, budgeted liveness restarts and graceful drains for pods
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
