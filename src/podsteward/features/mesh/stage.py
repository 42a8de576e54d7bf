"""Mesh in the admission pipeline. It never calls Consul."""

import asyncio
from dataclasses import replace

from podsteward.core.lease import Lease
from podsteward.core.objects import Metadata, Object
from podsteward.core.review import Draft, Request
from podsteward.core.text import is_object_name
from podsteward.core.verdict import Allow, Verdict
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
        self,
        settings: MeshSettings,
        *,
        client: Client | None,
        namespaces: Store[Object],
        reports: Store[Lease],
    ) -> None:
        self._settings, self._namespaces, self._version = settings, namespaces, ""
        self._injector = Injector(settings.for_servers(""))
        reports.subscribe(self._report_changed)
        self._client = client.unthrottled() if client else None

    def _report_changed(self, _: Lease | None, report: Lease | None) -> None:
        if report and (version := report.annotations.get(keys.VERSION, "")) != self._version:
            self._version, self._injector = version, Injector(self._settings.for_servers(version))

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
        verdict = self._injector.admit(pod, namespace or Object(Metadata(request.namespace)))
        guessed = self._client and self._settings.needs_version and not self._version
        if guessed and isinstance(verdict, Allow) and verdict.reason == "Injected":
            warning = (
                "no controller has read Consul's version yet, so this pod gets the newest images"
            )
            return replace(verdict, warnings=(*verdict.warnings, warning))
        return verdict
