"""Mesh in the admission pipeline. It never calls Consul."""

import asyncio

from podsteward.core.objects import Object
from podsteward.core.review import Draft, Request
from podsteward.core.text import is_object_name
from podsteward.core.verdict import Verdict
from podsteward.features.mesh import keys
from podsteward.features.mesh.hooks import INJECT
from podsteward.features.mesh.rules.annotations import FALSE
from podsteward.features.mesh.rules.copies import is_copy, is_copy_without_proxy, remove_proxy
from podsteward.features.mesh.rules.inject import Injector, outside_the_mesh
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import NAMESPACES
from podsteward.runtime.pipeline import Stage
from podsteward.runtime.store import Store


class MeshStage(Stage):
    """MeshStage injects the proxy into a new pod."""

    name = "mesh"

    def __init__(
        self, settings: MeshSettings, *, client: Client | None, namespaces: Store[Object]
    ) -> None:
        self._injector, self._namespaces = Injector(settings), namespaces
        self._client = client.unthrottled() if client else None

    def fails_closed(self, pod: Draft, request: Request) -> bool:
        declined = pod.annotations.get(keys.INJECT) in FALSE
        return self._injector.considers(pod, request.namespace) and not declined

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        if pod.spec.init_containers and is_copy(pod):
            return remove_proxy(pod)
        if not self._injector.considers(pod, request.namespace):
            return outside_the_mesh(pod)
        if is_copy_without_proxy(pod):
            return remove_proxy(pod)
        namespace = self._namespaces.get(("", request.namespace))
        if namespace is None and self._client and is_object_name(request.namespace):
            # It is newer than our cache. If this read fails, so does the review: mesh fails closed.
            async with asyncio.timeout(INJECT.timeout_seconds - 1):
                namespace = await self._client.find(NAMESPACES.at(name=request.namespace), Object)
        return self._injector.admit(pod, namespace.labels if namespace else {}, request.namespace)
