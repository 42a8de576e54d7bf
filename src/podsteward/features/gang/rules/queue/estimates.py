"""Each queue's share and use, and the line with each gang's place and its estimated start."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.queue.cycle import Outcome
from podsteward.features.gang.rules.queue.ledger import Ledger
from podsteward.features.gang.rules.queue.order import expected_line
from podsteward.scheduling.requests import Usage


@dataclass(frozen=True, slots=True)
class Allotment:
    """Allotment is one queue's share and use of one resource."""

    queue: str
    resource: str
    share: float
    use: int
    whole: int  # What the nodes that the queue may use have.

    @property
    def borrowed(self) -> float:
        return max(self.use - self.share, 0)


@dataclass(frozen=True, slots=True)
class Place:
    """Place is a waiting gang's place in line."""

    decision: GroupDecision
    number: int | None  # None if it waits for something else than room.

    @property
    def starts_by(self) -> datetime | None:
        return self.decision.start.at if self.decision.start else None


def allotments(ledger: Ledger) -> list[Allotment]:
    shares = ledger.shares
    return [
        Allotment(
            queue,
            name,
            shares.share(queue, name),
            shares.use(queue)[name],
            shares.whole(queue, name),
        )
        for queue in ledger.limits.tree.walk()
        for name in sorted({*shares.measures(queue), *shares.terms[queue].guarantee})
    ]


def held_outside(ledger: Ledger) -> Usage:
    """Return what the pods that are in no queue hold."""
    in_queues = sum((each.gang.holds for each in ledger.holdings), Counter[str]())
    return sum(ledger.snapshot.used.values(), Counter[str]()) - in_queues


def places(outcome: Outcome) -> list[Place]:
    """List the waiting gangs in the order in which they would start, if none ended meanwhile."""
    if (ledger := outcome.ledger) is None:
        return []
    line = expected_line(outcome.waiters, ledger)
    numbered = [Place(each.decision, n) for n, each in enumerate(line, 1)]
    in_line = {id(each.decision) for each in numbered}
    return numbered + [
        Place(each, None)
        for each in outcome.decisions
        if each.record.phase == "Pending" and each.gang.asks_for_room and id(each) not in in_line
    ]
