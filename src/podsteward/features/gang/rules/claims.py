"""Takes room from running gangs for those that wait, and keeps it for them until they have it.

A claim is stored on the waiter before any victim is touched, so a new leader finishes it.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.text import some_of
from podsteward.core.verdict import Notice
from podsteward.features.gang.rules.eligibility import NodeSet
from podsteward.features.gang.rules.ledger import Holding, Ledger, Waiter
from podsteward.features.gang.rules.lifecycle import can_return, give_up, give_way
from podsteward.features.gang.rules.min_member import Wait
from podsteward.features.gang.rules.naming import gang_name
from podsteward.features.gang.rules.preemption import VictimSearch
from podsteward.features.gang.rules.starvation import StarvationReservations
from podsteward.features.gang.settings import GangSettings

MAX_CLAIMANTS = 10  # Of each queue's line, so many may preempt. Each search takes milliseconds.


class Claims:
    """Claims decides, for one pass, which running gangs give their room to which waiters."""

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
            if each.decision and each.decision.overdue and can_return(each.gang)
        ]
        self.possible = bool(self._overdue) or settings.preemption

    def make_room(self, waiter: Waiter, *, just_admitted: NodeSet) -> Iterator[None]:
        """Do what may be done for a gang that cannot start now. It yields between short steps."""
        ledger, decision, record = self._ledger, waiter.decision, waiter.decision.record
        if self._overdue:
            self._recover(waiter)
        if not self._settings.preemption or self._searches[waiter.queue] >= MAX_CLAIMANTS:
            return
        if record.victims:
            self._follow(waiter)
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
        if victims := (yield from VictimSearch(ledger, waiter).run()):
            attempts = {h.gang.group.uid: h.decision.record.attempt for h in victims if h.decision}
            decision.record = replace(record, claimed=self._now, victims=attempts)
            note = f"It takes the room of {self._keep(waiter, victims)}"
            decision.notice = Notice("Preempting", note)

    def _recover(self, waiter: Waiter) -> None:
        ledger = self._ledger
        near = ledger.in_the_way(waiter, ledger.lacking(waiter))
        due = [pair for pair in self._overdue if pair[0] in near]
        if due and ledger.fits_eventually(waiter):
            for pair in due:
                self._overdue.remove(pair)
                give_up(pair[1], waiter.gang, self._settings, now=self._now)

    def _follow(self, waiter: Waiter) -> None:
        """Carry out a stored claim, unless it has run out or would no longer be enough."""
        decision, record = waiter.decision, waiter.decision.record
        victims = [
            each
            for each in self._ledger.holdings
            if each.decision
            and record.victims.get(each.gang.group.uid) == each.decision.record.attempt
        ]
        ends = (record.claimed or self._now) + timedelta(seconds=self._settings.placement_seconds)
        # With no victim left, all that it may still wait for is its turn.
        if self._now >= ends or not self._ledger.fits_without(waiter, victims):
            return
        for victim in (each.decision for each in victims if each.decision):
            if victim.record.phase == "Running":
                give_way(victim, waiter.gang)
        decision.wake_at = ends
        self._keep(waiter, victims)

    def _keep(self, waiter: Waiter, victims: list[Holding]) -> str:
        """Keep the room from the gangs behind the waiter, and return the victims' names."""
        nodes, gang = self._ledger.reach(waiter) if waiter.on_nodes else 0, waiter.gang
        lacking = self._ledger.lacking(waiter) or waiter.demand.usage
        self._kept.keep_nodes(gang, lacking, nodes)
        if self._ledger.limits.terms[waiter.queue].capability:
            self._kept.queues.setdefault(waiter.queue, gang)
        self._claimed |= nodes
        self._claimed_queues.add(waiter.queue)
        self.standing.add(gang.group.uid)
        names = some_of([gang_name(each.gang, seen_from=gang) for each in victims], 3)
        if victims:
            waiter.decision.wait = Wait("Preempting", f"waits for {names} to give way")
            waiter.decision.explain = None
        return names
