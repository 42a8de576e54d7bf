"""A work queue: a key is worked by one worker at a time, however often it is added."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from datetime import datetime
from typing import Generic, TypeVar

from podsteward.core.errors import Problem
from podsteward.kube.errors import ApiError, Conflict, NotFound
from podsteward.kube.pacing import TokenBucket, backoff
from podsteward.runtime import clock, metrics
from podsteward.runtime.logs import Log
from podsteward.runtime.stuck import Failures

K = TypeVar("K", bound=Hashable)

# client-go allows 1,000 s. Our keys are pods with deadlines, which must not wait so long once the
# API server is back.
MAX_BACKOFF_SECONDS = 15

log = Log(__name__)


class WorkQueue(Generic[K]):
    """WorkQueue hands keys to workers, and retries those that fail.

    `reconcile` returns when it wants the key again, or None. If it raises, it is retried.
    """

    def __init__(
        self, name: str, reconcile: Callable[[K], Awaitable[datetime | None]], *, workers: int = 1
    ) -> None:
        self._name, self._reconcile, self._workers = name, reconcile, workers
        self._line: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: dict[K, float] = {}  # And since when.
        self._working: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: Failures[K] = Failures(name)
        self._retries = TokenBucket(rate=10, burst=100)
        self._adds = metrics.QUEUE_ADDS.labels(name)
        metrics.QUEUE_DEPTH.labels(name).set_function(lambda: len(self._wanted))

    def add(self, key: K) -> None:
        if key in self._wanted:
            return
        self._adds.inc()
        self._wanted[key] = asyncio.get_running_loop().time()
        if key not in self._working:
            self._line.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Add a key after `seconds`. Of several wake-ups for one key, the earliest stands."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        # uvloop counts in whole milliseconds, and would fire just before the moment asked for.
        self._timers[key] = loop.call_later(seconds + 0.002, self._wake, key)

    def _wake(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._work())
        finally:
            self._failures.clear()
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            key = await self._line.get()
            started = loop.time()
            metrics.QUEUE_WAIT.labels(self._name).observe(started - self._wanted.pop(key))
            if timer := self._timers.pop(key, None):  # This pass will say when the next is due.
                timer.cancel()
            self._working.add(key)
            metrics.RECONCILES.labels(self._name, await self._attempt(key)).inc()
            metrics.QUEUE_WORK.labels(self._name).observe(loop.time() - started)
            self._working.remove(key)
            if key in self._wanted:
                self._line.put_nowait(key)
            await asyncio.sleep(0)  # A long line of keys with nothing to do must not hold the loop.

    async def _attempt(self, key: K) -> str:
        try:
            wake_at = await self._reconcile(key)
        except (Conflict, NotFound) as error:
            self._retry(key, error)  # Most likely the cache was behind, which is no news.
            return "conflict"
        except (ApiError, Problem) as error:
            log.warning("will retry", controller=self._name, key=key, error=str(error))
            self._retry(key, error)
            return "error"
        except Exception as error:
            log.fault("a reconcile crashed", controller=self._name, key=key)
            self._retry(key, error)
            return "error"
        self._failures.succeeded(key)
        if wake_at:
            self.add_after(key, clock.seconds_until(wake_at))
        return "success"

    def _retry(self, key: K, error: Exception) -> None:
        metrics.QUEUE_RETRIES.labels(self._name).inc()
        delay = backoff(self._failures.failed(key, error), first=0.005, limit=MAX_BACKOFF_SECONDS)
        self.add_after(key, min(max(delay, self._retries.reserve()), MAX_BACKOFF_SECONDS))


async def all_of(effects: Iterable[Awaitable[None]]) -> None:
    """Run effects side by side. One that fails stops no other, and is raised at the end."""
    for outcome in await asyncio.gather(*effects, return_exceptions=True):
        if outcome:
            raise outcome
