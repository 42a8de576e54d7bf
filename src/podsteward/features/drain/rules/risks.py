"""What stock Kubernetes does to a workload when its pods stop, or when their node is drained."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from podsteward.core import traffic
from podsteward.core.details import DetailedContainer
from podsteward.core.objects import Json, Object, View
from podsteward.core.pod import DEFAULT_GRACE_SECONDS, Named
from podsteward.core.risks import WAIVER, Exposure, Scanned
from podsteward.core.text import counted
from podsteward.core.workload import int_or_percent
from podsteward.features.drain import keys
from podsteward.features.drain.declarations import BLOCKS, DOWN, DROPS_REQUESTS
from podsteward.features.drain.rules.disruption import DisruptionBudget

SLEEP_SECONDS = 10
# A flag or a variable by which a server keeps serving after SIGTERM.
_OWN_DELAY = re.compile(
    r"(?i)(shutdown|termination|stop)[-_.]?delay|delay[-_.]?(shutdown|stop)|lame[-_]?duck"
)
_SCRAPED = re.compile(r"metrics|prometheus|exporter|telemetry")


class _ServiceSpec(View, frozen=True):
    selector: dict[str, str] = {}
    type: str = ""
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    ports: tuple[Named, ...] = ()


class Service(Object, frozen=True):
    spec: _ServiceSpec = _ServiceSpec()

    @property
    def headless(self) -> bool:
        return self.spec.cluster_ip == "None"

    def sends_requests_to(self, pod: Object) -> bool:
        """Return whether it selects the pod, for more than a scrape of its metrics."""
        selector, ports = self.spec.selector, self.spec.ports
        if (
            not selector
            or self.spec.type == "ExternalName"
            or not selector.items() <= pod.labels.items()
        ):
            return False
        scraped = bool(ports) and all(_SCRAPED.search(port.name) for port in ports)
        return not (scraped or self.name.endswith(("-metrics", "-exporter")))


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Surroundings is what else bears on one workload's risks."""

    services: Sequence[Service]
    budgets: (
        Sequence[tuple[DisruptionBudget, int]] | None
    )  # With all the pods of each. None if unknown.
    nodes: int | None  # How many the cluster has.
    enforced: bool  # Whether drain would act in its namespace.
    replaceable: bool  # Whether it would then replace an evicted pod first.
    may_have_twin: bool  # Whether nothing speaks against a second copy.


def exposures(workload: Scanned, around: Surroundings) -> Iterator[Exposure]:
    if workload.kind == "Job" or workload.replicas == 0:
        return
    covered = around.enforced and traffic.opted_in(workload.template)
    remedy = workload.opting_in(keys.OPT_IN, keys.KUSIONSTACK_OPT_IN) if around.enforced else ""
    if not covered:
        yield from _drops_requests(workload, around, remedy)
    if workload.kind == "DaemonSet":  # A node drain leaves its pods alone.
        return
    replaced, remedy = covered and around.replaceable, remedy if around.replaceable else ""
    budgets = around.budgets or ()
    if len(budgets) > 1:
        yield _overlap(workload, budgets)
    elif budgets and (spare := _spare(*budgets[0])) <= 0:
        helps = spare == 0 and budgets[0][0].spec.max_unavailable is None
        if not (helps and replaced):
            yield _blocks(workload, *budgets[0], remedy if helps else "")
    elif not replaced:
        yield from _down(workload, around, remedy)


def _behind(services: Sequence[Service]) -> str:
    return f"behind Service {min(each.name for each in services)}"


def _waits_before_it_stops(container: DetailedContainer) -> bool:
    """Return whether it may wait. We cannot tell what a hook's command does, so any will do."""
    if hook := container.lifecycle.pre_stop:
        return bool(hook.exec or hook.http_get or (hook.sleep and hook.sleep.seconds))
    words = (*container.command, *container.args, *(each.name for each in container.env))
    return any(_OWN_DELAY.search(word) and not word.endswith(("=0", "=0s")) for word in words)


def _drops_requests(workload: Scanned, around: Surroundings, remedy: str) -> Iterator[Exposure]:
    spec = workload.template.spec
    grace = spec.termination_grace_period_seconds
    services = [each for each in around.services if not each.headless]  # Those have no balancer.
    if not services or (grace and any(map(_waits_before_it_stops, spec.running_containers))):
        return
    pods = counted(workload.replicas, "pod") if workload.replicas else "pods"
    gets = "gets" if workload.replicas == 1 else "get"
    cause = "no preStop delay" if grace else "a grace period of 0"
    hook = {"preStop": {"sleep": {"seconds": SLEEP_SECONDS}}}
    sleeping = [
        {"name": each.name, "lifecycle": hook}
        for each in spec.containers
        if not each.lifecycle.pre_stop
    ]
    patch: Json = {
        "terminationGracePeriodSeconds": (grace or DEFAULT_GRACE_SECONDS) + SLEEP_SECONDS
    }
    patch |= {"containers": sleeping} if sleeping else {}
    yield Exposure(
        DROPS_REQUESTS,
        f"its {pods} {_behind(services)} {gets} SIGTERM while requests still arrive, with {cause}",
        remedy,
        workload.patching({"spec": patch}),
    )


def _spare(budget: DisruptionBudget, pods: int) -> int:
    """Return how many evictions a budget allows while all its pods are healthy."""
    if budget.spec.max_unavailable is not None:
        return int_or_percent(budget.spec.max_unavailable, of=pods) or 0
    return pods - (int_or_percent(budget.spec.min_available or 0, of=pods) or 0)


def _overlap(workload: Scanned, budgets: Sequence[tuple[DisruptionBudget, int]]) -> Exposure:
    """Report several budgets. The remedy deletes none that covers another workload too."""
    shared = {budget.name for budget, pods in budgets if pods > (workload.replicas or 0)}
    best_first = sorted(
        budgets, key=lambda each: (_spare(*each) <= 0, each[0].name not in shared, each[0].name)
    )
    kept, *others = (budget.name for budget, _ in best_first)
    names = [f"pdb/{name}" for name in others]
    narrowing = (
        f"{workload.kubectl('edit', *names)}  # Narrow the selector, so that only {kept} covers it."
    )
    return Exposure(
        BLOCKS,
        f"the budgets {kept} and {', '.join(others)} each cover its "
        f"{counted(workload.replicas or 0, 'pod')}, so the API server refuses every eviction",
        stock_remedy=narrowing
        if shared.intersection(others)
        else workload.kubectl("delete", *names),
    )


def _blocks(workload: Scanned, budget: DisruptionBudget, pods: int, remedy: str) -> Exposure:
    spec = budget.spec
    rule = (
        f"minAvailable: {spec.min_available}"
        if spec.max_unavailable is None
        else f"maxUnavailable: {spec.max_unavailable}"
    )
    patch = json.dumps({"spec": {"minAvailable": None, "maxUnavailable": 1}}, separators=(",", ":"))
    return Exposure(
        BLOCKS,
        f"the budget {budget.name} has {rule} for {counted(pods, 'pod')}, so a node drain waits for ever",
        remedy,
        workload.kubectl("patch", f"pdb/{budget.name}", "--type=merge", "-p", patch),
    )


def _down(workload: Scanned, around: Surroundings, remedy: str) -> Iterator[Exposure]:
    # A headless Service is how a StatefulSet is reached. Before a Deployment it is mostly for scrapes.
    if not (
        services := [s for s in around.services if workload.kind == "StatefulSet" or not s.headless]
    ):
        return
    labels = (
        workload.object.spec.selector.match_labels or workload.object.spec.template.metadata.labels
    )
    selector = ",".join(map("=".join, labels.items()))
    budget = workload.kubectl(
        "create", "pdb", workload.object.name, f"--selector={selector}", "--max-unavailable=1"
    )
    nodes = {pod.spec.node_name for pod in workload.pods}
    unprotected = around.budgets is not None and not around.budgets
    if workload.replicas == 1:
        yield Exposure(
            DOWN,
            f"it has 1 replica {_behind(services)}, so an eviction stops it before another starts",
            remedy,
            _second_replica(workload, around, budget),
        )
    elif (
        len(nodes) == 1
        and len(workload.pods) == workload.replicas
        and around.nodes != 1
        and unprotected
    ):
        yield Exposure(
            DOWN,
            f"all its {workload.replicas} replicas {_behind(services)} run on node "
            f"{min(nodes)} with no budget, so a drain of that node evicts them together",
            remedy,
            budget,
        )


def _second_replica(workload: Scanned, around: Surroundings, budget: str) -> str:
    if not around.may_have_twin:  # Two copies of a database are two databases.
        waiver = workload.kubectl("annotate", workload.subject, f"{WAIVER}={DOWN.name}")
        return f"{waiver}  # To accept it. Only the app's own replication can mend it."
    scale = workload.kubectl("scale", workload.subject, "--replicas=2")
    if workload.autoscaler:
        scale = workload.kubectl(
            "patch", f"hpa/{workload.autoscaler}", "-p", '{"spec":{"minReplicas":2}}'
        )
    return (
        f"{scale}{'' if around.budgets else f' && {budget}'}  # If the app can run as two copies."
    )
