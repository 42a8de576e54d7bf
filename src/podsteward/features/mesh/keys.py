"""Mesh's labels, annotations and fixed names. Those of consul-k8s keep their meaning."""

from podsteward.core import traffic

PREFIX = "consul.hashicorp.com/"

INJECT = f"{PREFIX}connect-inject"
STATUS = traffic.MESH_LABEL  # Both a label and an annotation.
MANAGED_BY = f"{PREFIX}connect-inject-managed-by"
PORT = f"{PREFIX}connect-service-port"
TRANSPARENT_PROXY = f"{PREFIX}transparent-proxy"  # On a pod, or as a label on its namespace.
SERVICE_IGNORE = f"{PREFIX}service-ignore"  # A label on a Service.

DIAL = "podsteward.io/mesh-dial"
INBOUND = "podsteward.io/mesh-inbound"

US = "podsteward"  # Not consul-k8s's value, so that the two controllers leave each other alone.
HOLD = "hold.podsteward.io/consul"
REGISTERED = "podsteward.io/consul-service"  # The name and the ID that the pod's proxy was given.
LEASE = "podsteward-mesh"  # Where the leader says whether it reaches Consul,
FAULT = "podsteward.io/consul-fault"  # and if not, why,
VERSION = "podsteward.io/consul-version"  # and which version the servers report.
NAME_LABEL = "podsteward.io/mesh-name"  # On the Lease that gives a name to a namespace.

VOLUME = "consul-connect-inject-data"
FOLDER = "/consul/connect-inject"
LOGIN_VOLUME = "consul-connect-inject-login"
LOGIN_FOLDER = "/consul/login"
COPY_CONTAINER = "copy-consul-bin"
INIT_CONTAINER = "consul-connect-inject-init"
NETWORK_CONTAINER = "podsteward-mesh-network"
PROXY_CONTAINERS = {
    "builtin": "consul-connect-proxy",
    "envoy": "envoy-sidecar",
    "dataplane": "consul-dataplane",
}
PROXY_PORT = 20000  # Of a pod's first service. Each further one has the next.
REDIRECT_PORT = 20500  # Where the proxy listens for a dialled name, if the usual port is taken.
MAX_SERVICES = 10
PROXY_USER, INIT_USER = 5995, 5996


def numbered(name: str, index: int) -> str:
    """Name a container, a file or a record of one of a pod's services. The first has no number."""
    return f"{name}-{index}" if index else name
