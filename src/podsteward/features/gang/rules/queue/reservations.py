"""Counts what the admitted gangs hold, reserves room for their members, and gives each its turn."""

from collections import Counter
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core.objects import EPOCH
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Wait
from podsteward.features.gang.rules.group.gang import Gang, remembered
from podsteward.features.gang.rules.group.lifecycle import GroupDecision, requeue
from podsteward.features.gang.rules.group.membership import gated, is_unschedulable
from podsteward.features.gang.rules.queue.ledger import Holding, Ledger
from podsteward.features.gang.rules.queue.reasons import claims_obstacle
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.claims.devices import selections
from podsteward.scheduling.demand import Demand, members_of
from podsteward.scheduling.fit import Plan, fit
from podsteward.scheduling.nodes import NodeSet, numbers_in
from podsteward.scheduling.requests import Shape, total
from podsteward.scheduling.steering import Steering

# The scheduler places pods its own way, so gangs that could take each other's nodes go one at a
# time. A gang's turn ends when the scheduler has tried its pods, or when its owner or the scheduler
# has let this long go by. It keeps its reservation either way.
TO_CREATE, TO_SCHEDULE = timedelta(seconds=10), timedelta(seconds=60)

_NO_PODS: Counter[Shape] = Counter()


@remembered
def claim_on_room(gang: Gang) -> tuple[bool, datetime]:
    """Return the key by which gangs reserve their room.

    Pods that the scheduler has already cannot be called back, so they reserve first.
    """
    record = gang.record
    if record is None or record.phase != "Inqueue":
        return (False, EPOCH)
    return (record.released is None, record.admitted or EPOCH)


class Reservations:
    """Reservations enters the admitted gangs in the ledger, one at a time."""

    def __init__(self, ledger: Ledger, settings: GangSettings, now: datetime) -> None:
        self._ledger, self._settings, self._now = ledger, settings, now
        self._stands_in = settings.stand_in_for_volcano and not ledger.snapshot.volcano_runs
        self._only_volcano = settings.scheduler_names == (keys.VOLCANO,)
        self.placing: NodeSet = 0  # Where the gangs whose turn it is may land.

    def is_volcanos(self, gang: Gang) -> bool:
        """Return whether the gang's new pods go to the scheduler `volcano`."""
        return not self._stands_in and (self._only_volcano or keys.VOLCANO in gang.schedulers)

    def no_scheduler(self, gang: Gang) -> Wait | None:
        if self._ledger.snapshot.volcano_runs:
            return None
        if self.is_volcanos(gang):
            remedy = "set gang.standInForVolcano: true, or drop schedulerName"
        elif keys.VOLCANO in gang.schedulers and any(
            pod.spec.scheduler_name == keys.VOLCANO for pod in gang.core
        ):
            remedy = "they were created before podsteward stood in, so delete them"
        else:
            return None
        message = f"its pods ask for the scheduler volcano, and none runs; {remedy}"
        return Wait("NoScheduler", message, needs_a_person=True)

    def lands(self, demand: Demand) -> NodeSet:
        """Return the nodes on which a gang's placing may change what fits."""
        if demand.has_rules and demand.reaches_beyond_nodes:
            return self._ledger.room.eligibility.every
        return self._ledger.room.unbound.candidates(*demand.shapes)

    def charge(self, gang: Gang, decision: GroupDecision | None) -> GroupDecision | None:
        """Count what a gang holds, and reserve room for its members that are on their way."""
        ledger, stored = self._ledger, gang.record
        # Room is given back only once the stored record says so: this pass's write may be lost.
        phases = (stored.phase, decision.record.phase) if stored and decision else ()
        placing = "Inqueue" in phases
        admitted = (placing or "Running" in phases) if stored else not gang.group.completed
        rolling_back = stored is not None and stored.rolling_back and not stored.refusing
        if not (admitted or rolling_back or gang.on_nodes):
            return decision
        lost = self.no_scheduler(gang) if admitted else None
        if lost and decision and decision.record.phase == "Inqueue" and not gang.on_nodes:
            return requeue(gang, decision.record, lost.message)

        coming = uncreated = _NO_PODS
        if admitted and not lost:
            uncreated = gang.uncreated
            # The members of a running gang that we hold are charged as they get their places.
            coming = gang.loose if stored and not placing else gang.coming
        elif rolling_back:
            coming = gang.loose
        usage = gang.holds + total(coming) if coming else gang.holds
        # A driver's workers, say: the group has asked for their room before they exist.
        keeps = admitted and gang.floor and (usage or (placing and gang.assumed))
        unused = Counter(gang.floor) - usage if keeps else Counter[str]()
        holding = Holding(gang, decision, usage + unused if unused else usage, unused)
        if holding.usage or "Running" in phases:
            ledger.hold(holding, uncreated + gang.assumed if placing else uncreated)
            ledger.wanted[gang.queue].update(holding.usage)
        if admitted and not gang.is_long_running:
            ledger.ending[gang.group.namespace] += (gang.bound, coming)
        if decision and decision.record.phase == "Inqueue":
            asked = decision.record.asked
            closed = ledger.open_to(gang.queue, total(coming), ledger.room.free, asked=asked).closed
            decision = self._take_turn(decision, self._reserve_whole(holding))
            self.keep_off(decision, closed | ledger.avoided(decision.record))
            return decision
        if coming:
            holding.reserved = ledger.room.reserve(coming).taken
        return decision

    def _reserve_whole(self, holding: Holding) -> Plan | None:
        """Reserve room for a gang that is being placed, and return its plan if it still fits."""
        gang, room = holding.gang, self._ledger.room
        demand, asked = gang.whole_demand.of_members, gang.record.asked if gang.record else None
        pool = self._ledger.open_to(gang.queue, demand.usage, room.free, asked=asked).pool
        pool = pool.closing(self._ledger.avoided(gang.record))
        found = fit(demand, pool, self._ledger.neighbours)
        plan = found if isinstance(found, Plan) else None
        taken = plan.taken(pool) if plan else room.free.pack(gang.whole_demand.shapes).taken
        room.take(taken)
        if gang.scheduling:
            room.reserve(gang.scheduling)
        holding.reserved = taken
        return plan

    def _take_turn(self, decision: GroupDecision, plan: Plan | None) -> GroupDecision:
        gang, lands = decision.gang, self.lands(decision.gang.whole_demand)
        if gang.key in self._ledger.snapshot.unwritable:  # It keeps its room, not its turn.
            return decision
        if not decision.record.released and gang.is_complete:
            if plan is None and self._ledger.checks_nodes(gang):
                # It was sized from templates or totals, and the pods may differ.
                return requeue(gang, decision.record, "its pods need more room than was reserved")
            decision.wait = claims_obstacle(self._ledger, gang, gang.core)
            if not (lands & self.placing or decision.wait):
                decision.record = replace(decision.record, released=self._now)
        record = decision.record
        ends = (
            record.released + TO_SCHEDULE
            if record.released
            else (record.admitted or EPOCH) + TO_CREATE
        )
        if decision.release:
            self._steer(decision, plan)
        if decision.release or (self._now < ends and (gang.untried or not record.released)):
            self.placing |= lands
        if self._now < ends:
            decision.wake_at = min(ends, decision.wake_at or ends)
        return decision

    def _steer(self, decision: GroupDecision, plan: Plan | None) -> None:
        gang = decision.gang
        decision.steering = plan.steering() if plan else {}
        loose = (pod for pod in gang.core if not pod.spec.node_name and not gated(pod))
        # Pods that were let go already follow the plan of then. See where they land first.
        early = decision.steering and not all(map(is_unschedulable, loose))
        if early or (plan is None and gang.topology and gang.topology.required):
            decision.release = []
        if not (plan and plan.has_opener):
            # A pod that takes any device could take just the one that another member must have.
            unplaced = (p for p in gang.core if not (p.spec.node_name or is_unschedulable(p)))
            choosiest = max(map(selections, unplaced), default=0)
            decision.release = [pod for pod in decision.release if selections(pod) >= choosiest]
        if plan:
            decision.release = plan.first_among(decision.release)

    def keep_off(self, decision: GroupDecision, closed: NodeSet) -> None:
        """Steer the pods that are released away from the nodes of other queues' guarantees."""
        nodes = [self._ledger.room.eligibility.nodes[n] for n in numbers_in(closed)]
        for pod in decision.release if nodes else ():
            own = decision.steering.get(pod.uid, Steering())
            decision.steering = {
                **decision.steering,
                pod.uid: Steering(own.node_selector, [*own.avoid, *nodes]),
            }

    def keep_together(self, decision: GroupDecision) -> None:
        """Send a running gang's further members to its domain, or to a new one if it has none."""
        gang, ledger = decision.gang, self._ledger
        if (topology := gang.topology) is None:
            return
        eligibility = ledger.room.eligibility
        if (node := eligibility.numbers.get(topology.settled_on)) is not None:
            value = eligibility.nodes[node].labels.get(topology.key)
            domain = {topology.key: value} if value and topology.required else {}
        else:
            demand = gang.demand_of(members_of(decision.release)).of_members
            found = fit(demand, ledger.room.free, ledger.neighbours)
            domain = found.domain if isinstance(found, Plan) else {}
            if topology.required and not domain:
                decision.release = []
        decision.steering = {pod.uid: Steering(domain) for pod in decision.release}
