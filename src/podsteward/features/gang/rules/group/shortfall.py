"""Why a gang has too few members, before its start or after, and for how long it may."""

from podsteward.core.pod import Pod
from podsteward.core.settings import DAY
from podsteward.core.text import quoted, some_of, whole_number
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Wait
from podsteward.features.gang.rules.group.gang import Gang, remembered
from podsteward.features.gang.rules.group.membership import is_unschedulable
from podsteward.features.gang.rules.group.owner import Owner, deployment_of, owned_by
from podsteward.features.gang.settings import GangSettings


@remembered
def unreachable(gang: Gang) -> Wait | None:
    """Say why the group can never have enough members, as the missing ones wait for those we hold."""
    owners = [owner for owner in gang.owners if owner.wants]
    if _is_automatic(gang) and gang.active and not any(pod.controller for pod in gang.active):
        return Wait("CannotReachMinMember", alone_advice(gang.group.min_member), True)
    if not owners or gang.group.controller:  # An operator may make pods that we know nothing of.
        return None
    others = sum(not any(owned_by(pod, o.workload) for o in owners) for pod in gang.active)
    reach = gang.succeeded + others + sum(_at_once(owner, gang) for owner in owners)
    if reach >= gang.group.min_member:
        return None
    causes = "; ".join(map(_cause, owners)) + _if_alone(gang)
    message = f"needs {gang.group.min_member} members, only {reach} can exist at once: {causes}"
    return Wait("CannotReachMinMember", message, needs_a_person=True)


def alone_advice(min_member: int) -> str:
    return (
        f"{keys.MIN_MEMBER} joins only the pods of one owner; for pods with no owner or with one "
        f"each, create a PodGroup with minMember: {min_member}, and name it in {keys.GROUP_NAME}"
    )


def _is_automatic(gang: Gang) -> bool:
    return gang.group.labels.get(keys.MANAGED_BY) == keys.US


def _if_alone(gang: Gang) -> str:
    """Add the advice for Dask's workers, each of which has a Deployment of its own."""
    is_alone = _is_automatic(gang) and len(gang.active) + gang.uncreated.total() == 1
    return f"; {alone_advice(gang.group.min_member)}" if is_alone else ""


def _at_once(owner: Owner, gang: Gang) -> int:
    if not owner.one_at_a_time:
        return owner.wants
    own = [pod for pod in gang.active if owned_by(pod, owner.workload)]
    return max(len(own), min(owner.wants, sum(pod.ready for pod in own) + 1))


def _cause(owner: Owner) -> str:
    name = f"{owner.kind.name} {owner.workload.name}"
    if owner.one_at_a_time:
        return f"{name} starts one pod at a time (set podManagementPolicy: Parallel)"
    if owner.kind.ends:
        return f"{name} runs {owner.wants} (raise its parallelism and completions)"
    if deployment_of(owner.workload):
        return f"{name} is scaled to {owner.wants} (raise the Deployment's replicas)"
    return f"{name} has {owner.wants} (raise that, or lower minMember)"


@remembered
def too_few(gang: Gang) -> Wait:
    message = f"needs {gang.group.min_member} members, {gang.present} exist"
    if gang.short_tasks:
        tasks = [f"{n} more of task {quoted(task)}" for task, n in gang.short_tasks.items()]
        message = f"needs {some_of(tasks)}, by minTaskMember and the annotation {keys.TASK}"
    elif foreign := len(gang.active) - len(gang.core):
        message += f" and {foreign} wait under another scheduling gate"
    elif not gang.lacking and (advice := _if_alone(gang)):
        message += advice
    elif gang.core and not gang.lacking:
        message += "; if a held pod is the one that creates the others, take it out of the group"
    return Wait("NotEnoughTasks", message)


MEMBERS_LOST = "MembersLost"
STRANDED_SECONDS = 60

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
    # Unless a time is set, only a member with no node counts, so a slow image pull does not.
    default = STRANDED_SECONDS if any(not pod.spec.node_name for pod in gang.core) else 0
    return next(each for each in (asked, settings.recovery_seconds, default) if each is not None)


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
    ending = "it gives up its room when that helps a gang" if overdue else "the rest run on"
    if (text := gang.annotation(keys.RECOVERY_SECONDS)) and asked_recovery_seconds(text) is None:
        ending += f"; {keys.RECOVERY_SECONDS} is {quoted(text)}, which is no number of seconds"
    return Wait(MEMBERS_LOST, f"{message}; {ending}", needs_a_person=True)


def _running(gang: Gang) -> int:
    return gang.succeeded + sum(p.status.phase == "Running" and not trouble(p) for p in gang.active)
