"""Drain's writes to a pod. The controller and `uninstall` both make them."""

from podsteward.core.pod import Pod
from podsteward.features.drain.rules.plan.drain import plan_after_refusal
from podsteward.features.drain.rules.plan.steps import Annotate, Delete, Plan, Release, SetGate
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.features.drain.rules.pod.release import can_return
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, Invalid
from podsteward.kube.resources import DISRUPTION_BUDGETS, PODS
from podsteward.runtime.expectations import change
from podsteward.workloads.budgets import DisruptionBudget, second_look


async def carry_out(client: Client, pod: Pod, plan: Plan) -> Plan:
    """Take the plan's step, and return the plan that was taken.

    That is another if a policy refuses our DELETE, or a budget no longer allows an eviction.
    """
    mark = mark_of(pod)
    if isinstance(plan.step, Delete) and mark and mark.verb == "evict" and can_return(pod):
        budgets = await client.list_all(DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget)
        if violation := second_look(pod, budgets):
            plan = plan_after_refusal(pod, violation.message)
    try:
        await _take_step(client, pod, plan)
    except (Forbidden, Invalid) as refusal:
        if not (isinstance(plan.step, Delete) and can_return(pod)):  # Else nobody would remove it.
            raise
        await _take_step(client, pod, plan := plan_after_refusal(pod, str(refusal)))
    return plan


async def _take_step(client: Client, pod: Pod, plan: Plan) -> None:
    match plan.step:
        case Annotate(patch):
            await change(client, PODS.at(*pod.key), patch)
        case Release(patch):  # The ReplicaSet's own limit paces these.
            await change(client.unthrottled(), PODS.at(*pod.key), patch)
        case SetGate(_, patch):
            await change(client, PODS.at(*pod.key, "status"), patch, "strategic-merge")
        case Delete(options):
            await client.delete(PODS.at(*pod.key), options)
