"""The writes that make a PodGroup and a Queue say what a pass found."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import msgspec

from podsteward.core.objects import Json, timestamp
from podsteward.core.quantity import spell_amount
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import (
    IN_LINE,
    GroupCondition,
    GroupStatus,
    PodGroup,
    Queue,
)
from podsteward.features.gang.rules.group.gang import Gang, workload_name
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.requests import Usage, is_derived


def group_patch(decision: GroupDecision, settings: GangSettings, *, now: datetime) -> Json | None:
    """Return the patch that brings a group up to date, or None if it is."""
    gang, old = decision.gang, decision.gang.group.status
    annotations: Json = {keys.ADMISSION: decision.record.encode()}
    moved = decision.record != gang.record
    if workload := workload_name(gang):
        annotations[keys.WORKLOAD] = workload
        moved |= workload != gang.group.annotations.get(keys.WORKLOAD)
    phase = decision.record.phase
    if decision.start or not (decision.wait and decision.wait.reason in IN_LINE):
        annotations[keys.STARTS] = starts = str(decision.start or "") or None
        moved |= starts != gang.group.annotations.get(keys.STARTS)
    if settings.hold == "strict" and phase == "Pending" and not old.phase:
        phase = ""  # There an empty phase lets pods in, and that is not ours to change.
    conditions = []
    if wait := decision.explained():
        conditions.append(("Unschedulable", wait.reason, wait.message))
    elif phase in ("Running", "Completed") and not decision.record.never_started:
        conditions.append(("Scheduled", "MinMemberPlaced", ""))
    since = {(each.type, each.reason): each.last_transition_time for each in old.conditions}
    status = GroupStatus(
        phase,
        tuple(
            GroupCondition(
                kind, "True", reason, message, since.get((kind, reason)) or timestamp(now)
            )
            for kind, reason, message in conditions
        ),
        running=gang.phases["Running"],
        succeeded=gang.phases["Succeeded"],
        failed=gang.phases["Failed"],
    )
    if status == old and not moved:
        return None
    return {
        "metadata": gang.group.preconditions | {"annotations": annotations},
        "status": msgspec.to_builtins(status) | {"phase": phase or None},
    }


def queue_patch(queue: Queue, groups: Iterable[PodGroup], allocated: Usage) -> Json | None:
    phases = Counter((group.status.phase or "Pending").lower() for group in groups)
    counts = {name: phases[name] for name in ("pending", "inqueue", "running", "completed")}
    spelled = {
        name: spell_amount(name, n) for name, n in allocated.items() if n and not is_derived(name)
    }
    old = queue.status
    same = all(getattr(old, name) == count for name, count in counts.items())
    if same and old.state and (old.allocated or {}) == spelled:
        return None
    status = counts | {"state": old.state or "Open"}
    return {
        "metadata": queue.preconditions,
        "status": status | {"allocated": dict.fromkeys(old.allocated or ()) | spelled},
    }


def is_history(gang: Gang) -> bool:
    """Return whether a gang has finished and its group says so in full, so that no pass needs it."""
    group, record = gang.group, gang.record
    return (
        record is not None
        and record.phase == group.status.phase == "Completed"
        and gang.empty
        and not (gang.idle or group.unschedulable or group.status.running)
        and (group.status.succeeded, group.status.failed)
        == (gang.phases["Succeeded"], gang.phases["Failed"])
        and group.annotations.get(keys.WORKLOAD, "") == workload_name(gang)
    )
