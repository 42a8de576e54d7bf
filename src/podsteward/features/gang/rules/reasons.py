"""Says why a gang waits in line, and who has the room."""

from collections import Counter
from collections.abc import Collection

from podsteward.core.quantity import spell_amount
from podsteward.core.text import some_of
from podsteward.features.gang import keys
from podsteward.features.gang.rules.fit import Plan, Shortage, fit
from podsteward.features.gang.rules.ledger import Holding, Ledger, Need
from podsteward.features.gang.rules.min_member import Wait
from podsteward.features.gang.rules.naming import gang_name
from podsteward.features.gang.rules.shortage import Fragmented, TooLittle, needs_text

WAITING_FOR_TURN = Wait("WaitingForTurn", "fits, and waits until the gang before it is placed")
# With these reasons a gang needs only patience.
IN_LINE = ("NotEnoughResources", "QueueFull", "KeptForAnother", WAITING_FOR_TURN.reason)
MALFORMED = (ValueError, ArithmeticError)  # A quantity or a time that is out of all range.


def malformed(error: Exception) -> Wait:
    places = f"spec.minResources, the members' resources and the annotation {keys.ADMISSION}"
    return Wait("Malformed", f"{error}; check {places}", needs_a_person=True)


def why_waiting(ledger: Ledger, waiter: Need) -> Wait:
    found, usage = ledger.fit_now(waiter), waiter.demand.usage
    if isinstance(found, Plan):
        if full := ledger.limits.queue_shortage(waiter.queue, usage):
            lacking = ledger.limits.over_capability(waiter.queue, usage)
            own = [h for h in ledger.in_the_way(waiter, lacking) if h.gang.queue == waiter.queue]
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
        if len(absent) == len(short.numbers):  # Device claims, or nodes to come, may supply it.
            return Wait("NotEnoughResources", f"{message}; no node open to it offers that", True)
    if not all(member.certain for member in waiter.demand.members):
        return Wait("NotEnoughResources", f"{message}, by its template before admission")
    return Wait("NeverFits", f"can never fit: {message}", needs_a_person=True)


def _guaranteed(ledger: Ledger, waiter: Need) -> Wait | None:
    room, usage = ledger.room, waiter.demand.usage
    kept = [
        f"{spell_amount(name, number)} {name} to Queue {queue}"
        for queue, each in ledger.limits.guaranteed_to_others(waiter.queue).items()
        for name, number in each.items()
        if usage[name]
    ]
    terms = (each for queue, each in ledger.limits.terms.items() if queue != waiter.queue)
    for name, number in sum((Counter(t.guarantee) for t in terms), Counter[str]()).items():
        whole = room.empty.free(name)
        if whole >= usage[name] > max(whole - number, 0) and name not in room.uncounted:
            need = needs_text(name, usage[name], whole - number, "not guaranteed to other queues")
            return Wait("NeverFits", f"can never fit: {need}", needs_a_person=True)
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
