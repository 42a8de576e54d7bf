"""Each queue's share and use, and the line with each gang's place and its estimated start."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from podsteward.features.gang.rules.admit import Outcome
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.ledger import Holding, Ledger, Waiter
from podsteward.features.gang.rules.lifecycle import GroupDecision
from podsteward.features.gang.rules.order import in_order
from podsteward.features.gang.rules.shape import Usage

MAX_ESTIMATES = 20  # Further down the line an estimate means little.
_MAX_TRIES = 200
_LONGEST = 366 * 86400


@dataclass(frozen=True, slots=True)
class Allotment:
    """Allotment is one queue's share and use of one resource."""

    queue: str
    resource: str
    share: float
    use: int
    whole: int  # What the cluster has.

    @property
    def borrowed(self) -> float:
        return max(self.use - self.share, 0)


@dataclass(frozen=True, slots=True)
class Place:
    """Place is a waiting gang's place in line."""

    decision: GroupDecision
    number: int | None  # None if it waits for something else than room.
    starts_by: datetime | None = None


def allotments(ledger: Ledger) -> list[Allotment]:
    shares = ledger.shares
    return [
        Allotment(
            queue, name, shares.share(queue, name), shares.use(queue)[name], shares.totals[name]
        )
        for queue, terms in sorted(shares.terms.items())
        for name in sorted({*shares.measures(queue), *terms.guarantee})
    ]


def places(outcome: Outcome, *, now: datetime) -> list[Place]:
    """List the waiting gangs in the order in which they would start, if none ended meanwhile."""
    if (ledger := outcome.ledger) is None:
        return []
    shares = ledger.shares
    possible = [each for each in outcome.waiters if not _needs_a_person(each.decision)]
    waiters = {each.gang.group.uid: each for each in possible}
    use = {each.queue: Counter(shares.use(each.queue)) for each in possible}
    line = []
    decisions = (each.decision for each in possible)
    for decision in in_order(decisions, ledger, lambda queue: shares.fullness(queue, use[queue])):
        line.append(waiter := waiters[decision.gang.group.uid])
        use[waiter.queue].update(waiter.demand.usage)
    starts = dict(_estimates(ledger, line[:MAX_ESTIMATES], now))
    return [Place(each.decision, n, starts.get(each)) for n, each in enumerate(line, 1)] + [
        Place(each, None)
        for each in outcome.decisions
        if each.record.phase == "Pending"
        and each.gang.asks_for_room
        and each.gang.group.uid not in waiters
    ]


def _needs_a_person(decision: GroupDecision) -> bool:
    if decision.explain is None:
        return decision.wait is not None and decision.wait.needs_a_person
    return any(each.reason == "NeverFits" for each in decision.gang.group.status.conditions)


def _ends_by(gang: Gang, started: datetime) -> datetime | None:
    """Return when activeDeadlineSeconds ends the gang. A Job's time runs while it waits, too."""

    def after(start: datetime, seconds: int | None) -> datetime | None:
        return start + timedelta(seconds=seconds) if seconds and seconds <= _LONGEST else None

    ends = [
        after(job.status.start_time or started, job.spec.active_deadline_seconds)
        for job in (owner.workload for owner in gang.owners)
    ]
    uids = {owner.workload.uid for owner in gang.owners}
    for pod in (p for p in gang.active if not (p.controller and p.controller.uid in uids)):
        placed = pod.condition("PodScheduled") if pod.spec.node_name else None
        start = (placed and placed.last_transition_time) or started
        ends.append(after(start, pod.spec.active_deadline_seconds))
    known = list(filter(None, ends))
    return max(known) if known and len(known) == len(ends) else None


def _estimates(
    ledger: Ledger, line: list[Waiter], now: datetime
) -> Iterator[tuple[Waiter, datetime]]:
    """Yield when each gang has room, if every gang with a deadline runs until then.

    The gangs ahead of it count by their totals alone.
    """
    serial = count()
    ends: list[tuple[datetime, int, Holding | Waiter]] = [
        (max(end, now), next(serial), each)
        for each in ledger.holdings
        if line and (end := _ends_by(each.gang, now))
    ]
    heapq.heapify(ends)
    moment, pool, tries = now, ledger.room.free, _MAX_TRIES
    gone: list[Holding] = []
    ahead: list[Waiter] = []

    def has_room(waiter: Waiter) -> bool:
        taken: Usage = sum((each.demand.usage for each in ahead), Counter())
        needs, reach = waiter.demand.usage, ledger.reach(waiter)
        own: Usage = sum((each.demand.usage for each in ahead if each.queue == waiter.queue), needs)
        freed: Usage = sum((h.usage for h in gone if h.gang.queue == waiter.queue), Counter())
        return (
            not (waiter.on_nodes and any(pool.free(n, reach) < needs[n] + taken[n] for n in needs))
            and not ledger.limits.over_capability(waiter.queue, own, freed)
            and ledger.fits_without(waiter, gone, pool)
        )

    for waiter in line if ends else ():
        before = (moment, pool, list(gone), list(ahead), list(ends))
        while not (fits := has_room(waiter)) and ends and (tries := tries - 1) > 0:
            moment, _, ending = heapq.heappop(ends)
            if isinstance(ending, Waiter):
                ahead.remove(ending)
            else:
                gone.append(ending)
                pool = ledger.without([ending], pool)
        end = _ends_by(waiter.gang, moment)
        if not fits or (end and end <= moment):  # Those behind it may pass it.
            moment, pool, gone, ahead, ends = before
            continue
        yield waiter, moment
        ahead.append(waiter)
        if end:
            heapq.heappush(ends, (end, next(serial), waiter))
