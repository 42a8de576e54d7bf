# shop calls api:8080 by its usual name, over mTLS, and nobody else can reach api.
# It needs mesh.consulAddress: see docs/mesh.md. Then: kubectl logs deploy/shop -c shop
apiVersion: v1
kind: Service
metadata: {name: api}
spec:
  selector: {app: api}
  ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata:
      labels: {app: api, podsteward.io/drain: "true"}
      annotations:
        consul.hashicorp.com/connect-inject: "true"
    spec:
      containers:
        - name: web
          image: local.test/web:1
          ports: [{containerPort: 8080}]
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        consul.hashicorp.com/connect-inject: "true"
        consul.hashicorp.com/connect-service: shop
        podsteward.io/mesh-dial: api:8080
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: shop
          image: local.test/busybox:1
          command: [sh, -c, "while sleep 2; do wget -qO- http://api:8080 && echo api answers; done"]
