"""The mark: the record on a pod that somebody wants it deleted."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from podsteward.core.objects import EPOCH, Json, Record, Time
from podsteward.core.pod import Pod
from podsteward.core.text import whole_number
from podsteward.core.traffic import opted_in as opted_in
from podsteward.features.drain import keys
from podsteward.features.drain.rules import release

_CHEAPEST = "-2147483647"


class Mark(Record, frozen=True):
    started: Time
    deadline: Time  # Stored, so that neither a retry nor a new leader moves it.
    verb: Literal["delete", "evict", "label"]
    requester: str = ""
    by_owner: bool = False  # An owner may change its mind. Anybody else's delete stands.
    grace_period_seconds: int | None = None
    propagation_policy: str | None = None
    deletion_cost: str | None = None  # The pod's own, to put back on a cancel.


def labelled(pod: Pod) -> bool:
    return any(key in pod.labels for key in keys.DELETION_LABELS)


def mark_of(pod: Pod) -> Mark | None:
    """Read the pod's mark, if it has one that counts.

    A mark counts only beside its label, so removing the label cancels the drain.
    """
    mark = Mark.read(pod, keys.MARK) if labelled(pod) else None
    if mark and keys.COLLASET_TO_DELETE in pod.labels:  # We never set that one, so a person did.
        return replace(mark, by_owner=False)
    return mark


def labelled_since_creation(pod: Pod) -> bool:
    """Return whether a deletion label holds a time after the pod's creation, as no template's can."""
    times = (whole_number(pod.labels.get(key, "")) or 0 for key in keys.DELETION_LABELS)
    return max(times) >= _nanoseconds(pod.created)


def own_deletion_cost(pod: Pod) -> str | None:
    earlier = Mark.read(pod, keys.MARK)
    return earlier.deletion_cost if earlier else pod.annotations.get(keys.DELETION_COST)


def marking(pod: Pod, mark: Mark, records: Mapping[str, str] | None = None) -> Json:
    """Return the one merge patch that marks a pod. It ends any wait for a replacement."""
    annotations = {keys.MARK: mark.encode(), keys.REPLACEMENT: None, **(records or {})}
    if _pinned(pod):  # Else each retry of a scale-down may pick another victim.
        annotations[keys.DELETION_COST] = _CHEAPEST
    # KusionStack's readers expect a time. To Cilium, each new value is a new identity.
    timed = pod.labels.get(keys.KUSIONSTACK_OPT_IN) == "true"
    value = str(_nanoseconds(mark.started)) if timed else "true"
    labels = {} if labelled(pod) else {keys.TO_DELETE: value}
    return {"metadata": pod.preconditions | {"labels": labels, "annotations": annotations}}


def unmarking(pod: Pod, records: Mapping[str, str] | None = None) -> Json:
    """Return the one merge patch that cancels a drain, and leaves only `records` of it."""
    annotations: dict[str, str | None] = {**dict.fromkeys(keys.RECORDS), **(records or {})}
    if has_drain_cost(pod):
        mark = Mark.read(pod, keys.MARK)
        annotations[keys.DELETION_COST] = mark.deletion_cost if mark else None
    changes = {"labels": dict.fromkeys(keys.DELETION_LABELS), "annotations": annotations}
    return {"metadata": pod.preconditions | changes | release.returning(pod)}


def has_drain_cost(pod: Pod) -> bool:
    return keys.MARK in pod.annotations and pod.annotations.get(keys.DELETION_COST) == _CHEAPEST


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
    return owner is not None and owner.kind in ("ReplicaSet", "ReplicationController")


def _nanoseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000
