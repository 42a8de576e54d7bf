"""Keeps the scheduler, which places one pod at a time, from a choice that leaves another no room.

A pod is told which nodes to keep off, and not which one to take. So if its node is lost, it can
still go to any that the gang did not plan on, or to a new one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from podsteward.core.node import Node
from podsteward.core.objects import Json
from podsteward.core.pod import NodeAffinity, PodSpec
from podsteward.core.selector import NodeSelector, NodeSelectorTerm, Requirement
from podsteward.scheduling.classes import MemberClass, Role
from podsteward.scheduling.nodes import HOSTNAME, NodeSet, numbers_in, union
from podsteward.scheduling.pool import slots
from podsteward.scheduling.search import Search

MAX_AVOIDED = 100
# Karpenter adds no node for a pod whose affinity names nodes by their name or their host name.
NODE_LABEL = "podsteward.io/node"


@dataclass(frozen=True, slots=True)
class Steering:
    """Steering is what is added to a pod as its gate is lifted."""

    node_selector: dict[str, str] = field(default_factory=dict)
    avoid: Sequence[Node] = ()

    def patch(self, spec: PodSpec, stored: PodSpec | None = None) -> Json:
        """Return the part of a merge patch. While a pod is gated, these two may be narrowed.

        `spec` may be narrower already than the one that is `stored`.
        """
        patch: Json = {"nodeSelector": self.node_selector} if self.node_selector else {}
        affinity = narrowed(spec.node_affinity, avoiding(self.avoid))
        is_news = affinity != (stored or spec).node_affinity
        return patch | {"affinity": {"nodeAffinity": affinity}} if is_news else patch


def avoiding(nodes: Iterable[Node]) -> NodeSelectorTerm:
    """Return the term that keeps a pod off these nodes."""
    values: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        key = next((each for each in (NODE_LABEL, HOSTNAME) if each in node.labels), "")
        values[key].append(node.labels[key] if key else node.name)
    names = (Requirement("metadata.name", "NotIn", (name,)) for name in values.pop("", ()))
    labels = (Requirement(key, "NotIn", tuple(each)) for key, each in values.items())
    return NodeSelectorTerm(tuple(labels), tuple(names))


def narrowed(affinity: NodeAffinity, by: NodeSelectorTerm) -> NodeAffinity:
    """Add a term's requirements at the end of each required term, as the API allows for a gated pod."""
    if by == NodeSelectorTerm():
        return affinity

    def both(term: NodeSelectorTerm) -> NodeSelectorTerm:
        labels = (each for each in by.match_expressions if each not in term.match_expressions)
        return NodeSelectorTerm(
            (*term.match_expressions, *labels), term.match_fields + by.match_fields
        )

    terms = affinity.required.node_selector_terms if affinity.required else ()
    # An empty term selects nothing, and must go on so.
    terms = tuple(each if each == NodeSelectorTerm() else both(each) for each in terms)
    return replace(affinity, required=NodeSelector(terms or (by,)))


def steer(search: Search, nodes: Sequence[int]) -> dict[str, Steering]:
    """Return each pod's steering, by its UID. It is empty if the scheduler cannot go wrong."""
    if not search.opener and all(_is_safe(each, search) for each in search.classes):
        return {}
    line = [(each, pod) for each in search.classes for pod in each.pods]
    if search.needs_order:  # Later stages are planned afresh, and fit only after these very nodes.
        places = zip(line, nodes, strict=True)
        return {pod.uid: _pinned(node, each, search) for (each, pod), node in places}
    planned: dict[int, set[MemberClass]] = defaultdict(set)
    for (each, _), node in zip(line, nodes, strict=True):
        planned[node].add(each)
    # Where only one class is planned, its pods may swap places.
    shared: dict[MemberClass, NodeSet] = defaultdict(int)
    for node, (only, *others) in planned.items():
        shared[only] |= (not others) << node
    everywhere = union(1 << node for node in planned)
    steering = {}
    for (each, pod), node in zip(line, nodes, strict=True):
        own = shared[each] if len(planned[node]) == 1 else 1 << node
        steering[pod.uid] = _towards(node, each, everywhere & ~own, search)
    return steering


def _is_named(node: Node, others: NodeSet) -> bool:
    """Return whether a pod that must have this node names it, in place of avoiding the others."""
    labels = node.labels
    return others.bit_count() > MAX_AVOIDED and HOSTNAME in labels and NODE_LABEL not in labels


def _pinned(node: int, each: MemberClass, search: Search) -> Steering:
    if each.role.needs_domains:
        return Steering()
    # A full node that it did not avoid would count for its spread, as a domain with no pod.
    counted = union(spread.nodes for spread in each.role.spreads)
    known, others = search.pool.eligibility.nodes, (each.nodes | counted) & ~(1 << node)
    if _is_named(known[node], others):
        return Steering({HOSTNAME: known[node].labels[HOSTNAME]})
    return Steering(avoid=[known[n] for n in numbers_in(others)])


def _towards(node: int, each: MemberClass, avoid: NodeSet, search: Search) -> Steering:
    if each.role.needs_domains:
        return Steering()
    eligibility, selector = search.pool.eligibility, {}
    for key, joins in _ties(each.role, search.roles):
        value, others = eligibility.nodes[node].labels.get(key), each.nodes & ~(1 << node)
        if search.is_per_node(key) and not (joins and _is_named(eligibility.nodes[node], others)):
            avoid |= others if joins else 0
        elif value is None:
            avoid |= eligibility.labelled(key)
        else:
            selector[key] = value
    for key, value in selector.items():
        avoid &= eligibility.domains(key)[value]
    return Steering(selector, [eligibility.nodes[n] for n in numbers_in(avoid & each.nodes)])


def _ties(role: Role, others: Sequence[Role]) -> Iterator[tuple[str, bool]]:
    """Yield the node labels by which a role is tied to others, and whether it must be beside them."""
    yield from ((tie.key, True) for tie in role.ties)
    for other in others:
        yield from ((key, False) for key in role.apart_from(other))
        for one, two in ((role, other), (other, role)):
            yield from ((term.key, True) for term in one.join if two.meets(one.join))
            yield from ((s.term.key, False) for s in one.spreads if s.term in two.selected_by)


def _is_safe(each: MemberClass, search: Search) -> bool:
    """Return whether a class is sure to be placed, wherever the scheduler puts the other pods."""
    role, count = each.role, len(each.pods)
    if role.ties:  # The first of them to be placed would choose for all.
        return False
    others = [other for other in search.classes if other is not each]
    for other in (search.roles[n] for n in {search.role_number[other] for other in others}):
        # Only a rule that keeps two pods off one node can be counted as lost room.
        apart = {(key, False) for key in role.apart_from(other) if search.is_per_node(key)}
        spread = any(each.term in other.selected_by for each in role.spreads)
        if spread or set(_ties(role, [other])) - apart:
            return False
    rivals = [other for other in others if other.nodes & each.nodes]
    if search.starts_anywhere(role):
        choices = search.join_choices(role, search.open_at_first(each))
        plain = not role.spreads and all(map(search.is_per_node, role.apart_from(role)))
        return plain and all(_has_spare_room(each, one, rivals, search) for one in choices)
    if role.spreads or not all(map(search.is_per_node, role.apart_from(role))):
        return search.is_order_free(role) and not _losses(each, each.nodes, rivals, search)
    nodes = search.open_at_first(each)
    plenty = nodes.bit_count() >= count + sum(len(other.pods) for other in rivals)
    return plenty or not rivals or _has_spare_room(each, nodes, rivals, search)


def _has_spare_room(
    each: MemberClass, nodes: NodeSet, rivals: Sequence[MemberClass], search: Search
) -> bool:
    return search.has_room(each, nodes, len(each.pods) + _losses(each, nodes, rivals, search))


def _losses(
    each: MemberClass, nodes: NodeSet, rivals: Sequence[MemberClass], search: Search
) -> int:
    """Return the most places that the pods of other classes could take from this one."""
    shape, alone = each.role.shape, bool(each.role.apart_from(each.role))
    conflicting = union(other.nodes for other in rivals if each.role.apart_from(other.role))
    by_node = []
    for node in numbers_in(nodes & union(other.nodes for other in rivals)):
        room, taken = search.pool.room[node], Counter[str]()
        for other in (other for other in rivals if other.nodes >> node & 1):
            most = min(len(other.pods), slots(other.role.shape, room))
            taken.update({name: number * most for name, number in other.role.shape.requests})
        before, after = slots(shape, room), slots(shape, room, taken)
        after = 0 if conflicting >> node & 1 else after
        by_node.append(min(before, 1) - min(after, 1) if alone else before - after)
    by_node.sort(reverse=True)

    def by_one_pod(other: Role) -> int:
        needs = dict(other.shape.requests)
        most = max(-(-needs.get(name, 0) // number) for name, number in shape.requests)
        return by_node[0] if each.role.apart_from(other) else min(most, by_node[0])

    if not by_node:
        return 0
    by_pod = sum(by_one_pod(other.role) * len(other.pods) for other in rivals)
    return min(by_pod, sum(by_node[: sum(len(other.pods) for other in rivals)]))
