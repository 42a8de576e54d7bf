"""An in-memory copy of some objects, with indexes and change notifications."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from podsteward.core.objects import Key, Object
from podsteward.runtime.logs import Log

T = TypeVar("T", bound=Object)

log = Log(__name__)


_SCOPE: ContextVar[ExitStack | None] = ContextVar("subscriptions", default=None)


@contextmanager
def scoped_subscriptions() -> Iterator[None]:
    """End, with the block, every index and listener that the current task adds inside it."""
    with ExitStack() as scope:
        scope.callback(_SCOPE.reset, _SCOPE.set(scope))
        yield


def _attach(attached: list[Any], new: object) -> None:
    attached.append(new)
    if scope := _SCOPE.get():
        scope.callback(attached.remove, new)


class Index(Generic[T]):
    """Index groups objects by a value computed from each. None leaves an object out."""

    def __init__(self, value_of: Callable[[T], str | None]) -> None:
        self._value_of = value_of
        self._groups: dict[str, dict[Key, T]] = {}

    def __getitem__(self, value: str) -> Collection[T]:
        return self._groups.get(value, {}).values()

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups)

    def update(self, key: Key, old: T | None, new: T | None) -> None:
        if old is not None and (value := self._value(old)) is not None:
            self._groups.get(value, {}).pop(key, None)
            if not self._groups.get(value):
                self._groups.pop(value, None)
        if new is not None and (value := self._value(new)) is not None:
            self._groups.setdefault(value, {})[key] = new

    def _value(self, each: T) -> str | None:
        try:
            return self._value_of(each)
        except Exception:  # One odd object is left out, and the rest stay indexed.
            log.fault("an index failed", object="/".join(each.key))
            return None


class Store(Generic[T]):
    """Store holds objects by key, and tells its indexes and listeners of each change."""

    def __init__(self) -> None:
        self._objects: dict[Key, T] = {}
        self._indexes: list[Index[T]] = []
        self._listeners: list[Callable[[T | None, T | None], None]] = []

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, key: Key) -> T | None:
        return self._objects.get(key)

    def index(self, value_of: Callable[[T], str | None]) -> Index[T]:
        index = Index(value_of)
        for key, each in self._objects.items():
            index.update(key, None, each)
        _attach(self._indexes, index)
        return index

    def subscribe(self, listener: Callable[[T | None, T | None], None]) -> None:
        """Call `listener(old, new)` for what is here now, and for every later change."""
        _attach(self._listeners, listener)
        for key, each in list(self._objects.items()):
            _notify(listener, key, None, each)

    def put(self, key: Key, new: T | None) -> None:
        old = self._objects.get(key)
        if new is None:
            self._objects.pop(key, None)
        else:
            self._objects[key] = new
        if old is not new:
            self._announce([(key, old, new)])

    def swap(self, objects: dict[Key, T]) -> None:
        """Replace everything at once: no reader sees a mix of the old and the new."""
        before, self._objects = self._objects, objects
        changes: list[tuple[Key, T | None, T | None]]
        changes = [(key, old, None) for key, old in before.items() if key not in objects]
        changes += [
            (k, before.get(k), new) for k, new in objects.items() if before.get(k) is not new
        ]
        self._announce(changes)

    def _announce(self, changes: list[tuple[Key, T | None, T | None]]) -> None:
        for index in self._indexes:
            for change in changes:
                index.update(*change)
        for key, old, new in changes:
            for listener in self._listeners:
                _notify(listener, key, old, new)


def _notify(
    listener: Callable[[T | None, T | None], None], key: Key, old: T | None, new: T | None
) -> None:
    try:
        listener(old, new)
    except Exception:  # One object that trips a listener must not freeze the cache.
        log.fault("a listener failed", object="/".join(key))
