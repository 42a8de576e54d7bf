"""Groups that are made from a template's group-min-member annotation."""

from collections.abc import Sequence

from podsteward.core.objects import Json, Object
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.gang import Gang, Owner
from podsteward.features.gang.rules.membership import asked_min_member, wants_automatic_group
from podsteward.features.gang.settings import GangSettings


def automatic_group(
    name: str, pods: Sequence[Pod], owners: Sequence[Owner], settings: GangSettings
) -> tuple[Json, Json] | None:
    """The metadata and spec of the group to make. A template counts, as refused pods never exist."""
    parent: Object
    if owners:
        owner = owners[0]
        if not owner.wants:
            return None
        parent, source = (
            owner.workload,
            Pod(owner.workload.spec.template.metadata, owner.workload.spec.template.spec),
        )
        api_version, kind = "batch/v1" if owner.kind == "Job" else "apps/v1", owner.kind
        reference = {
            "apiVersion": api_version,
            "kind": kind,
            "name": parent.name,
            "uid": parent.uid,
        }
    elif active := [pod for pod in pods if pod.active]:
        source = active[0]
        reference = {"apiVersion": "v1", "kind": "Pod", "name": source.name, "uid": source.uid}
        if above := source.controller:
            reference = {"apiVersion": above.api_version, "kind": above.kind}
            reference |= {"name": above.name, "uid": above.uid}
    else:
        return None
    if not wants_automatic_group(source.metadata, settings):
        return None
    metadata = {"name": name, "labels": {keys.MANAGED_BY: keys.US}, "ownerReferences": [reference]}
    spec = {
        "minMember": asked_min_member(source.metadata) or 1,
        "queue": source.annotations.get(keys.QUEUE_NAME) or "default",
        "priorityClassName": source.spec.priority_class_name or None,
    }
    return metadata, spec


def obsolete(gang: Gang) -> bool:
    """Ours, and its ReplicaSet or StatefulSet is scaled to 0. Garbage collection takes the others."""
    return (
        gang.group.labels.get(keys.MANAGED_BY) == keys.US
        and not gang.active
        and any(owner.kind != "Job" and owner.workload.spec.replicas == 0 for owner in gang.owners)
    )


def misplaced_min_member(workload: Workload) -> Notice | None:
    """Volcano reads the annotation on the owner. We read it on the pod, where admission sees it."""
    above = workload.controller
    if (
        keys.MIN_MEMBER not in workload.annotations
        or keys.MIN_MEMBER in workload.spec.template.metadata.annotations
        or (above and above.kind == "Deployment")  # It is a copy, and the Deployment is told.
    ):
        return None
    note = f"{keys.MIN_MEMBER} does nothing here; put it in spec.template.metadata.annotations"
    return Notice("MisplacedMinMember", note, warning=True)
