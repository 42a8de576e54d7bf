"""Keeps a secret in the path of the chart's webhooks that have side effects.

The chart renders the plain path, so that Helm's output and its history hold no secret. Each
`helm upgrade` puts that path back, and the leader answers with a new secret.
"""

import secrets

from podsteward.certs.manager import ROTATE
from podsteward.core import secret_path
from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.trust import SERVICE, Webhooks
from podsteward.core.workload import Workload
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

    def __init__(
        self,
        client: Client,
        *,
        home: str,
        configurations: Store[Webhooks],
        deployments: Store[Workload],
        pods: Store[Pod],
    ) -> None:
        self._client, self._home = client.unthrottled(), home
        self._configurations, self._deployments, self._pods = configurations, deployments, pods
        self._older = pods.index(lambda pod: "" if self._is_older(pod) else None)
        self._queue: WorkQueue[None] = WorkQueue("webhook-path", self._reconcile)

    async def run(self) -> None:
        def wake_if(needed: bool) -> None:
            if needed:
                self._queue.add(None)

        self._configurations.subscribe(lambda *_: self._queue.add(None))
        self._pods.subscribe(lambda *both: wake_if(any(map(self._is_older, both))))
        self._deployments.subscribe(lambda _, new: wake_if(new is self._deployment))
        await self._queue.run()

    @property
    def _deployment(self) -> Workload | None:
        return self._deployments.get((self._home, SERVICE))

    def _is_older(self, pod: Pod | None) -> bool:
        if pod is None or pod.namespace != self._home or pod.finished:
            return False
        return secret_path.is_older_replica(pod.metadata)

    async def _reconcile(self, _: None) -> None:
        found = self._configurations.get(("", VALIDATING_NAME))
        if found is None or not (writers := found.writers(self._home)):
            return
        paths = {each.client_config.path for each in writers}
        template = (self._deployment or Workload()).spec.template
        if self._older[""] or secret_path.is_older_replica(template.metadata):  # Or a rollback.
            wanted = None if paths == {secret_path.PLAIN} else secret_path.PLAIN
        elif ROTATE in found.annotations or not all(map(secret_path.has_secret, paths)):
            wanted = new_secret_path()
        else:
            wanted = None
        if wanted:
            entries = [
                {"name": each.name, "clientConfig": {"service": {"path": wanted}}}
                for each in writers
            ]
            metadata = found.preconditions | {"annotations": {ROTATE: None}}
            patch = {"metadata": metadata, "webhooks": entries}
            await self._client.patch(_PATH, patch, "strategic-merge")
            log.info("webhook path written", secret=wanted != secret_path.PLAIN)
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
