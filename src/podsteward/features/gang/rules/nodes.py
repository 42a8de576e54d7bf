"""Which nodes a pod may use, and whether a gang fits on them.

A set of nodes is an int with one bit for each. That makes a question about 2,000 nodes a handful
of machine operations, and so a pass costs by the number of groups, not groups times nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import TypeAlias

from podsteward.core.node import Node, Taint
from podsteward.core.placement import is_untolerated
from podsteward.core.selector import NodeSelectorTerm, Requirement
from podsteward.features.gang.rules.shape import Placement, Shape, total
from podsteward.features.gang.rules.shortage import Fragmented, TooLittle

NodeSet: TypeAlias = int
_Index: TypeAlias = Mapping[str, Mapping[str, NodeSet]]  # By key, then by value.


def _members(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class Eligibility:
    """Eligibility says which nodes a pod's selectors, required node affinity and tolerations allow."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.all: NodeSet = (1 << len(nodes)) - 1
        self._labels: dict[str, dict[str, NodeSet]] = defaultdict(lambda: defaultdict(int))
        self._fields = {"metadata.name": {node.name: 1 << n for n, node in enumerate(nodes)}}
        self._tainted: dict[Taint, NodeSet] = defaultdict(int)
        self._known: dict[Placement, NodeSet] = {}
        for n, node in enumerate(nodes):
            for key, value in node.labels.items():
                self._labels[key][value] |= 1 << n
            for taint in node.spec.taints:
                self._tainted[taint] |= 1 << n

    def of(self, placement: Placement) -> NodeSet:
        if (nodes := self._known.get(placement)) is not None:
            return nodes
        nodes = self.all
        for key, value in placement.node_selector:
            nodes &= self._labels.get(key, {}).get(value, 0)
        if placement.affinity:
            nodes &= reduce(or_, map(self._term, placement.affinity.node_selector_terms), 0)
        for taint, tainted in self._tainted.items():
            if is_untolerated(taint, placement.tolerations):
                nodes &= ~tainted
        self._known[placement] = nodes
        return nodes

    def _term(self, term: NodeSelectorTerm) -> NodeSet:
        sets = [self._meeting(each, self._labels) for each in term.match_expressions]
        sets += [self._meeting(each, self._fields) for each in term.match_fields]
        return reduce(and_, sets) if sets else 0  # An empty term selects no node.

    def _meeting(self, requirement: Requirement, index: _Index) -> NodeSet:
        by_value = index.get(requirement.key, {})
        values: Iterable[str] = requirement.values
        if requirement.operator in ("Exists", "DoesNotExist"):
            values = by_value
        elif requirement.operator not in ("In", "NotIn"):
            values = (each for each in by_value if requirement.matches({requirement.key: each}))
        nodes = reduce(or_, (by_value.get(value, 0) for value in values), 0)
        return self.all & ~nodes if requirement.operator in ("NotIn", "DoesNotExist") else nodes


class _Column:
    """_Column is one resource on every node, as binary digits: slice `b` is the nodes that have bit
    `b`.
    """

    def __init__(self, values: Sequence[int]) -> None:
        width = max(values, default=0).bit_length()
        rows = (format(max(value, 0), f"0{width}b") for value in reversed(values))
        self._slices = [int("".join(bits), 2) for bits in zip(*rows, strict=True)][::-1]

    def at_least(self, number: int, among: NodeSet) -> NodeSet:
        if number >> len(self._slices):
            return 0
        nodes = among  # Those that are no less in the bits seen so far, lowest first.
        for bit, ones in enumerate(self._slices):
            nodes = nodes & ones if number >> bit & 1 else nodes | ones
        return nodes & among

    def sum(self, among: NodeSet) -> int:
        return sum((ones & among).bit_count() << bit for bit, ones in enumerate(self._slices))


@dataclass(frozen=True, slots=True)
class Packing:
    placed: int
    complete: bool
    taken: dict[int, Counter[str]]  # By the node's number.


class Pool:
    """Pool is the room on each node."""

    def __init__(self, eligibility: Eligibility, room: Sequence[Mapping[str, int]]) -> None:
        self._eligibility, self._room = eligibility, room
        self._columns: dict[str, _Column] = {}
        self._candidates: dict[Shape, NodeSet] = {}

    def _column(self, resource: str) -> _Column:
        if resource not in self._columns:
            self._columns[resource] = _Column([each.get(resource, 0) for each in self._room])
        return self._columns[resource]

    def less(self, taken: Mapping[int, Counter[str]]) -> "Pool":
        room = list(self._room)
        for node, usage in taken.items():
            room[node] = {name: number - usage[name] for name, number in room[node].items()}
        return Pool(self._eligibility, room) if taken else self

    def eligible(self, shapes: Iterable[Shape]) -> NodeSet:
        return reduce(or_, (self._eligibility.of(shape.placement) for shape in shapes), 0)

    def candidates(self, *shapes: Shape) -> NodeSet:
        """Return the nodes on which the scheduler could put one of these now."""
        for shape in shapes:
            if shape not in self._candidates:
                nodes = self._eligibility.of(shape.placement)
                for resource, number in shape.requests:
                    nodes = self._column(resource).at_least(number, nodes)
                self._candidates[shape] = nodes
        return reduce(or_, (self._candidates[shape] for shape in shapes), 0)

    def free(self, resource: str, among: NodeSet | None = None) -> int:
        return self._column(resource).sum(self._eligibility.all if among is None else among)

    def pack(self, shapes: Mapping[Shape, int], after: Mapping[int, Counter[str]] = {}) -> Packing:
        """Place the pods largest first, or else pickiest first. `after` is room already given away."""
        if len(shapes) == 1:
            return self._first_fit(shapes, lambda _: 0, after)
        best = self._first_fit(shapes, lambda shape: -self._size(shape), after)
        if best.complete:
            return best
        other = self._first_fit(shapes, lambda shape: self.candidates(shape).bit_count(), after)
        return other if other.placed > best.placed else best

    def _size(self, shape: Shape) -> float:
        return max(number / max(self.free(resource), 1) for resource, number in shape.requests)

    def _first_fit(
        self,
        shapes: Mapping[Shape, int],
        order: Callable[[Shape], float],
        after: Mapping[int, Counter[str]],
    ) -> Packing:
        taken: dict[int, Counter[str]] = defaultdict(Counter)
        unplaced = 0
        for shape in sorted(shapes, key=order):
            left = shapes[shape]
            for node in _members(self.candidates(shape)):
                room, ours, theirs = self._room[node], taken[node], after.get(node, Counter())
                fit = min(
                    (room[name] - ours[name] - theirs[name]) // number
                    for name, number in shape.requests
                )
                count = max(0, min(fit, left))
                for name, number in shape.requests:
                    ours[name] += number * count
                if not (left := left - count):
                    break
            unplaced += left
        return Packing(sum(shapes.values()) - unplaced, not unplaced, taken)

    def shortage(
        self, shapes: Mapping[Shape, int], floor: Mapping[str, int], promised: Mapping[str, int]
    ) -> TooLittle | Fragmented | None:
        """Say why these pods do not fit, or return None if they do.

        `floor` is the group's minResources, and `promised` that of others, still unused.
        """
        needs, among = total(shapes), self.eligible(shapes)
        if not all(self._eligibility.of(shape.placement) for shape in shapes):
            return TooLittle()
        wanted = [(name, number, self.free(name, among)) for name, number in needs.items()]
        for name in (*floor, *(name for name in promised if name in needs)):
            number = max(needs[name], floor.get(name, 0))
            wanted.append((name, number, self.free(name) - promised.get(name, 0)))
        if short := {name: (number, free) for name, number, free in wanted if number > free}:
            return TooLittle(short)
        if (packing := self.pack(shapes)).complete:
            return None
        return Fragmented(sum(shapes.values()), packing.placed, max(shapes, key=self._size))
