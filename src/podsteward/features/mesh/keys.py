"""Mesh's labels, annotations and fixed names. Those of consul-k8s keep their meaning."""

PREFIX = "consul.hashicorp.com/"

INJECT = f"{PREFIX}connect-inject"
STATUS = f"{PREFIX}connect-inject-status"  # Both a label and an annotation.
MANAGED_BY = f"{PREFIX}connect-inject-managed-by"
PORT = f"{PREFIX}connect-service-port"
TRANSPARENT_PROXY = f"{PREFIX}transparent-proxy"  # On a pod, or as a label on its namespace.
SERVICE_IGNORE = f"{PREFIX}service-ignore"  # A label on a Service.

US = "podsteward"  # Not consul-k8s's value, so that the two controllers leave each other alone.
HOLD = "hold.podsteward.io/consul"
REGISTERED = "podsteward.io/consul-service"  # The name and the ID that the pod's proxy was given.
LEASE = "podsteward-mesh"  # Where the leader says whether it reaches Consul,
FAULT = "podsteward.io/consul-fault"  # and if not, why.

VOLUME = "consul-connect-inject-data"
FOLDER = "/consul/connect-inject"
LOGIN_VOLUME = "consul-connect-inject-login"
LOGIN_FOLDER = "/consul/login"
COPY_CONTAINER = "copy-consul-bin"
INIT_CONTAINER = "consul-connect-inject-init"
PROXY_CONTAINERS = {
    "builtin": "consul-connect-proxy",
    "envoy": "envoy-sidecar",
    "dataplane": "consul-dataplane",
}
PROXY_PORT = 20000
PROXY_USER, INIT_USER = 5995, 5996
