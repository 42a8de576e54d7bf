"""What mesh does to a new pod."""

from collections.abc import Callable, Iterator
from itertools import islice
from secrets import token_hex

from msgspec.structs import replace

from podsteward.core import probe_relay, traffic
from podsteward.core.objects import Json, Object
from podsteward.core.patch import MAX_EDITS, Append, Edit, Prepend, SetKey
from podsteward.core.review import Draft, DraftContainer, names_in
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules import support
from podsteward.features.mesh.rules.annotations import OWN, Annotations, BadAnnotation, Unsupported
from podsteward.features.mesh.rules.dial import alias_edits, low_port_edits
from podsteward.features.mesh.rules.inbound import relay_probes, was_closed
from podsteward.features.mesh.rules.member import (
    Member,
    injected_by_us,
    namespace_allowed,
    read_member,
    read_members,
)
from podsteward.features.mesh.rules.network import check_network, check_reserved_ports, network_args
from podsteward.features.mesh.rules.proxies import LAUNCHES, supports_upstream
from podsteward.features.mesh.rules.sidecar import MOUNT, OUR_CONTAINERS, Sidecar
from podsteward.features.mesh.settings import MeshSettings

_MARKS = (
    SetKey("labels", keys.STATUS, "injected"),
    SetKey("labels", keys.MANAGED_BY, keys.US),
    SetKey("annotations", keys.STATUS, "injected"),
)


class Injector:
    """Injector adds the Consul proxy to a new pod."""

    def __init__(self, settings: MeshSettings, new_token: Callable[[], str] = token_hex) -> None:
        self._settings, self._sidecar, self._new_token = settings, Sidecar(settings), new_token

    def considers(self, pod: Draft, namespace: str) -> bool:
        asks = self._settings.default_inject or keys.INJECT in pod.annotations
        return asks and namespace_allowed(namespace, self._settings)

    def admit(self, pod: Draft, namespace: Object) -> Verdict:
        annotations = Annotations(pod)
        try:
            if annotations.text("connect-inject-status") or injected_by_us(pod):
                return self._again(pod, annotations)
            if not annotations.switch("connect-inject", self._settings.default_inject):
                return outside_the_mesh(pod)
            return self._inject(pod, annotations, namespace)
        except BadAnnotation as fault:
            return Deny("BadConsulAnnotation", str(fault))
        except Unsupported as fault:
            return Deny("Unsupported", str(fault))

    def _again(self, pod: Draft, annotations: Annotations) -> Allow:
        """Admit a pod that is marked as injected already.

        Another webhook may have added a container since our first pass.
        """
        if injected_by_us(pod):
            member = read_member(annotations, self._settings)
            edits, draft = _bounded(_variables(pod, member, self._settings)), None
            if was_closed(pod) and (token := pod.annotations[probe_relay.TOKEN]).isalnum():
                relayed, draft = relay_probes(pod, token, OUR_CONTAINERS)
                edits += tuple(relayed)
                if relayed and not probe_relay.token_of(pod):
                    relay = self._sidecar.relay_container(token)
                    edits += (Prepend("/spec/initContainers", (relay,), to_empty=False),)
            change = "fit a new container to the mesh" if edits else ""
            return Allow("AlreadyInjected", edits, change, draft=draft)
        containers = (*pod.spec.containers, *pod.spec.init_containers)
        if any(each.name in OUR_CONTAINERS for each in containers):
            return Allow("AlreadyInjected", warnings=outside_the_mesh(pod).warnings)
        warning = f"{keys.STATUS} is set, so no proxy is added; take it out of the template"
        return Allow("AlreadyInjected", warnings=(warning,))

    def _inject(self, pod: Draft, annotations: Annotations, namespace: Object) -> Allow:
        settings = self._settings
        if conflict := settings.conflict():  # Only now are the servers' version and images known.
            raise Unsupported(f"mesh.{conflict[0]} does not suit your Consul: {conflict[1]}")
        support.check_pod(pod, annotations)
        warnings = support.check_transparency(annotations, namespace.labels, settings)
        ports = pod.spec.containers[0].ports if pod.spec.containers else ()
        members = read_members(
            annotations, settings, default_port=ports[0].container_port if ports else 0
        )
        check_reserved_ports(pod, members)
        first = members[0]
        launches = [LAUNCHES[settings.proxy](each, annotations, settings) for each in members]
        proxies = [
            container
            for member, launch in zip(members, launches, strict=True)
            for container in self._sidecar.containers(launch, annotations, member)
        ]
        edits: list[Edit] = [
            *_bounded(_variables(pod, first, settings)),
            *_mounts(pod, annotations),
            *_MARKS,
        ]
        # These start before the pod's own init containers, which may serve, be probed or dial.
        head: list[Json] = []
        draft = None
        if first.closed or first.redirected:
            warnings += check_network(pod, first, namespace.labels)
            head.append(self._sidecar.network_container(network_args(members, annotations)))
        if first.closed:
            relayed, draft = relay_probes(pod, token := self._new_token(), OUR_CONTAINERS)
            edits += [*relayed, SetKey("annotations", probe_relay.TOKEN, token)]
            has_check = any(each.annotations.keys() & traffic.CHECKS for each in (pod, namespace))
            head += [self._sidecar.relay_container(token)] if relayed or has_check else []
        if first.dials:
            edits += alias_edits(pod, first.dials, namespace.name, settings.cluster_domain)
            edits += () if first.redirected else low_port_edits(pod, first.dials)
            head, proxies = head + proxies, []
        edits += _additions(pod, self._sidecar.volumes(annotations, members), head, proxies)
        if first.port and keys.PORT not in pod.annotations:
            edits.append(SetKey("annotations", keys.PORT, str(first.port)))
        if first.scrape_port:
            path = launches[0].scrape_path
            scrape = {"scrape": "true", "port": str(first.scrape_port), "path": path}
            edits += [SetKey("annotations", f"prometheus.io/{k}", v) for k, v in scrape.items()]
            warnings += ["only the first service's proxy has metrics"] if members[1:] else []
        warnings += [*launches[0].warnings, *support.unread_warnings(annotations)]
        labelled = replace(pod.metadata, labels=pod.labels | {keys.STATUS: "injected"})
        draft = replace(draft or pod, metadata=labelled)
        return Allow("Injected", tuple(edits), "inject the Consul proxy", tuple(warnings), draft)


def outside_the_mesh(pod: Draft) -> Allow:
    """Warn a pod that gets no proxy from us of what it asks for in vain."""
    if keys.DIAL not in pod.annotations and keys.INBOUND not in pod.annotations:
        return PASS
    why = f"this pod gets no proxy from podsteward; see {keys.INJECT} and mesh.allowNamespaces"
    warnings = tuple(f"{key} does nothing: {why}" for key in OWN if key in pod.annotations)
    return Allow("NotInTheMesh", warnings=warnings)


def _additions(pod: Draft, volumes: list[Json], head: list[Json], tail: list[Json]) -> list[Edit]:
    """Add our volumes, and our containers before and after the pod's own init containers."""
    present, empty = names_in(pod.spec.volumes), not pod.spec.init_containers
    _check_names("volume", volumes, present)
    own = {each.name for each in (*pod.spec.containers, *pod.spec.init_containers)}
    _check_names("container", head + tail, own)
    return [
        *(Append("/spec/volumes", each, not present) for each in volumes),
        *(Append("/spec/initContainers", each, empty) for each in tail),
        *([Prepend("/spec/initContainers", tuple(head), empty)] if head else []),
    ]


def _bounded(edits: Iterator[Edit]) -> tuple[Edit, ...]:
    """Take the edits, up to one past the limit.

    Upstreams times containers can be millions. One edit past the limit gets the pod refused.
    """
    return tuple(islice(edits, MAX_EDITS + 1))


def _check_names(kind: str, added: list[Json], present: set[str]) -> None:
    for each in added:
        if each["name"] in present:
            raise Unsupported(
                f"the pod has a {kind} named {each['name'][:63]!r} already, and mesh adds one; "
                "rename or remove it"
            )


def _own_containers(pod: Draft) -> Iterator[tuple[str, DraftContainer]]:
    for field, index, container in pod.spec.placed_containers():
        if container.name not in OUR_CONTAINERS:
            yield f"/spec/{field}/{index}", container


def _variables(pod: Draft, member: Member, settings: MeshSettings) -> Iterator[Edit]:
    """Yield the edits that tell each container where its upstreams are.

    A variable that the container sets itself stays. Of two upstreams of one name, the first wins.
    """
    values: dict[str, str] = {}
    usable_first = sorted(
        member.upstreams.items(), key=lambda each: not supports_upstream(each[1], settings)
    )
    for item, upstream in usable_first:
        if upstream.destination_type == "service":
            stem = item.partition(":")[0].strip().upper().replace("-", "_") + "_CONNECT_SERVICE"
            host = upstream.local_bind_address
            values.setdefault(
                f"{stem}_HOST", "127.0.0.1" if host in ("", "0.0.0.0", "::") else host
            )
            values.setdefault(f"{stem}_PORT", str(upstream.local_bind_port))
    for path, container in _own_containers(pod) if values else ():
        present = names_in(container.env)
        for name, value in values.items():
            if name not in present:
                yield Append(f"{path}/env", {"name": name, "value": value}, not present)


def _mounts(pod: Draft, annotations: Annotations) -> Iterator[Edit]:
    key = "connect-inject-mount-volume"
    names = dict.fromkeys(annotations.items(key))
    containers = {each[1].name: each for each in _own_containers(pod)} if names else {}
    for name in names:
        if (found := containers.get(name)) is None:
            raise BadAnnotation(key, name, "the name of one of the pod's containers", item=True)
        path, container = found
        if keys.VOLUME not in (present := names_in(container.volume_mounts)):
            yield Append(f"{path}/volumeMounts", MOUNT, not present)
