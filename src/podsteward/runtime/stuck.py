"""Keeps track of work that goes on failing, for the log, a metric and `podsteward check`."""

import asyncio
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from podsteward.core import secret_path
from podsteward.core.text import some_of
from podsteward.runtime import metrics
from podsteward.runtime.logs import Log

K = TypeVar("K", bound=Hashable)

STUCK_SECONDS = 20  # A stale cache or a restart of the API server is over by then.
_REMIND_SECONDS = 300
_FORGET_SECONDS = 120  # Nobody has tried the key for so long, so its object is gone.

log = Log(__name__)


@dataclass(slots=True)
class _Streak:
    """_Streak is one key's failures since its last success, on the event loop's clock."""

    first: float
    last: float
    count: int = 0
    error: str = ""
    logged: float = float("-inf")

    @property
    def stuck(self) -> bool:
        return self.last - self.first >= STUCK_SECONDS

    @property
    def forgotten(self) -> bool:
        return asyncio.get_running_loop().time() - self.last > _FORGET_SECONDS


class Failures(Generic[K]):
    """Failures holds the keys of one controller whose last attempt failed."""

    def __init__(self, controller: str) -> None:
        self.controller = controller
        self._streaks: dict[K, _Streak] = {}
        metrics.STUCK_KEYS.labels(controller).set_function(partial(_count, controller))
        _ALL.add(self)

    def __contains__(self, key: Any) -> bool:
        return key in self._streaks and not self._streaks[key].forgotten

    def failed(self, key: K, error: BaseException) -> int:
        """Record a failure, and return how many came before it in a row."""
        now = asyncio.get_running_loop().time()
        streak = self._streaks.get(key)
        if streak is None or streak.forgotten:
            streak = self._streaks[key] = _Streak(now, now)
        streak.last, streak.count = now, streak.count + 1
        streak.error = str(error) or type(error).__name__
        if streak.stuck and now - streak.logged >= _REMIND_SECONDS:
            streak.logged = now
            log.warning(
                "a key is stuck",
                controller=self.controller,
                key=_spelled(key),
                seconds=round(now - streak.first),
                error=streak.error,
            )
        return streak.count - 1

    def succeeded(self, key: K) -> None:
        self._streaks.pop(key, None)

    def clear(self) -> None:
        self._streaks.clear()

    def stuck(self) -> Iterator[str]:
        """Describe each key that has failed for STUCK_SECONDS or longer."""
        for key, streak in list(self._streaks.items()):
            if streak.forgotten:
                del self._streaks[key]
            elif streak.stuck:
                name = f"{self.controller} {_spelled(key)}".strip()
                yield secret_path.redacted(f"{name}: {streak.error}")[:400]


_ALL: WeakSet[Failures[Any]] = WeakSet()


def _count(controller: str) -> int:
    return sum(len(list(each.stuck())) for each in _ALL if each.controller == controller)


def summary(limit: int = 3) -> str:
    """Describe this process's stuck keys in a few lines' worth of text. Empty if there is none."""
    return some_of(sorted(each for failures in _ALL for each in failures.stuck()), limit)


def _spelled(key: object) -> str:
    if isinstance(key, tuple):
        return "/".join(filter(None, map(str, key)))
    return "" if key is None else str(key)
