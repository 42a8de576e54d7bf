"""When a request must wait for another pod's drain, and is refused with its own pod untouched.

A caller that we have refused does not know that the first pod will go. If it then asks for a second,
it would lose both.
"""

from collections.abc import Iterable
from datetime import datetime

from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.text import counted
from podsteward.core.verdict import Deny
from podsteward.core.workload import Workload
from podsteward.features.drain.rules.admission import callers
from podsteward.features.drain.rules.budget.cap import has_known_strategy, is_in_range
from podsteward.features.drain.rules.pod.records import awaited, mark_of
from podsteward.features.drain.rules.pod.retries import asked_for, is_held
from podsteward.features.drain.rules.pod.sleep import follows_kusionstack
from podsteward.workloads.availability import State, count_out
from podsteward.workloads.kinds import STATEFUL_SET, workload_of


def refused_to(request: Request, pods: Iterable[Pod], *, now: datetime) -> list[Pod]:
    """Return the draining pods whose removal this caller has asked for, and has been refused."""
    return [
        each
        for each in pods
        if each.active and (mark := mark_of(each)) and asked_for(mark, request)
        if not is_held(each, now=now) and now < mark.deadline
    ]


def operators_turn(
    pod: Pod, request: Request, marked: Iterable[Pod], *, now: datetime
) -> Deny | None:
    """Keep an operator, which chooses its victim afresh after each refusal, to one at a time."""
    if not callers.may_be_operator(pod, request):
        return None
    for each in refused_to(request, marked, now=now):
        if each.uid != pod.uid and each.controller == pod.controller:
            wait = 5 if callers.may_wait(pod, request) else 0
            return untouched(f"pod {each.name} of the same owner is being deleted first", wait)
    return None


def evictors_turn(
    pod: Pod, request: Request, marked: Iterable[Pod], *, now: datetime
) -> Deny | None:
    """Keep an evictor that is not known to retry to one refused eviction, in all workloads together.

    The descheduler counts only its successes, and goes on to the next Deployment.
    """
    for each in () if follows_kusionstack(pod) else refused_to(request, marked, now=now):
        if each.uid != pod.uid and not follows_kusionstack(each):
            return untouched("an eviction that this caller has not asked for again is under way")
    return None


def replacements_turn(pod: Pod, marked: Iterable[Pod]) -> Deny | None:
    """Keep an eviction from taking the place in the budget that a sibling's replacement makes."""
    for each in marked:
        is_sibling = each.uid != pod.uid and workload_of(each) == workload_of(pod)
        if is_sibling and each.active and awaited(each):
            return untouched(f"its sibling {each.name} is being replaced first")
    return None


def members_turn(pod: Pod, owner: Workload, others: Iterable[Pod], *, now: datetime) -> Deny | None:
    """Keep a StatefulSet from deleting a member while others are out beyond what it allows.

    A member that we drain looks healthy to it if that has no gate. And when such a member goes, a
    retry that the StatefulSet has decided on a moment before may still be on its way.
    """
    ordered, in_range = owner.spec.pod_management_policy != "Parallel", is_in_range(pod, owner)
    allowed = STATEFUL_SET.max_unavailable(owner) if in_range else 1 if ordered else None
    if allowed is None or owner.terminating or not has_known_strategy(owner):
        return None
    members = (each for each in others if each.controller == pod.controller and each.uid != pod.uid)
    out = count_out(
        STATEFUL_SET.size(owner) - in_range,
        (each for each in members if is_in_range(each, owner)),
        # A Parallel one does not wait for a member that has failed, so nor may we.
        excusing=() if ordered else [State.FAILED],
        now=now,
    )
    return untouched(f"{counted(out, 'other member')} cannot serve") if out >= allowed else None


def untouched(why: str, retry_after: int = 0) -> Deny:
    message = f"{why}; this pod is untouched, so retry later"
    return Deny("NotItsTurn", message, code=429, retry_after=retry_after)
