"""An eviction's slot in its PodDisruptionBudget.

Admission runs before the API server looks at the budget. So we take the slot ourselves, by the API
server's own rules, before touching the pod, and look again when the drain is over.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from podsteward.core.objects import Condition, Json, Object, View, timestamp
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector, SelectorIndex
from podsteward.core.verdict import Allow, Deny
from podsteward.core.workload import int_or_percent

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
    conditions: tuple[Condition, ...] = ()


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
    pod: Pod, budgets: Iterable[DisruptionBudget], evicted: Iterable[Pod] = (), *, now: datetime
) -> Reserve | Allow | Deny | None:
    """Decide on the pod's slot in its budget: none is needed, reserve one, or give this answer.

    `evicted` are other pods that drain for an eviction. One whose slot is being handed over keeps it.
    """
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
    covered = (each for each in evicted if budgets_of(each, [budget]))
    owed = sum(each.ready and each.name not in status.disrupted_pods for each in covered)
    if status.observed_generation < budget.metadata.generation:
        cause = "is still being processed"
    elif status.disruptions_allowed <= owed or len(status.disrupted_pods) > _MAX_DISRUPTED_PODS:
        cause = f"needs {status.desired_healthy} healthy pods and has no disruption to spare"
    else:
        stamp["disruptionsAllowed"] = status.disruptions_allowed - 1
        return Reserve(budget, {"metadata": budget.preconditions, "status": stamp})
    return _violation(budget, cause)


def second_look(pod: Pod, budgets: Iterable[DisruptionBudget]) -> Deny | None:
    """Refuse the eviction of a drained pod if its budget needs it now, as another pod has failed."""
    for budget in budgets_of(pod, budgets):
        status = budget.status
        is_free = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        if not status.desired_healthy or (is_free and not pod.containers_ready):
            continue
        counted = pod.ready and pod.name not in status.disrupted_pods
        if (
            status.disruptions_allowed <= 0
            if counted
            else (status.current_healthy < status.desired_healthy)
        ):
            return _violation(
                budget, f"needs {status.desired_healthy} healthy pods, and one has failed"
            )
    return None


def handing_over(pod: Pod, budget: DisruptionBudget) -> Json | None:
    """Return the patch that gives a drained pod's slot back, for the API server to take it again."""
    if not pod.ready or pod.name not in budget.status.disrupted_pods:
        return None
    allowed = budget.status.disruptions_allowed + 1
    status = {"disruptedPods": {pod.name: None}, "disruptionsAllowed": allowed}
    return {"metadata": budget.preconditions, "status": status}


def takes_only_ready_pods(budget: DisruptionBudget) -> bool:
    """Return whether the API server would refuse to evict an unready pod under this budget for ever.

    So it does for a single replica under `maxUnavailable: 1`.
    """
    is_free = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    return not (is_free or budget.status.desired_healthy or budget.status.current_healthy)


def _violation(budget: DisruptionBudget, cause: str) -> Deny:
    return Deny(
        "DisruptionBudget",
        "Cannot evict pod as it would violate the pod's disruption budget: "
        f"{budget.name} {cause}; retry later",
        code=429,
    )


@dataclass(slots=True)
class Covered:
    """Covered is the pods that a budget selects, as the disruption controller counts them."""

    pods: int = 0  # Finished ones too.
    healthy: int = 0
    scale: int = 0  # The whole size of each of their owners, even if only one pod is selected.
    unscaled: int = 0  # Those whose owner has no size, as a Job and a DaemonSet have none.


def goes_by_scale(budget: DisruptionBudget) -> bool:
    """Return whether the budget needs its owners' sizes. Only a whole number in `minAvailable` does not."""
    return not isinstance(budget.spec.min_available, int)


def desired_healthy(budget: DisruptionBudget, covered: Covered) -> int:
    """Return how many healthy pods the budget keeps. Both kinds of percentage are rounded up."""
    if (most := budget.spec.max_unavailable) is not None:
        return max(0, covered.scale - (int_or_percent(most, of=covered.scale) or 0))
    return int_or_percent(budget.spec.min_available or 0, of=covered.scale) or 0


def can_count(budget: DisruptionBudget, covered: Covered) -> bool:
    """Return whether the disruption controller finds any pod to expect. Else it allows no disruption."""
    if budget.spec.max_unavailable is None and budget.spec.min_available is None:
        return False
    return bool(covered.scale and not covered.unscaled if goes_by_scale(budget) else covered.pods)


def spare(budget: DisruptionBudget, covered: Covered) -> int:
    """Return how many evictions the budget allows. It is negative if the budget is broken already."""
    return covered.healthy - desired_healthy(budget, covered) if can_count(budget, covered) else 0


def sync_failed(budget: DisruptionBudget) -> bool:
    return any(each.reason == "SyncFailed" for each in budget.status.conditions)


def budget_index(budgets: Iterable[DisruptionBudget]) -> SelectorIndex[DisruptionBudget]:
    return SelectorIndex(
        (each.namespace, each.spec.selector, each) for each in budgets if each.spec.selector
    )
