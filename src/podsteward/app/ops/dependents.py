"""The workloads whose running pods still need us, and replacing those pods."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.features.mesh.rules.member import injected_by_us
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS
from podsteward.runtime import clock

PROBES, MESH = "liveness probes", "mesh"
READINESS = f"readiness, until {traffic.GATE} is out of its template"
_ROLLS = {each.kind.lower(): each for each in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS)}


@dataclass(slots=True)
class Dependent:
    namespace: str
    kind: str
    name: str
    can_roll: bool
    pods: int = 0
    would_lose: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


async def find_dependents(client: Client, pods: Iterable[Pod]) -> list[Dependent]:
    workloads = {
        each.uid: each
        for kind in (*_ROLLS.values(), REPLICA_SETS, JOBS)
        for each in await client.list_all(kind.at(), Workload)
    }
    found: dict[tuple[str, str, str], Dependent] = {}
    for pod in pods:
        owner = pod.controller
        if owner and (nearest := workloads.get(owner.uid)) and owner.kind == "ReplicaSet":
            owner = nearest.controller or owner
        top = workloads.get(owner.uid) if owner else None
        if not (needs := _needs(pod, top)):
            continue
        kind, name = (owner.kind.lower(), owner.name) if owner else ("pod", pod.name)
        key = (pod.namespace, kind, name)
        can_roll = top is not None and kind in _ROLLS and _rolls(top) and READINESS not in needs
        dependent = found.setdefault(key, Dependent(*key, can_roll))
        dependent.pods += 1
        dependent.would_lose = sorted({*dependent.would_lose, *needs})
    return [found[key] for key in sorted(found)]


def _needs(pod: Pod, owner: Workload | None) -> list[str]:
    """A terminating pod is not probed, but it is in Consul until it is gone."""
    template = (owner or Workload()).spec.template
    written = Pod(template.metadata, template.spec)
    needs = {
        # Where the template itself has the annotation, we moved nothing.
        PROBES: pod.active and has_stored_probes(pod) and not has_stored_probes(written),
        MESH: injected_by_us(pod) and not pod.finished,
        READINESS: pod.active and traffic.has_gate(written) and traffic.can_withdraw(pod),
    }
    return [name for name, needed in needs.items() if needed]


def _rolls(workload: Workload) -> bool:
    """Would a change to its template replace every pod?"""
    strategy = workload.spec.update_strategy
    return not (
        workload.spec.paused or strategy.type == "OnDelete" or strategy.rolling_update.partition
    )


async def roll(client: Client, dependent: Dependent) -> None:
    """As `kubectl rollout restart` does."""
    stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": timestamp(clock.now())}}
    with suppress(NotFound):
        path = _ROLLS[dependent.kind].at(dependent.namespace, dependent.name)
        await client.patch(path, {"spec": {"template": {"metadata": stamp}}})
