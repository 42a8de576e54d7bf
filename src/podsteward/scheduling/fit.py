"""Whether a gang fits, under every rule of the scheduler that we model, and where."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, permutations
from typing import TypeAlias

from podsteward.core.pod import Pod
from podsteward.scheduling.affinity import HostPort, Neighbours
from podsteward.scheduling.claims.devices import selections
from podsteward.scheduling.classes import MemberClass, classify
from podsteward.scheduling.demand import Demand, Topology
from podsteward.scheduling.nodes import NodeSet
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Usage, total
from podsteward.scheduling.search import Search
from podsteward.scheduling.shortage import Constrained, Fragmented, NoDomain, TooLittle
from podsteward.scheduling.steering import Steering, steer

Shortage: TypeAlias = TooLittle | Fragmented | Constrained | NoDomain

_MAX_OPENERS = 3  # Each is a whole search.
_MAX_REORDERED = 3  # So many classes have six orders, and each is a whole search too.


@dataclass(frozen=True, slots=True)
class Plan:
    """Plan is one way to place a gang. With no `search`, every way that the scheduler takes works."""

    demand: Demand
    search: Search | None = None
    nodes: list[int] = field(default_factory=list)
    domain: dict[str, str] = field(default_factory=dict)  # The label that all members share.

    def taken(self, pool: Pool) -> Mapping[int, Usage]:
        if self.search is None:
            return pool.pack(self.demand.shapes).taken
        taken: dict[int, Usage] = defaultdict(Counter)
        shapes = (each.role.shape for each in self.search.classes for _ in each.pods)
        for shape, node in zip(shapes, self.nodes, strict=True):
            taken[node].update(dict(shape.requests))
        return taken

    def places(self, pool: Pool) -> Iterator[tuple[Pod, int]]:
        """Yield each member with the number of its node."""
        if self.search:
            pods = (pod for each in self.search.classes for pod in each.pods)
            return zip(pods, self.nodes, strict=True)
        pods = (each.pod for each in self.demand.members for _ in range(each.count))
        nodes = (node for node, usage in self.taken(pool).items() for _ in range(usage["pods"]))
        return zip(pods, nodes, strict=True)

    @property
    def has_opener(self) -> bool:
        return bool(self.search and self.search.opener)

    def first_among(self, pods: list[Pod]) -> list[Pod]:
        """Return those of some members that the scheduler may see before the rest have nodes."""
        for each in self.search.classes if self.search and self.search.needs_order else ():
            uids = {pod.uid for pod in each.pods}
            if first := [pod for pod in pods if pod.uid in uids]:
                return first
        return pods

    def steering(self) -> dict[str, Steering]:
        """Return what to add to each pod that needs something, by its UID."""
        own = steer(self.search, self.nodes) if self.search else {}
        for uid in (member.pod.uid for member in self.demand.members) if self.domain else ():
            steering = own.get(uid, Steering())
            own[uid] = replace(steering, node_selector=steering.node_selector | self.domain)
        return own


def fit(
    demand: Demand,
    pool: Pool,
    neighbours: Neighbours,
    promised: Mapping[str, int] = {},
    *,
    lenient: bool = False,
) -> Plan | Shortage:
    """Plan the members' places, or say why there are none.

    With `lenient`, the rules that other pods could help to meet are left out.
    """
    short = pool.too_little(demand.shapes, demand.floor, promised)
    if short or not demand.members:
        return short or Plan(demand)
    if topology := demand.topology:
        for value, nodes in _domains(demand, topology, pool):
            found = _search(demand, pool, neighbours, nodes, lenient=lenient)
            if isinstance(found, Plan):
                return replace(found, domain={topology.key: value})
    elif _is_plain(demand, neighbours):
        return pool.shortage(demand.shapes, {}, {}) or Plan(demand)
    found = _search(demand, pool, neighbours, pool.eligibility.every, lenient=lenient)
    if topology and topology.required and isinstance(found, Plan):
        resources = [name for name in demand.usage if name != "pods"] or ["pods"]
        labelled = bool(pool.eligibility.domains(topology.key))
        return NoDomain(topology.key, demand.count, labelled, resources)
    return found


def _is_plain(demand: Demand, neighbours: Neighbours) -> bool:
    """Return whether the members are all alike, and nothing but room decides where they go."""
    closed = (neighbours.closed_by_others(member.pod) for member in demand.members)
    return len(demand.shapes) == 1 and not (demand.has_rules or any(closed))


def _domains(demand: Demand, topology: Topology, pool: Pool) -> Iterator[tuple[str, NodeSet]]:
    """Yield the domains that have enough in their totals, the tightest first.

    One that is too small for the members that come later is a last resort.
    """
    eligibility, needs = pool.eligibility, total(demand.shapes)
    among = pool.candidates(*demand.shapes)
    if (settled := eligibility.numbers.get(topology.settled_on)) is not None:
        among &= eligibility.domain(topology.key, settled)
    scarcest = max(needs, key=lambda name: needs[name] / max(pool.free(name), 1))
    whole = needs[scarcest] * max(topology.size / demand.count, 1)
    roomy = [
        (pool.free(scarcest, nodes & among), value, nodes)
        for value, nodes in eligibility.domains(topology.key).items()
        if nodes & among and all(pool.free(name, nodes & among) >= n for name, n in needs.items())
    ]
    roomy.sort(key=lambda each: (each[0] < whole, abs(each[0] - whole), each[1]))
    return ((value, nodes) for _, value, nodes in roomy)


def _search(
    demand: Demand, pool: Pool, neighbours: Neighbours, within: NodeSet, *, lenient: bool
) -> Plan | Fragmented | Constrained:
    classes = classify(demand.members, pool, neighbours, within, lenient=lenient)
    found = (search := Search(classes, pool, neighbours)).run()
    if found.nodes is not None:
        return Plan(demand, search, found.nodes)
    for opener, rest in islice(_openers(classes), _MAX_OPENERS):
        other = Search(rest, pool, neighbours, opener=opener)
        if (nodes := other.run().nodes) and not _could_take_a_device(other, nodes):
            return Plan(demand, other, nodes)
    for order in _other_orders(classes):
        if nodes := (other := Search(order, pool, neighbours)).run().nodes:
            return Plan(demand, other, nodes)
    largest = max(demand.shapes, key=pool.size)
    rules = list(dict.fromkeys(_rules_in_words(demand, search, neighbours)))
    if rules and pool.pack(demand.shapes).placed > found.placed:
        return Constrained(demand.count, found.placed, largest, found.proven, rules)
    return Fragmented(demand.count, found.placed, largest, found.proven)


def _other_orders(classes: Sequence[MemberClass]) -> Iterator[Sequence[MemberClass]]:
    """Yield the other orders of a few classes, if one's rules can depend on another's pods.

    After a gang's first stage the rest may sort otherwise, and their plan must be found again.
    """
    if len(classes) <= _MAX_REORDERED and any(e.role.join or e.role.spreads for e in classes):
        for order in islice(permutations(classes), 1, None):
            # Whatever the plan says, the pods that select devices most narrowly are released first.
            narrowness = [selections(each.pods[0]) for each in order]
            if narrowness == sorted(narrowness, reverse=True):
                yield order


def _openers(classes: Sequence[MemberClass]) -> Iterator[tuple[MemberClass, list[MemberClass]]]:
    """Yield each member that may fit only while no other is placed, with the classes of the rest.

    Under affinity or spread, an empty node is open to a gang's first pod and closed to its second.
    """
    for each in sorted(classes, key=lambda each: each.nodes.bit_count()) if classes[1:] else ():
        role = each.role
        can_be_steered = not (role.ties or role.needs_domains)
        if can_be_steered and (role.meets(role.join) or role.spreads):
            rest = (replace(c, pods=c.pods[1:]) if c is each else c for c in classes)
            yield replace(each, pods=each.pods[:1]), [c for c in rest if c.pods]


def _could_take_a_device(search: Search, nodes: Sequence[int]) -> bool:
    """Return whether the opener shares its node with a member that selects devices more narrowly."""
    first, *others = (selections(pod) for each in search.classes for pod in each.pods)
    beside = (count for count, node in zip(others, nodes[1:], strict=True) if node == nodes[0])
    return 0 < first < max(beside, default=0)


def _rules_in_words(demand: Demand, search: Search, neighbours: Neighbours) -> Iterator[str]:
    for role in search.roles:
        for rule in role.avoids:
            port = isinstance(rule, HostPort) and f"host port {rule.port}"
            yield port or f"pod anti-affinity by {rule.key}"
        yield from (f"pod affinity by {term.key}" for term in role.join)
        yield from (f"a claim that its pods share, by {tie.key}" for tie in role.ties)
        yield from (f"topology spread by {spread.term.key}" for spread in role.spreads)
    for pod in (member.pod for member in demand.members):
        if ~neighbours.reaching_claims(pod) & search.pool.eligibility.all:
            yield "the node affinity of its volumes or devices"
        if neighbours.closed_by_others(pod) and not any(role.avoids for role in search.roles):
            yield "the anti-affinity of other pods"
