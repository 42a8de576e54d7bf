"""What a namespace's labels and annotations mean for its pods."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from podsteward.core.declarations import MetadataKey
from podsteward.core.objects import Object

T = TypeVar("T", bound=Object)


class Inheritance:
    """Inheritance shows a pod as if it had its namespace's opt-ins and settings itself.

    Nothing is written to the pod. The rules see the result, and so need not know of namespaces.
    """

    def __init__(self, keys_by_feature: Iterable[Sequence[MetadataKey]] = ()) -> None:
        self._features = [
            ([key for key in keys if key.use == "switch"], inherited, _own_records(keys))
            for keys in keys_by_feature
            if (inherited := [key for key in keys if key.inherited])
        ]
        self._keys = [key for _, inherited, _ in self._features for key in inherited]
        self._names = frozenset(key.name for key in self._keys)

    def defaults(self, namespace: Object | None) -> dict[str, str]:
        """Return all that a namespace gives its pods."""
        names = self._names
        if not namespace or (
            names.isdisjoint(namespace.labels) and names.isdisjoint(namespace.annotations)
        ):
            return {}
        found = ((key.name, _value(namespace, key)) for key in self._keys)
        return {name: value for name, value in found if value is not None}

    def apply(self, pod: T, namespace: Object | None) -> T:
        """Return the pod with what it inherits. Whatever it says itself wins, "false" included."""
        if not (defaults := self.defaults(namespace)):
            return pod
        labels: dict[str, str] = {}
        annotations: dict[str, str] = {}
        for switches, inherited, records in self._features:
            own = {_value(pod, key) for key in switches} - {None}
            given = {key.name: "true" for key in switches if defaults.get(key.name) == "true"}
            # Work that has begun on a pod keeps its settings when the opt-in is taken away.
            if "true" in own or (given and not own) or not records.isdisjoint(pod.annotations):
                labels |= {} if own else given
                settings = (key.name for key in inherited if key.use == "setting")
                annotations |= {name: defaults[name] for name in settings if name in defaults}
        if not (labels or annotations):
            return pod
        metadata = replace(
            pod.metadata,
            labels=labels | pod.labels if labels else pod.labels,
            annotations=annotations | pod.annotations if annotations else pod.annotations,
        )
        return replace(pod, metadata=metadata)


def _own_records(keys: Iterable[MetadataKey]) -> set[str]:
    return {
        key.name for key in keys if key.use == "record" and key.name.startswith("podsteward.io/")
    }


def _value(holder: Object, key: MetadataKey) -> str | None:
    return (holder.labels if key.section == "labels" else holder.annotations).get(key.name)
