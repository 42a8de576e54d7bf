"""Reads and writes what belongs to a Service besides its slices. Neither is cached."""

from contextlib import suppress

from podsteward.core.objects import Json, Key, Object, View
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules import endpoints as rules
from podsteward.features.drain.rules.endpoints import Endpoints, Withdrawals
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, NotFound
from podsteward.kube.resources import ENDPOINT_SLICES, ENDPOINTS, SERVICES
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
    for tries_left in reversed(range(_TRIES)):
        with suppress(NotFound, *([Conflict] if tries_left else [])):
            return await _write(client, key, wanted, pods)
    return None


async def _write(client: Client, key: Key, wanted: Withdrawals, pods: Store[Pod]) -> None:
    if (found := await client.find(ENDPOINTS.at(*key), Endpoints)) is None:
        return
    before, subsets = rules.withdrawals_on(found), list(found.subsets or ())
    if before == wanted and rules.without(subsets, wanted) == subsets:
        return
    patch: Json = {"metadata": {"annotations": {keys.TERMINATING: rules.encode(wanted)}}}
    back = {
        uid: pod
        for uid, entry in before.items()
        if uid not in wanted and (pod := pods.get((key[0], entry.pod)))
        if pod.uid == uid and pod.active
    }
    if back:
        patch["subsets"] = rules.restored(subsets, back, await _first_slices(client, key))
        patch["metadata"] |= found.preconditions
    await client.patch(ENDPOINTS.at(*key), patch)


async def _first_slices(client: Client, key: Key) -> list[Json]:
    """List the Service's slices of its first IP family, which is all that its Endpoints show."""
    service = await client.get(SERVICES.at(*key), _Service)
    query = {"labelSelector": f"{rules.MANAGED},{rules.SERVICE_LABEL}={key[1]}"}
    slices = await client.list_all(ENDPOINT_SLICES.at(key[0]), Json, query)
    return [each for each in slices if each["addressType"] == service.spec.ip_families[0]]
