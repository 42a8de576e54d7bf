"""Edits to a pod, and the JSON Patch that carries them.

Rules say what they want changed and nothing is ever diffed, so a field that we do not know
cannot be touched.
"""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from podsteward.core.objects import Json, Object

Section: TypeAlias = Literal["labels", "annotations"]

MAX_EDITS = 10_000  # For each feature. Mesh's 200 upstreams in 24 containers come to 9,600.


class SetKey(Struct, frozen=True):
    section: Section
    key: str
    value: str | None  # None removes the key.


class Append(Struct, frozen=True):
    path: str  # Ours, never built from a user's text.
    value: object
    to_empty: bool  # Was the list absent or empty in the pod as it arrived?


class Prepend(Struct, frozen=True):
    """Prepend puts items at the head of a list, and leaves other edits their indexes."""

    path: str
    values: tuple[object, ...]
    to_empty: bool


class SetField(Struct, frozen=True):
    path: str
    value: object


class Remove(Struct, frozen=True):
    path: str


class RemoveItem(Struct, frozen=True):
    """RemoveItem is the removal of one item of a list, by its index in the pod as it arrived."""

    path: str
    index: int


Edit: TypeAlias = SetKey | SetField | Append | Prepend | Remove | RemoveItem


def escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def build_patch(pod: Object, edits: Iterable[Edit]) -> list[Json]:
    """Turn the edits of all features into one patch, creating each missing parent once."""
    patch: list[Json] = []
    maps = {"labels": {**pod.metadata.labels}, "annotations": {**pod.metadata.annotations}}
    created: set[str] = set()
    removals: list[tuple[str, int]] = []
    heads: list[Prepend] = []
    for edit in edits:
        if isinstance(edit, SetKey):
            patch += _set_key(edit, maps[edit.section])
        elif isinstance(edit, Append):
            if edit.to_empty and edit.path not in created:
                created.add(edit.path)
                patch.append({"op": "add", "path": edit.path, "value": [edit.value]})
            else:
                patch.append({"op": "add", "path": f"{edit.path}/-", "value": edit.value})
        elif isinstance(edit, SetField):
            patch.append({"op": "add", "path": edit.path, "value": edit.value})
        elif isinstance(edit, Remove):
            patch.append({"op": "remove", "path": edit.path})
        elif isinstance(edit, Prepend):
            heads.append(edit)
        else:
            removals.append((edit.path, edit.index))
    # Last, and from the end, so that no other edit's index has moved.
    for path, index in sorted(removals, reverse=True) if removals else ():
        patch.append({"op": "remove", "path": f"{path}/{index}"})
    for head in heads:
        if head.to_empty and head.path not in created:
            created.add(head.path)
            patch.append({"op": "add", "path": head.path, "value": []})
        patch += [
            {"op": "add", "path": f"{head.path}/{index}", "value": value}
            for index, value in enumerate(head.values)
        ]
    return patch


def _set_key(edit: SetKey, current: dict[str, str]) -> list[Json]:
    if current.get(edit.key) == edit.value:
        return []
    parent = f"/metadata/{edit.section}"
    if edit.value is None:
        del current[edit.key]
        return [{"op": "remove", "path": f"{parent}/{escape(edit.key)}"}]
    first = not current
    current[edit.key] = edit.value
    if first:
        return [{"op": "add", "path": parent, "value": {edit.key: edit.value}}]
    return [{"op": "add", "path": f"{parent}/{escape(edit.key)}", "value": edit.value}]


def apply_patch(document: Json, patch: Iterable[Json]) -> None:
    """Apply, in place, a patch from `build_patch`. It knows no other operations."""
    for operation in patch:
        *parents, last = (
            step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:]
        )
        target: Any = document
        for step in parents:
            target = target[int(step) if isinstance(target, list) else step]
        if operation["op"] == "remove":
            del target[int(last) if isinstance(target, list) else last]
        elif isinstance(target, list):
            target.insert(len(target) if last == "-" else int(last), operation["value"])
        else:
            target[last] = operation["value"]
