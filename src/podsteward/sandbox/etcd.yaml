# A three-member etcd whose leader is updated last: try `kubectl rollout restart statefulset/etcd`.
# The sandbox has no DNS, so each member has a Service, by whose address its peers know it.
apiVersion: v1
kind: Service
metadata: {name: member-0}
spec:
  selector: {statefulset.kubernetes.io/pod-name: etcd-0}
  ports: [{port: 2380}]
  publishNotReadyAddresses: true
---
apiVersion: v1
kind: Service
metadata: {name: member-1}
spec:
  selector: {statefulset.kubernetes.io/pod-name: etcd-1}
  ports: [{port: 2380}]
  publishNotReadyAddresses: true
---
apiVersion: v1
kind: Service
metadata: {name: member-2}
spec:
  selector: {statefulset.kubernetes.io/pod-name: etcd-2}
  ports: [{port: 2380}]
  publishNotReadyAddresses: true
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels:
        app: etcd
        podsteward.io/drain: "true"
      annotations:
        podsteward.io/stop-last-check: ":8080/cgi-bin/leader"
    spec:
      containers:
      - name: etcd
        image: local.test/etcd:1  # The sandbox has this image.
        command:
        - sh
        - -c
        - |
          peer() { eval echo http://\$MEMBER_$1_SERVICE_HOST:2380; }
          exec etcd --name $HOSTNAME --data-dir /data/$MEMBER_0_SERVICE_HOST/$HOSTNAME \
            --initial-cluster etcd-0=`peer 0`,etcd-1=`peer 1`,etcd-2=`peer 2` \
            --initial-advertise-peer-urls `peer ${HOSTNAME#etcd-}` --listen-peer-urls http://0.0.0.0:2380 \
            --advertise-client-urls http://$HOSTNAME:2379 --listen-client-urls http://0.0.0.0:2379 \
            --election-timeout 5000 --heartbeat-interval 300
        readinessProbe:
          httpGet: {path: /health, port: 2379}
          periodSeconds: 1
          timeoutSeconds: 10
          failureThreshold: 10
        volumeMounts: [{name: data, mountPath: /data}]
      # etcd has no path that only its leader answers, so this gives it one.
      - name: role
        image: local.test/busybox:1
        command:
        - sh
        - -c
        - |
          mkdir -p /tmp/cgi-bin && cd /tmp && cat > cgi-bin/leader <<'END' && chmod +x cgi-bin/leader
          #!/bin/sh
          if wget -qO- http://127.0.0.1:2379/metrics | grep -q '^etcd_server_is_leader 1'
          then printf 'Status: 200 Leader\r\n\r\n'
          else printf 'Status: 404 Follower\r\n\r\n'
          fi
          END
          trap 'exit 0' TERM
          httpd -f -p 8080 & wait
      # The sandbox has no storage class. On a real cluster, use volumeClaimTemplates and drop the node.
      nodeSelector: {kubernetes.io/hostname: node1}
      volumes: [{name: data, hostPath: {path: /var/lib/kubelet/etcd}}]
