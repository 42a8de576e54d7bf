"""What the admitter does to pods and their owners, and the back-off of a group whose writes fail."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.objects import Key, Object, micro_timestamp
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.membership import (
    failing,
    noting_resumed,
    releasing,
    suspending,
    untracking,
)
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.kube.client import Client
from podsteward.kube.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    TooManyRequests,
    Unreachable,
)
from podsteward.kube.resources import JOBS, PODS, Resource, resource_of
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import MAX_BACKOFF_SECONDS, Expectations, WriteBackoff, change
from podsteward.runtime.store import Store
from podsteward.scheduling.steering import Steering
from podsteward.workloads.kinds import REPLICA_SET

# An owner is woken after 0, 1, 3, 7 ... 127 s. If it lacks pods even then, we are not the cause.
MAX_WAKES = 8
_AT_ONCE = 32
# A group that is still broken has failed again by then.
_QUIET = timedelta(seconds=2 * MAX_BACKOFF_SECONDS)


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
        if (stored := self._stored(pod)) is None:
            return  # It has changed, so another pass is due.
        if stored not in self._releases:
            narrowing = (steering or Steering()).patch(pod.spec, stored.spec)
            self._releases.stage(stored, releasing(stored, narrowing))
        async with self._slots:
            await self._releases.send(stored)

    def is_releasing(self, pod: Pod) -> bool:
        """Return whether the pod's gate may be gone, though this copy still shows it."""
        return pod in self._releases or self._stored(pod) is None

    def _stored(self, pod: Pod) -> Pod | None:
        """Return the cached pod of which this is a copy, unless that has changed."""
        stored = self._pods.get(pod.key)
        return stored if stored and stored.preconditions == pod.preconditions else None

    async def delete(self, pod: Pod) -> None:
        if self._deleted.get(pod.uid) == pod.metadata.resource_version:
            return
        try:
            async with self._slots:
                if patch := untracking(pod):
                    await self._client.patch(PODS.at(*pod.key), patch)
                options = {"preconditions": {"uid": pod.uid}}
                await self._client.delete(PODS.at(*pod.key), options, traffic.NO_HOLD)
        except TooManyRequests as refusal:
            if traffic.DELETION_UNDER_WAY not in refusal.causes:
                raise
        if self._stored(pod):
            self._deleted[pod.uid] = pod.metadata.resource_version

    async def set_suspended(self, job: Workload, suspended: bool) -> None:
        await change(self._client, JOBS.at(*job.key), suspending(job, suspended))

    async def clear_start(self, job: Workload) -> None:
        patch = {"metadata": job.preconditions, "status": {"startTime": None}}
        await change(self._client, JOBS.at(*job.key, "status"), patch)

    async def fail(self, job: Workload, now: datetime) -> None:
        await self._client.patch(
            JOBS.at(*job.key, "status"), failing(job, now=now), "strategic-merge"
        )

    async def expire(self, pod: Pod) -> None:
        """Have the kubelet stop a pod, which then stays as Failed, with its logs."""
        patch = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}}
        async with self._slots:
            await self._client.patch(PODS.at(*pod.key), patch)

    async def scale_down(self, old: Workload) -> None:
        patch = {"metadata": old.preconditions, "spec": {"replicas": REPLICA_SET.size(old) - 1}}
        await self._client.patch(resource_of(REPLICA_SET).at(*old.key), patch)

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
        path = resource_of(owner.kind).at(*owner.workload.key)
        metadata = {"uid": owner.workload.uid, "annotations": {keys.WOKEN: micro_timestamp(now)}}
        with suppress(Conflict, NotFound):
            await self._client.patch(path, {"metadata": metadata})


class GroupBackoff(WriteBackoff):
    """GroupBackoff holds the groups whose writes fail, be they to the group, a member or an owner.

    Such a group loses its turn, so it is not held to account for the API server's own troubles. A failure
    does not count while no group can even be read. Nor does the first one after a quiet time, unless
    it is a refusal: a write may time out once, or an outage may end between the write and the read.
    """

    def __init__(self, client: Client, events: Recorder) -> None:
        super().__init__("gang-writes")
        self._client, self._events, self._quiet_from = client, events, clock.now()

    async def attempt(
        self, key: Key, write: Awaitable[object], kind: Resource, about: Object
    ) -> None:
        """Await a write for the group `key`. A failure is told in an Event `about` an object."""
        was_quiet = clock.now() >= self._quiet_from
        try:
            await write
        except (Conflict, NotFound):
            raise  # The cache is behind, and no other group waits for this write.
        except ApiError as error:
            # In an outage this raises too.
            await self._client.call("GET", POD_GROUPS.at(key[0]), query={"limit": "1"})
            self._quiet_from = clock.now() + _QUIET
            if was_quiet and not isinstance(error, Forbidden | Invalid):
                raise
            self.failed(key, error)
            if not isinstance(error, Unreachable):
                note = f"A write for PodGroup {key[1]} failed: {error}"
                self._events.record(kind, about, Notice("GroupWriteRefused", note, True), once=True)
            raise  # So that the pass runs again without it.
        self.succeeded(key)
