"""One admission pass over every group."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.node import Node
from podsteward.core.objects import EPOCH
from podsteward.core.verdict import Notice
from podsteward.features.gang import keys
from podsteward.features.gang.rules.capacity import NodeCapacity
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.lifecycle import GroupDecision, advance, requeue, yield_quota
from podsteward.features.gang.rules.limits import Limits
from podsteward.features.gang.rules.min_member import Wait, too_few, unreachable
from podsteward.features.gang.rules.nodes import NodeSet
from podsteward.features.gang.rules.objects import Admission, Queue, ResourceQuota
from podsteward.features.gang.rules.shape import Shape, Usage, total
from podsteward.features.gang.rules.starvation import StarvationReservations, waiting_since
from podsteward.features.gang.settings import GangSettings

# The scheduler places pods its own way, so gangs that could take each other's nodes go one at a
# time. A gang's turn ends when the scheduler has tried its pods, or when its owner or the scheduler
# has let this long go by. It keeps its reservation either way.
TO_CREATE, TO_SCHEDULE = timedelta(seconds=10), timedelta(seconds=60)
WAITING_FOR_TURN = Wait("WaitingForTurn", "fits, and waits until the gang before it is placed")

_MALFORMED = (ValueError, ArithmeticError)  # A quantity or a time that is out of all range.


@dataclass(frozen=True, slots=True)
class Snapshot:
    gangs: Sequence[Gang]
    nodes: Sequence[Node] = ()
    used: Mapping[str, Usage] = field(default_factory=dict)  # By node: every unfinished pod on it.
    passing: Mapping[str, Usage] = field(default_factory=dict)  # The part of gangs that will end.
    queues: Sequence[Queue] = ()
    quotas: Sequence[ResourceQuota] = ()
    priorities: Mapping[str, int] = field(default_factory=dict)
    volcano_runs: bool = False
    unwritable: Container[tuple[str, str]] = ()  # Groups whose last write the API server refused.
    failing: Container[tuple[str, str]] = ()  # Those, and the ones that are due another try.


@dataclass(frozen=True, slots=True)
class Outcome:
    decisions: list[GroupDecision]  # There is none for a group that another writer admitted.
    allocated: Mapping[str, Usage]  # By queue.


def admission_pass(snapshot: Snapshot, settings: GangSettings, *, now: datetime) -> Outcome:
    return _Pass(snapshot, settings, now).run()


class _Pass:
    def __init__(self, snapshot: Snapshot, settings: GangSettings, now: datetime) -> None:
        self._snapshot, self._settings, self._now = snapshot, settings, now
        self._room = NodeCapacity(snapshot.nodes, snapshot.used, snapshot.passing)
        self._limits = Limits(snapshot.queues, snapshot.quotas)
        self._lasting = Limits(snapshot.queues, ())  # Charged only with gangs that are services.
        self._lasting_promises: Usage = Counter()
        # Others' pods, by namespace.
        self._ending: dict[str, Counter[Shape]] = defaultdict(Counter)
        self._placing: NodeSet = 0  # Where the gangs whose turn it is may land.
        self._starving_first = StarvationReservations()

    def run(self) -> Outcome:
        decisions = []
        for gang in sorted(self._snapshot.gangs, key=_claim_on_room):
            record = gang.group.admission
            try:
                decision = advance(gang, record, self._settings, now=self._now) if record else None
                decision = self._charge(gang, decision)
            except _MALFORMED as error:
                decision = GroupDecision(gang, record, _malformed(error)) if record else None
            if decision:
                decisions.append(decision)
        line = [each for each in decisions if each.record.phase == "Pending" and each.wait is None]
        for decision in sorted(line, key=self._rank):
            try:
                decision.wait = self._consider(decision)
            except _MALFORMED as error:
                decision.wait = _malformed(error)
        return Outcome(decisions, self._limits.allocated)

    def _checks_nodes(self, gang: Gang) -> bool:
        queue = self._limits.queues.get(gang.group.queue)
        return queue is None or queue.checks_nodes

    def _no_scheduler(self, gang: Gang) -> bool:
        only_volcano = self._settings.scheduler_names == (keys.VOLCANO,)
        return (only_volcano or keys.VOLCANO in gang.schedulers) and not self._snapshot.volcano_runs

    def _charge(self, gang: Gang, decision: GroupDecision | None) -> GroupDecision | None:
        """Count what a gang holds, and reserve room for its members that are on their way."""
        group, stored = gang.group, gang.group.admission
        # Room is given back only once the stored record says so: this pass's write may be lost.
        phases = {each.phase for each in (stored, decision.record if decision else None) if each}
        admitted = bool(phases & {"Inqueue", "Running"}) if stored else not gang.group.completed
        placing = "Inqueue" in phases
        coming, uncreated = Counter[Shape](), Counter[Shape]()
        if admitted and not self._no_scheduler(gang):
            uncreated = gang.uncreated + gang.assumed if placing else gang.uncreated
            coming = gang.unplaced + uncreated + gang.scheduling
            coming += Counter() if placing else gang.surplus
        elif stored and stored.rolling_back and not stored.refusing:
            coming = gang.unplaced
        elif not gang.bound:
            return decision

        usage = total(gang.bound + coming)
        # A driver's workers, say: the group has asked for their room before they exist.
        unused = (
            Counter(gang.floor) - usage if admitted and (coming or gang.bound) else Counter[str]()
        )
        self._limits.charge(group.queue, usage + unused, group.namespace, uncreated)
        if gang.is_long_running:
            self._lasting.charge(group.queue, usage + unused, group.namespace, {})
            self._lasting_promises.update(unused if self._checks_nodes(gang) else ())
        elif admitted:
            self._ending[group.namespace].update(gang.bound + coming)
        if self._checks_nodes(gang):
            self._room.promised.update(unused)
        fits = not coming or self._room.reserve(coming).complete or not self._checks_nodes(gang)
        if decision is None or decision.record.phase != "Inqueue":
            return decision
        return self._take_turn(decision, self._room.unbound.candidates(*coming), fits=fits)

    def _take_turn(self, decision: GroupDecision, lands: NodeSet, *, fits: bool) -> GroupDecision:
        gang = decision.gang
        if gang.group.key in self._snapshot.unwritable:  # It keeps its room, and loses its turn.
            return decision
        if not decision.record.released and len(gang.core) == gang.required:
            if not fits:  # It was sized from templates, and the pods may differ.
                return requeue(gang, decision.record, "its pods need more room than was reserved")
            if not lands & self._placing:
                decision.record = replace(decision.record, released=self._now)
        record = decision.record
        ends = (
            record.released + TO_SCHEDULE
            if record.released
            else (record.admitted or EPOCH) + TO_CREATE
        )
        if decision.release or (self._now < ends and (gang.untried or not record.released)):
            self._placing |= lands
        if self._now < ends:
            decision.wake_at = min(ends, decision.wake_at or ends)
        return decision

    def _rank(self, decision: GroupDecision) -> tuple[bool, int, int, datetime, str, str]:
        group = decision.gang.group
        queue = self._limits.queues.get(group.queue)
        specs = [pod.spec for pod in decision.gang.core]
        specs += [owner.workload.spec.template.spec for owner in decision.gang.owners]
        classes = self._snapshot.priorities
        own = (classes.get(spec.priority_class_name, spec.priority) for spec in specs)
        priority = classes.get(group.spec.priority_class_name, max(own, default=0))
        # Each try at a failing group can take seconds, so several could keep a sound one out.
        failing = group.key in self._snapshot.failing
        return (
            failing,
            -(queue.spec.priority if queue else 0),
            -priority,
            group.created,
            *group.key,
        )

    def _starving(self, decision: GroupDecision) -> bool:
        waited = self._now - waiting_since(decision.gang, decision.record)
        return waited.total_seconds() >= self._settings.starvation_seconds

    def _consider(self, decision: GroupDecision) -> Wait | None:
        """Admit the gang, or say what it waits for."""
        gang, group = decision.gang, decision.gang.group
        if group.key in self._snapshot.unwritable:
            return Wait("Unwritable", "our writes to this group fail; see its Events", True)
        if self._no_scheduler(gang):
            message = "its pods ask for the scheduler volcano, and none runs; drop schedulerName"
            return Wait("NoScheduler", message, needs_a_person=True)
        # Where pods are refused, waiting for them to exist would be a deadlock.
        refused = (
            self._settings.hold != "gate"
            or decision.record.refusing
            or keys.VOLCANO in gang.schedulers
        )
        uncreated = gang.uncreated + gang.assumed if refused else Counter[Shape]()
        shapes = gang.unplaced + uncreated
        floor = Counter(gang.floor) - total(gang.bound)
        usage = total(shapes) | floor
        if wait := unreachable(gang) or self._limits.queue_refusal(group.queue, usage):
            return wait
        if wait := self._limits.quota_shortage(group.namespace, uncreated or gang.uncreated):
            if not refused:
                yield_quota(decision, now=self._now)
            elif self._starving(decision) and not self._limits.quota_shortage(
                group.namespace, uncreated, without=self._ending[group.namespace]
            ):
                self._starving_first.namespaces.setdefault(group.namespace, gang)
            return wait
        if len(gang.core) + uncreated.total() < gang.required:
            return too_few(gang)
        if wait := self._contend(decision, shapes, floor, usage):
            return wait

        released = self._now if len(gang.core) == gang.required else None
        decision.record = Admission(
            group.uid, "Inqueue", decision.record.attempt + 1, self._now, released
        )
        decision.notice = Notice("Admitted", f"All {group.min_member} members fit")
        self._limits.charge(group.queue, usage, group.namespace, uncreated)
        self._placing |= self._room.free.candidates(*shapes)
        if self._checks_nodes(gang):
            self._room.promised.update(floor - total(shapes))
        return None

    def _contend(
        self, decision: GroupDecision, shapes: Counter[Shape], floor: Usage, usage: Usage
    ) -> Wait | None:
        """Make the checks in which one gang's gain is another's loss."""
        gang, queue, room = decision.gang, decision.gang.group.queue, self._room
        on_nodes = self._checks_nodes(gang)
        short = room.free.shortage(shapes, floor, room.promised) if on_nodes else None
        if short and (never := room.empty.shortage(shapes, floor, {})):
            return Wait("NeverFits", never.describe("in the whole cluster"), needs_a_person=True)
        full = self._limits.queue_shortage(queue, usage)
        lands = room.free.candidates(*shapes) if on_nodes else 0
        wait = Wait("NotEnoughResources", short.describe("free")) if short else full
        wait = wait or self._starving_first.wait(
            gang, usage, lands, needs_quota=len(gang.core) < gang.required
        )
        if wait is None:
            return WAITING_FOR_TURN if lands & self._placing else None
        # Holding others back helps only if all that is in the way will end.
        if (
            self._starving(decision)
            and not (short and room.eventually.shortage(shapes, floor, self._lasting_promises))
            and not self._lasting.queue_shortage(queue, usage)
        ):
            if short:
                self._starving_first.keep_nodes(
                    gang, short.resources, room.eventually.candidates(*shapes)
                )
            if full:
                self._starving_first.queues.setdefault(queue, gang)
        return wait


def _claim_on_room(gang: Gang) -> tuple[bool, datetime]:
    """Return the key by which gangs reserve their room.

    Pods that the scheduler has already cannot be called back, so they reserve first.
    """
    record = gang.group.admission
    if record is None or record.phase != "Inqueue":
        return (False, EPOCH)
    return (record.released is None, record.admitted or EPOCH)


def _malformed(error: Exception) -> Wait:
    places = f"spec.minResources, the members' resources and the annotation {keys.ADMISSION}"
    return Wait("Malformed", f"{error}; check {places}", needs_a_person=True)
