"""The admitter: runs a pass whenever anything that it rests on has changed."""

import asyncio
from collections.abc import Awaitable, Container, Iterator
from datetime import datetime

from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.workload import Workload
from podsteward.features.gang import gauges, keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.declarations import HELD, ON_GROUPS_ALONE
from podsteward.features.gang.effects import Effects
from podsteward.features.gang.gang_index import GangIndex
from podsteward.features.gang.group_backoff import GroupBackoff
from podsteward.features.gang.group_reporter import GroupReporter
from podsteward.features.gang.groups import GroupKeeper
from podsteward.features.gang.reporter import Reporter, queue_patches
from podsteward.features.gang.rules.admit import AdmissionPass, Outcome
from podsteward.features.gang.rules.gang import Gang
from podsteward.features.gang.rules.lifecycle import GroupDecision
from podsteward.features.gang.rules.membership import group_of, named_group
from podsteward.features.gang.rules.objects import PodGroup
from podsteward.features.gang.rules.owner import Owner
from podsteward.features.gang.rules.report import group_patch
from podsteward.features.gang.rules.urgency import UNHURRIED_SECONDS, Urgency
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.snapshots import Capacity, Snapshots
from podsteward.features.gang.template_edits import TemplateEdits
from podsteward.features.gang.templates import AdmittedTemplates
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
        volcano: VolcanoDetector,
        exempt: Container[str],
    ) -> None:
        self._settings, self._workloads = settings, workloads
        self._queues, self._volcano = capacity.queues, volcano
        self._exempt, quick = Unenforced(settings, exempt), client.within(WRITE_SECONDS)
        self._templates = AdmittedTemplates(client, workloads, self._template_learnt)
        self._index = index = GangIndex(
            settings, pods, groups, workloads, self._exempt, admitted=self._templates.get
        )
        self._snapshots = Snapshots(index, capacity)
        self._effects = Effects(quick, pods, on_expiry=self._wake)
        self._expectations = Expectations(client, POD_GROUPS, groups, self._wake)
        self._backoff = GroupBackoff(events)
        self._groups = GroupKeeper(
            settings, client=quick, events=events, index=index, backoff=self._backoff
        )
        self._edits = TemplateEdits(client, events, workloads, index, acts_in=self._acts_in)
        self._reporter = GroupReporter(settings, client, events, groups)
        self._queue_reporter = Reporter(client)
        self._queue: WorkQueue[None] = WorkQueue("gang", self._reconcile)
        self._outcome = Outcome([], {})
        self._rests_until = 0.0
        self._somebody_waits = self._pass_is_owed = False

    async def run(self) -> None:
        self._index.subscribe(self._changed)
        self._index.nodes.subscribe(self._changed)
        self._snapshots.subscribe(self._wake)
        self._volcano.crd.subscribe(self._wake)
        self._volcano.schedulers.subscribe(self._wake)
        self._workloads.subscribe(self._workload_changed)
        self._index.groups.subscribe(self._count_if_new)
        self._wake()
        with gauges.reporting(self._index, lambda: self._outcome):
            async with asyncio.TaskGroup() as tasks:
                for part in (self._reporter, self._queue_reporter, self._templates, self._edits):
                    tasks.create_task(part.run())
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
            tally.count(new.namespace, HELD)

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
        if self._somebody_waits:
            await in_slices(self._index.nodes.refresh())
        snapshot = self._snapshots.take(
            volcano_runs=self._volcano.volcano_runs,
            unwritable=self._backoff,
            failing=self._backoff.failures,
        )
        work = AdmissionPass(snapshot, self._settings, now := clock.now())
        await in_slices(work.steps())
        await asyncio.sleep(0)  # What follows is a slice of its own.
        self._outcome, self._snapshots.previous = work.outcome, work.ledger.room
        self._somebody_waits = bool(work.outcome.waiters) or any(
            each.record.phase == "Inqueue" and not each.record.released
            for each in work.outcome.decisions
        )
        return list(snapshot.gangs), now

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
        for decision in (each for each in stored if each.release or each.delete):
            if (group := decision.gang.group).key not in self._backoff:
                yield self._backoff.attempt(
                    group.key, self._on_members(decision), POD_GROUPS, group
                )
        # A group with no decision is admitted by somebody else, or not at all.
        others = [gang for gang in gangs if gang.record is None] if self._active else gangs
        release = [pod for gang in others if not gang.group.waiting for pod in gang.held]
        release += filter(self._nothing_to_wait_for, self._index.gated_without_group())
        yield from map(self._effects.release, release)

        keep = {job.workload.uid for each in self._outcome.decisions for job in each.suspend}
        for job in (job for decision in stored for job in decision.suspend):
            if not job.workload.spec.suspend:
                yield self._effects.set_suspended(job.workload, True)
        for workload in self._index.suspended_jobs():
            if not workload.spec.suspend:
                yield self._effects.note_resumed(workload)
            elif workload.uid not in keep:
                yield self._effects.set_suspended(workload, False)

        yield from self._effects.wake((o for gang in gangs for o in self._refused(gang)), now)
        if self._settings.anywhere("enforce"):
            yield from self._groups.keep(self._index.gangs(), active=self._active)

    async def _on_members(self, decision: GroupDecision) -> None:
        effects, steering = self._effects, decision.steering
        releases = (effects.release(pod, steering.get(pod.uid)) for pod in decision.release)
        await all_of((*releases, *map(effects.delete, decision.delete)))

    def _nothing_to_wait_for(self, pod: Pod) -> bool:
        """Return whether a gate has outlived its reason: the feature is off, or nobody will make the
        group.
        """
        if group_of(pod, self._settings) is None or pod.namespace in self._exempt:
            return True
        return not self._active and not named_group(pod.metadata, self._settings)

    def _judged_by_template(self) -> Iterator[Owner]:
        for waiter in self._outcome.waiters:
            if waiter.gang.lacking:
                yield from (owner for owner, _ in waiter.gang.lacking if owner.admitted is None)

    def _refused(self, gang: Gang) -> list[Owner]:
        """List the owners that we may have sent into back-off, and that may now create their pods."""
        if not gang.lacking or gang.group.waiting:
            return []
        stands_in = self._settings.stand_in_for_volcano and not self._volcano.volcano_runs
        refuses = self._settings.hold != "gate" or (
            keys.VOLCANO in gang.schedulers and not stands_in
        )
        record = gang.record
        refuses |= record is not None and record.phase == "Inqueue" and not record.released
        return [owner for owner, _ in gang.lacking] if refuses else []
