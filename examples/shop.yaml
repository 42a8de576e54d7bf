# A small shop that knows nothing of podsteward. `podsteward scan -f examples/shop.yaml` finds its risks.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store, namespace: shop}
spec:
  replicas: 3
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      containers:
      - name: web
        image: local.test/web:1  # The sandbox has this image.
        command: [python3, /app/web.py]
        readinessProbe: {httpGet: {path: /live, port: 8080}, periodSeconds: 1}
        livenessProbe: {httpGet: {path: /live, port: 8080}}
---
apiVersion: v1
kind: Service
metadata: {name: store, namespace: shop}
spec:
  selector: {app: store}
  ports: [{port: 8080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: store, namespace: shop}
spec:
  selector:
    matchLabels: {app: store}
  minAvailable: 3
