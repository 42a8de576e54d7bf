"""One admission pass over every group."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import chain, islice

from msgspec.structs import replace

from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.gang.rules.group.api import Admission, Start, Wait
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.lifecycle import (
    GroupDecision,
    advance,
    give_up,
    takes_over,
    yield_quota,
)
from podsteward.features.gang.rules.group.shortfall import too_few, unreachable
from podsteward.features.gang.rules.group.time_limit import enforce, stop_clocks
from podsteward.features.gang.rules.queue.backfill import MAX_PLANNED, Backfill, Passing
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger, Snapshot, Waiter
from podsteward.features.gang.rules.queue.order import expected_line, in_order, priority_of
from podsteward.features.gang.rules.queue.preemption import Preemptions, fits_elsewhere
from podsteward.features.gang.rules.queue.reasons import (
    MALFORMED,
    claims_obstacle,
    malformed,
    why_waiting,
)
from podsteward.features.gang.rules.queue.reservations import Reservations, claim_on_room
from podsteward.features.gang.rules.queue.running import RunningGangs
from podsteward.features.gang.rules.queue.scale_up import Asks, ScaleUps
from podsteward.features.gang.rules.queue.starvation import StarvationReservations, waiting_since
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.demand import members_of, shapes_of
from podsteward.scheduling.fit import Plan
from podsteward.scheduling.nodes import NodeSet, numbers_in
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Shape, Usage, shape_of, total

# Most makers of a group make its pods next. One that waits for its admission has this long to wait.
PODS_MAY_FOLLOW = timedelta(seconds=3)

_IN_LINE = Wait("NotEnoughResources", "waits in line")


@dataclass(frozen=True, slots=True)
class Outcome:
    decisions: list[GroupDecision]  # There is none for a group that another writer admitted.
    allocated: Mapping[str, Usage]  # By queue.
    ledger: Ledger | None = None
    waiters: list[Waiter] = field(default_factory=list)  # Those that stay in line.
    asks: Asks = field(default_factory=Asks)


def admission_pass(snapshot: Snapshot, settings: GangSettings, *, now: datetime) -> Outcome:
    """Make a pass in one go, and give every reason."""
    work = AdmissionPass(snapshot, settings, now)
    list(chain(work.steps(), work.estimate()))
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
        self._running = RunningGangs(self.ledger, settings, now)
        self._kept = StarvationReservations(self.ledger.limits.tree.line)
        self._passed_over: list[Waiter] = []  # Some may be starving. That is worked out on need.
        self._admitted: NodeSet = 0  # Where this pass's admissions may land.
        self._claimants: set[str] = set()  # The UIDs of the groups whose claim holds.
        self._starving: set[str] = set()  # And of those for which room is kept.
        self._reserved: list[Waiter] = []  # They have a reservation, and have not had their turn.
        self._passing = Passing()  # The terms of the last gang that has had its turn.
        self._scale_ups = ScaleUps(self.ledger, settings, now)
        self.outcome = Outcome(
            [], self.ledger.limits.allocated, self.ledger, asks=self._scale_ups.asks
        )
        self.backfill = Backfill(self.ledger, self.outcome.waiters, now)

    def steps(self) -> Iterator[None]:
        """Make the pass. Each phase yields between short steps, so that reviews do not wait."""
        yield from self._charge_the_admitted()
        yield from self._seat_members()
        waiters = yield from self._form_the_line()
        if waiters:
            yield from self._go_through(waiters)
        self._drop_what_has_lapsed()

    def estimate(self) -> Iterator[None]:
        """Say when the first in line will start. This decides nothing, and may follow `steps`."""
        if self._admitted or not self.outcome.waiters:  # After an admission another pass is due.
            return
        for waiter in islice(expected_line(self.outcome.waiters, self.ledger), MAX_PLANNED):
            yield
            self.backfill.estimate(waiter)
        for waiter in self.outcome.waiters:
            waiter.decision.start = waiter.decision.start or Start()

    def _charge_the_admitted(self) -> Iterator[None]:
        """Move each group on in its life, and enter what it holds in the ledger."""
        for gang in sorted(self._snapshot.gangs, key=claim_on_room):
            yield
            record = gang.record
            try:
                decision = self._advance(gang, record) if record else None
                decision = self._reservations.charge(gang, decision)
            except MALFORMED as error:
                decision = GroupDecision(gang, record, malformed(error)) if record else None
            if decision:
                self.outcome.decisions.append(decision)

    def _seat_members(self) -> Iterator[None]:
        """Release the members of running gangs that have a place, and move a gang that is stranded."""
        for holding, decision in self._running.each():
            yield
            if decision.record.stopped:
                continue
            try:
                self._running.seat(holding, decision)
                if decision.release and holding.gang.topology:
                    self._reservations.keep_together(decision)
                if decision.release and self.ledger.confined:
                    usage = total(shapes_of(members_of(decision.release)))
                    left = self.ledger.open_to(holding.gang.queue, usage, self.ledger.room.unbound)
                    self._reservations.keep_off(decision, left.closed)
                if decision.release and decision.record.avoid:
                    self._reservations.keep_off(decision, self.ledger.avoided(decision.record))
                elif decision.record.avoid and not self.ledger.has_reservations:
                    decision.record = replace(decision.record, avoid=())
                if decision.overdue and self._acts and fits_elsewhere(holding, self.ledger):
                    give_up(decision, holding.gang, self._settings, now=self._now)
            except MALFORMED as error:
                decision.wait = malformed(error)

    def _form_the_line(self) -> Generator[None, None, list[Waiter]]:
        waiters = []
        for holding, pods in self._running.in_line.items():
            if holding.decision and (waiter := self._line_up_members(holding.decision, pods)):
                waiters.append(waiter)
        for decision in self.outcome.decisions:
            if decision.record.phase == "Pending" and decision.wait is None:
                yield
                if waiter := self._line_up(decision):
                    waiters.append(waiter)
        return waiters

    def _drop_what_has_lapsed(self) -> None:
        for decision in self.outcome.decisions:
            if decision.record.victims and decision.gang.group.uid not in self._claimants:
                decision.record = replace(decision.record, victims={})
            if decision.record.kept and decision.gang.group.uid not in self._starving:
                decision.record = replace(decision.record, kept=None)
            self._scale_ups.settle(decision)
            stop_clocks(decision)
            # One that only waits for its turn gets no reservation, which would put it before others.
            has_to_wait = decision.record.reserved or bool(decision.start and decision.start.at)
            is_first = (
                has_to_wait
                and self.backfill.is_first(decision)
                and decision.record.phase != "Inqueue"
            )
            if is_first != decision.record.reserved:
                decision.record = replace(decision.record, reserved=is_first)

    def _advance(self, gang: Gang, record: Admission) -> GroupDecision:
        decision = advance(gang, record, self._settings, now=self._now)
        starts = record.phase == "Pending" and decision.record.phase == "Running"
        if starts and (limit := self.ledger.limits.time_limit(gang)):
            # A rollout does not start the time afresh.
            older = (
                each.record for each in self._snapshot.gangs if each.deployments & gang.deployments
            )
            ends = (each.ends for each in older if each and each.ends)
            decision.record = replace(
                decision.record, ends=min(ends, default=self._now + timedelta(seconds=limit))
            )
        if decision.record.ends:
            enforce(decision, self._settings, now=self._now)
        if starts and not gang.is_whole and takes_over(gang):
            # A rollout's pods come one by one, but not into a queue that would not have them all.
            shapes = {shape_of(each.template): gang.required for each in gang.owners if each.wants}
            if refusal := self._refusal(gang, total(shapes)):
                return GroupDecision(gang, record, refusal)
        return decision

    def _go_through(self, waiters: list[Waiter]) -> Iterator[None]:
        """Admit what fits, in order, and make room for those that have a right to it."""
        ledger = self.ledger
        yield from ledger.room.prepare({name for each in ledger.wanted.values() for name in each})
        preemptions = Preemptions(ledger, self._kept, self._settings, self._now)
        fullness = cache(ledger.fullness)
        returning: list[Waiter] = []
        self._reserved = [each for each in waiters if each.decision.record.reserved]
        for waiter in in_order(waiters, ledger, fullness, returning):
            yield
            decision = waiter.decision
            self._reserved = [each for each in self._reserved if each is not waiter]
            if decision.record.rolling_back:  # It has given way to one ahead of it.
                continue
            try:
                self._reserve_ahead_of(waiter)
                if self._may_fit(waiter) and (yield from self._has_turn(waiter)) and self._acts:
                    if not waiter.further:
                        self._admit(waiter)
                    elif following := self._running.admit(waiter, self._passing.closed):
                        returning.append(following)
                    fullness.cache_clear()
                    continue
                yield from self._pass_over(waiter, preemptions)
            except MALFORMED as error:
                decision.wait, decision.explain = malformed(error), None
        self._claimants = preemptions.standing

    def _reserve_ahead_of(self, waiter: Waiter) -> None:
        """Keep a gang that fits from getting past a reservation, unless it has a higher priority.

        That goes for one that must wait for its turn too, or it would take the reservation over,
        and for any that may ask for nodes, or it would count on the reserved room.
        """
        others = [each for each in self._reserved if self._rank(each) >= self._rank(waiter)]
        if others and (
            self._snapshot.autoscaling.ways
            or (self._has_candidates(waiter) and isinstance(self.ledger.fit_now(waiter), Plan))
        ):
            for other in others:
                self.backfill.reserve(other)

    def _pass_over(self, waiter: Waiter, preemptions: Preemptions) -> Iterator[None]:
        decision = waiter.decision
        if decision.wait is None:
            decision.wait = _IN_LINE
            decision.explain = partial(
                why_waiting, self.ledger, waiter.need(), ask_at=decision.record.ask_at
            )
        if waiter.further and waiter.gang.deployments:
            self._running.make_way(waiter)
        if preemptions.possible and self._acts:
            yield from preemptions.make_room(waiter, just_admitted=self._admitted)
        if self._acts:
            self._scale_ups.consider(waiter, self._closed_to)
        self.outcome.waiters.append(waiter)
        # Each gang in a lane gets its turn as the first.
        if (self.backfill.endings or decision.record.reserved) and self._is_in_a_lane(waiter):
            if self.backfill.is_first(decision) and self._is_starving(decision):
                self._note_kept(decision)
        elif decision.record.kept and self._keep_for(waiter, self._kept):
            self._note_kept(decision)
        else:
            self._passed_over.append(waiter)

    def _line_up(self, decision: GroupDecision) -> Waiter | None:
        """Put a gang in line, or say what else than room it waits for."""
        gang, ledger = decision.gang, self.ledger
        # Where pods are refused, waiting for them to exist would be a deadlock.
        refused = not gang.is_complete and (
            self._settings.hold != "gate"
            or decision.record.refusing
            or any(each.suspended_by_us and each.workload.spec.suspend for each in gang.owners)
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

    def _line_up_members(self, decision: GroupDecision, pods: list[Pod]) -> Waiter | None:
        waiter = self._running.waiter(decision, pods)
        if waiter is None or decision.record.phase != "Running":
            return None
        obstacle = claims_obstacle(self.ledger, decision.gang, pods[:1])
        if refusal := self._refusal(decision.gang, waiter.demand.usage) or obstacle:
            decision.wait = refusal
            return None
        self.ledger.wanted[waiter.queue].update(total(shapes_of(members_of(pods))))
        return None if waiter.gang.key in self._snapshot.unwritable else waiter

    def _refusal(self, gang: Gang, usage: Usage) -> Wait | None:
        limits = self.ledger.limits
        return limits.forbidden(gang.queue, gang.group.namespace) or limits.queue_refusal(
            gang.queue, usage
        )

    def _obstacle(self, decision: GroupDecision, usage: Usage, *, refused: bool) -> Wait | None:
        gang, group, limits = decision.gang, decision.gang.group, self.ledger.limits
        if gang.key in self._snapshot.unwritable:
            return Wait("Unwritable", "our writes to this group fail; see its Events", True)
        complete = gang.is_complete
        wait = self._reservations.no_scheduler(gang) or (None if complete else unreachable(gang))
        wait = wait or limits.time_refusal(gang)
        if (wait := wait or self._refusal(gang, usage)) or complete:
            return wait or claims_obstacle(self.ledger, gang, gang.core)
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
        gang, record = decision.gang, decision.record
        since = gang.held[0].created if record.phase == "Running" else waiting_since(gang, record)
        return (self._now - since).total_seconds() >= self._settings.starvation_seconds

    def _has_candidates(self, waiter: Waiter) -> bool:
        free = self.ledger.room.free
        return not waiter.on_nodes or all(map(free.candidates, waiter.demand.shapes))

    def _may_fit(self, waiter: Waiter) -> bool:
        """Make the checks that are quick, and that turn most gangs down."""
        ledger, demand = self.ledger, waiter.demand
        if not self._has_candidates(waiter):
            return False
        if waiter.on_nodes and self._reservations.lands(demand) & self._reservations.placing:
            return False
        if waiter.further and demand.has_rules and waiter.gang.untried_members:
            return False  # Where it may go depends on where they land.
        return not ledger.limits.over_capability(waiter.queue, demand.usage)

    def _has_turn(self, waiter: Waiter) -> Generator[None, None, bool]:
        """Return whether the gang fits, in room that is not kept for one ahead of it."""
        ledger, gang, self._passing = self.ledger, waiter.gang, Passing()
        if not isinstance(ledger.fit_now(waiter), Plan):
            return False
        lands = ledger.reach(waiter) if waiter.on_nodes else 0
        if waiter.on_nodes and waiter.demand.members:
            lands = ledger.room.free.candidates(*waiter.demand.shapes)
        if lands & self._admitted:  # Its totals were counted without what was just admitted.
            return False
        if self._running.is_surge(waiter):  # It takes no room for long, so it waits for nobody.
            return True
        if asked_by := self._scale_ups.kept.wait(
            gang, waiter.demand.usage, lands, needs_quota=False
        ):
            waiter.decision.wait = asked_by
            return False
        closed = (
            self._closed_to(waiter, ledger.room.free) if lands & ledger.new_nodes(waiter) else None
        )
        if closed is not None and isinstance(ledger.fit_now(waiter, closed), Plan):
            self._passing = Passing(None, closed)
            return True
        needs_quota, asked = not (gang.is_complete or waiter.further), self._contested(waiter)
        kept = partial(self._kept.wait, gang, asked, lands, needs_quota=needs_quota)
        ahead, self._passed_over, line = self._passed_over, [], ledger.limits.tree.line
        self._passing = self.backfill.passing(waiter) if asked else Passing()
        wait = self._passing.wait or kept()
        for other in ahead:
            yield
            if wait or not (
                line(other.queue)[-1] == line(waiter.queue)[-1] or ledger.reach(other) & lands
            ):
                self._passed_over.append(other)
            elif self._is_starving(other.decision):
                if self._keep_for(other, self._kept):
                    self._note_kept(other.decision)
                    wait = kept()
            elif waiter.further:
                self._passed_over.append(other)
                wait = self._goes_after(other, waiter)
        waiter.decision.wait = wait or waiter.decision.wait
        return wait is None

    def _contested(self, waiter: Waiter) -> Collection[str]:
        """Return the resources that may be kept from a gang. What its queue is guaranteed may not."""
        usage = waiter.demand.usage
        return () if self.ledger.limits.is_guaranteed(waiter.queue, usage) else usage

    def _closed_to(self, waiter: Waiter, pool: Pool) -> NodeSet | None:
        """Return the nodes that are kept for gangs ahead of this one, but for those that came for it.

        None if the room in its queue is kept, as no node would help it then.
        """
        resources = self._contested(waiter)
        reserved = self.backfill.closed_to(waiter, pool) if resources else 0
        if reserved is None or self._kept.wait(waiter.gang, (), 0, needs_quota=False):
            return None
        return (reserved | self._kept.nodes(resources)) & ~self.ledger.new_nodes(waiter)

    def _is_in_a_lane(self, waiter: Waiter) -> bool:
        """Reserve for a gang if it is a lane's first, unless its room is kept for another already."""
        if self._kept:
            # One that has a reservation loses it only if what it lacks is kept.
            lacks = self.ledger.lacking(waiter) if waiter.decision.record.reserved else ()
            resources, nodes = lacks or waiter.demand.usage, self.ledger.reach(waiter)
            if self._kept.wait(waiter.gang, resources, nodes, needs_quota=False):
                return False
        return self.backfill.reserve(waiter)

    def _rank(self, waiter: Waiter) -> tuple[int, int]:
        return self.ledger.limits.queues[waiter.queue].spec.priority, priority_of(
            waiter.gang, self.ledger
        )

    def _goes_after(self, ahead: Waiter, waiter: Waiter) -> Wait | None:
        """Keep a single member from passing a gang, or a sweep would take all room as it comes free."""
        kept = StarvationReservations(self.ledger.limits.tree.line)
        if ahead.further or not self._keep_for(ahead, kept):
            return None
        return kept.wait(
            waiter.gang, waiter.demand.usage, self.ledger.reach(waiter), needs_quota=False
        )

    def _note_kept(self, decision: GroupDecision) -> None:
        """Store that room is kept for a gang, so that it stays ahead of every queue until it starts."""
        self._starving.add(decision.gang.group.uid)
        if self._acts and not decision.record.kept:
            decision.record = replace(decision.record, kept=self._now)

    def _keep_for(self, waiter: Waiter, kept: StarvationReservations) -> bool:
        """Keep what a starving gang lacks. That helps only if all that is in its way will end."""
        ledger, shapes = self.ledger, waiter.demand.shapes
        eventually = ledger.room.eventually
        hopeless = waiter.on_nodes and not all(map(eventually.candidates, shapes))
        if hopeless or not ledger.fits_eventually(waiter):
            return False
        if full := ledger.limits.over_capability(waiter.queue, waiter.demand.usage):
            # Nodes would idle for as long as its own queue is in its way.
            kept.queues = dict.fromkeys(full.values(), waiter.gang) | kept.queues
        else:  # If it fits, it waits only for its turn.
            nodes = eventually.candidates(*shapes) if shapes else ledger.reach(waiter)
            kept.keep_nodes(waiter.gang, ledger.lacking(waiter) or waiter.demand.usage, nodes)
        return True

    def _admit(self, waiter: Waiter) -> None:
        decision, gang, demand = waiter.decision, waiter.gang, waiter.demand
        attempt, released = decision.record.attempt + 1, self._now if gang.is_complete else None
        limit, nodes = self.ledger.limits.time_limit(gang), self.ledger.room.eligibility.nodes
        decision.record = decision.record.next(
            "Inqueue",
            ends=self._now + timedelta(seconds=limit) if limit else None,
            avoid=tuple(nodes[n].name for n in numbers_in(self._passing.closed)),
            attempt=attempt,
            admitted=self._now,
            released=released,
            asked=decision.record.asked,
        )
        what = f"All {gang.group.min_member} members fit" if demand.members else "minResources fits"
        decision.notice = Notice("Admitted", "; ".join((what, *gang.cautions)))
        lands = self._reservations.lands(demand)
        unused = demand.usage - total(demand.shapes)
        holding = Holding(gang, decision, demand.usage, unused, lands=lands)
        self.ledger.hold(holding, gang.absent)
        self._reservations.placing |= lands
        self._admitted |= lands
        self._scale_ups.note_admitted(waiter)
