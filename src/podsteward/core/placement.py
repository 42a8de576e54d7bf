"""Whether one pod may run on one node, room aside."""

from collections.abc import Iterable

from podsteward.core.node import Node, Taint
from podsteward.core.pod import PodSpec, Toleration
from podsteward.core.selector import NodeSelectorTerm


def is_untolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return taint.effect != "PreferNoSchedule" and not any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        # We do not compare numbers, so we take it that such a toleration holds.
        and (each.operator in ("Exists", "Gt", "Lt") or each.value == taint.value)
        for each in tolerations
    )


def selects(spec: PodSpec, node: Node) -> bool:
    def matches(term: NodeSelectorTerm) -> bool:
        verdicts = [each.matches(node.labels) for each in term.match_expressions]
        verdicts += [each.matches({"metadata.name": node.name}) for each in term.match_fields]
        return bool(verdicts) and all(verdicts)

    required = spec.required_affinity
    return (spec.node_selector or {}).items() <= node.labels.items() and (
        required is None or any(map(matches, required.node_selector_terms))
    )
