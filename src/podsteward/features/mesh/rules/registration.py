"""What Consul should hold for a pod."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.annotations import (
    Annotations,
    BadAnnotation,
    Unsupported,
)
from podsteward.features.mesh.rules.entries import CLUSTER_META, DIGEST_META, Entry, Registrations
from podsteward.features.mesh.rules.inbound import was_closed
from podsteward.features.mesh.rules.member import (
    Member,
    injected_by_us,
    namespace_allowed,
    read_members,
)
from podsteward.features.mesh.rules.naming import (
    PROXY_SUFFIX,
    Holder,
    Naming,
    Registered,
    Service,
    choose_id,
    choose_name,
    name_among_several,
    name_taken,
    proxy_count,
    registered,
)
from podsteward.features.mesh.settings import MeshSettings


@dataclass(frozen=True, slots=True)
class Pair:
    """Pair is a service and its proxy, in the fields that both of Consul's APIs share."""

    name: str
    service: Json
    proxy: Json

    @property
    def digest(self) -> str:
        return str(self.service["Meta"][DIGEST_META])

    @property
    def index(self) -> int:
        """Return its place among the services of its pod."""
        return int(self.proxy.get("Port", keys.PROXY_PORT)) - keys.PROXY_PORT


@dataclass(frozen=True, slots=True)
class Plan:
    remove: tuple[Entry, ...] = ()
    pair: Pair | None = None  # None leaves the rest of the pod's entries as they are.
    notice: Notice | None = None
    further: tuple[Pair, ...] = ()  # The other services of a multi-port pod.

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return (self.pair, *self.further) if self.pair else ()


def belongs(pod: Pod, settings: MeshSettings) -> bool:
    """Return whether the pod belongs in Consul.

    An unready pod belongs too: its init container waits to be registered.
    """
    return (
        bool(pod.status.pod_ip)
        and not pod.finished
        and injected_by_us(pod)
        and namespace_allowed(pod.namespace, settings)
    )


def proxies_first(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Order entries for removal, proxies first: one whose service had gone would stay passing."""
    return tuple(sorted(entries, key=lambda entry: not entry.is_proxy))


def plan_entries(
    pod: Pod,
    services: Iterable[Service],
    held: Registrations,
    settings: MeshSettings,
    *,
    cluster: str,
    holder_of: Callable[[str], Holder | None] = lambda _: None,
) -> Plan:
    own = [each for each in held.entries.values() if each.uid == pod.uid and each.ours(cluster)]
    try:
        members = read_members(Annotations(pod), settings)
        _check_proxies(pod, members)
    except (BadAnnotation, Unsupported) as fault:
        # A slip in an edit of a live pod must not take it out of the mesh.
        return Plan(notice=Notice("BadConsulAnnotation", f"Consul is not updated: {fault}", True))
    services = list(services)
    pairs, notice = [], None
    for member in members:
        naming = (name_among_several if members[1:] else choose_name)(
            pod, member, services, settings
        )
        if not naming.name:
            return Plan(proxies_first(own), notice=naming.notice)
        if (holder := holder_of(naming.name)) and holder.namespace != pod.namespace:
            return Plan(proxies_first(own), notice=name_taken(naming.name, holder))
        identity = choose_id(pod, naming.name, own, held, member.index)
        notice = naming.notice or notice
        for dial in member.dials:  # Its proxy gets no listener, so such a call fails.
            meant = dial.namespace or pod.namespace
            if (holder := holder_of(dial.service)) and holder.namespace != meant:
                member = replace(member, dials=tuple(e for e in member.dials if e is not dial))
                notice = name_taken(dial.service, holder, dialled_as=f"{dial.service}.{meant}")
        service = next((each for each in services if each.name == naming.kubernetes_service), None)
        virtual = service.address_of(pod, member.port) if service else None
        pairs.append(_define(pod, member, identity, naming, virtual, settings, cluster))
    if members[0].closed and injected_by_us(pod) and not was_closed(pod):
        note = f"The pod is open, as it started without {keys.INBOUND}; replace it"
        notice = Notice("NotClosed", note, warning=True)
    wanted = {fields["ID"] for pair in pairs for fields in (pair.service, pair.proxy)}
    stale = (each for each in own if each.id not in wanted)
    return Plan(proxies_first(stale), pairs[0], notice, tuple(pairs[1:]))


def _check_proxies(pod: Pod, members: list[Member]) -> None:
    """Refuse an edit to the list of services. Each has its proxy, which cannot change."""
    records = [registered(pod, each.index) for each in members] if members[1:] else []
    renamed = any(r and r.service != m.service for r, m in zip(records, members, strict=False))
    if renamed or (injected_by_us(pod) and len(members) != proxy_count(pod)):
        raise Unsupported(
            f"its proxies are for another list than {keys.PREFIX}connect-service now has; "
            "replace the pod"
        )


def recording(pod: Pod, pair: Pair) -> dict[str, str]:
    """Return the annotation to write before the pair is registered, unless the pod has it."""
    record = Registered(pod.uid, pair.name, pair.service["ID"])
    key = keys.numbered(keys.REGISTERED, pair.index)
    return {} if record == registered(pod, pair.index) else {key: record.encode()}


def _define(
    pod: Pod,
    member: Member,
    identity: str,
    naming: Naming,
    virtual: tuple[str, int] | None,
    settings: MeshSettings,
    cluster: str,
) -> Pair:
    def filled(text: str) -> str:
        return pod.name if text == "$POD_NAME" else text

    meta = {key: filled(value) for key, value in member.meta.items()} | {
        "pod-name": pod.name,
        "pod-uid": pod.uid,
        "k8s-namespace": pod.namespace,
        "k8s-service-name": naming.kubernetes_service,
        "managed-by": keys.US,
        CLUSTER_META: cluster,
    }
    if settings.backend == "catalog":
        meta["synthetic-node"] = "true"
    target: Json = {"DestinationServiceName": naming.name, "DestinationServiceID": identity}
    if member.port:
        target |= {"LocalServiceAddress": "127.0.0.1", "LocalServicePort": member.port}
    # An older Consul would refuse the whole proxy for an upstream that this one has no use for.
    usable = [
        u for u in member.listeners.values() if settings.proxy != "builtin" or not u.needs_envoy
    ]
    if usable:
        target["Upstreams"] = usable
    anywhere = "[::]" if ":" in pod.status.pod_ip else "0.0.0.0"
    metrics = {"envoy_prometheus_bind_addr": f"{anywhere}:{member.scrape_port}"}
    if config := member.proxy_config | (metrics if member.scrape_port else {}):
        target["Config"] = config
    shared: Json = {
        "Address": pod.status.pod_ip,
        "Tags": list(map(filled, member.tags)),
        "Meta": meta,
    }
    if virtual:  # By it a caller with transparent proxy knows that a cluster IP is in the mesh.
        shared["TaggedAddresses"] = {"virtual": {"Address": virtual[0], "Port": virtual[1]}}
    service = {"ID": identity, "Port": member.port, **shared}
    proxy = {"ID": identity + PROXY_SUFFIX, "Port": member.proxy_port, **shared}
    proxy |= {"Kind": "connect-proxy", "Proxy": target}
    # Consul returns an entry with defaults filled in, so the two could not be compared directly.
    text = msgspec.json.encode((service, proxy), order="sorted")
    meta[DIGEST_META] = hashlib.sha256(text).hexdigest()[:16]
    return Pair(naming.name, service, proxy)
