"""The order of the line: queues by priority and share, and their gangs by priority and age."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from podsteward.core.objects import Key
from podsteward.features.gang.rules.group.api import Queue
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.queue.ledger import Ledger, Waiter

_Rank = tuple[int, datetime, tuple[str, str]]
_NEVER = datetime.max.replace(tzinfo=UTC)


def priority_of(gang: Gang, ledger: Ledger) -> int:
    classes, name = ledger.snapshot.priorities, gang.group.spec.priority_class_name
    own = max([classes.get(each, value) for each, value in gang.priority_classes] or [0])
    if (asked := classes.get(name)) is None:
        return own
    # The API server holds pods to the quotas on a class, and nothing holds a PodGroup to them.
    quotas = ledger.snapshot.quotas
    if asked > own and (name.startswith("system-") or any(q.spec.governs(name) for q in quotas)):
        return own
    return asked


def in_order(
    line: Iterable[Waiter],
    ledger: Ledger,
    fullness: Callable[[str], float],
    returning: list[Waiter] | None = None,
) -> Iterator[Waiter]:
    """Yield the waiters one at a time. A queue's `fullness` is asked again after each of its own.

    Those for which room was taken or added go first, and then the queues of those for which it is kept.
    Each try at a group that cannot be written can take seconds, so those go last. Between two steps,
    the caller may put the last gang's next member into `returning`.
    """
    lines: dict[tuple[int, str], list[tuple[_Rank, Waiter]]] = defaultdict(list)
    kept: dict[Key, datetime] = {}
    keeping: dict[tuple[int, str], list[Key]] = defaultdict(list)

    def entry(waiter: Waiter) -> tuple[_Rank, Waiter]:
        gang = waiter.gang
        since = waiter.further[0].created if waiter.further and gang.is_whole else gang.arrived
        return (-priority_of(gang, ledger), since, gang.key), waiter

    for each in line:
        key, record = each.gang.key, each.decision.record
        tier = (
            2
            if key in ledger.snapshot.failing
            else 0
            if record.victims or ledger.new_nodes(each)
            else 1
        )
        heapq.heappush(lines[tier, each.queue], entry(each))
        if record.kept:
            kept[key] = record.kept
            keeping[tier, each.queue].append(key)

    def head(tier: int, name: str) -> tuple[int, datetime, list[tuple[int, float]], _Rank, str]:
        tree = ledger.limits.tree
        since = min((kept[key] for key in keeping[tier, name] if key in kept), default=_NEVER)
        levels = [
            (-tree.queues.get(each, Queue()).spec.priority, fullness(each) if len(lines) > 1 else 0)
            for each in reversed(tree.line(name))
        ]
        return (tier, since, levels, lines[tier, name][0][0], name)

    heads = [head(*key) for key in lines]
    heapq.heapify(heads)
    while heads:
        tier, _, levels, _, name = first = heapq.heappop(heads)
        if (
            len(levels) > 1 and (fresh := head(tier, name)) > first
        ):  # A sibling has filled the parent.
            heapq.heappush(heads, fresh)
            continue
        own = lines[tier, name]
        while own:
            yield (waiter := heapq.heappop(own)[1])
            kept.pop(waiter.gang.key, None)
            if returning:
                heapq.heappush(own, entry(returning.pop()))
            if heads:  # Else no other queue is left to compare with.
                break
        if own:
            heapq.heappush(heads, head(tier, name))


def expected_line(waiters: Iterable[Waiter], ledger: Ledger) -> Iterator[Waiter]:
    """Yield the gangs that need only patience, in the order in which they would start."""
    use = {name: Counter(ledger.shares.use(name)) for name in ledger.limits.terms}
    patient = (each for each in waiters if not _needs_a_person(each.decision))
    for waiter in in_order(patient, ledger, lambda queue: ledger.fullness(queue, use[queue])):
        yield waiter
        for name in ledger.limits.tree.line(waiter.queue):
            use[name].update(waiter.demand.usage)


def _needs_a_person(decision: GroupDecision) -> bool:
    if decision.explain is None:
        return decision.wait is not None and decision.wait.needs_a_person
    return any(each.reason == "NeverFits" for each in decision.gang.group.status.conditions)
