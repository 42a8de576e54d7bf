"""Groups that the API server will not let us write. Each rests a while, and so blocks no other."""

from collections.abc import Awaitable
from datetime import datetime, timedelta

from podsteward.core.objects import Key, Object
from podsteward.core.verdict import Notice
from podsteward.kube.errors import Conflict, Forbidden, Invalid, NotFound
from podsteward.kube.resources import Resource
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder

REST = timedelta(seconds=30)


class Refusals:
    def __init__(self, events: Recorder) -> None:
        self._events = events
        self._until: dict[Key, datetime] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._until

    def expire(self, now: datetime) -> datetime | None:
        """Returns when the next one ends."""
        self._until = {key: until for key, until in self._until.items() if now < until}
        return min(self._until.values(), default=None)

    async def attempt(
        self, key: Key, write: Awaitable[object], kind: Resource, about: Object
    ) -> None:
        try:
            await write
        except (Conflict, NotFound):
            pass
        except (Forbidden, Invalid) as error:
            self._until[key] = clock.now() + REST
            notice = Notice("GroupWriteRefused", f"Cannot write PodGroup {key[1]}: {error}", True)
            self._events.record(kind, about, notice, once=True)
            raise  # So that the pass runs again without it.
