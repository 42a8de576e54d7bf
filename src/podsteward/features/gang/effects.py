"""What the admitter does to pods and their owners."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import micro_timestamp
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.membership import (
    noting_resumed,
    releasing,
    suspending,
    untracking,
)
from podsteward.features.gang.rules.owner import Owner
from podsteward.features.gang.rules.steering import Steering
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, NotFound, TooManyRequests
from podsteward.kube.resources import JOBS, PODS
from podsteward.runtime.expectations import Expectations, change
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import KINDS

# An owner is woken after 0, 1, 3, 7 ... 127 s. If it lacks pods even then, we are not the cause.
MAX_WAKES = 8
_AT_ONCE = 32


class Effects:
    """Effects makes the admitter's writes to pods and their owners."""

    def __init__(
        self, client: Client, pods: Store[Pod], *, on_expiry: Callable[[Pod], None] = lambda _: None
    ) -> None:
        self._client, self._pods = client, pods
        # Later passes may come before the cache shows a write, and must not repeat it.
        self._releases = Expectations(client, PODS, pods, on_expiry)
        self._deleted: dict[str, str] = {}  # By UID: the version for which a DELETE succeeded.
        self._wakes: dict[str, tuple[int, datetime]] = {}  # By owner: how often, and when next.
        self._slots = asyncio.Semaphore(_AT_ONCE)
        pods.subscribe(lambda old, _: self._forget(old) if old else None)

    def _forget(self, pod: Pod) -> None:
        self._deleted.pop(pod.uid, None)

    async def release(self, pod: Pod, steering: Steering | None = None) -> None:
        if self._pods.get(pod.key) is not pod:
            return  # It has changed, so another pass is due.
        if pod not in self._releases:
            self._releases.stage(
                pod, releasing(pod, steering.patch(pod.spec) if steering else None)
            )
        async with self._slots:
            await self._releases.send(pod)

    async def delete(self, pod: Pod) -> None:
        if self._deleted.get(pod.uid) == pod.metadata.resource_version:
            return
        try:
            async with self._slots:
                if patch := untracking(pod):
                    await self._client.patch(PODS.at(*pod.key), patch)
                await self._client.delete(PODS.at(*pod.key), {"preconditions": {"uid": pod.uid}})
        except TooManyRequests as refusal:
            if traffic.UNDER_WAY not in str(refusal):
                raise
        if self._pods.get(pod.key) is pod:
            self._deleted[pod.uid] = pod.metadata.resource_version

    async def set_suspended(self, job: Workload, suspended: bool) -> None:
        await change(self._client, JOBS.at(*job.key), suspending(job, suspended))

    async def note_resumed(self, job: Workload) -> None:
        await change(self._client, JOBS.at(*job.key), noting_resumed(job))

    def wake(self, owners: Iterable[Owner], now: datetime) -> Iterator[Awaitable[None]]:
        """Wake the owners that are due, with a back-off for each.

        `owners` are all that are admitted and lack pods. Any change makes them try at once.
        """
        before, self._wakes = self._wakes, {}
        for owner in owners:
            count, due = before.get(owner.workload.uid, (0, now))
            if count < MAX_WAKES and now >= due:
                count, due = count + 1, now + timedelta(seconds=2**count)
                yield self._touch(owner, now)
            self._wakes[owner.workload.uid] = (count, due)

    @property
    def next_wake(self) -> datetime | None:
        return min((due for count, due in self._wakes.values() if count < MAX_WAKES), default=None)

    async def _touch(self, owner: Owner, now: datetime) -> None:
        """Change the owner's own metadata, as a change to its template would start a rollout."""
        path = KINDS[owner.kind].at(*owner.workload.key)
        metadata = {"uid": owner.workload.uid, "annotations": {keys.WOKEN: micro_timestamp(now)}}
        with suppress(Conflict, NotFound):
            await self._client.patch(path, {"metadata": metadata})
