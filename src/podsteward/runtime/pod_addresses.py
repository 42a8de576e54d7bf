"""Tells whether a connection comes from an ordinary pod.

The API server arrives from a node's address, from one outside the cluster, or through a
konnectivity agent in `kube-system`. It never arrives from any other pod.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Literal, TypeAlias

import msgspec

from podsteward.core.details import DetailedPod
from podsteward.core.errors import Problem
from podsteward.core.objects import Object, View
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import NODES, PODS

# "elsewhere" is no pod's address. "unknown" may be that of a pod whose kubelet has not reported it.
Origin: TypeAlias = Literal["ordinary pod", "system pod", "elsewhere", "unknown"]

_FRESH_SECONDS = 10  # An address passes from one pod to the next, but not within seconds.
_RETRY_SECONDS = 1
_PATIENCE_SECONDS = 30  # For so long an unknown caller is told to retry. Then it counts as a pod.
_MAX_ADDRESSES = 1000


class _NodeSpec(View, frozen=True):
    pod_cidrs: tuple[str, ...] = msgspec.field(default=(), name="podCIDRs")


class _Node(Object, frozen=True):
    spec: _NodeSpec = _NodeSpec()


@dataclass(slots=True)
class _Answer:
    known_at: float  # When it was last anything but unknown, or else first asked for.
    origin: Origin = "unknown"
    stale_at: float = float("-inf")
    look_up: asyncio.Task[None] | None = None


class PodAddresses:
    """PodAddresses looks addresses up in the API, as a webhook does not cache every pod."""

    def __init__(self, client: Client, *, home: str) -> None:
        self._client, self._home = client, home
        self._answers: dict[str, _Answer] = {}

    async def is_ordinary_pod(self, peer: str) -> bool | None:
        """Return whether such a pod has this address. None while that is being found out."""
        loop = asyncio.get_running_loop()
        if peer not in self._answers and len(self._answers) >= _MAX_ADDRESSES:
            del self._answers[next(iter(self._answers))]
        answer = self._answers.setdefault(peer, _Answer(loop.time()))
        if loop.time() >= answer.stale_at:
            answer.look_up = answer.look_up or asyncio.create_task(self._refresh(peer, answer))
            # The API server's own reviews, which keep coming, do not wait for a list.
            is_recent = loop.time() < answer.stale_at + _FRESH_SECONDS
            if not (is_recent and answer.origin in ("elsewhere", "system pod")):
                await asyncio.wait([answer.look_up], timeout=2 * _RETRY_SECONDS)
        if answer.origin == "unknown" and loop.time() < answer.known_at + _PATIENCE_SECONDS:
            return None
        return answer.origin in ("ordinary pod", "unknown")

    async def _refresh(self, peer: str, answer: _Answer) -> None:
        address, loop = ip_address(peer.partition("%")[0]), asyncio.get_running_loop()
        with suppress(ApiError, Problem):  # The last answer then stands.
            mapped = getattr(address, "ipv4_mapped", None)
            answer.origin = await self._origin(mapped or address, answer.origin)
        known = answer.origin != "unknown"
        answer.known_at = loop.time() if known else answer.known_at
        answer.stale_at = loop.time() + (_FRESH_SECONDS if known else _RETRY_SECONDS)
        answer.look_up = None

    async def _origin(self, address: IPv4Address | IPv6Address, before: Origin) -> Origin:
        # These first, as one of them may report this very address meanwhile.
        suspects = before != "elsewhere" and await self._has_unreported_pods(address)
        if pods := await self._pods_at(address):
            system = any(each.spec.host_network or each.namespace == "kube-system" for each in pods)
            return "system pod" if system else "ordinary pod"
        return "unknown" if suspects else "elsewhere"

    async def _has_unreported_pods(self, address: IPv4Address | IPv6Address) -> bool:
        """Return whether a pod with no address in its status could have this one.

        A pod can connect before its kubelet reports the address, and for as long as a postStart
        hook runs. The API server may come from a node's range too, by that node's tunnel.
        """
        for node in await self._client.list_all(NODES.at(), _Node):
            if any(address in ip_network(each, strict=False) for each in node.spec.pod_cidrs):
                query = {"fieldSelector": f"spec.nodeName={node.name},status.podIP="}
                pods = await self._client.list_all(PODS.at(), DetailedPod, query)
                return any(not (each.finished or each.spec.host_network) for each in pods)
        return False

    async def _pods_at(self, address: IPv4Address | IPv6Address) -> list[DetailedPod]:
        # Only a pod's first address can be selected. Ours show whether pods have a second.
        ours = await self._client.list_all(PODS.at(self._home), DetailedPod)
        second = any(
            ip_address(ip).version == address.version for each in ours for ip in each.ips[1:]
        )
        query = {"fieldSelector": "" if second else f"status.podIP={address}"}
        return [
            each
            async for page in self._client.pages(PODS.at(), DetailedPod, query)
            for each in page
            if str(address) in each.ips and not each.finished
        ]
