"""What a pod's volumes ask of its node: to be in reach, to be attached, and to be there at all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod, VolumeClaimSpec
from podsteward.core.quantity import BadQuantity, amounts
from podsteward.core.selector import NodeSelector, NodeSelectorTerm, Requirement
from podsteward.core.storage import CsiNode, PersistentVolume, StorageClass, VolumeClaim
from podsteward.scheduling.claims.needs import Needs, only_on, tie
from podsteward.scheduling.nodes import HOSTNAME
from podsteward.scheduling.requests import Usage

STORAGE = "storage"  # What an answer may rest on: the classes, the limits, and the free volumes.
_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_NO_LIMIT = 1 << 20


class Storage:
    """Storage is what the cluster can provide. A new one is made when that changes."""

    def __init__(
        self,
        classes: Iterable[StorageClass],
        nodes: Iterable[CsiNode],
        volumes: Iterable[PersistentVolume],
    ) -> None:
        self.classes = {each.name: each for each in classes}
        defaults = (
            each for each in self.classes.values() if each.annotations.get(_DEFAULT) == "true"
        )
        self.default = max(defaults, key=lambda each: each.created, default=StorageClass()).name
        self.limits: dict[str, dict[str, int]] = defaultdict(dict)  # By driver, and then by node.
        self.topology: dict[str, str] = {}  # By driver: the node label within which a volume stays.
        for node, driver in ((one, each) for one in nodes for each in one.spec.drivers or ()):
            if driver.allocatable.count is not None:
                self.limits[driver.name][node.name] = driver.allocatable.count
            if driver.topology_keys:
                self.topology[driver.name] = driver.topology_keys[-1]
        self.free: dict[str, list[PersistentVolume]] = defaultdict(list)  # By class.
        for each in (each for each in volumes if each.spec.claim_ref is None):
            self.free[each.spec.storage_class_name].append(each)

    @cached_property
    def local(self) -> dict[str, Counter[str]]:
        """Return, for each class that has only local volumes, how many are free on each host."""
        hosts = {name: Counter(map(_host_of, volumes)) for name, volumes in self.free.items()}
        return {name: each for name, each in hosts.items() if "" not in each}

    def room(self, node: Node) -> dict[str, int]:
        room = {_attached(name): of.get(node.name, _NO_LIMIT) for name, of in self.limits.items()}
        host = node.labels.get(HOSTNAME, "")
        return room | {_local(name): of[host] for name, of in self.local.items() if of[host]}


class _Mounted(NamedTuple):
    name: str  # Empty for an ephemeral volume.
    spec: VolumeClaimSpec
    node: str = ""  # The one that the scheduler has chosen, while the volume is being made.


class Volumes:
    """Volumes says what pods' claims on volumes ask for."""

    def __init__(
        self,
        storage: Callable[[], Storage],
        claim: Callable[[Key], VolumeClaim | None],
        volume: Callable[[Key], PersistentVolume | None],
    ) -> None:
        self._storage, self._claim, self._volume = storage, claim, volume

    def attached(self, pods: Iterable[Pod]) -> Usage:
        """Return what these pods of one node use of its limits. A volume that they share counts once."""
        found = {
            (pod.namespace, each.name or object()): self._driver(each.spec)
            for pod in pods
            for each in self._mounted(Needs(pod))
        }
        return Counter(_attached(each) for each in found.values() if each in self._storage().limits)

    def add(self, members: Sequence[Needs]) -> None:
        unbound: dict[object, tuple[_Mounted, list[Needs]]] = {}
        # A pod may be seen on its node before the binding of its claim is.
        placed = (Needs(each.pod) for each in members if each.pod.spec.node_name)
        nodes = {
            e.name: one.pod.spec.node_name for one in placed for e in self._mounted(one) if e.name
        }
        for needs in members:
            for each in self._mounted(needs):
                if (driver := self._driver(each.spec)) in self._storage().limits:
                    needs.requests[_attached(driver)] += 1
                if each.name and "ReadWriteOncePod" in each.spec.access_modes:
                    needs.exclusive.append(each.name)
                if needs.pod.spec.node_name:
                    continue
                if each.spec.volume_name:
                    volume = self._volume(("", each.spec.volume_name)) or PersistentVolume()
                    needs.confined += filter(None, [volume.spec.node_affinity.required])
                elif node := each.node or nodes.get(each.name):
                    needs.confined.append(only_on(node))
                else:
                    unbound.setdefault(each.name or object(), (each, []))[1].append(needs)
        asked: Counter[str] = Counter()
        for mounted, users in unbound.values():
            self._provide(mounted, users, asked)

    def _provide(self, claim: _Mounted, users: Sequence[Needs], asked: Counter[str]) -> None:
        """Add what an unbound claim asks for. `asked` counts the free volumes that others will take."""
        storage, first = self._storage(), users[0]
        found = storage.classes.get(name := self._class_of(claim.spec))
        if found is None or found.volume_binding_mode != "WaitForFirstConsumer":
            if claim.name:  # An ephemeral one is bound, or is not, without us seeing it.
                first.obstacle = (
                    f"PersistentVolumeClaim {claim.name} is not bound; describe it to see why"
                )
            return
        key, terms = storage.topology.get(found.provisioner, ""), []
        if found.provisioner == _NO_PROVISIONER:
            volumes = [each for each in storage.free.get(name, ()) if _serves(each, claim.spec)]
            asked[name] += 1
            if asked[name] > len(volumes):
                first.obstacle = (
                    f"needs more volumes of StorageClass {name} than the {len(volumes)} free"
                )
            if name in storage.local:
                first.requests[_local(name)] += 1
                key = HOSTNAME
            if all(reaches := [each.spec.node_affinity.required for each in volumes]):
                terms = [term for each in reaches if each for term in each.node_selector_terms]
        for topology in found.allowed_topologies:
            each = topology.match_label_expressions
            terms.append(NodeSelectorTerm(tuple(Requirement(e.key, "In", e.values) for e in each)))
            key = key or (each[-1].key if each else "")
        for needs in users if terms else ():
            needs.confined.append(NodeSelector(tuple(dict.fromkeys(terms))))
        if key:
            tie(users, f"volume {claim.name}", key)

    def _mounted(self, needs: Needs) -> Iterator[_Mounted]:
        pod = needs.pod
        for each in pod.spec.claim_volumes:
            if each.ephemeral:
                yield _Mounted("", each.ephemeral.volume_claim_template.spec)
            elif source := each.persistent_volume_claim:
                claim = self._claim((pod.namespace, source.claim_name))
                if claim:
                    yield _Mounted(
                        claim.name, claim.spec, claim.annotations.get(_SELECTED_NODE, "")
                    )
                if claim is None or claim.terminating:
                    needs.obstacle = (
                        f"PersistentVolumeClaim {source.claim_name} does not exist; create it"
                    )

    def _class_of(self, claim: VolumeClaimSpec) -> str:
        name = claim.storage_class_name
        return self._storage().default if name is None else name

    def _driver(self, claim: VolumeClaimSpec) -> str:
        if claim.volume_name and (volume := self._volume(("", claim.volume_name))):
            return volume.spec.csi.driver
        return self._storage().classes.get(self._class_of(claim), StorageClass()).provisioner


def _attached(driver: str) -> str:
    return f"attached volumes of {driver}"


def _local(storage_class: str) -> str:
    return f"local volumes of StorageClass {storage_class}"


def _serves(volume: PersistentVolume, claim: VolumeClaimSpec) -> bool:
    with suppress(BadQuantity):
        has, needs = (
            amounts(e).get("storage", 0) for e in (volume.spec.capacity, claim.resources.requests)
        )
        return has >= needs and set(claim.access_modes) <= set(volume.spec.access_modes)
    return False


def _host_of(volume: PersistentVolume) -> str:
    match (volume.spec.node_affinity.required or NodeSelector()).node_selector_terms:
        case (NodeSelectorTerm((Requirement(key, "In", (host,)),)),) if key == HOSTNAME:
            return host
    return ""
