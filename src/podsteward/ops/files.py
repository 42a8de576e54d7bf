"""Manifests in files, as objects that stand in for a cluster's. `preview` and `scan` read them so."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from podsteward.core.documents import Document, Path
from podsteward.core.objects import Json, without_nulls
from podsteward.core.text import quoted
from podsteward.runtime.cluster import Cluster, Selection
from podsteward.runtime.store import Store

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Item:
    """Item is one object in a file."""

    document: Document
    path: Path
    value: Json

    def decode(
        self, value: Any, view: type[T], *, at: Path = (), remedy: str = "mend this field"
    ) -> T:
        if isinstance(value, dict):
            self._check_text(value.get("metadata"), (*at, "metadata"))
        try:
            return msgspec.json.decode(msgspec.json.encode(value), type=view)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$")
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", place)
            path = (*self.path, *at, *(name or int(index) for name, index in steps))
            raise self.document.problem(path, f"{cause.replace('`', '')}; {remedy}") from None

    def _check_text(self, metadata: Any, at: Path) -> None:
        for section in ("labels", "annotations") if isinstance(metadata, dict) else ():
            entries = metadata.get(section)
            for key, value in entries.items() if isinstance(entries, dict) else ():
                if not isinstance(value, str):
                    text = quoted(value)
                    remedy = (
                        f'write it in quotes: "{text}"'
                        if isinstance(value, bool)
                        else "put it in quotes"
                    )
                    raise self.document.problem(
                        (*self.path, *at, section, key), f"must be text; {remedy}"
                    )

    @property
    def place(self) -> tuple[str, int]:
        """Return its file, and the line on which it begins."""
        return self.document.source, self.document.lines.get(self.path, 1)

    @property
    def kind(self) -> tuple[str, str]:
        """Return the API group and the kind. The fields that we read are alike in every version."""
        return (self.value["apiVersion"].rpartition("/")[0], self.value["kind"])


def items_of(documents: Iterable[Document]) -> list[Item]:
    manifests = (each for each in documents if not _is_helms_remark(each.value))
    return [item for each in manifests for item in _flatten(each, (), each.value)]


def _is_helms_remark(value: Any) -> bool:
    """Return whether this is what Helm 4 prints before the manifests of a chart that it has pulled."""
    return isinstance(value, dict) and bool(value) and value.keys() <= {"Pulled", "Digest"}


def cluster_of(items: Sequence[Item], namespace: str) -> Cluster:
    """Return a cluster that holds these objects. `namespace` is for those that name none."""
    return Cluster(partial(_store, items, namespace))


def _store(items: Sequence[Item], namespace: str, selection: Selection[Any]) -> Store[Any]:
    """Build a store from the manifests. One that selects by label or field gets none of them."""
    store: Store[Any] = Store()
    resource = selection.resource
    for item in () if selection.labels or selection.fields else items:
        if item.kind == (resource.group, resource.kind):
            found = item.decode(item.value, selection.view)
            home = found.namespace or namespace if resource.namespaced else ""
            name = found.name or found.metadata.generate_name
            found = replace(found, metadata=replace(found.metadata, namespace=home, name=name))
            if selection.namespace in ("", home) and selection.keep(found):
                store.put(found.key, found)
    return store


def _flatten(
    document: Document, path: Path, value: Any, inherited: Json | None = None
) -> Iterator[Item]:
    if isinstance(value, list):
        for n, each in enumerate(value):
            yield from _flatten(document, (*path, n), each, inherited)
        return
    if not isinstance(value, dict):
        raise document.problem(path, f"expected a Kubernetes object, not {quoted(value)}")
    value = (inherited or {}) | value
    for key in ("apiVersion", "kind"):
        if not isinstance(value.get(key), str) or not value[key]:
            raise document.problem(path, f"this object has no {key}; is it a Kubernetes manifest?")
    if value["kind"].endswith("List") and "items" in value:
        # The items of a PodList do not say what they are.
        kind = value["kind"].removesuffix("List")
        header = {"apiVersion": value["apiVersion"], "kind": kind} if kind else None
        yield from _flatten(document, (*path, "items"), value["items"] or [], header)
    else:
        yield Item(document, path, without_nulls(_with_blanks(value)))


def _with_blanks(value: Any, key: str = "") -> Any:
    """Replace the null values of labels and annotations by empty text.

    A label or an annotation with no value is an empty one, and may be an opt-in that failed.
    """
    if not isinstance(value, dict):
        return value
    if key in ("labels", "annotations"):
        return {name: "" if text is None else text for name, text in value.items()}
    return {name: _with_blanks(each, name) for name, each in value.items()}
