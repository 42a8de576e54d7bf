"""Reads the facts by which we decide to start a pod's replacement first."""

from collections.abc import Collection
from contextlib import suppress

from podsteward.core.details import DetailedPod, DetailedWorkload
from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector
from podsteward.core.storage import VolumeClaim
from podsteward.features.drain.rules.budget import replacement as rules
from podsteward.features.drain.rules.pod.node_end import is_being_removed
from podsteward.features.drain.rules.pod.records import Replacement, labelled, mark_of
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PODS,
    REPLICA_SETS,
)
from podsteward.runtime import clock
from podsteward.workloads.availability import serves
from podsteward.workloads.budgets import DisruptionBudget, budgets_of
from podsteward.workloads.kinds import (
    DEPLOYMENT,
    REPLICA_SET,
    is_like,
    kind_of,
    workload_of,
)

# A Deployment's status lags, and counts draining pods that have no gate. So few are counted afresh.
_FEW = 5


async def read_deployment(client: Client, pod: Pod) -> DetailedWorkload | None:
    """Read the Deployment of a pod that serves. Under any other owner, its ReplicaSet stands for that."""
    owner, workload = pod.controller, workload_of(pod)
    if not (owner and workload and kind_of(owner) is REPLICA_SET and pod.ready) or labelled(pod):
        return None
    found = None
    if is_like(workload, DEPLOYMENT):
        found = await client.find(DEPLOYMENTS.at(pod.namespace, workload.name), DetailedWorkload)
    with suppress(Forbidden):  # `check` reports that.
        path = REPLICA_SETS.at(pod.namespace, owner.name)
        found = found or await client.find(path, DetailedWorkload)
    return found if found and found.spec.replicas and not found.terminating else None


async def would_be_replaced(client: Client, pod: Pod, settings: DrainSettings) -> bool:
    """Return whether an eviction of this pod would start its replacement first."""
    asked = timing(pod, settings).replace_first
    with suppress(Forbidden):  # `check` reports that.
        if asked is not False and (deployment := await read_deployment(client, pod)):
            listed = await client.list_all(DISRUPTION_BUDGETS.at(pod.namespace), DisruptionBudget)
            budgets = budgets_of(pod, listed)
            budget = next(iter(budgets), None)
            found = await replacement_for(
                client, pod, deployment, budget, anywhere=bool(asked), always=bool(asked)
            )
            return isinstance(found, Replacement) and len(budgets) < 2
    return False


async def replacement_for(
    client: Client,
    pod: Pod,
    deployment: DetailedWorkload,
    budget: DisruptionBudget | None,
    leaving: Collection[str] = (),
    *,
    anywhere: bool,
    always: bool,
) -> Replacement | str:
    """Return the replacement that a pod should wait for, or else why not, if one would help.

    `leaving` has the names or UIDs of pods that are being evicted. With `anywhere` the pod's shape
    is no obstacle, and with `always` it need not be the last.
    """
    if failure := rules.recent_failure(pod, now=clock.now()):
        return failure
    others, obstacle = max(0, deployment.status.available_replicas - 1), ""
    if budget and budget.status.disruptions_allowed <= 0:
        size = rules.budget_size(
            budget, await _selected(client, pod, budget.spec.selector), deployment
        )
        always |= rules.needs_one_more(budget, size)
        obstacle = rules.budget_obstacle(budget, size)
    if not always:
        if others - len(leaving) > _FEW:
            return ""
        serving = await _others_serving(client, pod, deployment, leaving)
        if serving and not await _end_together(client, [pod, *serving]):
            return ""
        others = len(serving)
    if not (obstacle or anywhere):
        spec = (await client.get(PODS.at(*pod.key), DetailedPod)).spec
        claims = {
            name: await client.find(PERSISTENT_VOLUME_CLAIMS.at(pod.namespace, name), VolumeClaim)
            for name in rules.mounted_claims(spec)
        }
        obstacle = rules.second_copy_obstacle(deployment, spec, claims)
    if obstacle:
        return f"no replacement is started first, as {obstacle}"
    return Replacement(pod.uid, others)


async def is_still_needed(client: Client, new: Pod, old_name: str) -> bool:
    """Return whether a replacement must stay, although its ReplicaSet asks for its deletion.

    While the old pod is there, the ReplicaSet has one too many, and chooses the unready one. Under
    load that request can come after the old pod's end, when it would leave the workload with neither.
    """
    old = await client.find(PODS.at(new.namespace, old_name), Pod)
    if old and old.active:
        return _is_leaving(old)
    # The bound in time keeps a large scale-down from listing its pods once for each of them.
    if new.controller and rules.was_lately_unready(new, now=clock.now()):
        with suppress(Forbidden):  # `check` reports that.
            path = REPLICA_SETS.at(new.namespace, new.controller.name)
            if (owner := await client.find(path, DetailedWorkload)) and owner.spec.replicas:
                pods = await _selected(client, new, owner.spec.selector)
                own = (each for each in pods if each.active and each.controller == new.controller)
                return sum(not _is_leaving(each) for each in own) <= owner.spec.replicas
    return False


def _is_leaving(pod: Pod) -> bool:
    """Return whether the pod is to go, and its ReplicaSet does not know."""
    mark = mark_of(pod)
    return mark is not None and not mark.by_owner


async def _others_serving(
    client: Client, pod: Pod, deployment: DetailedWorkload, leaving: Collection[str]
) -> list[Pod]:
    return [
        each
        for each in await _selected(client, pod, deployment.spec.selector)
        if each.uid != pod.uid and each.uid not in leaving and each.name not in leaving
        if serves(each, now=clock.now()) and not labelled(each)
        if workload_of(each) == workload_of(pod)
    ]


async def _end_together(client: Client, pods: Collection[Pod]) -> bool:
    """Return whether these pods are all on one node, which is being taken away."""
    name, *others = {pod.spec.node_name for pod in pods}
    node = None if others else await client.find(NODES.at(name=name), Node)
    return node is not None and is_being_removed(node)


async def _selected(client: Client, beside: Pod, selector: LabelSelector | None) -> list[Pod]:
    query = {"labelSelector": selector.as_query() if selector else ""}
    return await client.list_all(PODS.at(beside.namespace), Pod, query)
