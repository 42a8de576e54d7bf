"""Gang's part in `queues`, and in `explain` for a Queue. It runs the admitter's rules on a listing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime

from podsteward.core.pod import Pod
from podsteward.core.quantity import spell_roughly
from podsteward.core.settings import Unenforced
from podsteward.core.status import FeatureStatus
from podsteward.features.gang import keys
from podsteward.features.gang.controller.accounts import DayRecord, days_in, spans_in
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.controller.snapshot import Snapshots
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.api import PodGroup, Start, Wait
from podsteward.features.gang.rules.group.gang import gang_name
from podsteward.features.gang.rules.group.status import asked_ago
from podsteward.features.gang.rules.group.time_limit import ends_by
from podsteward.features.gang.rules.queue.cycle import AdmissionPass
from podsteward.features.gang.rules.queue.estimates import (
    Allotment,
    Place,
    allotments,
    held_outside,
    places,
)
from podsteward.features.gang.rules.queue.starvation import waiting_since
from podsteward.features.gang.rules.queue.usage import (
    Day,
    Numbers,
    added_up,
    carried_on,
    date_of,
    latest,
)
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.tenants import Tenants
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.resources import CONFIG_MAPS, NODES, PODS
from podsteward.runtime.feature import Context
from podsteward.runtime.workloads import Workloads


@dataclass(frozen=True, slots=True)
class WaitingGang:
    namespace: str
    name: str  # Its workload's, as KIND/NAME.
    group: str
    queue: str
    place: int | None  # None if it waits for something else than room.
    wait: Wait
    since: datetime
    start: Start


@dataclass(frozen=True, slots=True)
class Slot:
    """Slot is a gang's time on one node, in the plan."""

    node: str
    gang: str
    since: datetime | None  # None if it runs,
    until: datetime | None  # and if it has no limit.


@dataclass(frozen=True, slots=True)
class QueueReport:
    queues: dict[str, tuple[str, ...]]  # Each before its children, and with those above it.
    allotments: list[Allotment]
    line: list[WaitingGang]
    volcano_runs: bool
    faults: dict[str, str]  # By queue: why it admits nobody.
    outside: dict[str, int]  # What pods in no queue hold, of the resources that queues share.
    plan: list[Slot]


class QueueReader:
    """QueueReader asks for the stores that the admitter has, and reports once they are filled."""

    def __init__(self, context: Context[GangSettings]) -> None:
        self._context, cluster = context, context.cluster
        self._pods = cluster.store(PODS, Pod)
        self._groups = cluster.store(POD_GROUPS, PodGroup, optional=True)
        self._workloads, self._capacity = Workloads(cluster), Capacity.of(cluster)
        self._tenants = Tenants(context.settings, cluster)
        self._records = cluster.store(
            CONFIG_MAPS, DayRecord, namespace=context.home, labels=keys.USAGE
        )
        self._volcano = VolcanoDetector(context.settings, cluster)

    def _index(self) -> GangIndex:
        settings = self._context.settings
        exempt = Unenforced(settings, self._context.exempt)
        followed = self._tenants.follow(self._pods, self._groups, self._workloads)
        index = GangIndex(settings, *followed, self._capacity, exempt)
        list(index.nodes.show())
        list(index.refresh())  # First, as its gangs say in which measures to count devices.
        return index

    def _days(self, index: GangIndex, now: datetime) -> list[Day]:
        """Return the record of use, with what the controller has yet to add."""
        days, half_life = days_in(self._records), self._context.settings.usage_half_life_seconds
        later = carried_on(latest(days, now=now), spans_in(index), half_life, now=now)
        return list({date_of(day): day for day in (*days, *later)}.values())

    def usage(self, first: date, last: date, now: datetime) -> Numbers:
        """Return the use on these days and between them, by QUEUE/NAMESPACE."""
        days = self._days(self._index(), now)
        return added_up(day for day in days if f"{first}" <= date_of(day) <= f"{last}")

    def report(self, now: datetime) -> QueueReport:
        settings, volcano_runs, index = (
            self._context.settings,
            self._volcano.volcano_runs,
            self._index(),
        )
        list(index.nodes.refresh())
        past = next((day.average for day in self._days(index, now)[-1:]), {})
        snapshot = Snapshots(index, self._capacity).take(volcano_runs=volcano_runs, past_use=past)
        list((work := AdmissionPass(snapshot, settings, now, acts=False)).steps())
        list(work.estimate())
        waits = {each.gang.group.uid: each.explained() for each in work.outcome.decisions}
        line = [
            self._waiting(place, waits[place.decision.gang.group.uid], now)
            for place in places(work.outcome)
        ]
        shares = allotments(work.ledger)
        tree = work.ledger.limits.tree
        known = {queue.name for queue in self._capacity.queues} | {each.queue for each in shares}
        names = [name for name in (*tree.walk(), *sorted(tree.faults)) if name in known]
        refusals = {name: work.ledger.limits.queue_refusal(name, Counter()) for name in names}
        faults = {name: wait.message for name, wait in refusals.items() if wait}
        held = held_outside(work.ledger)
        outside = {each.resource: held[each.resource] for each in shares if held[each.resource]}
        above = {name: tree.line(name)[1:] for name in names}
        return QueueReport(
            above, shares, line, volcano_runs, faults, outside, list(_plan(work, now))
        )

    def _waiting(self, place: Place, seen: Wait | None, now: datetime) -> WaitingGang:
        gang, cluster = place.decision.gang, self._context.cluster
        wait, stated = seen or Wait("", "the admitter"), gang.group.unschedulable
        # Our own numbers are fresher. But the admitter may know more, and it is what decides.
        sees_all = cluster.may_list(PODS) and cluster.may_list(NODES)
        if stated and not (sees_all and stated.reason == wait.reason):
            wait = Wait(stated.reason, stated.message + asked_ago(gang.group, now))
        since = min(waiting_since(gang, place.decision.record), now)
        namespace, group = gang.key
        name, queue = gang_name(gang), gang.queue
        return WaitingGang(
            namespace,
            name,
            group,
            queue,
            place.number,
            wait,
            since,
            place.decision.start or Start(),
        )

    def explain(self, queue: str, now: datetime) -> list[FeatureStatus]:
        report = self.report(now)
        fault = report.faults.get(queue)
        found = [FeatureStatus("gang", "AdmitsNobody", fault)] if fault else []
        found += [_of_share(each) for each in report.allotments if each.queue == queue]
        found += [_of_gang(each) for each in report.line if each.queue == queue]
        idle = FeatureStatus("gang", "Idle", "no gang runs or waits in it")
        return found or ([idle] if queue in (*report.queues, "default") else [])


def _plan(work: AdmissionPass, now: datetime) -> Iterator[Slot]:
    nodes = work.ledger.room.eligibility.nodes
    for gang in (each.gang for each in work.ledger.holdings):
        name = f"{gang.group.namespace}/{gang_name(gang)}"
        for node in {pod.spec.node_name for pod in gang.on_nodes}:
            yield Slot(node, name, None, ends_by(gang, now))
    for waiter, booking, ends in work.backfill.planned:
        name = f"{waiter.gang.group.namespace}/{gang_name(waiter.gang)}"
        since = datetime.fromtimestamp(booking.at, UTC)
        yield from (Slot(nodes[number].name, name, since, ends) for number in booking.taken)


def _of_share(each: Allotment) -> FeatureStatus:
    use, share, whole, borrowed = (
        spell_roughly(each.resource, n) for n in (each.use, each.share, each.whole, each.borrowed)
    )
    summary = f"it uses {use} {each.resource}; its share is {share} of {whole}"
    if each.borrowed:
        return FeatureStatus("gang", "Borrowing", f"{summary}, so it borrows {borrowed}")
    return FeatureStatus("gang", "WithinShare", summary)


def _of_gang(each: WaitingGang) -> FeatureStatus:
    summary = f"{each.name} in {each.namespace} is "
    summary += f"number {each.place} in line" if each.place else "not in line"
    summary += f", and its start is {each.start}" if str(each.start) else ""
    waits, reason = (each.wait.message,), each.wait.reason
    return FeatureStatus("gang", "Pending", summary, waits, each.since, reason=reason)
