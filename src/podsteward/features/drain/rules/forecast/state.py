"""The cluster on paper while a drain is played: pods come and go, and budgets open and close."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from podsteward.features.drain.rules.forecast.facts import Facts, Owner, PodFacts, Span, stop_time
from podsteward.scheduling.placer import Placer
from podsteward.workloads.kinds import DAEMON_SET

Loss: TypeAlias = Literal["all", "quorum"]


@dataclass(eq=False, slots=True)
class Replica:
    """Replica is a pod on paper: one that exists, or a replacement."""

    facts: PodFacts
    node: int | None = None
    ready: bool = False
    leaving: bool = False  # It drains or is deleted, so no budget counts it as healthy.
    deleted: bool = False
    gone: bool = False
    moves: int = 0
    successor: "Replica | None" = None
    after: "Replica | None" = None  # It cannot start until this one has given up their volume.


@dataclass(eq=False, slots=True)
class Group:
    """Group is one workload's pods on paper."""

    owner: Owner
    up: int = 0  # Those that answer, which a pod does until its SIGTERM.
    serving: int = 0  # Those that are Ready and not leaving.
    unready: set[int] = field(default_factory=set)  # Ordinals.
    unmade: list[Replica] = field(default_factory=list)  # They wait for a lower ordinal.
    unplaced: list[Replica] = field(default_factory=list)
    # From and until. The last may be open.
    outages: dict[Loss, list[Span]] = field(default_factory=dict)

    def change_up(self, by: int, now: float) -> None:
        kind, size = self.owner.kind, self.owner.size
        floors: dict[Loss, int] = {"all": 1}
        if kind and kind.numbered and size >= 3:
            floors["quorum"] = size // 2 + 1
        for loss, floor in floors.items():
            if self.up + by < floor <= self.up:
                self.outages.setdefault(loss, []).append(Span(now, math.inf))
            elif self.up < floor <= self.up + by and (spans := self.outages.get(loss)):
                spans[-1] = Span(spans[-1].least, now)
        self.up += by


class State:
    """State does on paper what the controllers, the scheduler and the kubelets would do."""

    def __init__(self, facts: Facts, *, slow: bool, longest_grace: float) -> None:
        self.facts, self._slow, self._longest_grace = facts, slow, longest_grace
        self.now = 0.0
        self.covered = [replace(each) for each in facts.covered]
        self.groups = {owner: Group(owner) for owner in facts.owners.values()}
        self.on_node: dict[int, dict[Replica, None]] = defaultdict(dict)
        self.placer = Placer(facts.rules)
        self.changed: Callable[[Replica], None] = lambda _: None  # It is Ready, or has gone.
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._short: dict[Group, None] = {}  # Those with a pod that has no node.
        for number, node in enumerate(facts.nodes[: facts.real]):
            self.placer.open(number)
            if node.spec.unschedulable or not node.ready:
                self.placer.close(number)
        for each in facts.pods:
            self._begin_with(each)

    def _begin_with(self, facts: PodFacts) -> None:
        pod, group = facts.pod, self.groups[facts.owner]
        replica = Replica(facts, facts.node, pod.active and pod.ready)
        group.up, group.serving = group.up + replica.ready, group.serving + replica.ready
        if pod.active and not pod.ready:
            group.unready.add(facts.ordinal)
        if facts.node is None:
            return
        self.on_node[facts.node][replica] = None
        if not pod.finished:
            self.placer.add(replica, facts.member, facts.node)
        if facts.owner.kind is DAEMON_SET and facts.node in self.facts.twins:
            self.placer.add(object(), facts.member, self.facts.twins[facts.node])

    def seconds(self, span: Span) -> float:
        return span.most if self._slow else span.least

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def run(self) -> None:
        """Let time pass until nothing more can happen."""
        while self._events:
            self.now, _, action = heapq.heappop(self._events)
            action()

    def take_out(self, replica: Replica) -> None:
        """Count a pod as leaving."""
        if replica.ready and not replica.leaving:
            self._count_healthy(replica, -1)
        replica.leaving = True

    def delete(self, replica: Replica) -> None:
        facts, group = replica.facts, self.groups[replica.facts.owner]
        self.take_out(replica)
        replica.deleted = True
        group.unready.add(facts.ordinal)
        if replica.ready:
            self.later(facts.sleep, lambda: group.change_up(-1, self.now))
        stops = Span(0, 0) if facts.pod.finished else stop_time(facts, self._longest_grace)
        self.later(
            max(self.seconds(stops), facts.sleep * replica.ready), lambda: self._gone(replica)
        )
        if facts.prompt:
            self.replace(replica)

    def replace(self, old: Replica) -> None:
        """Make a pod's replacement, unless it has one or gets none."""
        facts = old.facts
        if old.successor or facts.owner.kind is None or not facts.pod.active:
            return
        new = old.successor = Replica(facts, moves=old.moves + 1)
        new.after = old if facts.exclusive and not old.gone else None
        self.groups[facts.owner].unmade.append(new)
        self._make(self.groups[facts.owner])

    def withdraw_replacement(self, old: Replica) -> None:
        if new := old.successor:
            old.successor, new.deleted = None, True
            if new in (unplaced := self.groups[old.facts.owner].unplaced):
                unplaced.remove(new)
            self._remove(new)

    def place_waiting(self) -> None:
        """Try again for the pods that found no node, as one has come or has been emptied."""
        full: set[object] = set()
        for group in list(self._short):
            member = group.unplaced[0].facts.member if group.unplaced else None
            is_plain = member and not self.facts.rules.bind(member.pod)
            if member and member.shape not in full and not self._place_all(group) and is_plain:
                full |= {member.shape} if group.unplaced[0].facts.reaches == -1 else set()

    def short_under(self, budget: int) -> list[Group]:
        """Return the groups that have a pod under this budget which found no node."""
        return [g for g in self._short if any(budget in each.facts.budgets for each in g.unplaced)]

    def _make(self, group: Group) -> None:
        for new in sorted(group.unmade, key=lambda each: each.facts.ordinal):
            if group.owner.is_ordered and min(group.unready) < new.facts.ordinal:
                return
            group.unmade.remove(new)
            self._count(new, 1)
            if not self._place(new):
                group.unplaced.append(new)
                self._short[group] = None

    def _place_all(self, group: Group) -> bool:
        """Place what can be placed of a group, and return whether that was all."""
        failed: set[int] = set()  # Pods of one workload differ only in their volumes.
        for each in list(group.unplaced):
            if each.facts.reaches not in failed and self._place(each):
                group.unplaced.remove(each)
            else:
                failed.add(each.facts.reaches)
        if not group.unplaced:
            self._short.pop(group, None)
        return not group.unplaced

    def _place(self, new: Replica) -> bool:
        facts = new.facts
        if facts.pinned:  # It needs no scheduler, and so goes back to its cordoned node.
            is_there = facts.node is not None and self.placer.present >> facts.node & 1
            new.node = facts.node if is_there else None
        else:
            new.node = self.placer.choose(facts.member, facts.reaches)
        if new.node is None:
            return False
        self.placer.add(new, facts.member, new.node)
        self.on_node[new.node][new] = None
        if new.after is None:
            self._start(new)
        return True

    def _start(self, new: Replica) -> None:
        def ready() -> None:
            if not (new.deleted or new.leaving):
                new.ready = True
                self._count_healthy(new, 1)
                group.change_up(1, self.now)
                group.unready.discard(new.facts.ordinal)
                self._make(group)
                self.changed(new)

        group = self.groups[new.facts.owner]
        if new.facts.pod.ready:  # We take it that an unready pod's replacement is no better.
            self.later(self.seconds(new.facts.owner.start), ready)

    def _gone(self, old: Replica) -> None:
        self._remove(old)
        if (new := old.successor) and new.after:
            new.after = None
            if new.node is not None:
                self._start(new)
        self.replace(old)
        self._place_all(self.groups[old.facts.owner])  # Its anti-affinity may have closed a zone.
        self.changed(old)

    def _remove(self, replica: Replica) -> None:
        replica.gone = True
        self._count(replica, -1)
        if replica.node is not None:
            self.on_node[replica.node].pop(replica, None)
            if not replica.facts.pod.finished:
                self.placer.remove(replica, replica.facts.member, replica.node)

    def _count(self, replica: Replica, by: int) -> None:
        for number in replica.facts.budgets:
            self.covered[number].pods += by
            self.covered[number].unscaled += by * replica.facts.unscaled

    def _count_healthy(self, replica: Replica, by: int) -> None:
        self.groups[replica.facts.owner].serving += by
        for number in replica.facts.budgets:
            self.covered[number].healthy += by
