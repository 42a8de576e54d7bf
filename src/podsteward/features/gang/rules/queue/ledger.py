"""All that one pass rests on, who holds what, and what that leaves for a gang that waits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import product
from typing import Literal

from podsteward.core.devices import CLASS_PREFIX
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.core.selector import NodeSelector
from podsteward.core.workload import Workload
from podsteward.features.gang.rules.group.api import Admission, Queue, ResourceQuota
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.queue.guarantees import Allowance, allowance
from podsteward.features.gang.rules.queue.limits import Limits
from podsteward.features.gang.rules.queue.shares import Shares
from podsteward.features.gang.rules.queue.tree import QueueTree
from podsteward.scheduling.affinity import Neighbours, Surroundings
from podsteward.scheduling.capacity import NodeCapacity
from podsteward.scheduling.demand import Demand
from podsteward.scheduling.fit import Plan, Shortage, fit
from podsteward.scheduling.nodes import NodeSet, union
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Placement, Shape, Usage, effective_requests, is_derived
from podsteward.scheduling.simulation import Simulation
from podsteward.workloads.budgets import DisruptionBudget

LEFT_OVER = ""  # In place of a group's UID, for the claims that have outlived their placeholder.


@dataclass(frozen=True, slots=True)
class Autoscaling:
    """Autoscaling is how nodes can be asked for, and what asks for some now."""

    ways: Sequence[Literal["provisioning-request", "placeholders"]] = ()  # The best first.
    placeholders: Mapping[str, Sequence[Pod]] = field(default_factory=dict)  # By the group's UID.
    requests: Mapping[str, Workload] = field(default_factory=dict)  # The same.
    # What the claims of each group's placeholders use, by node. Those that are LEFT_OVER are here too.
    claimed: Mapping[str, Mapping[str, Usage]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Snapshot:
    gangs: Sequence[Gang]
    nodes: Sequence[Node] = ()
    used: Mapping[str, Usage] = field(default_factory=dict)  # By node: every unfinished pod on it.
    passing: Mapping[str, Usage] = field(default_factory=dict)  # The part of gangs that will end.
    queues: Sequence[Queue] = ()
    quotas: Sequence[ResourceQuota] = ()
    priorities: Mapping[str, int] = field(default_factory=dict)
    volcano_runs: bool = False
    unwritable: Container[tuple[str, str]] = ()  # Groups whose last write the API server refused.
    failing: Container[tuple[str, str]] = ()  # Those, and the ones that are due another try.
    surroundings: Surroundings = field(default_factory=Surroundings)
    # By node, and then by resource: why a device selector has no value there.
    selector_failures: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    previous: NodeCapacity | None = None  # The last pass's, to spare work.
    tenants: Mapping[str, str] = field(default_factory=dict)  # The Queue of each bound namespace.
    never_preempting: Container[str] = ()  # PriorityClasses.
    budgets: Callable[[str], Iterable[DisruptionBudget]] = lambda namespace: ()
    autoscaling: Autoscaling = field(default_factory=Autoscaling)
    # By queue and resource: what it has held on average, the recent past counting most.
    past_use: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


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
    member: Pod | None = None  # If this is only the part that one member has.

    @property
    def pods(self) -> Sequence[Pod]:
        return [self.member] if self.member else self.gang.on_nodes

    @property
    def uid(self) -> str:
        return (self.member or self.gang.group).uid

    def room(self, numbers: Mapping[str, int]) -> dict[int, Usage]:
        """Return what a whole gang has of each node, by the node's number."""
        room = {
            numbers[name]: usage for name, usage in self.gang.by_node.items() if name in numbers
        }
        return room | {
            node: usage + room.get(node, Counter()) for node, usage in self.reserved.items()
        }

    def part(self, member: Pod) -> "Holding":
        return Holding(
            self.gang, self.decision, effective_requests(member), Counter(), member=member
        )


@dataclass(eq=False, slots=True)
class Need:
    """Need is the room that a gang waits for."""

    gang: Gang
    queue: str
    demand: Demand
    on_nodes: bool  # False where its queue skips the check against nodes.

    @property
    def asked(self) -> datetime | None:
        """Return since when it has asked for nodes."""
        return self.gang.record.asked if self.gang.record else None


@dataclass(eq=False, slots=True)
class Waiter(Need):
    """Waiter is a gang that has nothing to wait for but room, and its turn."""

    decision: GroupDecision
    further: Sequence[Pod] = ()  # If the gang runs: its members in line. The first is the demand.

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
            previous=snapshot.previous,
        )
        self.limits = Limits(tree := QueueTree(snapshot.queues), snapshot.quotas, snapshot.tenants)
        self.holdings: list[Holding] = []
        self.wanted: dict[str, Usage] = defaultdict(Counter)  # By queue: held, or waited for.
        # The pods of gangs that will end, by namespace.
        self.ending: dict[str, list[Mapping[Shape, int]]] = defaultdict(list)
        self._lasting = Limits(tree, ())  # Charged only with gangs that are services.
        self._lasting_promises: Usage = Counter()
        self._newer: dict[datetime, NodeSet] = {}
        self._nodes_of: dict[Holding, NodeSet] = {}

    def checks_nodes(self, gang: Gang) -> bool:
        queue = self.limits.queues.get(gang.queue)
        return queue is None or queue.checks_nodes or gang.topology is not None

    def hold(self, holding: Holding, uncreated: Mapping[Shape, int]) -> None:
        self.holdings.append(holding)
        self._charge(holding.gang, holding.usage, holding.unused, uncreated)

    def add(self, holding: Holding, usage: Usage, *, unused: Mapping[str, int] = {}) -> None:
        """Charge a gang with more. `unused` is the change in what it keeps on no node."""
        holding.usage, holding.unused = holding.usage + usage, holding.unused + Counter(unused)
        self._charge(holding.gang, usage, unused, {})

    def _charge(
        self, gang: Gang, usage: Usage, unused: Mapping[str, int], uncreated: Mapping[Shape, int]
    ) -> None:
        self.limits.charge(gang.queue, usage, gang.group.namespace, uncreated)
        promise = unused if unused and self.checks_nodes(gang) else {}
        self.room.promised.update(promise)
        if gang.is_long_running:
            self._lasting.charge(gang.queue, usage, gang.group.namespace, {})
            self._lasting_promises.update(promise)

    @cached_property
    def shares(self) -> Shares:
        """Return the queues' shares. Ask once `wanted` is whole."""
        named = (name for t in self.limits.terms.values() for name in (*t.deserved, *t.guarantee))
        resources = {*named, *(name for usage in self.wanted.values() for name in usage)}

        def totals(nodes: NodeSet | None = None) -> dict[str, int]:
            return {n: self.room.empty.free(n, nodes) for n in resources if not is_derived(n)}

        confined = {queue: (nodes, totals(nodes)) for queue, nodes in self.confined.items()}
        return Shares(self.limits.tree, totals(), self.wanted, self.limits.allocated, confined)

    @cached_property
    def confined(self) -> dict[str, NodeSet]:
        """Return the nodes of each queue that may not use all."""
        eligibility, terms = self.room.eligibility, self.limits.terms
        groups = {name: self.limits.tree.node_groups(name) for name in terms}
        return {
            name: eligibility.all & eligibility.selected(Placement(affinity=NodeSelector((term,))))
            for name, term in groups.items()
            if term.match_expressions
        }

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.room.eligibility, self.snapshot.surroundings)

    def open_to(
        self,
        queue: str,
        usage: Usage,
        pool: Pool,
        returned: Mapping[str, Usage] = {},
        limits: Limits | None = None,
        *,
        asked: datetime | None = None,
    ) -> Allowance:
        """Return what the other queues' guarantees leave of a pool, for one that asks for so much.

        They do not reach the nodes that have come since it `asked` for some, or it could never use those.
        """
        guaranteed = (limits or self.limits).guaranteed_to_others(queue, returned)
        if not (guaranteed and asked):
            return allowance(queue, usage, pool, guaranteed, self.confined if guaranteed else {})
        old = pool.closing(self.newer_than(asked))
        left, owed, closed = allowance(queue, usage, old, guaranteed, self.confined)
        owed &= Counter({name: left.free(name) for name in owed})
        return Allowance(pool.closing(closed), owed, closed)

    def fit_now(self, waiter: Need, closed: NodeSet = 0) -> Plan | Shortage:
        if not waiter.on_nodes:
            return Plan(waiter.demand)
        left = self.open_to(waiter.queue, waiter.demand.usage, self.room.free, asked=waiter.asked)
        promised = left.owed + self.room.promised if left.owed else self.room.promised
        if not closed:
            return fit(waiter.demand, left.pool, self.neighbours, promised)
        # What is promised to others may as well be on the closed nodes.
        there = Counter({name: left.pool.free(name, closed) for name in promised})
        return fit(waiter.demand, left.pool.closing(closed), self.neighbours, promised - there)

    def lacking(self, waiter: Need) -> Collection[str]:
        """Return the resources that the gang waits for, on the nodes or in its queue."""
        found, usage = self.fit_now(waiter), waiter.demand.usage
        short = () if isinstance(found, Plan) else found.resources
        # Queues know devices by their class alone.
        classes = (n for n in usage if n.startswith(CLASS_PREFIX) and any(map(is_derived, short)))
        return {*self.limits.over_capability(waiter.queue, usage), *short, *classes}

    def returned_by(self, gone: Iterable[Holding]) -> dict[str, Usage]:
        return self.limits.by_queue((each.gang.queue, each.usage) for each in gone)

    def fits_without(
        self, waiter: Need, gone: Sequence[Holding], picture: Simulation | None = None
    ) -> bool:
        """Return whether the gang would fit once these have gone. `picture` is without them already."""
        usage, returned = waiter.demand.usage, self.returned_by(gone)
        if self.limits.over_capability(waiter.queue, usage, returned):
            return False
        if not waiter.on_nodes:
            return True
        picture = picture or self.without(gone)
        # It may be owed again.
        left = self.open_to(waiter.queue, usage, picture.pool, returned, asked=waiter.asked)
        promised = left.owed + (self.room.promised - sum((h.unused for h in gone), Counter()))
        return isinstance(fit(waiter.demand, left.pool, picture.neighbours, promised), Plan)

    def fullness(self, queue: str, use: Usage | None = None) -> float:
        """Return how far a queue is along its share, by its use now and its past use together."""
        past = self._past_use.get(queue, {})
        use = self.shares.use(queue) if use is None else use
        return self.shares.fullness(
            queue, {name: use[name] + past.get(name, 0) for name in (*use, *past)}
        )

    @cached_property
    def _past_use(self) -> dict[str, dict[str, float]]:
        totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for queue, usage in self.snapshot.past_use.items():
            for each, name in product(self.limits.tree.line(queue), usage):
                totals[each][name] += usage[name]
        return totals

    def without(self, gone: Sequence[Holding], picture: Simulation | None = None) -> Simulation:
        picture = picture or Simulation(self.room.free, self.snapshot.surroundings)
        pods = (pod for each in gone for pod in each.pods)
        return picture.removing(pods, (each.reserved for each in gone))

    def fits_eventually(self, waiter: Need) -> bool:
        """Return whether all that is in the gang's way is gangs that will end."""
        if self._lasting.over_capability(waiter.queue, waiter.demand.usage):
            return False
        if not waiter.on_nodes:
            return True
        picture, demand = self._eventually, waiter.demand
        left = self.open_to(waiter.queue, demand.usage, picture.pool, limits=self._lasting)
        promised = left.owed + self._lasting_promises
        return isinstance(fit(demand, left.pool, picture.neighbours, promised), Plan)

    def fit_alone(self, waiter: Need) -> Plan | Shortage:
        """Return how the gang would fit if the cluster had no other pod."""
        nobody = Neighbours(self.room.eligibility, Surroundings())
        return fit(waiter.demand, self.room.empty, nobody, lenient=True)

    @cached_property
    def _eventually(self) -> Simulation:
        ending = (each.gang for each in self.holdings if not each.gang.is_long_running)
        uids = frozenset(pod.uid for gang in ending for pod in gang.on_nodes)
        return Simulation(self.room.eventually, self.snapshot.surroundings, uids)

    def reach(self, waiter: Need) -> NodeSet:
        """Return the nodes that the gang could use if they were empty."""
        empty = self.room.empty
        return (
            empty.candidates(*waiter.demand.shapes)
            if waiter.demand.members
            else empty.eligibility.all
        )

    @cached_property
    def has_reservations(self) -> bool:
        return any(each.record and each.record.reserved for each in self.snapshot.gangs)

    def avoided(self, record: Admission | None) -> NodeSet:
        numbers = self.room.eligibility.numbers
        return union(
            1 << numbers[name] for name in (record.avoid if record else ()) if name in numbers
        )

    def newer_than(self, moment: datetime) -> NodeSet:
        if moment not in self._newer:
            nodes, since = enumerate(self.snapshot.nodes), moment.replace(microsecond=0)
            self._newer[moment] = union(1 << n for n, node in nodes if node.created >= since)
        return self._newer[moment]

    def new_nodes(self, waiter: Waiter) -> NodeSet:
        """Return the nodes for a gang that have come since it asked for some."""
        asked = waiter.decision.record.asked
        return self.newer_than(asked) & self.reach(waiter) if asked else 0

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
        full = set(self.limits.over_capability(waiter.queue, waiter.demand.usage).values())
        return [
            each
            for each in self.holdings
            if each.gang is not waiter.gang
            and any(each.usage[name] for name in resources)
            and (
                nodes & self.nodes_of(each)
                or (full and full & {*self.limits.tree.line(each.gang.queue)})
            )
        ]
