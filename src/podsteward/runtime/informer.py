"""Keeps a Store equal to the API server: list in pages, then watch.

After a 410 it lists again, and swaps the whole cache at once. Cached objects share their equal parts,
and so must never be changed.

A list that is always short, such as a node's pods, first comes from the API server's cache, which spares
etcd. That cache sends a list in one piece, so long lists do not use it. It may be a little behind, so
a new leader does not use it either.
"""

import asyncio
import random
from collections.abc import Callable
from contextlib import aclosing
from typing import TypeVar

import msgspec

from podsteward.core.errors import Problem
from podsteward.core.objects import Key, Object, View
from podsteward.core.sharing import Sharing
from podsteward.kube.client import PAGE_SIZE, Client, Page
from podsteward.kube.errors import (
    ApiError,
    Gone,
    NotFound,
    ServerError,
    Status,
    TimedOut,
    error_for,
)
from podsteward.kube.pacing import backoff, jittered
from podsteward.kube.resources import Resource
from podsteward.runtime import memory, metrics
from podsteward.runtime.logs import Log
from podsteward.runtime.store import Store
from podsteward.runtime.stuck import Failures

T = TypeVar("T", bound=Object)

_ITEMS_PER_TURN = 10  # Under a millisecond, as reviews may be waiting for this event loop.
SILENCE_SECONDS = 90  # Bookmarks come about once a minute.
_UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError)

log = Log(__name__)


class _Event(View, frozen=True):
    type: str
    object: msgspec.Raw


class _Identity(View, frozen=True):
    namespace: str = ""
    name: str = ""
    resource_version: str = ""


class _Identified(View, frozen=True):
    """_Identified is what can be read even from an object that does not fit its view."""

    metadata: _Identity = _Identity()


_EVENT = msgspec.json.Decoder(_Event)
_RAW_PAGE = msgspec.json.Decoder(Page[msgspec.Raw])


class Informer(Store[T]):
    """Informer is a Store that follows the API server."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        view: type[T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        keep: Callable[[T], bool] = lambda _: True,
        optional: bool = False,
        silence: float = SILENCE_SECONDS,
        from_cache: bool = False,
    ) -> None:
        """With `from_cache`, the first list comes from the API server's cache, and spares etcd.

        That list may be a little behind, and comes in one piece, however long it is.
        """
        super().__init__()
        self.resource = resource
        self.synced = asyncio.Event()
        self.listed = False  # Unlike `synced`, it stays true through a refresh.
        self.failure: Exception | None = None  # Why the last attempt failed, until one succeeds.
        self._client = client.unthrottled()
        self._path = resource.at(namespace)
        self._query = {"labelSelector": labels, "fieldSelector": fields}
        self._one = msgspec.json.Decoder(view)
        self._sharing = Sharing()
        self._keep, self._optional = keep, optional
        self._silence, self._from_cache = silence, from_cache
        self._failures: Failures[None] = Failures(f"watch-{resource.plural}")
        self._version: str | None = None
        self._attempt: asyncio.Task[None] | None = None
        self._activity = metrics.WATCH_ACTIVITY.labels(resource.plural)

    async def run(self) -> None:
        while True:
            self._attempt = asyncio.create_task(self._follow())
            try:
                await asyncio.wait([self._attempt])
            finally:
                self._attempt.cancel()
            if not self._attempt.cancelled():
                self._attempt.result()

    async def refresh(self) -> None:
        """Return once the store holds every write made before this call."""
        self.relist()
        await self.synced.wait()

    def relist(self) -> None:
        """Start a new list. `synced` is clear until it is in."""
        if self._attempt:
            self._attempt.cancel()
        self._version, self._from_cache = None, False
        self.synced.clear()

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        failures = 0
        while True:
            started = loop.time()
            try:
                if self._version is None:
                    await self._list()
                await self._watch()
            except (ApiError, Problem, *_UNREADABLE) as error:
                self._recover(error)
            if loop.time() - started > 10:
                failures = 0
            else:  # Also after a clean end: a server that hangs up at once must not be hammered.
                await asyncio.sleep(jittered(backoff(failures, first=0.4, limit=15), 1))
                failures += 1

    def _recover(self, error: Exception) -> None:
        if self._optional and isinstance(error, NotFound):  # No CRD, so no such objects.
            self._version = self.failure = None
            self._failures.clear()
            self._replace({})
            return
        # A restored etcd is behind our version, and the server then calls that version too large.
        too_large = isinstance(error, ServerError) and "Too large resource version" in str(error)
        if isinstance(error, (Gone, *_UNREADABLE)) or too_large:
            self._version = None
        self.failure = error
        self._failures.failed(None, error)
        log.warning("the watch broke; retrying", resource=self.resource.plural, error=str(error))

    async def _list(self) -> None:
        objects: dict[Key, T] = {}
        token = ""
        while True:
            # A later list must not take the store back in time.
            first = self._from_cache and not self.listed and not token
            query = self._query | {"resourceVersion": "0" if first else ""}
            page = _RAW_PAGE.decode(await self._client.page(self._path, query, token))
            meta = page.metadata
            await self._collect(page.items or [], objects)
            del page  # Its items keep all its megabytes alive, and the next page is on its way.
            if not (token := meta.continue_token):
                break
        self._replace(objects)
        self._advance(meta.resource_version)
        if len(objects) >= PAGE_SIZE:
            memory.trim_heap()

    async def _collect(self, items: list[msgspec.Raw], objects: dict[Key, T]) -> None:
        for number, raw in enumerate(items):
            if number % _ITEMS_PER_TURN == 0:
                await asyncio.sleep(0)
            if (new := self._decode(raw)) is None or not self._keeps(new):
                continue
            old = self.get(new.key)
            if old and old.preconditions == new.preconditions:
                new = old  # So that a relist does not hold two copies of everything.
            else:
                self._sharing.compact(new, old)
            objects[new.key] = new

    def _replace(self, objects: dict[Key, T]) -> None:
        self.swap(objects)
        self.listed = True
        self.synced.set()

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._one.decode(raw)
        except _UNREADABLE as error:
            known = msgspec.json.decode(raw, type=_Identified).metadata
            metrics.MALFORMED.labels(self.resource.plural).inc()
            log.warning(
                "ignoring a malformed object",
                resource=self.resource.plural,
                object=f"{known.namespace}/{known.name}",
                error=str(error),
            )
            return None

    def _keeps(self, found: T) -> bool:
        try:
            return self._keep(found)
        except Exception:
            log.fault("a cache's filter failed", object="/".join(found.key))
            return False

    async def _watch(self) -> None:
        query = self._query | {
            "resourceVersion": self._version or "",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(random.randint(300, 600)),
        }
        opened = False

        def on_open() -> None:
            nonlocal opened
            opened, self.failure = True, None
            self._failures.clear()

        lines = self._client.watch(self._path, query, silence=self._silence, opened=on_open)
        try:
            async with aclosing(lines):
                async for line in lines:
                    self._apply(_EVENT.decode(line))
        except TimedOut:
            if not opened:  # Else it may only be quiet: not every server sends bookmarks.
                raise

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise error_for(
                msgspec.json.decode(event.object, type=Status).code, bytes(event.object)
            )
        new = self._decode(event.object) if event.type in ("ADDED", "MODIFIED") else None
        meta = new.metadata if new else msgspec.json.decode(event.object, type=_Identified).metadata
        if new:
            self._sharing.compact(new, self.get(new.key))
        if event.type != "BOOKMARK":
            self.put((meta.namespace, meta.name), new if new and self._keeps(new) else None)
        self._advance(meta.resource_version)

    def _advance(self, version: str) -> None:
        self._version, self.failure = version, None
        self._activity.set_to_current_time()
