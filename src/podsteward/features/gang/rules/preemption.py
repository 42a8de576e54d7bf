"""Chooses the gangs that give way to one that has the better right to their room."""

from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Sequence
from itertools import chain, combinations, islice

from podsteward.core.objects import EPOCH
from podsteward.features.gang.rules.ledger import Holding, Ledger, Waiter
from podsteward.features.gang.rules.lifecycle import can_return
from podsteward.features.gang.rules.order import priority_of
from podsteward.features.gang.rules.shape import Usage, total
from podsteward.features.gang.rules.shares import Terms

# Sets of victims are tried by size. Past these limits, the largest are taken first.
MAX_SETS, MAX_FITS = 1000, 30


class VictimSearch:
    """VictimSearch finds the fewest gangs, and the youngest, whose room would let one waiter fit."""

    def __init__(self, ledger: Ledger, waiter: Waiter) -> None:
        self._ledger, self._waiter = ledger, waiter
        self._lacking = ledger.lacking(waiter)
        self._priority = priority_of(waiter.gang, ledger)
        self._near = ledger.in_the_way(waiter, self._lacking)
        self._leaving = [h for h in self._near if h.decision and h.decision.record.rolling_back]
        self._uses: dict[str, Usage] = {}

    def run(self) -> Generator[None, None, list[Holding]]:
        """Return the victims, or none if no choice would do. It yields between short steps."""
        candidates = sorted(filter(self._may_give_way, self._near), key=self._cost)
        own = [each for each in candidates if each.gang.queue == self._waiter.queue]
        if not self._stays_within_share(own):
            candidates = own
        if not candidates or not self._adds_up(candidates) or (self._leaving and self._fits([])):
            return []
        sets = chain.from_iterable(combinations(candidates, n + 1) for n in range(len(candidates)))
        fits = 0
        for victims in map(self._whole_workloads, islice(sets, MAX_SETS)):
            yield
            if self._adds_up(victims) and self._is_fair(victims):
                if self._fits(victims):
                    return victims
                if (fits := fits + 1) == MAX_FITS:
                    break
        return (yield from self._largest_first(candidates))

    def _largest_first(self, candidates: list[Holding]) -> Generator[None, None, list[Holding]]:
        def size(each: Holding) -> float:
            needs = self._waiter.demand.usage
            return sum(min(each.usage[name] / max(needs[name], 1), 1) for name in self._lacking)

        victims: list[Holding] = []
        for each in sorted(candidates, key=size, reverse=True):
            yield
            if self._is_fair(more := self._whole_workloads([*victims, each])):
                victims = more
                if self._adds_up(victims) and self._fits(victims):
                    break
        else:
            return []
        for each in sorted(victims, key=self._cost, reverse=True):
            yield
            spared = self._whole_workloads([each])
            fewer = [other for other in victims if other not in spared]
            if self._adds_up(fewer) and self._is_fair(fewer) and self._fits(fewer):
                victims = fewer
        return victims

    def _cost(self, holding: Holding) -> tuple[int, float, tuple[str, str]]:
        group, record = holding.gang.group, holding.gang.record
        started = (record and record.admitted) or group.created
        return (
            priority_of(holding.gang, self._ledger),
            (EPOCH - started).total_seconds(),
            group.key,
        )

    def _whole_workloads(self, victims: Sequence[Holding]) -> list[Holding]:
        """Add the other ReplicaSets of each victim in a rollout. They would take its room at once."""
        rolling = {uid for each in victims if _in_rollout(each) for uid in each.gang.deployments}
        holdings = self._ledger.holdings if rolling else ()
        others = (each for each in holdings if each.gang.deployments & rolling)
        return list(dict.fromkeys((*victims, *others)))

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
            or any(owner.kind == "DaemonSet" for owner in gang.owners)  # Its pods would be back.
        ):
            return False
        if queue == self._waiter.queue:
            return priority_of(gang, self._ledger) < self._priority
        found = self._ledger.limits.queues.get(queue)
        lends = found is None or found.spec.reclaimable
        return lends and self._is_over_share(queue, self._use(queue), self._lacking)

    def _use(self, queue: str) -> Usage:
        """Return what a queue has. It has not borrowed what its running gangs' pods still wait for."""
        if queue not in self._uses:
            own = (each for each in self._ledger.holdings if each.gang.queue == queue)
            waited_for = sum((_unplaced(h) for h in own if not h.gang.is_settled), Counter[str]())
            self._uses[queue] = self._ledger.shares.use(queue) - waited_for
        return self._uses[queue]

    def _is_over_share(self, queue: str, use: Usage, resources: Collection[str]) -> bool:
        return any(use[name] > self._ledger.shares.share(queue, name) for name in resources)

    def _is_fair(self, victims: Sequence[Holding]) -> bool:
        """Return whether the victims' queues have borrowed, and the waiter's will not have.

        So a queue that loses a gang can never take the same room back.
        """
        shares, own = self._ledger.shares, self._waiter.queue
        others = [each for each in victims if each.gang.queue != own]
        use = {each.gang.queue: self._use(each.gang.queue) for each in others}
        for each in (h for h in self._leaving if h.gang.queue in use):
            use[each.gang.queue] = use[each.gang.queue] - each.usage
        workloads: dict[tuple[str, object], Usage] = defaultdict(Counter)
        for each in others:
            workload = min(each.gang.deployments) if _in_rollout(each) else each
            workloads[each.gang.queue, workload] += each.usage - _unplaced(each)
        # Each queue must be over its share until its largest victim, the last, has gone.
        by_size = sorted(workloads.items(), key=lambda each: [each[1][n] for n in self._lacking])
        for (queue, _), held in by_size:
            before = use[queue]
            use[queue] = before - held
            guarantee = shares.terms.get(queue, Terms()).guarantee
            if not self._is_over_share(queue, before, self._lacking) or any(
                held[name] and use[queue][name] < n for name, n in guarantee.items()
            ):
                return False
        return not others or self._stays_within_share(victims)

    def _stays_within_share(self, victims: Sequence[Holding]) -> bool:
        """Return whether the waiter's queue has a share for all of it, as all its members will run."""
        shares, own, needs = self._ledger.shares, self._waiter.queue, self._waiter.gang.full_size
        use = shares.use(own) + needs
        for each in (h for h in (*self._leaving, *victims) if h.gang.queue == own):
            use -= each.usage
        judged = [name for name in (*shares.measures(own), *self._lacking) if needs[name]]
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
        return self._ledger.fits_without(self._waiter, [*self._leaving, *victims])


def _in_rollout(holding: Holding) -> bool:
    return any(owner.in_rollout for owner in holding.gang.owners)


def _unplaced(holding: Holding) -> Usage:
    """Return what a running gang is charged for its pods that have no node."""
    running = holding.decision and holding.decision.record.phase == "Running"
    return total(holding.gang.loose) if running else Counter()
