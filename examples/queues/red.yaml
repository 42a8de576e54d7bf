# A team that deserves 4 GPUs, and asks for 8. docs/guides/share-gpus.md has the steps.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: red}
spec:
  deserved: {example.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: red-1}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        scheduling.volcano.sh/group-min-member: "2"
        scheduling.volcano.sh/queue-name: red
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: worker
        image: local.test/busybox:1
        command: [sleep, "600"]
        resources:
          limits: {example.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: red-2}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        scheduling.volcano.sh/group-min-member: "2"
        scheduling.volcano.sh/queue-name: red
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: worker
        image: local.test/busybox:1
        command: [sleep, "600"]
        resources:
          limits: {example.com/gpu: 2}
