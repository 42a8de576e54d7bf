"""Why a budget allows no eviction although its pods are healthy, and the edit that opens it."""

import json
import shlex

from podsteward.core.text import counted
from podsteward.workloads.budgets import Covered, DisruptionBudget, goes_by_scale


def why_closed(budget: DisruptionBudget, covered: Covered) -> str:
    spec = budget.spec
    if spec.max_unavailable is None and spec.min_available is None:
        return f"the budget {budget.name} has neither minAvailable nor maxUnavailable"
    rule = f"the budget {budget.name} has " + (
        f"minAvailable: {spec.min_available}"
        if spec.max_unavailable is None
        else f"maxUnavailable: {spec.max_unavailable}"
    )
    if goes_by_scale(budget) and covered.unscaled:
        return f"{rule}, which cannot be counted while it selects a Job's or a DaemonSet's pods"
    if goes_by_scale(budget) and not covered.scale:
        return f"{rule}, which cannot be counted for pods that have no owner"
    if goes_by_scale(budget) and covered.healthy < covered.scale:
        return (
            f"{rule} of {covered.scale} replicas, but only {covered.healthy} exist that it selects"
        )
    return f"{rule} for {counted(covered.healthy, 'pod')}"


def opening(budget: DisruptionBudget, covered: Covered | None = None) -> str:
    """Write the command after which the budget allows one eviction."""
    spec: dict[str, int | None] = {"minAvailable": None, "maxUnavailable": 1}
    if covered and (covered.unscaled or not 0 < covered.scale <= covered.healthy):
        spec = {"minAvailable": max(0, covered.healthy - 1), "maxUnavailable": None}
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    subject = f"pdb/{budget.name}"
    return shlex.join(
        ("kubectl", "-n", budget.namespace, "patch", subject, "--type=merge", "-p", patch)
    )
