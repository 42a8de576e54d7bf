"""Chooses the gangs that give way to one that has the better right to their room."""

from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Sequence
from datetime import datetime
from itertools import chain, combinations, islice

from podsteward.core.objects import Key
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.lifecycle import can_return
from podsteward.features.gang.rules.group.volcano import cooldown
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger, Waiter
from podsteward.features.gang.rules.queue.order import priority_of
from podsteward.features.gang.rules.queue.tree import Terms
from podsteward.scheduling.requests import Usage, is_derived
from podsteward.workloads.budgets import budgets_of

# Small sets of victims are all tried, up to these limits. Larger ones are put together greedily.
MAX_SETS, MAX_FITS = 1000, 30


class VictimSearch:
    """VictimSearch finds the victims whose room would let one waiter fit, at the least cost.

    The lowest priority goes first, then members beyond a gang's minimum, then the least work lost.
    """

    def __init__(self, ledger: Ledger, waiter: Waiter, now: datetime) -> None:
        self._ledger, self._waiter, self._now = ledger, waiter, now
        self._lacking = ledger.lacking(waiter)
        self._priority = priority_of(waiter.gang, ledger)
        self._near = ledger.in_the_way(waiter, self._lacking)
        self._leaving = [each for whole in self._near for each in _leaving(whole)]
        self._tree = ledger.limits.tree
        self._uses: dict[str, Usage] = {}
        self._costs: dict[Holding, tuple[int, bool, float]] = {}

    def run(self) -> Generator[None, None, list[Holding]]:
        """Return the victims, or none if no choice would do. It yields between short steps."""
        wholes = list(filter(self._may_give_way, self._near))
        parts = [each for whole in wholes for each in _spare_members(whole)]
        allowed = (each for each in (*parts, *wholes) if self._is_unprotected(each))
        candidates = sorted(allowed, key=lambda each: self._cost([each]))
        own = [each for each in candidates if each.gang.queue == self._waiter.queue]
        queues = {each.gang.queue for each in candidates}
        may_take = {q for q in queues if self._stays_within_share(_merged(own), against=q)}
        candidates = [
            each for each in candidates if each.gang.queue in {self._waiter.queue, *may_take}
        ]
        if not self._adds_up(_merged(candidates)) or (self._leaving and self._fits([])):
            return []
        found = [(yield from self._greedily(candidates)), (yield from self._of_few(candidates))]
        return min(filter(None, found), key=self._cost, default=[])

    def _of_few(self, candidates: list[Holding]) -> Generator[None, None, list[Holding]]:
        sets = chain.from_iterable(combinations(candidates, n + 1) for n in range(len(candidates)))
        enough = []
        for victims in map(self._whole_workloads, islice(sets, MAX_SETS)):
            yield
            if self._adds_up(victims) and self._is_fair(victims):
                enough.append(victims)
        for victims in sorted(enough, key=self._cost)[:MAX_FITS]:
            yield
            if self._fits(victims):
                return victims
        return []

    def _greedily(self, candidates: list[Holding]) -> Generator[None, None, list[Holding]]:
        victims: list[Holding] = []
        for each in candidates:
            yield
            if self._is_fair(more := self._whole_workloads([*victims, each])):
                victims = more
                if self._adds_up(victims) and self._fits(victims):
                    break
        else:
            return []
        for each in reversed(victims):
            yield
            spared = self._whole_workloads([each])
            fewer = [other for other in victims if other not in spared]
            if self._adds_up(fewer) and self._is_fair(fewer) and self._fits(fewer):
                victims = fewer
        return victims

    def _cost(self, victims: Sequence[Holding]) -> tuple[int, bool, float, int]:
        for each in (each for each in victims if each not in self._costs):
            needs, seconds = self._waiter.demand.usage, (self._now - _started(each)).total_seconds()
            size = max((each.usage[n] / max(needs[n], 1) for n in self._lacking), default=0)
            priority = priority_of(each.gang, self._ledger)
            self._costs[each] = (priority, each.member is None, size * (max(seconds, 0) + 1))
        priorities, wholes, work = zip(*(self._costs[each] for each in victims), strict=True)
        return max(priorities), any(wholes), sum(work), len(victims)

    def _is_unprotected(self, holding: Holding) -> bool:
        for each in self._whole_workloads([holding]):
            for holder in (each.gang.group, *each.pods):
                said = holder.labels | holder.annotations
                pause = cooldown(said.get(keys.COOLDOWN, ""))
                if said.get(keys.PREEMPTABLE, "").strip().lower() == "false":
                    return False
                least = self._tree.min_runtime(each.gang.queue)
                if self._now < (until := _started(each) + max(pause or least, least)) and (
                    pause or least
                ):
                    decision = self._waiter.decision
                    decision.wake_at = min(until, decision.wake_at or until)
                    return False
        return self._budgets_allow([holding])

    def _budgets_allow(self, victims: Sequence[Holding]) -> bool:
        needed: Counter[Key] = Counter()
        for pod in (pod for each in victims for pod in each.pods if pod.active and pod.ready):
            for budget in budgets_of(pod, self._ledger.snapshot.budgets(pod.namespace)):
                needed[budget.key] += 1
                if needed[budget.key] > budget.status.disruptions_allowed:
                    return False
        return True

    def _whole_workloads(self, victims: Sequence[Holding]) -> list[Holding]:
        """Add the other ReplicaSets of each victim in a rollout. They would take its room at once."""
        rolling = {uid for each in victims if _in_rollout(each) for uid in each.gang.deployments}
        holdings = self._ledger.holdings if rolling else ()
        others = (each for each in holdings if each.gang.deployments & rolling)
        return _merged(list(dict.fromkeys((*victims, *others))))

    def _may_give_way(self, holding: Holding) -> bool:
        whole = self._whole_workloads([holding])
        # A rollout from a ReplicaSet that is no gang could not be stopped.
        if _in_rollout(holding) and sum(bool(o.wants) for h in whole for o in h.gang.owners) < 2:
            return False
        return all(map(self._is_displaceable, whole))

    def _is_displaceable(self, holding: Holding) -> bool:
        gang, decision, queue = holding.gang, holding.decision, holding.gang.queue
        if (
            not (decision and decision.record.phase == "Running" and can_return(gang))
            or gang.key in self._ledger.snapshot.failing
            or any(owner.kind.on_every_node for owner in gang.owners)  # Its pods would be back.
        ):
            return False
        if queue == self._waiter.queue:
            return priority_of(gang, self._ledger) < self._priority
        # Between two teams it is the teams that count, so a team's queues borrow from each other first.
        apart = self._tree.apart(queue, self._waiter.queue)
        found = filter(None, map(self._tree.queues.get, apart))
        lends = all(each.spec.reclaimable for each in found)
        return lends and all(self._has_borrowed(each, self._use(each)) for each in apart)

    def _use(self, queue: str) -> Usage:
        """Return what a queue has. It has not borrowed what its running gangs' pods still wait for."""
        if queue not in self._uses:
            own = (
                each for each in self._ledger.holdings if queue in self._tree.line(each.gang.queue)
            )
            waited_for = sum((_unplaced(h) for h in own if not h.gang.is_settled), Counter[str]())
            self._uses[queue] = self._ledger.shares.use(queue) - waited_for
        return self._uses[queue]

    def _has_borrowed(self, queue: str, use: Usage) -> bool:
        judged = self._ledger.shares.judged(queue, self._waiter.demand.usage)
        return self._is_over_share(queue, use, judged or self._lacking)

    def _is_over_share(self, queue: str, use: Usage, resources: Collection[str]) -> bool:
        shared = (name for name in resources if not is_derived(name))
        return any(use[name] > self._ledger.shares.share(queue, name) for name in shared)

    def _is_fair(self, victims: Sequence[Holding]) -> bool:
        """Return whether the victims' queues have borrowed, and the waiter's will not have.

        So a queue that loses a gang can never take the same room back.
        """
        shares, own = self._ledger.shares, self._waiter.queue
        others = [each for each in victims if each.gang.queue != own]
        leaving = self._ledger.returned_by(self._leaving)
        apart = {each.gang.queue: self._tree.apart(each.gang.queue, own) for each in others}
        use = {name: self._use(name) - leaving[name] for line in apart.values() for name in line}
        workloads: dict[tuple[str, object], Usage] = defaultdict(Counter)
        for each in others:
            workload = min(each.gang.deployments) if _in_rollout(each) else each
            workloads[each.gang.queue, workload] += each.usage - _unplaced(each)
        # Each queue must be over its share until its largest victim, the last, has gone.
        by_size = sorted(workloads.items(), key=lambda each: [each[1][n] for n in self._lacking])
        for queue, held in ((name, held) for (leaf, _), held in by_size for name in apart[leaf]):
            before = use[queue]
            use[queue] = before - held
            guarantee = shares.terms.get(queue, Terms()).guarantee
            if not self._has_borrowed(queue, before) or any(
                held[name] and use[queue][name] < n for name, n in guarantee.items()
            ):
                return False
        return all(self._stays_within_share(victims, against=each) for each in apart)

    def _stays_within_share(self, victims: Sequence[Holding], *, against: str) -> bool:
        """Return whether the waiter's side has a share for all that it asks for now.

        Its side is the highest queue above it that the other queue is not under.
        """
        if not (apart := self._tree.apart(self._waiter.queue, against)):
            return False
        shares, own, needs = self._ledger.shares, apart[-1], self._waiter.demand.usage
        use = shares.use(own) + needs - self._ledger.returned_by((*self._leaving, *victims))[own]
        judged = shares.judged(own, needs) or [
            n for n in (*shares.measures(own), *self._lacking) if needs[n]
        ]
        return not self._is_over_share(own, use, judged)

    def _adds_up(self, victims: Sequence[Holding]) -> bool:
        """Return whether they free enough in the totals, which is quick to tell."""
        freed: Usage = Counter()
        for each in (*self._leaving, *victims):
            for name in self._lacking:
                freed[name] += each.usage[name]
        free, needs = self._ledger.room.free, self._waiter.demand.usage
        return not self._waiter.on_nodes or all(
            free.free(name) + freed[name] >= needs[name] for name in self._lacking
        )

    def _fits(self, victims: Sequence[Holding]) -> bool:
        gone = _merged([*self._leaving, *victims])
        return self._budgets_allow(victims) and self._ledger.fits_without(self._waiter, gone)


def _in_rollout(holding: Holding) -> bool:
    return any(owner.in_rollout for owner in holding.gang.owners)


def _unplaced(holding: Holding) -> Usage:
    """Return what a running gang is charged for its pods that have no node."""
    running = holding.decision and holding.decision.record.phase == "Running"
    return (
        holding.usage - holding.unused - holding.gang.holds
        if running and not holding.member
        else Counter()
    )


def _started(holding: Holding) -> datetime:
    record, placed = (
        holding.gang.record,
        holding.member and holding.member.condition("PodScheduled"),
    )
    since = (record and record.admitted) or holding.gang.group.created
    return (placed and placed.last_transition_time) or since


def _leaving(holding: Holding) -> list[Holding]:
    """List what of a gang is giving way already."""
    record = holding.decision.record if holding.decision else None
    if record is None or record.rolling_back:
        return [holding] if record else []
    return [holding.part(pod) for pod in holding.pods if pod.uid in record.leaving]


def _spare_members(holding: Holding) -> list[Holding]:
    """List the members that an elastic gang can do without, the youngest first."""
    gang, gone = holding.gang, {each.uid for each in _leaving(holding)}
    placed = [pod for pod in gang.active if pod.spec.node_name and pod.uid not in gone]
    core = {pod.uid for pod in gang.core}
    spare = [pod for pod in reversed(placed) if pod.uid not in core]
    most = 0 if _in_rollout(holding) else max(len(placed) - gang.group.min_member, 0)
    return [holding.part(pod) for pod in spare[:most]]


def _merged(victims: Sequence[Holding]) -> list[Holding]:
    """Leave out the single members of the gangs that go whole."""
    whole = {id(each.gang) for each in victims if not each.member}
    return [each for each in victims if not (each.member and id(each.gang) in whole)]
