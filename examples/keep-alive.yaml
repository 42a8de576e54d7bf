# A server that sends its keep-alive clients elsewhere as soon as its pod's drain begins.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels:
        app: api
        podsteward.io/drain: "true"
      annotations:
        podsteward.io/drain-until: quiet
    spec:
      volumes:
      - name: drain
        downwardAPI:
          items:  # This file is empty, except while the pod drains.
          - path: draining
            fieldRef: {fieldPath: "metadata.labels['podopslifecycle.kusionstack.io/to-delete']"}
      containers:
      - name: api
        image: local.test/web:1  # The sandbox has this image.
        volumeMounts: [{name: drain, mountPath: /etc/podsteward}]
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 2
        command:
        - python3
        - -c
        - |
          import http.server, os, pathlib, signal

          class Handler(http.server.BaseHTTPRequestHandler):
              protocol_version = "HTTP/1.1"

              def do_GET(self):
                  self.send_response(200)
                  self.send_header("Content-Length", "0")
                  if pathlib.Path("/etc/podsteward/draining").read_text():
                      self.send_header("Connection", "close")
                  self.end_headers()

          signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
          http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports: [{port: 8080}]
