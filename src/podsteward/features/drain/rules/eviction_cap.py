"""The cap on the drains that evictions begin in a workload that has no PodDisruptionBudget.

The VPA's updater and the descheduler count only the evictions that succeed. After our 429 they go
on to the next pod, and with no cap they would take every replica out of traffic at once.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from podsteward.core.objects import Time, View
from podsteward.core.pod import Pod
from podsteward.core.verdict import Deny
from podsteward.core.workload import Workload, WorkloadName, int_or_percent, workload_of
from podsteward.features.drain.rules.mark import mark_of

RESERVATION_LASTS = timedelta(seconds=15)  # Longer than the review that makes it and the mark.


class Reservation(View, frozen=True):
    """Reservation is a place under the cap, for a pod whose mark may not have landed yet."""

    workload: WorkloadName
    pod: str
    uid: str
    until: Time


def eviction_cap(kind: str, workload: Workload | None) -> int:
    """Return the `maxUnavailable` of a rolling update, rounded as its controller does, and at least 1."""
    if workload is None:
        return 1
    strategy = workload.spec.strategy if kind == "Deployment" else workload.spec.update_strategy
    amount = strategy.rolling_update.max_unavailable
    if strategy.type != "RollingUpdate" or amount is None:
        return 1
    size = workload.spec.replicas or workload.status.desired_number_scheduled
    return max(1, int_or_percent(amount, of=size, round_up=kind == "DaemonSet") or 0)


def being_evicted(pods: Iterable[Pod], workload: WorkloadName, *, now: datetime) -> set[str]:
    """Return the UIDs of the workload's pods that drain for an eviction, and are within their deadline."""
    return {
        pod.uid
        for pod in pods
        if pod.active and workload_of(pod) == workload and (mark := mark_of(pod))
        if mark.verb == "evict" and now < mark.deadline
    }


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
        f"this pod must be replaced first, and another of {workload.kind} {workload.name} is being "
        "evicted; it is untouched, so retry later",
        code=429,
    )
