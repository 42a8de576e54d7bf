"""What a pod says about its place in the mesh. Admission and registration both read it here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from podsteward.core import probe_relay
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import NAME, NAME_FORM, Annotations, BadAnnotation
from podsteward.features.mesh.rules.dial import Dial, read_dials
from podsteward.features.mesh.rules.inbound import is_closed
from podsteward.features.mesh.rules.upstreams import Upstream, read_upstreams
from podsteward.features.mesh.settings import MeshSettings

# The keys of an entry's meta that are ours. Consul takes 64 pairs in all.
OWN_META = (
    "pod-name",
    "pod-uid",
    "k8s-namespace",
    "k8s-service-name",
    "managed-by",
    "synthetic-node",
    "podsteward-cluster",
    "podsteward-digest",
)
MAX_META = 64 - len(OWN_META)
NEVER_INJECTED = ("kube-system", "kube-public")

_SERVICE, _PORT = "connect-service", "connect-service-port"
_META_KEY = re.compile(r"(?!consul-)[-_A-Za-z0-9]{1,128}")
_UNESCAPED_COMMA = re.compile(r"(?<!\\),")


@dataclass(frozen=True, slots=True)
class Member:
    """Member is one service of a pod, with its proxy. Only a pod's first one dials out."""

    service: str  # Empty: the name of its Kubernetes Service.
    kubernetes_service: str
    port: int  # 0: it only dials out.
    upstreams: dict[str, Upstream]
    tags: list[str]
    meta: dict[str, str]
    proxy_config: Json
    scrape_port: int  # 0: no metrics.
    index: int = 0  # Among the pod's services.
    dials: tuple[Dial, ...] = ()
    closed: bool = False
    # Whether packet rules lead dialled names to the proxy, which then needs none of their ports.
    redirected: bool = False
    clash: Dial | None = None  # At injection, a dialled name that needs those rules.

    @property
    def proxy_port(self) -> int:
        return keys.PROXY_PORT + self.index

    @property
    def listeners(self) -> dict[str, Upstream]:
        """Return the upstreams and the dialled names, each by its text."""
        dialled = {each.item: each.upstream(redirected=self.redirected) for each in self.dials}
        return self.upstreams | dialled


def namespace_allowed(namespace: str, settings: MeshSettings) -> bool:
    return (
        namespace not in NEVER_INJECTED
        and namespace not in settings.deny_namespaces
        and ("*" in settings.allow_namespaces or namespace in settings.allow_namespaces)
    )


def injected_by_us(pod: Pod) -> bool:
    return pod.labels.get(keys.MANAGED_BY) == keys.US and has_init_container(
        pod, keys.INIT_CONTAINER
    )


def has_init_container(pod: Pod, name: str) -> bool:
    return any(each.name == name for each in pod.spec.init_containers)


def read_member(
    annotations: Annotations, settings: MeshSettings, *, default_port: int = 0
) -> Member:
    """Read the pod's first service. Raises BadAnnotation."""
    return read_members(annotations, settings, default_port=default_port)[0]


def read_members(
    annotations: Annotations, settings: MeshSettings, *, default_port: int = 0
) -> list[Member]:
    """Read a pod's place in the mesh, service by service. Raises BadAnnotation."""
    pod = annotations.pod
    if "," in annotations.values.get(_SERVICE, "") or "," in annotations.values.get(_PORT, ""):
        services = _several_services(annotations)
    else:
        services = [_one_service(annotations, settings, default_port)]
    scrape_port = _scrape_port(annotations, settings)
    taken = {keys.PROXY_PORT + index: "the proxy" for index in range(len(services))}
    # A running pod stays as it was made, whatever the default has become.
    default = settings.inbound == "closed" and not injected_by_us(pod)
    if closed := is_closed(annotations, by_default=default):
        taken[probe_relay.PORT] = "the relay for probes"
    if keys.DIAL in annotations.values:
        taken[keys.REDIRECT_PORT] = "the proxy"
    for _, port in services:
        if port in taken:
            raise BadAnnotation(_PORT, str(port), "any port but the proxy's own")
    taken |= {port: "the service" for _, port in services} | {scrape_port: "the proxy's metrics"}
    upstreams = read_upstreams(annotations, enterprise=settings.enterprise, taken=taken)
    dials = read_dials(annotations, upstreams.values())
    first = Member(
        services[0][0],
        annotations.name("kubernetes-service"),
        services[0][1],
        upstreams,
        _tags(annotations),
        _meta(annotations),
        annotations.json("proxy-config-map", Json, "a JSON object") or {},
        scrape_port,
        dials=dials,
        closed=closed,
    )
    if dials and injected_by_us(pod):  # The rules are there or not, whatever has changed since.
        first = replace(first, redirected=has_init_container(pod, keys.NETWORK_CONTAINER))
    elif dials:
        clash = _clashing_dial(pod, first, taken)
        first = replace(first, redirected=closed or clash is not None, clash=clash)
    rest = replace(first, upstreams={}, dials=(), scrape_port=0) if services[1:] else first
    others = enumerate(services[1:], 1)
    return [first, *(replace(rest, service=name, port=port, index=n) for n, (name, port) in others)]


def _clashing_dial(pod: Pod, member: Member, taken: Iterable[int]) -> Dial | None:
    """Return a dialled name whose port the pod listens on too.

    Linux lets nobody listen on a port of one address while another listens on that port of all.
    """
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    ports = {p.container_port for each in containers for p in each.ports if p.protocol == "TCP"}
    ports.update(taken)
    ports.update(
        each.local_bind_port
        for each in member.upstreams.values()
        if each.local_bind_address in ("0.0.0.0", "::")
    )
    return next((each for each in member.dials if each.port in ports), None)


def _one_service(
    annotations: Annotations, settings: MeshSettings, default_port: int
) -> tuple[str, int]:
    service, account = annotations.name(_SERVICE), service_account_of(annotations.pod)
    if settings.auth_method and service not in ("", account):
        expected = f"{account}: under ACLs a service has the name of its pod's service account"
        raise BadAnnotation(_SERVICE, service, expected)
    default_port = annotations.port("connect-service-default-port", default_port)
    return service, annotations.port(_PORT, default_port, least=0)


def _several_services(annotations: Annotations) -> list[tuple[str, int]]:
    names, ports = annotations.items(_SERVICE), annotations.items(_PORT)
    annotations.text("connect-service-default-port")  # With a port for each, it has no say.
    if not 1 < len(names) <= keys.MAX_SERVICES:
        key = _SERVICE if names[1:] else _PORT
        expected = f"one port for each service in {_SERVICE}, and {keys.MAX_SERVICES} at most"
        raise BadAnnotation(key, annotations.values[key], expected)
    if len(ports) != len(names):
        expected = f"{len(names)} ports, one for each service in {_SERVICE}"
        raise BadAnnotation(_PORT, annotations.values.get(_PORT, ""), expected)
    services: dict[str, int] = {}
    for name, port in zip(names, ports, strict=True):
        if name in services or not NAME.fullmatch(name):
            raise BadAnnotation(_SERVICE, name, f"names of {NAME_FORM}, each once", item=True)
        if not (number := annotations.resolve(port)):
            expected = "a port from 1 to 65535, or the name of a container's port"
            raise BadAnnotation(_PORT, port, expected, item=True)
        services[name] = number
    return list(services.items())


def service_account_of(pod: Pod) -> str:
    return pod.spec.service_account_name or "default"


def _scrape_port(annotations: Annotations, settings: MeshSettings) -> int:
    enabled = annotations.switch("enable-metrics", settings.metrics.enabled)
    port = annotations.port("prometheus-scrape-port", settings.metrics.scrape_port, least=1024)
    return port if enabled and settings.proxy != "builtin" else 0


def _tags(annotations: Annotations) -> list[str]:
    tags = (
        tag.strip().replace("\\,", ",")
        for name in ("service-tags", "connect-service-tags")
        if (text := annotations.text(name))
        for tag in _UNESCAPED_COMMA.split(text)
    )
    return list(dict.fromkeys(filter(None, tags)))


def _meta(annotations: Annotations) -> dict[str, str]:
    """Read the meta within Consul's limits.

    Its catalog answers a breach with a 500, as if that might pass.
    """
    meta: dict[str, str] = {}
    for name, value in annotations.under("service-meta-"):
        key = name.removeprefix("service-meta-")
        if not _META_KEY.fullmatch(key):
            expected = "a key of letters, digits, - and _ that does not start with consul-"
            raise BadAnnotation(name, value, expected)
        if key in OWN_META:
            raise BadAnnotation(name, value, f"another key: podsteward writes {key} itself")
        if len(value.encode(errors="replace")) > 512:
            raise BadAnnotation(name, value, "512 bytes at most")
        if len(meta) == MAX_META:
            raise BadAnnotation(name, value, f"{MAX_META} service-meta annotations at most")
        meta[key] = value
    return meta
