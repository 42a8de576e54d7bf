"""Dry runs of a DELETE, shared between pods that no policy could well tell apart."""

import asyncio
from weakref import WeakValueDictionary

import msgspec

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS

VALID_SECONDS = 10


class Rehearsals:
    """A scale-down brings hundreds of like pods at once. Should a policy go by a pod's very name,
    the final DELETE is refused, and the pod returns to service."""

    def __init__(self) -> None:
        self._passed: set[bytes] = set()
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def rehearse(self, client: Client, pod: Pod, options: Json) -> None:
        """Raises what the API server answers. Only a success is remembered."""
        metadata, general = pod.metadata, options | {"preconditions": None}
        likeness = (pod.namespace, pod.controller, metadata.labels, metadata.annotations, general)
        key = msgspec.json.encode(likeness)
        async with self._turns.setdefault(key, asyncio.Lock()):
            if key not in self._passed:
                await client.delete(PODS.at(*pod.key), options | {"dryRun": ["All"]})
                self._passed.add(key)
                asyncio.get_running_loop().call_later(VALID_SECONDS, self._passed.discard, key)
