"""The workloads whose pods still need us, and replacing those pods."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from podsteward.core import traffic
from podsteward.core.objects import Object, View, timestamp
from podsteward.core.pod import Pod
from podsteward.core.workload import Template, Workload
from podsteward.features.drain.kusionstack import operator_runs
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.mark import opted_in
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.features.mesh.rules.member import injected_by_us
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import (
    CRON_JOBS,
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    REPLICA_SETS,
    STATEFUL_SETS,
)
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


class _CronJobSpec(View, frozen=True):
    job_template: Workload = msgspec.field(default_factory=Workload)


class _CronJob(Object, frozen=True):
    spec: _CronJobSpec = msgspec.field(default_factory=_CronJobSpec)


async def find_dependents(client: Client, pods: Iterable[Pod]) -> list[Dependent]:
    by_kind = {
        kind.kind.lower(): await client.list_all(kind.at(), Workload)
        for kind in (*_ROLLS.values(), REPLICA_SETS, JOBS)
    }
    workloads = {each.uid: each for listed in by_kind.values() for each in listed}
    found = {
        key: Dependent(*key, can_roll=False, would_lose=[READINESS])
        for key in await _listing_our_gate(client, by_kind)
    }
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


async def _listing_our_gate(
    client: Client, by_kind: dict[str, list[Workload]]
) -> list[tuple[str, str, str]]:
    """One that has no pod today counts too: tomorrow's would never be Ready."""
    kusionstack_runs = await operator_runs(client)

    def ours(template: Template) -> bool:
        pod = Pod(template.metadata, template.spec)
        theirs = left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs)
        return traffic.has_gate(pod) and opted_in(pod) and not theirs

    return [
        (each.namespace, kind, each.name)
        for kind, listed in by_kind.items()
        for each in listed
        if ours(each.spec.template)
        and not (_is_stamped_out(each) or each.reports("Complete", "Failed"))
    ] + [
        (each.namespace, "cronjob", each.name)
        for each in await client.list_all(CRON_JOBS.at(), _CronJob)
        if ours(each.spec.job_template.spec.template)
    ]


def _is_stamped_out(workload: Workload) -> bool:
    """Its owner is listed in its place."""
    return (owner := workload.controller) is not None and owner.kind in ("Deployment", "CronJob")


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
