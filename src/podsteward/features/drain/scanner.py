"""Drain's part in `scan`."""

from collections.abc import Iterable, Sequence

from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector, SelectorIndex
from podsteward.core.settings import Unenforced
from podsteward.core.storage import VolumeClaim
from podsteward.features.drain.declarations import UNMATCHED
from podsteward.features.drain.rules.budget import replacement
from podsteward.features.drain.rules.budget.counts import BudgetCounts, label_sets
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.rules.risks import Service, Surroundings, exposures
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.resources import (
    DISRUPTION_BUDGETS,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    SERVICES,
    Resource,
)
from podsteward.runtime.feature import Context, Scanner
from podsteward.workloads.budgets import DisruptionBudget
from podsteward.workloads.kinds import REPLICA_SET
from podsteward.workloads.risks import Exposure, Scanned


class DrainScanner(Scanner):
    """DrainScanner finds the workloads that lose requests, or that a node drain stops or waits for."""

    def __init__(self, context: Context[DrainSettings]) -> None:
        self._settings, self._cluster = context.settings, (cluster := context.cluster)
        self._unenforced = Unenforced(context.settings, context.exempt)
        self._services = cluster.store(SERVICES, Service)
        self._budgets = cluster.store(DISRUPTION_BUDGETS, DisruptionBudget)
        self._pods = cluster.store(PODS, Pod)
        self._claims = cluster.store(PERSISTENT_VOLUME_CLAIMS, VolumeClaim)
        self._nodes = cluster.store(NODES, Object)

    def scan(self, workloads: Sequence[Scanned]) -> Iterable[tuple[Scanned, Exposure]]:
        services = SelectorIndex(
            (each.namespace, LabelSelector(each.spec.selector), each)
            for each in self._services
            if each.selects
        )
        counts = BudgetCounts(self._budgets, workloads, self._pods)
        selecting = {
            each.key for pod in self._pods for each in services.matching(pod.namespace, pod.labels)
        }
        for workload in (*workloads, *counts.bare_pods):
            found = {
                each.key: each
                for labels in label_sets(workload)
                for each in services.matching(workload.namespace, labels)
            }
            selecting.update(found)
            around = Surroundings(
                [each for each in found.values() if each.sends_requests],
                counts.of(workload) if self._cluster.may_list(DISRUPTION_BUDGETS) else None,
                counts.overlap(workload),
                len(self._nodes) or None,
                enforced=workload.namespace not in self._unenforced,
                replaceable=self._is_replaceable(workload),
                may_have_twin=self._may_have_twin(workload),
            )
            yield from ((workload, each) for each in exposures(workload, around))
        if self._cluster.may_list(PODS):
            idle = (each for each in self._services if each.selects and each.key not in selecting)
            yield from (_unmatched(SERVICES, each) for each in idle)
            yield from (_unmatched(DISRUPTION_BUDGETS, each) for each in counts.unmatched)

    def _may_have_twin(self, workload: Scanned) -> bool:
        spec = workload.template.spec
        claims = {
            name: self._claims.get((workload.namespace, name))
            for name in replacement.mounted_claims(spec)
        }
        return _has_replica_sets(workload) and not replacement.second_copy_obstacle(
            workload.object, spec, claims
        )

    def _is_replaceable(self, workload: Scanned) -> bool:
        asked = timing(workload.template, self._settings).replace_first
        wanted = self._may_have_twin(workload) if asked is None else asked
        return _has_replica_sets(workload) and self._settings.evictions and wanted


def _has_replica_sets(workload: Scanned) -> bool:
    return REPLICA_SET in (workload.kind, workload.kind.makes)


def _unmatched(kind: Resource, found: Object) -> tuple[Scanned, Exposure]:
    subject = Scanned.other(kind.api_version, kind.kind, found)
    why = f"it selects no workload or pod in the namespace {found.namespace}"
    remedy = f"{subject.kubectl('edit', subject.subject)}  # Check its selector and its namespace."
    return subject, Exposure(UNMATCHED, why, stock_remedy=remedy)
