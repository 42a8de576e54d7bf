"""A store of pods as their namespaces' labels and annotations leave them."""

from typing import TypeVar

from podsteward.core.inheritance import Inheritance
from podsteward.core.objects import Object
from podsteward.runtime.store import Store

T = TypeVar("T", bound=Object)


class InheritingStore(Store[T]):
    """InheritingStore follows another store. A change to a namespace is a change to each of its pods."""

    def __init__(
        self, source: Store[T], namespaces: Store[Object], inheritance: Inheritance
    ) -> None:
        super().__init__()
        self._namespaces, self._inheritance = namespaces, inheritance
        self._by_namespace = source.index(lambda pod: pod.namespace)
        source.subscribe(self._pod_changed)
        namespaces.subscribe(self._namespace_changed)

    def _pod_changed(self, old: T | None, new: T | None) -> None:
        if new:
            self.put(
                new.key, self._inheritance.apply(new, self._namespaces.get(("", new.namespace)))
            )
        elif old:
            self.put(old.key, None)

    def _namespace_changed(self, old: Object | None, new: Object | None) -> None:
        if self._inheritance.defaults(old) != self._inheritance.defaults(new):
            for pod in list(self._by_namespace[(new or old or Object()).name]):
                self._pod_changed(pod, pod)
