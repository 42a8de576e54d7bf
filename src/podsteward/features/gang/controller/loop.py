"""The admitter: runs a pass whenever anything that it rests on has changed.

A pass reuses all that has not changed. It gives the event loop back after each step that ends a slice of
2 ms, though one step can take far longer. A change that lets a gang take a step starts a pass at once.
Any other, such as the second of five pods, waits up to a second. Reasons and counts are written apart
from the pass: a waiting gang's numbers at most every 30 s, and a starting gang's after 4 s.
"""

import asyncio
from collections.abc import Awaitable, Container, Iterator
from datetime import datetime, timedelta
from functools import partial

from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.controller import metrics
from podsteward.features.gang.controller.accounts import Accountant
from podsteward.features.gang.controller.autoscalers import Autoscalers, NodeAsker, NodeLabeller
from podsteward.features.gang.controller.capacity import Capacity
from podsteward.features.gang.controller.groups import GroupKeeper
from podsteward.features.gang.controller.index import GangIndex
from podsteward.features.gang.controller.snapshot import Snapshots
from podsteward.features.gang.controller.status import GroupReporter, QueueReporter, queue_patches
from podsteward.features.gang.controller.template_edits import TemplateEdits
from podsteward.features.gang.controller.templates import AdmittedTemplates
from podsteward.features.gang.controller.writes import Effects, GroupBackoff
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.declarations import HELD, ON_GROUPS_ALONE
from podsteward.features.gang.rules.group.actions import job_actions, needless_gates, refused_owners
from podsteward.features.gang.rules.group.api import PodGroup, Queue, Start, Wait
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.features.gang.rules.group.patches import group_patch
from podsteward.features.gang.rules.group.urgency import UNHURRIED_SECONDS, Urgency
from podsteward.features.gang.rules.group.volcano import not_obeyed
from podsteward.features.gang.rules.queue.cycle import AdmissionPass, Outcome
from podsteward.features.gang.rules.queue.ledger import Ledger
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.tenants import Tenants
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.client import Client
from podsteward.kube.resources import Resource
from podsteward.runtime import clock, memory, tally
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import WRITE_SECONDS, Expectations
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.slices import in_slices
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

_ESTIMATE_EVERY = timedelta(seconds=10)
_REST_SECONDS = 0.02  # Between passes at the least, so that a burst of changes makes few.


class GangController:
    """GangController admits PodGroups, and releases or rolls back their pods."""

    def __init__(
        self,
        settings: GangSettings,
        *,
        client: Client,
        events: Recorder,
        pods: Store[Pod],
        groups: Store[PodGroup],
        workloads: Workloads,
        capacity: Capacity,
        tenants: Tenants,
        autoscalers: Autoscalers,
        volcano: VolcanoDetector,
        exempt: Container[str],
    ) -> None:
        pods, groups, workloads = tenants.follow(pods, groups, workloads)
        self._settings, self._workloads, self._events = settings, workloads, events
        self._queues, self._volcano = capacity.queues, volcano
        self._exempt, quick = Unenforced(settings, exempt), client.within(WRITE_SECONDS)
        self._templates = AdmittedTemplates(client, workloads, self._template_learnt)
        self._index = index = GangIndex(
            settings, pods, groups, workloads, capacity, self._exempt, admitted=self._templates.get
        )
        self._snapshots = Snapshots(index, capacity)
        self._effects = Effects(quick, pods, on_expiry=self._wake)
        self._expectations = Expectations(client, POD_GROUPS, groups, self._wake)
        self._backoff = GroupBackoff(quick, events)
        self._groups = GroupKeeper(
            settings, client=quick, events=events, index=index, backoff=self._backoff
        )
        self._autoscalers, self._asker = (
            autoscalers,
            NodeAsker(settings, quick, autoscalers, self._backoff),
        )
        self._labeller = NodeLabeller(client, capacity.nodes, autoscalers.karpenter)
        self._accountant = Accountant(settings, client, autoscalers.home, index, pods)
        self._edits = TemplateEdits(client, events, workloads, index, acts_in=self._acts_in)
        self._reporter = GroupReporter(settings, client, events, groups)
        self._queue_reporter = QueueReporter(client)
        self._queue: WorkQueue[None] = WorkQueue("gang", self._reconcile)
        self._outcome = Outcome([], {})
        self._faults: dict[str, Wait] = {}
        self._starts: dict[str, Start | None] = {}  # By the group's UID.
        self._next_estimate = clock.now()
        self._rests_until = 0.0
        self._somebody_waits = self._pass_is_owed = False

    async def run(self) -> None:
        self._index.subscribe(self._changed)
        self._index.nodes.subscribe(self._changed)
        self._snapshots.subscribe(self._wake)
        self._autoscalers.subscribe(self._wake)
        self._volcano.crd.subscribe(self._wake)
        self._volcano.schedulers.subscribe(self._wake)
        self._workloads.subscribe(self._workload_changed)
        self._index.groups.subscribe(self._count_if_new)
        self._index.groups.subscribe(partial(self._warn_if_not_obeyed, POD_GROUPS))
        self._queues.subscribe(partial(self._warn_if_not_obeyed, QUEUES))
        self._wake()
        with metrics.reporting(self._index, lambda: self._outcome):
            async with asyncio.TaskGroup() as tasks:
                for part in (self._reporter, self._queue_reporter, self._templates, self._edits):
                    tasks.create_task(part.run())
                if self._settings.anywhere("enforce"):
                    tasks.create_task(self._labeller.run())
                    tasks.create_task(self._accountant.run())
                await self._queue.run()

    @property
    def _active(self) -> bool:
        return self._settings.anywhere("enforce") and self._volcano.admitter_active

    def _acts_in(self, namespace: str) -> bool:
        return namespace not in self._exempt and self._active

    def _wake(self, *_: object) -> None:
        self._queue.add(None)

    def _changed(self, urgency: Urgency) -> None:
        least = Urgency.FOR_OTHERS if self._somebody_waits else Urgency.AT_ONCE
        if urgency >= least or self._pass_is_owed:
            self._wake()
        else:
            self._queue.add_after(None, UNHURRIED_SECONDS)

    def _template_learnt(self, workload: Workload) -> None:
        self._index.touch(workload)
        self._wake()

    def _count_if_new(self, old: PodGroup | None, new: PodGroup | None) -> None:
        """Count a group when it gets its first phase. Its pods are held until it is admitted."""
        if old and new and new.status.phase and not old.status.phase and self._active:
            tally.count(new, HELD, workload=new.annotations.get(keys.WORKLOAD, ""))

    def _warn_if_not_obeyed(
        self, kind: Resource, old: PodGroup | Queue | None, new: PodGroup | Queue | None
    ) -> None:
        notice = not_obeyed(new) if new and self._acts_in(new.namespace) else None
        if new and notice and notice != (old and not_obeyed(old)):
            self._events.record(kind, new, notice, once=True)

    def _warn_of_faults(self, ledger: Ledger) -> None:
        tree = ledger.limits.tree
        for name, fault in tree.faults.items():
            if self._faults.get(name) != fault:
                notice = Notice(fault.reason, fault.message, warning=True)
                self._events.record(QUEUES, tree.queues[name], notice, once=True)
        self._faults = tree.faults

    def _workload_changed(self, kind: Resource, _: Workload | None, new: Workload | None) -> None:
        if new and keys.MIN_MEMBER in new.annotations and self._acts_in(new.namespace):
            self._groups.check_annotation(kind, new)

    async def _reconcile(self, _: None) -> datetime | None:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(max(self._rests_until - loop.time(), 0))
        effects: list[Awaitable[None]] = []
        self._backoff.expire(clock.now())
        moments: list[datetime | None] = []
        # Until the cache shows our last admission, its room could be given away again.
        self._pass_is_owed = bool(self._expectations)
        if not self._pass_is_owed:
            started = loop.time()
            with memory.no_collections():
                gangs, now = await self._pass()
                stored = self._store(decisions := self._outcome.decisions, now)
            effects += self._carry_out(gangs, stored, now)
            moments += [self._effects.next_wake, *(decision.wake_at for decision in decisions)]
            moments += [self._templates.ask_for(owner, now) for owner in self._judged_by_template()]
            # The loop has other work.
            self._rests_until = loop.time() + max(_REST_SECONDS, 2 * (loop.time() - started))
        for group in self._expectations.targets():
            effects.append(
                self._backoff.attempt(group.key, self._expectations.send(group), POD_GROUPS, group)
            )
        await all_of(effects)
        moments += [self._backoff.next_end, self._groups.next_try]
        return min(filter(None, moments), default=None)

    async def _pass(self) -> tuple[list[Gang], datetime]:
        await in_slices(self._index.refresh())
        gangs = self._index.unfinished()
        if not self._active:
            self._outcome = Outcome([], {})
            return gangs, clock.now()
        # Counting every pod in the cluster is for when somebody waits for room.
        self._somebody_waits = any(not (g.group.completed or g.is_settled) for g in gangs)
        nodes = self._index.nodes
        await in_slices(nodes.refresh() if self._somebody_waits else nodes.show())
        snapshot = self._snapshots.take(
            volcano_runs=self._volcano.volcano_runs,
            unwritable=self._backoff,
            failing=self._backoff.failures,
            autoscaling=self._autoscalers.state(self._settings, nodes),
            past_use=self._accountant.averages,
        )
        work = AdmissionPass(snapshot, self._settings, now := clock.now())
        await in_slices(work.steps())
        await self._estimate(work, now)
        await asyncio.sleep(0)  # What follows is a slice of its own.
        self._outcome, self._snapshots.previous = work.outcome, work.ledger.room
        self._warn_of_faults(work.ledger)
        self._somebody_waits = bool(work.outcome.waiters) or any(
            each.record.phase == "Inqueue" and not each.record.released
            for each in work.outcome.decisions
        )
        return list(snapshot.gangs), now

    async def _estimate(self, work: AdmissionPass, now: datetime) -> None:
        """Work the starts out now and then. In between, each gang keeps the one that it has."""
        waiting = {each.gang.group.uid: each.decision for each in work.outcome.waiters}
        if now >= self._next_estimate:
            await in_slices(work.estimate())
            if all(each.start for each in waiting.values()):
                self._starts = {uid: each.start for uid, each in waiting.items()}
                self._next_estimate = now + _ESTIMATE_EVERY if waiting else now
                return
        for uid, decision in waiting.items():
            decision.start = decision.start or self._starts.get(uid)
        if waiting:
            self._queue.add_after(None, max(clock.seconds_until(self._next_estimate), 1))

    def _store(self, decisions: list[GroupDecision], now: datetime) -> list[GroupDecision]:
        """Stage the records that have changed, and return the decisions whose record is stored."""
        stored = []
        for decision in decisions:
            group, notice = decision.gang.group, decision.notice
            if decision.record == decision.gang.record:
                stored.append(decision)
            # A group that has changed during the pass is left to the next.
            elif group.key not in self._backoff and self._index.groups.get(group.key) is group:
                self._expectations.stage(
                    group, group_patch(decision, self._settings, now=now) or {}
                )
                if notice:
                    on_workload = notice.reason not in ON_GROUPS_ALONE
                    self._reporter.announce(decision.gang, notice, on_workload=on_workload)
        self._reporter.replace(each for each in stored if each.gang.key not in self._backoff)
        queues = self._queues if self._active else ()
        self._queue_reporter.replace(
            queue_patches(queues, self._index.groups, self._outcome.allocated)
        )
        return stored

    def _carry_out(
        self, gangs: list[Gang], stored: list[GroupDecision], now: datetime
    ) -> Iterator[Awaitable[None]]:
        for decision in (each for each in stored if each.has_effects):
            if (group := decision.gang.group).key not in self._backoff:
                yield self._backoff.attempt(
                    group.key, self._on_members(decision), POD_GROUPS, group
                )
        effects, settings, groupless = (
            self._effects,
            self._settings,
            self._index.gated_without_group(),
        )
        gates = needless_gates(gangs, groupless, settings, exempt=self._exempt, active=self._active)
        yield from map(effects.release, gates)
        yield from self._asker.keep(self._outcome.asks)
        jobs = job_actions(self._outcome.decisions, stored, self._index.suspended_jobs())
        yield from (effects.set_suspended(job, True) for job in jobs.suspend)
        yield from (effects.set_suspended(job, False) for job in jobs.resume)
        yield from map(effects.clear_start, jobs.clear_start)
        yield from map(effects.note_resumed, jobs.note_resumed)
        refused = partial(
            refused_owners, settings=settings, volcano_runs=self._volcano.volcano_runs
        )
        yield from effects.wake((owner for gang in gangs for owner in refused(gang)), now)
        if self._settings.anywhere("enforce"):
            yield from self._groups.keep(self._index.gangs(), active=self._active)

    async def _on_members(self, decision: GroupDecision) -> None:
        effects, steering = self._effects, decision.steering
        # A member that is new to the cache may have been given the place of one that is on its way.
        chosen = {pod.uid for pod in decision.release}
        is_stale = any(effects.is_releasing(p) for p in decision.gang.held if p.uid not in chosen)
        pods = filter(effects.is_releasing, decision.gang.held) if is_stale else decision.release
        releases = (effects.release(pod, steering.get(pod.uid)) for pod in pods)
        stops = (
            *(effects.fail(job.workload, clock.now()) for job in decision.fail),
            *map(effects.expire, decision.expire),
        )
        await all_of((*releases, *stops, *map(effects.delete, decision.delete)))
        if old := decision.scale_down:
            await effects.scale_down(old)
            note = f"Queue {decision.gang.queue} is full, so an old pod goes before its successor starts"
            self._reporter.announce(decision.gang, Notice("RolloutMadeRoom", note))

    def _judged_by_template(self) -> Iterator[Owner]:
        for waiter in self._outcome.waiters:
            if waiter.gang.lacking:
                yield from (owner for owner, _ in waiter.gang.lacking if owner.admitted is None)
