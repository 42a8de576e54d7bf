"""Tells the agent's own trouble from a container's."""

import asyncio
import errno
from collections import deque

_TICK_SECONDS = 0.1
_STALL_SECONDS = 0.05  # Less is ordinary scheduling.
_LOCAL = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL}


def is_local_fault(error: BaseException) -> bool:
    return getattr(error, "errno", None) in _LOCAL


class LagMonitor:
    """LagMonitor measures how long the agent's event loop has stalled.

    A starved event loop sees its own delay as timeouts everywhere.
    """

    def __init__(self) -> None:
        self._stalls: deque[tuple[float, float]] = deque(maxlen=256)  # From, to.
        self._due = float("inf")

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._due = loop.time() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            if loop.time() - self._due > _STALL_SECONDS:
                self._stalls.append((self._due, loop.time()))

    def lost_since(self, start: float) -> float:
        """Return the seconds of stall since `start`, counting one that has not ended yet."""
        stalls = (*self._stalls, (self._due, asyncio.get_running_loop().time()))
        return sum(max(0.0, end - max(begin, start)) for begin, end in stalls)
