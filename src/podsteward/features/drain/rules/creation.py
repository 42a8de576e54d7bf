"""What drain does to a new pod."""

from podsteward.core import traffic
from podsteward.core.patch import Append, Edit, RemoveItem, SetKey
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.features.drain import keys
from podsteward.features.drain.rules.mark import has_drain_cost, labelled, opted_in
from podsteward.features.drain.rules.progress import timing
from podsteward.features.drain.settings import DrainSettings

_GATES = "/spec/readinessGates"
_BOOKKEEPING = (*keys.RECORDS, traffic.WITHDRAW_PREFIX, traffic.HOLD_PREFIX)


def left_to_kusionstack(pod: Pod, *, kusionstack_runs: bool) -> bool:
    return kusionstack_runs and pod.labels.get(keys.KUSIONSTACK_OPT_IN) == "true"


def has_copied_gate(pod: Pod) -> bool:
    """Return whether the pod has our gate and no opt-in, and no owner's template has asked for the
    gate.
    """
    if not pod.spec.readiness_gates or not traffic.has_gate(pod) or opted_in(pod):
        return False
    return pod.controller is None or (isinstance(pod, Draft) and pod.metadata.is_copy)


def admit_creation(
    pod: Pod, settings: DrainSettings, *, kusionstack_runs: bool, leader_alive: bool = True
) -> Verdict:
    if has_copied_gate(pod):
        gates = enumerate(pod.spec.readiness_gates)
        removals = (RemoveItem(_GATES, n) for n, g in gates if g.condition_type == traffic.GATE)
        change = f"drop the readiness gate {traffic.GATE}, as the pod has not opted in"
        return Allow("CopiedGate", (*removals, *_without_bookkeeping(pod)), change)
    if not opted_in(pod) or left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs):
        return PASS
    times = timing(pod, settings)
    if times.faults:
        return Deny("BadDrainAnnotation", "; ".join(times.faults))
    warnings = []
    if times.seconds > times.deadline_seconds:
        warnings.append(
            f"{keys.SECONDS}: the deadline of {times.deadline_seconds} s comes first; "
            f"raise {keys.DEADLINE_SECONDS}"
        )
    edits = _without_bookkeeping(pod)
    if labelled(pod):
        edits += [SetKey("labels", key, None) for key in keys.DELETION_LABELS]
        warnings.append("metadata.labels: a new pod cannot be marked to-delete; drop that label")
    change = "drop a copied drain mark" if edits else ""
    if not leader_alive:
        outcome = (
            "the readiness gate that this pod lists keeps it unready until one runs"
            if traffic.has_gate(pod)
            else "this pod gets no readiness gate; it will be drained through its endpoints alone"
        )
        warnings.append(f"no podsteward controller is alive, so {outcome}")
        return Allow("NoLeader", tuple(edits), change, tuple(warnings))
    if not traffic.has_gate(pod):
        gate = {"conditionType": traffic.GATE}
        edits.append(Append(_GATES, gate, to_empty=not pod.spec.readiness_gates))
        change = f"add the readiness gate {traffic.GATE}"
    return Allow("Gated", tuple(edits), change, tuple(warnings))


def _without_bookkeeping(pod: Pod) -> list[Edit]:
    """Return the edits that drop another pod's mark and claims.

    A mark in a template would have every replacement deleted in its turn.
    """
    names = [key for key in pod.annotations if key.startswith(_BOOKKEEPING)]
    names += [keys.DELETION_COST] if has_drain_cost(pod) else []
    return [SetKey("annotations", key, None) for key in names]
