"""How far the owner that asked for a drain needs it, and whether it may be told that the pod is gone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from podsteward.core.pod import Pod
from podsteward.core.traffic import is_out
from podsteward.core.workload import Workload
from podsteward.features.drain.rules.budget.cap import keeps_availability
from podsteward.features.drain.rules.plan.drain import Facts
from podsteward.features.drain.rules.pod.progress import only_sleeps
from podsteward.features.drain.rules.pod.records import Mark
from podsteward.features.drain.settings import DrainSettings
from podsteward.workloads.kinds import REPLICA_SET, is_controlled_by


@dataclass(frozen=True, slots=True)
class Siblings:
    """Siblings is the other pods of a marked pod's workload. They are walked only on need."""

    within_cap: bool  # Whether the owner's cap leaves room for this pod.
    of_owner: Iterable[Pod]
    of_deployment: Callable[[], Iterable[Pod]]
    released: Iterable[Pod]


def owners_word(
    pod: Pod,
    mark: Mark,
    settings: DrainSettings,
    deployment: Workload | None,
    siblings: Siblings,
    facts: Facts,
    refusals: int,
    *,
    now: datetime,
) -> Facts:
    """Add the owner's wish to the facts. `refusals` is how often a policy has refused a release."""
    wanted = siblings.within_cap
    if not is_controlled_by(pod, REPLICA_SET):
        return replace(facts, wanted=wanted)
    if deployment and (mark.tentative or refusals) and wanted and not is_out(pod):
        serving = sum(e.active and e.ready and not is_out(e) for e in siblings.of_deployment())
        wanted = not pod.ready or keeps_availability(deployment, serving)
    facts = replace(facts, wanted=wanted, may_doom=not mark.tentative and refusals < 2)
    if deployment is None or refusals:
        return facts
    # `kubectl exec deploy/NAME` takes the pod that has been Ready longest, released or not. So
    # the ReplicaSet keeps its last pod, and the rollout is unfinished, while an old one is Ready.
    is_last = not any(
        each.active and each.uid != pod.uid and not only_sleeps(each, settings, now=now)
        for each in siblings.of_owner
    )
    outlasts = is_last and any(each.active and each.ready for each in siblings.released)
    keeps = outlasts or (is_last and pod.ready)
    return replace(facts, deployment=None if keeps else deployment, outlasts_siblings=outlasts)
