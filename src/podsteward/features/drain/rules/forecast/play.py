"""Plays a drain on paper: the drainer's evictions, and the answers that they get."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from podsteward.features.drain.rules.forecast.drainers import Drainer, Obstacle
from podsteward.features.drain.rules.forecast.facts import Care, Facts, Owner
from podsteward.features.drain.rules.forecast.state import Replica, State
from podsteward.workloads.budgets import can_count, desired_healthy, spare

_NODE_SECONDS = 3  # At most, to cordon a node and to see that its last pod has gone.
_AUTOSCALERS_DRAIN_SECONDS = 85  # See node_end.py.


@dataclass(frozen=True, slots=True)
class Upgrade:
    """Upgrade is how the nodes are drained."""

    drainer: Drainer = field(default_factory=Drainer)
    surge: int = 0
    at_once: int = 1


@dataclass(eq=False, slots=True)
class NodeDrain:
    node: int
    began: float
    ended: float | None = None  # None if a pod is left on it.
    left: dict[Replica, None] = field(default_factory=dict)
    evicted: list[Replica] = field(default_factory=list)
    refused: list[tuple[Replica | None, Obstacle]] = field(default_factory=list)
    late: list[Replica] = field(default_factory=list)  # Evicted after the drainer would give up.


class Play:
    """Play is one drain, on stock Kubernetes or with podsteward, with the least or the most times.

    A node that cannot be emptied stays cordoned and the next is begun, so that every blocker is found.
    """

    def __init__(self, facts: Facts, upgrade: Upgrade, *, cared_for: bool, slow: bool) -> None:
        self._facts, self._upgrade, self._drainer = facts, upgrade, upgrade.drainer
        self._cared_for, self._slow = cared_for, slow
        self.state = State(facts, slow=slow, longest_grace=self._drainer.longest_grace_seconds)
        self.state.changed = self._changed
        self.drains: list[NodeDrain] = []
        self._line, self._twins = deque(facts.drained), deque(facts.twins.values())
        self._active: dict[int, NodeDrain] = {}
        self._waiting: dict[Owner | int, list[Replica]] = defaultdict(list)  # Or by their budget.
        self._draining = Counter[Owner]()
        self._replacing: dict[Owner, tuple[Replica, int]] = {}  # And how many pods must then serve.
        self._not_replaced: set[Replica] = set()

    def run(self, stuck: Callable[[NodeDrain], None]) -> None:
        """Play to the end. `stuck` is called for a node at the moment that nothing more can free it."""
        for _ in range(self._upgrade.surge):
            self._add_node()
        while self._line:
            self._begin_nodes()
            self.state.run()
            for drain in list(self._active.values()):
                stuck(drain)
                self._add_node()
            self._active.clear()
            self._waiting.clear()

    def _add_node(self) -> None:
        if self._upgrade.surge and self._twins:
            self.state.placer.open(self._twins.popleft())
        self.state.place_waiting()

    def _begin_nodes(self) -> None:
        begun = []
        while self._line and len(self._active) < self._upgrade.at_once:
            self.state.placer.close(node := self._line.popleft())
            self._active[node] = NodeDrain(node, self.state.now)
            begun.append(self._active[node])
        self.drains += begun
        for drain in begun:
            self._begin(drain)

    def _begin(self, drain: NodeDrain) -> None:
        drainer, replicas = self._drainer, list(self.state.on_node[drain.node])
        node, now = self._facts.nodes[drain.node], self._facts.now
        if obstacle := drainer.obstacle_on_node(node, (each.facts.pod for each in replicas)):
            drain.refused.append((None, obstacle))
        for each in replicas:
            pod = each.facts.pod
            obstacles = list(drainer.obstacles(pod, has_budget=bool(each.facts.budgets), now=now))
            drain.refused += [(each, obstacle) for obstacle in obstacles]
            drain.left |= {} if obstacles or drainer.leaves(pod) else {each: None}
        for each in list(drain.left):
            self._evict(each)
        if not drain.left:
            self._end(drain)

    def _end(self, drain: NodeDrain) -> None:
        def ended() -> None:
            del self._active[drain.node]
            drain.ended = self.state.now
            if self._upgrade.surge and not drain.refused:
                self.state.placer.present &= ~(1 << drain.node)
            self._add_node()
            if not self._drainer.is_autoscaler:  # An autoscaler lets the cluster settle first.
                self._begin_nodes()

        self.state.later(_NODE_SECONDS * self._slow, ended)

    def _evict(self, replica: Replica) -> None:
        facts = replica.facts
        if replica.node not in self._active or replica.leaving:
            return None
        is_running = facts.pod.active and facts.pod.status.phase != "Pending"
        budgets = facts.budgets if is_running else ()
        care = facts.care if self._cared_for and replica.ready else None
        if len(budgets) > 1:
            return None  # The API server refuses that for ever.
        if care and (facts.owner in self._replacing or self._is_replaced_first(replica, care)):
            if facts.owner in self._replacing:
                return self._waiting[facts.owner].append(replica)
            return self._replace_first(replica, care)
        if budgets and not self._budget_allows(budgets[0], replica):
            return self._waiting[budgets[0]].append(replica)
        if care and care.drain and not budgets and self._draining[facts.owner] >= facts.owner.cap:
            return self._waiting[facts.owner].append(replica)
        return self._remove(replica, care)

    def _budget_allows(self, number: int, replica: Replica) -> bool:
        budget, covered = self._facts.budgets[number], self.state.covered[number]
        if not replica.ready:
            is_whole = (
                can_count(budget, covered)
                and covered.healthy >= desired_healthy(budget, covered) > 0
            )
            if is_whole or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow":
                return True
        return spare(budget, covered) > 0

    def _is_replaced_first(self, replica: Replica, care: Care) -> bool:
        facts = replica.facts
        if not care.replaces or replica in self._not_replaced or facts.pinned:
            return False
        is_due = care.always or self.state.groups[facts.owner].serving == 1
        for number in facts.budgets:
            budget, covered = self._facts.budgets[number], self.state.covered[number]
            if (left := spare(budget, covered)) > 0:
                break
            is_whole = self._facts.covered[number].healthy <= covered.healthy
            opens = (
                left == 0
                and can_count(budget, covered)
                and budget.spec.max_unavailable not in (0, "0%")
            )
            if not (opens and self._drainer.tries_a_closed_budget(facts.pod)):
                return False
            is_due |= is_whole
        return is_due

    def _replace_first(self, replica: Replica, care: Care) -> None:
        def give_up() -> None:
            if self._replacing.get(owner) == waiting:
                del self._replacing[owner]
                self._not_replaced.add(replica)
                self.state.withdraw_replacement(replica)
                self._evict(replica)
                self._wake(owner)

        owner = replica.facts.owner
        waiting = self._replacing[owner] = (replica, self.state.groups[owner].serving + 1)
        self.state.replace(replica)
        # Only a replacement that cannot come in time runs into the deadline.
        new = replica.successor
        if not (new and new.node is not None) or self.state.seconds(owner.start) > care.deadline:
            self.state.later(care.deadline, give_up)
        else:
            self.state.later(self.state.seconds(owner.start) + 0.001, give_up)

    def _remove(self, replica: Replica, care: Care | None) -> None:
        def delete() -> None:
            self._draining[owner] -= 1
            drain.evicted.append(replica)
            if self.state.now > drain.began + self._drainer.patience_seconds:
                drain.late.append(replica)
            self.state.delete(replica)
            self._wake(owner)

        assert replica.node is not None
        owner, drain = replica.facts.owner, self._active[replica.node]
        self._draining[owner] += 1
        if not (care and care.drain):
            return delete()
        self.state.take_out(replica)
        seconds = self.state.seconds(care.drain) + self._slow * self._drainer.retry_seconds
        if self._drainer.patience_seconds < math.inf:
            seconds = min(
                seconds, max(0, drain.began + _AUTOSCALERS_DRAIN_SECONDS - self.state.now)
            )
        return self.state.later(seconds, delete)

    def _changed(self, replica: Replica) -> None:
        owner = replica.facts.owner
        old, wanted = self._replacing.get(owner, (None, 0))
        if old and self.state.groups[owner].serving >= wanted:
            del self._replacing[owner]
            self._remove(old, old.facts.care)
        self._wake(owner)
        for budget in replica.facts.budgets:
            self._wake(budget)
        drain = (
            self._active.get(replica.node) if replica.gone and replica.node is not None else None
        )
        if drain and replica in drain.left:
            del drain.left[replica]
            if not drain.left:
                self._end(drain)

    def _wake(self, key: Owner | int) -> None:
        """Have the evictions that were refused come again, each at the drainer's next try."""
        pause = self._drainer.retry_seconds
        for each in self._waiting.pop(key, ()):
            if each.node is not None and (drain := self._active.get(each.node)):
                to_next = pause - (self.state.now - drain.began) % pause
                self.state.later(pause + 1 if self._slow else to_next, partial(self._evict, each))
