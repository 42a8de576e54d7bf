"""Label selectors and node selectors, as Kubernetes evaluates them."""

import re
from collections.abc import Mapping

from podsteward.core.objects import View

_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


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


class NodeSelectorTerm(View, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(View, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
