"""Remembers our own writes until the cache shows them."""

from typing import Generic, TypeVar

from podsteward.core.objects import Json, Object
from podsteward.kube.client import Client
from podsteward.kube.errors import Conflict, Forbidden, Invalid, NotFound
from podsteward.kube.resources import Resource
from podsteward.runtime.store import Store

T = TypeVar("T", bound=Object)


class UnseenWrites(Generic[T]):
    """For writes that give something scarce away, which a stale cache would give away twice.

    Each patch names the version that it was planned on. So any later version of the object either
    includes the write, or proves that it can never land.
    """

    def __init__(self, client: Client, resource: Resource, store: Store[T]) -> None:
        self._client, self._resource = client, resource
        self._unseen: dict[str, tuple[T, Json | None]] = {}  # The patch stays until it is answered.
        store.subscribe(self._changed)

    def __contains__(self, target: Object) -> bool:
        return target.uid in self._unseen

    def __bool__(self) -> bool:
        return bool(self._unseen)

    def targets(self) -> list[T]:
        return [target for target, _ in self._unseen.values()]

    def stage(self, target: T, patch: Json) -> None:
        """Call it in the same breath as planning, while `target` is still the cache's version."""
        metadata = patch.get("metadata", {}) | target.unchanged
        self._unseen[target.uid] = (target, patch | {"metadata": metadata})

    async def send(self, target: T) -> None:
        """If no clear answer comes, the write may have landed: it stays, to be sent again."""
        entry = self._unseen.get(target.uid)
        if entry is None or entry[1] is None:
            return
        try:
            await self._client.patch(self._resource.at(*target.key), entry[1])
        except (Conflict, NotFound):
            pass  # Newer facts are on their way.
        except (Forbidden, Invalid):
            self._unseen.pop(target.uid, None)
            raise
        if self._unseen.get(target.uid) is entry:
            self._unseen[target.uid] = (target, None)

    def _changed(self, old: T | None, new: T | None) -> None:
        if old:
            self._unseen.pop(old.uid, None)
