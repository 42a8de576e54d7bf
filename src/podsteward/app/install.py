"""Puts `podsteward run` into the API server's path, and takes it out again."""

import asyncio
import uuid
from contextlib import suppress

from podsteward.app import manifests
from podsteward.app.config import Config
from podsteward.app.manifests import ClientConfig, Manifest
from podsteward.app.process import running
from podsteward.core.errors import Problem
from podsteward.core.hooks import Hook
from podsteward.core.objects import Condition, Json, Object, View
from podsteward.features.gang import crds
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Conflict, NotFound
from podsteward.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    VALIDATING_WEBHOOKS,
    Resource,
)
from podsteward.runtime.informer import Informer
from podsteward.runtime.logs import Log
from podsteward.runtime.pipeline import CANARY, CANARY_REFUSAL

OWNER = "podsteward.io/run"  # Which process installed an object, and so may remove it.
SETTLE_SECONDS = 60

log = Log(__name__)


class _CrdStatus(View, frozen=True):
    conditions: tuple[Condition, ...] | None = None


class _Crd(Object, frozen=True):
    status: _CrdStatus = _CrdStatus()


class Installation:
    def __init__(self, client: Client, config: Config) -> None:
        self._client, self._config = client, config
        self._id = str(uuid.uuid4())
        self._ours: list[tuple[Resource, str]] = []
        self._displaced = asyncio.Event()
        self._switched_off = False

    async def prepare(self) -> None:
        """What stays after we exit: our namespace, and the CRDs where there are none."""
        namespace = self._config.namespace
        if await self._client.find(NAMESPACES.at(name=namespace), Object) is None:
            with suppress(Conflict):
                await self._client.create(NAMESPACES.at(), NAMESPACES.manifest({"name": namespace}))
        for crd in crds.definitions() if self._config.gang.on else ():
            path = CRDS.at(name=crd["metadata"]["name"])
            if await self._client.find(path, Object) is None:
                with suppress(Conflict):
                    await self._client.create(CRDS.at(), crd)
            for _ in range(SETTLE_SECONDS * 10):
                conditions = (await self._client.get(path, _Crd)).status.conditions or ()
                if any((each.type, each.status) == ("Established", "True") for each in conditions):
                    break
                await asyncio.sleep(0.1)

    async def enter(self, client_config: ClientConfig) -> None:
        """Returns once everything is in force. Guards go first, so no pod is ever without them."""
        if await self._client.find(MUTATING_WEBHOOKS.at(name=manifests.MUTATING_NAME), Object):
            await self._await_canaries(client_config)  # Before we displace a run that may be well.
        await self._register(client_config)
        await self._await_canaries(client_config)

    def reclaim(self) -> None:
        """A run that displaced us has left, or has lost its Lease to us."""
        self._displaced.set()

    async def stay(self, client_config: ClientConfig) -> None:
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

        name = f"metadata.name={manifests.MUTATING_NAME}"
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
        for manifest in (
            *manifests.guard_policies(self._config),
            *manifests.webhook_configurations(self._config, client_config),
        ):
            await self._put(manifest)

    async def leave(self) -> None:
        """Webhooks first. Whatever a later process has taken over is left to it."""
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
        resource, body = manifest
        name = body["metadata"]["name"]
        metadata = body["metadata"] | {"annotations": {OWNER: self._id}}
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
                resource.at(name=name), body | {"metadata": metadata | existing.unchanged}
            )
        else:
            await self._client.create(resource.at(), body | {"metadata": metadata})

    async def _remove(self, resource: Resource, name: str) -> None:
        path = resource.at(name=name)
        while (found := await self._client.find(path, Object)) and found.annotations.get(
            OWNER
        ) == self._id:
            with suppress(NotFound, Conflict):  # The controller manager writes a policy's status.
                return await self._client.delete(path, {"preconditions": found.unchanged})
        return None

    async def _await_canaries(self, client_config: ClientConfig) -> None:
        """The API server loads each kind in order, so a later object in force proves the earlier.

        `failurePolicy: Ignore` would hide a webhook that it cannot reach. The canaries fail loudly.
        """
        label = f"podsteward.io/canary-{self._id}"

        def aimed(case: str) -> Json:
            return {"objectSelector": {"matchLabels": {label: case}}}

        def webhook(resource: Resource, case: str) -> Manifest:
            entry = manifests.webhook(
                Hook("canary", "/validate", resource="configmaps"), client_config
            )
            entry |= aimed(case) | {"failurePolicy": "Fail"}
            return manifests.named(resource, CANARY, webhooks=[entry])

        constraints = {"resourceRules": [manifests.rule("CREATE", "configmaps")], **aimed("policy")}
        refusal = {"expression": "false", "message": CANARY_REFUSAL}
        canaries = [
            webhook(MUTATING_WEBHOOKS, "mutating"),
            webhook(VALIDATING_WEBHOOKS, "validating"),
            *manifests.policy(CANARY, {"matchConstraints": constraints, "validations": [refusal]}),
        ]
        for each in canaries:
            await self._put(each)
        for case in ("mutating", "validating", "policy"):
            await self._await_refusal(case, {"name": CANARY, "labels": {label: case}})
        for resource, _ in canaries:
            await self._remove(resource, CANARY)
            self._ours.remove((resource, CANARY))

    async def _await_refusal(self, case: str, metadata: Json) -> None:
        path, failures = CONFIG_MAPS.at(self._config.namespace), 0
        for _ in range(SETTLE_SECONDS * 10):
            try:
                await self._client.create(path, CONFIG_MAPS.manifest(metadata), {"dryRun": "All"})
            except ApiError as error:
                if CANARY_REFUSAL in str(error):
                    return
                if "failed calling webhook" not in str(error):
                    raise
                if (failures := failures + 1) == 3:
                    raise Problem(
                        f"the API server cannot call podsteward: {error}. Give --listen or "
                        "--advertise an address of this machine that the API server can reach"
                    ) from None
            await asyncio.sleep(0.1)
        raise Problem(f"the API server ignores {case} admission; check its admission plugins")
