"""The configuration file."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    TypeAlias,
    TypeVar,
    cast,
    get_args,
    get_origin,
)

import msgspec

from podsteward.core import documents
from podsteward.core.documents import Document
from podsteward.core.inheritance import Inheritance
from podsteward.core.objects import Json, View
from podsteward.core.settings import FeatureSettings, NamespaceModes, NamespaceName, Unenforced
from podsteward.core.text import nearest, printable, quoted
from podsteward.core.verdict import Mode
from podsteward.kube.files import read_source
from podsteward.manager.features import FEATURES
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.feature import Context, Feature
from podsteward.runtime.logs import Log

SYSTEM_NAMESPACES = ("kube-system", "kube-node-lease", "kube-public")

_RELEASED_ORDER = ("liveness", "drain", "gang", "mesh")  # Later features follow. Never add here.

S = TypeVar("S", bound=msgspec.Struct)
M = TypeVar("M", bound=FeatureSettings)

log = Log(__name__)


class BaseConfig(View, frozen=True):
    """BaseConfig is the configuration. `config_type` adds a section for each feature."""

    namespace: NamespaceName = "podsteward-system"
    exclude_namespaces: Annotated[
        tuple[NamespaceName, ...], msgspec.Meta(description="a list of namespace names")
    ] = ()

    def of(self, feature: Feature[M]) -> M:
        return getattr(self, feature.name, None) or feature.settings()

    @property
    def features(self) -> dict[str, FeatureSettings]:
        """Return each feature's settings by its name, in the order of admission."""
        return {feature.name: self.of(feature) for feature in FEATURES}

    @property
    def exempt(self) -> list[str]:
        return sorted({self.namespace, *SYSTEM_NAMESPACES, *self.exclude_namespaces})

    def context(self, feature: Feature[M], cluster: Cluster, **facts: bool) -> Context[M]:
        exempt = frozenset(self.exempt)
        drainer = max(FEATURES, key=lambda each: each.withdrawal_seconds(self.of(each)))
        unenforced = Unenforced(self.of(drainer), exempt)
        return Context(
            self.of(feature),
            cluster,
            self.namespace,
            exempt,
            drainer.withdrawal_seconds(self.of(drainer)),
            **facts,
            withdraws_in=lambda namespace: namespace not in unenforced,
            inheritance=inheritance(),
        )


def inheritance() -> Inheritance:
    return Inheritance(feature.keys for feature in FEATURES)


def in_file_order() -> list[Feature[Any]]:
    """Return the features in the order of their sections, which is also that of Config's arguments."""
    positions = {name: position for position, name in enumerate(_RELEASED_ORDER)}
    return sorted(FEATURES, key=lambda each: positions.get(each.name, len(positions)))


def config_type() -> type[BaseConfig]:
    sections: Any = tuple((each.name, each.settings) for each in in_file_order())
    return _with_sections(sections)


@cache
def _with_sections(sections: tuple[tuple[str, type[FeatureSettings]], ...]) -> type[BaseConfig]:
    fields = [(name, settings, settings()) for name, settings in sections]
    kind = msgspec.defstruct("Config", fields, bases=(BaseConfig,), module=__name__, frozen=True)
    return cast(type[BaseConfig], kind)


if TYPE_CHECKING:
    Config: TypeAlias = BaseConfig
else:
    Config = config_type()


def load_config(path: Path | None) -> Config:
    found = read_source(path, what="configuration") if path else []
    if path and not found:  # A redirect that failed leaves such a file, and the defaults enforce.
        log.warning(
            f"the configuration {printable(str(path))} is empty, so the defaults apply; "
            "write {} in it if you mean that"
        )
    return parse_config(found)


def parse_config(found: Sequence[Document]) -> Config:
    if len(found) > 1:
        raise found[1].problem((), "a configuration is one document; merge this one into the first")
    match found[0].value if found else {}:
        case {"kind": "List", "items": [only]}:
            lines = {at[2:]: n for at, n in found[0].lines.items() if at[:1] == ("items",)}
            return parse_config([Document(found[0].source, only, lines)])
        case {"kind": "ConfigMap", "data": dict(data)} if len(data) == 1:  # From `kubectl get`.
            ((key, text),) = data.items()
            inner = str(text).encode(errors="replace")
            return parse_config(
                documents.parse_documents(inner, source=f"{found[0].source}[{key}]")
            )
        case {"kind": _}:
            message = "expected the configuration itself, or one ConfigMap with it as its one key"
            raise found[0].problem(("kind",), message)
        case value:
            return _section(found[0], (), value, config_type()) if found else config_type()()


def amend(config: Config, changes: Json, *, source: str) -> Config:
    def merged(old: Any, new: Any) -> Any:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        return old | {key: merged(old.get(key), value) for key, value in new.items()}

    current = msgspec.json.decode(msgspec.json.encode(config))
    return parse_config([Document(source, merged(current, changes))])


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
    section = kind(**values)
    if isinstance(section, FeatureSettings) and (conflict := section.conflict()):
        raise document.problem((*path, conflict[0]), conflict[1])
    return section


def _value(document: Document, path: documents.Path, value: Any, kind: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return _section(document, path, value, kind)
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    if isinstance(value, bool) and (word := "on" if value else "off") in choices:
        return word  # YAML reads a bare `off` as false.
    if kind == NamespaceModes and isinstance(value, dict):
        for name in value:
            _value(document, (*path, name), name, NamespaceName)
        return {name: _value(document, (*path, name), mode, Mode) for name, mode in value.items()}
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        if isinstance(value, list) and (item := re.search(r"`\$\[(\d+)\]`", str(error))):
            path, value = (*path, int(item[1])), value[int(item[1])]
        if not choices:
            metas = (each for each in get_args(kind) if isinstance(each, msgspec.Meta))
            expected = next(metas, msgspec.Meta()).description or getattr(kind, "__name__", kind)
        elif close := nearest(str(value), choices):
            expected = f"one of {', '.join(choices)}; did you mean {close}?"
        else:
            expected = f"one of {', '.join(choices)}"
        raise document.problem(path, f"{quoted(value)} is not valid; expected {expected}") from None
