"""The controller's next step for an evicted pod that waits for its replacement."""

from dataclasses import replace
from datetime import datetime, timedelta

from msgspec import structs

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules import mark as marks
from podsteward.features.drain.rules import release
from podsteward.features.drain.rules.gate import keep_gate
from podsteward.features.drain.rules.mark import Mark
from podsteward.features.drain.rules.progress import timing
from podsteward.features.drain.rules.replacement import Replacement
from podsteward.features.drain.rules.steps import Annotate, Plan, Release
from podsteward.features.drain.settings import DrainSettings

_LOOK_AGAIN = timedelta(seconds=0.5)  # For a replacement. It reads only caches until one is there.


def plan_replacement(
    pod: Pod,
    mark: Mark,
    settings: DrainSettings,
    *,
    deployment: Workload | None,
    missing: str,
    now: datetime,
) -> Plan:
    """Plan the next write for an evicted pod that waits for its replacement.

    `missing` says what it waits for. It is empty once the pod may drain, and has its budget's slot.
    """
    if not release.is_released(pod):
        if deployment is None or now >= mark.deadline:
            failure = (
                "no replacement was started, as the pod could not be released to its Deployment"
            )
            return _give_up(pod, failure, now)
        note = f"Starting a replacement before the eviction that {mark.requester} asked for"
        return Plan(Release(release.releasing(pod, deployment)), Notice("ReplacingFirst", note))
    if not missing or (now >= mark.deadline and not release.can_return(pod)):
        deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
        restarted = structs.replace(mark, started=now, deadline=deadline)
        return Plan(Annotate(marks.marking(pod, restarted)))
    if now < mark.deadline:
        plan = keep_gate(pod, settings, now, leaving=False)
        return replace(plan, wake_at=min(now + _LOOK_AGAIN, mark.deadline))
    return _give_up(
        pod, f"no replacement was available by {timestamp(mark.deadline)}, as {missing}", now
    )


def _give_up(pod: Pod, failure: str, now: datetime) -> Plan:
    record = Replacement(pod.uid, failure=failure, failed=now)
    note = f"The pod stays with its ReplicaSet, and an eviction now takes its usual way: {failure}"
    patch = marks.unmarking(pod, {keys.REPLACEMENT: record.encode()})
    return Plan(Annotate(patch), Notice("ReplacementFailed", note, warning=True))
