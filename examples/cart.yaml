# Three replicas whose liveness probe fails while a dependency is down, as it is here from the start.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart}
spec:
  replicas: 3
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
      - name: web
        image: local.test/web:1  # The sandbox has this image.
        command: [python3, /app/web.py]
        args: ["127.0.0.1:1"]  # The dependency. Nothing listens there.
        livenessProbe: {httpGet: {path: /live, port: 8080}, periodSeconds: 2}
