"""Decides which waiting gangs ask an autoscaler for nodes, and for the room of which members.

An ask is stored on the group before anything is made for it. What exists is then made to match `Asks`,
so a new leader carries on, and removes whatever belongs to no ask.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import product

from msgspec.structs import replace

from podsteward.core.node import Node
from podsteward.core.pod import Pod, SpreadConstraint
from podsteward.core.selector import NodeSelector, NodeSelectorTerm, Requirement
from podsteward.core.text import counted
from podsteward.core.verdict import Notice
from podsteward.features.gang.rules.group.api import Wait
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.group.time_limit import ends_by
from podsteward.features.gang.rules.queue.ledger import LEFT_OVER, Holding, Ledger, Waiter
from podsteward.features.gang.rules.queue.starvation import StarvationReservations
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.affinity import hard_spreads, joined
from podsteward.scheduling.classes import Role, classify, count_domains
from podsteward.scheduling.demand import Member, members_of
from podsteward.scheduling.fit import Plan
from podsteward.scheduling.nodes import (
    HOSTNAME,
    NODE,
    Eligibility,
    NodeSet,
    first_of,
    numbers_in,
    union,
)
from podsteward.scheduling.pool import Pool, slots
from podsteward.scheduling.requests import Shape, Usage, total
from podsteward.scheduling.search import Search
from podsteward.scheduling.simulation import Simulation

MAX_ASKS, MAX_MEMBERS = 20, 1024  # Gangs that ask at once, and pods for each.
MAX_POD_SETS = 32  # Of one ProvisioningRequest.
ACCEPTED_WITHIN = timedelta(seconds=30)  # Three of cluster-autoscaler's rounds.
_SOON = timedelta(minutes=2)  # A new node would come no sooner.
_LONGEST_PAUSE_SECONDS = 4 * 3600


@dataclass(frozen=True, slots=True)
class Ask:
    """Ask is the room that one gang wants on new nodes."""

    decision: GroupDecision
    members: Sequence[Member]  # One pod each.
    old_nodes: Sequence[Node]  # Those that were there before, and that would suit a member.


@dataclass(slots=True)
class Asks:
    """Asks is all that should be asked for now."""

    wanted: list[Ask] = field(default_factory=list)
    # Some gang is moving into the room of placeholders, which a Pending one would take first.
    handing_over: bool = False
    displaced: set[str] = field(default_factory=set)  # The UIDs of placeholders in that gang's way.


class ScaleUps:
    """ScaleUps decides, for one pass, which of the gangs that it passes over ask for nodes."""

    def __init__(self, ledger: Ledger, settings: GangSettings, now: datetime) -> None:
        self._ledger, self._settings, self._now = ledger, settings, now
        self._autoscaling, self.asks = ledger.snapshot.autoscaling, Asks()
        self.kept = StarvationReservations(ledger.limits.tree.line)
        self._asking: dict[str, tuple[str, Usage]] = {}  # By the group's UID: its queue and need.
        # Room on old nodes, which serves only one gang.
        self._counted_on: dict[int, Usage] = defaultdict(Counter)

    def consider(self, waiter: Waiter, closed_to: Callable[[Waiter, Pool], NodeSet | None]) -> None:
        """Begin, follow or end the ask of a gang that cannot start now.

        `closed_to` gives a pool's nodes that are kept for others, or None if no node would help.
        """
        decision, record, ledger = waiter.decision, waiter.decision.record, self._ledger
        if not (self._autoscaling.ways and waiter.on_nodes) or record.victims:
            return
        if record.ask_at and self._now < record.ask_at:
            decision.wake_at = min(record.ask_at, decision.wake_at or record.ask_at)
            return
        if not record.asked and (len(self._asking) >= MAX_ASKS or self._others_ask >= MAX_ASKS):
            return
        if not (members := self._admissible(waiter)):
            return
        soon = ledger.without(self._ending)
        if (closed := closed_to(waiter, soon.pool)) is None:
            return
        # No other ask gets its objects during a handing over, so that too must end.
        has_time = record.asked and self._now < self._deadline(record.asked) + _SOON
        if has_time and self._has_come(waiter, closed):
            self._asking[waiter.gang.group.uid] = (waiter.queue, _usage(members))
        elif record.asked and self._is_in_vain(waiter.gang, record.asked):
            self._give_up(decision)
        elif (record.asked or not isinstance(ledger.fit_now(waiter, closed), Plan)) and (
            missing := self._missing(waiter, members, soon, closed)
        ):
            self._ask(waiter, missing, _usage(members))

    def note_admitted(self, waiter: Waiter) -> None:
        """Keep other gangs from counting on its room, which the ledger shows only in the next pass."""
        ledger = self._ledger
        if self._autoscaling.ways and isinstance(plan := ledger.fit_now(waiter), Plan):
            for node, usage in plan.taken(ledger.room.free).items():
                self._counted_on[node].update(usage)

    def settle(self, decision: GroupDecision) -> None:
        """End the ask of a gang that no longer waits for nodes, once the scheduler has tried its pods."""
        record, gang = decision.record, decision.gang
        if not record.asked or gang.group.uid in self._asking:
            return
        is_moving_in = gang.untried if record.phase == "Inqueue" else gang.untried_members
        if is_moving_in and self._now < self._deadline(record.asked):
            self.asks.handing_over = True
        else:
            decision.record = replace(record, asked=None, placeholders=False)

    @cached_property
    def _others_ask(self) -> int:
        return sum(bool(each.record and each.record.asked) for each in self._ledger.snapshot.gangs)

    def _deadline(self, asked: datetime) -> datetime:
        return asked + timedelta(seconds=self._settings.scale_up_seconds)

    def _admissible(self, waiter: Waiter) -> list[Member]:
        """List the members that the queue would admit, beside those for which others have asked."""
        limits, gang = self._ledger.limits, waiter.gang
        promised = limits.by_queue(self._asking.values())
        taken = {
            queue: Counter({k: -n for k, n in each.items()}) for queue, each in promised.items()
        }
        if waiter.further:
            members = list(members_of(waiter.further[:MAX_MEMBERS]))
            while members and limits.over_capability(waiter.queue, _usage(members), taken):
                members.pop()
            return members
        whole = waiter.demand.members or [Member(Pod(), *each) for each in gang.assumed.items()]
        if sum(each.count for each in whole) > MAX_MEMBERS:
            return []
        is_full = limits.over_capability(waiter.queue, waiter.demand.usage, taken)
        return [] if is_full else [Member(m.pod, m.shape) for m in whole for _ in range(m.count)]

    def _has_come(self, waiter: Waiter, closed: NodeSet) -> bool:
        """Return whether the gang fits but for placeholders: its own, or else those of later asks too."""
        ledger, placeholders = self._ledger, self._autoscaling.placeholders
        new = ledger.new_nodes(waiter)
        if not new or self.kept.wait(waiter.gang, waiter.demand.usage, new, needs_quota=False):
            return False
        later = [uid for uid in placeholders if uid not in self._asking]
        for groups in ([waiter.gang.group.uid], later):
            pods = [pod for uid in groups for pod in placeholders.get(uid, ())]
            cleared = ledger.without([]).removing(pods, map(self._claimed, (*groups, LEFT_OVER)))
            if ledger.fits_without(waiter, [], cleared.closing(closed)):
                self.asks.handing_over = True
                self.asks.displaced.update(pod.uid for pod in pods)
                self.kept.keep_nodes(waiter.gang, waiter.demand.usage, ledger.reach(waiter))
                waiter.decision.wait, waiter.decision.explain = _HAVE_COME, None
                return True
        return False

    def _claimed(self, group: str) -> dict[int, Usage]:
        numbers, claimed = self._ledger.room.eligibility.numbers, self._autoscaling.claimed
        return {numbers[name]: each for name, each in claimed.get(group, {}).items()}

    def _is_in_vain(self, gang: Gang, asked: datetime) -> bool:
        request = self._autoscaling.requests.get(gang.group.uid)
        has_failed = request is not None and request.reports("Failed", "CapacityRevoked")
        return has_failed or self._now >= self._deadline(asked)

    def _give_up(self, decision: GroupDecision) -> None:
        record, seconds = decision.record, self._settings.scale_up_seconds
        pause = min(seconds << min(record.asks, 12), max(_LONGEST_PAUSE_SECONDS, seconds))
        decision.wake_at = again = self._now + timedelta(seconds=pause)
        decision.record = replace(
            record, asked=None, placeholders=False, asks=record.asks + 1, ask_at=again
        )
        note = (
            "Not all its nodes came, so those that did are given back. See the autoscaler's limits"
        )
        decision.notice = Notice("NodesDidNotCome", note, warning=True)

    @cached_property
    def _ending(self) -> list[Holding]:
        """List what is about to give its room back."""
        found = []
        for each in self._ledger.holdings:
            end = ends_by(each.gang, self._now)
            if (each.decision and each.decision.record.rolling_back) or (
                end and end < self._now + _SOON
            ):
                found.append(each)
            else:
                found += [each.part(pod) for pod in each.pods if pod.terminating]
        return found

    def _missing(
        self, waiter: Waiter, members: Sequence[Member], soon: Simulation, closed: NodeSet
    ) -> list[Member]:
        """List the members for which the old nodes will have no room."""
        ledger, demand, asked = self._ledger, waiter.demand, waiter.decision.record.asked
        left = soon.pool.less(self._counted_on)
        pool, owed, _ = ledger.open_to(waiter.queue, demand.usage, left, asked=asked)
        new = ledger.newer_than(asked) if asked else 0
        old = pool.eligibility.every & ~(closed | new)
        classes = classify(members, pool, soon.neighbours, old, lenient=False)
        search = Search(classes, pool, soon.neighbours)
        places = [
            (Member(each.pods[n], each.role.shape), node) for each, n, node in search.greedy()
        ]
        missing = [member for member, node in places if node is None]
        placed = [(member, node) for member, node in places if node is not None]
        # That was one quick try, blind to guarantees and racks, so the whole fit has the last word.
        # It knows only the first of a running gang's further members.
        only_old = Simulation(pool, soon.surroundings, soon.removed).closing(closed | new)
        if not (missing and waiter.further) and ledger.fits_without(waiter, self._ending, only_old):
            return []
        taken = _usage([member for member, _ in placed])
        on_old = pool.eligibility.all & old
        is_owed = any(
            taken[name] and taken[name] > pool.free(name, on_old) - owed[name] for name in owed
        )
        # Placeholders obey these rules only among themselves, so they must stand for all members.
        is_tied = _are_tied(search.roles) or (demand.topology and demand.topology.required)
        if is_owed or is_tied or not missing:
            missing, placed = list(members), []
        for member, node in placed:
            self._counted_on[node].update(_usage([member]))
        return list(_spread_beside(missing, placed, pool.eligibility, old=~new))

    def _beside_their_pods(self, waiter: Waiter, members: Sequence[Member]) -> list[Member]:
        """Confine members to the domains of the pods that they must join. Empty if no new node would do."""
        neighbours, eligibility = self._ledger.neighbours, self._ledger.room.eligibility
        own, found = [each.pod for each in waiter.demand.members], []
        for member in members:
            pod = member.pod
            for term in (
                t for t in joined(pod) if not any(neighbours.selects(t, each) for each in own)
            ):
                near = neighbours.near(term)
                values = tuple(
                    v for v, nodes in eligibility.domains(term.key).items() if nodes & near
                )
                if not values or term.key == HOSTNAME:
                    return []
                there = NodeSelector((NodeSelectorTerm((Requirement(term.key, "In", values),)),))
                pod = replace(pod, spec=replace(pod.spec, confined=(*pod.spec.confined, there)))
            found.append(Member(pod, member.shape))
        return found

    def _closed_for_now(self, members: Sequence[Member]) -> NodeSet:
        """Return the nodes that would suit a member if they were Ready, uncordoned and untainted.

        A placeholder that took one as it came back would keep its own gang from that room.
        """
        empty = self._ledger.room.empty
        return union(
            1 << node
            for shape in {each.shape for each in members}
            for node in numbers_in(
                empty.eligibility.selected(shape.placement) & ~empty.eligible([shape])
            )
            if slots(shape, empty.room[node])
        )

    def _ask(self, waiter: Waiter, missing: Sequence[Member], usage: Usage) -> None:
        ledger, decision, uid = self._ledger, waiter.decision, waiter.gang.group.uid
        if not (missing := self._beside_their_pods(waiter, missing)):
            return
        self._asking[uid] = (waiter.queue, usage)
        ways, request = self._autoscaling.ways, self._autoscaling.requests.get(uid)
        asked = decision.record.asked or self._now
        decision.wake_at = self._deadline(asked)
        by_placeholders = decision.record.placeholders or ways[0] == "placeholders"
        by_placeholders |= bool(ways[1:]) and len({each.shape for each in missing}) > MAX_POD_SETS
        if (
            not (by_placeholders or (request and request.reports("Accepted", "Provisioned")))
            and ways[1:]
        ):
            by_placeholders = self._now >= asked + ACCEPTED_WITHIN  # Nobody may be reading it.
            decision.wake_at = decision.wake_at if by_placeholders else asked + ACCEPTED_WITHIN
        decision.record = replace(
            decision.record, asked=asked, placeholders=by_placeholders, ask_at=None
        )
        reach, new = ledger.reach(waiter), ledger.new_nodes(waiter)
        old = (reach | self._closed_for_now(missing)) & ~ledger.newer_than(asked)
        old_nodes = [ledger.room.eligibility.nodes[n] for n in numbers_in(old)]
        self.asks.wanted.append(Ask(decision, missing, old_nodes))
        if not by_placeholders:  # Those hold their room themselves.
            self.kept.keep_nodes(waiter.gang, waiter.demand.usage, new)
        # Until we have seen such a node, we take it that each pod needs one.
        like = ledger.room.empty.room[first_of(new or reach)] if reach else {}
        nodes = math.ceil(sum(1 / max(slots(each.shape, like), 1) for each in missing) - 1e-9)
        message = f"waiting for {counted(max(nodes - new.bit_count(), 1), 'node')}"
        decision.wait, decision.explain = Wait("WaitingForNodes", message), None


_HAVE_COME = Wait("WaitingForTurn", "its nodes have come, and are being cleared of placeholders")


def _are_tied(roles: Sequence[Role]) -> bool:
    """Return whether members must be together, or one's place matters beyond its own node."""
    keys = {spread.term.key for role in roles for spread in role.spreads}
    keys.update(key for one, other in product(roles, roles) for key in one.apart_from(other))
    together = any(one.ties or other.meets(one.join) for one, other in product(roles, roles))
    return together or bool(keys - {HOSTNAME, NODE})


def _spread_beside(
    missing: Sequence[Member],
    placed: Sequence[tuple[Member, int]],
    eligibility: Eligibility,
    *,
    old: NodeSet,
) -> Iterator[Member]:
    """Have the spreads of the missing members allow for the old nodes, and for those placed there.

    Placeholders keep off those nodes, and would else all take the first new zone or node. With a
    `minDomains` that is not reached, `maxSkew` is the most pods that one domain may have.
    """
    counts = Counter((member.shape, node) for member, node in placed)

    def adapted(spread: SpreadConstraint, shape: Shape) -> SpreadConstraint:
        key, most = spread.topology_key, len(missing)
        nodes = old & eligibility.selected(shape.placement) & eligibility.labelled(key)
        if nodes and key == HOSTNAME:
            least = min(counts[shape, node] for node in numbers_in(nodes))
            return replace(spread, max_skew=spread.max_skew + least, min_domains=most)
        domains = count_domains(key, nodes, eligibility, up_to=most)
        return replace(spread, min_domains=max(spread.min_domains, domains))

    for each in missing:
        spreads = tuple(adapted(one, each.shape) for one in hard_spreads(each.pod.spec))
        spec = replace(each.pod.spec, topology_spread_constraints=spreads)
        yield Member(replace(each.pod, spec=spec), each.shape)


def _usage(members: Sequence[Member]) -> Usage:
    return total(Counter(each.shape for each in members))
