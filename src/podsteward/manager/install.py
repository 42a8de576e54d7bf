"""Puts `podsteward run` into the API server's path, and takes it out again."""

import asyncio
import uuid
from contextlib import suppress

import msgspec

from podsteward.core.errors import Problem
from podsteward.core.objects import Condition, Json, Object, View
from podsteward.kube import own_objects
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Conflict, Forbidden, NotFound
from podsteward.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    Resource,
)
from podsteward.manager import manifests
from podsteward.manager.canaries import SETTLE_SECONDS, await_refusals, canaries
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.manager.manifests import ClientConfig, Manifest
from podsteward.manager.path_keeper import new_secret_path
from podsteward.runtime.informer import Informer
from podsteward.runtime.logs import Log
from podsteward.runtime.pipeline import CANARY
from podsteward.runtime.process import running

OWNER = "podsteward.io/run"  # Which process installed an object, and so may remove it.
RUN_CONFIG_MAP, CONFIG_KEY = "podsteward-run", "config.json"  # For `status` and its peers.

log = Log(__name__)


class _CrdStatus(View, frozen=True):
    conditions: tuple[Condition, ...] | None = None


class _CrdSpec(View, frozen=True):
    versions: tuple[Json, ...] = ()


class _Crd(Object, frozen=True):
    spec: _CrdSpec = _CrdSpec()
    status: _CrdStatus = _CrdStatus()


async def create_absent_crds(client: Client, config: Config) -> None:
    """Create the CRDs of the features that are on.

    One that exists may be Volcano's, and is left alone. One that we made gets today's columns.
    """
    for crd in (each for f in FEATURES if config.of(f).on for each in f.crds()):
        path = CRDS.at(name=crd["metadata"]["name"])
        if (found := await client.find(path, _Crd)) is None:
            with suppress(Conflict):
                await client.create(CRDS.at(), crd)
        elif patch := _new_columns(found, crd):
            with suppress(Conflict, Forbidden):  # It works as well with its old ones.
                await client.patch(path, patch)
        for _ in range(SETTLE_SECONDS * 10):
            conditions = (await client.get(path, _Crd)).status.conditions or ()
            if any((each.type, each.status) == ("Established", "True") for each in conditions):
                break
            await asyncio.sleep(0.1)


def _new_columns(found: _Crd, ours: Json) -> Json | None:
    field, labels = "additionalPrinterColumns", ours["metadata"].get("labels", {})
    if not (labels and labels.items() <= found.labels.items()):
        return None
    columns = {each["name"]: each[field] for each in ours["spec"]["versions"] if field in each}
    versions = [
        each | {field: columns[each["name"]]} if each["name"] in columns else each
        for each in found.spec.versions
    ]
    patch = {"metadata": found.preconditions, "spec": {"versions": versions}}
    return patch if versions != list(found.spec.versions) else None


class Installation:
    """Installation is the set of objects that one `podsteward run` puts in the cluster."""

    def __init__(self, client: Client, config: Config) -> None:
        self._client, self._config = client, config
        self._id, self._secret_path = str(uuid.uuid4()), new_secret_path()
        self._ours: list[tuple[Resource, str]] = []
        self._writing: asyncio.Task[None] | None = None
        self._displaced = asyncio.Event()
        self._switched_off = False

    async def prepare(self) -> None:
        """Create what stays after we exit: our namespace, and the CRDs where there are none."""
        namespace = self._config.namespace
        if await self._client.find(NAMESPACES.at(name=namespace), Object) is None:
            with suppress(Conflict):
                await self._client.create(NAMESPACES.at(), NAMESPACES.manifest({"name": namespace}))
        await create_absent_crds(self._client, self._config)

    async def install(self, client_config: ClientConfig) -> None:
        """Register us, and return once all is in force.

        Guards go first, so no pod is ever without them.
        """
        if await self._client.find(MUTATING_WEBHOOKS.at(name=own_objects.MUTATING_NAME), Object):
            await self._await_canaries(client_config)  # Before we displace a run that may be well.
        await self._register(client_config)
        await self._await_canaries(client_config)

    def reclaim(self) -> None:
        """Ask to register again, as a run that displaced us has left or has lost its Lease to us."""
        self._displaced.set()

    async def keep_installed(self, client_config: ClientConfig) -> None:
        """Step back in when a run that took over from us has gone. An operator's delete stands."""

        def changed(old: Object | None, new: Object | None) -> None:
            if new and new.annotations.get(OWNER) != self._id:
                log.warning(
                    "another run has taken over the webhooks; if it is killed, restart this one"
                )
            elif old and new is None and old.annotations.get(OWNER) != self._id:
                self.reclaim()
            elif new is None:
                self._switched_off = True
                log.warning("our webhooks were deleted; restart podsteward to put them back")

        name = f"metadata.name={own_objects.MUTATING_NAME}"
        ours = Informer(self._client, MUTATING_WEBHOOKS, Object, fields=name)
        ours.subscribe(changed)
        async with running(ours.run):
            await ours.synced.wait()
            while True:
                await self._displaced.wait()
                await asyncio.sleep(1)  # For the other run to finish leaving.
                self._displaced.clear()
                try:
                    if not self._switched_off:
                        await self._register(client_config)
                except ApiError as error:
                    log.warning("cannot register again; retrying", error=str(error))
                    self._displaced.set()

    async def _register(self, client_config: ClientConfig) -> None:
        await self._publish_config()
        for manifest in (
            *manifests.guard_policies(self._config),
            *manifests.webhook_configurations(
                self._config, client_config, secret_path=self._secret_path
            ),
        ):
            await self._put(manifest)

    async def _publish_config(self) -> None:
        """Store our configuration in a ConfigMap.

        It stays when we exit, as `uninstall` may come later.
        """
        data = {CONFIG_KEY: msgspec.json.encode(self._config).decode()}
        record = CONFIG_MAPS.manifest({"name": RUN_CONFIG_MAP}, data=data)
        try:
            await self._client.create(CONFIG_MAPS.at(self._config.namespace), record)
        except Conflict:
            await self._client.replace(
                CONFIG_MAPS.at(self._config.namespace, RUN_CONFIG_MAP), record
            )

    async def uninstall(self) -> None:
        """Remove our objects, webhooks first.

        Whatever a later process has taken over is left to it.
        """
        if self._writing:  # Else it could land after we have looked for its object.
            await asyncio.gather(self._writing, return_exceptions=True)
        for resource, name in reversed(self._ours):
            try:
                await self._remove(resource, name)
            except (ApiError, Problem) as error:
                log.warning(
                    f"cannot clean up; run `kubectl delete {resource.plural} {name}`",
                    error=str(error),
                )
        self._ours.clear()

    async def _put(self, manifest: Manifest) -> None:
        while True:
            self._writing = asyncio.create_task(self._write(manifest))
            with suppress(Conflict):  # The controller manager writes a policy's status.
                return await asyncio.shield(self._writing)

    async def _write(self, manifest: Manifest) -> None:
        resource, body = manifest
        name = body["metadata"]["name"]
        metadata = body["metadata"] | {
            "annotations": {OWNER: self._id, manifests.HOME: self._config.namespace}
            | manifests.AKS_OPT_OUT
        }
        existing = await self._client.find(resource.at(name=name), Object)
        if existing and OWNER not in existing.annotations:
            raise Problem(
                f"{resource.kind} {name} belongs to another installation of podsteward; "
                "uninstall that one, or use another cluster"
            )
        if (resource, name) not in self._ours:
            self._ours.append((resource, name))
        if existing:  # From a run that was killed, or one that we now take over from.
            await self._client.replace(
                resource.at(name=name), body | {"metadata": metadata | existing.preconditions}
            )
        else:
            await self._client.create(resource.at(), body | {"metadata": metadata})

    async def _remove(self, resource: Resource, name: str) -> None:
        path = resource.at(name=name)
        while (found := await self._client.find(path, Object)) and found.annotations.get(
            OWNER
        ) == self._id:
            with suppress(NotFound, Conflict):  # The controller manager writes a policy's status.
                return await self._client.delete(path, {"preconditions": found.preconditions})
        return None

    async def _await_canaries(self, client_config: ClientConfig) -> None:
        label = f"podsteward.io/canary-{uuid.uuid4()}"  # An earlier round's may still be in force.
        for each in (installed := canaries(label, client_config)):
            await self._put(each)
        await await_refusals(self._client, self._config.namespace, label)
        for resource, _ in installed:
            await self._remove(resource, CANARY)
            self._ours.remove((resource, CANARY))
