"""How `uninstall` leaves a pod: with its drain finished or cancelled, and its gate open."""

from datetime import datetime

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.features.drain.rules import mark as marks
from podsteward.features.drain.rules.plan import (
    Annotate,
    Plan,
    SetGate,
    gate_patch,
    managed,
    plan_drain,
)
from podsteward.features.drain.settings import DrainSettings

FINISH, CANCEL, OPEN = "finish the drain of", "cancel the drain of", "open the readiness gate of"


def cleanup_task(pod: Pod, *, leader_stays: bool) -> str | None:
    """Return what is left to do for a pod.

    A leader that stays keeps its gates itself.
    """
    if not (pod.active and managed(pod) and traffic.has_gate(pod)):
        return None
    mark, closed = marks.mark_of(pod), traffic.closed_by_us(pod)
    # An owner or an evictor will ask again. A person's delete was answered "under way".
    if mark and (closed or not (mark.by_owner or mark.verb == "evict")):
        return FINISH
    if marks.labelled(pod):
        return CANCEL
    return OPEN if pod.condition(traffic.GATE) is None or (closed and not leader_stays) else None


def plan_cleanup(
    pod: Pod, task: str, settings: DrainSettings, *, overdue: bool, now: datetime
) -> Plan:
    if task == OPEN:
        return Plan(SetGate(True, gate_patch(pod, traffic.SERVING, now)))
    if task == FINISH and (mark := marks.mark_of(pod)):
        moment = max(now, mark.deadline) if overdue else now
        return plan_drain(pod, replace(settings, hand_off_seconds=0), now=moment)
    return Plan(Annotate(marks.unmarking(pod)))
