"""Says why a group has too few members, and whether it can ever have enough."""

from dataclasses import dataclass

from podsteward.core.text import quoted, some_of
from podsteward.features.gang import keys
from podsteward.features.gang.rules.gang import Gang, remembered
from podsteward.features.gang.rules.owner import Owner, owned_by


@dataclass(frozen=True, slots=True)
class Wait:
    reason: str
    message: str
    needs_a_person: bool = False


@remembered
def unreachable(gang: Gang) -> Wait | None:
    """Say why the group can never have enough members, as the missing ones wait for those we hold."""
    owners = [owner for owner in gang.owners if owner.wants]
    if not owners or gang.group.controller:  # An operator may make pods that we know nothing of.
        return None
    others = sum(not any(owned_by(pod, o.workload) for o in owners) for pod in gang.active)
    reach = gang.succeeded + others + sum(_at_once(owner, gang) for owner in owners)
    if reach >= gang.group.min_member:
        return None
    causes = "; ".join(map(_cause, owners))
    message = f"needs {gang.group.min_member} members, only {reach} can exist at once: {causes}"
    return Wait("CannotReachMinMember", message, needs_a_person=True)


def _at_once(owner: Owner, gang: Gang) -> int:
    if not owner.one_at_a_time:
        return owner.wants
    own = [pod for pod in gang.active if owned_by(pod, owner.workload)]
    return max(len(own), min(owner.wants, sum(pod.ready for pod in own) + 1))


def _cause(owner: Owner) -> str:
    name, above = f"{owner.kind} {owner.workload.name}", owner.workload.controller
    if owner.one_at_a_time:
        return f"{name} starts one pod at a time (set podManagementPolicy: Parallel)"
    if owner.kind == "Job":
        return f"{name} runs {owner.wants} (raise its parallelism and completions)"
    if above and above.kind == "Deployment":
        return f"{name} is scaled to {owner.wants} (raise the Deployment's replicas)"
    return f"{name} has {owner.wants} (raise that, or lower minMember)"


@remembered
def too_few(gang: Gang) -> Wait:
    present = gang.succeeded + len(gang.core)
    message = f"needs {gang.group.min_member} members, {present} exist"
    if gang.short_tasks:
        tasks = [f"{n} more of task {quoted(task)}" for task, n in gang.short_tasks.items()]
        message = f"needs {some_of(tasks)}, by minTaskMember and the annotation {keys.TASK}"
    elif foreign := len(gang.active) - len(gang.core):
        message += f" and {foreign} wait under another scheduling gate"
    elif gang.core and not gang.lacking:
        message += "; if a held pod is the one that creates the others, take it out of the group"
    return Wait("NotEnoughTasks", message)
