"""Where a pod, or a group, stands with gang."""

from datetime import datetime

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus, missed
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import IN_LINE, PodGroup
from podsteward.features.gang.rules.group.membership import gated, group_of
from podsteward.features.gang.rules.group.shortfall import MEMBERS_LOST
from podsteward.features.gang.settings import GangSettings

_NO_ADMITTER = "if this lasts, no admitter is at work: run `podsteward check`"
_ADVICE = {
    "NeverFits": "ask for less, or make room for it: no gang's end will be enough",
    MEMBERS_LOST: "mend its pods, or make room for them; a Job with no room gives up its own",
    **dict.fromkeys(
        (*IN_LINE, "Preempting", "Preempted"),
        "it waits its turn; `podsteward queues` shows the line",
    ),
    "WaitingForNodes": "it starts when they are all there; the autoscaler's log says how far it is",
}


def asked_ago(group: PodGroup, now: datetime) -> str:
    """Return the end of the message of a group that waits for nodes. Stored, it would grow old."""
    record, why = group.admission, group.unschedulable
    if not (record and record.asked and why and why.reason == "WaitingForNodes"):
        return ""
    seconds = max(int((now - record.asked).total_seconds()), 0)
    return f"; asked {seconds // 60} m ago" if seconds >= 60 else f"; asked {seconds} s ago"


def status_of_group(group: PodGroup, now: datetime) -> FeatureStatus:
    phase, record = group.status.phase or "Pending", group.admission
    summary = f"PodGroup {group.name} is {phase}, with minMember {group.min_member}, in queue {group.queue}"
    why = group.unschedulable
    if why and why.reason == MEMBERS_LOST:
        since = (record and record.short_since) or why.since
        return FeatureStatus(
            "gang", "ShortOfMembers", summary, (why.message,), since, _ADVICE[MEMBERS_LOST]
        )
    if not group.waiting:
        placing = phase == "Inqueue"
        waits = (why.message if why else "its members to be placed",) if placing or why else ()
        return FeatureStatus(
            "gang", phase, summary, waits, record.admitted if record and placing else None
        )
    if record and record.retry_at:
        summary += f"; it was rolled back, and is tried again from {timestamp(record.retry_at)}"
    if starts := group.annotations.get(keys.STARTS):
        summary += f"; its start is {starts}"
    if why is None:
        return FeatureStatus("gang", phase, summary, ("the admitter",), group.created, _NO_ADMITTER)
    advice = "supply what it waits for, or ask for less; it is admitted as soon as it fits"
    waits, advice = (
        ((why.message or why.reason) + asked_ago(group, now),),
        _ADVICE.get(why.reason, advice),
    )
    return FeatureStatus("gang", phase, summary, waits, group.created, advice, why.reason)


def status_of(
    pod: Pod, group: PodGroup | None, settings: GangSettings, now: datetime
) -> FeatureStatus:
    name, held = group_of(pod, settings), gated(pod) and pod.active
    name = name or (group.name if group else None)  # A plain pod, in a namespace with a Queue.
    if name is None and not held:
        if any(key in pod.annotations for key in (keys.GROUP_NAME, keys.MIN_MEMBER)):
            summary = "its scheduler is not in gang.schedulers, or another gang system has it"
            return FeatureStatus("gang", "LeftToOthers", summary)
        advice = f"to opt in, give the template the annotation {keys.MIN_MEMBER}"
        return FeatureStatus("gang", "NotOptedIn", "it belongs to no group", advice=advice)
    if not held and pod.active and (group is None or group.waiting):
        return missed(
            "gang", f"is not held, though PodGroup {name} is {'Pending' if group else 'absent'}"
        )
    if not held:
        return FeatureStatus("gang", "Released", f"a member of PodGroup {name}, and not held")
    summary = f"held by our scheduling gate, as a member of PodGroup {name}"
    if group is None:
        advice = f"create that PodGroup, or use {keys.MIN_MEMBER} to have one made"
        return FeatureStatus(
            "gang", "Held", summary, ("its PodGroup to exist",), pod.created, advice
        )
    whole = status_of_group(group, now)
    waits = whole.waiting_for or ("the admitter",)
    return FeatureStatus("gang", "Held", summary, waits, pod.created, whole.advice)
