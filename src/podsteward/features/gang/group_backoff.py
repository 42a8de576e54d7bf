"""Groups that cannot be written. Each is left out for a while, and so blocks no other."""

from collections.abc import Awaitable

from podsteward.core.objects import Key, Object
from podsteward.core.verdict import Notice
from podsteward.kube.errors import ApiError, Conflict, NotFound, Unreachable
from podsteward.kube.resources import Resource
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import WriteBackoff


class GroupBackoff(WriteBackoff):
    """GroupBackoff holds the groups for which a write has failed, be it to the group, a member or an
    owner.
    """

    def __init__(self, events: Recorder) -> None:
        super().__init__("gang-writes")
        self._events = events

    async def attempt(
        self, key: Key, write: Awaitable[object], kind: Resource, about: Object
    ) -> None:
        """Await a write for the group `key`. A failure is told in an Event `about` an object."""
        try:
            await write
        except (Conflict, NotFound):
            raise  # The cache is behind, and no other group waits for this write.
        except ApiError as error:
            self.failed(key, error)
            if not isinstance(error, Unreachable):
                note = f"A write for PodGroup {key[1]} failed: {error}"
                self._events.record(kind, about, Notice("GroupWriteRefused", note, True), once=True)
            raise  # So that the pass runs again without it.
        self.succeeded(key)
