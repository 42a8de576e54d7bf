"""The cluster's room as one pass sees it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from podsteward.core.node import Node
from podsteward.core.quantity import amounts
from podsteward.features.gang.rules.nodes import Eligibility, Packing, Pool
from podsteward.features.gang.rules.shape import Shape, Usage


class NodeCapacity:
    """NodeCapacity is the room on the nodes during one admission pass."""

    def __init__(
        self, nodes: Sequence[Node], used: Mapping[str, Usage], passing: Mapping[str, Usage]
    ) -> None:
        """Take the schedulable nodes, and what is used on each.

        Both maps are by node. `passing` is the part of `used` that gangs will give back.
        """
        self.promised: Usage = Counter()  # To gangs' minResources, on no node in particular.
        self._nodes = [node for node in nodes if node.ready and not node.spec.unschedulable]
        self._used, self._passing = used, passing
        self._reserved: dict[int, Usage] = defaultdict(Counter)

    def reserve(self, shapes: Mapping[Shape, int]) -> Packing:
        """Reserve room for as many of these as fit. Do so before the first look at `free`."""
        packing = self.unbound.pack(shapes, self._reserved)
        for node, taken in packing.taken.items():
            self._reserved[node].update(taken)
        return packing

    @cached_property
    def unbound(self) -> Pool:
        """Return the room that the scheduler sees."""
        return self._pool(freed={})

    @cached_property
    def free(self) -> Pool:
        """Return the room that is neither used nor reserved.

        It stays true for the pass, as an admission closes every node that it could touch.
        """
        return self.unbound.less(self._reserved)

    @cached_property
    def eventually(self) -> Pool:
        return self._pool(freed=self._passing)

    @cached_property
    def empty(self) -> Pool:
        return Pool(self._eligibility, self._allocatable)

    @cached_property
    def _eligibility(self) -> Eligibility:
        return Eligibility(self._nodes)

    @cached_property
    def _allocatable(self) -> list[dict[str, int]]:
        return [amounts(node.status.allocatable) for node in self._nodes]

    def _pool(self, *, freed: Mapping[str, Usage]) -> Pool:
        none: Usage = Counter()
        room = []
        for node, has in zip(self._nodes, self._allocatable, strict=True):
            used, back = self._used.get(node.name, none), freed.get(node.name, none)
            room.append(
                {name: n - used.get(name, 0) + back.get(name, 0) for name, n in has.items()}
            )
        return Pool(self._eligibility, room)
