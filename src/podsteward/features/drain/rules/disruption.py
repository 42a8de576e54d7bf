"""An eviction's slot in its PodDisruptionBudget.

Admission runs before the API server looks at the budget, and a drain ends in a plain DELETE. So
we take the slot ourselves, by the API server's own rules, before touching the pod.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from podsteward.core.objects import Json, Object, View, timestamp
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector
from podsteward.core.verdict import Allow, Deny

# The disruption controller forgets a reservation after 120 s. This leaves a margin.
RESERVATION_LASTS = timedelta(seconds=100)
RENEW_AFTER = RESERVATION_LASTS / 2
_MAX_DISRUPTED_PODS = 2000


class BudgetSpec(View, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""
    max_unavailable: int | str | None = None
    min_available: int | str | None = None


class BudgetStatus(View, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str] = {}
    expected_pods: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = msgspec.field(default_factory=BudgetStatus)


@dataclass(frozen=True, slots=True)
class Reserve:
    budget: DisruptionBudget
    patch: Json


def budgets_of(pod: Pod, budgets: Iterable[DisruptionBudget]) -> list[DisruptionBudget]:
    return [b for b in budgets if b.spec.selector and b.spec.selector.matches(pod.labels)]


def noting(
    budget: DisruptionBudget, out: Iterable[Pod], back: Iterable[Pod], *, now: datetime
) -> dict[str, str | None]:
    """Return the changes to `disruptedPods` that keep the budget from counting the pods that are `out`.

    They have no readiness gate, so they stay Ready. Those that are `back` in service count again.
    """
    noted, stale = budget.status.disrupted_pods, timestamp(now - RENEW_AFTER)
    due = (pod for pod in out if budgets_of(pod, [budget]) and noted.get(pod.name, "") <= stale)
    returned = (pod.name for pod in back if pod.name in noted)
    return {**dict.fromkeys(returned), **{pod.name: timestamp(now) for pod in due}}


def claim_slot(
    pod: Pod, budgets: Iterable[DisruptionBudget], *, now: datetime
) -> Reserve | Allow | Deny | None:
    """Decide on the pod's slot in its budget: none is needed, reserve one, or give this answer."""
    covering = budgets_of(pod, budgets)
    if not covering:
        return None
    if len(covering) > 1:
        return Allow("SeveralBudgets")  # The API server refuses that, in its own words.
    budget, status = covering[0], covering[0].status
    if not pod.ready and (
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0
    ):
        return None
    stamp: Json = {"disruptedPods": {pod.name: timestamp(now)}}
    # An earlier try paid for the slot, which is good unless other pods have failed since.
    paid = pod.name in status.disrupted_pods
    if paid and status.current_healthy >= status.desired_healthy:
        return Reserve(budget, {"metadata": budget.preconditions, "status": stamp})
    if status.observed_generation < budget.metadata.generation:
        cause = "is still being processed"
    elif status.disruptions_allowed <= 0 or len(status.disrupted_pods) > _MAX_DISRUPTED_PODS:
        cause = f"needs {status.desired_healthy} healthy pods and has no disruption to spare"
    else:
        stamp["disruptionsAllowed"] = status.disruptions_allowed - 1
        return Reserve(budget, {"metadata": budget.preconditions, "status": stamp})
    return Deny(
        "DisruptionBudget",
        "Cannot evict pod as it would violate the pod's disruption budget: "
        f"{budget.name} {cause}; retry later",
        code=429,
    )
