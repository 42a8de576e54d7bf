"""The cluster's room as one pass sees it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from podsteward.core.node import Node
from podsteward.core.quantity import amounts
from podsteward.scheduling.nodes import Eligibility, union
from podsteward.scheduling.pool import Packing, Pool
from podsteward.scheduling.requests import Shape, Usage

_NOTHING: Usage = Counter()


class NodeCapacity:
    """NodeCapacity is the room on the nodes during one admission pass."""

    def __init__(
        self,
        nodes: Sequence[Node],
        used: Mapping[str, Usage],
        passing: Mapping[str, Usage],
        *,
        previous: "NodeCapacity | None" = None,
    ) -> None:
        """Take the nodes, and what is used on each.

        Both maps are by node. `passing` is the part of `used` that gangs will give back. Given the very
        same `nodes` as the `previous` pass, only those whose entry in `used` is another object are
        worked out again.
        """
        self.promised: Usage = Counter()  # To gangs' minResources, on no node in particular.
        self._nodes, self._used, self._passing = nodes, used, passing
        self._unreserved: Pool | None = None
        if previous and previous._nodes is nodes:
            self._take_over(previous)

    def _take_over(self, previous: "NodeCapacity") -> None:
        known, used, before = vars(previous), self._used, previous._used
        vars(self).update({name: known[name] for name in ("eligibility", "empty") if name in known})
        numbers = self.eligibility.numbers.items()
        changed = [n for name, n in numbers if used.get(name) is not before.get(name)]
        for name, freed in (("unbound", {}), ("eventually", self._passing)):
            if name in known:
                vars(self)[name] = known[name].changed(dict(self._rooms(changed, freed)))

    def prepare(self, resources: Collection[str]) -> Iterator[None]:
        """Work out, in short steps, what the questions about these resources will need."""
        for name in ("eligibility", "empty", "unbound", "eventually"):
            built = getattr(self, name)
            yield
            for resource in resources if isinstance(built, Pool) else ():
                built.free(resource)
                yield

    def reserve(self, shapes: Mapping[Shape, int]) -> Packing:
        """Reserve room for as many of these as fit."""
        self.take((packing := self.free.pack(shapes)).taken)
        return packing

    def take(self, taken: Mapping[int, Usage]) -> None:
        self._unreserved = self.free.less(taken)

    @cached_property
    def unbound(self) -> Pool:
        """Return the room that the scheduler sees."""
        return self._pool(freed={})

    @property
    def free(self) -> Pool:
        """Return the room that is neither used nor reserved.

        An admission takes nothing from it, as that closes every node that the gang could touch.
        """
        return self._unreserved or self.unbound

    @cached_property
    def eventually(self) -> Pool:
        return self._pool(freed=self._passing)

    @cached_property
    def empty(self) -> Pool:
        return Pool(self.eligibility, [amounts(node.status.allocatable) for node in self._nodes])

    @cached_property
    def eligibility(self) -> Eligibility:
        nodes = enumerate(self._nodes)
        usable = (1 << n for n, node in nodes if node.ready and not node.spec.unschedulable)
        return Eligibility(self._nodes, union(usable))

    def _pool(self, *, freed: Mapping[str, Usage]) -> Pool:
        rooms = self._rooms(range(len(self._nodes)), freed)
        return Pool(self.eligibility, [room for _, room in rooms])

    def _rooms(
        self, numbers: Iterable[int], freed: Mapping[str, Usage]
    ) -> Iterator[tuple[int, dict[str, int]]]:
        for number in numbers:
            node, has = self._nodes[number].name, self.empty.room[number].items()
            used, back = self._used.get(node, _NOTHING), freed.get(node, _NOTHING)
            yield number, {name: n - used.get(name, 0) + back.get(name, 0) for name, n in has}
