"""Dry runs of a DELETE, shared between pods that a policy is unlikely to tell apart."""

import asyncio
from weakref import WeakValueDictionary

import msgspec

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS

VALID_SECONDS = 10


class DryRunCache:
    """DryRunCache remembers which kinds of pod may be deleted, so that like pods share one dry run.

    A scale-down brings hundreds of like pods at once. Should a policy tell them apart, the final
    DELETE is refused, and the pod returns to service.
    """

    def __init__(self) -> None:
        self._passed: set[bytes] = set()
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def dry_run(self, client: Client, pod: Pod, options: Json) -> None:
        """Send the DELETE as a dry run, unless a like one has just passed.

        Raises the server's refusal.
        """
        # Values such as an IP or an ordinal differ for each of an owner's pods. A key that
        # protects one of them still tells it apart.
        family, keys = pod.controller or pod.labels, (*pod.labels, *pod.annotations)
        key = msgspec.json.encode((pod.namespace, family, keys, options | {"preconditions": None}))
        async with self._turns.setdefault(key, asyncio.Lock()):
            if key not in self._passed:
                await client.delete(PODS.at(*pod.key), options | {"dryRun": ["All"]})
                self._passed.add(key)
                asyncio.get_running_loop().call_later(VALID_SECONDS, self._passed.discard, key)
