"""Tells when a gang that has started is short of members, and for how long it may be."""

from podsteward.core.pod import Pod
from podsteward.core.settings import DAY
from podsteward.core.text import quoted, whole_number
from podsteward.features.gang import keys
from podsteward.features.gang.rules.gang import Gang, remembered
from podsteward.features.gang.rules.membership import is_unschedulable
from podsteward.features.gang.rules.min_member import Wait
from podsteward.features.gang.settings import GangSettings

MEMBERS_LOST = "MembersLost"

_STARTING = ("", "ContainerCreating", "PodInitializing")


def trouble(pod: Pod) -> str:
    """Return why a container cannot run, such as ImagePullBackOff. Empty if none has failed."""
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if (waiting := status.state.waiting) and waiting.reason not in _STARTING:
            # The kubelet goes back and forth between these two.
            return waiting.reason.replace("ErrImagePull", "ImagePullBackOff")
    return ""


def asked_recovery_seconds(text: str) -> int | None:
    number = whole_number(text.strip())
    return number if number is not None and number <= DAY else None


def recovery_seconds(gang: Gang, settings: GangSettings) -> int:
    """Return how long the gang may be short of members before it gives way. 0 if for ever."""
    if not gang.owners or gang.is_long_running:  # Its survivors may be serving.
        return 0
    asked = asked_recovery_seconds(gang.annotation(keys.RECOVERY_SECONDS))
    return settings.recovery_seconds if asked is None else asked


@remembered
def is_short(gang: Gang) -> bool:
    """Return whether fewer than minMember run. Members that are merely finishing are no loss."""
    if not (gang.active or gang.lacking):
        return False
    if any(owner.in_rollout for owner in gang.owners) and not any(map(is_unschedulable, gang.core)):
        return False
    return not gang.is_whole or _running(gang) < gang.group.min_member


def shortfall(gang: Gang, *, overdue: bool) -> Wait | None:
    """Say what a short gang lacks. One whose members are only starting lacks nothing yet."""
    failing = next((pod for pod in gang.active if trouble(pod)), None)
    if gang.is_whole and not (failing or overdue):
        return None
    message = f"is short of members: {_running(gang)} of {gang.group.min_member} run"
    if failing:
        message += f"; pod {failing.name} is in {trouble(failing)}"
    elif not gang.is_whole:
        message += f", and {gang.placed} have a node"
    ending = "it gives up its room when another gang waits" if overdue else "the rest run on"
    if (text := gang.annotation(keys.RECOVERY_SECONDS)) and asked_recovery_seconds(text) is None:
        ending += f"; {keys.RECOVERY_SECONDS} is {quoted(text)}, which is no number of seconds"
    return Wait(MEMBERS_LOST, f"{message}; {ending}", needs_a_person=True)


def _running(gang: Gang) -> int:
    return gang.succeeded + sum(p.status.phase == "Running" and not trouble(p) for p in gang.active)
