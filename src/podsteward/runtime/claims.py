"""Keeps `scheduling.claims` up to date from the caches, and says whose answers have gone stale."""

from collections import Counter, defaultdict
from collections.abc import (
    Callable,
    Collection,
    Container,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
    Set,
)
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from podsteward.core.devices import (
    DeviceClass,
    DeviceId,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from podsteward.core.node import Node
from podsteward.core.objects import Key, Object
from podsteward.core.pod import Pod
from podsteward.core.storage import CsiNode, PersistentVolume, StorageClass, VolumeClaim
from podsteward.kube import resources
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store
from podsteward.scheduling.claims.devices import MEASURES, SUPPLY, USE, Devices
from podsteward.scheduling.claims.inventory import SHARED, Inventory
from podsteward.scheduling.claims.needs import Needs
from podsteward.scheduling.claims.volumes import STORAGE, Storage, Volumes
from podsteward.scheduling.requests import Usage, effective_requests

T = TypeVar("T", bound=Object)

_MAX_IDLE_MEASURES = 16


@dataclass(frozen=True, slots=True)
class ClaimStores:
    device_classes: Store[DeviceClass] = field(default_factory=Store)
    slices: Store[ResourceSlice] = field(default_factory=Store)
    claims: Store[ResourceClaim] = field(default_factory=Store)
    templates: Store[ResourceClaimTemplate] = field(default_factory=Store)
    volume_claims: Store[VolumeClaim] = field(default_factory=Store)
    volumes: Store[PersistentVolume] = field(default_factory=Store)
    storage_classes: Store[StorageClass] = field(default_factory=Store)
    csi_nodes: Store[CsiNode] = field(default_factory=Store)

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls(
            cluster.store(resources.DEVICE_CLASSES, DeviceClass, optional=True),
            cluster.store(resources.RESOURCE_SLICES, ResourceSlice, optional=True),
            cluster.store(resources.RESOURCE_CLAIMS, ResourceClaim, optional=True),
            cluster.store(resources.CLAIM_TEMPLATES, ResourceClaimTemplate, optional=True),
            cluster.store(resources.PERSISTENT_VOLUME_CLAIMS, VolumeClaim),
            cluster.store(resources.PERSISTENT_VOLUMES, PersistentVolume),
            cluster.store(resources.STORAGE_CLASSES, StorageClass),
            cluster.store(resources.CSI_NODES, CsiNode),
        )


def has_claims(pod: Pod) -> bool:
    volumes = (each.persistent_volume_claim or each.ephemeral for each in pod.spec.claim_volumes)
    return bool(pod.spec.resource_claims) or any(volumes)


def _pool_of(each: ResourceSlice) -> str:
    return f"{each.spec.driver}/{each.spec.pool.name}"


class Claims:
    """Claims answers for nodes and pods. What is asked while `answering` is watched for changes."""

    def __init__(self, stores: ClaimStores) -> None:
        self._stores, self._inventory = stores, Inventory()
        self._reads: set[Hashable] = set()
        self._read_by: dict[Hashable, set[Hashable]] = {}
        self._readers: dict[Hashable, dict[Hashable, Callable[[], None]]] = defaultdict(dict)
        self._storage: Storage | None = None
        self.devices = Devices(
            self._inventory,
            self._following(stores.claims),
            self._following(stores.templates),
            rests_on=self._rests_on,
            changed=self._changed,
        )
        self._volumes = Volumes(
            self._current_storage,
            self._following(stores.volume_claims),
            self._following(stores.volumes),
        )
        self._pools = stores.slices.index(_pool_of)
        stores.device_classes.subscribe(self._class_changed)
        stores.slices.subscribe(self._slice_changed)
        stores.claims.subscribe(self._claim_changed)
        stores.volumes.subscribe(self._volume_changed)
        stores.storage_classes.subscribe(self._storage_changed)
        stores.csi_nodes.subscribe(self._csi_node_changed)

    @contextmanager
    def answering(self, reader: Hashable, stale: Callable[[], None]) -> Iterator[None]:
        """Call `stale` once anything changes that the answers given in the block rest on."""
        self.forget(reader)
        self._reads = set()
        try:
            yield
        finally:
            self._read_by[reader], self._reads = self._reads, set()
            for each in self._read_by[reader]:
                self._readers[each][reader] = stale

    def forget(self, reader: Hashable) -> None:
        for each in self._read_by.pop(reader, ()):
            self._readers[each].pop(reader, None)
            if not self._readers[each]:
                del self._readers[each]

    def node(self, node: Node) -> Node:
        """Return a node with its devices, and its room for volumes, among its `allocatable`."""
        self._reads |= {(SUPPLY, node.name), (SUPPLY, SHARED)}
        self.devices.note_plugins(node.name, node)
        if not (room := self.devices.room(node) | self._current_storage().room(node)):
            return node
        return replace(
            node, status=replace(node.status, allocatable=node.status.allocatable | room)
        )

    def bear_on(self, pod: Pod) -> bool:
        extended = self.devices.extended()
        requests = effective_requests(pod) if extended else ()
        return has_claims(pod) or any(name in requests for _, name in extended)

    def needs(self, pods: Sequence[Pod], *, limited: Container[str] = ()) -> list[Needs]:
        """Say what these pods' claims ask for, if they are placed together."""
        members = [Needs(each) for each in pods]
        self.devices.add(members, limited=limited)
        self._volumes.add(members)
        return members

    def nodes_of(self, devices: Iterable[DeviceId]) -> set[str]:
        """Return the nodes to which these devices belong."""
        units = self._inventory.units
        return {units[each][0] for each in devices if each in units} - {SHARED}

    def use(
        self,
        node: Node,
        pods: Collection[Pod],
        *,
        gone: Collection[Pod] = (),
        freed: Set[DeviceId] = frozenset(),
    ) -> Usage:
        """Return what claims use of a node that has these pods, without some pods and devices."""
        self._reads |= {(each, name) for each in (SUPPLY, USE) for name in (node.name, SHARED)}
        staying = [each for each in pods if has_claims(each) and each not in gone]
        members = [Needs(each) for each in staying]
        self.devices.add(members)  # A pod may be seen on its node before its claim's allocation is.
        asked = sum((each.requests for each in members), self._volumes.attached(staying))
        taken: Container[Any] = self._inventory.taken
        if gone or freed:
            held = {device for each in gone for device in self.devices.held_by(each)}
            taken = {u.id for u in self._inventory.open_to(node) if u.id in taken} - held - freed
        return asked | (Counter(self.devices.room(node)) - Counter(self.devices.room(node, taken)))

    def drop_measures(self, in_use: Callable[[], Container[str]]) -> None:
        """Forget the measures that nobody asks for, once they are many. Each costs time on every node."""
        if len(measures := self.devices.measures) > _MAX_IDLE_MEASURES:
            names = in_use()
            if len(idle := [e for e in measures if measures[e] not in names]) > _MAX_IDLE_MEASURES:
                for each in idle:
                    del measures[each]
                self._changed(MEASURES)

    def _rests_on(self, what: Hashable) -> None:
        self._reads.add(what)

    def _changed(self, *what: Hashable) -> None:
        for each in what:
            for stale in list(self._readers.get(each, {}).values()):
                stale()

    def _following(self, store: Store[T]) -> Callable[[Key], T | None]:
        def get(key: Key) -> T | None:
            self._reads.add((store, key))
            return store.get(key)

        store.subscribe(lambda old, new: self._changed((store, (new or old or Object()).key)))
        return get

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        self._inventory.classes = {each.name: each for each in self._stores.device_classes}
        self._changed(MEASURES)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        def kinds() -> tuple[bool, bool]:
            return self._inventory.is_plain, SHARED in self._inventory.on

        before = kinds()
        for key in {_pool_of(each) for each in (old, new) if each}:
            nodes = self._inventory.put_pool(key, self._pools[key])
            self._changed(SUPPLY, *((SUPPLY, name) for name in nodes), *[USE] * (SHARED in nodes))
        if before != kinds():
            self._changed(MEASURES)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        nodes = self._inventory.reallocate([*old.held] if old else (), [*new.held] if new else ())
        self._changed(*((USE, name) for name in nodes), *[USE] * (SHARED in nodes))

    def _current_storage(self) -> Storage:
        self._reads.add(STORAGE)
        if self._storage is None:
            stores = self._stores
            self._storage = Storage(stores.storage_classes, stores.csi_nodes, stores.volumes)
        return self._storage

    def _storage_changed(self, *_: object) -> None:
        self._storage = None
        self._changed(STORAGE)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if any(each and each.spec.claim_ref is None for each in (old, new)):
            self._storage_changed()

    def _csi_node_changed(self, old: CsiNode | None, new: CsiNode | None) -> None:
        if ((old and old.spec.drivers) or None) != ((new and new.spec.drivers) or None):
            self._storage_changed()
