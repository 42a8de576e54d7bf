"""YAML and JSON, read as kubectl reads them, with the line of every field kept for messages."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
import yaml

from podsteward.core.errors import Problem
from podsteward.core.text import quoted

Path: TypeAlias = tuple[str | int, ...]

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_ALIASED = 200_000  # Values that aliases may add: far above honest use, far below a bomb.

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# kubectl reads YAML 1.1, but leaves dates and times such as 1:30 as text.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_ESCAPE = re.compile(r"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})")
# Web pages and word processors leave these. YAML takes them for letters, and so reads another shape.
_ODD = "[\u00a0\u2000-\u200b\u202f\u3000]"
_ODD_INDENT = re.compile(rf"""[-\s]*?(?:["']?[-./\w]{{1,317}}["']?:)? *{_ODD}""")
_ODD_SYNTAX = re.compile(rf"(?:^|^-|:|(?={_ODD}(?:\Z|#)))({_ODD})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


@dataclass(slots=True)
class Document:
    source: str
    value: Any = None
    lines: dict[Path, int] = field(default_factory=dict)

    def problem(self, path: Path, message: str) -> Problem:
        known = (path[:n] for n in range(len(path), -1, -1) if path[:n] in self.lines)
        line = self.lines.get(next(known, ()))
        place = f"{self.source}:{line}" if line else self.source
        return Problem(f"{place}: {field_path(path)}: {message}" if path else f"{place}: {message}")


def field_path(path: Path) -> str:
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{quoted(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def parse_documents(data: bytes, *, source: str) -> list[Document]:
    """Parse every document in `data` that is not empty."""
    if len(data) > MAX_BYTES:
        raise Problem(f"{source}: larger than {MAX_BYTES >> 20} MiB; split it into smaller files")
    try:
        documents = list(_Reader(data, source).documents())
    except yaml.YAMLError as error:
        try:
            documents = list(_Reader(_as_yaml(data), source).documents())
        except (yaml.YAMLError, UnicodeError):
            try:  # Such as a key of over 1,024 characters.
                return [Document(source, msgspec.json.decode(data))]
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                raise _syntax_problem(error, data, source) from None
    return [document for document in documents if document.value is not None]


def _as_yaml(data: bytes) -> bytes:
    """Respell, line for line, what kubectl reads and libyaml does not: the BOMs of joined files,
    JSON's escaped surrogate pairs, and JSON objects in a row."""
    text = data.decode(json.detect_encoding(data)).replace("\n\ufeff", "\n")
    text = _ESCAPE.sub(lambda match: json.loads(f'"{match[0]}"') if match[1] else match[0], text)
    if text.lstrip().startswith("{"):
        text = re.sub(r"(?<=\})(\r?\n)(?=\{)", r"\1--- ", text)
    return text.encode()


def _syntax_problem(error: yaml.YAMLError, data: bytes, source: str) -> Problem:
    # The library's own message quotes the line, which in a kubeconfig may be a token.
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return Problem(f"{source}: not text; save it as UTF-8")
    number = error.problem_mark.line
    text = data.decode(json.detect_encoding(data), errors="replace")
    if tab := re.match(
        r"[ -]*\t[-\s]*(?:([-./\w]{1,80}):)?", "".join(text.splitlines()[number:][:1])
    ):
        key = f" {tab[1]}:" if tab[1] else ""
        return Problem(f"{source}:{number + 1}:{key} a tab is used to indent; YAML needs spaces")
    for n, line in enumerate(text.splitlines()[: number + 2], 1):
        if re.match(r"\s{0,3}(```|~~~)", line):
            return Problem(f"{source}:{n}: this is a Markdown fence; keep only the lines inside")
        if odd := _ODD_INDENT.match(line):
            return Problem(f"{source}:{n}: {_odd_space(odd[0][-1])}")
    return Problem(f"{source}:{number + 1}: not valid YAML or JSON: {error.problem}")


def _odd_space(character: str) -> str:
    name = unicodedata.name(character).lower()
    return f"a {name} (U+{ord(character):04X}) stands where YAML needs a plain space; retype it"


def _scalar(event: yaml.ScalarEvent) -> Any:
    text = event.value
    if event.tag == "tag:yaml.org,2002:str" or (event.style and not event.tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > 64 or text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Reader:
    """_Reader builds values from parser events, where depth and aliases can be bounded as they come."""

    def __init__(self, data: bytes, source: str) -> None:
        self._events = yaml.parse(data, Loader=_LOADER)
        self._document = Document(source)
        self._anchors: dict[str | None, Any] = {}
        self._aliased = 0

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document, self._anchors = Document(self._document.source), {}
                self._document.value = self._value(next(self._events), ())
                yield self._document

    def _value(self, event: Any, path: Path) -> Any:
        self._document.lines.setdefault(path, event.start_mark.line + 1)
        self._check_depth(path)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._document.problem(path, f"*{event.anchor} has no anchor before it")
            return self._copy(self._anchors[event.anchor], path)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._check_spaces(event)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, n)) for n, item in enumerate(self._children())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _check_spaces(self, event: Any) -> None:
        if not (event.style or event.value.isascii()) and (odd := _ODD_SYNTAX.search(event.value)):
            line = event.start_mark.line + 1
            raise Problem(f"{self._document.source}:{line}: {_odd_space(odd[1])}")

    def _check_depth(self, path: Path) -> None:
        if len(path) > MAX_DEPTH:
            raise self._document.problem(path[:3], f"nested more than {MAX_DEPTH} deep")

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._children():
            name = self._value(event, path)
            if isinstance(name, dict | list):
                raise self._document.problem(path, "a key must be text; is a {{ template }} left?")
            key = name if isinstance(name, str) else quoted(name)
            self._document.lines[(*path, key)] = event.start_mark.line + 1
            if key in own:
                raise self._document.problem((*path, key), "this key is repeated; keep one")
            value = self._value(next(self._events), (*path, key))
            if key != "<<" or getattr(event, "style", None):
                own[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._document.problem((*path, key), "only a mapping can be merged")
                merged = base | merged
        return merged | own

    def _copy(self, value: Any, path: Path) -> Any:
        """Copy an anchor's value, within the limit on aliases.

        Each use of an anchor gets its own copy, so that patching one leaves the others.
        """
        self._check_depth(path)
        self._aliased += 1 + (len(value) // 64 if isinstance(value, str) else 0)
        if self._aliased > MAX_ALIASED:
            message = f"aliases expand to more than {MAX_ALIASED} values; use fewer"
            raise self._document.problem(path[:3], message)
        if isinstance(value, dict):
            return {self._copy(k, path): self._copy(v, (*path, k)) for k, v in value.items()}
        if isinstance(value, list):
            return [self._copy(item, (*path, n)) for n, item in enumerate(value)]
        return value
