"""Takes room from running gangs for those that wait, and keeps it for them until they have it.

A claim is stored on the waiter before any victim is touched, so a new leader finishes it.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.text import some_of
from podsteward.core.verdict import Notice
from podsteward.features.gang.rules.group.api import Wait
from podsteward.features.gang.rules.group.gang import gang_name
from podsteward.features.gang.rules.group.lifecycle import can_return, give_up, give_way, shrink
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger, Need, Waiter
from podsteward.features.gang.rules.queue.starvation import StarvationReservations
from podsteward.features.gang.rules.queue.victims import VictimSearch
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.demand import Demand
from podsteward.scheduling.fit import Plan
from podsteward.scheduling.nodes import NodeSet

MAX_CLAIMANTS = 10  # Of each queue's line, so many may preempt. Each search takes milliseconds.


class Preemptions:
    """Preemptions decides, for one pass, which running gangs give their room to which waiters."""

    def __init__(
        self, ledger: Ledger, kept: StarvationReservations, settings: GangSettings, now: datetime
    ) -> None:
        self._ledger, self._kept, self._settings, self._now = ledger, kept, settings, now
        self._searches: Counter[str] = Counter()
        self.standing: set[str] = set()  # The UIDs of the groups whose claim holds.
        self._claimed: NodeSet = 0
        self._claimed_queues: set[str] = set()
        self._overdue = [
            (each, each.decision)
            for each in ledger.holdings
            if each.decision
            and each.decision.overdue
            and can_return(each.gang)
            and each.decision.record.phase == "Running"
        ]
        self.possible = bool(self._overdue) or settings.preemption

    def make_room(self, waiter: Waiter, *, just_admitted: NodeSet) -> Iterator[None]:
        """Do what may be done for a gang that cannot start now. It yields between short steps."""
        ledger, decision, record = self._ledger, waiter.decision, waiter.decision.record
        if self._overdue and not decision.overdue:
            self._recover(waiter)
        if not self._settings.preemption or self._searches[waiter.queue] >= MAX_CLAIMANTS:
            return
        if record.victims:
            self._follow(waiter)
            return
        if not _may_preempt(waiter, ledger):
            return
        if waiter.gang.assumed and record.attempt > record.preemptions:
            return  # It had room before, and no pod came. It may be abandoned.
        # Something else took the room that it last claimed, and could take the next too.
        pause = timedelta(seconds=self._settings.backoff_seconds)
        if record.claimed and self._now < record.claimed + pause:
            decision.wake_at = record.claimed + pause
            return
        contested = ledger.reach(waiter) & (self._claimed | just_admitted)
        if contested or waiter.queue in self._claimed_queues:
            return  # What is left there shows in a later pass.
        self._searches[waiter.queue] += 1
        if victims := (yield from VictimSearch(ledger, waiter, self._now).run()):
            attempts = {h.uid: h.decision.record.attempt for h in victims if h.decision}
            decision.record = replace(record, claimed=self._now, victims=attempts)
            note = f"It takes the room of {self._keep(waiter, victims)}"
            decision.notice = Notice("Preempting", note)

    def _recover(self, waiter: Waiter) -> None:
        ledger = self._ledger
        near = ledger.in_the_way(waiter, ledger.lacking(waiter))
        due = [pair for pair in self._overdue if pair[0] in near]
        returned = ledger.returned_by(holding for holding, _ in due)
        is_full = ledger.limits.over_capability(waiter.queue, waiter.demand.usage, returned)
        if due and not is_full and ledger.fits_eventually(waiter):
            for pair in due:
                self._overdue.remove(pair)
                give_up(pair[1], waiter.gang, self._settings, now=self._now)

    def _follow(self, waiter: Waiter) -> None:
        """Carry out a stored claim, unless it has run out or would no longer be enough."""
        decision, record = waiter.decision, waiter.decision.record
        victims = [
            each
            for whole in self._ledger.holdings
            for each in (whole, *(whole.part(p) for p in whole.pods if p.uid in record.victims))
            if each.decision and record.victims.get(each.uid) == each.decision.record.attempt
        ]
        ends = (record.claimed or self._now) + timedelta(seconds=self._settings.placement_seconds)
        # With no victim left, all that it may still wait for is its turn.
        if self._now >= ends or not self._ledger.fits_without(waiter, victims):
            return
        for each in victims:
            if each.decision is None or each.decision.record.phase != "Running":
                continue
            if each.member:
                members = [h.member for h in victims if h.member and h.gang is each.gang]
                shrink(each.decision, members, waiter.gang)
            else:
                give_way(each.decision, waiter.gang)
        decision.wake_at = ends
        self._keep(waiter, victims)

    def _keep(self, waiter: Waiter, victims: list[Holding]) -> str:
        """Keep the room from the gangs behind the waiter, and return the victims' names."""
        nodes, gang = self._ledger.reach(waiter) if waiter.on_nodes else 0, waiter.gang
        lacking = self._ledger.lacking(waiter) or waiter.demand.usage
        self._kept.keep_nodes(gang, lacking, nodes)
        limits = self._ledger.limits
        for queue in (
            each for each in limits.tree.line(waiter.queue) if limits.terms[each].capability
        ):
            self._kept.queues.setdefault(queue, gang)
        self._claimed |= nodes
        self._claimed_queues.add(waiter.queue)
        self.standing.add(gang.group.uid)
        names = some_of(list({gang_name(each.gang, seen_from=gang): 0 for each in victims}), 3)
        if victims:
            waiter.decision.wait = Wait("Preempting", f"waits for {names} to give way")
            waiter.decision.explain = None
        return names


def _may_preempt(waiter: Waiter, ledger: Ledger) -> bool:
    classes = {waiter.gang.group.spec.priority_class_name}
    classes |= {name for name, _ in waiter.gang.priority_classes}
    return not (
        any(name in ledger.snapshot.never_preempting for name in classes)
        or any(each.pod.spec.preemption_policy == "Never" for each in waiter.demand.members)
    )


def fits_elsewhere(holding: Holding, ledger: Ledger) -> bool:
    """Return whether a gang that cannot become whole where it is would fit if it started afresh."""
    gang = holding.gang
    here = ledger.without([]).removing((), [holding.reserved])
    if not can_return(gang) or isinstance(here.fit(gang.demand.of_members), Plan):
        return False
    places = dataclasses.replace(gang, pods=[]).whole_demand.members
    topology = gang.topology and dataclasses.replace(gang.topology, settled_on="")
    afresh = Need(gang, gang.queue, Demand(places, {}, topology), ledger.checks_nodes(gang))
    return (
        bool(places)
        and gang.queue in ledger.limits.terms
        and ledger.fits_without(afresh, [holding])
    )
