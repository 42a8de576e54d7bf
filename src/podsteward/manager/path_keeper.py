"""Keeps a secret in the path of the chart's webhooks that have side effects.

The chart renders the plain path, so that Helm's output and its history hold no secret. Each
`helm upgrade` puts that path back, and the leader answers with a new secret.
"""

import secrets

from podsteward.core import secret_path
from podsteward.core.objects import Json
from podsteward.core.trust import ROTATE, Webhooks
from podsteward.kube.client import Client
from podsteward.kube.own_objects import VALIDATING_NAME
from podsteward.kube.resources import VALIDATING_WEBHOOKS
from podsteward.runtime.logs import Log
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store

_PATH = VALIDATING_WEBHOOKS.at(name=VALIDATING_NAME)

log = Log(__name__)


def new_secret_path() -> str:
    return secret_path.with_secret(secrets.token_hex(16))


class PathKeeper:
    """PathKeeper is the controller that writes the secret path."""

    def __init__(self, client: Client, *, home: str, configurations: Store[Webhooks]) -> None:
        self._client, self._home, self._configurations = client.unthrottled(), home, configurations
        self._queue: WorkQueue[None] = WorkQueue("webhook-path", self._reconcile)

    async def run(self) -> None:
        self._configurations.subscribe(lambda *_: self._queue.add(None))
        await self._queue.run()

    async def _reconcile(self, _: None) -> None:
        found = self._configurations.get(("", VALIDATING_NAME))
        if found is None or not (writers := found.writers(self._home)):
            return
        paths = {each.client_config.path for each in writers}
        if ROTATE in found.annotations or not all(map(secret_path.has_secret, paths)):
            wanted = new_secret_path()
            entries = [
                {"name": each.name, "clientConfig": {"service": {"path": wanted}}}
                for each in writers
            ]
            metadata = found.preconditions | {"annotations": {ROTATE: None}}
            patch = {"metadata": metadata, "webhooks": entries}
            await self._client.patch(_PATH, patch, "strategic-merge")
            log.info("webhook path written")
        await self._give_up_ownership()

    async def _give_up_ownership(self) -> None:
        """Take our name out of the configuration's managed fields.

        Server-side apply refuses to change a field that another manager owns, so Helm 4 would.
        """
        metadata = (await self._client.get(_PATH, Json))["metadata"]
        entries = metadata.get("managedFields", [])
        kept = [each for each in entries if each.get("manager") != "podsteward"]
        if kept and kept != entries:
            version = {"resourceVersion": metadata["resourceVersion"]}
            await self._client.patch(_PATH, {"metadata": version | {"managedFields": kept}})
