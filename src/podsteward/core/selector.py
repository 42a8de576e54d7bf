"""Label selectors and node selectors, as Kubernetes evaluates them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from podsteward.core.objects import View

T = TypeVar("T")

_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_WORD = r"[A-Za-z0-9](?:[-._A-Za-z0-9]{0,251}[A-Za-z0-9])?"
_KEY, _VALUE = rf"(?:{_WORD}/)?{_WORD}", rf"(?:{_WORD})?"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<word>in|notin)\s*\((?P<values>[-._A-Za-z0-9,\s]*)\))?)\s*(?:,(?!\s*\Z)|\Z)"
)


class Requirement(View, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator, self.values:
            case "In", _:
                return value in self.values
            case "NotIn", _:
                return value not in self.values
            case "Exists", _:
                return value is not None
            case "DoesNotExist", _:
                return value is None
            case "Gt" | "Lt", (bound,) if value and all(map(_INTEGER.fullmatch, (value, bound))):
                return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)
        return False


class LabelSelector(View, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def as_query(self) -> str:
        """Write the selector as a list request takes it."""
        forms = {
            "Exists": "{}",
            "DoesNotExist": "!{}",
            "In": "{} in ({})",
            "NotIn": "{} notin ({})",
        }
        terms = [f"{key}={value}" for key, value in self.match_labels.items()]
        terms += (
            forms[r.operator].format(r.key, ",".join(r.values)) for r in self.match_expressions
        )
        return ",".join(terms)


class SelectorIndex(Generic[T]):
    """SelectorIndex finds the items whose selectors match some labels, without trying every one."""

    def __init__(self, items: Iterable[tuple[str, LabelSelector, T]]) -> None:
        """Each item comes after its namespace and its selector."""
        entries = [(home, selector, item, _anchors(selector)) for home, selector, item in items]
        # An item is filed under its rarest requirement, as many may share `part-of: shop`.
        uses = Counter(each for *_, anchors in entries for each in anchors)
        self._filed: dict[tuple[str, str, str], list[tuple[LabelSelector, T]]] = defaultdict(list)
        for home, selector, item, anchors in entries:
            anchor = min(anchors, key=uses.__getitem__, default=Requirement(values=("",)))
            for value in set(anchor.values):
                self._filed[home, anchor.key, value].append((selector, item))

    def matching(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        return [
            item
            for pair in (("", ""), *labels.items())
            for selector, item in self._filed.get((namespace, *pair), ())
            if selector.matches(labels)
        ]


def _anchors(selector: LabelSelector) -> list[Requirement]:
    plain = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    return [*plain, *(each for each in selector.match_expressions if each.operator == "In")]


def parse_selector(text: str) -> LabelSelector | None:
    """Read a selector as `kubectl -l` takes it. None if it is not one."""
    requirements, position = [], 0
    while position < len(text) <= 4096 and (term := _TERM.match(text, position)):
        position = term.end()
        if term["sign"] or term["word"]:
            negated = term["sign"] == "!=" or term["word"] == "notin"
            values = tuple(map(str.strip, (term["value"] or term["values"] or "").split(",")))
            requirements.append(Requirement(term["key"], "NotIn" if negated else "In", values))
        else:
            operator = "DoesNotExist" if term["absent"] else "Exists"
            requirements.append(Requirement(term["absent"] or term["key"], operator))
    return LabelSelector({}, tuple(requirements)) if position == len(text) else None


class NodeSelectorTerm(View, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(View, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
