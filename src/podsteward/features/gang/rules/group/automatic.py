"""Groups that are made from a template's group-min-member annotation."""

from collections.abc import Sequence

from msgspec.structs import replace

from podsteward.core.objects import Json, OwnerReference
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.membership import (
    asked_min_member,
    generated_name,
    wants_automatic_group,
)
from podsteward.features.gang.rules.group.owner import Owner, deployment_of
from podsteward.features.gang.settings import GangSettings


def automatic_group(
    name: str, pods: Sequence[Pod], owners: Sequence[Owner], settings: GangSettings
) -> tuple[Json, Json] | None:
    """Return the metadata and spec of the group to make.

    A template counts, as refused pods never exist.
    """
    active = [pod for pod in pods if pod.active]
    if owners and (owners[0].wants or (active and owners[0].winding_down)):
        workload = owners[0].workload
        source = Pod(workload.spec.template.metadata, workload.spec.template.spec)
        parent = owners[0].kind.reference(workload)
    elif active and not owners:
        source = active[0]
        parent = source.controller or OwnerReference("v1", "Pod", source.name, source.uid)
    else:
        return None
    if not wants_automatic_group(source.metadata, settings):
        return None
    reference = replace(parent, controller=False)
    metadata = {"name": name, "labels": {keys.MANAGED_BY: keys.US}, "ownerReferences": [reference]}
    spec = {
        "minMember": asked_min_member(source.metadata) or 1,
        "queue": source.annotations.get(keys.QUEUE_NAME) or "default",
        "priorityClassName": source.spec.priority_class_name or None,
    }
    return metadata, spec


def outdated_spec(gang: Gang, settings: GangSettings) -> Json | None:
    """Return the spec that an automatic group should have now, if it has another.

    A StatefulSet keeps its group when its template changes. A waiting group follows.
    """
    group = gang.group
    if group.labels.get(keys.MANAGED_BY) != keys.US or not group.waiting or not gang.owners:
        return None
    made = automatic_group(group.name, (), gang.owners, settings)
    queue = "default" if keys.QUEUE in group.labels else group.spec.queue
    stored = [group.spec.min_member, queue, group.spec.priority_class_name or None]
    return made[1] if made and list(made[1].values()) != stored else None


def obsolete(gang: Gang) -> bool:
    """Return whether the group is ours, and has no use.

    Its owner may be scaled to 0, or have another UID since a restore from a backup. The garbage
    collector takes the others.
    """
    if gang.group.labels.get(keys.MANAGED_BY) != keys.US or gang.active or gang.on_nodes:
        return False
    if not gang.owners:
        automatic = gang.group.name.startswith(generated_name(""))
        return automatic and (gang.group.waiting or gang.record is None)
    return any(owner.workload.spec.replicas == 0 for owner in gang.owners)


def misplaced_min_member(workload: Workload) -> Notice | None:
    """Return a warning if the annotation is on a workload and not in its template.

    Volcano reads the annotation on the owner. We read it on the pod, where admission sees it.
    """
    if (
        keys.MIN_MEMBER not in workload.annotations
        or keys.MIN_MEMBER in workload.spec.template.metadata.annotations
        or deployment_of(workload)  # It is a copy, and the Deployment is told.
    ):
        return None
    note = f"{keys.MIN_MEMBER} does nothing here; put it in spec.template.metadata.annotations"
    return Notice("MisplacedMinMember", note, warning=True)
