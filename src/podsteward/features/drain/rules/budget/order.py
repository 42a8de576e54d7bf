"""Who is stopped first, where some pods ask to be last.

The webhook asks the pods when a delete or an eviction comes, and these rules take the answers. An
owner's choice is only ever put off, so without us it goes on in its own order.
"""

from collections.abc import Collection, Container, Iterable
from datetime import datetime, timedelta

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.rules.budget.cap import is_in_range
from podsteward.features.drain.rules.pod.mark import CHEAPER, own_deletion_cost
from podsteward.features.drain.rules.pod.records import Turn, labelled, records_of
from podsteward.workloads.availability import is_available
from podsteward.workloads.kinds import (
    REPLICA_SET,
    STATEFUL_SET,
    is_outdated,
    ordinal_of,
    revision_of,
)

# A ReplicaSet acts on a new cost within this. If it still wants a busy pod then, that has to go too.
_CHOICE_LASTS = timedelta(seconds=5)
_RENEW_AFTER = timedelta(seconds=4)
# A renewal, and the 10 s between cluster-autoscaler's tries.
_EVICTION_WAITS = timedelta(seconds=16)
TURN_LASTS = timedelta(seconds=30)  # Then the controller removes the record.
PARTITION = '{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}'


def is_chosen(pod: Pod, *, now: datetime) -> bool:
    """Return whether we have just steered the pod's ReplicaSet to it."""
    turn = records_of(pod).turn
    return bool(turn and turn.spares and now < turn.at + _CHOICE_LASTS)


def may_stand_in(pod: Pod) -> bool:
    """Return whether we may move this pod in its ReplicaSet's order. A user's own cost comes first."""
    return pod.active and not labelled(pod) and own_deletion_cost(pod) is None


def stand_ins(owner: Workload, pods: Collection[Pod], last: Container[str]) -> list[Pod]:
    """Return the pods that a ReplicaSet should delete before any whose UID is in `last`.

    Several reviews of one scale-down run at once, and this order makes them all choose alike.
    """
    surplus = sum(pod.active and not labelled(pod) for pod in pods) - REPLICA_SET.size(owner)
    idle = [pod for pod in pods if may_stand_in(pod) and pod.uid not in last]
    idle.sort(key=lambda pod: (pod.ready, not _is_cheaper(pod), -pod.created.timestamp(), pod.name))
    return idle[: max(0, surplus)]


def choosing(pod: Pod, spared: Pod, *, now: datetime) -> Json | None:
    """Return the patch that makes a pod its ReplicaSet's next choice, unless it is that already."""
    if _is_cheaper(pod):
        return None
    notes = {
        keys.TURN: Turn(pod.uid, now, spares=spared.name).encode(),
        keys.DELETION_COST: CHEAPER,
    }
    return {"metadata": pod.preconditions | {"annotations": notes}}


def _is_cheaper(pod: Pod) -> bool:
    return bool((turn := records_of(pod).turn) and turn.spares)


def why_in_stock_order(owner: Workload, *, contested: bool) -> str:
    """Say why no member of this StatefulSet may be replaced out of turn. Empty if one may."""
    if owner.spec.update_strategy.rolling_update.partition is None:
        return (
            "a member that is deleted out of turn would come back at the old revision; to mend that: "
            f"kubectl -n {owner.namespace} patch statefulset {owner.name} -p '{PARTITION}'"
        )
    if contested:
        return (
            "another webhook judges the StatefulSet's deletes, and could not judge ours as its own"
        )
    return ""


def outdated_members(owner: Workload, others: Iterable[Pod]) -> list[Pod]:
    """Return the members that an update has yet to replace: the unready, then from the top down."""
    found = [
        pod
        for pod in others
        if pod.active
        and is_outdated(pod, owner)
        and ordinal_of(pod, owner) < STATEFUL_SET.size(owner)
    ]
    return sorted(found, key=lambda pod: (pod.ready, -ordinal_of(pod, owner)))


def has_yet_to_record(owner: Workload, pod: Pod) -> bool:
    """Return whether this may be an update's first delete, which comes before its status is written."""
    is_behind = owner.status.observed_generation < owner.metadata.generation
    rolls = owner.spec.update_strategy.type == "RollingUpdate" and not owner.terminating
    return is_behind and rolls and is_in_range(pod, owner)


def other_members(pod: Pod, members: Iterable[Pod]) -> list[Pod]:
    return [each for each in members if each.controller == pod.controller and each.uid != pod.uid]


def awaits_a_member(
    pod: Pod, owner: Workload, members: Iterable[Pod], *, led: bool, now: datetime
) -> bool:
    """Return whether an update must wait, as a member that it may have replaced is not available.

    A `Parallel` StatefulSet waits only for higher ordinals, and we replace lower ones out of turn.
    Unless a controller has `led`, a member that drains will not go, and is not waited for.
    """
    first = owner.spec.update_strategy.rolling_update.partition or 0
    size, revision = STATEFUL_SET.size(owner), owner.status.update_revision
    others = [e for e in other_members(pod, members) if first <= ordinal_of(e, owner) < size]
    is_out = len(others) < size - first - 1 or any(
        each.terminating
        or (led and labelled(each))
        or (revision_of(each) == revision and not is_available(each, owner, now=now))
        for each in others
    )
    return is_out and pod.ready and bool(outdated_members(owner, [pod]))


def sparing(pod: Pod, owner: Workload, members: Iterable[Pod], *, now: datetime) -> Json | None:
    """Return the patch that keeps a leader waiting for its follower, even if podsteward dies.

    It notes what the StatefulSet's status shows while no member is out, for `hooks.leader_guard`
    to compare. An `OrderedReady` StatefulSet needs none, as it waits for every member by itself.
    """
    if owner.spec.pod_management_policy != "Parallel":
        return None
    staying = [each for each in members if each.controller == pod.controller and each.active]
    revisions = [revision_of(each) for each in staying]
    updated = revisions.count(owner.status.update_revision)
    counted = revisions.count(owner.status.current_revision) + updated
    ready = sum(each.ready for each in staying)
    labels = {keys.SPARED: f"{owner.metadata.generation}.{counted}.{updated}.{ready}"}
    notes = {keys.TURN: Turn(pod.uid, now, last=True).encode()}
    return {"metadata": pod.preconditions | {"labels": labels, "annotations": notes}}


def waiting_turn(pod: Pod, *, last: bool, now: datetime) -> Turn:
    """Return the record that this pod's eviction waits. It is the stored one, if that will do."""
    known = records_of(pod).turn
    if not (known and known.since and now < known.at + _EVICTION_WAITS):
        return Turn(pod.uid, now, now, last)
    is_fresh = known.last == last and now < known.at + _RENEW_AFTER
    return known if is_fresh else Turn(pod.uid, now, known.since, last)


def evicted_first(siblings: Iterable[Pod], *, now: datetime) -> list[Pod]:
    """Return the siblings whose evictions wait for a slot, and that do not ask to be last."""
    return [
        pod
        for pod in siblings
        if pod.active and not labelled(pod) and (turn := records_of(pod).turn)
        if turn.since and not turn.last and now < turn.at + _EVICTION_WAITS
    ]
