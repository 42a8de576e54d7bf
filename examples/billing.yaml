# One replica under a budget that allows no eviction. On stock Kubernetes its node can never be drained.
apiVersion: v1
kind: Namespace
metadata: {name: billing}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: invoices, namespace: billing}
spec:
  selector:
    matchLabels: {app: invoices}
  template:
    metadata:
      labels: {app: invoices}
    spec:
      containers:
      - name: web
        image: local.test/web:1  # The sandbox has this image.
        readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: invoices, namespace: billing}
spec:
  selector:
    matchLabels: {app: invoices}
  minAvailable: 1
