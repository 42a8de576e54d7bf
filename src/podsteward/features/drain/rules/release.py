"""Hands a leaving pod from its ReplicaSet to its Deployment, and back.

The ReplicaSet then counts the pod as gone, as it would one in a preStop sleep. The pod keeps its
labels, and so its Services and NetworkPolicies. It also keeps a controller, which garbage collection,
disruption budgets and `kubectl drain` all look for.
"""

from msgspec.structs import replace

from podsteward.core.objects import Json, OwnerReference
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.drain import keys


def is_released(pod: Pod) -> bool:
    owner = pod.controller
    return owner is not None and owner.kind == "Deployment" and keys.MARK in pod.annotations


def can_return(pod: Pod) -> bool:
    """Return whether the pod would have its ReplicaSet again after a cancel."""
    owners = pod.metadata.owner_references
    return not is_released(pod) or any(each.kind == "ReplicaSet" for each in owners)


def releasing(pod: Pod, deployment: Workload) -> Json:
    former = [replace(each, controller=False) for each in pod.metadata.owner_references]
    new = OwnerReference("apps/v1", "Deployment", deployment.name, deployment.uid, controller=True)
    return {"metadata": pod.preconditions | {"ownerReferences": [*former, new]}}


def returning(pod: Pod) -> Json:
    """Return the metadata that gives a released pod back to its ReplicaSet."""
    if not (is_released(pod) and can_return(pod)):
        return {}
    owners = (each for each in pod.metadata.owner_references if not each.controller)
    return {"ownerReferences": [replace(e, controller=e.kind == "ReplicaSet") for e in owners]}
