"""What mesh does to a new pod."""

from collections.abc import Iterator, Mapping
from itertools import islice

from podsteward.core.objects import Json
from podsteward.core.patch import MAX_EDITS, Append, Edit, RemoveItem, SetKey
from podsteward.core.review import Draft, DraftContainer, names_in
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules import support
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation, Unsupported
from podsteward.features.mesh.rules.member import (
    Member,
    injected_by_us,
    namespace_allowed,
    read_member,
)
from podsteward.features.mesh.rules.proxies import LAUNCHES, supports_upstream
from podsteward.features.mesh.rules.sidecar import MOUNT, Sidecar
from podsteward.features.mesh.settings import MeshSettings

_OURS = frozenset({keys.COPY_CONTAINER, keys.INIT_CONTAINER, *keys.PROXY_CONTAINERS.values()})
_MARKS = (
    SetKey("labels", keys.STATUS, "injected"),
    SetKey("labels", keys.MANAGED_BY, keys.US),
    SetKey("annotations", keys.STATUS, "injected"),
)


class Injector:
    """Injector adds the Consul proxy to a new pod."""

    def __init__(self, settings: MeshSettings) -> None:
        self._settings, self._sidecar = settings, Sidecar(settings)

    def considers(self, pod: Draft, namespace: str) -> bool:
        asks = self._settings.default_inject or keys.INJECT in pod.annotations
        return asks and namespace_allowed(namespace, self._settings)

    def admit(self, pod: Draft, namespace_labels: Mapping[str, str]) -> Verdict:
        annotations = Annotations(pod)
        try:
            if annotations.text("connect-inject-status") or injected_by_us(pod):
                return self._again(pod, annotations)
            if not annotations.switch("connect-inject", self._settings.default_inject):
                return PASS
            return self._inject(pod, annotations, namespace_labels)
        except BadAnnotation as fault:
            return Deny("BadConsulAnnotation", str(fault))
        except Unsupported as fault:
            return Deny("Unsupported", str(fault))

    def _again(self, pod: Draft, annotations: Annotations) -> Allow:
        """Admit a pod that is marked as injected already.

        Another webhook may have added a container since our first pass.
        """
        if injected_by_us(pod):
            edits = _bounded(
                _variables(pod, read_member(annotations, self._settings), self._settings)
            )
            return Allow("AlreadyInjected", edits, "add upstream variables" if edits else "")
        if any(each.name in _OURS for each in (*pod.spec.containers, *pod.spec.init_containers)):
            return Allow("AlreadyInjected")
        warning = f"{keys.STATUS} is set, so no proxy is added; take it out of the template"
        return Allow("AlreadyInjected", warnings=(warning,))

    def _inject(
        self, pod: Draft, annotations: Annotations, namespace_labels: Mapping[str, str]
    ) -> Allow:
        settings = self._settings
        support.check_pod(pod, annotations)
        warnings = support.check_transparency(annotations, namespace_labels, settings)
        ports = pod.spec.containers[0].ports if pod.spec.containers else ()
        member = read_member(
            annotations, settings, default_port=ports[0].container_port if ports else 0
        )
        launch = LAUNCHES[settings.proxy](member, annotations, settings)
        volumes = self._sidecar.volumes(annotations)
        containers = self._sidecar.containers(launch, annotations)
        present = names_in(pod.spec.volumes)
        _check_names("volume", volumes, present)
        own = {each.name for each in (*pod.spec.containers, *pod.spec.init_containers)}
        _check_names("container", containers, own)

        edits: list[Edit] = [
            *_bounded(_variables(pod, member, settings)),
            *_mounts(pod, annotations),
            *_MARKS,
        ]
        edits += [Append("/spec/volumes", each, not present) for each in volumes]
        first = not pod.spec.init_containers
        edits += [Append("/spec/initContainers", each, first) for each in containers]
        if member.port and keys.PORT not in pod.annotations:
            edits.append(SetKey("annotations", keys.PORT, str(member.port)))
        if member.scrape_port:
            scrape = {"scrape": "true", "port": str(member.scrape_port), "path": launch.scrape_path}
            edits += [SetKey("annotations", f"prometheus.io/{k}", v) for k, v in scrape.items()]
        warnings += [*launch.warnings, *support.unread_warnings(annotations)]
        return Allow("Injected", tuple(edits), "inject the Consul proxy", tuple(warnings))


def is_copy(pod: Draft) -> bool:
    """Return whether the pod has our containers without our label, so that nothing would register it."""
    return not injected_by_us(pod) and any(
        each.name == keys.INIT_CONTAINER and b'"podsteward"' in bytes(each.command)
        for each in pod.spec.init_containers  # consul-k8s's has the same name.
    )


def is_copy_without_proxy(pod: Draft) -> bool:
    """Return whether the pod was copied from a mesh pod with its init containers left out."""
    return (
        pod.metadata.is_copy
        and keys.VOLUME in names_in(pod.spec.volumes)
        and not any(
            each.name in _OURS for each in (*pod.spec.containers, *pod.spec.init_containers)
        )
    )


def remove_proxy(pod: Draft) -> Allow:
    """Take a copy out of the mesh. It would wait for ever, or take its original's calls."""
    containers = enumerate(pod.spec.init_containers)
    edits: list[Edit] = [
        RemoveItem("/spec/initContainers", n) for n, each in containers if each.name in _OURS
    ]
    edits += [SetKey("annotations", keys.INJECT, "false"), SetKey("annotations", keys.STATUS, None)]
    warning = "this is a copy of a mesh pod, and it runs without a proxy"
    return Allow("Copy", tuple(edits), "remove the copied Consul proxy", (warning,))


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
        if container.name not in _OURS:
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
