"""The controller's next step for a pod that waits for its replacement."""

from dataclasses import replace
from datetime import datetime, timedelta

from msgspec import structs

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.drain import keys
from podsteward.features.drain.rules.plan.gate import keep_gate
from podsteward.features.drain.rules.plan.steps import Annotate, Plan
from podsteward.features.drain.rules.pod import mark as marks
from podsteward.features.drain.rules.pod import release
from podsteward.features.drain.rules.pod.records import Mark, Replacement
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings

_LOOK_AGAIN = timedelta(seconds=0.5)  # For a replacement. It reads only caches until one is there.


def plan_replacement(
    pod: Pod,
    mark: Mark,
    settings: DrainSettings,
    *,
    missing: str,
    refusal: str,
    ends: bool,
    now: datetime,
) -> Plan:
    """Plan the next write for a pod that waits for its replacement.

    `missing` says what it waits for. It is empty once the pod may drain, and has its budget's slot.
    `refusal` says why no replacement could be created. With `ends`, its node will kill it.
    """
    deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
    restarted = structs.replace(mark, started=now, deadline=deadline)
    if not missing:
        return Plan(Annotate(marks.marking(pod, restarted, {keys.REPLACEMENT: None})))
    if now < mark.deadline and not refusal:
        plan = keep_gate(pod, settings, now, leaving=False)
        return replace(plan, wake_at=min(now + _LOOK_AGAIN, mark.deadline))
    failure = (
        f"no replacement could be created: {refusal}"
        if refusal
        else f"no replacement was available by {timestamp(mark.deadline)}, as {missing}"
    )
    records = {keys.REPLACEMENT: Replacement(pod.uid, failure=failure, failed=now).encode()}
    if ends:  # No budget can keep it now, and putting it back would cost the replacement its start.
        restarted = structs.replace(restarted, verb="delete", tentative=False)
    if restarted.verb == "evict" and release.can_return(pod):
        patch, outcome = marks.unmarking(pod, records), "An eviction now takes its usual way"
    else:
        patch, outcome = marks.marking(pod, restarted, records), "The pod is deleted all the same"
    return Plan(Annotate(patch), Notice("ReplacementFailed", f"{outcome}: {failure}", warning=True))
