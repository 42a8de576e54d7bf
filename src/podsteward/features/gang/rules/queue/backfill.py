"""The plan of a pass: a reservation for the first gang in line, and estimates for those behind it.

Gangs that compete for neither nodes nor a queue's capability are in lanes of their own, and each lane
has a first. One that has a reservation keeps it when another goes ahead, if there is room for both.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property, reduce
from itertools import takewhile
from typing import NamedTuple

from podsteward.core.objects import timestamp
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Start, Wait
from podsteward.features.gang.rules.group.gang import gang_name
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.group.time_limit import ends_by, is_timed
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger, Waiter
from podsteward.scheduling.affinity import Neighbours
from podsteward.scheduling.fit import Plan, fit
from podsteward.scheduling.nodes import NodeSet, union
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Usage
from podsteward.scheduling.timetable import Booking, Ending, Room, Timetable

MAX_PLANNED = 20  # Further down the line an estimate means little.
_OVERDUE = timedelta(minutes=1)  # A gang that outlasts its end by this may never go.

_Party = Holding | Waiter


class Planned(NamedTuple):
    waiter: Waiter
    booking: Booking
    ends: datetime | None


class Passing(NamedTuple):
    """Passing is the terms on which a gang may go ahead of those that have a reservation."""

    wait: Wait | None = None  # If it may not.
    closed: NodeSet = 0


@dataclass(slots=True)
class _Lane:
    first: Planned
    timetable: Timetable[_Party]
    reach: NodeSet
    full: set[str]  # The queues with a capability that the first is under.
    returned: dict[str, Usage]  # What queues get back by the first's start.
    booked: list[Waiter] = field(default_factory=list)


class Backfill:
    """Backfill plans, for one pass, when the gangs that cannot start now will."""

    def __init__(self, ledger: Ledger, staying: Sequence[Waiter], now: datetime) -> None:
        """`staying` grows during the pass, by each gang that has had its turn and still waits."""
        self._ledger, self._staying, self._now = ledger, staying, now
        self._lanes: list[_Lane] = []
        self._tries = MAX_PLANNED
        self.planned: list[Planned] = []

    @cached_property
    def endings(self) -> list[Ending[Holding]]:
        ends = ((h, ends_by(h.gang, self._now)) for h in self._ledger.holdings if is_timed(h.gang))
        return [Ending(end.timestamp(), h) for h, end in ends if end and end + _OVERDUE > self._now]

    def reserve(self, waiter: Waiter) -> bool:
        """Reserve for a gang if it is its lane's first. Return whether the lane has a reservation."""
        ahead = [lane.first for lane in self._lanes if self._is_in(lane, waiter)]
        if ahead and (self.is_first(waiter.decision) or not waiter.decision.record.reserved):
            return True
        # The first try mostly succeeds, and after a few endings. The check would go through all.
        is_first_try = self._tries == MAX_PLANNED
        if not (self._tries and (is_first_try or self._may_ever_fit(waiter))):
            return bool(ahead)
        ledger, self._tries = self._ledger, self._tries - 1
        endings = (Ending[_Party](*each) for each in self.endings)
        pool = reduce(Pool.less, (each.booking.taken for each in ahead), ledger.room.free)
        timetable = Timetable(pool, endings, self._room_of, now=self._now.timestamp())
        first = self._book(waiter, timetable, [each.waiter for each in ahead], reserved=True)
        if first is None:
            return bool(ahead)
        returned = ledger.returned_by(h for at, h in self.endings if at <= first.booking.at)
        self._lanes.append(
            _Lane(
                first, timetable, self._reach(waiter), self._limits_on(waiter), returned, [waiter]
            )
        )
        return True

    @cached_property
    def _in_the_end(self) -> Pool:
        pool, rooms = self._ledger.room.free, dict[int, dict[str, int]]()
        for node, usage in (
            item for _, each in self.endings for item in self._room_of(each).items()
        ):
            room = rooms.setdefault(node, dict(pool.room[node]))
            for name, number in usage.items():
                room[name] = room.get(name, 0) + number
        return pool.changed(rooms)

    def _may_ever_fit(self, waiter: Waiter) -> bool:
        """Make the quick check that spares a walk through every ending."""
        return not waiter.on_nodes or all(map(self._in_the_end.candidates, waiter.demand.shapes))

    def is_first(self, decision: GroupDecision) -> bool:
        return any(each.first.waiter.decision is decision for each in self._lanes)

    def estimate(self, waiter: Waiter) -> None:
        """Give a gang the start that follows from those ahead of it, or say why it has none."""
        decision, lane = waiter.decision, self._lane_of(waiter)
        if decision.start:
            return
        if (
            lane
            and self._may_ever_fit(waiter)
            and self._book(waiter, lane.timetable, lane.booked, reserved=False)
        ):
            lane.booked.append(waiter)
        else:
            ledger = self._ledger
            ahead = (
                *ledger.in_the_way(waiter, waiter.demand.usage),
                *(lane.booked if lane else ()),
            )
            endless = (each.gang for each in ahead if self._end_of(each, self._now) is None)
            names = (gang_name(gang, seen_from=waiter.gang) for gang in endless)
            why = next(
                (f"{name} has no time limit" for name in names), "no gang's end makes its room"
            )
            decision.start = Start(why_not=why)

    def passing(self, waiter: Waiter) -> Passing:
        """Say how a gang that fits now may start without putting off a reservation."""
        closed = 0
        for lane in self._outlasted_by(waiter):
            closed |= self._closed_by(lane, waiter, self._ledger.room.free)
            if self._would_fill_its_queue(lane, waiter) or not isinstance(
                self._ledger.fit_now(waiter, closed), Plan
            ):
                return Passing(self._reserved_for(lane.first, waiter))
        return Passing(None, closed)

    def closed_to(self, waiter: Waiter, pool: Pool) -> NodeSet | None:
        """Return the nodes on which a gang would put off a reservation. None if it would anywhere."""
        lanes = list(self._outlasted_by(waiter))
        if any(self._would_fill_its_queue(each, waiter) for each in lanes):
            return None
        return union(self._closed_by(each, waiter, pool) for each in lanes)

    def _outlasted_by(self, waiter: Waiter) -> Iterator[_Lane]:
        """Yield the lanes whose first is due before this gang would end, if it started now."""
        end = self._end_of(waiter, self._now)
        # Not the lanes behind its own, or two gangs could wait for each other.
        for lane in takewhile(lambda each: each.first.waiter is not waiter, self._lanes):
            if self._is_in(lane, waiter) and not (end and end.timestamp() <= lane.first.booking.at):
                yield lane

    def _closed_by(self, lane: _Lane, waiter: Waiter, pool: Pool) -> NodeSet:
        first, booking, _ = lane.first
        if not (waiter.demand.members and first.demand.members):
            return lane.reach  # Totals alone do not tell which nodes a gang will take.
        return booking.closed_to(waiter.demand.shapes, pool, until=math.inf)

    def _would_fill_its_queue(self, lane: _Lane, waiter: Waiter) -> bool:
        limits, first = self._ledger.limits, lane.first.waiter
        returned = {queue: each.copy() for queue, each in lane.returned.items()}
        for queue in limits.tree.line(waiter.queue):
            returned.setdefault(queue, Counter()).subtract(waiter.demand.usage)
        return bool(limits.over_capability(first.queue, first.demand.usage, returned))

    def _reserved_for(self, first: Planned, waiter: Waiter) -> Wait:
        name = gang_name(first.waiter.gang, seen_from=waiter.gang)
        start = datetime.fromtimestamp(first.booking.at, UTC)
        advice = (
            "it would not end by then"
            if self._end_of(waiter, self._now)
            else f"with {keys.MAX_RUNTIME} it could start sooner"
        )
        when = f" from {timestamp(start)}; {advice}" if start > self._now else ""
        return Wait("KeptForAnother", f"fits, but the room is reserved for {name}{when}")

    def _book(
        self,
        waiter: Waiter,
        timetable: Timetable[_Party],
        ahead: Sequence[Waiter],
        *,
        reserved: bool,
    ) -> Planned | None:
        ledger, demand = self._ledger, waiter.demand
        # One that asks for nodes has no booking, but is about to take room in its queue.
        asking = (e for e in self._staying if e.decision.record.asked and e is not waiter)
        before = dict.fromkeys((*ahead, *asking))

        def attempt(pool: Pool, gone: Sequence[_Party]) -> Room | None:
            holdings = [each for each in gone if isinstance(each, Holding)]
            returned = ledger.returned_by(holdings)
            running = ((each.queue, each.demand.usage) for each in before if each not in gone)
            for queue, usage in ledger.limits.by_queue(running).items():
                returned[queue].subtract(usage)
            if ledger.limits.over_capability(waiter.queue, demand.usage, returned):
                return None
            if not waiter.on_nodes:
                return {}
            pool, owed, _ = ledger.open_to(waiter.queue, demand.usage, pool, returned)
            promised = owed + (ledger.room.promised - sum((h.unused for h in holdings), Counter()))
            uids = {pod.uid for each in holdings for pod in each.pods}
            neighbours = Neighbours(pool.eligibility, ledger.snapshot.surroundings, uids)
            found = fit(demand, pool, neighbours, promised)
            return found.taken(pool) if isinstance(found, Plan) else None

        def lasts(at: float) -> float:
            end = self._end_of(waiter, datetime.fromtimestamp(at, UTC))
            return end.timestamp() if end else math.inf

        if not (
            booking := timetable.book(
                waiter, demand.shapes if waiter.on_nodes else {}, attempt, lasts
            )
        ):
            return None
        start = datetime.fromtimestamp(booking.at, UTC)
        waiter.decision.start = Start(start if start > self._now else None, reserved)
        self.planned.append(Planned(waiter, booking, self._end_of(waiter, start)))
        return self.planned[-1]

    def _end_of(self, party: _Party, start: datetime) -> datetime | None:
        is_new = isinstance(party, Waiter) and not party.further
        return ends_by(
            party.gang, start, self._ledger.limits.time_limit(party.gang) if is_new else None
        )

    def _room_of(self, party: _Party) -> Room:
        return (
            party.room(self._ledger.room.eligibility.numbers) if isinstance(party, Holding) else {}
        )

    def _lane_of(self, waiter: Waiter) -> _Lane | None:
        for lane in self._lanes:
            if self._is_in(lane, waiter):
                return lane
        return None

    def _is_in(self, lane: _Lane, waiter: Waiter) -> bool:
        return bool(lane.reach & self._reach(waiter) or lane.full & self._limits_on(waiter))

    def _reach(self, waiter: Waiter) -> NodeSet:
        return self._ledger.reach(waiter) if waiter.on_nodes else 0

    def _limits_on(self, waiter: Waiter) -> set[str]:
        limits = self._ledger.limits
        return {each for each in limits.tree.line(waiter.queue) if limits.terms[each].capability}
