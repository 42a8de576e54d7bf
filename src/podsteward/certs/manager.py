"""The role `certs`: keeps a CA, a serving pair and the webhooks' caBundle in step.

Every write names the version that it was planned on, so two managers at once adopt one CA.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from podsteward.certs import pki, rotation
from podsteward.certs.rotation import Authority
from podsteward.certs.targets import Target
from podsteward.core.objects import Json, Object
from podsteward.core.text import some_of
from podsteward.core.trust import ROTATE, Secret, Webhooks
from podsteward.kube.client import Client
from podsteward.kube.config import Connection
from podsteward.kube.resources import DEPLOYMENTS, SECRETS, Resource
from podsteward.runtime import clock, metrics, stuck
from podsteward.runtime.address import Address
from podsteward.runtime.informer import Informer
from podsteward.runtime.logs import Log
from podsteward.runtime.process import Stop, health_port, running
from podsteward.runtime.queue import WorkQueue

T = TypeVar("T", bound=Object)

# By the wall clock: a timer stands still while a machine sleeps.
_LOOK_AGAIN = timedelta(seconds=30)

log = Log(__name__)


@dataclass(frozen=True, slots=True)
class Lifetimes:
    leaf: timedelta
    authority: timedelta


class CertificateManager:
    """CertificateManager keeps one target's CA, serving pair and caBundle in step."""

    def __init__(
        self, client: Client, target: Target, lifetimes: Lifetimes, owner: Object | None = None
    ) -> None:
        def watch(resource: Resource, view: type[T], name: str, namespace: str = "") -> Informer[T]:
            return Informer(
                client, resource, view, namespace=namespace, fields=f"metadata.name={name}"
            )

        self._client, self._target, self._lifetimes = client, target, lifetimes
        self._owner = owner if owner and owner.namespace == target.namespace else None
        self._authority = watch(SECRETS, Secret, target.authority_secret, target.namespace)
        self._leaf = watch(SECRETS, Secret, target.secret, target.namespace)
        self._configurations = [watch(kind, Webhooks, name) for kind, name in target.configurations]
        self._informers: list[Informer[Any]] = [self._authority, self._leaf, *self._configurations]
        self._queue: WorkQueue[None] = WorkQueue(f"certs/{target.secret}", self._reconcile)
        self._published: tuple[bytes, datetime] = (b"", clock.now())  # A CA, and since when.

        self.has_pair = False  # Whether the last pass found a serving pair in its Secret.

    @property
    def listed(self) -> bool:
        return all(each.listed for each in self._informers)

    async def run(self) -> None:
        async with running(*(each.run for each in self._informers)):
            for informer in self._informers:
                await informer.synced.wait()
                informer.subscribe(lambda *_: self._queue.add(None))
            self._queue.add(None)
            await self._queue.run()

    async def _reconcile(self, _: None) -> datetime:
        """Make the one write that is due. When the cache shows it, the next pass follows."""
        now = clock.now()
        held, serving = next(iter(self._authority), None), next(iter(self._leaf), None)
        authority = Authority.read(held.data) if held else None
        leaf = rotation.read_leaf(serving.data) if serving else None
        later, self.has_pair = now + _LOOK_AGAIN, leaf is not None

        asked = held is not None and ROTATE in held.annotations
        if authority is None or asked or now >= rotation.renewal_time(authority.pair.certificate):
            bundles = (b for some in self._configurations for each in some for b in each.bundles)
            pair = pki.new_authority(
                f"podsteward {now:%F %T.%f}", lifetime=self._lifetimes.authority
            )
            new = Authority(pair, rotation.retire(authority, bundles, leaf, now=now))
            await self._store(self._target.authority_secret, "Opaque", held, new.encode())
            return later
        if await self._publish(authority.bundle(now)):
            return later
        if self._published[0] != authority.pair.certificate_pem:
            self._published = (authority.pair.certificate_pem, now)

        asked, hosts = serving is not None and ROTATE in serving.annotations, self._target.hosts
        due = rotation.leaf_due(
            leaf, authority, hosts, asked=asked, published=self._published[1], now=now
        )
        if now < due:
            return min(due, later, *(each.until for each in authority.retired if now < each.until))
        pair = pki.issue(authority.pair, "podsteward", hosts=hosts, lifetime=self._lifetimes.leaf)
        data = {"tls.crt": pair.certificate_pem, "tls.key": pair.key_pem}
        await self._store(self._target.secret, "kubernetes.io/tls", serving, data)
        return later

    async def _publish(self, bundle: bytes) -> bool:
        """Write the bundle where it is stale, and return whether it was anywhere.

        A configuration that is absent stays absent: deleting it is how we are switched off.
        """
        stale = [
            (informer.resource, each)
            for informer in self._configurations
            for each in informer
            if set(each.bundles) - {bundle}
        ]
        for resource, configuration in stale:
            entries = [
                {"name": each.name, "clientConfig": {"caBundle": bundle}}
                for each in configuration.webhooks
            ]
            patch = {"metadata": configuration.preconditions, "webhooks": entries}
            await self._client.patch(resource.at(name=configuration.name), patch, "strategic-merge")
            log.info("caBundle written", kind=resource.kind, name=configuration.name)
        return bool(stale)

    async def _store(
        self, name: str, kind: str, old: Secret | None, data: dict[str, bytes]
    ) -> None:
        namespace = self._target.namespace
        metadata: Json = {"name": name, "labels": {"app.kubernetes.io/managed-by": "podsteward"}}
        if self._owner:
            metadata["ownerReferences"] = [DEPLOYMENTS.reference(self._owner)]
        if old:
            metadata |= old.preconditions | {"annotations": {ROTATE: None}}
            await self._client.patch(
                SECRETS.at(namespace, name), {"metadata": metadata, "data": data}
            )
        else:
            await self._client.create(
                SECRETS.at(namespace), SECRETS.manifest(metadata, type=kind, data=data)
            )
        log.info("certificate written", secret=f"{namespace}/{name}")


async def certs(
    connection: Connection,
    targets: Sequence[Target],
    lifetimes: Lifetimes,
    *,
    deployment: tuple[str, str] | None,
    health: Address | None,
) -> None:
    """Run the role `certs` until a signal comes.

    The Secrets belong to `deployment`, if one is named, and so go when it does.
    """
    stop = Stop()

    async def manage() -> None:
        owner = await client.get(DEPLOYMENTS.at(*deployment), Object) if deployment else None
        managers.extend(CertificateManager(client, each, lifetimes, owner) for each in targets)
        log.info("keeping certificates", secrets=[each.secret for each in targets])
        async with running(*(each.run for each in managers)):
            await asyncio.Future()

    def unready() -> str | None:
        if not (managers and all(each.listed for each in managers)):
            return "listing"
        lacking = [t.secret for t, each in zip(targets, managers, strict=True) if not each.has_pair]
        return stuck.summary() or (f"no certificate in {some_of(lacking)} yet" if lacking else None)

    managers: list[CertificateManager] = []
    async with (
        Client(connection, observe=metrics.observe_request) as client,
        health_port(health, stop, unready),
    ):
        await stop.unless_stopped(manage())
