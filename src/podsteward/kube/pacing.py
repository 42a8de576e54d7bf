"""Rate limits and back-off."""

import asyncio
import random


class TokenBucket:
    """TokenBucket allows a burst of calls, and then a steady rate."""

    def __init__(self, *, rate: float, burst: int) -> None:
        self._rate, self._burst = rate, burst
        self._tokens = float(burst)
        self._at: float | None = None

    def take(self) -> bool:
        """Take a token if there is one now."""
        self._refill()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def reserve(self) -> float:
        """Take a token on credit, and return the seconds until it is due."""
        self._refill()
        self._tokens -= 1
        return max(0.0, -self._tokens / self._rate)

    async def wait(self) -> None:
        if delay := self.reserve():
            try:
                await asyncio.sleep(delay)
            except asyncio.CancelledError:
                self._tokens += 1  # Else callers that time out and retry run up a debt for ever.
                raise

    def _refill(self) -> None:
        now = asyncio.get_running_loop().time()
        if self._at is not None:
            self._tokens = min(self._burst, self._tokens + (now - self._at) * self._rate)
        self._at = now


def backoff(failures: int, *, first: float, limit: float) -> float:
    return min(limit, first * 2.0 ** min(failures, 60))


def jittered(seconds: float, factor: float = 0.2) -> float:
    return seconds * (1 + random.random() * factor)
