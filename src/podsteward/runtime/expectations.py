"""Remembers our own writes until the cache shows them, and the objects that cannot be written."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from podsteward.core.objects import Json, Key, Object
from podsteward.kube.client import Client, PatchType
from podsteward.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from podsteward.kube.pacing import backoff
from podsteward.kube.resources import Resource
from podsteward.runtime import clock
from podsteward.runtime.store import Store
from podsteward.runtime.stuck import Failures

T = TypeVar("T", bound=Object)

WRITE_SECONDS = 5  # Others wait for such a write, so we do not wait the server's 60 s.
EXPIRY_SECONDS = 120  # An informer has given up a silent watch by then, and has caught up.
MAX_BACKOFF_SECONDS = 30


class NoEffect(ApiError):
    """NoEffect means that a write failed or was undone, and that its object is known to be as it was."""


async def change(client: Client, path: str, patch: Json, kind: PatchType = "merge") -> None:
    """Send a patch that names a version, and raise NoEffect if the object still has that version.

    No watch event follows such a write, so nothing else would bring its key back.
    """
    after = await client.patched(path, patch, kind, view=Object)
    if after.metadata.resource_version == patch["metadata"]["resourceVersion"]:
        raise NoEffect("the write changed nothing; see whether a webhook undoes it")


@dataclass(slots=True)
class _Write(Generic[T]):
    target: T
    patch: Json | None  # None once the server has answered.
    expiry: asyncio.TimerHandle


class Expectations(Generic[T]):
    """Expectations holds writes that give something scarce away, which a stale cache would give away
    twice.

    Each patch names the version that it was planned on. So any later version of the object either
    includes the write, or proves that it can never land. A write is forgotten when the cache shows
    a later version, when the server still has the same one after it, or after EXPIRY_SECONDS.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        store: Store[T],
        on_expiry: Callable[[T], None] = lambda _: None,
    ) -> None:
        self._client, self._resource = client.within(WRITE_SECONDS), resource
        self._on_expiry = on_expiry
        self._writes: dict[str, _Write[T]] = {}
        store.subscribe(self._changed)

    def _changed(self, old: T | None, new: T | None) -> None:
        # A pod also changes with its namespace, and is then still the version that we planned on.
        if (
            old
            and old.uid in self._writes
            and (new is None or new.preconditions != old.preconditions)
        ):
            self._forget(old)

    def __contains__(self, target: Object) -> bool:
        return target.uid in self._writes

    def __bool__(self) -> bool:
        return bool(self._writes)

    def targets(self) -> list[T]:
        return [write.target for write in self._writes.values()]

    def stage(self, target: T, patch: Json) -> None:
        """Remember a write. Do so while planning, when `target` is still the cache's version."""
        self._forget(target)
        metadata = patch.get("metadata", {}) | target.preconditions
        expiry = asyncio.get_running_loop().call_later(EXPIRY_SECONDS, self._expire, target)
        self._writes[target.uid] = _Write(target, patch | {"metadata": metadata}, expiry)

    async def send(self, target: T) -> None:
        """Send a staged write, and raise if it failed. One that may have landed stays staged."""
        write = self._writes.get(target.uid)
        if write is None or write.patch is None:
            return
        try:
            await change(self._client, self._resource.at(*target.key), write.patch)
        except (Forbidden, Invalid, NoEffect):
            self._forget(target)
            raise
        except ApiError as error:
            if await self._is_unchanged(target):
                self._forget(target)
                raise NoEffect(str(error), code=error.code) from None
            if not isinstance(error, Conflict | NotFound):  # Those mean that news is on its way.
                raise
        write.patch = None

    async def _is_unchanged(self, target: T) -> bool:
        """Return whether the server is known to hold this version. A list needs no further right."""
        query = {"fieldSelector": f"metadata.name={target.name}"}
        with suppress(ApiError):
            found = await self._client.list_all(self._resource.at(target.namespace), Object, query)
            return [each.preconditions for each in found] == [target.preconditions]
        return False

    def _forget(self, target: T) -> None:
        if write := self._writes.pop(target.uid, None):
            write.expiry.cancel()

    def _expire(self, target: T) -> None:
        self._forget(target)
        self._on_expiry(target)


class WriteBackoff:
    """WriteBackoff holds the objects whose last write failed. Plans leave each out for a while."""

    def __init__(self, controller: str) -> None:
        self.failures: Failures[Key] = Failures(controller)  # These outlast a back-off.
        self._until: dict[Key, datetime] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._until

    def expire(self, now: datetime) -> datetime | None:
        """End the back-offs that are over, and return when the next one ends."""
        self._until = {key: until for key, until in self._until.items() if now < until}
        return self.next_end

    @property
    def next_end(self) -> datetime | None:
        return min(self._until.values(), default=None)

    def failed(self, key: Key, error: ApiError) -> None:
        seconds = backoff(self.failures.failed(key, error), first=1, limit=MAX_BACKOFF_SECONDS)
        if isinstance(error, Forbidden | Invalid):  # The same write would get the same answer.
            seconds = MAX_BACKOFF_SECONDS
        self._until[key] = clock.now() + timedelta(seconds=seconds)

    def succeeded(self, key: Key) -> None:
        if key not in self._until:  # Else another write for this key has just failed.
            self.failures.succeeded(key)
