"""Who sent a DELETE or an eviction, and so which answer does them no harm."""

import re

from podsteward.core.pod import Pod
from podsteward.core.review import Request
from podsteward.workloads.kinds import REPLICA_SET, STATEFUL_SET, is_controlled_by, kind_of

_ACCOUNT = "system:serviceaccount:"
_CONTROLLER = f"{_ACCOUNT}kube-system:"
# Each controller has this name without --use-service-account-credentials.
_MANAGER = "system:kube-controller-manager"
_REPLICA_SETS = f"{_CONTROLLER}replicaset-controller"
OWNERS = {
    _REPLICA_SETS,
    f"{_CONTROLLER}statefulset-controller",
    f"{_CONTROLLER}daemon-set-controller",
    _MANAGER,
}
BUILT_IN = re.compile(f"^({_MANAGER}|{_CONTROLLER}.*-(controller|collector))$")  # RE2 reads it too.


def is_built_in(username: str) -> bool:
    """Return whether this is one of Kubernetes' own controllers, whose few workers all share."""
    return BUILT_IN.match(username) is not None


def may_collect_garbage(username: str) -> bool:
    return username in (_MANAGER, f"{_CONTROLLER}generic-garbage-collector")


def is_owner(request: Request) -> bool:
    """Return whether a built-in controller asks, which may change its mind."""
    return request.user_info.username in OWNERS


def is_replica_set(pod: Pod, request: Request) -> bool:
    """Return whether the pod's ReplicaSet asks. Unlike the garbage collector, it names no UID."""
    name, owners = request.user_info.username, pod.metadata.owner_references
    shared = name == _MANAGER and request.delete_options.preconditions.uid is None
    return (name == _REPLICA_SETS or shared) and REPLICA_SET in map(kind_of, owners)


def is_stateful_set(pod: Pod, request: Request) -> bool:
    return is_owner(request) and is_controlled_by(pod, STATEFUL_SET)


def may_be_operator(pod: Pod, request: Request) -> bool:
    """Return whether the pod has an owner of a custom kind, whose operator may be the caller."""
    owner = pod.controller
    custom = owner is not None and owner.api_version not in ("v1", "apps/v1", "batch/v1")
    return custom and not request.evicts and not is_built_in(request.user_info.username)


def may_wait(pod: Pod, request: Request) -> bool:
    """Return whether the caller may get Retry-After. A controller would lose a worker to it."""
    name = request.user_info.username
    if request.evicts or is_built_in(name):
        return False
    # A pod of a custom kind is deleted by its operator, or by kubectl, which always names a policy.
    by_program = name.startswith(_ACCOUNT) and not request.delete_options.propagation_policy
    return not (by_program and may_be_operator(pod, request))
