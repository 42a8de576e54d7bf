"""Which group a pod, or an owner's future pods, belong to."""

from datetime import datetime

from podsteward.core.objects import Json, Metadata, timestamp
from podsteward.core.pod import Pod, PodSpec
from podsteward.core.text import whole_number
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.settings import GangSettings
from podsteward.workloads.kinds import DEPLOYMENT, kind_of

OTHERS_LABELS = (
    "kueue.x-k8s.io/queue-name",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
)
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"


def generated_name(uid: str) -> str:
    return f"podgroup-{uid}"


def named_group(metadata: Metadata, settings: GangSettings) -> str:
    name = metadata.annotations.get(keys.GROUP_NAME, "")
    if settings.hold == "strict":
        return name
    return name or metadata.annotations.get(keys.VOLCANO_GROUP_NAME, "")


def takes_part(metadata: Metadata, spec: PodSpec, settings: GangSettings) -> bool:
    if spec.scheduler_name not in settings.scheduler_names:
        return False
    if settings.hold == "strict":
        return True
    asks = keys.MIN_MEMBER in metadata.annotations or spec.scheduler_name == keys.VOLCANO
    return bool(asks or named_group(metadata, settings)) and not (
        spec.workload_ref
        or spec.scheduling_group
        or any(key in metadata.labels for key in OTHERS_LABELS)
    )


def group_of(pod: Pod, settings: GangSettings) -> str | None:
    if not takes_part(pod.metadata, pod.spec, settings):
        return None
    return named_group(pod.metadata, settings) or own_group(pod)


def own_group(pod: Pod) -> str:
    """Return the name of the automatic group that a pod would be in."""
    former = (each for each in pod.metadata.owner_references if not each.controller)
    owner = next(former, None) if is_released(pod) else pod.controller
    return generated_name(owner.uid if owner else pod.uid)


def is_released(pod: Pod) -> bool:
    """Return whether drain has taken the pod from its ReplicaSet, which counts it as gone."""
    return bool(pod.spec.node_name) and kind_of(pod.controller) is DEPLOYMENT


def will_end(pod: Pod) -> bool:
    """Return whether a pod is sure to give its room back. A notebook or a RayCluster is not."""
    owner, spec = pod.controller, pod.spec
    if pod.terminating or is_released(pod):
        return True
    if kind := kind_of(owner):
        return kind.ends
    is_batch = owner is None or owner.kind.endswith("Job")  # As PyTorchJob and MPIJob.
    return spec.active_deadline_seconds is not None or (
        is_batch and spec.restart_policy != "Always"
    )


def group_of_template(owner: Workload, settings: GangSettings) -> str | None:
    template = owner.spec.template
    if not takes_part(template.metadata, template.spec, settings):
        return None
    return named_group(template.metadata, settings) or generated_name(owner.uid)


def wants_automatic_group(metadata: Metadata, settings: GangSettings) -> bool:
    return keys.MIN_MEMBER in metadata.annotations and not named_group(metadata, settings)


def asked_min_member(metadata: Metadata) -> int | None:
    number = whole_number(metadata.annotations.get(keys.MIN_MEMBER, ""))
    return number if number and number < 2**31 else None


def gated(pod: Pod) -> bool:
    return any(gate.name == keys.GATE for gate in pod.spec.scheduling_gates)


def is_unschedulable(pod: Pod) -> bool:
    verdict = pod.condition("PodScheduled")
    return verdict is not None and verdict.reason == "Unschedulable"


def releasing(pod: Pod, also: Json | None = None) -> Json:
    """Return the patch that removes our gate alone, from this very pod. `also` goes in its spec."""
    others = [gate for gate in pod.spec.scheduling_gates if gate.name != keys.GATE]
    return {"metadata": pod.preconditions, "spec": {"schedulingGates": others} | (also or {})}


def suspending(job: Workload, suspended: bool) -> Json:
    """Return the patch that suspends or resumes a Job.

    The note and the switch change together, so we resume only what we suspended.
    """
    metadata = job.preconditions | {"annotations": {keys.SUSPENDED: job.uid if suspended else None}}
    return {"metadata": metadata, "spec": {"suspend": suspended}}


def noting_resumed(job: Workload) -> Json:
    """Return the patch that notes that somebody else has resumed a Job that we suspended."""
    annotations = {keys.SUSPENDED: None, keys.RESUMED: job.uid}
    return {"metadata": job.preconditions | {"annotations": annotations}}


def untracking(pod: Pod) -> Json | None:
    """Return the patch after which a pod's deletion is no failure of its Job, as in a suspension."""
    others = [each for each in pod.metadata.finalizers if each != _JOB_TRACKING]
    tracked = len(others) < len(pod.metadata.finalizers)
    return {"metadata": pod.preconditions | {"finalizers": others}} if tracked else None


def failing(job: Workload, *, now: datetime) -> Json:
    """Return the patch to a Job's status on which its controller stops its pods, and fails it."""
    condition = {
        "type": "FailureTarget",
        "status": "True",
        "reason": "TimeLimitExceeded",
        "message": f"Its gang has run for longer than {keys.MAX_RUNTIME} allows",
        "lastTransitionTime": timestamp(now),
    }
    return {"metadata": job.preconditions, "status": {"conditions": [condition]}}
