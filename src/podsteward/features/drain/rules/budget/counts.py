"""What each budget counts while all its workloads are healthy, and as small as they get. For `scan`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.workloads.budgets import Covered, DisruptionBudget, budget_index, sync_failed
from podsteward.workloads.kinds import kind_of
from podsteward.workloads.risks import Scanned

_MAX_MEMBERS = 1000


def label_sets(workload: Scanned) -> list[Mapping[str, str]]:
    """Return the labels of a workload's pods. With none that run, those that its controller would give."""
    labels, name = workload.template.labels, workload.object.name
    if workload.pods:
        return [pod.labels for pod in workload.pods]
    if workload.kind.numbered:
        members = map(str, range(min(workload.replicas or 1, _MAX_MEMBERS)))
        return [
            labels
            | {
                "statefulset.kubernetes.io/pod-name": f"{name}-{n}",
                "apps.kubernetes.io/pod-index": n,
            }
            for n in members
        ]
    return [
        labels | {"job-name": name, "batch.kubernetes.io/job-name": name}
        if workload.kind.ends
        else labels
    ]


class BudgetCounts:
    """BudgetCounts matches budgets to pods where there are any, as a budget may select only some."""

    def __init__(
        self, budgets: Iterable[DisruptionBudget], workloads: Sequence[Scanned], pods: Iterable[Pod]
    ) -> None:
        self._budgets = {each.key: each for each in budgets}
        self._index = budget_index(self._budgets.values())
        self._covered: dict[Key, Covered] = defaultdict(Covered)
        self._of: dict[int, list[Key]] = {}  # By the workload's id.
        self._overlapping: set[int] = set()
        self.bare_pods: list[Scanned] = []  # Those under a budget.
        for workload in workloads:
            self._add_workload(workload)
        counted = {pod.key for workload in workloads for pod in workload.pods}
        for pod in (pod for pod in pods if pod.key not in counted):
            self._add_other(pod)
        self.unmatched = [each for key, each in self._budgets.items() if key not in self._covered]

    def of(self, workload: Scanned) -> list[tuple[DisruptionBudget, Covered]]:
        return [(self._budgets[key], self._covered[key]) for key in self._of[id(workload)]]

    def overlap(self, workload: Scanned) -> bool:
        return id(workload) in self._overlapping

    def _match(self, workload: Scanned, sets: Sequence[Mapping[str, str]]) -> Counter[Key]:
        matches = [self._index.matching(workload.namespace, labels) for labels in sets]
        if any(len(each) > 1 for each in matches):
            self._overlapping.add(id(workload))
        selected = Counter(budget.key for each in matches for budget in each)
        self._of[id(workload)] = sorted(selected)
        return selected

    def _add_workload(self, workload: Scanned) -> None:
        kind, sets = workload.kind, label_sets(workload)
        size = 1 if workload.replicas is None else workload.replicas
        for key, selected in self._match(workload, sets).items():
            covered, pods = (
                self._covered[key],
                size if selected == len(sets) else min(selected, size),
            )
            if workload.object.reports("Complete", "Failed"):
                continue  # Such of its pods as are left count by themselves.
            covered.pods += pods
            covered.healthy += 0 if kind.ends else pods  # A Job's pods cannot be relied on.
            if kind.ends or kind.on_every_node or (kind.custom and sync_failed(self._budgets[key])):
                covered.unscaled += pods
            else:
                covered.scale += size

    def _add_other(self, pod: Pod) -> None:
        """Count a pod that has finished, is on its way, or has no owner."""
        kind = kind_of(pod.controller)
        is_bare = pod.controller is None and pod.active
        for budget in self._index.matching(pod.namespace, pod.labels):
            covered = self._covered[budget.key]
            covered.pods += 1
            covered.healthy += is_bare
            covered.unscaled += bool(kind and (kind.ends or kind.on_every_node))
        if is_bare and self._index.matching(pod.namespace, pod.labels):
            self.bare_pods.append(bare := Scanned.other("v1", "Pod", pod))
            self._match(bare, [pod.labels])
