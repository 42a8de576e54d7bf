"""What drain does to a new pod."""

from podsteward.core import traffic
from podsteward.core.patch import Append, Edit, SetKey
from podsteward.core.pod import Pod
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.features.drain import keys
from podsteward.features.drain.rules.mark import is_pin, labelled, opted_in
from podsteward.features.drain.rules.progress import timing
from podsteward.features.drain.settings import DrainSettings

_BOOKKEEPING = (keys.MARK, traffic.WITHDRAW_PREFIX, traffic.HOLD_PREFIX)


def left_to_kusionstack(pod: Pod, *, kusionstack_runs: bool) -> bool:
    return kusionstack_runs and pod.labels.get(keys.KUSIONSTACK_OPT_IN) == "true"


def admit_creation(pod: Pod, settings: DrainSettings, *, kusionstack_runs: bool) -> Verdict:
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
    # A mark in a template would have every replacement deleted in its turn.
    edits: list[Edit] = [
        SetKey("annotations", key, None) for key in pod.annotations if key.startswith(_BOOKKEEPING)
    ]
    if is_pin(pod):
        edits.append(SetKey("annotations", keys.DELETION_COST, None))
    if labelled(pod):
        edits += [SetKey("labels", key, None) for key in keys.DELETION_LABELS]
        warnings.append("metadata.labels: a new pod cannot be marked to-delete; drop that label")
    change = "drop a copied drain mark" if edits else ""
    if not traffic.has_gate(pod):
        gate = {"conditionType": traffic.GATE}
        edits.append(Append("/spec/readinessGates", gate, to_empty=not pod.spec.readiness_gates))
        change = f"add the readiness gate {traffic.GATE}"
    return Allow("Gated", tuple(edits), change, tuple(warnings))
