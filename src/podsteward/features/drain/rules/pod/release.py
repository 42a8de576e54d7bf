"""Ends a pod for its ReplicaSet, which has been told that the pod is gone and will not ask again.

The pod gets `activeDeadlineSeconds`, so that its kubelet ends it even if we never do. A Deployment's
pod is also released: the Deployment becomes its controller, and the ReplicaSet counts it as gone, as
it would one in a preStop sleep. The pod keeps its labels, and so its Services and NetworkPolicies.
It also keeps a controller, which garbage collection, disruption budgets and `kubectl drain` look for.
"""

import math
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.workloads.kinds import DEPLOYMENT, REPLICA_SET, is_controlled_by, kind_of

_OUR_TURN = timedelta(seconds=10)  # After the drain's deadline, for our own DELETE to come first.
_START_LAG = timedelta(minutes=5)


def is_released(pod: Pod) -> bool:
    return is_controlled_by(pod, DEPLOYMENT) and keys.MARK in pod.annotations


def is_doomed(pod: Pod) -> bool:
    """Return whether we have set the pod's `activeDeadlineSeconds`, which cannot be taken back.

    No ReplicaSet's template may have that field.
    """
    has_end = pod.spec.active_deadline_seconds is not None and keys.MARK in pod.annotations
    return has_end and kind_of(pod.controller) in (REPLICA_SET, DEPLOYMENT)


def can_return(pod: Pod) -> bool:
    """Return whether a cancel would leave the pod as it was."""
    owners = pod.metadata.owner_references
    has_owner = not is_released(pod) or any(kind_of(each) is REPLICA_SET for each in owners)
    return has_owner and not is_doomed(pod)


def releasing(pod: Pod, deployment: Workload | None, *, deadline: datetime) -> Json:
    """Return the patch that dooms a pod, and releases it if a Deployment is given."""
    patch: Json = {"metadata": pod.preconditions}
    if not is_doomed(pod):
        seconds = math.ceil((deadline + _OUR_TURN - _started(pod)).total_seconds())
        patch["spec"] = {"activeDeadlineSeconds": max(1, seconds)}
    if deployment:
        former = [replace(each, controller=False) for each in pod.metadata.owner_references]
        new = DEPLOYMENT.reference(deployment)
        patch["metadata"] |= {"ownerReferences": [*former, new]}
    return patch


def returning(pod: Pod) -> Json:
    """Return the metadata that gives a released pod back to its ReplicaSet.

    Only a pod that was released under format 2 has no end, and so can go back.
    """
    if not (is_released(pod) and can_return(pod)):
        return {}
    owners = (each for each in pod.metadata.owner_references if not each.controller)
    return {"ownerReferences": [replace(e, controller=kind_of(e) is REPLICA_SET) for e in owners]}


def _started(pod: Pod) -> datetime:
    """Return a time that is not after the kubelet began to count.

    `status.startTime` is by the node's clock. If that ran ahead, the pod would end undrained.
    """
    scheduled = pod.condition("PodScheduled")
    since = (scheduled and scheduled.last_transition_time) or pod.created
    return max(pod.created, since - _START_LAG)
