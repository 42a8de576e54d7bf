"""The caches of the workloads, and the one look-up of a pod's owners."""

from collections.abc import Callable, Iterator
from functools import partial

from podsteward.core.objects import Object, OwnerReference
from podsteward.core.workload import Workload
from podsteward.kube.resources import Resource, resource_of
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.scales import Scales
from podsteward.workloads.kinds import WATCHED, Kind, custom_owner, kind_of, lineage


class Workloads:
    """Workloads holds the stores of the workloads, by kind."""

    def __init__(self, cluster: Cluster) -> None:
        self.stores = {kind: cluster.store(resource_of(kind), Workload) for kind in WATCHED}
        self._scales = Scales(cluster.client) if cluster.client else None

    def owner(self, child: Object) -> Workload | None:
        """Return the child's controller, if it is of a kind that we watch and still exists."""
        reference = child.controller
        if reference is None or (kind := kind_of(reference)) is None or not kind.watched:
            return None
        found = self.stores[kind].get((child.namespace, reference.name))
        return found if found and found.uid == reference.uid else None

    def lineage(self, child: Object) -> Iterator[tuple[OwnerReference, Workload | None]]:
        return lineage(child, self.owner)

    def top(self, child: Object) -> tuple[OwnerReference | None, Workload | None]:
        return [(None, None), *self.lineage(child)][-1]

    def sized(self, pod: Object) -> tuple[Kind | None, Workload | None]:
        """Return the kind and the object that say how many such pods there should be.

        For a custom kind, that is as `read_scale` last found it.
        """
        reference, top = self.top(pod)
        kind = custom_owner([owner for owner, _ in self.lineage(pod)])
        if kind and reference and self._scales:
            return kind, self._scales.last_read(reference)
        return kind_of(reference), top

    async def read_scale(self, pod: Object) -> None:
        owners = [owner for owner, _ in self.lineage(pod)]
        if self._scales and custom_owner(owners):
            await self._scales.read(pod.namespace, owners[-1])

    def subscribe(
        self, listener: Callable[[Resource, Workload | None, Workload | None], None]
    ) -> None:
        for kind, store in self.stores.items():
            store.subscribe(partial(listener, resource_of(kind)))
