"""The answer to a DELETE or an eviction."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.verdict import PASS, Allow, Deny
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.mark import (
    Mark,
    labelled,
    mark_of,
    opted_in,
    own_deletion_cost,
)
from podsteward.features.drain.rules.progress import progress, protection_finalizers, timing
from podsteward.features.drain.settings import DrainSettings

_CONTROLLER = "system:serviceaccount:kube-system:"
_OWNERS = {
    f"{_CONTROLLER}replicaset-controller",
    f"{_CONTROLLER}statefulset-controller",
    f"{_CONTROLLER}daemon-set-controller",
    "system:kube-controller-manager",  # All of them, without --use-service-account-credentials.
}
_KUBELET_LAG = timedelta(seconds=10)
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
    if not opted_in(pod) or left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs):
        return PASS
    if reason := "NamespaceTerminating" if namespace_terminating else _exemption(pod, request):
        return Allow(reason)
    if not traffic.has_gate(pod):
        warning = f"pod {pod.name} is older than its opt-in: it has no gate, and is not drained"
        return Allow("NoGate", warnings=(warning,))

    mark = mark_of(pod)
    if mark is None:
        # A pod that we took out for a restart may be so newly unready that traffic still comes.
        if not (
            pod.ready
            or protection_finalizers(pod)
            or traffic.closed_by_us(pod)
            or _returning(pod, now)
        ):
            return Allow("NotServing")
        deadline = now + timedelta(seconds=timing(pod, settings).deadline_seconds)
        mark = _mark_for(pod, request, started=now, deadline=deadline)
        if progress(pod, settings, now=now).drained:
            return Allow("NotServing")
        return Begin(mark, _refusal(pod, mark, settings, now))
    if now >= mark.deadline or progress(pod, settings, now=now).drained:
        return Finish(mark) if request.evicts and not pod.ready else Allow("Drained")
    # An owner's wish may be withdrawn, and an eviction waits for its hand-off. A firmer one takes over.
    firmer = mark.by_owner or (mark.verb != "delete" and not request.evicts)
    if firmer and request.user_info.username not in _OWNERS:
        firm = _mark_for(pod, request, started=mark.started, deadline=mark.deadline)
        return Begin(firm, _refusal(pod, mark, settings, now))
    return _refusal(pod, mark, settings, now)


def _returning(pod: Pod, now: datetime) -> bool:
    """Return whether the pod is unready only because the kubelet has yet to see the open gate.

    After a reversed scale-down, a DELETE that was still on its way would else remove the pod.
    """
    gate, containers = pod.condition(traffic.GATE), pod.condition("ContainersReady")
    if not (gate and containers and gate.status == containers.status == "True"):
        return False
    return now < (gate.last_transition_time or pod.created) + _KUBELET_LAG


def _exemption(pod: Pod, request: Request) -> str | None:
    options, owner = request.delete_options, pod.controller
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
    if owner and (owner.api_version, owner.kind) == ("batch/v1", "Job"):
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
        by_owner=requester in _OWNERS and not (request.evicts or labelled(pod)),
        grace_period_seconds=options.grace_period_seconds,
        propagation_policy="Orphan" if options.orphan_dependents else options.propagation_policy,
        deletion_cost=own_deletion_cost(pod),
    )


def _refusal(pod: Pod, mark: Mark, settings: DrainSettings, now: datetime) -> Deny:
    waits = ", ".join(progress(pod, settings, now=now).waiting_for)
    return Deny(
        "Draining",
        f"the deletion of pod {pod.name} {traffic.UNDER_WAY}: it is leaving traffic "
        f"first, and goes by {timestamp(mark.deadline)} at the latest. Waiting for {waits}",
        code=429,  # The one refusal that kubectl drain outlasts.
    )
