"""Takes the snapshot for a pass from the caches."""

from collections.abc import Callable, Container, Mapping

from podsteward.core.objects import Key
from podsteward.features.gang import keys
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.rules.queue.ledger import Autoscaling, Snapshot
from podsteward.scheduling.affinity import Surroundings
from podsteward.scheduling.capacity import NodeCapacity


class Snapshots:
    """Snapshots takes one snapshot after another, each from as much of the last as still holds."""

    def __init__(self, index: GangIndex, capacity: Capacity) -> None:
        self._index, self._capacity = index, capacity
        self._budgets = capacity.budgets.index(lambda each: each.namespace)
        self._bound = capacity.namespaces.index(
            lambda each: "" if each.labels.get(keys.QUEUE) else None
        )
        self.previous: NodeCapacity | None = None

    def subscribe(self, changed: Callable[[], None]) -> None:
        each = self._capacity
        for store in (each.quotas, each.priorities, each.budgets, each.queues, each.namespaces):
            store.subscribe(lambda *_: changed())

    def take(
        self,
        *,
        volcano_runs: bool,
        unwritable: Container[Key] = (),
        failing: Container[Key] = (),
        autoscaling: Autoscaling | None = None,
        past_use: Mapping[str, Mapping[str, float]] = {},
    ) -> Snapshot:
        """Take a snapshot. What is used on the nodes is as of the index's last refresh."""
        capacity, on_nodes = self._capacity, self._index.nodes
        return Snapshot(
            self._index.unfinished(),
            on_nodes.shown(),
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
            ),
            dict(self._index.claims.devices.failures),
            self.previous,
            {each.name: each.labels[keys.QUEUE] for each in self._bound[""]},
            {each.name for each in capacity.priorities if each.preemption_policy == "Never"},
            self._budgets.__getitem__,
            autoscaling or Autoscaling(),
            past_use,
        )
