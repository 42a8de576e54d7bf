"""Tells the API server's reviews from anybody else's, by the secret in their path and by their address.

The secrets are read from the ValidatingWebhookConfigurations themselves. So a replica needs no
copy of its own, and cannot disagree with the API server for longer than one read.
"""

import asyncio
import hashlib
from collections.abc import Iterable

from podsteward.core import secret_path
from podsteward.core.trust import Webhooks
from podsteward.kube.client import Client
from podsteward.kube.resources import VALIDATING_WEBHOOKS
from podsteward.runtime.fresh import SharedRead
from podsteward.runtime.logs import Log
from podsteward.runtime.pipeline import Caller
from podsteward.runtime.pod_addresses import PodAddresses
from podsteward.runtime.store import Store

RETIRED_SECONDS = 30  # How long a replaced secret is still taken, for an API server that lags.
REPAIR_SECONDS = 10  # For the leader to put a secret back after `helm upgrade` has removed it.
SETTLE_SECONDS = 3  # For every API server to use it.
_READ_SECONDS = 3

log = Log(__name__)


class Callers:
    """Callers knows the paths that prove a caller to be the API server."""

    def __init__(self, client: Client, configurations: Store[Webhooks], *, home: str) -> None:
        self._client, self._home = client.unthrottled().within(_READ_SECONDS), home
        # Digests, so that the time of a look-up tells nothing of a secret.
        self._current: set[bytes] = set()
        self._retired: dict[bytes, float] = {}
        self._charts_paths: set[str] = set()
        self._unproven_until = self._warned = float("-inf")
        self._read = SharedRead(self._read_live, interval=0.1)
        self._addresses = PodAddresses(client.unthrottled(), home=home)
        configurations.subscribe(lambda *_: self._observe(configurations))

    async def identify(self, path: str, peer: str) -> Caller:
        caller = await self._identify_by(path)
        if caller == "trusted":  # Many tools may read webhook configurations, and so the secret.
            is_pod = await self._addresses.is_ordinary_pod(peer)
            caller = "unproven" if is_pod is None else "untrusted" if is_pod else caller
        now = asyncio.get_running_loop().time()
        if caller == "untrusted" and now > self._warned + 60:
            self._warned = now
            log.warning(
                "a review has no effect, as it lacks the path's secret or comes from a pod; "
                "see docs/security.md",
                peer=peer,
            )
        return caller

    async def _identify_by(self, path: str) -> Caller:
        if not self._is_known(path):
            await self._read.wait(2 * _READ_SECONDS)  # The API server may be ahead of our watch.
        if self._is_known(path):
            return "trusted"
        is_expected = asyncio.get_running_loop().time() < self._unproven_until
        return "unproven" if path == secret_path.PLAIN and is_expected else "untrusted"

    def _is_known(self, path: str) -> bool:
        digest, now = _digest(path), asyncio.get_running_loop().time()
        return digest in self._current or now < self._retired.get(digest, now)

    async def _read_live(self) -> None:
        self._observe(await self._client.list_all(VALIDATING_WEBHOOKS.at(), Webhooks))

    def _observe(self, configurations: Iterable[Webhooks]) -> None:
        now, configurations = asyncio.get_running_loop().time(), list(configurations)
        paths = (hook.client_config.path for each in configurations for hook in each.webhooks)
        current = {_digest(path) for path in paths if secret_path.has_secret(path)}
        self._retired = {each: until for each, until in self._retired.items() if now < until}
        self._retired |= dict.fromkeys(self._current - current, now + RETIRED_SECONDS)
        self._current = current

        charts = {h.client_config.path for each in configurations for h in each.writers(self._home)}
        if secret_path.PLAIN in charts and charts != self._charts_paths:
            self._expect_plain_reviews(REPAIR_SECONDS)
        elif self._charts_paths and charts != self._charts_paths:
            self._expect_plain_reviews(SETTLE_SECONDS)
        self._charts_paths = charts

    def _expect_plain_reviews(self, seconds: float) -> None:
        self._unproven_until = asyncio.get_running_loop().time() + seconds


def _digest(path: str) -> bytes:
    return hashlib.sha256(path.encode()).digest()
