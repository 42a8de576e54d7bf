# A gang that saves its work when it is stopped, be it at its time limit or by preemption.
# Its notice is SIGTERM, and its grace period is the time that it has for the checkpoint.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      labels: {app: train}
      annotations:
        scheduling.volcano.sh/group-min-member: "2"
        podsteward.io/max-runtime-seconds: "20"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
      - name: train
        image: local.test/busybox:1  # The sandbox has this image.
        command:
        - sh
        - -c
        - |
          file=/checkpoints/$NAMESPACE-$JOB_COMPLETION_INDEX
          step=`cat $file 2>/dev/null || echo 0`
          trap 'echo $step > $file; echo saved step $step; exit 1' TERM
          echo starting at step $step
          while [ $step -lt 600 ]; do sleep 1 & wait; step=`expr $step + 1`; done
        env: [{name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
        volumeMounts: [{name: checkpoints, mountPath: /checkpoints}]
      # The sandbox has no storage class. On a real cluster, use a PersistentVolumeClaim and drop the node.
      nodeSelector: {kubernetes.io/hostname: node1}
      volumes: [{name: checkpoints, hostPath: {path: /var/lib/kubelet/checkpoints}}]
