"""What stock Kubernetes will do to these workloads. Each feature supplies its own risks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from podsteward.core.details import DetailedPod, DetailedWorkload
from podsteward.core.documents import Document
from podsteward.core.objects import Object, OwnerReference, View
from podsteward.core.pod import Pod
from podsteward.core.risks import WAIVER, Exposure, Risk, Scanned
from podsteward.core.text import counted, nearest, quoted, some_of
from podsteward.core.workload import WorkloadName, workload_of
from podsteward.kube import resources
from podsteward.kube.client import Client
from podsteward.manager.config import Config, inheritance
from podsteward.manager.features import FEATURES
from podsteward.ops.files import cluster_of, items_of
from podsteward.ops.installed_config import InstalledConfig
from podsteward.ops.preview import check_spelling
from podsteward.runtime.cluster import Cluster, ListedCluster
from podsteward.runtime.feature import Inherited

KINDS = (resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS, resources.JOBS)


class _AutoscalerSpec(View, frozen=True):
    scale_target_ref: OwnerReference = OwnerReference()
    min_replicas: int = 1


class _Autoscaler(Object, frozen=True):
    spec: _AutoscalerSpec = _AutoscalerSpec()

    @property
    def target(self) -> WorkloadName:
        reference = self.spec.scale_target_ref
        return WorkloadName(self.namespace, reference.kind, reference.name)


@dataclass(frozen=True, slots=True)
class ScanFinding:
    workload: Scanned
    exposure: Exposure


@dataclass(slots=True)
class ScanReport:
    workloads: int = 0
    findings: list[ScanFinding] = field(default_factory=list)  # The most pressing first.
    waived: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def by_risk(self) -> Counter[Risk]:
        return Counter(each.exposure.risk for each in self.findings)

    @property
    def summary(self) -> str:
        exposed = len({id(each.workload) for each in self.findings})
        waived = f", and {self.waived:,} waived" if self.waived else ""
        scanned = counted(self.workloads, "workload")
        where = f"{exposed:,} of {scanned}" if exposed else scanned
        return f"{counted(len(self.findings), 'finding')} in {where}{waived}."


def risks() -> list[Risk]:
    return sorted((risk for each in FEATURES for risk in each.risks), key=lambda risk: risk.rank)


def unknown_risk(name: str, *others: str) -> str:
    """Say what is wrong with a risk's name. Empty if nothing."""
    names = [*(risk.name for risk in risks()), *others]
    if name in names:
        return ""
    close = nearest(name, names)
    hint = f"did you mean {close}?" if close else f"name one of {', '.join(names)}"
    return f"there is no risk {quoted(name)}; {hint}"


class Scan:
    """Scan asks for its stores when it is made, and reports once the cluster has been read."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        self._workloads = {kind.kind: cluster.store(kind, DetailedWorkload) for kind in KINDS}
        self._pods = cluster.store(resources.PODS, Pod)
        self._autoscalers = cluster.store(resources.AUTOSCALERS, _Autoscaler)
        self._inherited = Inherited(inheritance(), cluster.store(resources.NAMESPACES, Object))
        self._scanners = [feature.scanner(config.context(feature, cluster)) for feature in FEATURES]

    def report(self, *, skipped: Container[str] = (), running: bool | None = None) -> ScanReport:
        """Report on all but the `skipped` namespaces. `running` says whether podsteward runs here."""
        workloads = [each for each in self._gather(running) if each.namespace not in skipped]
        report = ScanReport(len(workloads))
        waivers = {id(each): self._waived(each, report.notes) for each in workloads}
        for workload, exposure in (
            each for scanner in self._scanners for each in scanner.scan(workloads)
        ):
            if waivers[id(workload)] & {exposure.risk.name, "all"}:
                report.waived += 1
            else:
                report.findings.append(ScanFinding(workload, exposure))
        report.findings.sort(key=_urgency)
        return report

    def _gather(self, running_here: bool | None) -> Iterator[Scanned]:
        running = defaultdict(list)
        for pod in self._pods:
            if pod.active and pod.spec.node_name:
                running[workload_of(pod)].append(pod)
        autoscalers = {each.target: each for each in self._autoscalers}
        for kind, store in self._workloads.items():
            for workload in (each for each in store if not each.terminating):
                name, template = (
                    WorkloadName(workload.namespace, kind, workload.name),
                    workload.spec.template,
                )
                metadata = replace(template.metadata, namespace=workload.namespace)
                pod = self._inherited(DetailedPod(metadata, template.spec), workload.namespace)
                pod = _without_opt_ins(pod) if running_here is False else pod
                autoscaler = autoscalers.get(name, _Autoscaler())
                replicas = _replicas(kind, workload, autoscaler.spec.min_replicas)
                yield Scanned(
                    kind,
                    workload,
                    pod,
                    replicas,
                    running[name],
                    bool(running_here),
                    autoscaler.name,
                )

    def _waived(self, workload: Scanned, notes: list[str]) -> set[str]:
        namespace = self._inherited.namespaces.get(("", workload.namespace)) or Object()
        holders = {
            f"{workload.namespace}/{workload.subject}": workload.object,
            f"namespace {namespace.name}": namespace,
        }
        waived = set()
        for where, holder in holders.items():
            for name in holder.annotations.get(WAIVER, "").replace(",", " ").split():
                waived.add(name)
                if (fault := unknown_risk(name, "all")) and (
                    note := f"{WAIVER} on {where}: {fault}"
                ) not in notes:
                    notes.append(note)
        return waived


def _without_opt_ins(pod: DetailedPod) -> DetailedPod:
    names = {key.name for each in FEATURES for key in each.keys if key.use in ("switch", "opt-in")}
    labels, annotations = (
        {k: v for k, v in each.items() if k not in names} for each in (pod.labels, pod.annotations)
    )
    return replace(pod, metadata=replace(pod.metadata, labels=labels, annotations=annotations))


def _replicas(kind: str, workload: DetailedWorkload, autoscaled: int) -> int | None:
    if kind == "DaemonSet":
        return (
            workload.status.desired_number_scheduled
            if workload.status.observed_generation
            else None
        )
    if kind == "Job":
        return workload.spec.parallelism
    # An autoscaler leaves a workload at 0, and raises any other to its minimum.
    return 0 if workload.spec.replicas == 0 else max(workload.spec.replicas or 1, autoscaled)


def _urgency(finding: ScanFinding) -> tuple[int, int, str, str]:
    workload = finding.workload
    return (
        finding.exposure.risk.rank,
        -(workload.replicas or 0),
        workload.namespace,
        workload.subject,
    )


def scan_files(documents: Iterable[Document], config: Config, namespace: str) -> ScanReport:
    """Scan manifests. An opt-in among them is taken to work."""
    items = items_of(documents)
    for item in items:
        check_spelling(item)
    report = Scan(config, cluster_of(items, namespace)).report()
    known = {each.kind for each in KINDS}
    kinds = {
        item.kind[1]
        for item in items
        if isinstance(spec := item.value.get("spec"), dict)
        and spec.keys() & {"template", "jobTemplate"}
    }
    if others := sorted(kinds - known):
        report.notes.append(
            f"only Deployments, StatefulSets, DaemonSets and Jobs are scanned, and no {some_of(others)}"
        )
    return report


async def scan_cluster(
    client: Client, home: InstalledConfig, namespace: str, progress: Callable[[int], None]
) -> ScanReport:
    """Scan one namespace, or all but those that podsteward leaves alone."""
    cluster = ListedCluster(client, namespace, progress=progress)
    scan = Scan(home.config, cluster)
    await cluster.read()
    if not any(map(cluster.may_list, KINDS)):
        raise cluster.forbidden[KINDS[0].plural]
    report = scan.report(skipped=() if namespace else home.config.exempt, running=home.switched_on)
    report.notes += [
        f"you may not list {each}, so this may be incomplete" for each in sorted(cluster.forbidden)
    ]
    if home.switched_on is False and report.findings:
        note = (
            "podsteward does not run in this cluster, so no opt-in counts; "
            "install it before you use its remedies"
        )
        report.notes.insert(0, note)
    return report
