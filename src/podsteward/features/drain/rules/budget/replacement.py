"""When a pod's replacement is started first, and when the wait for it is over.

We add a pod to the ReplicaSet, and refuse the ReplicaSet's deletes of it, as the old pod is to go. If
we die meanwhile, it has one pod too many, and removes one by itself.

The `deployment` here is the pod's ReplicaSet itself where no Deployment owns that. We cannot read a
custom owner, and each ReplicaSet of a canary or of a blue-green rollout has traffic of its own.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial

from podsteward.core.details import DetailedSpec
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.storage import VolumeClaim
from podsteward.core.workload import Workload, int_or_percent
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.records import Mark, Replacement, labelled, records_of
from podsteward.workloads.availability import is_available, ready_since
from podsteward.workloads.budgets import DisruptionBudget
from podsteward.workloads.kinds import DEPLOYMENT, REPLICA_SET

FAILURE_LASTS = timedelta(minutes=10)  # Then an eviction may try a replacement again.
_REPLICA_SET_LAG = timedelta(minutes=1)  # Far more than its cache and its rate limit take.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # Those of the names that Kubernetes generates.
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}
# Volumes that one node at a time can attach, and that a pod names without a claim.
_DISKS = {
    *("awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi"),
    *("photonPersistentDisk", "portworxVolume", "rbd", "scaleIO", "storageos", "vsphereVolume"),
}


def recent_failure(pod: Pod, *, now: datetime) -> str:
    record = records_of(pod).replacement
    return (
        record.failure if record and record.failed and now < record.failed + FAILURE_LASTS else ""
    )


def budget_size(budget: DisruptionBudget, covered: Iterable[Pod], deployment: Workload) -> int:
    """Return how many of a budget's pods could be healthy. It may cover other workloads too.

    Under a plain `minAvailable`, its own count includes finished and terminating pods.
    """
    plain = isinstance(budget.spec.min_available, int)
    size = sum(each.active for each in covered) if plain else budget.status.expected_pods
    return max(size, DEPLOYMENT.size(deployment))


def needs_one_more(budget: DisruptionBudget, size: int) -> bool:
    """Return whether the budget can never allow an eviction as it is, and would with one more pod."""
    return budget.status.current_healthy == budget.status.desired_healthy >= size


def budget_obstacle(budget: DisruptionBudget, size: int) -> str:
    """Say why the pod's budget rules a replacement out. No annotation overrides it."""
    if budget.spec.max_unavailable in (0, "0%"):
        return "its budget has maxUnavailable: 0"
    return (
        "one more pod would not satisfy its budget" if budget.status.desired_healthy > size else ""
    )


def new_pod(old: Pod, mark: Mark, replica_set: Json, attempt: int) -> Json:
    """Return a pod as the ReplicaSet would make it.

    Its name follows from the mark, so that a new leader does not make a second.
    """
    owner, template = replica_set["metadata"], replica_set["spec"]["template"]
    digest = hashlib.sha256(f"{old.uid} {mark.started} {attempt}".encode()).digest()
    prefix, metadata = f"{owner['name']}-", template.get("metadata", {})
    reference = {
        "apiVersion": REPLICA_SET.api_version,
        "kind": REPLICA_SET.name,
        "name": owner["name"],
    }
    reference |= {"uid": owner["uid"], "controller": True, "blockOwnerDeletion": True}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": prefix[:58] + "".join(_LETTERS[each % len(_LETTERS)] for each in digest[:5]),
            "generateName": prefix,
            "labels": metadata.get("labels", {}),
            "annotations": metadata.get("annotations", {}) | {keys.REPLACES: old.name},
            "finalizers": metadata.get("finalizers", []),
            "ownerReferences": [reference],
        },
        "spec": template["spec"],
    }


def was_lately_unready(pod: Pod, *, now: datetime) -> bool:
    """Return whether the pod's ReplicaSet may still be acting on having seen it unready."""
    return not pod.ready or now < ready_since(pod) + _REPLICA_SET_LAG


def mounted_claims(spec: DetailedSpec) -> list[str]:
    sources = (each.get("persistentVolumeClaim") for each in spec.volumes)
    return [str(each.get("claimName")) for each in sources if isinstance(each, dict)]


def is_shared(claim: VolumeClaim) -> bool:
    return not _SHARED_MODES.isdisjoint(claim.spec.access_modes)


def second_copy_obstacle(
    deployment: Workload, spec: DetailedSpec, claims: Mapping[str, VolumeClaim | None]
) -> str:
    """Say why two copies of a pod should not run at once. Empty if they may."""
    strategy = deployment.spec.strategy
    surge = strategy.rolling_update.max_surge
    if strategy.type != "RollingUpdate":
        return f"its Deployment's strategy is {strategy.type}"
    if surge is not None and int_or_percent(surge, of=1) == 0:
        return "its Deployment has maxSurge: 0"
    if spec.host_network or any(
        p.host_port for each in spec.running_containers for p in each.ports
    ):
        return "it uses a port of its node"
    if any(volume.keys() & _DISKS for volume in spec.volumes):
        return "it has a disk that only one node can attach"
    for name, claim in claims.items():
        if not (claim and is_shared(claim)):
            return f"its claim {name} is not ReadWriteMany"
    return ""


def missing(
    record: Replacement, deployment: Workload, siblings: Collection[Pod], *, now: datetime
) -> str:
    """Say what keeps the replacement from being available. Empty once it is, or is not needed."""
    available = partial(is_available, owner=deployment, now=now)
    if sum(map(available, siblings)) >= min(record.others + 1, DEPLOYMENT.size(deployment)):
        return ""
    starting = (p for p in siblings if p.active and not labelled(p) and not available(p))
    if (newest := max(starting, key=lambda each: each.created, default=None)) is None:
        return "each new pod was deleted"
    if not newest.spec.node_name:
        return f"pod {newest.name} was not scheduled"
    return f"pod {newest.name} was not {'Ready for minReadySeconds' if newest.ready else 'Ready'}"
