"""Lists what one workload owns, by its selector, so that the rest of its namespace is not read."""

from collections.abc import Collection
from typing import TypeVar

import msgspec

from podsteward.core.objects import Object, View
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector, Requirement
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.resources import CRON_JOBS, DEPLOYMENTS, JOBS, PODS, REPLICA_SETS, Resource

T = TypeVar("T", bound=Object)
P = TypeVar("P", bound=Pod)

CHILDREN = {DEPLOYMENTS: REPLICA_SETS, CRON_JOBS: JOBS}
_JOB_UID = "batch.kubernetes.io/controller-uid"


class _Spec(View, frozen=True):
    selector: LabelSelector = msgspec.field(default_factory=LabelSelector)  # A CronJob has none.


class Owner(Object, frozen=True):
    """Owner is a workload of any built-in kind, with its selector."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


async def children_of(client: Client, kind: Resource, owner: Owner) -> list[Workload]:
    """Return a Deployment's ReplicaSets, or a CronJob's Jobs. Other kinds have none."""
    if kind not in CHILDREN:
        return []
    path = CHILDREN[kind].at(owner.namespace)
    return await _controlled(client, path, Workload, owner.spec.selector, {owner.uid})


async def pods_under(
    client: Client, kind: Resource, owner: Owner, children: Collection[Object], view: type[P]
) -> list[P]:
    """Return the pods that a workload, or one of its children, controls."""
    selector, uids = owner.spec.selector, {each.uid for each in (owner, *children)}
    if kind == CRON_JOBS:
        selector = LabelSelector({}, (Requirement(_JOB_UID, "In", tuple(sorted(uids))),))
    return await _controlled(client, PODS.at(owner.namespace), view, selector, uids)


async def _controlled(
    client: Client, path: str, view: type[T], selector: LabelSelector, uids: Collection[str]
) -> list[T]:
    found = await client.list_all(path, view, {"labelSelector": selector.as_query()})
    return [each for each in found if each.controller and each.controller.uid in uids]
