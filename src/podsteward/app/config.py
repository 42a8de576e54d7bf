"""The configuration file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from podsteward.core import documents
from podsteward.core.documents import Document
from podsteward.core.objects import View
from podsteward.core.settings import NamespaceName
from podsteward.core.text import nearest, quoted
from podsteward.features.drain.settings import DrainSettings
from podsteward.features.gang.settings import GangSettings
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.files import read_documents

SYSTEM_NAMESPACES = ("kube-system", "kube-node-lease", "kube-public")

S = TypeVar("S", bound=msgspec.Struct)


class MeshSettings(View, frozen=True):
    """Reserved. Accepting an address would leave its pods out of the mesh without a word."""

    consul_address: Annotated[None, msgspec.Meta(description="null: this release has no mesh")] = (
        None
    )
    backend: Literal["catalog", "agent"] = "catalog"
    proxy: Literal["builtin", "envoy", "dataplane"] = "builtin"


class Config(View, frozen=True):
    namespace: NamespaceName = "podsteward-system"
    exclude_namespaces: Annotated[
        tuple[NamespaceName, ...], msgspec.Meta(description="a list of namespace names")
    ] = ()
    liveness: LivenessSettings = LivenessSettings()
    drain: DrainSettings = DrainSettings()
    gang: GangSettings = GangSettings()
    mesh: MeshSettings = MeshSettings()

    @property
    def exempt(self) -> list[str]:
        return sorted({self.namespace, *SYSTEM_NAMESPACES, *self.exclude_namespaces})


def load_config(path: Path | None) -> Config:
    found = read_documents(path, what="configuration") if path else []
    if len(found) > 1:
        raise found[1].problem((), "a configuration is one document; merge this one into the first")
    return _section(found[0], (), found[0].value, Config) if found else Config()


def _section(document: Document, path: documents.Path, value: Any, kind: type[S]) -> S:
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    if not isinstance(value, dict):
        hint = "; to switch it off, write {mode: off}" if "mode" in fields else ""
        raise document.problem(path, f"expected a mapping, not {quoted(value)}{hint}")
    values = {}
    for key, item in value.items():
        if key not in fields:
            close = nearest(key, fields)
            remedy = f"did you mean {close}?" if close else f"the keys here are {', '.join(fields)}"
            raise document.problem((*path, key), f"unknown key; {remedy}")
        if item is not None:
            values[fields[key].name] = _value(document, (*path, key), item, fields[key].type)
    return kind(**values)


def _value(document: Document, path: documents.Path, value: Any, kind: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return _section(document, path, value, kind)
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    if isinstance(value, bool) and (word := "on" if value else "off") in choices:
        return word  # YAML reads a bare `off` as false.
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        if isinstance(value, list) and (item := re.search(r"`\$\[(\d+)\]`", str(error))):
            path, value = (*path, int(item[1])), value[int(item[1])]
        if not choices:
            expected = get_args(kind)[1].description
        elif close := nearest(str(value), choices):
            expected = f"one of {', '.join(choices)}; did you mean {close}?"
        else:
            expected = f"one of {', '.join(choices)}"
        raise document.problem(path, f"{quoted(value)} is not valid; expected {expected}") from None
