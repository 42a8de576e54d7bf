"""What a pod asks of its own network: closed ports, and dialled names whose ports it has too."""

from collections.abc import Mapping, Sequence

from podsteward.core import probe_relay, traffic
from podsteward.core.review import Draft
from podsteward.core.text import quoted
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import Annotations, Unsupported
from podsteward.features.mesh.rules.inbound import excluded_ports
from podsteward.features.mesh.rules.member import Member

_POD_SECURITY = "pod-security.kubernetes.io/enforce"


def check_network(pod: Draft, member: Member, namespace_labels: Mapping[str, str]) -> list[str]:
    """Refuse a pod that cannot have the packet rules that it needs, and return any warnings."""
    if member.closed:
        need = "to close the app's ports to callers outside the mesh takes an init container with NET_ADMIN"
        remedy = (
            f"set {keys.INBOUND}: open, or mesh.inbound for all pods, and admit only port "
            f"{keys.PROXY_PORT} by a NetworkPolicy (and the next port for each further service)"
        )
    else:
        assert member.clash
        need = (
            f"{keys.DIAL} has the item {quoted(member.clash.item)}, and the pod listens on "
            f"{member.clash.port} too; to share the port takes an init container with NET_ADMIN"
        )
        remedy = "have the app listen on another port"
    if (level := namespace_labels.get(_POD_SECURITY)) in ("baseline", "restricted"):
        raise Unsupported(
            f"{need}, which this namespace's PodSecurity level {level} forbids; "
            f"{remedy}, or label the namespace {_POD_SECURITY}=privileged"
        )
    if member.closed and any(key in pod.annotations for key in traffic.STORED_PROBES):
        raise Unsupported(
            "this pod's liveness probes were moved into an annotation before it reached us, and "
            f"could not get into a closed pod; leave them in its spec, or set {keys.INBOUND}: open"
        )
    if not member.closed:
        return [need]
    port, opened = (
        pod.annotations.get("prometheus.io/port"),
        keys.PREFIX + "transparent-proxy-exclude-inbound-ports",
    )
    if port and port != str(member.scrape_port) and opened not in pod.annotations:
        return [f"the pod is closed, so Prometheus cannot scrape it; list the port in {opened}"]
    return []


def network_args(members: Sequence[Member], annotations: Annotations) -> list[str]:
    """Write the arguments of `podsteward connect-network`."""
    first = members[0]
    args = [f"--redirect={each.address}:{each.port}" for each in first.dials]
    if first.closed:
        ours = (*(each.proxy_port for each in members), probe_relay.PORT, first.scrape_port)
        args += ["--closed", *(f"--open={p}" for p in (*ours, *excluded_ports(annotations)) if p)]
    return args


def check_reserved_ports(pod: Draft, members: Sequence[Member]) -> None:
    reserved = {each.proxy_port for each in members}
    reserved |= {probe_relay.PORT} if members[0].closed else set()
    reserved |= {keys.REDIRECT_PORT} if members[0].redirected else set()
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    for container in (*pod.spec.containers, *sidecars):
        for port in container.ports:
            if port.container_port in reserved:
                raise Unsupported(
                    f"the port {port.container_port} is the proxy's; have the app use another"
                )
