"""How `uninstall` leaves a pod: with its drain finished or cancelled, and its gate open."""

from datetime import datetime

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.features.drain.rules.budget.autoscalers import is_vouched_for, vouching
from podsteward.features.drain.rules.plan.drain import Facts, managed, plan_drain
from podsteward.features.drain.rules.plan.gate import opening
from podsteward.features.drain.rules.plan.steps import Annotate, Plan
from podsteward.features.drain.rules.pod import mark as marks
from podsteward.features.drain.rules.pod import release
from podsteward.features.drain.rules.pod.records import awaited, labelled, mark_of, records_of
from podsteward.features.drain.rules.pod.retries import RETRY_MARGIN
from podsteward.features.drain.settings import DrainSettings

FINISH, CANCEL, OPEN = "finish the drain of", "cancel the drain of", "open the readiness gate of"
UNVOUCH = "take safe-to-evict off"


def cleanup_task(pod: Pod, *, leader_stays: bool) -> str | None:
    """Return what is left to do for a pod.

    A leader that stays keeps its gates itself.
    """
    if pod.active and is_vouched_for(pod) and not leader_stays:
        return UNVOUCH
    if not (pod.active and managed(pod)):
        return None
    mark, closed = mark_of(pod), traffic.closed_by_us(pod)
    # An owner or an evictor will ask again. A person's delete was answered "under way".
    begun = closed and not awaited(pod)
    promised = (
        mark and not mark.tentative and (begun or not (mark.by_owner or mark.verb == "evict"))
    )
    if promised or (mark and not release.can_return(pod)):
        return FINISH
    if labelled(pod) or records_of(pod).mark or records_of(pod).turn:
        return CANCEL
    unset = traffic.has_gate(pod) and pod.condition(traffic.GATE) is None
    return OPEN if unset or (closed and not leader_stays) else None


def plan_cleanup(
    pod: Pod, task: str, settings: DrainSettings, *, overdue: bool, now: datetime
) -> Plan:
    if task == UNVOUCH:
        return Plan(Annotate(vouching(pod, vouched=False)))
    if task == OPEN:
        return Plan(opening(pod, now))
    if task == FINISH and (mark := mark_of(pod)):
        moment = max(now, mark.deadline + RETRY_MARGIN) if overdue else now
        return plan_drain(pod, replace(settings, hand_off_seconds=0), Facts(), now=moment)
    return Plan(Annotate(marks.unmarking(pod)))
