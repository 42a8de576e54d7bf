"""Lists what one workload owns, by its selector, so that the rest of its namespace is not read."""

from collections.abc import Collection
from contextlib import suppress
from typing import TypeVar

import msgspec

from podsteward.core.objects import Object, View
from podsteward.core.pod import Pod
from podsteward.core.selector import LabelSelector, Requirement
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import CRON_JOBS, PODS, Resource, resource_of
from podsteward.workloads.kinds import KINDS, WATCHED

T = TypeVar("T", bound=Object)
P = TypeVar("P", bound=Pod)

CHILDREN = {resource_of(each): resource_of(each.makes) for each in KINDS.values() if each.makes}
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


async def descendants_of(
    client: Client, top: Object, view: type[P]
) -> tuple[list[Workload], list[P]]:
    """Return the built-in workloads and the pods below an object of any kind.

    We know no selector of such a kind, so this reads its whole namespace.
    """
    uids, below = {top.uid}, []
    for kind in sorted(WATCHED, key=lambda each: each.makes is None):  # Owners come first.
        with suppress(Forbidden):
            listed = await client.list_all(resource_of(kind).at(top.namespace), Workload)
            below += [each for each in listed if each.controller and each.controller.uid in uids]
            uids.update(each.uid for each in below)
    return below, await _controlled(client, PODS.at(top.namespace), view, LabelSelector(), uids)


async def _controlled(
    client: Client, path: str, view: type[T], selector: LabelSelector, uids: Collection[str]
) -> list[T]:
    found = await client.list_all(path, view, {"labelSelector": selector.as_query()})
    return [each for each in found if each.controller and each.controller.uid in uids]
