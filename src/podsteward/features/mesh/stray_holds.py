"""Drops the hold from a pod that no longer belongs in Consul, as when mesh loses its address."""

from contextlib import suppress

from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.features.mesh import keys
from podsteward.features.mesh.rules.health import releasing
from podsteward.features.mesh.rules.registration import belongs
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import PODS
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store


class StrayHolds:
    """StrayHolds removes the hold from pods that no longer belong in Consul."""

    def __init__(self, settings: MeshSettings, *, client: Client, pods: Store[Pod]) -> None:
        self._settings, self._client, self._pods = settings, client, pods
        self._queue: WorkQueue[Key] = WorkQueue("mesh-holds", self._reconcile)

    async def run(self) -> None:
        def changed(_: Pod | None, pod: Pod | None) -> None:
            if pod and self._stray(pod):
                self._queue.add(pod.key)

        self._pods.subscribe(changed)
        await self._queue.run()

    def _stray(self, pod: Pod) -> bool:
        return (
            keys.HOLD in pod.annotations
            and pod.active
            and not (self._settings.consul_address and belongs(pod, self._settings))
        )

    async def _reconcile(self, key: Key) -> None:
        if (pod := self._pods.get(key)) and self._stray(pod):
            with suppress(NotFound):
                await self._client.patch(PODS.at(*key), releasing(pod))
