"""A picture of the cluster, to which pods can be added and from which they can be removed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from podsteward.core.pod import Pod
from podsteward.scheduling.affinity import Neighbours, Surroundings
from podsteward.scheduling.demand import Demand, members_of
from podsteward.scheduling.fit import Plan, Shortage, fit
from podsteward.scheduling.nodes import NodeSet
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Usage, effective_requests


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulation is the room on the nodes, and the pods on them. Each change returns another."""

    pool: Pool
    surroundings: Surroundings
    removed: frozenset[str] = frozenset()  # UIDs of pods that the surroundings still have.
    added: tuple[Pod, ...] = ()

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.pool.eligibility, self.surroundings, self.removed, self.added)

    def fit(self, demand: Demand, promised: Mapping[str, int] = {}) -> Plan | Shortage:
        return fit(demand, self.pool, self.neighbours, promised)

    def places(self, pods: Iterable[Pod]) -> dict[str, str] | Shortage:
        """Return a node's name for each of these pods, by its UID, or why not all of them fit."""
        found = self.fit(Demand(list(members_of(pods))))
        if not isinstance(found, Plan):
            return found
        nodes = self.pool.eligibility.nodes
        return {pod.uid: nodes[number].name for pod, number in found.places(self.pool)}

    def closing(self, nodes: NodeSet) -> "Simulation":
        return replace(self, pool=self.pool.closing(nodes))

    def adding(self, pod: Pod, node: str) -> "Simulation":
        """Put a pod on a node. One that was added before is moved."""
        if any(each.uid == pod.uid for each in self.added):
            return self.removing([pod]).adding(pod, node)
        placed = structs.replace(pod, spec=structs.replace(pod.spec, node_name=node))
        taken = {self.pool.eligibility.numbers[node]: effective_requests(pod)}
        return replace(self, pool=self.pool.less(taken), added=(*self.added, placed))

    def removing(
        self, pods: Iterable[Pod], reserved: Iterable[Mapping[int, Usage]] = ()
    ) -> "Simulation":
        """Take pods off their nodes, and give back the room that is `reserved`, by node number."""
        back: dict[int, Usage] = defaultdict(Counter)
        uids, placed = set(), {each.uid: each for each in self.added}
        for pod in (placed.get(each.uid, each) for each in pods):
            if pod.uid in uids or (pod.uid in self.removed and pod.uid not in placed):
                continue
            uids.add(pod.uid)
            if (node := self.pool.eligibility.numbers.get(pod.spec.node_name)) is not None:
                back[node].subtract(effective_requests(pod))
        for node, usage in (item for each in reserved for item in each.items()):
            back[node].subtract(usage)
        added = tuple(each for each in self.added if each.uid not in uids)
        return Simulation(self.pool.less(back), self.surroundings, self.removed | uids, added)
