"""When and where pods will fit, given when others end. Times are in seconds, from any origin."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from podsteward.scheduling.nodes import NodeSet, numbers_in, union
from podsteward.scheduling.pool import Pool, slots
from podsteward.scheduling.requests import Shape, Usage

T = TypeVar("T")
Room: TypeAlias = Mapping[int, Usage]  # By the node's number.

_MAX_TRIES = 50  # For one booking, at moments when its largest pods have room.


class Ending(NamedTuple, Generic[T]):
    at: float
    who: T


@dataclass(frozen=True, slots=True)
class Booking:
    """Booking is a time and some nodes for one gang."""

    at: float
    taken: Room
    spare: Mapping[int, Mapping[str, int]]  # What those nodes will have left beside it.

    def closed_to(self, shapes: Mapping[Shape, int], pool: Pool, *, until: float) -> NodeSet:
        """Return the nodes that other pods must keep off, if they take this pool's room until then.

        The scheduler may put on a node as many of them as fit there now.
        """
        if until <= self.at:
            return 0

        def is_harmless(node: int) -> bool:
            most: Usage = Counter()
            for shape, count in shapes.items():
                there = min(count, slots(shape, pool.room[node]))
                most.update({name: number * there for name, number in shape.requests})
            return all(
                number <= self.spare[node].get(name, 0) for name, number in most.items() if number
            )

        contested = pool.candidates(*shapes) & union(1 << node for node in self.taken)
        return union(1 << node for node in numbers_in(contested) if not is_harmless(node))


class Timetable(Generic[T]):
    """Timetable books gangs one after another, each at the first moment at which it fits."""

    def __init__(
        self, pool: Pool, endings: Iterable[Ending[T]], room_of: Callable[[T], Room], *, now: float
    ) -> None:
        self._pool, self._room_of, self._at = pool, room_of, now
        self._endings = [(each.at, n, each.who) for n, each in enumerate(endings)]
        heapq.heapify(self._endings)
        self._gone: list[T] = []
        self._booked: dict[T, Room] = {}

    def book(
        self,
        who: T,
        shapes: Mapping[Shape, int],
        attempt: Callable[[Pool, Sequence[T]], Room | None],
        lasts: Callable[[float], float],
    ) -> Booking | None:
        """Book a gang no earlier than the one before. None if the ends that are known are not enough.

        `attempt` places it in a pool from which some have gone. `lasts` gives its end by its start.
        """
        endings, gone, at, tries = list(self._endings), list(self._gone), self._at, _MAX_TRIES
        pool, rooms = self._pool, dict[int, Usage]()
        largest = max(shapes, key=pool.size, default=None)
        eligible = pool.eligible([largest] if largest else [])
        needed = shapes[largest] if largest else 0
        places = (
            sum(slots(largest, pool.room[n]) for n in numbers_in(pool.candidates(largest)))
            if largest
            else 0
        )
        while tries:
            if places >= needed and not (endings and endings[0][0] <= at):
                pool, rooms, tries = pool.changed(rooms), {}, tries - 1
                if (taken := attempt(pool, gone)) is not None:
                    break
            if not endings:
                return None
            ends, _, ending = heapq.heappop(endings)
            at = max(at, ends)
            gone.append(ending)
            for node, usage in (
                self._booked[ending] if ending in self._booked else self._room_of(ending)
            ).items():
                before = rooms.get(node) or pool.room[node]
                (after := Counter(before)).update(usage)
                rooms[node] = after
                if largest and eligible >> node & 1:
                    places += slots(largest, after) - slots(largest, before)
        else:
            return None
        self._pool, self._endings, self._gone, self._at = pool.less(taken), endings, gone, at
        self._booked[who] = taken
        if (end := lasts(at)) < math.inf:
            heapq.heappush(endings, (end, -len(self._booked), who))
        return Booking(at, taken, {node: self._pool.room[node] for node in taken})
