"""What stock Kubernetes will do to these workloads. Each feature supplies its own risks."""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from podsteward.core.documents import Document
from podsteward.core.objects import Object
from podsteward.core.text import counted, nearest, quoted, some_of
from podsteward.kube.client import Client
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.ops.files import Item, cluster_of, items_of
from podsteward.ops.installed_config import InstalledConfig
from podsteward.ops.preview import check_spelling
from podsteward.ops.scanned import Gatherer
from podsteward.runtime.cluster import Cluster, ListedCluster
from podsteward.workloads.kinds import (
    DEPLOYMENT,
    KINDS,
    WATCHED,
    WorkloadName,
)
from podsteward.workloads.risks import NOT_SCANNED, WAIVER, Exposure, Risk, Scanned

_MAX_COMMANDS = 5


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
    places: dict[WorkloadName, tuple[str, int]] = field(default_factory=dict)  # Files and lines.

    @property
    def commands(self) -> list[tuple[str, int]]:
        """Return the few commands that mend the most, each with how many findings that is."""
        counts = Counter(each.exposure.remedy for each in self.findings if each.exposure.remedy)
        return [each for each in counts.most_common(_MAX_COMMANDS) if each[1] > 1]

    @property
    def by_risk(self) -> Counter[Risk]:
        return Counter(each.exposure.risk for each in self.findings)

    @property
    def summary(self) -> str:
        exposed = len(
            {id(each.workload) for each in self.findings if each.workload.template.spec.containers}
        )
        waived = f", and {self.waived:,} waived" if self.waived else ""
        scanned = counted(self.workloads, "workload")
        where = f"{exposed:,} of {scanned}" if exposed else scanned
        return f"{counted(len(self.findings), 'finding')} in {where}{waived}."


def risks() -> list[Risk]:
    known = (NOT_SCANNED, *(risk for each in FEATURES for risk in each.risks))
    return sorted(known, key=lambda risk: risk.rank)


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
        self.gatherer = Gatherer(cluster)
        self.unreadable: list[Scanned] = []
        self._scanners = [feature.scanner(config.context(feature, cluster)) for feature in FEATURES]

    def report(self, *, skipped: Container[str] = (), running: bool | None = None) -> ScanReport:
        """Report on all but the `skipped` namespaces. `running` says whether podsteward runs here."""
        workloads = [
            each for each in self.gatherer.gather(running) if each.namespace not in skipped
        ]
        report = ScanReport(len(workloads))
        waivers = {id(each): self._waived(each, report.notes) for each in workloads}
        found = [each for scanner in self._scanners for each in scanner.scan(workloads)]
        found += [(each, _not_scanned(each)) for each in self.unreadable]
        for subject, exposure in (each for each in found if each[0].namespace not in skipped):
            waived = waivers.get(id(subject)) or self._waived(subject, report.notes)
            if waived & {exposure.risk.name, "all"}:
                report.waived += 1
            else:
                report.findings.append(ScanFinding(subject, exposure))
        report.findings.sort(key=_urgency)
        return report

    def _waived(self, workload: Scanned, notes: list[str]) -> set[str]:
        namespace = self.gatherer.inherited.namespaces.get(("", workload.namespace)) or Object()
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


def _urgency(finding: ScanFinding) -> tuple[int, int, str, str]:
    workload = finding.workload
    return (
        finding.exposure.risk.rank,
        -(workload.replicas or 0),
        workload.namespace,
        workload.subject,
    )


def _not_scanned(subject: Scanned) -> Exposure:
    waiver = f"{WAIVER}: {NOT_SCANNED.name}  # Among its annotations, to accept that."
    why = "it has a pod's template in a form that we do not know; scan the cluster to see its pods"
    return Exposure(NOT_SCANNED, why, stock_remedy=waiver)


def scan_files(documents: Iterable[Document], config: Config, namespace: str | None) -> ScanReport:
    """Scan manifests. An opt-in among them is taken to work.

    `namespace` is for those that name none. By default it is the one that the others agree on.
    """
    items = items_of(documents)
    for item in {each.kind: each for each in reversed(items)}.values():
        check_spelling(item)
    objects = [item.decode({"metadata": item.value.get("metadata", {})}, Object) for item in items]
    pairs, notes = list(zip(items, objects, strict=True)), []
    named = {each.namespace for item, each in pairs if _bears_on_pods(item)}
    if not namespace and "" in named and len(named) == 2:
        notes.append(f"objects with no namespace are taken to be in {max(named)}; -n changes that")
    namespace = namespace or (max(named) if len(named - {""}) == 1 else "default")
    scan, skipped = Scan(config, cluster_of(items, namespace)), set()
    places: dict[WorkloadName, tuple[str, int]] = {}
    seen: dict[tuple[object, ...], Item] = {}
    for item, found in pairs:
        (group, kind), home = item.kind, found.namespace or namespace
        first = seen.setdefault((item.kind, home, found.name), item)
        if first.value != item.value and found.name and _bears_on_pods(item):
            raise item.document.problem(
                item.path,
                f"{kind.lower()}/{found.name} is also in {first.place[0]}, line {first.place[1]}; "
                "scan one environment at a time, and render patches first",
            )
        places[WorkloadName(home, kind, found.name)] = item.place
        is_built_in = "." not in group or group.endswith(".k8s.io")
        if item.kind in KINDS or kind in ("Pod", "PodTemplate", "ScaledObject"):
            continue
        if not is_built_in and scan.gatherer.add_from_file(item, namespace):
            continue
        is_data = kind in ("CustomResourceDefinition", "ControllerRevision")
        if not is_data and (
            _has_containers(item.value) or "workloadRef" in str(item.value.get("spec"))
        ):
            placed = Object(replace(found.metadata, namespace=home))
            scan.unreadable.append(Scanned.other(item.value["apiVersion"], kind, placed))
        elif kind == "Kustomization":
            notes.append("a Kustomization is not rendered; scan the output of `kubectl kustomize`")
        elif not is_built_in:
            skipped.add(kind)
    report = scan.report()
    report.places, report.notes = places, [*report.notes, *dict.fromkeys(notes)]
    if skipped:
        report.notes.append(f"these kinds were not scanned: {some_of(sorted(skipped), 10)}")
    if not report.workloads:
        report.notes.append("there is no workload in these files")
    return report


def _bears_on_pods(item: Item) -> bool:
    selects = item.kind in (("", "Service"), ("policy", "PodDisruptionBudget"))
    return selects or item.kind in KINDS or _has_containers(item.value.get("spec"))


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(
            map(_has_containers, value.values())
        )
    return isinstance(value, list) and any(map(_has_containers, value))


async def scan_cluster(
    client: Client, home: InstalledConfig, namespace: str, progress: Callable[[int], None]
) -> ScanReport:
    """Scan one namespace, or all but those that podsteward leaves alone."""
    cluster = ListedCluster(client, namespace, progress=progress)
    scan = Scan(home.config, cluster)
    await cluster.read()
    if all(each.plural in cluster.forbidden for each in WATCHED):
        raise cluster.forbidden[DEPLOYMENT.plural]
    await scan.gatherer.read_custom(client)
    report = scan.report(skipped=() if namespace else home.config.exempt, running=home.switched_on)
    report.notes += [
        f"you may not list {each}, so this may be incomplete"
        for each in sorted(cluster.forbidden.keys() - {"scaledobjects"})  # KEDA makes HPAs too.
    ]
    if home.switched_on is False and report.findings:
        note = (
            "podsteward does not run in this cluster, so no opt-in counts; "
            "install it before you use its remedies"
        )
        report.notes.insert(0, note)
    return report
