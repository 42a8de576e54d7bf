"""Who sent a DELETE, and so which refusal does them no harm."""

import math
from datetime import datetime, timedelta

from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.core.traffic import Claim
from podsteward.features.drain import keys
from podsteward.features.drain.rules.mark import Mark
from podsteward.features.drain.rules.progress import minimum_time_ends
from podsteward.features.drain.rules.tuning import Timing

# How late a retry may come and still find its pod. It may pass the deadline by as much.
RETRY_MARGIN = timedelta(seconds=3)
_LONGEST_WAIT_SECONDS = 30

_ACCOUNT = "system:serviceaccount:"
_CONTROLLER = f"{_ACCOUNT}kube-system:"
_MANAGER = (
    "system:kube-controller-manager"  # All of them, without --use-service-account-credentials.
)
_REPLICA_SETS = f"{_CONTROLLER}replicaset-controller"
_OWNERS = {
    _REPLICA_SETS,
    f"{_CONTROLLER}statefulset-controller",
    f"{_CONTROLLER}daemon-set-controller",
    _MANAGER,
}


def is_owner(request: Request) -> bool:
    """Return whether a built-in controller asks, which may change its mind."""
    return request.user_info.username in _OWNERS


def is_replica_set(pod: Pod, request: Request) -> bool:
    """Return whether the pod's ReplicaSet asks. Unlike the garbage collector, it names no UID."""
    name, owners = request.user_info.username, pod.metadata.owner_references
    shared = name == _MANAGER and request.delete_options.preconditions.uid is None
    return (name == _REPLICA_SETS or shared) and any(each.kind == "ReplicaSet" for each in owners)


def may_wait(pod: Pod, request: Request) -> bool:
    """Return whether the caller may get Retry-After. A controller would lose a worker to it."""
    name, owner = request.user_info.username, pod.controller
    if request.evicts or name == _MANAGER:
        return False
    if name.startswith(_CONTROLLER) and name.endswith(("-controller", "-collector")):
        return False
    # A pod of a custom kind is deleted by its operator, or by kubectl, which always names a policy.
    custom = owner is not None and owner.api_version not in ("v1", "apps/v1", "batch/v1")
    return not (
        custom and name.startswith(_ACCOUNT) and not request.delete_options.propagation_policy
    )


def retry_after(pod: Pod, mark: Mark, times: Timing, *, now: datetime) -> int:
    """Return the seconds until the caller should ask again.

    client-go retries 10 times. The first retry comes at once, so that we learn whether there will be
    any. The second comes when the drain can first be over. From there the waits double, and the
    tenth retry is not before the default deadline.
    """
    if now < mark.started + timedelta(seconds=1):
        return 1
    earliest = mark.started + timedelta(seconds=times.seconds + 1)
    over = minimum_time_ends(pod, times) or earliest
    backoff = min((now - earliest).total_seconds(), _LONGEST_WAIT_SECONDS)
    wait = max(
        math.floor((over - now).total_seconds()), backoff
    )  # The webhook waits out a fraction.
    return max(1, math.ceil(min(wait, (mark.deadline - now).total_seconds())))


def expecting_retry(pod: Pod, seconds: int, *, now: datetime) -> dict[str, str]:
    """Return the record that keeps a pod for its caller's retry, unless the pod has it already."""
    until, known = now + timedelta(seconds=seconds) + RETRY_MARGIN, Claim.read(pod, keys.RETRY)
    # Our write makes the API server ask again. That second review must write nothing.
    if not seconds or (known and until < known.until + timedelta(seconds=0.5)):
        return {}
    return {keys.RETRY: Claim(pod.uid, until).encode()}


def retry_due(pod: Pod) -> datetime | None:
    """Return when the caller that was last refused will ask again."""
    known = Claim.read(pod, keys.RETRY)
    return known.until - RETRY_MARGIN if known else None


def retry_expected_until(pod: Pod, mark: Mark) -> datetime:
    """Return until when the pod is left to its caller, whose retry would fail if it were gone."""
    known = Claim.read(pod, keys.RETRY)
    return min(known.until, mark.deadline + RETRY_MARGIN) if known else mark.started
