"""What stock Kubernetes does to a workload when its pods stop, or when their node is drained."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from podsteward.core import traffic
from podsteward.core.details import DetailedContainer
from podsteward.core.objects import Json, Object, View
from podsteward.core.pod import DEFAULT_GRACE_SECONDS, Named
from podsteward.core.text import counted
from podsteward.features.drain import keys
from podsteward.features.drain.declarations import (
    BLOCKS,
    DOWN,
    DOWN_IN_ROLLOUT,
    DROPS_REQUESTS,
    KEEPS_NODES,
    NO_QUORUM,
    NO_READINESS,
)
from podsteward.features.drain.rules.budget.autoscalers import local_volumes
from podsteward.features.drain.rules.budget.closed import opening, why_closed
from podsteward.features.drain.rules.budget.replacement import mounted_claims
from podsteward.workloads.budgets import Covered, DisruptionBudget, can_count, spare
from podsteward.workloads.risks import WAIVER, Exposure, Risk, Scanned

SLEEP_SECONDS = 10
# A flag or a variable by which a server keeps serving after SIGTERM.
_OWN_DELAY = re.compile(
    r"(?i)(shutdown|termination|stop)[-_.]?delay|delay[-_.]?(shutdown|stop)|lame[-_]?duck"
)
_WAITS = re.compile(r"(?i)sleep[\s(]+(?!0)|wait|until|while")
_PATH_WAITS = re.compile(r"(?i)sleep|wait|drain|delay|pre-?stop")
_STOPS = re.compile(r"(?i)\b(quit|stop|p?kill|killall)\b(?!\s+-0|[-_.])")
_AT_ONCE = re.compile(r"(\S*/)?(echo|printf|touch|rm|mv|cp|true|sync|sleep\s+0\S*)(\s|$)")
_SCRIPT = re.compile(r"(?i)\.?/|.*(\.(sh|py)\b|drain|delay|pre-?stop)")
_SHELL = re.compile(r"^(\S*/)?(ba|a|da)?sh\s+-\w*c\s+")
_KEEPS_DATA = re.compile(
    r"(?i)(^|/)(redis(-cluster)?|valkey(-cluster)?|dragonfly|keydb|memcached|postgres(ql)?|mysql|mariadb|mongo(db)?|rabbitmq|etcd"
    r"|elasticsearch|opensearch|minio|influxdb|nats)(-(stack|server))*(:|@|$)"
)
_DATA_PORTS = {2379, 3306, 5432, 5672, 6379, 9200, 11211, 27017}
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

    @property
    def selects(self) -> bool:
        return bool(self.spec.selector) and self.spec.type != "ExternalName"

    @property
    def sends_requests(self) -> bool:
        """Return whether it is for more than a scrape of metrics."""
        ports = self.spec.ports
        scraped = bool(ports) and all(_SCRAPED.search(port.name) for port in ports)
        return not (scraped or self.name.endswith(("-metrics", "-exporter")))


Budget: TypeAlias = tuple[DisruptionBudget, Covered]  # With its pods as they are while all is well.


@dataclass(frozen=True, slots=True)
class Surroundings:
    """Surroundings is what else bears on one workload's risks."""

    services: Sequence[Service]
    budgets: Sequence[Budget] | None  # None if they are not known.
    overlap: bool  # Whether one of its pods is under several.
    nodes: int | None  # How many the cluster has.
    enforced: bool  # Whether drain would act in its namespace.
    replaceable: bool  # Whether it would then replace an evicted pod first.
    may_have_twin: bool  # Whether nothing speaks against a second copy.


def exposures(workload: Scanned, around: Surroundings) -> Iterator[Exposure]:
    if workload.replicas == 0 or workload.object.reports("Complete", "Failed"):
        return
    if workload.kind.ends or workload.kind.name == "Pod":
        # A budget that only keeps a Job's pods until they end is meant so.
        budgets = [b for b in around.budgets or () if not (workload.kind.ends and can_count(*b))]
        yield from _blocked(workload, budgets, around.overlap, "")
        return
    covered = around.enforced and traffic.opted_in(workload.template)
    remedy = workload.opting_in(keys.OPT_IN, keys.KUSIONSTACK_OPT_IN) if around.enforced else ""
    if not covered:
        yield from _drops_requests(workload, around, remedy)
    yield from _unready_at_first(workload, around)
    yield from _down_in_rollouts(workload, around)
    if workload.kind.on_every_node:  # A node drain leaves its pods alone.
        return
    replaced, remedy = covered and around.replaceable, remedy if around.replaceable else ""
    budgets = list(around.budgets or ())
    if replaced and len(budgets) == 1 and _one_more_opens(*budgets[0]):
        why = f"{why_closed(*budgets[0])}, so Karpenter never frees its nodes"
        keeps = bool(local_volumes(workload.template.spec))
        why += ", and nor does cluster-autoscaler" if keeps else ""
        yield Exposure(KEEPS_NODES, why, stock_remedy=opening(*budgets[0]))
    elif blocked := list(_blocked(workload, budgets, around.overlap, remedy)):
        yield from blocked
    elif not replaced:
        yield from _down(workload, around, remedy)


def _one_more_opens(budget: DisruptionBudget, covered: Covered) -> bool:
    is_exact = can_count(budget, covered) and spare(budget, covered) == 0
    return is_exact and budget.spec.max_unavailable is None


def _blocked(
    workload: Scanned, budgets: Sequence[Budget], overlap: bool, remedy: str
) -> Iterator[Exposure]:
    if overlap and len(budgets) > 1:
        yield _overlap(workload, budgets)
        return
    for budget in (each for each in budgets if spare(*each) <= 0):
        when = f" when {workload.autoscaler} has scaled it down" if workload.autoscaler else ""
        yield Exposure(
            BLOCKS,
            f"{why_closed(*budget)}{when}, so a node drain waits for ever",
            remedy if _one_more_opens(*budget) else "",
            opening(*budget),
        )


def _behind(services: Sequence[Service]) -> str:
    return f"behind Service {min(each.name for each in services)}"


def _waits_before_it_stops(container: DetailedContainer) -> bool:
    """Return whether it may wait. A script that we cannot see into gets the benefit of the doubt."""
    if (hook := container.lifecycle.pre_stop) and (
        (hook.sleep and hook.sleep.seconds)
        or (hook.exec and _script_waits(" ".join(hook.exec.command)))
        or (hook.http_get and _PATH_WAITS.search(hook.http_get.path))
    ):
        return True
    words = (*container.command, *container.args, *(each.name for each in container.env))
    return any(_OWN_DELAY.search(word) and not word.endswith(("=0", "=0s")) for word in words)


def _script_waits(script: str) -> bool:
    for command in map(str.strip, re.split(r"[;&|\n]+", _SHELL.sub("", script))):
        if _AT_ONCE.match(command):
            continue
        if _WAITS.search(command):
            return True
        if _STOPS.search(command):
            return False
        if _SCRIPT.match(command):
            return True
    return False


def _drops_requests(workload: Scanned, around: Surroundings, remedy: str) -> Iterator[Exposure]:
    spec = workload.template.spec
    grace = spec.termination_grace_period_seconds
    services = [each for each in around.services if not each.headless]  # Those have no balancer.
    if not services or (grace and any(map(_waits_before_it_stops, _servers(workload)))):
        return
    pods = counted(workload.replicas, "pod") if workload.replicas else "pods"
    gets = "gets" if workload.replicas == 1 else "get"
    hooked = [each for each in spec.containers if each.lifecycle.pre_stop]
    cause = "a preStop hook that does not wait first" if hooked else "no preStop delay"
    cause = cause if grace else "a grace period of 0"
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
    editing = (
        f"{workload.kubectl('edit', workload.subject)}  # Begin it with `sleep {SLEEP_SECONDS}`."
    )
    yield Exposure(
        DROPS_REQUESTS,
        f"its {pods} {_behind(services)} {gets} SIGTERM while requests still arrive, with {cause}",
        remedy,
        editing if hooked and grace else workload.patching({"spec": patch}),
    )


def _servers(workload: Scanned) -> list[DetailedContainer]:
    """Return the containers that get requests: those with a port, where any has one."""
    containers = workload.template.spec.running_containers
    with_ports = [c for c in containers if any(not _SCRAPED.search(port.name) for port in c.ports)]
    return with_ports or containers


def _unready_at_first(workload: Scanned, around: Surroundings) -> Iterator[Exposure]:
    services, servers = [each for each in around.services if not each.headless], _servers(workload)
    probed = (
        c.readiness_probe or c.startup_probe for c in workload.template.spec.running_containers
    )
    if not (services and servers) or any(probed):
        return
    first = servers[0]
    remedy = f"{workload.kubectl('edit', workload.subject)}  # Add a readinessProbe."
    if first.ports:
        probe = {"tcpSocket": {"port": first.ports[0].container_port}}
        remedy = workload.patching(
            {"spec": {"containers": [{"name": first.name, "readinessProbe": probe}]}}
        )
    why = f"it is {_behind(services)} with no readiness probe, so new pods get requests too early"
    yield Exposure(NO_READINESS, why, stock_remedy=remedy)


def _down_in_rollouts(workload: Scanned, around: Surroundings) -> Iterator[Exposure]:
    if not around.services or workload.object.spec.strategy.type != "Recreate":
        return
    patch = json.dumps({"spec": {"strategy": {"type": "RollingUpdate"}}}, separators=(",", ":"))
    rolling = (
        f"{workload.kubectl('patch', workload.subject, '-p', patch)}  # If versions may overlap."
    )
    yield Exposure(
        DOWN_IN_ROLLOUT,
        f"it is {_behind(around.services)}, and Recreate stops every pod before it starts a new one",
        stock_remedy=_accepting(workload, DOWN_IN_ROLLOUT) if _keeps_data(workload) else rolling,
    )


def _keeps_data(workload: Scanned) -> bool:
    """Return whether a second copy would have data of its own, as a second Redis would."""
    spec = workload.template.spec
    return (
        workload.kind.numbered
        or bool(mounted_claims(spec))
        or any(
            _KEEPS_DATA.search(each.image)
            or any(port.container_port in _DATA_PORTS for port in each.ports)
            for each in spec.containers
        )
    )


def _accepting(workload: Scanned, risk: Risk) -> str:
    waived = workload.object.annotations.get(WAIVER, "").replace(",", " ").split()
    waiver = f"{WAIVER}={','.join((*waived, risk.name))}"
    command = workload.kubectl("annotate", "--overwrite", workload.subject, waiver)
    return f"{command}  # To accept it. Only replication in the app itself can mend it."


def _overlap(workload: Scanned, budgets: Sequence[Budget]) -> Exposure:
    """Report several budgets. The remedy deletes none that covers another workload too."""
    shared = {budget.name for budget, covered in budgets if covered.pods > (workload.replicas or 0)}
    best_first = sorted(
        budgets,
        key=lambda each: (spare(*each) <= 0, each[0].name not in shared, each[0].name),
    )
    kept, *others = (budget.name for budget, _ in best_first)
    names = [f"pdb/{name}" for name in others]
    narrowing = f"{workload.kubectl('edit', *names)}  # Narrow the selector."
    return Exposure(
        BLOCKS,
        f"the budgets {kept} and {', '.join(others)} each cover its "
        f"{counted(workload.replicas or 0, 'pod')}, so the API server refuses every eviction",
        stock_remedy=narrowing
        if shared.intersection(others)
        else workload.kubectl("delete", *names),
    )


def _down(workload: Scanned, around: Surroundings, remedy: str) -> Iterator[Exposure]:
    labels = (
        workload.object.spec.selector.match_labels or workload.object.spec.template.metadata.labels
    )
    selector = ",".join(map("=".join, labels.items()))
    budget = workload.kubectl(
        "create", "pdb", workload.object.name, f"--selector={selector}", "--max-unavailable=1"
    )
    nodes = {pod.spec.node_name for pod in workload.pods}
    unprotected = around.budgets is not None and not around.budgets
    # A headless Service is how a StatefulSet is reached. Before a Deployment it is mostly for scrapes.
    services = [each for each in around.services if workload.kind.numbered or not each.headless]
    if workload.kind.numbered and (workload.replicas or 0) >= 3 and unprotected:
        why = f"it has {workload.replicas} members and no budget, so most may be evicted at once"
        yield Exposure(NO_QUORUM, why, stock_remedy=budget)
    elif not services:
        return
    elif workload.replicas == 1:
        when = f" when {workload.autoscaler} has scaled it down" if workload.autoscaler else ""
        yield Exposure(
            DOWN,
            f"it has 1 replica {_behind(services)}{when}, so an eviction stops it before another starts",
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
    if (
        _keeps_data(workload) or not around.may_have_twin
    ):  # Two copies of a database are two databases.
        return _accepting(workload, DOWN)
    scale = workload.kubectl("scale", workload.subject, "--replicas=2")
    if workload.autoscaler:
        field = "minReplicas" if workload.autoscaler.startswith("hpa/") else "minReplicaCount"
        patch = json.dumps({"spec": {field: 2}}, separators=(",", ":"))
        scale = workload.kubectl("patch", workload.autoscaler, "--type=merge", "-p", patch)
    return (
        f"{scale}{'' if around.budgets else f' && {budget}'}  # If the app can run as two copies."
    )
