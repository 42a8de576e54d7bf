"""Shares one live read between the reviews that need it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from podsteward.core.errors import Problem
from podsteward.kube.errors import ApiError


class SharedRead:
    """SharedRead is a read that runs once in `interval` seconds at most, however many ask for it."""

    def __init__(self, read: Callable[[], Awaitable[None]], *, interval: float) -> None:
        self._read, self._interval = read, interval
        self._next: asyncio.Task[None] | None = None  # The read that has not begun yet.
        self._lock = asyncio.Lock()
        self._started = float("-inf")

    async def wait(self, seconds: float) -> None:
        """Return when a read that began after this call has ended or failed, or after `seconds`."""
        self._next = self._next or asyncio.create_task(self._run())
        await asyncio.wait([self._next], timeout=seconds)

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        async with self._lock:
            await asyncio.sleep(max(0, self._started + self._interval - loop.time()))
            self._next, self._started = None, loop.time()
            with suppress(ApiError, Problem):
                await self._read()
