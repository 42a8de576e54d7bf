"""How `uninstall` leaves a pod: with its drain finished or cancelled, and its gate open."""

from datetime import datetime

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.rules import mark as marks
from podsteward.features.drain.rules import release, replacement
from podsteward.features.drain.rules.callers import RETRY_MARGIN
from podsteward.features.drain.rules.gate import opening
from podsteward.features.drain.rules.plan import managed, plan_drain
from podsteward.features.drain.rules.steps import Annotate, Plan
from podsteward.features.drain.settings import DrainSettings

FINISH, CANCEL, OPEN = "finish the drain of", "cancel the drain of", "open the readiness gate of"


def cleanup_task(pod: Pod, *, leader_stays: bool) -> str | None:
    """Return what is left to do for a pod.

    A leader that stays keeps its gates itself.
    """
    if not (pod.active and managed(pod)):
        return None
    mark, closed = marks.mark_of(pod), traffic.closed_by_us(pod)
    # An owner or an evictor will ask again. A person's delete was answered "under way".
    begun = closed and not replacement.awaited(pod)
    if mark and (
        begun or not (mark.by_owner or mark.verb == "evict") or not release.can_return(pod)
    ):
        return FINISH
    if marks.labelled(pod) or marks.Mark.read(pod, keys.MARK):
        return CANCEL
    unset = traffic.has_gate(pod) and pod.condition(traffic.GATE) is None
    return OPEN if unset or (closed and not leader_stays) else None


def plan_cleanup(
    pod: Pod, task: str, settings: DrainSettings, *, overdue: bool, now: datetime
) -> Plan:
    if task == OPEN:
        return Plan(opening(pod, now))
    if task == FINISH and (mark := marks.mark_of(pod)):
        moment = max(now, mark.deadline + RETRY_MARGIN) if overdue else now
        return plan_drain(pod, replace(settings, hand_off_seconds=0), now=moment)
    return Plan(Annotate(marks.unmarking(pod)))
