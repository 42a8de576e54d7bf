"""The caches of everything built in that owns pods."""

from collections.abc import Callable, Iterator
from functools import partial

from podsteward.core.objects import Object, OwnerReference
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Resource,
)
from podsteward.runtime.informer import Informer

_KINDS = (DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS)


class Workloads:
    def __init__(self, client: Client) -> None:
        self.informers = {kind.kind: Informer(client, kind, Workload) for kind in _KINDS}

    def owner(self, child: Object) -> Workload | None:
        """The child's controller, if it is of a built-in kind and still exists."""
        reference = child.controller
        if reference is None or reference.kind not in self.informers:
            return None
        found = self.informers[reference.kind].get((child.namespace, reference.name))
        return found if found and found.uid == reference.uid else None

    def lineage(self, child: Object) -> Iterator[tuple[OwnerReference, Workload | None]]:
        """Controllers from the nearest to the top. We cannot see above a custom kind."""
        current: Object | None = child
        for _ in range(len(_KINDS)):  # Users write owner references, and can write a circle.
            if current is None or (reference := current.controller) is None:
                return
            current = owner = self.owner(current)
            yield reference, owner

    def subscribe(
        self, listener: Callable[[Resource, Workload | None, Workload | None], None]
    ) -> None:
        for informer in self.informers.values():
            informer.subscribe(partial(listener, informer.resource))
