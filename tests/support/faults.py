"""The faults that the chaos test plays against an installed chart."""

import asyncio
import time
from contextlib import suppress

from podsteward.kube.errors import ApiError
from podsteward.sandbox.lab import until

PATIENCE = 600


class Faults:
    def __init__(self, release, client, chance, seconds):
        """With no `seconds`, each fault is played once, and briefly."""
        self.seconds = seconds
        self.release, self.client, self.chance = release, client, chance
        self.sandbox, self.takeovers, self.played = release.sandbox, [], 0

    async def play(self):
        ends = time.monotonic() + self.seconds
        faults = [self.leader, self.workers, self.api_server, self.etcd, self.node]
        while not self.played or time.monotonic() < ends:
            for fault in self.chance.sample(faults, len(faults)):
                await fault()
                await until("the API server", self._answers, PATIENCE)
                self.played += 1
                await asyncio.sleep(self.chance.uniform(0, 8 if self.seconds else 1))

    async def _answers(self):
        with suppress(ApiError):
            return await self.client.call("GET", "/readyz")

    async def leader(self):
        async def settled():
            pods, holder = await self.release.pods(self.client, "controller"), await self._holder()
            ready = [pod for pod in pods if pod.ready]
            leading = [pod for pod in ready if holder.startswith(pod.name)]
            return (leading[0], holder) if leading and len(ready) == 2 else None

        async def succeeded():
            return await self._holder() not in ("", holder)

        pod, holder = await until("a leader and a standby", settled, PATIENCE)
        started = time.monotonic()
        await self.release.kill(self.client, pod)
        await until("a new leader", succeeded, PATIENCE)
        self.takeovers.append(round(time.monotonic() - started, 1))

    async def _holder(self):
        return await self.release.leader(self.client)

    async def workers(self):
        for role in ("webhook", "agent", "certs"):
            pods = await self.release.pods(self.client, role)
            for pod in self.chance.sample(pods, min(len(pods), self.chance.randint(1, 3))):
                if pod.status.container_statuses:
                    await self.release.kill(self.client, pod)

    async def api_server(self):
        self.sandbox.daemons.kill("apiserver")
        await asyncio.to_thread(self.sandbox.start_api_server)

    async def etcd(self):
        self.sandbox.daemons.kill("etcd")
        await asyncio.sleep(self.chance.uniform(0, 12 if self.seconds else 2))
        self.sandbox.start_etcd()

    async def node(self):
        """For the long run, long enough at times to be declared NotReady."""
        self.release.link("node2", "down")
        try:
            await asyncio.sleep(self.chance.uniform(3, 70 if self.seconds else 6))
        finally:
            self.release.link("node2", "up")
