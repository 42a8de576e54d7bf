# Queue workers that a scale-down takes idle first, and never in the middle of a task.
# In the sandbox, a GET of /work/600 gives a worker a task of ten minutes:
#   kubectl exec POD -- wget -qO- http://127.0.0.1:8080/work/600
#   kubectl scale deployment/workers --replicas=5
apiVersion: apps/v1
kind: Deployment
metadata:
  name: workers
spec:
  replicas: 10
  selector:
    matchLabels: {app: workers}
  template:
    metadata:
      labels:
        app: workers
        podsteward.io/drain: "true"
      annotations:
        podsteward.io/stop-last-check: ":8080/busy"  # 2xx: take another pod, if there is one.
        podsteward.io/drain-check: ":8080/idle"      # If it has to be this one, wait for a 2xx here,
        podsteward.io/drain-deadline-seconds: "3600" # for an hour at most.
    spec:
      containers:
      - name: worker
        image: local.test/web:1  # The sandbox has this image.
        command: [python3, /app/web.py]
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 2
