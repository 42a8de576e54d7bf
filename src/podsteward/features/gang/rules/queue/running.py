"""The members of gangs that run: which of them have a place already, and which wait in line.

A gang's record has the room that it has been given. What a member frees by failing or by being
deleted stays the gang's, for the replacement. What one frees by succeeding goes back to the line.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import repeat

from msgspec.structs import replace

from podsteward.core.pod import Pod
from podsteward.features.gang.rules.group.api import Admission
from podsteward.features.gang.rules.group.gang import Gang, countable
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.group.membership import gated, is_released
from podsteward.features.gang.rules.group.owner import Owner, desired_replicas, owned_by
from podsteward.features.gang.rules.group.time_limit import may_outlast_its_end
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger, Waiter
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.demand import Member, members_of
from podsteward.scheduling.fit import Plan
from podsteward.scheduling.nodes import NodeSet, numbers_in
from podsteward.scheduling.requests import Shape, Usage, effective_requests, shape_of, total

_OVERDUE = timedelta(seconds=30)  # A pod that outlasts its grace period by this is on a lost node.


def granted(gang: Gang, record: Admission) -> Usage:
    """Return the room that a running gang has been given, less that of its latest successes."""
    if record.room is None:  # An earlier release admitted it, for minMember pods.
        return countable(total(Counter(map(shape_of, gang.admitted)) | gang.whole_demand.shapes))
    pods = record.room.get("pods", 0)
    left = max(pods - max(gang.succeeded - record.succeeded, 0), 0)
    return +Counter({name: n * left // pods for name, n in record.room.items()} if pods else {})


class RunningGangs:
    """RunningGangs gives, for one pass, the members of running gangs their places."""

    def __init__(self, ledger: Ledger, settings: GangSettings, now: datetime) -> None:
        self._ledger, self._settings, self._now = ledger, settings, now
        self.in_line: dict[Holding, list[Pod]] = {}
        self._holdings: dict[str, Holding] = {}  # By the group's UID.
        self._used: dict[Holding, Usage] = {}  # Of the room that each has been given.
        self._of_deployment: dict[str, list[Holding]] = defaultdict(list)

    def each(self) -> Iterator[tuple[Holding, GroupDecision]]:
        """Yield the running gangs, old ReplicaSets first, as the new ones inherit from them."""
        running = [
            (each, each.decision)
            for each in self._ledger.holdings
            if each.decision and each.decision.record.phase == "Running"
        ]
        for holding, _ in running:
            self._holdings[holding.uid] = holding
            for uid in holding.gang.deployments:
                self._of_deployment[uid].append(holding)
        yield from sorted(running, key=lambda each: not _is_superseded(each[0].gang))

    def seat(self, holding: Holding, decision: GroupDecision) -> None:
        """Release the members for which the gang has room already, and put the others in line."""
        gang, record = holding.gang, decision.record
        used = self._occupied(decision)
        room = had = granted(gang, record)
        if older := self._predecessors(holding):
            used = sum((self._used.get(each, each.gang.given) for each in older), used)
            room = room | used
        if gang.held and self._ledger.has_reservations and may_outlast_its_end(gang):
            # A reservation may count on that room, so the replacement goes in line.
            room = room & used
        if gang.held or gang.lacking:
            used = self._fill(holding, decision, room, used)
        if not (gang.owners or gang.is_complete) and decision.wake_at:
            # An operator's replacement has no template to show that it is on its way.
            self._ledger.add(holding, spare := room - used - holding.unused, unused=spare)
            used = used | room
        self._used[holding] = used
        if record.leaving:
            decision.delete = [pod for pod in gang.active if pod.uid in record.leaving]
            there = tuple(pod.uid for pod in gang.on_nodes if pod.uid in record.leaving)
            decision.record = replace(record, leaving=there)
        if room & used != had or gang.succeeded < record.succeeded:
            self._record(decision, room & used)

    def admit(self, waiter: Waiter, closed: NodeSet) -> Waiter | None:
        """Give a further member its place, off the `closed` nodes, and return the gang's next in line."""
        ledger, decision, gang = self._ledger, waiter.decision, waiter.gang
        holding, usage = self._holdings[gang.group.uid], waiter.demand.usage
        if waiter.on_nodes and isinstance(plan := ledger.fit_now(waiter, closed), Plan):
            ledger.room.take(plan.taken(ledger.room.free.closing(closed)))
        ledger.add(holding, usage)
        self._used[holding] = self._used[holding] + countable(usage)
        self._record(decision, self._used[holding])
        names = (ledger.room.eligibility.nodes[n].name for n in numbers_in(closed))
        avoid = tuple(sorted({*decision.record.avoid, *names}))
        decision.record = replace(decision.record, claimed=None, victims={}, kept=None, avoid=avoid)
        # Where the next may go depends on where the scheduler puts this one.
        return None if waiter.demand.has_rules else self.waiter(decision, waiter.further[1:])

    def waiter(self, decision: GroupDecision, pods: Sequence[Pod]) -> Waiter | None:
        if not pods:
            return None
        gang = decision.gang
        demand = gang.demand_of(members_of(pods[:1])).of_members
        return Waiter(gang, gang.queue, demand, self._ledger.checks_nodes(gang), decision, pods)

    def is_surge(self, waiter: Waiter) -> bool:
        """Return whether this is a rollout's next pod, for which an old one as large will go."""
        needs = countable(waiter.demand.usage)
        is_first = bool(waiter.further) and waiter.further[0] is waiter.gang.held[0]
        olds = self._old_pods(waiter) if is_first and waiter.gang.deployments else ()
        return any(needs <= each.usage for _, each in olds)

    def make_way(self, waiter: Waiter) -> None:
        """Have an old pod go first, if only its queue's limits keep a rollout's next pod waiting."""
        ledger, needs = self._ledger, waiter.demand.usage
        is_limited = ledger.limits.over_capability(waiter.queue, needs) or (
            not isinstance(ledger.fit_now(waiter), Plan)
            and isinstance(ledger.without([]).fit(waiter.demand, ledger.room.promised), Plan)
        )
        olds = self._old_pods(waiter) if is_limited else []
        in_the_end = total({shape: len(olds) for shape in waiter.demand.shapes})
        freed = ledger.returned_by(each for _, each in olds)
        if ledger.limits.over_capability(waiter.queue, in_the_end, freed):
            return
        for old, pod in olds:
            if not old.paused and ledger.fits_without(waiter, [pod]):
                waiter.decision.scale_down = old.workload
                return

    def _old_pods(self, waiter: Waiter) -> list[tuple[Owner, Holding]]:
        """List the pods that a rollout has yet to replace, if it is ready for its next step.

        It is while it lacks no pod and its new ones are Ready. So a bad version costs one at most.
        """
        holding = self._holdings[waiter.gang.group.uid]
        family = (holding, *self._predecessors(holding))
        pods = [(each, pod) for each in family for pod in each.gang.on_nodes]
        if (
            len(pods) < max(desired_replicas(each.workload) for each in waiter.gang.owners)
            or any(_is_ending(pod, self._now) for _, pod in pods)
            or not all(pod.ready for pod in waiter.gang.admitted)
        ):
            return []
        found = []
        for old in (o for each in family for o in each.gang.owners if o.superseded):
            own = [
                each.part(pod) for each, pod in pods if pod.active and owned_by(pod, old.workload)
            ]
            if len(own) != old.wants or owned_by(waiter.further[0], old.workload):
                return []
            found += [(old, each) for each in own]
        return found

    def _predecessors(self, holding: Holding) -> list[Holding]:
        gang = holding.gang
        others = (each for uid in gang.deployments for each in self._of_deployment[uid])
        return [
            each
            for each in others
            if each.gang.queue == gang.queue
            and _is_superseded(each.gang)
            and not _is_superseded(gang)
        ]

    def _occupied(self, decision: GroupDecision) -> Usage:
        """Return what the gang's pods have of its room. One that is terminating still has its place."""
        gang, used = decision.gang, decision.gang.given
        if (
            len(gang.on_nodes) + gang.loose.total() == len(gang.admitted)
            and not decision.record.leaving
        ):
            return used
        for pod in gang.on_nodes:
            due = (at := pod.metadata.deletion_timestamp) and at + _OVERDUE
            if pod.uid in decision.record.leaving or (due and due <= self._now):
                used = used - effective_requests(pod)
            elif due and gang.held:
                decision.wake_at = min(due, decision.wake_at or due)
        return used

    def _fill(self, holding: Holding, decision: GroupDecision, room: Usage, used: Usage) -> Usage:
        """Give the room that no pod has to held members, and then to those still to be created."""
        gang, core = holding.gang, {pod.uid for pod in holding.gang.core}
        held = members_of(
            sorted(filter(gated, gang.placeable), key=lambda pod: pod.uid not in core)
        )
        absent = (
            m for each in gang.absent_members for m in repeat(each, min(each.count, room["pods"]))
        )
        refused: set[Shape] = set()
        for member in (*held, *absent):
            is_pod, needs = (
                bool(member.pod.spec.scheduling_gates and member.pod.uid),
                Counter(dict(member.shape.requests)),
            )
            # Its minResources keeps room for members that it has never had, as for Spark's executors.
            is_kept = is_pod and gang.floor and needs - Counter(pods=1) <= holding.unused
            has_place = member.shape not in refused and (is_kept or used + countable(needs) <= room)
            if has_place:  # Even one that cannot be taken now stays ahead of the line.
                used = used + countable(needs)
            else:
                refused.add(member.shape)
            if has_place and self._may_take(holding, needs):
                if self._reserve(holding, member, needs) and is_pod:
                    decision.release.append(member.pod)
            elif is_pod:
                self.in_line.setdefault(holding, []).append(member.pod)
        return used

    def _may_take(self, holding: Holding, needs: Usage) -> bool:
        """Return whether a place is still good. Nodes may be lost, and a template may have grown."""
        ledger, queue, more = self._ledger, holding.gang.queue, needs - holding.unused
        if queue not in ledger.limits.terms:
            return True
        if ledger.limits.over_capability(queue, more):
            return False
        pool, owed, _ = ledger.open_to(queue, more, ledger.room.free)
        return not ledger.checks_nodes(holding.gang) or all(
            pool.free(name) - more[name] >= owed[name] for name in owed if more[name]
        )

    def _reserve(self, holding: Holding, member: Member, needs: Usage) -> bool:
        """Charge a member, and return whether it may go to the scheduler.

        With no room it may, so that an autoscaler sees it, unless the scheduler would evict for it.
        """
        ledger, covered = self._ledger, needs & holding.unused
        ledger.add(holding, more := needs - covered, unused={k: -n for k, n in covered.items()})
        ledger.wanted[holding.gang.queue].update(more)
        packing = ledger.room.reserve({member.shape: 1})
        holding.reserved = {
            node: holding.reserved.get(node, Counter()) + packing.taken.get(node, Counter())
            for node in (*holding.reserved, *packing.taken)
        }
        if packing.complete or not ledger.checks_nodes(holding.gang):
            return True
        others = (pod for each in ledger.holdings for pod in each.gang.on_nodes[:1])
        return all(pod.spec.priority >= member.pod.spec.priority for pod in others)

    def _record(self, decision: GroupDecision, room: Usage) -> None:
        succeeded = decision.gang.succeeded
        decision.record = replace(decision.record, room=dict(room), succeeded=succeeded)


def _is_superseded(gang: Gang) -> bool:
    return bool(gang.owners) and all(each.superseded for each in gang.owners)


def _is_ending(pod: Pod, now: datetime) -> bool:
    at = pod.metadata.deletion_timestamp
    return is_released(pod) or (at is not None and now < at + _OVERDUE)
