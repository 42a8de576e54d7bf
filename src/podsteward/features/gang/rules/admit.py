"""One admission pass over every group."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from podsteward.core.node import Node
from podsteward.core.objects import EPOCH
from podsteward.core.quantity import BadQuantity, amounts
from podsteward.core.verdict import Notice
from podsteward.features.gang import keys
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.lifecycle import Ruling, advance, back_in_line
from podsteward.features.gang.rules.limits import Limits
from podsteward.features.gang.rules.muster import Wait, too_few, unreachable
from podsteward.features.gang.rules.nodes import Eligibility, NodeSet, Pool
from podsteward.features.gang.rules.objects import Admission, Queue, ResourceQuota
from podsteward.features.gang.rules.shape import Shape, Usage, total
from podsteward.features.gang.settings import GangSettings

# The scheduler places pods its own way, so gangs that could take each other's nodes go one at a
# time. A gang's turn ends when the scheduler has tried its pods, or when they have not even been
# created after this long. It keeps its reservation either way.
TURN = timedelta(seconds=10)
WAITING_FOR_TURN = Wait("WaitingForTurn", "fits, and waits until the gang before it is placed")


@dataclass(frozen=True, slots=True)
class Snapshot:
    gangs: Sequence[Gang]
    nodes: Sequence[Node] = ()
    used: Mapping[str, Usage] = field(default_factory=dict)  # By node: every unfinished pod on it.
    used_by_gangs: Mapping[str, Usage] = field(default_factory=dict)
    queues: Sequence[Queue] = ()
    quotas: Sequence[ResourceQuota] = ()
    priorities: Mapping[str, int] = field(default_factory=dict)
    volcano_runs: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    rulings: list[Ruling]  # There is none for a group that another writer admitted.
    allocated: Mapping[str, Usage]  # By queue.


def admission_pass(snapshot: Snapshot, settings: GangSettings, *, now: datetime) -> Outcome:
    return _Pass(snapshot, settings, now).run()


class _Pass:
    def __init__(self, snapshot: Snapshot, settings: GangSettings, now: datetime) -> None:
        self._snapshot, self._settings, self._now = snapshot, settings, now
        self._nodes = [n for n in snapshot.nodes if n.ready and not n.spec.unschedulable]
        self._limits = Limits(snapshot.queues, snapshot.quotas)
        self._reserved: dict[int, Usage] = defaultdict(Counter)
        self._placing: NodeSet = 0  # Where the gangs whose turn it is may land.
        # Nodes and queues that are kept for a gang that has waited too long.
        self._kept_nodes: NodeSet = 0
        self._kept_queues: set[str] = set()

    def run(self) -> Outcome:
        rulings = []
        for gang in sorted(self._snapshot.gangs, key=_claim_on_room):
            record = gang.group.admission
            try:
                ruling = advance(gang, record, self._settings, now=self._now) if record else None
                ruling = self._account(gang, ruling)
            except BadQuantity as error:
                ruling = Ruling(gang, record, _malformed(error)) if record else None
            if ruling:
                rulings.append(ruling)
        line = [each for each in rulings if each.record.phase == "Pending" and each.wait is None]
        for ruling in sorted(line, key=self._rank):
            try:
                ruling.wait = self._consider(ruling)
            except BadQuantity as error:
                ruling.wait = _malformed(error)
        return Outcome(rulings, self._limits.allocated)

    @cached_property
    def _eligibility(self) -> Eligibility:
        return Eligibility(self._nodes)

    @cached_property
    def _allocatable(self) -> list[dict[str, int]]:
        return [amounts(node.status.allocatable) for node in self._nodes]

    def _pool(self, *, freed: Mapping[str, Usage]) -> Pool:
        none: Usage = Counter()
        room = []
        for node, has in zip(self._nodes, self._allocatable, strict=True):
            used, back = self._snapshot.used.get(node.name, none), freed.get(node.name, none)
            room.append(
                {name: n - used.get(name, 0) + back.get(name, 0) for name, n in has.items()}
            )
        return Pool(self._eligibility, room)

    @cached_property
    def _unbound(self) -> Pool:
        return self._pool(freed={})

    @cached_property
    def _free(self) -> Pool:
        """It stays true for the whole pass, as an admission closes every node that it could touch."""
        return self._unbound.less(self._reserved)

    @cached_property
    def _without_gangs(self) -> Pool:
        return self._pool(freed=self._snapshot.used_by_gangs)

    @cached_property
    def _empty(self) -> Pool:
        return Pool(self._eligibility, self._allocatable)

    def _checks_nodes(self, gang: Gang) -> bool:
        queue = self._limits.queues.get(gang.group.queue)
        return queue is None or queue.checks_nodes

    def _no_scheduler(self, gang: Gang) -> bool:
        schedulers = gang.schedulers or set(self._settings.scheduler_names)
        return schedulers == {keys.VOLCANO} and not self._snapshot.volcano_runs

    def _account(self, gang: Gang, ruling: Ruling | None) -> Ruling | None:
        """Count what a gang holds, and reserve room for its members that are on their way."""
        group = gang.group
        admitted = ruling is None or ruling.record.phase in ("Inqueue", "Running")
        if not admitted or self._no_scheduler(gang):
            if gang.bound:
                self._limits.charge(group.queue, total(gang.bound), group.namespace, {})
            return ruling
        placing = ruling is not None and ruling.record.phase == "Inqueue"
        unborn = gang.unborn + gang.imagined if placing else gang.unborn
        coming = gang.unplaced + unborn + gang.scheduling
        if ruling and not placing:  # These are about to be released.
            coming += gang.surplus
        packing = self._unbound.pack(coming, self._reserved) if coming else None
        lands = self._unbound.candidates(*coming) if placing else 0
        if ruling and placing and not ruling.record.released and len(gang.core) == gang.required:
            # It was sized from templates. Now the pods exist, and they may differ.
            if packing and not packing.complete and self._checks_nodes(gang):
                return back_in_line(
                    gang, ruling.record, "its pods need more room than was reserved"
                )
            if not lands & self._placing:
                ruling.record = replace(ruling.record, released=self._now)
        usage = total(gang.bound + coming)
        if placing:
            usage |= Counter(gang.floor)
        self._limits.charge(group.queue, usage, group.namespace, unborn)
        for node, taken in packing.taken.items() if packing else ():
            self._reserved[node].update(taken)
        if ruling and placing and self._has_turn(ruling):
            self._placing |= lands
        return ruling

    def _has_turn(self, ruling: Ruling) -> bool:
        if ruling.record.released:
            return ruling.wait is None and ruling.gang.untried
        ends = (ruling.record.admitted or self._now) + TURN
        if self._now < ends:
            ruling.wake_at = min(ends, ruling.wake_at or ends)
        return self._now < ends

    def _rank(self, ruling: Ruling) -> tuple[int, int, datetime, str, str]:
        group = ruling.gang.group
        queue = self._limits.queues.get(group.queue)
        specs = [pod.spec for pod in ruling.gang.core]
        specs += [owner.workload.spec.template.spec for owner in ruling.gang.owners]
        classes = self._snapshot.priorities
        own = (classes.get(spec.priority_class_name, spec.priority) for spec in specs)
        priority = classes.get(group.spec.priority_class_name, max(own, default=0))
        return (-(queue.spec.priority if queue else 0), -priority, group.created, *group.key)

    def _consider(self, ruling: Ruling) -> Wait | None:
        """Admit the gang, or say what it waits for."""
        gang, group = ruling.gang, ruling.gang.group
        if self._no_scheduler(gang):
            message = "its pods ask for the scheduler volcano, and none runs; drop schedulerName"
            return Wait("NoScheduler", message, needs_a_person=True)
        # Where pods are refused, waiting for them to exist would be a deadlock.
        refused = self._settings.hold != "gate" or keys.VOLCANO in gang.schedulers
        unborn = gang.unborn + gang.imagined if refused else Counter[Shape]()
        shapes = gang.unplaced + unborn
        usage = total(shapes) | (Counter(gang.floor) - total(gang.bound))
        wait = (
            unreachable(gang)
            or self._limits.queue_refusal(group.queue, usage)
            or self._limits.quota_shortage(group.namespace, unborn or gang.unborn)
        )
        if wait or len(gang.core) + unborn.total() < gang.required:
            return wait or too_few(gang)
        if wait := self._contend(ruling, shapes, usage):
            return wait

        complete = len(gang.core) == gang.required
        ruling.record = Admission(
            group.uid,
            "Inqueue",
            ruling.record.attempt + 1,
            self._now,
            self._now if complete else None,
        )
        ruling.notice = Notice("Admitted", f"All {group.min_member} members fit")
        self._limits.charge(group.queue, usage, group.namespace, unborn)
        self._placing |= self._free.candidates(*shapes)
        return None

    def _contend(self, ruling: Ruling, shapes: Counter[Shape], usage: Usage) -> Wait | None:
        """The checks in which one gang's gain is another's loss."""
        gang, queue = ruling.gang, ruling.gang.group.queue
        floor = Counter(gang.floor) - total(gang.bound)
        on_nodes = self._checks_nodes(gang)
        short = self._free.shortage(shapes, floor, word="free") if on_nodes else None
        if short and (never := self._empty.shortage(shapes, floor, word="in the whole cluster")):
            return Wait("NeverFits", never, needs_a_person=True)
        full = self._limits.queue_shortage(queue, usage)
        wait = Wait("NotEnoughResources", short) if short else full
        candidates = self._free.candidates(*shapes) if on_nodes else 0
        if wait is None and (candidates & self._kept_nodes or queue in self._kept_queues):
            wait = Wait(
                "KeptForAnother", "fits, but the room is kept for a gang that has waited too long"
            )
        if wait is None and candidates & self._placing:
            wait = WAITING_FOR_TURN
        if wait is None:
            return None

        since = max(gang.group.created, ruling.record.retry_at or gang.group.created)
        starving = self._now - since >= timedelta(seconds=self._settings.starvation_seconds)
        # Holding others back helps only if it is gangs that stand in the way.
        if starving and not (short and self._without_gangs.shortage(shapes, floor, word="")):
            self._kept_nodes |= (
                self._free.eligible(shapes) if on_nodes and (short or not full) else 0
            )
            if full or self._limits.queues[queue].spec.capability:
                self._kept_queues.add(queue)
        return wait


def _claim_on_room(gang: Gang) -> tuple[bool, datetime]:
    """Pods that the scheduler has already cannot be called back, so they reserve first."""
    record = gang.group.admission
    if record is None or record.phase != "Inqueue":
        return (False, EPOCH)
    return (record.released is None, record.admitted or EPOCH)


def _malformed(error: BadQuantity) -> Wait:
    return Wait("Malformed", f"spec.minResources: {error}", needs_a_person=True)
