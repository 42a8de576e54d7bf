"""Says why a node on paper could not be emptied, with the edit that frees it."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from podsteward.core import traffic
from podsteward.features.drain.rules.budget.closed import opening, why_closed
from podsteward.features.drain.rules.forecast.drainers import Obstacle
from podsteward.features.drain.rules.forecast.state import Group, Replica, State
from podsteward.workloads.budgets import can_count
from podsteward.workloads.kinds import WorkloadName
from podsteward.workloads.risks import labelling


@dataclass(frozen=True, slots=True)
class Blocker:
    node: str
    workload: WorkloadName | None  # None for the node itself.
    cause: str
    why: str = field(compare=False)
    remedy: str = field(compare=False)
    pods: list[str] = field(default_factory=list, compare=False)


def freed_by_label(blocker: Blocker, namespace: str) -> Blocker:
    why = f"{blocker.why}; with the drain label, podsteward would start a replacement first"
    return replace(blocker, why=why, remedy=labelling(namespace, traffic.OPT_IN))


def why_stuck(state: State, replica: Replica) -> Obstacle:
    """Say why a pod's eviction is refused, now that nothing more can happen."""
    facts, pod = state.facts, replica.facts.pod
    kubectl = ("kubectl", "-n", pod.namespace)
    first, *others = (facts.budgets[number] for number in replica.facts.budgets)
    if others:
        names = [each.name for each in (first, *others)]
        remedy = shlex.join((*kubectl, "edit", *(f"pdb/{name}" for name in names)))
        why = f"the budgets {' and '.join(names)} each select it, and the API server takes only one"
        return Obstacle("SeveralBudgets", why, remedy)
    number = replica.facts.budgets[0]
    covered, at_first = state.covered[number], facts.covered[number]
    if can_count(first, covered):
        for group in state.short_under(number):
            return _without_a_node(state, group, f"the budget {first.name} waits for a replacement")
        unready = [e.pod for e in facts.under(number) if e.pod.active and not e.pod.ready]
        if unready and replica.ready:
            why = (
                f"the budget {first.name} has nothing to spare while {unready[0].name} is not Ready"
            )
            return Obstacle(
                "NotReady", why, shlex.join((*kubectl, "describe", f"pod/{unready[0].name}"))
            )
        if unready:
            patch = json.dumps(
                {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}, separators=(",", ":")
            )
            remedy = shlex.join(
                (*kubectl, "patch", f"pdb/{first.name}", "--type=merge", "-p", patch)
            )
            return Obstacle(
                "NotReady", f"it is not Ready, and the budget {first.name} keeps it", remedy
            )
    return Obstacle("Budget", why_closed(first, at_first), opening(first, at_first))


def without_a_node(state: State, group: Group) -> Iterator[Obstacle]:
    if group.unplaced:
        yield _without_a_node(state, group, "its replacement stays Pending")


def _without_a_node(state: State, group: Group, lead: str) -> Obstacle:
    facts = group.unplaced[0].facts
    name, more = facts.owner.name, "add a node like this one first, and pass --surge 1"
    if facts.pinned:
        return Obstacle(
            "NoRoom", f"{lead}, as its template names a node", "take nodeName out of it"
        )
    if facts.reaches != -1 and state.placer.choose(facts.member) is not None:
        eligibility = state.facts.rules.eligibility
        is_local = (facts.reaches & eligibility.every).bit_count() == 1
        remedy = "move its data off the node, or bring the node back" if is_local else more
        return Obstacle("NoZone", f"{lead}, as no node with room can mount its volume", remedy)
    return Obstacle("NoRoom", f"{lead}, as no node has room for a pod of {name.name}", more)
