"""The restart budget of one workload."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.core.workload import int_or_percent
from podsteward.features.liveness import keys
from podsteward.features.liveness.declarations import RESTARTS, SPARED
from podsteward.features.liveness.rules.replacement import is_shared_outage
from podsteward.features.liveness.rules.restart import (
    RestartGrant,
    RestartRequest,
    failure_of,
    limit_fault,
)
from podsteward.features.liveness.settings import LivenessSettings

WITHDRAWAL = f"{traffic.WITHDRAW_PREFIX}liveness"
_LONGEST_SECONDS = 365 * 86400  # A grace period can be any int64, and a time cannot.


@dataclass(slots=True)
class Ledger:
    """Ledger is one pod's requests and grants, by container name."""

    pod: Pod
    requests: dict[str, RestartRequest]
    grants: dict[str, RestartGrant]
    changes: dict[str, str | None] = field(default_factory=dict)  # Annotations to write.
    notices: list[Notice] = field(default_factory=list)
    lacks_slot: bool = False  # A failed container waits for nothing but the budget.
    disrupts: bool = False  # A new grant would take a healthy pod out.


@dataclass(frozen=True, slots=True)
class BudgetPlan:
    ledgers: list[Ledger]
    restarting: int
    deferred: int
    wake_at: datetime | None


def involved(pod: Pod) -> bool:
    prefixes = (keys.REQUEST_PREFIX, keys.GRANT_PREFIX, WITHDRAWAL)
    return pod.active and any(key.startswith(prefixes) for key in pod.annotations)


def outcomes(old: Pod, new: Pod) -> list[str]:
    """Say what became of the restart requests from one version of a pod to the next."""
    after, found = RestartRequest.read_all(new, keys.REQUEST_PREFIX), []
    for name, request in RestartRequest.read_all(old, keys.REQUEST_PREFIX).items():
        if name not in after or after[name].container_id != request.container_id:
            stopped = request.stopping_until or new.running_id(name) != request.container_id
            found += [RESTARTS] if stopped else [] if request.ordered else [SPARED]
    return found


def slot_time(request: RestartRequest, settings: LivenessSettings) -> timedelta:
    return timedelta(seconds=min(max(request.seconds, 0), _LONGEST_SECONDS) + settings.slot_seconds)


def limit(pods: Sequence[Pod], settings: LivenessSettings, *, replicas: int) -> int:
    """Return how many containers may restart at once.

    During a rollout pods may disagree; the smallest wins. It is never 0, or nothing would heal.
    """
    default = int_or_percent(settings.max_restarting, of=replicas) or 0
    asked = (
        int_or_percent(pod.annotations.get(keys.MAX_RESTARTING, ""), of=replicas) for pod in pods
    )
    return max(1, min((default if each is None else each for each in asked), default=default))


def plan_budget(
    pods: Sequence[Pod],
    settings: LivenessSettings,
    *,
    replicas: int,
    drain_seconds: int,
    obstacle: Callable[[Pod], str | None],
    refusals: Mapping[str, str],
    now: datetime,
) -> BudgetPlan:
    """Plan one workload's grants.

    `pods` are the involved ones. `obstacle` says why a pod may not restart now, if it may not.
    `refusals` say, by UID, why a pod could not be evicted now, which holds back a restart on request.

    Readiness plays no part: in a shared outage every replica is unready.
    """
    ledgers = [_open_ledger(pod, now) for pod in pods]
    _free_spent_slots(ledgers, replicas, now)
    slots = [until for ledger in ledgers for until in _slots(ledger, now).values()]
    allowed, deferred = limit(pods, settings, replicas=replicas), 0
    notes: dict[str, str] = {}
    line = sorted(
        ((ledger, name) for ledger in ledgers for name in _waiting(ledger, now)),
        key=lambda each: (each[0].requests[each[1]].since, each[0].pod.name, each[1]),
    )
    for ledger, name in line:
        ordered = ledger.requests[name].ordered
        cause = obstacle(ledger.pod) or (ordered and refusals.get(ledger.pod.uid)) or None
        if cause is None and len(slots) < allowed:
            slots.append(_grant(ledger, name, settings, drain_seconds, now))
            ledger.disrupts |= ordered and ledger.pod.ready
            continue
        deferred += 1
        if not ordered:
            ledger.lacks_slot = cause is None
            cause = cause or f"its workload may restart only {allowed} at a time"
            notes[ledger.pod.uid] = (
                f"A container failed its liveness probe, and its restart waits because {cause}"
            )
        elif cause:  # Of a wait for a slot, the command tells whoever ordered it.
            notes[ledger.pod.uid] = f"A restart on request waits because {cause}"
    for ledger in ledgers:
        if note := notes.get(ledger.pod.uid):
            ledger.notices.append(Notice("RestartDeferred", note, warning=True))
        _keep_withdrawal(ledger)
    return BudgetPlan(ledgers, len(slots), deferred, min(slots, default=None))


def _open_ledger(pod: Pod, now: datetime) -> Ledger:
    """Read a pod's records, and take back the grants that have run out."""
    ledger = Ledger(
        pod,
        RestartRequest.read_all(pod, keys.REQUEST_PREFIX),
        RestartGrant.read_all(pod, keys.GRANT_PREFIX),
    )
    if fault := limit_fault(pod):
        ledger.notices.append(Notice("BadMaxRestarting", fault, warning=True))
    for name, grant in list(ledger.grants.items()):
        request = ledger.requests.get(name)
        if request and now < grant.expires:
            continue
        del ledger.grants[name]
        ledger.changes[keys.GRANT_PREFIX + name] = None
        if request and request.container_id == grant.container_id == pod.running_id(name):
            # It had its turn and did not use it. Left at the front, it would take every turn.
            ledger.requests[name] = replace(request, since=now)
            ledger.changes[keys.REQUEST_PREFIX + name] = ledger.requests[name].encode()
    return ledger


def _free_spent_slots(ledgers: Sequence[Ledger], replicas: int, now: datetime) -> None:
    """Take back the slot of each container that has been restarted and has failed again.

    That slot is kept only to slow an outage down, so it is kept only while others fail too.
    """
    failing = sum(failure_of(each.pod) is not None for each in ledgers)
    waiting = {
        each.pod.uid
        for each in ledgers
        if any(not each.requests[name].ordered for name in _waiting(each, now))
    }
    for ledger in () if is_shared_outage(failing, replicas) else ledgers:
        for name, grant in list(ledger.grants.items()) if waiting <= {ledger.pod.uid} else ():
            again = ledger.requests[name].container_id
            if grant.container_id != again == ledger.pod.running_id(name):
                del ledger.grants[name]
                ledger.changes[keys.GRANT_PREFIX + name] = None


def _slots(ledger: Ledger, now: datetime) -> dict[str, datetime]:
    """Return the containers that hold a slot, and until when. A restart made alone counts too."""
    alone = {
        name: request.stopping_until
        for name, request in ledger.requests.items()
        if request.stopping_until and request.stopping(now)
    }
    return alone | {name: grant.expires for name, grant in ledger.grants.items()}


def _waiting(ledger: Ledger, now: datetime) -> list[str]:
    holding = _slots(ledger, now)
    return [
        name
        for name, request in ledger.requests.items()
        if name not in holding and request.container_id == ledger.pod.running_id(name)
    ]


def _grant(
    ledger: Ledger, name: str, settings: LivenessSettings, drain_seconds: int, now: datetime
) -> datetime:
    request, drain_until = ledger.requests[name], None
    if drain_seconds and traffic.can_withdraw(ledger.pod):
        drain_until = now + timedelta(seconds=drain_seconds)
    expires = (drain_until or now) + slot_time(request, settings)
    ledger.grants[name] = RestartGrant(ledger.pod.uid, request.container_id, expires, drain_until)
    ledger.changes[keys.GRANT_PREFIX + name] = ledger.grants[name].encode()
    return expires


def _keep_withdrawal(ledger: Ledger) -> None:
    """Keep the pod's claim to be out of traffic in step with its grants.

    A pod stays out of traffic until the container is gone. Then its readiness rules again.
    """
    pod = ledger.pod
    ends = [
        grant.expires
        for name, grant in ledger.grants.items()
        if grant.drain_until and grant.container_id == pod.running_id(name)
    ]
    claim = traffic.Claim(pod.uid, max(ends)).encode() if ends else None
    if claim != pod.annotations.get(WITHDRAWAL):
        ledger.changes[WITHDRAWAL] = claim
