"""The order of the line: queues by priority and share, and their gangs by priority and age."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.ledger import Ledger
from podsteward.features.gang.rules.lifecycle import GroupDecision

_Rank = tuple[int, datetime, tuple[str, str]]


def priority_of(gang: Gang, ledger: Ledger) -> int:
    classes = ledger.snapshot.priorities
    if (value := classes.get(gang.group.spec.priority_class_name)) is not None:
        return value
    return max([classes.get(name, own) for name, own in gang.priority_classes] or [0])


def in_order(
    line: Iterable[GroupDecision], ledger: Ledger, fullness: Callable[[str], float]
) -> Iterator[GroupDecision]:
    """Yield the gangs one at a time. A queue's `fullness` is asked again after each of its gangs.

    Those for which room was taken go first. Each try at a group that cannot be written can take
    seconds, so those go last.
    """
    ranked: dict[tuple[int, str], list[tuple[_Rank, GroupDecision]]] = defaultdict(list)
    for each in line:
        gang = each.gang
        tier = 2 if gang.key in ledger.snapshot.failing else 0 if each.record.victims else 1
        rank = (-priority_of(gang, ledger), gang.group.created, gang.key)
        ranked[tier, gang.queue].append((rank, each))
    lines = {key: deque(sorted(some, key=lambda each: each[0])) for key, some in ranked.items()}

    def head(tier: int, name: str) -> tuple[int, int, float, _Rank, str]:
        queue = ledger.limits.queues.get(name)
        full = fullness(name) if len(lines) > 1 else 0
        return (tier, -queue.spec.priority if queue else 0, full, lines[tier, name][0][0], name)

    heads = [head(*key) for key in lines]
    heapq.heapify(heads)
    while heads:
        tier, *_, name = heapq.heappop(heads)
        yield lines[tier, name].popleft()[1]
        while lines[tier, name] and not heads:  # No other queue is left to compare with.
            yield lines[tier, name].popleft()[1]
        if lines[tier, name]:
            heapq.heappush(heads, head(tier, name))
