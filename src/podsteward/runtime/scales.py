"""The sizes of workloads of custom kinds, from their `scale` subresource, which cannot be watched."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from podsteward.core.objects import OwnerReference
from podsteward.core.text import is_object_name
from podsteward.core.workload import Workload
from podsteward.kube.client import Client
from podsteward.kube.discovery import resource_for
from podsteward.kube.errors import ApiError

_FRESH_SECONDS, _KEPT_SECONDS = 5, 600
_READ_SECONDS = 2  # The kind may be served by an aggregated server that hangs.


class Scales:
    """Scales reads a workload's size when asked, and remembers it.

    With no such subresource, or no right to it, there is none, and the caller counts pods.
    """

    def __init__(self, client: Client) -> None:
        self._client = client.within(_READ_SECONDS)
        self._known: dict[str, tuple[float, Workload | None]] = {}  # By UID, and since when.

    def last_read(self, owner: OwnerReference) -> Workload | None:
        return self._known.get(owner.uid, (0, None))[1]

    async def read(self, namespace: str, owner: OwnerReference) -> Workload | None:
        """Return the owner as a workload that has only its `replicas`."""
        loop = asyncio.get_running_loop()
        if owner.uid not in self._known:
            loop.call_later(_KEPT_SECONDS, self._known.pop, owner.uid, None)
        elif loop.time() < self._known[owner.uid][0] + _FRESH_SECONDS:
            return self.last_read(owner)
        found = None
        with suppress(ApiError):
            if is_object_name(owner.name) and (kind := await resource_for(self._client, owner)):
                path = kind.at(namespace if kind.namespaced else "", owner.name, "scale")
                scale = await self._client.get(path, Workload)
                found = replace(scale, spec=replace(scale.spec, replicas=scale.spec.replicas or 0))
        self._known[owner.uid] = (loop.time(), found)
        return found
