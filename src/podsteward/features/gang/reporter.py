"""Writes the status of Queues, apart from the pass, so that it never delays one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from podsteward.core.objects import Json
from podsteward.features.gang.crds import QUEUES
from podsteward.features.gang.rules.objects import PodGroup, Queue
from podsteward.features.gang.rules.report import queue_patch
from podsteward.features.gang.rules.shape import Usage
from podsteward.kube.client import Client
from podsteward.runtime import clock
from podsteward.runtime.queue import WorkQueue

# A status may change with every pod. This bounds the writes for each object.
MIN_INTERVAL = timedelta(seconds=1)


def queue_patches(
    queues: Iterable[Queue], groups: Iterable[PodGroup], allocated: Mapping[str, Usage]
) -> dict[str, Json]:
    """Return the patches that bring the queues' status up to date, by path."""
    by_queue: dict[str, list[PodGroup]] = {queue.name: [] for queue in queues}
    for group in groups if by_queue else ():
        by_queue.get(group.queue, []).append(group)
    each = ((q, queue_patch(q, by_queue[q.name], allocated.get(q.name, Counter()))) for q in queues)
    return {QUEUES.at("", queue.name, "status"): patch for queue, patch in each if patch}


class Reporter:
    """Reporter writes status patches, once a second for each object at most."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._due: dict[str, Json] = {}  # Merge patches by path. Each names the version it is for.
        self._rests_until: dict[str, datetime] = {}
        self._queue: WorkQueue[str] = WorkQueue("queue-status", self._write, workers=2)

    async def run(self) -> None:
        await self._queue.run()

    def replace(self, patches: dict[str, Json]) -> None:
        """Take these patches in place of whatever an earlier pass left unsent."""
        self._due = patches
        for path in patches:
            self._queue.add(path)

    async def _write(self, path: str) -> datetime | None:
        now = clock.now()
        if now < (rests_until := self._rests_until.get(path, now)):
            return rests_until
        self._rests_until.pop(path, None)
        if (patch := self._due.get(path)) is None:
            return None
        await self._client.patch(path, patch)
        if self._due.get(path) is patch:
            del self._due[path]
        self._rests_until[path] = now + MIN_INTERVAL
        return self._rests_until[path]
