"""The Lease by which the cluster knows that this node has an agent."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from podsteward.core.errors import Problem
from podsteward.core.node import Node
from podsteward.core.objects import Json, micro_timestamp
from podsteward.features.liveness import keys
from podsteward.features.liveness.agents import lease_name
from podsteward.kube.client import Client
from podsteward.kube.cri import CriError
from podsteward.kube.errors import ApiError, NotFound
from podsteward.kube.pacing import jittered
from podsteward.kube.resources import LEASES, NODES
from podsteward.runtime import clock
from podsteward.runtime.logs import Log

_RETRY_SECONDS = 2
_EXIT_SECONDS = 15  # Enough for a rolling update to bring the next agent.

log = Log(__name__)


class Heartbeat:
    """Heartbeat renews the agent's Lease for as long as the agent can do its work."""

    def __init__(
        self,
        client: Client,
        *,
        node: str,
        home: str,
        seconds: int,
        tell_version: Callable[[str], None],
        check_runtime: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """`check_runtime` raises CriError while containers cannot be stopped."""
        self.runtime_fault: str | None = (
            "the runtime has not answered yet" if check_runtime else None
        )
        self._check_runtime = check_runtime
        self._withdrawn = False
        self._client = client.unthrottled()
        self._node, self._home, self._seconds = node, home, seconds
        self._tell_version = tell_version
        self._name = lease_name(node)

    async def introduce(self) -> Node:
        node = await self._client.find(NODES.at(name=self._node), Node)
        if node is None:
            raise Problem(f"there is no node {self._node}; pick one from `kubectl get nodes`")
        if version := re.match(r"v(\d+\.\d+)", node.status.node_info.kubelet_version):
            self._tell_version(version[1])
        return node

    async def run(self) -> None:
        duration = self._seconds * 3  # Two beats may be lost.
        try:
            while True:
                try:
                    await self._beat(duration)
                except (ApiError, Problem) as error:
                    log.warning("cannot renew the agent's Lease", error=str(error))
                    await asyncio.sleep(jittered(min(_RETRY_SECONDS, self._seconds), 1))
                else:
                    seconds = _RETRY_SECONDS if self.runtime_fault else self._seconds * 0.9
                    await asyncio.sleep(jittered(seconds, 0.1))
        finally:
            with suppress(ApiError, Problem, TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    if not self.runtime_fault:
                        await self._renew(min(duration, _EXIT_SECONDS))

    async def _beat(self, duration: int) -> None:
        """Renew the Lease, or end it: an agent that can restart nothing must count as dead."""
        try:
            if self._check_runtime:
                await self._check_runtime()
        except CriError as error:
            self.runtime_fault = str(error)
            if not self._withdrawn:
                log.warning(
                    "the runtime is unusable, so this agent counts as dead", error=str(error)
                )
                with suppress(NotFound):
                    ended = {"spec": {"leaseDurationSeconds": 1}}
                    await self._client.patch(LEASES.at(self._home, self._name), ended)
                self._withdrawn = True
        else:
            self.runtime_fault, self._withdrawn = None, False
            await self._renew(duration)

    async def _renew(self, duration: int) -> None:
        spec: Json = {
            "holderIdentity": self._node,
            "leaseDurationSeconds": duration,
            "renewTime": micro_timestamp(clock.now()),
        }
        with suppress(NotFound):
            return await self._client.patch(LEASES.at(self._home, self._name), {"spec": spec})
        metadata = {
            "name": self._name,
            "labels": {keys.AGENT_LABEL: "true"},
            "ownerReferences": [NODES.reference(await self.introduce())],  # It goes with its node.
        }
        await self._client.create(LEASES.at(self._home), LEASES.manifest(metadata, spec=spec))
        return None
