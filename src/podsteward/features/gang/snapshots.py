"""Takes the snapshot for a pass from the caches."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Self

from podsteward.core.node import Node
from podsteward.core.objects import Key, Object
from podsteward.core.selector import NodeSelector
from podsteward.features.gang.crds import QUEUES
from podsteward.features.gang.gang_index import GangIndex
from podsteward.features.gang.rules.capacity import NodeCapacity
from podsteward.features.gang.rules.neighbours import Surroundings
from podsteward.features.gang.rules.objects import (
    DeviceClass,
    PersistentVolume,
    PersistentVolumeClaim,
    PriorityClass,
    Queue,
    ResourceQuota,
)
from podsteward.features.gang.rules.snapshot import Snapshot
from podsteward.kube import resources
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store


@dataclass(frozen=True, slots=True)
class Capacity:
    """Capacity is the caches that say how much there is to give away, and where."""

    nodes: Store[Node]
    queues: Store[Queue]
    quotas: Store[ResourceQuota]
    priorities: Store[PriorityClass]
    claims: Store[PersistentVolumeClaim] = field(default_factory=Store)
    volumes: Store[PersistentVolume] = field(default_factory=Store)
    namespaces: Store[Object] = field(default_factory=Store)
    device_classes: Store[DeviceClass] = field(default_factory=Store)

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls(
            cluster.store(resources.NODES, Node),
            cluster.store(QUEUES, Queue, optional=True),
            cluster.store(resources.RESOURCE_QUOTAS, ResourceQuota),
            cluster.store(resources.PRIORITY_CLASSES, PriorityClass),
            cluster.store(resources.PERSISTENT_VOLUME_CLAIMS, PersistentVolumeClaim),
            cluster.store(resources.PERSISTENT_VOLUMES, PersistentVolume),
            cluster.store(resources.NAMESPACES, Object),
            cluster.store(resources.DEVICE_CLASSES, DeviceClass, optional=True),
        )

    def volume_affinity(self, namespace: str, name: str) -> NodeSelector | None:
        claim = self.claims.get((namespace, name))
        volume = self.volumes.get(("", claim.spec.volume_name)) if claim else None
        return volume.spec.node_affinity.required if volume else None


def _node_facts(node: Node | None) -> object:
    return node and (node.labels, node.spec, node.status.allocatable, node.ready)


class Snapshots:
    """Snapshots takes one snapshot after another, each from as much of the last as still holds."""

    def __init__(self, index: GangIndex, capacity: Capacity) -> None:
        self._index, self._capacity = index, capacity
        self._nodes: Sequence[Node] | None = None
        self.previous: NodeCapacity | None = None

    def subscribe(self, changed: Callable[[], None]) -> None:
        def node_changed(old: Node | None, new: Node | None) -> None:
            if _node_facts(old) != _node_facts(new):  # Most updates are heartbeats.
                self._nodes = None
                changed()

        each = self._capacity
        each.nodes.subscribe(node_changed)
        for store in (each.quotas, each.priorities, each.claims, each.volumes, each.device_classes):
            store.subscribe(lambda *_: changed())
        each.queues.subscribe(lambda *_: changed())
        each.namespaces.subscribe(lambda *_: changed())

    def take(
        self, *, volcano_runs: bool, unwritable: Container[Key] = (), failing: Container[Key] = ()
    ) -> Snapshot:
        """Take a snapshot. What is used on the nodes is as of the index's last refresh."""
        capacity, on_nodes = self._capacity, self._index.nodes
        if self._nodes is None:
            self._nodes = sorted(capacity.nodes, key=lambda node: node.name)
        return Snapshot(
            self._index.unfinished(),
            self._nodes,
            dict(on_nodes.used),
            dict(on_nodes.passing),
            list(capacity.queues),
            list(capacity.quotas),
            {each.name: each.value for each in capacity.priorities},
            volcano_runs,
            unwritable,
            failing,
            Surroundings(
                on_nodes.by_namespace.__getitem__,
                on_nodes.excluding,
                capacity.namespaces.__iter__,
                capacity.volume_affinity,
            ),
            {name for each in capacity.device_classes for name in each.resources},
            self.previous,
        )
