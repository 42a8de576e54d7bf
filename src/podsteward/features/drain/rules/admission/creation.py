"""What drain does to a new pod."""

from podsteward.core import traffic
from podsteward.core.patch import Append, Edit, RemoveItem, SetKey
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.core.traffic import opted_in
from podsteward.core.verdict import PASS, Allow, Deny, Verdict
from podsteward.features.drain import keys
from podsteward.features.drain.rules.pod.mark import has_drain_cost
from podsteward.features.drain.rules.pod.records import labelled
from podsteward.features.drain.rules.pod.sleep import adding_sleep, follows_kusionstack
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.workloads.kinds import kind_of

_GATES = "/spec/readinessGates"
_BOOKKEEPING = (*keys.RECORDS, traffic.WITHDRAW_PREFIX, traffic.HOLD_PREFIX)


def left_to_kusionstack(pod: Pod, *, kusionstack_runs: bool) -> bool:
    return kusionstack_runs and follows_kusionstack(pod)


def has_copied_gate(pod: Pod) -> bool:
    """Return whether the pod has our gate and no opt-in, and no owner's template has asked for the
    gate.
    """
    if not pod.spec.readiness_gates or not traffic.has_gate(pod) or opted_in(pod):
        return False
    return pod.controller is None or (isinstance(pod, Draft) and pod.metadata.is_copy)


def is_of_a_job(pod: Pod) -> bool:
    return (kind := kind_of(pod.controller)) is not None and kind.ends


def admit_creation(
    written: Draft,
    pod: Draft,
    settings: DrainSettings,
    *,
    kusionstack_runs: bool,
    leader_alive: bool,
) -> Verdict:
    """Give a new pod its way out: a preStop sleep if that serves it, and else the readiness gate.

    `pod` is the `written` one with what it inherits from its namespace.
    """
    if has_copied_gate(pod):
        gates = enumerate(pod.spec.readiness_gates)
        removals = (RemoveItem(_GATES, n) for n, g in gates if g.condition_type == traffic.GATE)
        dropped = (*removals, *_without_bookkeeping(pod), SetKey("annotations", keys.WAY, None))
        change = f"drop the readiness gate {traffic.GATE}, as the pod has not opted in"
        return Allow("CopiedGate", dropped, change)
    if not opted_in(pod) or left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs):
        return PASS
    times = timing(pod, settings)
    # A namespace's label must not stop a workload that ran before it.
    if times.faults and opted_in(written) and (own := timing(written, settings).faults):
        return Deny("BadDrainAnnotation", "; ".join(own))

    warnings = [f"{fault}. Until then the default applies" for fault in times.faults]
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

    if is_of_a_job(pod) and not (follows_kusionstack(pod) or traffic.has_gate(pod)):
        return Allow("JobPod", tuple(edits), change, tuple(warnings))
    if settings.pre_stop_sleep and (sleep := adding_sleep(pod, times)) is not None:
        if sleep:
            edits += [*sleep, SetKey("annotations", keys.WAY, "sleep")]
            change = f"add a preStop sleep of {min(times.seconds, times.deadline_seconds)} s"
        return Allow("Sleeps", tuple(edits), change, tuple(warnings))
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
        edits.append(SetKey("annotations", keys.WAY, "gate"))
        change = f"add the readiness gate {traffic.GATE}"
    return Allow("Gated", tuple(edits), change, tuple(warnings))


def _without_bookkeeping(pod: Pod) -> list[Edit]:
    """Return the edits that drop another pod's mark and claims.

    A mark in a template would have every replacement deleted in its turn.
    """
    names = [key for key in pod.annotations if key.startswith(_BOOKKEEPING)]
    names += [keys.DELETION_COST] if has_drain_cost(pod) else []
    names += [keys.VOUCHED, keys.SAFE_TO_EVICT] if keys.VOUCHED in pod.annotations else []
    return [SetKey("annotations", key, None) for key in names]
