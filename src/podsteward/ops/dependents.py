"""The workloads whose pods still need us, and replacing those pods."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from podsteward.core.objects import Object, View, timestamp
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import CRON_JOBS, resource_of
from podsteward.runtime import clock
from podsteward.runtime.feature import Cleanup
from podsteward.workloads.kinds import ROLLING, WATCHED, kind_of, lineage

_ROLLS = {each.name.lower(): resource_of(each) for each in ROLLING}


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


async def list_dependents(
    client: Client, pods: Iterable[Pod], cleanups: Collection[Cleanup]
) -> list[Dependent]:
    by_kind = {
        kind.name.lower(): await client.list_all(resource_of(kind).at(), Workload)
        for kind in WATCHED
    }
    workloads = {each.uid: each for listed in by_kind.values() for each in listed}

    def owner_of(child: Object) -> Workload | None:
        return workloads.get(child.controller.uid) if child.controller else None

    found = {
        key: Dependent(*key, can_roll=False, would_lose=losses)
        for key, template in await _templates(client, by_kind)
        if (losses := [each.loss for each in cleanups if each.is_needed_by_template(template)])
    }
    for pod in pods:
        owner, top = [(None, None), *lineage(pod, owner_of)][-1]
        kind, name = (owner.kind.lower(), owner.name) if owner else ("pod", pod.name)
        key = (pod.namespace, kind, name)
        template = _template_of(top or Workload())
        if not (needed := [each for each in cleanups if each.is_needed_by(pod, template)]):
            continue
        is_rolled = top is not None and kind in _ROLLS and rolls(top)
        can_roll = is_rolled and all(each.mended_by_rollout for each in needed)
        dependent = found.setdefault(key, Dependent(*key, can_roll))
        dependent.pods += 1
        dependent.would_lose = sorted({*dependent.would_lose, *(each.loss for each in needed)})
    return [found[key] for key in sorted(found)]


async def _templates(
    client: Client, by_kind: dict[str, list[Workload]]
) -> list[tuple[tuple[str, str, str], Pod]]:
    """List the templates that may yet make pods. A workload with no pod today counts too."""
    return [
        ((each.namespace, kind, each.name), _template_of(each))
        for kind, listed in by_kind.items()
        for each in listed
        if not (_is_stamped_out(each) or each.reports("Complete", "Failed"))
    ] + [
        ((each.namespace, "cronjob", each.name), _template_of(each.spec.job_template))
        for each in await client.list_all(CRON_JOBS.at(), _CronJob)
    ]


def _template_of(workload: Workload) -> Pod:
    return Pod(workload.spec.template.metadata, workload.spec.template.spec)


def _is_stamped_out(workload: Workload) -> bool:
    """Return whether a Deployment or a CronJob made this workload, and so is listed in its place."""
    return (kind := kind_of(workload.controller)) is not None and kind.makes is not None


def rolls(workload: Workload) -> bool:
    """Return whether a change to its template would replace every pod."""
    strategy = workload.spec.update_strategy
    return not (
        workload.spec.paused or strategy.type == "OnDelete" or strategy.rolling_update.partition
    )


async def roll(client: Client, dependent: Dependent) -> None:
    """Restart a workload as `kubectl rollout restart` does."""
    stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": timestamp(clock.now())}}
    with suppress(NotFound):
        path = _ROLLS[dependent.kind].at(dependent.namespace, dependent.name)
        await client.patch(path, {"spec": {"template": {"metadata": stamp}}})
