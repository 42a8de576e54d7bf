"""The answer to a DELETE or an eviction."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.objects import Json, timestamp
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.traffic import opted_in
from podsteward.core.verdict import PASS, Allow, Deny
from podsteward.features.drain.rules.admission import callers
from podsteward.features.drain.rules.admission.creation import is_of_a_job, left_to_kusionstack
from podsteward.features.drain.rules.pod import release, retries
from podsteward.features.drain.rules.pod.mark import marking, own_deletion_cost
from podsteward.features.drain.rules.pod.progress import (
    KUBELET_LAG,
    only_sleeps,
    progress,
    protection_finalizers,
    returning_until,
)
from podsteward.features.drain.rules.pod.records import Mark, awaited, labelled, mark_of
from podsteward.features.drain.rules.pod.sleep import follows_kusionstack
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings

# The scheduler would pick other victims, and taint eviction gives up after 50 ms.
_URGENT = {
    "PreemptionByScheduler",
    "DeletionByTaintManager",
    "DeletionByDeviceTaintManager",
    "DeletionByPodGC",
}


@dataclass(frozen=True, slots=True)
class Circumstances:
    """Circumstances is what bears on a review besides its pod."""

    namespace_terminating: bool = False
    kusionstack_runs: bool = False
    contested: bool = False  # Another webhook could refuse this request.


@dataclass(frozen=True, slots=True)
class Drain:
    """Drain is the decision that the pod cannot go yet."""

    mark: Mark
    takes_turn: bool = False  # The mark is new, so the request needs its turn and its slot.
    sleeps: bool = False  # The pod may go at once after all, unless it has to be replaced first.


@dataclass(frozen=True, slots=True)
class Drained:
    """Drained is the decision that the pod's drain is over."""

    mark: Mark


def admit_removal(
    pod: Pod, request: Request, settings: DrainSettings, facts: Circumstances, *, now: datetime
) -> Allow | Deny | Drain | Drained:
    mark = mark_of(pod)
    theirs = left_to_kusionstack(pod, kusionstack_runs=facts.kusionstack_runs)
    if theirs or not (opted_in(pod) or mark):
        return PASS
    by_replica_set = callers.is_replica_set(pod, request)
    # A ReplicaSet whose cache is behind would wait for a deletion that it never hears of.
    if mark and by_replica_set and release.is_released(pod):
        return Drain(mark)
    if (
        reason := "NamespaceTerminating"
        if facts.namespace_terminating
        else _exemption(pod, request)
    ):
        return Allow(reason)
    if mark is None:
        return _admit_first(pod, request, settings, now)
    if awaited(pod):
        if request.evicts or callers.is_owner(request):
            return Drain(mark)
        return _taking_over(pod, mark, request, facts, now)
    if now < mark.deadline and not progress(pod, settings, now=now).drained:
        return _taking_over(pod, mark, request, facts, now)
    # Whoever else has asked gets to end the pod: a retry by name would else fail, or would delete
    # a StatefulSet's next pod, and an eviction would miss its last look at the budget.
    expected = now < retries.retry_expected_until(pod, mark) and not retries.asked_for(
        mark, request
    )
    ours_to_end = by_replica_set and not (mark.tentative and mark.by_owner)
    if ours_to_end or (expected and not callers.may_wait(pod, request)):
        return Drain(mark)
    return Drained(mark)


def _admit_first(
    pod: Pod, request: Request, settings: DrainSettings, now: datetime
) -> Allow | Deny | Drain:
    if lapse := retries.lapse_of(pod, now=now):
        if retries.asked_for(lapse, request):
            return Allow("RefusedBefore")
        if callers.is_replica_set(pod, request) and now < lapse.at + KUBELET_LAG:
            # It has a pod too many, and chose this one by the mark or the gate that we gave it.
            return Deny("Returning", f"pod {pod.name} is returning to service; retry", code=429)
    times, sleeps = timing(pod, settings), only_sleeps(pod, settings, now=now)
    may_work = times.check and all(each.state.running for each in pod.status.container_statuses)
    is_out = traffic.closed_by_us(pod) and progress(pod, settings, now=now).drained
    if not may_work and (is_out or not _may_have_traffic(pod, now)):
        return Allow("NotServing")
    deadline = now + timedelta(seconds=times.deadline_seconds)
    mark = _mark_for(pod, request, started=now, deadline=deadline)
    return Drain(mark, takes_turn=True, sleeps=sleeps)


def _taking_over(
    pod: Pod, mark: Mark, request: Request, facts: Circumstances, now: datetime
) -> Drain:
    """Let a firmer request take a mark over: an owner may change its mind, and an evictor give up."""
    left = mark.tentative and not retries.is_held(pod, now=now)  # Two held ones would take turns.
    firmer = mark.by_owner or (not request.evicts and (mark.verb != "delete" or left))
    stands = not (mark.by_owner or mark.tentative)
    repeats = retries.asked_for(mark, request) or callers.is_owner(request)
    if repeats or not firmer or (stands and facts.contested):
        return Drain(mark)
    taken = _mark_for(pod, request, started=mark.started, deadline=mark.deadline)
    return Drain(replace(taken, tentative=not stands), takes_turn=request.evicts)


def may_be_held(pod: Pod, request: Request, *, now: datetime) -> bool:
    """Return whether this review may stay open while the pod drains.

    The retry of a caller that has been refused once is not held: it would keep a seat in the API
    server for all of a long drain.
    """
    if follows_kusionstack(pod) or callers.is_built_in(request.user_info.username):
        return False
    mark = mark_of(pod)
    return not (mark and retries.asked_for(mark, request)) or retries.is_held(pod, now=now)


def recording(
    pod: Pod,
    drain: Drain,
    request: Request,
    settings: DrainSettings,
    *,
    contested: bool,
    held_seconds: float,
    abandoned: bool,
    records: Mapping[str, str | None],
    now: datetime,
) -> tuple[Mark, Json | None]:
    """Return the mark as this review leaves it, and the patch that takes, if it takes one.

    `held_seconds` is how much longer the review stays open. With 0 it is refused now.
    """
    mark, stored = drain.mark, mark_of(pod)
    if retries.asked_for(mark, request) and (stored is None or mark.tentative):
        # A refusal promises the deletion, unless somebody else may have refused it too.
        tentative = contested or abandoned or held_seconds > 0
        is_member = callers.is_stateful_set(pod, request) and traffic.has_gate(pod)
        # A StatefulSet does not go on with its update while a member is unready.
        ready_again = mark.ready_again or (tentative and is_member)
        mark = replace(mark, tentative=tentative, ready_again=ready_again)
    seconds = held_seconds or _retry_after(pod, mark, request, settings, now)
    if mark.tentative and not held_seconds and (seconds or abandoned or request.evicts):
        seconds = settings.hand_off_seconds + (0 if abandoned else seconds) or 1
    if retries.asked_for(mark, request) or (seconds and not mark.tentative):
        records = {**records, **retries.expecting(pod, seconds, held=held_seconds > 0, now=now)}
    if mark != stored or records:
        return mark, marking(pod, mark, records)
    return mark, None


def _may_have_traffic(pod: Pod, now: datetime) -> bool:
    """Return whether anything may still send to the pod.

    One that we took out for a restart may be newly unready. After a reversed scale-down, a DELETE
    that was still on its way must not remove the pod before the kubelet has seen its open gate.
    """
    returning = now < (returning_until(pod) or now)
    return bool(pod.ready or protection_finalizers(pod) or traffic.closed_by_us(pod) or returning)


def urgency(pod: Pod) -> str | None:
    """Return why the pod is being removed, if that is by one who cannot be made to wait."""
    found = pod.condition("DisruptionTarget")
    return found.reason if found and found.status == "True" and found.reason in _URGENT else None


def _exemption(pod: Pod, request: Request) -> str | None:
    options = request.delete_options
    expected = options.preconditions
    if request.is_dry_run:
        return "DryRun"
    if not pod.active or pod.status.phase != "Running" or not pod.spec.node_name:
        return "NotRunning"
    # The API server fills in the pod's own grace period, so a pod's own 0 is no sign of force.
    if options.grace_period_seconds == 0 and pod.spec.termination_grace_period_seconds > 0:
        return "Forced"
    if "system:nodes" in request.user_info.groups:
        return "Kubelet"
    if reason := urgency(pod):
        return reason
    if is_of_a_job(pod):
        return "JobPod"  # A Job stops tracking a pod before it deletes it.
    # Only for an eviction does the API server look at these after it has asked us.
    if request.evicts and (
        expected.uid not in (None, pod.uid)
        or expected.resource_version not in (None, pod.metadata.resource_version)
    ):
        return "PreconditionFails"
    return None


def _mark_for(pod: Pod, request: Request, *, started: datetime, deadline: datetime) -> Mark:
    options, requester = request.delete_options, request.user_info.username
    return Mark(
        pod.uid,
        started,
        deadline,
        verb=retries.verb_of(request),
        requester=requester,
        by_owner=callers.is_owner(request) and not (request.evicts or labelled(pod)),
        grace_period_seconds=options.grace_period_seconds,
        propagation_policy="Orphan" if options.orphan_dependents else options.propagation_policy,
        deletion_cost=own_deletion_cost(pod),
    )


def _retry_after(
    pod: Pod, mark: Mark, request: Request, settings: DrainSettings, now: datetime
) -> int:
    waits = callers.may_wait(pod, request)
    return retries.retry_after(pod, mark, timing(pod, settings), now=now) if waits else 0


def refusal(
    pod: Pod,
    mark: Mark,
    request: Request,
    settings: DrainSettings,
    *,
    replacing: bool,
    now: datetime,
) -> Deny:
    """Return the answer to a caller that is not held, or not any longer."""
    by, promised = timestamp(mark.deadline), not mark.tentative
    waits = ", ".join(progress(pod, settings, now=now).waiting_for) or "its deletion"
    if replacing:
        message = (
            f"pod {pod.name} stays in service until its replacement is available, which may take "
            f"until {by}; retry later"
        )
    elif promised:
        message = (
            f"the deletion of pod {pod.name} is under way and needs no retry: it is leaving "
            f"traffic first, and goes by {by} at the latest. Waiting for {waits}"
        )
    else:
        message = (
            f"pod {pod.name} is leaving traffic first, until {by} at the latest; retry, or it "
            f"returns to service. Waiting for {waits}"
        )
    # A ReplicaSet takes any refusal but 404 for a failure, reports it, and retries at its
    # neighbours' cost. It does not repeat a 404, so the pod must end without it even if we die:
    # by its `activeDeadlineSeconds`, or by the held request, which then goes through.
    ends = release.is_doomed(pod) or release.is_released(pod) or retries.is_held(pod, now=now)
    return Deny(
        "Replacing" if replacing else "Draining",
        message,
        code=404 if ends and callers.is_replica_set(pod, request) else 429,  # kubectl outlasts 429.
        retry_after=_retry_after(pod, mark, request, settings, now),
        cause=traffic.DELETION_UNDER_WAY if promised else "",
    )
