"""What the label that binds a namespace to a Queue means for its pods and groups.

Nothing is written to them. The other rules see a copy that says it, and so know nothing of the label.
"""

from collections.abc import Set
from contextlib import suppress

from msgspec.structs import replace

from podsteward.core.objects import Metadata
from podsteward.core.pod import Pod, PodSpec
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import PodGroup, Queue
from podsteward.features.gang.rules.group.membership import takes_part
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.requests import effective_requests


def named_resources(queue: Queue | None) -> set[str]:
    spec = (queue or Queue()).spec
    return {*(spec.capability or ()), *(spec.deserved or ()), *(spec.guarantee.resource or ())}


def enrolled(
    metadata: Metadata, spec: PodSpec, named: Set[str], settings: GangSettings
) -> Metadata:
    """Return a pod's or a template's metadata as it is read in a namespace with a Queue.

    A plain pod that asks for what the Queue has `named` is in a gang that needs one member. The webhook
    does not read claims, so any claim is taken to ask for any device.
    """
    if takes_part(metadata, spec, settings):
        return metadata
    with suppress(ValueError):  # Then its group will say that a quantity is out of all range.
        claims = spec.resource_claims and any("/" in name for name in named)
        if not claims and named.isdisjoint(effective_requests(Pod(spec=spec))):
            return metadata
    return replace(metadata, annotations=metadata.annotations | {keys.MIN_MEMBER: "1"})


def in_queue(group: PodGroup, name: str) -> PodGroup:
    """Return a group as it is read there. The label tells that the queue is not its own choice."""
    if group.queue != "default":
        return group
    metadata = replace(group.metadata, labels=group.labels | {keys.QUEUE: name})
    return replace(group, metadata=metadata, spec=replace(group.spec, queue=name))
