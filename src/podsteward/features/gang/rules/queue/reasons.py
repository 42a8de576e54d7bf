"""Says why a gang waits in line, and who has the room."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime

from podsteward.core.objects import timestamp
from podsteward.core.pod import Pod
from podsteward.core.quantity import spell_amount
from podsteward.core.text import some_of
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import WAITING_FOR_TURN, Wait
from podsteward.features.gang.rules.group.gang import Gang, gang_name
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger, Need
from podsteward.scheduling.affinity import claim_names
from podsteward.scheduling.demand import members_of, shapes_of
from podsteward.scheduling.fit import Plan, Shortage, fit
from podsteward.scheduling.shortage import Fragmented, TooLittle, needs_text

_NEVER = "can never fit: "
MALFORMED = (ValueError, ArithmeticError)  # A quantity or a time that is out of all range.


def malformed(error: Exception) -> Wait:
    places = f"spec.minResources, the members' resources and the annotation {keys.ADMISSION}"
    return Wait("Malformed", f"{error}; check {places}", needs_a_person=True)


def why_waiting(ledger: Ledger, waiter: Need, *, ask_at: datetime | None = None) -> Wait:
    """`ask_at` is when nodes are asked for again, after that has been in vain."""
    wait = _why(ledger, waiter)
    notes = [wait.message, *waiter.gang.cautions]
    if wait.needs_a_person and not ledger.snapshot.autoscaling.ways:
        notes.append("no node autoscaler was found, or gang.scaleUp is off")
    elif wait.needs_a_person:  # With more nodes it would fit.
        wait = Wait("NotEnoughResources", "", needs_a_person=ask_at is not None)
        notes[0] = notes[0].removeprefix(_NEVER)
    if ask_at and wait.reason == "NotEnoughResources":
        notes.append(
            f"the nodes that it asked for did not come, and it asks again at {timestamp(ask_at)}"
        )
    return Wait(wait.reason, "; ".join(notes), wait.needs_a_person)


def claims_obstacle(ledger: Ledger, gang: Gang, pods: Sequence[Pod]) -> Wait | None:
    """Say why the claims of these members could be met on no node now."""
    if not (gang.needs or ledger.snapshot.selector_failures):
        return None
    snapshot, exclusive = ledger.snapshot, Counter[str]()
    for needs in filter(None, (gang.needs.get(pod.uid) for pod in pods if not pod.spec.node_name)):
        if needs.obstacle:
            return Wait(
                "ClaimNotReady", needs.obstacle, needs.obstacle.endswith(("create it", "driver"))
            )
        exclusive.update(needs.exclusive)
    if exclusive:
        namespace = gang.group.namespace
        coming = (
            h.gang
            for h in ledger.holdings
            if h.gang.group.namespace == namespace and h.gang is not gang
        )
        others = (
            *snapshot.surroundings.pods_in(namespace),
            *(p for each in coming for p in each.core),
        )
        exclusive.update(
            name for pod in others for name in claim_names(pod.spec) if name in exclusive
        )
        for name in (each for each, users in exclusive.items() if users > 1):
            why = f"PersistentVolumeClaim {name} is ReadWriteOncePod, and another pod has it"
            return Wait("ClaimNotReady", why)
    eligibility = ledger.room.eligibility
    for node, failures in snapshot.selector_failures.items() if ledger.checks_nodes(gang) else ():
        for shape in shapes_of(members_of(pods)) if node in eligibility.numbers else ():
            if eligibility.of(shape.placement) >> eligibility.numbers[node] & 1:
                for failure in filter(None, (failures.get(name) for name, _ in shape.requests)):
                    return Wait(
                        "BadSelector",
                        f"{failure}; mend it, as with has() before an attribute",
                        True,
                    )
    return None


def _why(ledger: Ledger, waiter: Need) -> Wait:
    found, usage = ledger.fit_now(waiter), waiter.demand.usage
    if isinstance(found, Plan):
        if full := ledger.limits.queue_shortage(waiter.queue, usage):
            lacking = ledger.limits.over_capability(waiter.queue, usage)
            line, full_ones = ledger.limits.tree.line, set(lacking.values())
            own = [
                h for h in ledger.in_the_way(waiter, lacking) if full_ones & {*line(h.gang.queue)}
            ]
            return Wait(full.reason, full.message + _holders(own, waiter, lacking))
        return WAITING_FOR_TURN
    alone = ledger.fit_alone(waiter)
    if not isinstance(alone, Plan) and (never := _never(alone, waiter)):
        return never
    if guaranteed := _guaranteed(ledger, waiter):
        return guaranteed
    holdings = ledger.in_the_way(waiter, found.resources)
    holders = _holders(holdings, waiter, found.resources)
    if not holders and isinstance(found, TooLittle) and found.resources:
        holders = "; pods outside gangs hold the rest"
    return Wait("NotEnoughResources", found.describe("free") + holders)


def _never(short: Shortage, waiter: Need) -> Wait | None:
    """Say that the gang is too large for the empty cluster, unless that rests on what we cannot know."""
    if isinstance(short, Fragmented) and not short.proven:
        return None
    message = short.describe("in the whole cluster")
    if isinstance(short, TooLittle) and short.numbers:
        absent = [name for name, (_, there) in short.numbers.items() if "/" in name and not there]
        if len(absent) == len(short.numbers):  # Nodes to come may supply it.
            return Wait("NotEnoughResources", f"{message}; no node open to it offers that", True)
    if not all(member.certain for member in waiter.demand.members):
        return Wait("NotEnoughResources", f"{message}, by its template before admission")
    return Wait("NeverFits", f"{_NEVER}{message}", needs_a_person=True)


def _guaranteed(ledger: Ledger, waiter: Need) -> Wait | None:
    room, usage = ledger.room, waiter.demand.usage
    kept = [
        f"{spell_amount(name, number)} {name} to Queue {queue}"
        for queue, each in ledger.limits.guaranteed_to_others(waiter.queue).items()
        for name, number in each.items()
        if usage[name]
    ]
    idle = ledger.open_to(waiter.queue, usage, room.empty, ledger.limits.allocated)
    for name, number in idle.owed.items():
        whole = idle.pool.free(name)
        if whole >= usage[name] > max(whole - number, 0):
            need = needs_text(name, usage[name], whole - number, "not guaranteed to other queues")
            return Wait("NeverFits", f"{_NEVER}{need}", needs_a_person=True)
    if kept and isinstance(fit(waiter.demand, room.free, ledger.neighbours, room.promised), Plan):
        return Wait("KeptForAnother", f"fits, but the room is guaranteed: {some_of(kept, 3)}")
    return None


def _holders(holdings: list[Holding], waiter: Need, resources: Collection[str]) -> str:
    """Name the gangs that have the most first."""
    ordered = sorted(holdings, key=lambda each: [-each.usage[name] for name in resources])
    held = [each for each in ordered if each.gang.on_nodes and not each.unused]
    reserved = [each for each in ordered if each.unused or not each.gang.on_nodes]
    return "".join(
        f"; {verb} by {some_of([gang_name(each.gang, seen_from=waiter.gang) for each in some], 3)}"
        for verb, some in (("held", held), ("reserved", reserved))
        if some
    )
