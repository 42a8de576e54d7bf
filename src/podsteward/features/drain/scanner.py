"""Drain's part in `scan`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from podsteward.core.objects import Object
from podsteward.core.risks import Exposure, Scanned
from podsteward.core.settings import Unenforced
from podsteward.features.drain.rules import replacement
from podsteward.features.drain.rules.disruption import DisruptionBudget, budgets_of
from podsteward.features.drain.rules.replacement import VolumeClaim
from podsteward.features.drain.rules.risks import Service, Surroundings, exposures
from podsteward.features.drain.rules.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.resources import DISRUPTION_BUDGETS, NODES, PERSISTENT_VOLUME_CLAIMS, SERVICES
from podsteward.runtime.feature import Context, Scanner


class DrainScanner(Scanner):
    """DrainScanner finds the workloads that lose requests, or that a node drain stops or waits for."""

    def __init__(self, context: Context[DrainSettings]) -> None:
        self._settings, self._cluster = context.settings, (cluster := context.cluster)
        self._unenforced = Unenforced(context.settings, context.exempt)
        self._services = cluster.store(SERVICES, Service).index(lambda each: each.namespace)
        self._budgets = cluster.store(DISRUPTION_BUDGETS, DisruptionBudget).index(
            lambda each: each.namespace
        )
        self._claims = cluster.store(PERSISTENT_VOLUME_CLAIMS, VolumeClaim)
        self._nodes = cluster.store(NODES, Object)

    def scan(self, workloads: Sequence[Scanned]) -> Iterable[tuple[Scanned, Exposure]]:
        covering = [budgets_of(each.template, self._budgets[each.namespace]) for each in workloads]
        sizes = Counter[tuple[str, str]]()  # One budget may cover several workloads.
        for workload, budgets in zip(workloads, covering, strict=True):
            sizes.update({budget.key: workload.replicas or 0 for budget in budgets})
        for workload, budgets in zip(workloads, covering, strict=True):
            sized = [(each, max(sizes[each.key], each.status.expected_pods)) for each in budgets]
            around = Surroundings(
                [
                    each
                    for each in self._services[workload.namespace]
                    if each.sends_requests_to(workload.template)
                ],
                sized if self._cluster.may_list(DISRUPTION_BUDGETS) else None,
                len(self._nodes) or None,
                enforced=workload.namespace not in self._unenforced,
                replaceable=self._is_replaceable(workload),
                may_have_twin=self._may_have_twin(workload),
            )
            yield from ((workload, each) for each in exposures(workload, around))

    def _may_have_twin(self, workload: Scanned) -> bool:
        spec = workload.template.spec
        claims = {
            name: self._claims.get((workload.namespace, name))
            for name in replacement.claim_names(spec)
        }
        return workload.kind == "Deployment" and not replacement.second_copy_obstacle(
            workload.object, spec, claims
        )

    def _is_replaceable(self, workload: Scanned) -> bool:
        asked = timing(workload.template, self._settings).replace_first
        wanted = self._may_have_twin(workload) if asked is None else asked
        return workload.kind == "Deployment" and self._settings.evictions and wanted
