"""Gang's part in `queues`, and in `explain` for a Queue. It runs the admitter's rules on a listing."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.quantity import spell_roughly
from podsteward.core.settings import Unenforced
from podsteward.core.status import FeatureStatus
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.gang_index import GangIndex
from podsteward.features.gang.rules.admit import AdmissionPass
from podsteward.features.gang.rules.min_member import Wait
from podsteward.features.gang.rules.naming import gang_name
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.rules.standings import Allotment, Place, allotments, places
from podsteward.features.gang.rules.starvation import waiting_since
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.snapshots import Capacity, Snapshots
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.resources import NODES, PODS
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
    starts_by: datetime | None


@dataclass(frozen=True, slots=True)
class QueueReport:
    queues: list[str]
    allotments: list[Allotment]
    line: list[WaitingGang]
    volcano_runs: bool
    faults: dict[str, str]  # By queue: why it admits nobody.


class QueueReader:
    """QueueReader asks for the stores that the admitter has, and reports once they are filled."""

    def __init__(self, context: Context[GangSettings]) -> None:
        self._context, cluster = context, context.cluster
        self._pods = cluster.store(PODS, Pod)
        self._groups = cluster.store(POD_GROUPS, PodGroup, optional=True)
        self._workloads, self._capacity = Workloads(cluster), Capacity.of(cluster)
        self._volcano = VolcanoDetector(context.settings, cluster)

    def report(self, now: datetime) -> QueueReport:
        settings, volcano_runs = self._context.settings, self._volcano.volcano_runs
        exempt = Unenforced(settings, self._context.exempt)
        index = GangIndex(settings, self._pods, self._groups, self._workloads, exempt)
        list(index.nodes.refresh())
        snapshot = Snapshots(index, self._capacity).take(volcano_runs=volcano_runs)
        list((work := AdmissionPass(snapshot, settings, now, acts=False)).steps())
        waits = {each.gang.group.uid: each.explained() for each in work.outcome.decisions}
        line = [
            self._waiting(place, waits[place.decision.gang.group.uid], now)
            for place in places(work.outcome, now=now)
        ]
        shares = allotments(work.ledger)
        names = {queue.name for queue in self._capacity.queues} | {each.queue for each in shares}
        refusals = {name: work.ledger.limits.queue_refusal(name, Counter()) for name in names}
        faults = {name: wait.message for name, wait in refusals.items() if wait}
        return QueueReport(sorted(names), shares, line, volcano_runs, faults)

    def _waiting(self, place: Place, seen: Wait | None, now: datetime) -> WaitingGang:
        gang, cluster = place.decision.gang, self._context.cluster
        wait, stated = seen or Wait("", "the admitter"), gang.group.unschedulable
        # Our own numbers are fresher. But the admitter may know more, and it is what decides.
        sees_all = cluster.may_list(PODS) and cluster.may_list(NODES)
        if stated and not (sees_all and stated.reason == wait.reason):
            wait = Wait(stated.reason, stated.message)
        since = min(waiting_since(gang, place.decision.record), now)
        namespace, group = gang.key
        name, queue = gang_name(gang), gang.queue
        return WaitingGang(
            namespace, name, group, queue, place.number, wait, since, place.starts_by
        )

    def explain(self, queue: str, now: datetime) -> list[FeatureStatus]:
        report = self.report(now)
        fault = report.faults.get(queue)
        found = [FeatureStatus("gang", "AdmitsNobody", fault)] if fault else []
        found += [_of_share(each) for each in report.allotments if each.queue == queue]
        found += [_of_gang(each) for each in report.line if each.queue == queue]
        idle = FeatureStatus("gang", "Idle", "no gang runs or waits in it")
        return found or ([idle] if queue in (*report.queues, "default") else [])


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
    summary += f", and should start by {timestamp(each.starts_by)}" if each.starts_by else ""
    waits, reason = (each.wait.message,), each.wait.reason
    return FeatureStatus("gang", "Pending", summary, waits, each.since, reason=reason)
