"""Who holds what during one pass, and what that leaves for a gang that waits."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from podsteward.features.gang.rules.capacity import NodeCapacity
from podsteward.features.gang.rules.demand import Demand
from podsteward.features.gang.rules.eligibility import NodeSet, union
from podsteward.features.gang.rules.fit import Plan, Shortage, fit
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.lifecycle import GroupDecision
from podsteward.features.gang.rules.limits import Limits
from podsteward.features.gang.rules.neighbours import Neighbours, Surroundings
from podsteward.features.gang.rules.nodes import Pool
from podsteward.features.gang.rules.shape import Shape, Usage, effective_requests
from podsteward.features.gang.rules.shares import Shares
from podsteward.features.gang.rules.snapshot import Snapshot


@dataclass(eq=False)
class Holding:
    """Holding is what an admitted gang has of the cluster."""

    gang: Gang
    decision: GroupDecision | None  # None if another writer admitted it.
    usage: Usage  # All that counts against its queue.
    unused: Usage  # The part that its minResources keeps, on no node in particular.
    # What is kept for its members that are on their way, by the node's number.
    reserved: Mapping[int, Usage] = field(default_factory=dict)
    lands: NodeSet = 0  # Where it may go, if it was admitted in this pass.

    @cached_property
    def by_node(self) -> dict[str, Usage]:
        found: dict[str, Usage] = defaultdict(Counter)
        for pod in self.gang.on_nodes:
            found[pod.spec.node_name].update(effective_requests(pod))
        return found


@dataclass(eq=False, slots=True)
class Need:
    """Need is the room that a gang waits for."""

    gang: Gang
    queue: str
    demand: Demand
    on_nodes: bool  # False where its queue skips the check against nodes.


@dataclass(eq=False, slots=True)
class Waiter(Need):
    """Waiter is a gang that has nothing to wait for but room, and its turn."""

    decision: GroupDecision

    def need(self) -> Need:
        """Return what its decision may refer to. A cycle would be left to the garbage collector."""
        return Need(self.gang, self.queue, self.demand, self.on_nodes)


class Ledger:
    """Ledger is the room on the nodes, in the queues and in the quotas, as one pass gives it away."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.room = NodeCapacity(
            snapshot.nodes,
            snapshot.used,
            snapshot.passing,
            uncounted=snapshot.uncounted,
            previous=snapshot.previous,
        )
        self.limits = Limits(snapshot.queues, snapshot.quotas)
        self.holdings: list[Holding] = []
        self.wanted: dict[str, Usage] = defaultdict(Counter)  # By queue: held, or waited for.
        # The pods of gangs that will end, by namespace.
        self.ending: dict[str, list[Mapping[Shape, int]]] = defaultdict(list)
        self._lasting = Limits(snapshot.queues, ())  # Charged only with gangs that are services.
        self._lasting_promises: Usage = Counter()
        self._nodes_of: dict[Holding, NodeSet] = {}

    def checks_nodes(self, gang: Gang) -> bool:
        queue = self.limits.queues.get(gang.queue)
        return queue is None or queue.checks_nodes or gang.topology is not None

    def hold(self, holding: Holding, uncreated: Mapping[Shape, int]) -> None:
        gang, group = holding.gang, holding.gang.group
        self.holdings.append(holding)
        self.limits.charge(group.queue, holding.usage, group.namespace, uncreated)
        promise = holding.unused if holding.unused and self.checks_nodes(gang) else {}
        self.room.promised.update(promise)
        if gang.is_long_running:
            self._lasting.charge(group.queue, holding.usage, group.namespace, {})
            self._lasting_promises.update(promise)

    @cached_property
    def shares(self) -> Shares:
        """Return the queues' shares. Ask once `wanted` is whole."""
        named = (name for t in self.limits.terms.values() for name in (*t.deserved, *t.guarantee))
        resources = {*named, *(name for usage in self.wanted.values() for name in usage)}
        totals = {name: self.room.empty.free(name) for name in resources}
        totals |= {name: 0 for name in self.room.uncounted if name in totals}
        return Shares(self.limits.terms, totals, self.wanted, self.limits.allocated)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.room.eligibility, self.snapshot.surroundings)

    def promised_to_others(self, queue: str) -> Usage:
        guaranteed = self.limits.guaranteed_to_others(queue).values()
        return sum(guaranteed, self.room.promised)

    def fit_now(self, waiter: Need) -> Plan | Shortage:
        if not waiter.on_nodes:
            return Plan(waiter.demand)
        promised = self.promised_to_others(waiter.queue)
        return fit(waiter.demand, self.room.free, self.neighbours, promised)

    def lacking(self, waiter: Need) -> Collection[str]:
        """Return the resources that the gang waits for, on the nodes or in its queue."""
        found = self.fit_now(waiter)
        over = self.limits.over_capability(waiter.queue, waiter.demand.usage)
        return {*over, *(() if isinstance(found, Plan) else found.resources)}

    def fits_without(self, waiter: Need, gone: Sequence[Holding], pool: Pool | None = None) -> bool:
        """Return whether the gang would fit once these have gone. `pool` is without them already."""
        own = (each.usage for each in gone if each.gang.queue == waiter.queue)
        if self.limits.over_capability(waiter.queue, waiter.demand.usage, sum(own, Counter())):
            return False
        if not waiter.on_nodes:
            return True
        promised = self.promised_to_others(waiter.queue) - sum((h.unused for h in gone), Counter())
        uids = {pod.uid for each in gone for pod in each.gang.on_nodes}
        neighbours = Neighbours(self.room.eligibility, self.snapshot.surroundings, uids)
        pool = pool or self.without(gone, self.room.free)
        return isinstance(fit(waiter.demand, pool, neighbours, promised), Plan)

    def without(self, gone: Sequence[Holding], pool: Pool) -> Pool:
        back: dict[int, Usage] = defaultdict(Counter)
        for name, usage in (item for each in gone for item in each.by_node.items()):
            if (node := pool.eligibility.numbers.get(name)) is not None:
                back[node].subtract(usage)
        for node, usage in (item for each in gone for item in each.reserved.items()):
            back[node].subtract(usage)
        return pool.less(back)

    def fits_eventually(self, waiter: Need) -> bool:
        """Return whether all that is in the gang's way is gangs that will end."""
        if self._lasting.over_capability(waiter.queue, waiter.demand.usage):
            return False
        if not waiter.on_nodes:
            return True
        guaranteed = self._lasting.guaranteed_to_others(waiter.queue).values()
        promised = sum(guaranteed, self._lasting_promises)
        found = fit(waiter.demand, self.room.eventually, self._lasting_neighbours, promised)
        return isinstance(found, Plan)

    def fit_alone(self, waiter: Need) -> Plan | Shortage:
        """Return how the gang would fit if the cluster had no other pod."""
        volumes = Surroundings(volume_affinity=self.snapshot.surroundings.volume_affinity)
        nobody = Neighbours(self.room.eligibility, volumes)
        return fit(waiter.demand, self.room.empty, nobody, lenient=True)

    @cached_property
    def _lasting_neighbours(self) -> Neighbours:
        ending = (each.gang for each in self.holdings if not each.gang.is_long_running)
        uids = {pod.uid for gang in ending for pod in gang.on_nodes}
        return Neighbours(self.room.eligibility, self.snapshot.surroundings, uids)

    def reach(self, waiter: Need) -> NodeSet:
        """Return the nodes that the gang could use if they were empty."""
        empty = self.room.empty
        return (
            empty.candidates(*waiter.demand.shapes)
            if waiter.demand.members
            else empty.eligibility.all
        )

    def nodes_of(self, holding: Holding) -> NodeSet:
        if holding not in self._nodes_of:
            numbers = (
                self.room.eligibility.numbers.get(p.spec.node_name) for p in holding.gang.on_nodes
            )
            held = union(1 << n for n in (*numbers, *holding.reserved) if n is not None)
            self._nodes_of[holding] = -1 if holding.unused else held | holding.lands
        return self._nodes_of[holding]

    def in_the_way(self, waiter: Need, resources: Collection[str]) -> list[Holding]:
        """List the gangs that hold these resources, on the waiter's nodes or in its full queue."""
        nodes = self.reach(waiter) if waiter.on_nodes else 0
        full = self.limits.over_capability(waiter.queue, waiter.demand.usage)
        return [
            each
            for each in self.holdings
            if each.gang is not waiter.gang
            and any(each.usage[name] for name in resources)
            and (nodes & self.nodes_of(each) or (full and each.gang.queue == waiter.queue))
        ]
