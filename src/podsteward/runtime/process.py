"""What every long-running role shares: signals, background tasks and the health port."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import Any, TypeVar

from podsteward.core.errors import Problem
from podsteward.kube.errors import ApiError
from podsteward.kube.pacing import backoff
from podsteward.runtime.address import Address
from podsteward.runtime.health import serve_health
from podsteward.runtime.logs import Log
from podsteward.runtime.store import scoped_subscriptions
from podsteward.runtime.stuck import Failures

T = TypeVar("T")

log = Log(__name__)


class Stop:
    """Stop is the request to end, which SIGINT, SIGTERM or SIGHUP makes."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._event = asyncio.Event()
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if each is not signal.SIGHUP or signal.getsignal(each) is not signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(each, self._receive, each)

    def _receive(self, received: signal.Signals) -> None:
        self.signal = received
        self._event.set()

    async def wait(self) -> None:
        await self._event.wait()

    async def delay(self, seconds: float) -> None:
        """Put off the end, unless a second signal comes."""
        self._event.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), seconds)

    async def unless_stopped(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Await `work`, and return its result, or None if a signal came first.

        A signal cancels the work, once, and its clean-up runs to the end.
        """
        task, stopped = asyncio.create_task(work), asyncio.create_task(self.wait())
        try:
            await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            task.cancel()
            await asyncio.wait([task])
        return None if task.cancelled() else task.result()


@asynccontextmanager
async def running(*parts: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `parts` for the length of the block. If one fails, the block fails with its error."""

    async def run(part: Callable[[], Awaitable[None]]) -> None:
        await part()

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(part)) for part in parts]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        first, *others = errors.exceptions
        for other in others:
            first.add_note(f"at the same time: {type(other).__name__}: {other}")
            log.warning("another task failed too", error=f"{type(other).__name__}: {other}")
        raise first from first.__cause__


async def supervised(name: str, part: Callable[[], Awaitable[None]]) -> None:
    """Run `part` again whenever it fails, so that its fault ends nothing else."""
    failures: Failures[None] = Failures(f"{name}-start")
    try:
        while True:
            try:
                with scoped_subscriptions():
                    return await part()
            except (ApiError, Problem) as error:
                log.warning("a controller stopped; will retry", controller=name, error=str(error))
                count = failures.failed(None, error)
            except Exception as error:
                log.fault("a controller crashed; will retry", controller=name)
                count = failures.failed(None, error)
            await asyncio.sleep(backoff(count, first=1, limit=60))
    finally:
        failures.clear()


def health_port(
    address: Address | None, stop: Stop, unready: Callable[[], str | None]
) -> AbstractAsyncContextManager[None]:
    if address is None:
        return nullcontext()
    return serve_health(address, lambda: "shutting down" if stop.signal else unready())
