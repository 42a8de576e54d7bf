"""The answer to a DELETE or an eviction."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.verdict import PASS, Allow, Deny
from podsteward.features.drain.rules import callers, release, replacement
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.mark import (
    Mark,
    labelled,
    mark_of,
    opted_in,
    own_deletion_cost,
)
from podsteward.features.drain.rules.progress import (
    progress,
    protection_finalizers,
    returning_until,
    timing,
)
from podsteward.features.drain.settings import DrainSettings

# The scheduler would pick other victims, and taint eviction gives up after 50 ms.
_URGENT = {
    "PreemptionByScheduler",
    "DeletionByTaintManager",
    "DeletionByDeviceTaintManager",
    "DeletionByPodGC",
}


@dataclass(frozen=True, slots=True)
class Begin:
    """Begin is the decision to write the mark, and then to refuse."""

    mark: Mark
    refusal: Deny


@dataclass(frozen=True, slots=True)
class Finish:
    """Finish is the decision to delete the pod and allow, as a second look at the budget could refuse
    for ever.
    """

    mark: Mark


def admit_removal(
    pod: Pod,
    request: Request,
    settings: DrainSettings,
    *,
    namespace_terminating: bool,
    kusionstack_runs: bool,
    now: datetime,
) -> Allow | Deny | Begin | Finish:
    mark = mark_of(pod)
    if not (opted_in(pod) or mark) or left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs):
        return PASS
    # A ReplicaSet whose cache is behind would wait for a deletion that it never hears of.
    if mark and release.is_released(pod) and callers.is_replica_set(pod, request):
        return _refusal(pod, mark, request, settings, now)
    if reason := "NamespaceTerminating" if namespace_terminating else _exemption(pod, request):
        return Allow(reason)
    if mark and replacement.awaited(pod):
        if request.evicts:
            return awaiting_replacement(pod, mark)
        if callers.is_owner(request):
            return _refusal(pod, mark, request, settings, now)
        mark = None  # A delete waits for no replacement, so its drain starts afresh.
    if mark is None:
        times, statuses = timing(pod, settings), pod.status.container_statuses
        may_work = times.check and all(each.state.running for each in statuses)  # Ready or not.
        if not may_work and (
            not _may_have_traffic(pod, now) or progress(pod, settings, now=now).drained
        ):
            return Allow("NotServing")
        deadline = now + timedelta(seconds=times.deadline_seconds)
        mark = _mark_for(pod, request, started=now, deadline=deadline)
        return Begin(mark, _refusal(pod, mark, request, settings, now))
    if now >= mark.deadline or progress(pod, settings, now=now).drained:
        # A caller that waits retries by name. It would fail, or delete a StatefulSet's next pod.
        if now < callers.retry_expected_until(pod, mark) and not callers.may_wait(pod, request):
            return _refusal(pod, mark, request, settings, now)
        uncounted = not pod.ready or traffic.closed_by_us(pod)  # By its disruption budget.
        return Finish(mark) if request.evicts and uncounted else Allow("Drained")
    # An owner's wish may be withdrawn, and an eviction waits for its hand-off. A firmer one takes over.
    firmer = mark.by_owner or (mark.verb != "delete" and not request.evicts)
    refusal = _refusal(pod, mark, request, settings, now)
    if firmer and not callers.is_owner(request):
        return Begin(_mark_for(pod, request, started=mark.started, deadline=mark.deadline), refusal)
    return refusal


def _may_have_traffic(pod: Pod, now: datetime) -> bool:
    """Return whether anything may still send to the pod.

    One that we took out for a restart may be newly unready. After a reversed scale-down, a DELETE
    that was still on its way must not remove the pod before the kubelet has seen its open gate.
    """
    returning = now < (returning_until(pod) or now)
    return bool(pod.ready or protection_finalizers(pod) or traffic.closed_by_us(pod) or returning)


def is_of_a_job(pod: Pod) -> bool:
    return (owner := pod.controller) is not None and (owner.api_version, owner.kind) == (
        "batch/v1",
        "Job",
    )


def _exemption(pod: Pod, request: Request) -> str | None:
    options = request.delete_options
    disruption = pod.condition("DisruptionTarget")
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
    if disruption and disruption.status == "True" and disruption.reason in _URGENT:
        return disruption.reason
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
        verb="evict" if request.evicts else "delete",
        requester=requester,
        by_owner=callers.is_owner(request) and not (request.evicts or labelled(pod)),
        grace_period_seconds=options.grace_period_seconds,
        propagation_policy="Orphan" if options.orphan_dependents else options.propagation_policy,
        deletion_cost=own_deletion_cost(pod),
    )


def _refusal(
    pod: Pod, mark: Mark, request: Request, settings: DrainSettings, now: datetime
) -> Deny:
    waits = ", ".join(progress(pod, settings, now=now).waiting_for) or "its deletion"
    message = (
        f"the deletion of pod {pod.name} {traffic.UNDER_WAY}: it is leaving traffic "
        f"first, and goes by {timestamp(mark.deadline)} at the latest. Waiting for {waits}"
    )
    if callers.is_replica_set(pod, request):
        # It takes any other refusal for a failure, reports it, and retries at its neighbours' cost.
        return Deny("Draining", message, code=404)
    wait = 0
    if callers.may_wait(pod, request):
        wait = callers.retry_after(pod, mark, timing(pod, settings), now=now)
    # 429 is the one refusal that kubectl outlasts.
    return Deny("Draining", message, code=429, retry_after=wait)


def awaiting_replacement(pod: Pod, mark: Mark) -> Deny:
    message = (
        f"pod {pod.name} {traffic.AWAITS_REPLACEMENT}, which may take "
        f"until {timestamp(mark.deadline)}; retry later"
    )
    return Deny("Replacing", message, code=429)
