# shop reaches api at 127.0.0.1:1234, over mTLS. It needs mesh.consulAddress: see docs/mesh.md.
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
        consul.hashicorp.com/connect-service: api
    spec:
      containers:
        - {name: web, image: local.test/web:1, ports: [{containerPort: 8080}]}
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
        consul.hashicorp.com/connect-service-upstreams: api:1234
    spec:
      containers:
        - {name: web, image: local.test/web:1, ports: [{containerPort: 8080}]}
