"""What the plays of a drain come to."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from podsteward.core.text import counted, duration, some_of
from podsteward.features.drain.rules.forecast.blockers import (
    Blocker,
    freed_by_label,
    why_stuck,
    without_a_node,
)
from podsteward.features.drain.rules.forecast.drainers import Obstacle
from podsteward.features.drain.rules.forecast.facts import UNSEEN_START_SECONDS, Facts, Owner, Span
from podsteward.features.drain.rules.forecast.play import NodeDrain, Play, Upgrade
from podsteward.features.drain.rules.forecast.state import Loss, Replica
from podsteward.workloads.kinds import WorkloadName


@dataclass(frozen=True, slots=True)
class Downtime:
    workload: WorkloadName
    loses: Loss
    seconds: Span  # Infinite if it does not come back.
    spans: list[Span]  # From and until, with the most times.


@dataclass(frozen=True, slots=True)
class NodeTime:
    node: str
    began: Span
    ended: Span | None  # None if it is blocked.
    pods: int


@dataclass(slots=True)
class Side:
    """Side is the forecast for stock Kubernetes, or the one with podsteward."""

    blockers: list[Blocker]
    seconds: Span | None
    downtime: list[Downtime]
    nodes: list[NodeTime]
    pending: dict[WorkloadName, str]  # Why a replacement has no node at the end.
    moved_twice: Counter[WorkloadName]

    @property
    def finishes(self) -> bool:
        return not self.blockers


@dataclass(slots=True)
class Forecast:
    upgrade: Upgrade
    stock: Side
    podsteward: Side
    installed: bool  # Else podsteward's side is as if it were, with every namespace labelled.
    unknown: list[str] = field(default_factory=list)

    @property
    def actual(self) -> Side:
        return self.podsteward if self.installed else self.stock


def forecast(facts: Facts, upgrade: Upgrade, *, installed: bool) -> Forecast:
    stock, doubts, plays = _side(facts, upgrade, cared_for=False)
    ours, our_doubts, our_plays = (
        _side(facts, upgrade, cared_for=True)
        if any(each.care for each in facts.pods)
        else (stock, doubts, plays)
    )
    play = our_plays if installed else plays
    unknown = [*(our_doubts if installed else doubts), *_unknown(facts, upgrade, play)]
    return Forecast(upgrade, stock, ours, installed, unknown)


def advising_the_label(found: Forecast, labelled: Facts) -> Forecast:
    """Advise the drain label where it frees a blocker, since a looser budget costs downtime.

    `labelled` is the cluster as if every namespace had that label.
    """
    play = Play(labelled, found.upgrade, cared_for=True, slow=False)
    still = {each.workload for each in _blockers(play, found.upgrade)}
    blockers = [
        freed_by_label(each, each.workload.namespace)
        if each.cause == "Budget" and each.workload and each.workload not in still
        else each
        for each in found.podsteward.blockers
    ]
    return replace(found, podsteward=replace(found.podsteward, blockers=blockers))


def _side(facts: Facts, upgrade: Upgrade, *, cared_for: bool) -> tuple[Side, list[str], Play]:
    """The verdict is that of the quick play. What only the slow one runs into is named as a doubt."""
    quick, slow = (Play(facts, upgrade, cared_for=cared_for, slow=each) for each in (False, True))
    blockers, slow_blockers = _blockers(quick, upgrade), _blockers(slow, upgrade)
    blocked = {each.node for each in blockers}
    doubts = [
        f"if pods take their longest times, {each.node} is blocked too: {each.why}"
        for each in slow_blockers
        if each.node not in blocked
    ]
    nodes = [
        NodeTime(
            name := facts.nodes[one.node].name,
            _span(one.began, other.began),
            None
            if name in blocked
            else _span(one.ended or one.began, other.ended or slow.state.now),
            len(one.evicted),
        )
        for one, other in zip(quick.drains, slow.drains, strict=True)
    ]
    ends = [each.ended for each in nodes if each.ended]
    seconds = Span(*map(max, zip(Span(0, 0), *ends, strict=True))) if ends else Span(0, 0)
    pending = {
        group.owner.name: each.why
        for group in quick.state.groups.values()
        for each in without_a_node(quick.state, group)
    }
    again = (each for drain in quick.drains for each in drain.evicted if each.moves)
    twice = Counter(each.facts.owner.name for each in again)
    side = Side(
        blockers, None if blockers else seconds, list(_downtime(quick, slow)), nodes, pending, twice
    )
    return side, doubts, quick


def _span(one: float, other: float) -> Span:
    return Span(min(one, other), max(one, other))


def _blockers(play: Play, upgrade: Upgrade) -> list[Blocker]:
    found: dict[Blocker, Blocker] = {}

    def add(drain: NodeDrain, replica: Replica | None, obstacle: Obstacle) -> None:
        node = play.state.facts.nodes[drain.node].name
        blocker = Blocker(node, replica.facts.owner.name if replica else None, *obstacle)
        names = [replica.facts.pod.name] if replica and not replica.moves else []
        found.setdefault(blocker, blocker).pods.extend(names)

    def stuck(drain: NodeDrain) -> None:
        for replica in drain.left:
            add(drain, replica, why_stuck(play.state, replica))

    play.run(stuck)
    for drain in play.drains:
        for replica, obstacle in drain.refused:
            add(drain, replica, obstacle)
        for replica in drain.late:
            why = "its pods on this node take turns for longer than the autoscaler's two minutes"
            add(
                drain,
                replica,
                Obstacle("TooSlow", why, "spread them over nodes, or widen their budget"),
            )
        # cluster-autoscaler tries this on paper too, and keeps the node.
        for replica in drain.evicted if upgrade.drainer.name == "cluster-autoscaler" else ():
            group = play.state.groups[replica.facts.owner]
            for obstacle in (
                without_a_node(play.state, group) if replica.successor in group.unplaced else ()
            ):
                add(drain, replica, obstacle)
    order = {play.state.facts.nodes[each.node].name: n for n, each in enumerate(play.drains)}
    return sorted(found, key=lambda each: order[each.node])


def _downtime(quick: Play, slow: Play) -> Iterator[Downtime]:
    losses: tuple[Loss, ...] = ("all", "quorum")
    for owner, group in quick.state.groups.items():
        other = slow.state.groups[owner]
        if not (group.outages or other.outages) or (owner.kind and owner.kind.ends):
            continue
        for loss in losses:
            both = [each.outages.get(loss, []) for each in (group, other)]
            seconds = _span(*(sum(until - since for since, until in spans) for spans in both))
            if seconds.most:
                yield Downtime(owner.name, loss, seconds, both[1] or both[0])


def _unknown(facts: Facts, upgrade: Upgrade, play: Play) -> Iterator[str]:
    """Name what the forecast had to assume."""
    touched = [each.facts for drain in play.drains for each in (*drain.evicted, *drain.left)]
    held = [each for each in touched if each.pod.metadata.finalizers]
    touched = [each for each in touched if each.pod.active]
    remade = [each for each in touched if each.owner.kind and not each.owner.kind.ends]
    for owners, what in (
        (
            (e.owner for e in remade if e.pod.ready and not e.owner.starts),
            f"how long these take to turn Ready; up to {UNSEEN_START_SECONDS} s is assumed",
        ),
        (
            (e.owner for e in remade if not e.pod.ready),
            "whether an unready pod's replacement turns Ready; it is assumed not to",
        ),
        (
            (e.owner for e in touched if e.owner.kind and e.owner.kind.ends),
            "when these Jobs end; they are assumed to be running still, and lose their work if evicted",
        ),
        (
            (e.owner for e in remade if e.owner.kind and e.owner.kind.custom and not e.prompt),
            "what their operator does; it is assumed to make each pod again once that has gone",
        ),
        (
            (
                e.owner
                for e in touched
                if e.care and e.care.drain and e.care.drain.most > e.care.deadline
            ),
            "when these let themselves be stopped; podsteward waits up to their drain's deadline",
        ),
        (
            (e.owner for e in held if not (e.owner.kind and e.owner.kind.ends)),
            "when their finalizers are removed; it is assumed to be at once",
        ),
        (
            (e.owner for e in remade if e.exclusive),
            "how long their volumes take to move to another node",
        ),
    ):
        if names := _names(owners):
            yield f"{some_of(names, 3)}: {what}"
    if waiting := _names(
        e.owner for e in facts.pods if e.pod.active and e.node is None and e.budgets
    ):
        yield f"{some_of(waiting, 3)}: whether their Pending pods start; it is assumed that they do not"
    if any(drain.refused and drain.evicted for drain in play.drains):
        yield "a node that the drainer refuses is played as if that had been mended"
    if any(group.unplaced for group in play.state.groups.values()):
        yield "whether an autoscaler adds a node, or the scheduler preempts, for a pod with no room"
    if upgrade.surge and len(facts.drained) > upgrade.surge:
        later = counted(len(facts.drained) - upgrade.surge, "further node")
        yield f"how long it takes to start {later}; each is assumed to be there when it is needed"
    if upgrade.drainer.is_autoscaler:
        yield f"when {upgrade.drainer.name} chooses each node; its own pauses are not counted"


def _names(owners: Iterable[Owner]) -> list[str]:
    return sorted({subject_of(each.name) for each in owners})


def subject_of(name: WorkloadName) -> str:
    return f"{name.namespace}/{name.kind.lower()}/{name.name}"


def spell(span: Span) -> str:
    if math.isinf(span.least):
        return "for good"
    least, most = duration(span.least), "for good" if math.isinf(span.most) else duration(span.most)
    return least if least == most else f"{least} to {most}"
