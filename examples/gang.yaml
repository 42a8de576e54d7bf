# A Job whose three pods start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        scheduling.volcano.sh/group-min-member: "3"
    spec:
      restartPolicy: Never
      containers:
      - name: worker
        image: local.test/busybox:1  # The sandbox has this image.
        command: [sleep, "20"]
        resources:
          requests: {cpu: 100m}
