"""The writes that mark a pod for deletion, cancel that, and delete it."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from podsteward.core.objects import EPOCH, Json
from podsteward.core.pod import Pod
from podsteward.core.text import whole_number
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod import release
from podsteward.features.drain.rules.pod.records import Mark, labelled, records_of
from podsteward.features.drain.rules.pod.sleep import follows_kusionstack
from podsteward.workloads.kinds import DAEMON_SET, STATEFUL_SET, is_like

CHEAPEST = "-2147483647"  # Of a pod that drains.
CHEAPER = "-2147483646"  # Of one that its ReplicaSet should choose next.


def labelled_since_creation(pod: Pod) -> bool:
    """Return whether a deletion label holds a time after the pod's creation, as no template's can."""
    times = (whole_number(pod.labels.get(key, "")) or 0 for key in keys.DELETION_LABELS)
    return max(times) >= _nanoseconds(pod.created)


def own_deletion_cost(pod: Pod) -> str | None:
    """Return the deletion cost that the pod's user gave it."""
    if earlier := records_of(pod).mark:
        return earlier.deletion_cost
    return None if has_drain_cost(pod) else pod.annotations.get(keys.DELETION_COST)


def marking(pod: Pod, mark: Mark, records: Mapping[str, str | None] | None = None) -> Json:
    """Return the one merge patch that marks a pod."""
    annotations = {keys.MARK: mark.encode(), **(records or {})}
    if _pinned(pod):  # Else each retry of a scale-down may pick another victim.
        annotations[keys.DELETION_COST] = CHEAPEST
    # KusionStack's readers expect a time. To Cilium, each new value is a new identity.
    value = str(_nanoseconds(mark.started)) if follows_kusionstack(pod) else "true"
    labels = {} if labelled(pod) else {keys.TO_DELETE: value}
    return {"metadata": pod.preconditions | {"labels": labels, "annotations": annotations}}


def unmarking(pod: Pod, records: Mapping[str, str] | None = None) -> Json:
    """Return the one merge patch that cancels a drain, and leaves only `records` of it."""
    annotations: dict[str, str | None] = {**dict.fromkeys(keys.RECORDS), **(records or {})}
    if has_drain_cost(pod):
        mark = records_of(pod).mark
        annotations[keys.DELETION_COST] = mark.deletion_cost if mark else None
    labels = dict.fromkeys([*keys.DELETION_LABELS, keys.SPARED])
    changes = {"labels": labels, "annotations": annotations}
    return {"metadata": pod.preconditions | changes | release.returning(pod)}


def has_drain_cost(pod: Pod) -> bool:
    """Return whether the pod's deletion cost is one that we wrote."""
    record = {CHEAPEST: keys.MARK, CHEAPER: keys.TURN}.get(
        pod.annotations.get(keys.DELETION_COST, "")
    )
    return record in pod.annotations


def without_turn(pod: Pod) -> Json:
    """Return the patch that takes an unmarked pod out of the order of stopping."""
    names = [keys.TURN, *([keys.DELETION_COST] if has_drain_cost(pod) else [])]
    changes = {"labels": {keys.SPARED: None}, "annotations": dict.fromkeys(names)}
    return {"metadata": pod.preconditions | changes}


def delete_options(pod: Pod, mark: Mark) -> Json:
    """Return the final DELETE's options.

    The UID spares a successor, and the version a cancelled drain.
    """
    return {
        "preconditions": pod.preconditions,
        "gracePeriodSeconds": mark.grace_period_seconds,
        "propagationPolicy": mark.propagation_policy,
    }


def _pinned(pod: Pod) -> bool:
    owner = pod.controller
    return owner is not None and not is_like(owner, STATEFUL_SET, DAEMON_SET)  # They go by name.


def _nanoseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000
