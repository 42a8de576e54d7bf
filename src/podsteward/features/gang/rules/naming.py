"""A gang by the name that its users know: its workload's."""

from podsteward.core.objects import OwnerReference
from podsteward.features.gang.rules.gang import Gang, remembered


def workload_of(gang: Gang) -> OwnerReference | None:
    """Return the operator's object that made the group, or else what makes its pods."""
    if operator := gang.group.controller:
        return operator
    for owner in gang.owners:
        workload, above = owner.workload, owner.workload.controller
        if above and above.kind != "CronJob":  # Each of its Jobs is a gang of its own.
            return above
        api_version = "batch/v1" if owner.kind == "Job" else "apps/v1"
        return OwnerReference(api_version, owner.kind, workload.name, workload.uid)
    return next((pod.controller for pod in gang.pods if pod.controller), None)


@remembered
def workload_name(gang: Gang) -> str:
    """Return KIND/NAME, as kubectl takes it. Empty if the gang has no workload."""
    found = workload_of(gang)
    return f"{found.kind.lower()}/{found.name}" if found else ""


def gang_name(gang: Gang, *, seen_from: Gang | None = None) -> str:
    name, namespace = workload_name(gang) or f"podgroup/{gang.group.name}", gang.group.namespace
    elsewhere = seen_from is not None and seen_from.group.namespace != namespace
    return f"{name} in {namespace}" if elsewhere else name
