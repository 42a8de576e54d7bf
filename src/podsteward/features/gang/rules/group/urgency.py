"""Tells the changes that need a pass at once from those that a later pass may take up.

Most of a gang's changes come while it is between two steps: its pods are still being created, or
placed, or it runs. To be wrong here only makes a decision late, by `UNHURRIED_SECONDS` at most.
"""

from collections.abc import Collection
from enum import IntEnum

from podsteward.core.pod import Pod
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.membership import is_unschedulable

UNHURRIED_SECONDS = 1


class Urgency(IntEnum):
    LATER = 0
    FOR_OTHERS = 1  # At once if some gang waits for room, or for its turn.
    AT_ONCE = 2


def of_members(group: PodGroup | None, members: Collection[Pod], *, held: bool) -> Urgency:
    """Judge a change to one of a group's members. `held` is whether any is gated."""
    if group is None:
        return Urgency.AT_ONCE
    if group.status.phase in ("Running", "Completed"):
        return Urgency.AT_ONCE if held else Urgency.LATER
    if len(members) < group.min_member:
        return Urgency.LATER
    if group.status.phase != "Inqueue":
        return Urgency.AT_ONCE
    if any(map(_is_with_the_scheduler, members)):
        return Urgency.LATER
    return Urgency.AT_ONCE if held else Urgency.FOR_OTHERS


def _is_with_the_scheduler(pod: Pod) -> bool:
    return not (pod.spec.node_name or pod.spec.scheduling_gates or is_unschedulable(pod))


def of_group(old: PodGroup | None, new: PodGroup | None, members: Urgency, hold: str) -> Urgency:
    """Judge a change to a group. `members` is what a change to a member would be."""
    if new is None:
        return Urgency.AT_ONCE
    if old and _without_reports(old) == _without_reports(new):
        return Urgency.LATER
    # Where pods are refused, the step comes before its members do.
    refused = new.status.phase == "Inqueue" or (new.waiting and hold != "gate")
    return Urgency.AT_ONCE if refused else members


def _without_reports(group: PodGroup) -> object:
    return (group.uid, group.spec, group.status.phase, group.annotations)
