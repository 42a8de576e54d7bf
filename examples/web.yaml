# A service whose restarts are budgeted, and whose pods leave traffic before they stop.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels:
        app: web
        podsteward.io/liveness: "true"
        podsteward.io/drain: "true"
    spec:
      containers:
      - name: web
        image: local.test/web:1  # The sandbox has this image.
        command: [python3, /app/web.py]
        livenessProbe:
          httpGet: {path: /live, port: 8080}
