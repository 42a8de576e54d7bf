"""The room on each node, and whether pods fit in it by their requests alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from operator import itemgetter

from podsteward.scheduling.nodes import (
    MAX_REMEMBERED,
    Eligibility,
    NodeSet,
    numbers_in,
    union,
)
from podsteward.scheduling.requests import Shape, total
from podsteward.scheduling.shortage import Fragmented, TooLittle

_FEW = 16
_MAX_CHANGES = 100  # Nodes. Beyond this, a column is quicker made anew than changed.


class _Column:
    """_Column is one resource on every node, as binary digits: slice `b` is the nodes that have bit
    `b`.
    """

    def __init__(self, values: Sequence[int]) -> None:
        width = max(max(values, default=0).bit_length(), 1)
        digits = "".join(format(max(value, 0), f"0{width}b") for value in reversed(values))
        self._slices = [int(digits[bit::width] or "0", 2) for bit in reversed(range(width))]

    def changed(self, values: Mapping[int, int]) -> "_Column":
        twin, others = copy(self), ~union(1 << node for node in values)
        twin._slices = [ones & others for ones in self._slices]
        for node, value in values.items():
            twin._slices += [0] * (value.bit_length() - len(twin._slices))
            for bit in numbers_in(max(value, 0)):
                twin._slices[bit] |= 1 << node
        return twin

    def at_least(self, number: int, among: NodeSet) -> NodeSet:
        if not among or number >> len(self._slices):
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


def slots(shape: Shape, room: Mapping[str, int], taken: Mapping[str, int] = {}) -> int:
    """Count the pods of a shape that fit in one node's room."""
    each = ((room.get(name, 0) - taken.get(name, 0)) // n for name, n in shape.requests)
    return max(0, min(each))


class Pool:
    """Pool is the room on each node. It never changes, so it remembers its answers."""

    def __init__(self, eligibility: Eligibility, room: Sequence[Mapping[str, int]]) -> None:
        self.eligibility, self.room = eligibility, room
        self._columns: dict[str, _Column] = {}
        self._candidates: dict[Shape, NodeSet] = {}
        self._having: dict[tuple[str, int], NodeSet] = {}
        self._sums: dict[tuple[str, NodeSet], int] = {}

    def _column(self, resource: str) -> _Column:
        if resource not in self._columns:
            self._columns[resource] = _Column([each.get(resource, 0) for each in self.room])
        return self._columns[resource]

    def changed(self, rooms: Mapping[int, Mapping[str, int]]) -> "Pool":
        """Return a pool in which some nodes have other room."""
        if not (rooms := {n: room for n, room in rooms.items() if room != self.room[n]}):
            return self
        pool = Pool(self.eligibility, room := list(self.room))
        for node, new in rooms.items():
            room[node] = new
        for name, column in self._columns.items() if len(rooms) <= _MAX_CHANGES else ():
            pool._columns[name] = column.changed({n: r.get(name, 0) for n, r in rooms.items()})
        return pool

    def closing(self, nodes: NodeSet) -> "Pool":
        """Return a pool in which these nodes have no room."""
        return self.changed({node: {} for node in numbers_in(nodes)})

    def less(self, taken: Mapping[int, Counter[str]]) -> "Pool":
        return self.changed(
            {
                node: {name: number - usage[name] for name, number in self.room[node].items()}
                for node, usage in taken.items()
            }
        )

    def eligible(self, shapes: Iterable[Shape]) -> NodeSet:
        return union(self.eligibility.of(shape.placement) for shape in shapes)

    def candidates(self, *shapes: Shape) -> NodeSet:
        """Return the nodes on which the scheduler could put one of these now."""
        found = 0
        for shape in shapes:
            if (nodes := self._candidates.get(shape)) is None:
                if len(self._candidates) > MAX_REMEMBERED:
                    self._candidates.clear()
                nodes = self._candidates[shape] = self._with_room_for(shape)
            found |= nodes
        return found

    def _with_room_for(self, shape: Shape) -> NodeSet:
        # Devices are the likeliest to run out, and many shapes ask for the same small numbers.
        nodes = self.eligibility.all
        for request in sorted(shape.requests, key=itemgetter(1)):
            resource, number = request
            if number > _FEW:
                nodes = self._column(resource).at_least(number, nodes)
            else:
                if request not in self._having:
                    every = self.eligibility.all
                    self._having[request] = self._column(resource).at_least(number, every)
                nodes &= self._having[request]
            if not nodes:
                return 0
        return nodes & self.eligibility.of(shape.placement)

    def alike(self, node: int, resources: Iterable[str]) -> NodeSet:
        """Return the nodes that have just as much of these resources as this one."""
        nodes = self.eligibility.all
        for name in resources:
            column, number = self._column(name), max(self.room[node].get(name, 0), 0)
            nodes = column.at_least(number, nodes) & ~column.at_least(number + 1, nodes)
        return nodes

    def free(self, resource: str, among: NodeSet | None = None) -> int:
        key = (resource, self.eligibility.all if among is None else among)
        if key not in self._sums:
            if len(self._sums) > MAX_REMEMBERED:
                self._sums.clear()
            self._sums[key] = self._column(resource).sum(key[1])
        return self._sums[key]

    def pack(self, shapes: Mapping[Shape, int], after: Mapping[int, Counter[str]] = {}) -> Packing:
        """Place the pods largest first, or else pickiest first. `after` is room already given away."""
        pool = self.less(after)
        if len(shapes) == 1:
            return pool._first_fit(shapes, lambda _: 0)
        best = pool._first_fit(shapes, lambda shape: -self.size(shape))
        if best.complete:
            return best
        other = pool._first_fit(shapes, lambda shape: self.candidates(shape).bit_count())
        return other if other.placed > best.placed else best

    def size(self, shape: Shape) -> float:
        """Return the largest part that a pod takes of any resource that is free."""
        return max(number / max(self.free(resource), 1) for resource, number in shape.requests)

    def _first_fit(self, shapes: Mapping[Shape, int], order: Callable[[Shape], float]) -> Packing:
        taken: dict[int, Counter[str]] = defaultdict(Counter)
        unplaced = 0
        for shape in sorted(shapes, key=order):
            left = shapes[shape]
            for node in numbers_in(self.candidates(shape)):
                count = min(slots(shape, self.room[node], taken[node]), left)
                for name, number in shape.requests:
                    taken[node][name] += number * count
                if not (left := left - count):
                    break
            unplaced += left
        return Packing(sum(shapes.values()) - unplaced, not unplaced, taken)

    def too_little(
        self, shapes: Mapping[Shape, int], floor: Mapping[str, int], promised: Mapping[str, int]
    ) -> TooLittle | None:
        """Say what these pods lack in the totals, or return None if nothing.

        `floor` is the group's minResources, and `promised` what is owed to others on no one node.
        """
        needs, among = total(shapes), self.eligible(shapes)
        if not all(self.eligibility.of(shape.placement) for shape in shapes):
            return TooLittle()
        wanted = [(name, number, self.free(name, among)) for name, number in needs.items()]
        for name in (*floor, *(name for name in promised if name in needs)):
            number = max(needs[name], floor.get(name, 0))
            wanted.append((name, number, self.free(name) - promised.get(name, 0)))
        short = {name: (number, free) for name, number, free in wanted if number > max(free, 0)}
        return TooLittle(short) if short else None

    def shortage(
        self, shapes: Mapping[Shape, int], floor: Mapping[str, int], promised: Mapping[str, int]
    ) -> TooLittle | Fragmented | None:
        """Say why these pods do not fit by their requests, or return None if they do."""
        if short := self.too_little(shapes, floor, promised):
            return short
        if (packing := self.pack(shapes)).complete:
            return None
        return Fragmented(sum(shapes.values()), packing.placed, max(shapes, key=self.size))
