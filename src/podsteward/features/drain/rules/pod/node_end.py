"""Nodes that will not wait for a drain, and by when their pods must be deleted."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec

from podsteward.core.node import Node
from podsteward.core.objects import Object, Time
from podsteward.core.pod import Pod
from podsteward.core.text import whole_number

AUTOSCALER_TAINT, KARPENTER_TAINT = "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"
KARPENTER_DEADLINE = "karpenter.sh/nodeclaim-termination-timestamp"
_SPOT_NOTICE_SECONDS = {
    "aws-node-termination-handler/spot-itn": 120,
    "cloud.google.com/impending-node-termination": 30,
}
_AUTOSCALER_SECONDS = 120
_AUTOSCALER_RETRIES = timedelta(seconds=30)  # Three of its evictions, of which one must succeed.
_MARGIN = timedelta(seconds=5)  # For a caller's retry, and for the kubelet to hear of the deletion.


@dataclass(frozen=True, slots=True)
class NodeEnd:
    at: datetime
    why: str
    kills: bool = True  # Else only the evictions must have succeeded by then.


def is_being_removed(node: Node) -> bool:
    """Return whether an autoscaler or a cloud is taking the node away. A cordon alone is no such sign."""
    keys = {each.key for each in node.spec.taints}
    return not keys.isdisjoint((AUTOSCALER_TAINT, KARPENTER_TAINT, *_SPOT_NOTICE_SECONDS))


def end_of(
    node: Node, claim: Object | None = None, *, noticed: Callable[[str], datetime]
) -> NodeEnd | None:
    """Return the node's earliest known end. `claim` is its NodeClaim under Karpenter.

    A spot notice's taint has no time, so it counts from when we `noticed` a taint of that key.
    """
    ends = []
    for taint in node.spec.taints:
        seen = noticed(taint.key)
        if seconds := _SPOT_NOTICE_SECONDS.get(taint.key):
            ends.append(NodeEnd(seen + timedelta(seconds=seconds), "it has a spot notice"))
        elif taint.key == AUTOSCALER_TAINT:
            written = min(whole_number(taint.value) or seen.timestamp(), seen.timestamp())
            at = datetime.fromtimestamp(written + _AUTOSCALER_SECONDS, UTC)
            ends.append(NodeEnd(at, "cluster-autoscaler is removing it", kills=False))
    for holder in filter(None, (node, claim)):
        if deadline := _time_in(holder.annotations.get(KARPENTER_DEADLINE)):
            ends.append(NodeEnd(deadline, "Karpenter has set its deadline"))
    return min(ends, key=lambda end: (not end.kills, end.at), default=None)


def deletion_due(pod: Pod, end: NodeEnd) -> datetime:
    """Return by when the pod must be deleted, for its app to have all its grace period."""
    grace = timedelta(seconds=min(pod.spec.termination_grace_period_seconds, 10**9))
    return end.at - _MARGIN - (grace if end.kills else _AUTOSCALER_RETRIES)


def _time_in(text: str | None) -> datetime | None:
    try:
        moment: datetime = msgspec.convert(text, Time)
    except msgspec.ValidationError:
        return None
    return moment if moment.year > 2000 else None
