"""One admission pass over every group."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial

from msgspec.structs import replace

from podsteward.core.objects import Key
from podsteward.core.verdict import Notice
from podsteward.features.gang.rules.claims import Claims
from podsteward.features.gang.rules.eligibility import NodeSet
from podsteward.features.gang.rules.fit import Plan
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.ledger import Holding, Ledger, Waiter
from podsteward.features.gang.rules.lifecycle import GroupDecision, advance, takes_over, yield_quota
from podsteward.features.gang.rules.min_member import Wait, too_few, unreachable
from podsteward.features.gang.rules.objects import Admission
from podsteward.features.gang.rules.order import in_order
from podsteward.features.gang.rules.reasons import MALFORMED, malformed, why_waiting
from podsteward.features.gang.rules.reservations import Reservations, claim_on_room
from podsteward.features.gang.rules.shape import Shape, Usage, shape_of, total
from podsteward.features.gang.rules.snapshot import Snapshot
from podsteward.features.gang.rules.starvation import StarvationReservations, waiting_since
from podsteward.features.gang.settings import GangSettings

# Most makers of a group make its pods next. One that waits for its admission has this long to wait.
PODS_MAY_FOLLOW = timedelta(seconds=3)

_IN_LINE = Wait("NotEnoughResources", "waits in line")


@dataclass(frozen=True, slots=True)
class Outcome:
    decisions: list[GroupDecision]  # There is none for a group that another writer admitted.
    allocated: Mapping[str, Usage]  # By queue.
    ledger: Ledger | None = None
    waiters: list[Waiter] = field(default_factory=list)  # Those that stay in line.


def admission_pass(snapshot: Snapshot, settings: GangSettings, *, now: datetime) -> Outcome:
    """Make a pass in one go, and give every reason."""
    for _ in (work := AdmissionPass(snapshot, settings, now)).steps():
        pass
    for decision in work.outcome.decisions:
        decision.explained()
    return work.outcome


class AdmissionPass:
    """AdmissionPass decides for every group, in steps so short that other work can go between."""

    def __init__(
        self, snapshot: Snapshot, settings: GangSettings, now: datetime, *, acts: bool = True
    ) -> None:
        """A pass that does not act admits and preempts nobody. It only shows the line."""
        self._acts = acts
        self._snapshot, self._settings, self._now = snapshot, settings, now
        self.ledger = Ledger(snapshot)
        self._reservations = Reservations(self.ledger, settings, now)
        self._kept = StarvationReservations()
        self._passed_over: list[Waiter] = []  # Some may be starving. That is worked out on need.
        self._admitted: NodeSet = 0  # Where this pass's admissions may land.
        self._claimants: set[str] = set()  # The UIDs of the groups whose claim holds.
        self.outcome = Outcome([], self.ledger.limits.allocated, self.ledger)

    def steps(self) -> Iterator[None]:
        decisions, waiters = self.outcome.decisions, {}
        for gang in sorted(self._snapshot.gangs, key=claim_on_room):
            yield
            record = gang.record
            try:
                decision = self._advance(gang, record) if record else None
                decision = self._reservations.charge(gang, decision)
            except MALFORMED as error:
                decision = GroupDecision(gang, record, malformed(error)) if record else None
            if decision:
                decisions.append(decision)
        for decision in decisions:
            if decision.record.phase == "Pending" and decision.wait is None:
                yield
                if waiter := self._line_up(decision):
                    waiters[decision.gang.key] = waiter
        if waiters:
            yield from self._go_through(waiters)
        for decision in decisions:
            if decision.record.victims and decision.gang.group.uid not in self._claimants:
                decision.record = replace(decision.record, victims={})

    def _advance(self, gang: Gang, record: Admission) -> GroupDecision:
        decision = advance(gang, record, self._settings, now=self._now)
        starts = record.phase == "Pending" and decision.record.phase == "Running"
        if starts and not gang.is_whole and takes_over(gang):
            # A rollout needs no room, but it is no way into a queue that would not have the gang.
            shapes = {shape_of(each.template): gang.required for each in gang.owners if each.wants}
            if refusal := self.ledger.limits.queue_refusal(gang.queue, total(shapes)):
                return GroupDecision(gang, record, refusal)
        return decision

    def _go_through(self, waiters: Mapping[Key, Waiter]) -> Iterator[None]:
        """Admit the gangs that fit, in order, and make room for those that have a right to it."""
        ledger = self.ledger
        yield from ledger.room.prepare({name for each in ledger.wanted.values() for name in each})
        claims = Claims(ledger, self._kept, self._settings, self._now)
        fullness = cache(lambda queue: ledger.shares.fullness(queue))
        for decision in in_order((each.decision for each in waiters.values()), ledger, fullness):
            yield
            waiter = waiters[decision.gang.key]
            try:
                if self._may_fit(waiter) and (yield from self._has_turn(waiter)) and self._acts:
                    self._admit(waiter)
                    fullness.cache_clear()
                    continue
                if decision.wait is None:
                    decision.wait, decision.explain = (
                        _IN_LINE,
                        partial(why_waiting, ledger, waiter.need()),
                    )
                if claims.possible and self._acts:
                    yield from claims.make_room(waiter, just_admitted=self._admitted)
            except MALFORMED as error:
                decision.wait, decision.explain = malformed(error), None
                continue
            self.outcome.waiters.append(waiter)
            self._passed_over.append(waiter)
        self._claimants = claims.standing

    def _line_up(self, decision: GroupDecision) -> Waiter | None:
        """Put a gang in line, or say what else than room it waits for."""
        gang, ledger = decision.gang, self.ledger
        # Where pods are refused, waiting for them to exist would be a deadlock.
        refused = not gang.is_complete and (
            self._settings.hold != "gate"
            or decision.record.refusing
            or self._reservations.is_volcanos(gang)
        )
        try:
            demand = gang.whole_demand if refused else gang.demand
            decision.wait = self._obstacle(decision, demand.usage, refused=refused)
        except MALFORMED as error:
            decision.wait = malformed(error)
        if decision.wait:
            return None
        wanted = ledger.wanted[gang.queue]
        for name, number in demand.usage.items():
            wanted[name] += number
        return Waiter(gang, gang.queue, demand, ledger.checks_nodes(gang), decision)

    def _obstacle(self, decision: GroupDecision, usage: Usage, *, refused: bool) -> Wait | None:
        gang, group, limits = decision.gang, decision.gang.group, self.ledger.limits
        if gang.key in self._snapshot.unwritable:
            return Wait("Unwritable", "our writes to this group fail; see its Events", True)
        complete = gang.is_complete
        wait = self._reservations.no_scheduler(gang) or (None if complete else unreachable(gang))
        if (wait := wait or limits.queue_refusal(gang.queue, usage)) or complete:
            return wait
        uncreated = gang.absent
        if wait := limits.quota_shortage(group.namespace, uncreated):
            if not (refused or gang.assumed):
                yield_quota(decision, now=self._now)
            elif self._is_starving(decision):
                ending = sum(map(Counter, self.ledger.ending[group.namespace]), Counter[Shape]())
                if not limits.quota_shortage(group.namespace, uncreated, without=ending):
                    self._kept.namespaces.setdefault(group.namespace, gang)
            return wait
        if gang.assumed and not refused and self._now < group.created + PODS_MAY_FOLLOW:
            decision.wake_at = group.created + PODS_MAY_FOLLOW
        elif gang.assumed or (refused and len(gang.core) + uncreated.total() == gang.required):
            return None
        return too_few(gang)

    def _is_starving(self, decision: GroupDecision) -> bool:
        waited = self._now - waiting_since(decision.gang, decision.record)
        return waited.total_seconds() >= self._settings.starvation_seconds

    def _may_fit(self, waiter: Waiter) -> bool:
        """Make the checks that are quick, and that turn most gangs down."""
        ledger, demand = self.ledger, waiter.demand
        if waiter.on_nodes and not all(map(ledger.room.free.candidates, demand.shapes)):
            return False
        if waiter.on_nodes and self._reservations.lands(demand) & self._reservations.placing:
            return False
        return not ledger.limits.over_capability(waiter.queue, demand.usage)

    def _has_turn(self, waiter: Waiter) -> Generator[None, None, bool]:
        """Return whether the gang fits, in room that is not kept for one ahead of it."""
        ledger, gang = self.ledger, waiter.gang
        if not isinstance(ledger.fit_now(waiter), Plan):
            return False
        lands = ledger.reach(waiter) if waiter.on_nodes else 0
        if waiter.on_nodes and waiter.demand.members:
            lands = ledger.room.free.candidates(*waiter.demand.shapes)
        if lands & self._admitted:  # Its totals were counted without what was just admitted.
            return False
        needs_quota = not gang.is_complete
        kept = partial(self._kept.wait, gang, waiter.demand.usage, lands, needs_quota=needs_quota)
        ahead, self._passed_over = self._passed_over, []
        wait = kept()
        for other in ahead:
            yield
            if wait or not (other.queue == waiter.queue or ledger.reach(other) & lands):
                self._passed_over.append(other)
            elif self._is_starving(other.decision) and self._keep_for(other):
                wait = kept()
        waiter.decision.wait = wait
        return wait is None

    def _keep_for(self, waiter: Waiter) -> bool:
        """Keep what a starving gang lacks. That helps only if all that is in its way will end."""
        ledger, shapes = self.ledger, waiter.demand.shapes
        eventually = ledger.room.eventually
        hopeless = waiter.on_nodes and not all(map(eventually.candidates, shapes))
        if hopeless or not ledger.fits_eventually(waiter):
            return False
        if not isinstance(short := ledger.fit_now(waiter), Plan):
            nodes = eventually.candidates(*shapes) if shapes else ledger.reach(waiter)
            self._kept.keep_nodes(waiter.gang, short.resources, nodes)
        if ledger.limits.over_capability(waiter.queue, waiter.demand.usage):
            self._kept.queues.setdefault(waiter.queue, waiter.gang)
        return True

    def _admit(self, waiter: Waiter) -> None:
        decision, gang, demand = waiter.decision, waiter.gang, waiter.demand
        attempt, released = decision.record.attempt + 1, self._now if gang.is_complete else None
        decision.record = decision.record.next(
            "Inqueue", attempt=attempt, admitted=self._now, released=released
        )
        what = f"All {gang.group.min_member} members fit" if demand.members else "minResources fits"
        decision.notice = Notice("Admitted", what)
        lands = self._reservations.lands(demand)
        unused = demand.usage - total(demand.shapes)
        holding = Holding(gang, decision, demand.usage, unused, lands=lands)
        self.ledger.hold(holding, gang.absent)
        self._reservations.placing |= lands
        self._admitted |= lands
