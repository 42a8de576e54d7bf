"""Reads and writes what belongs to a Service besides its slices. Neither is cached."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress

from podsteward.core.objects import Json, Key, Object, View
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules.traffic import endpoints as rules
from podsteward.features.drain.rules.traffic.endpoints import Endpoints, Withdrawals
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, NotFound
from podsteward.kube.resources import ENDPOINT_SLICES, ENDPOINTS, PODS, SERVICES
from podsteward.runtime.store import Store

_TRIES = 3  # The Endpoints controller writes at the same moments.


class _ServiceSpec(View, frozen=True):
    publish_not_ready_addresses: bool = False
    ip_families: tuple[str, ...] = ("IPv4",)


class _Service(Object, frozen=True):
    spec: _ServiceSpec = _ServiceSpec()


async def is_for_peers(client: Client, key: Key) -> bool:
    """Return whether a headless Service keeps its pods' names in DNS to the end, for their peers."""
    service = await client.find(SERVICES.at(*key), _Service)
    return service is not None and service.spec.publish_not_ready_addresses


async def write_endpoints(client: Client, key: Key, wanted: Withdrawals, pods: Store[Pod]) -> None:
    """Give the Service's Endpoints these entries, and put back the pods that have lost theirs."""
    back: dict[str, Pod] = {}
    for tries_left in reversed(range(_TRIES)):
        with suppress(Conflict) if tries_left else nullcontext():
            if (found := await client.find(ENDPOINTS.at(*key), Endpoints)) is None:
                return
            for uid, entry in rules.withdrawals_on(found).items():
                if (
                    uid not in wanted
                    and (pod := pods.get((key[0], entry.pod)))
                    and pod.uid == uid
                    and pod.active
                ):
                    back.setdefault(uid, pod)
            await _write(client, found, wanted, back)
            # The webhook has hidden a change of readiness that came before our write.
            if not (back := await _changed(client, back.values())):
                return


async def _write(
    client: Client, found: Endpoints, wanted: Withdrawals, back: dict[str, Pod]
) -> None:
    subsets = list(found.subsets or ())
    patch: Json = {"metadata": {"annotations": {keys.TERMINATING: rules.encode(wanted)}}}
    if back and (service := await client.find(SERVICES.at(*found.key), _Service)):
        query = {"labelSelector": f"{rules.MANAGED},{rules.SERVICE_LABEL}={found.name}"}
        slices = await client.list_all(ENDPOINT_SLICES.at(found.namespace), Json, query)
        # Endpoints show only the Service's first IP family.
        first = [each for each in slices if each["addressType"] == service.spec.ip_families[0]]
        ready = {
            uid: pod.ready or service.spec.publish_not_ready_addresses
            for uid, pod in back.items()
            if pod.active
        }
        patch["subsets"] = rules.restored(rules.without(subsets, back), ready, first)
        patch["metadata"] |= found.preconditions
    elif rules.withdrawals_on(found) == wanted and rules.without(subsets, wanted) == subsets:
        return
    with suppress(NotFound):
        await client.patch(ENDPOINTS.at(*found.key), patch)


async def _changed(client: Client, pods: Iterable[Pod]) -> dict[str, Pod]:
    """Read the pods afresh, and return those whose readiness is no longer as we took it."""
    changed = {}
    for pod in pods:
        fresh = await client.find(PODS.at(*pod.key), Pod)
        if (
            fresh
            and fresh.uid == pod.uid
            and (fresh.ready, fresh.active) != (pod.ready, pod.active)
        ):
            changed[pod.uid] = fresh
    return changed
