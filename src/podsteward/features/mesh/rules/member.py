"""What a pod says about its place in the mesh. Admission and registration both read it here."""

import re
from dataclasses import dataclass

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation, Unsupported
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

_META_KEY = re.compile(r"(?!consul-)[-_A-Za-z0-9]{1,128}")
_UNESCAPED_COMMA = re.compile(r"(?<!\\),")


@dataclass(frozen=True, slots=True)
class Member:
    service: str  # Empty: the name of its Kubernetes Service.
    kubernetes_service: str
    port: int  # 0: it only dials out.
    upstreams: dict[str, Upstream]
    tags: list[str]
    meta: dict[str, str]
    proxy_config: Json
    scrape_port: int  # 0: no metrics.


def namespace_allowed(namespace: str, settings: MeshSettings) -> bool:
    return (
        namespace not in NEVER_INJECTED
        and namespace not in settings.deny_namespaces
        and ("*" in settings.allow_namespaces or namespace in settings.allow_namespaces)
    )


def injected_by_us(pod: Pod) -> bool:
    return pod.labels.get(keys.MANAGED_BY) == keys.US and any(
        each.name == keys.INIT_CONTAINER for each in pod.spec.init_containers
    )


def read_member(
    annotations: Annotations, settings: MeshSettings, *, default_port: int = 0
) -> Member:
    """Read a pod's place in the mesh. Raises BadAnnotation or Unsupported."""
    for name in ("connect-service", "connect-service-port"):
        if "," in annotations.values.get(name, ""):
            raise Unsupported(
                f"annotation {keys.PREFIX}{name} is a list, and multi-port pods are not supported; "
                "give the pod one service and one port"
            )
    service, account = annotations.name("connect-service"), service_account_of(annotations.pod)
    if settings.auth_method and service not in ("", account):
        expected = f"{account}: under ACLs a service has the name of its pod's service account"
        raise BadAnnotation("connect-service", service, expected)
    default_port = annotations.port("connect-service-default-port", default_port)
    port = annotations.port("connect-service-port", default_port, least=0)
    if port == keys.PROXY_PORT:
        raise BadAnnotation("connect-service-port", str(port), "any port but the proxy's own")
    scrape_port = _scrape_port(annotations, settings)
    taken = {port: "the service", keys.PROXY_PORT: "the proxy", scrape_port: "the proxy's metrics"}
    return Member(
        service,
        annotations.name("kubernetes-service"),
        port,
        read_upstreams(annotations, enterprise=settings.enterprise, taken=taken),
        _tags(annotations),
        _meta(annotations),
        annotations.json("proxy-config-map", Json, "a JSON object") or {},
        scrape_port,
    )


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
