"""What Consul should hold for a pod."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from podsteward.core.objects import Json, Object, View
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import (
    TRUE,
    Annotations,
    BadAnnotation,
    Unsupported,
)
from podsteward.features.mesh.rules.entries import CLUSTER_META, DIGEST_META, Entry, Holdings
from podsteward.features.mesh.rules.member import (
    Member,
    account_of,
    injected_by_us,
    namespace_allowed,
    read_member,
)
from podsteward.features.mesh.settings import MeshSettings

PROXY_SUFFIX = "-sidecar-proxy"


class ServiceSpec(View, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()

    def selects(self, pod: Pod) -> bool:
        return bool(self.spec.selector) and self.spec.selector.items() <= pod.labels.items()


@dataclass(frozen=True, slots=True)
class Pair:
    """A service and its proxy, in the fields that both of Consul's APIs share."""

    name: str
    service: Json
    proxy: Json

    @property
    def digest(self) -> str:
        return str(self.service["Meta"][DIGEST_META])


@dataclass(frozen=True, slots=True)
class Plan:
    remove: tuple[Entry, ...] = ()
    pair: Pair | None = None  # None leaves the rest of the pod's entries as they are.
    notice: Notice | None = None


def belongs(pod: Pod, settings: MeshSettings) -> bool:
    """An unready pod belongs too: its init container waits to be registered."""
    return (
        bool(pod.status.pod_ip)
        and not pod.finished
        and injected_by_us(pod)
        and namespace_allowed(pod.namespace, settings)
    )


def proxies_first(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """A proxy whose service has gone would stay passing."""
    return tuple(sorted(entries, key=lambda entry: not entry.is_proxy))


def plan_entries(
    pod: Pod, services: Iterable[Service], held: Holdings, settings: MeshSettings, *, cluster: str
) -> Plan:
    own = [each for each in held.entries.values() if each.uid == pod.uid and each.ours(cluster)]
    try:
        member = read_member(Annotations(pod), settings)
    except (BadAnnotation, Unsupported) as fault:
        # A slip in an edit of a live pod must not take it out of the mesh.
        return Plan(notice=Notice("BadConsulAnnotation", f"Consul is not updated: {fault}", True))
    name, service, notice = _identify(pod, member, services, settings)
    if not name:
        return Plan(proxies_first(own), notice=notice)
    identity = _choose_id(pod, name, own, held)
    pair = _define(pod, member, identity, name, service, settings, cluster)
    stale = (each for each in own if each.id not in (identity, identity + PROXY_SUFFIX))
    return Plan(proxies_first(stale), pair, notice)


def _identify(
    pod: Pod, member: Member, services: Iterable[Service], settings: MeshSettings
) -> tuple[str, str, Notice | None]:
    """The pod's name in Consul, which is empty if it has none, and its Kubernetes Service."""

    def none(why: str) -> tuple[str, str, Notice]:
        return "", "", Notice("NotRegistered", f"Not in Consul: {why}", warning=True)

    selecting = [each for each in services if each.selects(pod)]
    wanted = member.kubernetes_service
    required = member.service or (account_of(pod) if settings.auth_method else "")
    # The oldest, so that a Service added later does not rename a running pod.
    candidates = sorted(
        (
            each
            for each in selecting
            if each.labels.get(keys.SERVICE_IGNORE) not in TRUE and wanted in ("", each.name)
        ),
        key=lambda each: (each.name != required, each.created, each.name),
    )
    if not candidates:
        if wanted:
            return none(f"the Service {wanted} is absent, is ignored or does not select this pod")
        if selecting:
            return none(f"every Service that selects this pod has the label {keys.SERVICE_IGNORE}")
        if not member.service:
            return none(
                f"no Service selects this pod; add one, or set {keys.PREFIX}connect-service"
            )
        return member.service, "", None
    chosen, notice = candidates[0].name, None
    if required not in ("", member.service or chosen):
        return none(f"under ACLs the Service {chosen} needs a service account of the same name")
    if len(candidates) > 1 and not required:
        note = (
            f"{len(candidates)} Services select this pod, and it is registered as {chosen}; "
            f"choose one with {keys.PREFIX}kubernetes-service"
        )
        notice = Notice("SeveralServices", note)
    return member.service or chosen, chosen, notice


def _choose_id(pod: Pod, name: str, own: list[Entry], held: Holdings) -> str:
    """An ID has no namespace in it, so a namesake on this node may have the usual one."""
    usual = f"{pod.name}-{name}"
    unique = f"{usual}-{pod.uid[:8]}"
    owned = {each.id for each in own}
    taken = any(each in held.entries for each in {usual, usual + PROXY_SUFFIX} - owned)
    return unique if taken or {unique, unique + PROXY_SUFFIX} & owned else usual


def _define(
    pod: Pod,
    member: Member,
    identity: str,
    name: str,
    kubernetes_service: str,
    settings: MeshSettings,
    cluster: str,
) -> Pair:
    def filled(text: str) -> str:
        return pod.name if text == "$POD_NAME" else text

    meta = {key: filled(value) for key, value in member.meta.items()} | {
        "pod-name": pod.name,
        "pod-uid": pod.uid,
        "k8s-namespace": pod.namespace,
        "k8s-service-name": kubernetes_service,
        "managed-by": keys.US,
        CLUSTER_META: cluster,
    }
    if settings.backend == "catalog":
        meta["synthetic-node"] = "true"
    target: Json = {"DestinationServiceName": name, "DestinationServiceID": identity}
    if member.port:
        target |= {"LocalServiceAddress": "127.0.0.1", "LocalServicePort": member.port}
    if member.upstreams:
        target["Upstreams"] = list(member.upstreams.values())
    metrics = {"envoy_prometheus_bind_addr": f"0.0.0.0:{member.scrape_port}"}
    if config := member.proxy_config | (metrics if member.scrape_port else {}):
        target["Config"] = config
    shared = {"Address": pod.status.pod_ip, "Tags": list(map(filled, member.tags)), "Meta": meta}
    service = {"ID": identity, "Port": member.port, **shared}
    proxy = {"ID": identity + PROXY_SUFFIX, "Port": keys.PROXY_PORT, **shared}
    proxy |= {"Kind": "connect-proxy", "Proxy": target}
    # Consul returns an entry with defaults filled in, so the two could not be compared directly.
    text = msgspec.json.encode((service, proxy), order="sorted")
    meta[DIGEST_META] = hashlib.sha256(text).hexdigest()[:16]
    return Pair(name, service, proxy)
