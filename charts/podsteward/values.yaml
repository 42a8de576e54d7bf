image:
  repository: localhost/podsteward
  tag: dev
  digest: ""  # sha256:... It wins over the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# podsteward's configuration: see docs/configuration.md. `namespace` is the release's.
config:
  liveness:
    requireAgent: true

# false leaves the webhook configurations out, so that an upgrade does not switch podsteward back on.
admission:
  enabled: true

priorityClassName: ""  # Empty: the chart's own class, podsteward.
logLevel: info
openshift: false  # true sets no user IDs, and lets the agent use the privileged SCC. Helm detects it too.

# docs/performance.md says where the requests and limits come from, and what a large cluster needs.
webhook:
  replicas: 3
  port: 8443  # A private GKE cluster's firewall lets its API servers reach only 443 and 10250.
  hostNetwork: false  # true where API servers cannot reach pods, as on EKS with another CNI.
  metricsPort: 0  # 0: 9810, or 9811 on the host's network, where the agent has 9810.
  shutdownDelaySeconds: 10
  allowedCIDRs: []  # The API servers' addresses. If set, a NetworkPolicy lets nobody else call the webhook.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

controller:
  replicas: 2
  apiQps: 50
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

agent:
  enabled: true  # false also makes `off` the default mode of liveness.
  criSocket: /run/containerd/containerd.sock  # k3s: /run/k3s/containerd/containerd.sock. CRI-O: /run/crio/crio.sock.
  metricsPort: 9810  # On the node's own network.
  watchTraffic: true  # Adds NET_RAW, for `drain-until: quiet`. With false, such drains wait for their time alone.
  seLinuxOptions: {}  # To open the socket on SELinux hosts. Bottlerocket: {type: super_t}. Others: {type: spc_t}.
  resources:
    requests: {cpu: 50m, memory: 80Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: [{operator: Exists}]

certs:
  provider: builtin  # Or cert-manager.
  leafSeconds: 604800
  caSeconds: 315360000
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 192Mi}
  nodeSelector: {}
  tolerations: []

# A Secret in this namespace with the controller's Consul ACL token.
consulToken:
  secretName: ""
  key: token

monitoring:
  podMonitor: false  # These two need the Prometheus operator.
  rules: false
  dashboard: false  # A ConfigMap for Grafana's sidecar.
  labels: {}

uninstall:
  force: false  # true, set beforehand, lets `helm uninstall` abandon pods that still need podsteward.
