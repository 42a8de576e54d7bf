# A team that comes later, and asks for its 4 GPUs. It needs gang.preemption.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: blue}
spec:
  deserved: {example.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: blue-1}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        scheduling.volcano.sh/group-min-member: "2"
        scheduling.volcano.sh/queue-name: blue
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 1
      containers:
      - name: worker
        image: local.test/busybox:1
        command: [sleep, "600"]
        resources:
          limits: {example.com/gpu: 2}
