"""The cap on the drains that evictions begin in a workload that has no PodDisruptionBudget.

The VPA's updater and the descheduler count only the evictions that succeed. After our 429 they go
on to the next pod, and with no cap they would take every replica out of traffic at once.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec

from podsteward.core.objects import Object, Time, View
from podsteward.core.pod import Pod
from podsteward.core.verdict import Deny
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.workloads.kinds import WorkloadName

RESERVATION_LASTS = timedelta(seconds=15)  # Longer than the review that makes it and the mark.


class Reservation(View, frozen=True):
    """Reservation is a place under the cap, for a pod whose mark may not have landed yet."""

    workload: WorkloadName
    pod: str
    uid: str
    until: Time


def reservations_on(lease: Object | None, *, now: datetime) -> list[Reservation]:
    """Read the reservations that have not lapsed."""
    text = lease.annotations.get(keys.RESERVATIONS, "") if lease else ""
    try:
        return [
            each for each in msgspec.json.decode(text, type=list[Reservation]) if now < each.until
        ]
    except msgspec.DecodeError:
        return []


def being_evicted(pods: Iterable[Pod], *, now: datetime) -> list[Pod]:
    """Return the pods that drain for an eviction, and are within their deadline."""
    return [
        pod
        for pod in pods
        if pod.active and (mark := mark_of(pod)) and mark.verb == "evict" and now < mark.deadline
    ]


def over_the_cap(workload: WorkloadName, cap: int) -> Deny:
    return Deny(
        "EvictionCap",
        f"{workload.kind} {workload.name} has no PodDisruptionBudget, so evictions may drain only "
        f"{cap} of its pods at a time; this pod is untouched, so retry later",
        code=429,
    )


def one_at_a_time(workload: WorkloadName) -> Deny:
    return Deny(
        "EvictionCap",
        f"this pod must be replaced first, and another of {workload.kind} {workload.name} is "
        "leaving; it is untouched, so retry later",
        code=429,
    )
