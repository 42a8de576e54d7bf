"""Sorts a gang's members into classes whose pods can take each other's place."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from podsteward.core.pod import Pod, SpreadConstraint, Tie
from podsteward.scheduling.affinity import (
    Neighbours,
    PodTerm,
    Rule,
    avoided,
    counted_by,
    hard_spreads,
    joined,
)
from podsteward.scheduling.demand import Member
from podsteward.scheduling.nodes import Eligibility, NodeSet, first_of, union
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Shape

Join = tuple[PodTerm, ...]  # All the terms of a pod's affinity.


class Spread(NamedTuple):
    """Spread is a DoNotSchedule constraint, with the nodes whose pods it counts."""

    term: PodTerm
    max_skew: int
    min_domains: int  # With fewer domains than this, the emptiest counts as having no pod.
    nodes: NodeSet


@dataclass(frozen=True, slots=True)
class Role:
    """Role is what a member asks of its node and of other pods, and which members' rules select it."""

    shape: Shape
    avoids: tuple[Rule, ...] = ()
    join: Join = ()
    spreads: tuple[Spread, ...] = ()
    selected_by: frozenset[Rule] = frozenset()
    ties: tuple[Tie, ...] = ()

    def apart_from(self, other: "Role") -> set[str]:
        """Return the node labels of which the two may share no value."""
        rules = other.selected_by.intersection(self.avoids)
        return {rule.key for rule in rules | self.selected_by.intersection(other.avoids)}

    @property
    def needs_domains(self) -> bool:
        """Return whether it has `minDomains`, and so would have too few if it were steered."""
        return any(spread.min_domains > 1 for spread in self.spreads)

    def meets(self, join: Join) -> bool:
        return bool(join) and self.selected_by.issuperset(join)


@dataclass(frozen=True, eq=False, slots=True)
class MemberClass:
    """MemberClass is the members that have one role, and the same nodes to choose from."""

    role: Role
    nodes: NodeSet  # Those with room for one, which no placed pod closes and its volumes reach.
    pods: list[Pod] = field(default_factory=list)  # A template is here once for each of its pods.


def classify(
    members: Sequence[Member], pool: Pool, neighbours: Neighbours, within: NodeSet, *, lenient: bool
) -> list[MemberClass]:
    """Return the classes in the order in which to place them.

    With `lenient`, the rules that other pods could help to meet are left out.
    """
    eligibility = pool.eligibility
    own = [
        Role(m.shape, avoided(m.pod))
        if lenient
        else Role(m.shape, avoided(m.pod), joined(m.pod), _spreads(m, eligibility, within))
        for m in members
    ]
    rules = {r for role in own for r in (*role.avoids, *role.join, *(s.term for s in role.spreads))}
    near: dict[Rule, NodeSet] = {
        r: neighbours.near(r) for role in set(own) for r in role.avoids if isinstance(r, PodTerm)
    }
    alike: dict[tuple[Role, NodeSet], list[Pod]] = defaultdict(list)
    for member, role in zip(members, own, strict=True):
        pod = member.pod
        closed = neighbours.closed_by_others(pod) | union(near.get(r, 0) for r in role.avoids)
        nodes = pool.candidates(member.shape) & within & neighbours.reaching_claims(pod) & ~closed
        selected_by = frozenset(rule for rule in rules if neighbours.selects(rule, pod))
        whole = Role(role.shape, role.avoids, role.join, role.spreads, selected_by, pod.spec.ties)
        alike[whole, nodes] += [pod] * member.count
    classes = [MemberClass(role, nodes, pods) for (role, nodes), pods in alike.items()]
    return sorted(classes, key=lambda each: _order(each, pool))


def _order(each: MemberClass, pool: Pool) -> tuple[float, ...]:
    """A pod that waits for another comes after it. Else the hardest to place go first."""
    role = each.role
    return (
        bool(role.join),
        not role.meets(role.join),
        any(pool.eligibility.is_per_node(term.key) for term in role.join),
        bool(role.spreads),
        each.nodes.bit_count() > 1,
        -pool.size(role.shape),
        each.nodes.bit_count(),
    )


def _spreads(member: Member, eligibility: Eligibility, within: NodeSet) -> tuple[Spread, ...]:
    constraints, placement = hard_spreads(member.pod.spec), member.shape.placement
    labelled = eligibility.every
    for each in constraints:
        labelled &= eligibility.labelled(each.topology_key)

    def nodes(each: SpreadConstraint) -> NodeSet:
        honoured = each.node_affinity_policy != "Ignore"
        selected = eligibility.selected(placement) & within if honoured else -1
        tolerated = eligibility.tolerated(placement) if each.node_taints_policy == "Honor" else -1
        return labelled & selected & tolerated

    return tuple(
        Spread(counted_by(each, member.pod), each.max_skew, each.min_domains, nodes(each))
        for each in constraints
    )


def spread_levels(spread: Spread, pool: Pool, neighbours: Neighbours) -> dict[int, NodeSet]:
    """Return the spread's nodes by the number of pods that it counts in their domain now."""
    counts: Counter[NodeSet] = Counter(
        pool.eligibility.domain(spread.term.key, node) & spread.nodes
        for pod, node in neighbours.selected(spread.term)
        if spread.nodes >> node & 1 and not pod.terminating
    )
    levels: dict[int, NodeSet] = defaultdict(int, {0: spread.nodes & ~union(counts)})
    for domain, count in counts.items():
        levels[count] |= domain
    return dict(levels)


def join_domains(join: Join, pool: Pool, neighbours: Neighbours) -> tuple[NodeSet, ...]:
    """Return, for each term, the nodes that are beside a pod which meets them all."""
    found = neighbours.selected(join[0])
    nodes = {n for pod, n in found if all(neighbours.selects(term, pod) for term in join[1:])}
    return tuple(union(pool.eligibility.domain(term.key, n) for n in nodes) for term in join)


def count_domains(key: str, nodes: NodeSet, eligibility: Eligibility, *, up_to: int) -> int:
    count = 0
    while nodes and count < up_to:
        node = first_of(nodes)
        nodes &= ~(eligibility.domain(key, node) | 1 << node)
        count += 1
    return count
