"""The caches of everything built in that owns pods."""

from collections.abc import Callable, Iterator
from functools import partial

from podsteward.core.objects import Object, OwnerReference
from podsteward.core.workload import Workload
from podsteward.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Resource,
)
from podsteward.runtime.cluster import Cluster

KINDS = {each.kind: each for each in (DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS)}


class Workloads:
    """Workloads holds the stores of the built-in workloads, by kind."""

    def __init__(self, cluster: Cluster) -> None:
        self.stores = {kind: cluster.store(each, Workload) for kind, each in KINDS.items()}

    def owner(self, child: Object) -> Workload | None:
        """Return the child's controller, if it is of a built-in kind and still exists."""
        reference = child.controller
        if reference is None or reference.kind not in KINDS:
            return None
        found = self.stores[reference.kind].get((child.namespace, reference.name))
        return found if found and found.uid == reference.uid else None

    def lineage(self, child: Object) -> Iterator[tuple[OwnerReference, Workload | None]]:
        """Yield the controllers from the nearest to the top. We cannot see above a custom kind."""
        current: Object | None = child
        for _ in range(len(KINDS)):  # Users write owner references, and can write a circle.
            if current is None or (reference := current.controller) is None:
                return
            current = owner = self.owner(current)
            yield reference, owner

    def subscribe(
        self, listener: Callable[[Resource, Workload | None, Workload | None], None]
    ) -> None:
        for kind, store in self.stores.items():
            store.subscribe(partial(listener, KINDS[kind]))
