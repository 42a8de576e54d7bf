"""The admitter: runs a pass whenever anything that it rests on has changed."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Container, Iterator
from dataclasses import dataclass
from datetime import datetime

from podsteward.core.node import Node
from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.declarations import HELD
from podsteward.features.gang.effects import Effects
from podsteward.features.gang.gang_index import GangIndex
from podsteward.features.gang.group_backoff import GroupBackoff
from podsteward.features.gang.groups import GroupKeeper
from podsteward.features.gang.reporter import Reporter
from podsteward.features.gang.rules.admit import WAITING_FOR_TURN, Outcome, Snapshot, admission_pass
from podsteward.features.gang.rules.gang import Gang, Owner
from podsteward.features.gang.rules.lifecycle import GroupDecision
from podsteward.features.gang.rules.membership import group_of, named_group
from podsteward.features.gang.rules.objects import PodGroup, PriorityClass, Queue, ResourceQuota
from podsteward.features.gang.rules.report import group_patch, queue_patch
from podsteward.features.gang.settings import GangSettings
from podsteward.features.gang.volcano import VolcanoDetector
from podsteward.kube.client import Client
from podsteward.kube.resources import Resource
from podsteward.runtime import clock, metrics, tally
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import WRITE_SECONDS, Expectations
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

_REST_SECONDS = 0.02  # At the least, so that a burst of changes makes one pass.

_GATED = metrics.GaugeByNamespace("podsteward_gated_pods", "Pods under our scheduling gate.")
_WAITING = metrics.GaugeByNamespace(
    "podsteward_pending_groups", "PodGroups that wait for admission."
)


@dataclass(frozen=True, slots=True)
class Capacity:
    """Capacity is the caches that say how much there is to give away."""

    nodes: Store[Node]
    queues: Store[Queue]
    quotas: Store[ResourceQuota]
    priorities: Store[PriorityClass]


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
        self._settings, self._events = settings, events
        self._workloads, self._capacity, self._volcano = workloads, capacity, volcano
        self._exempt = Unenforced(settings, exempt)
        self._index = GangIndex(settings, pods, groups, workloads, self._exempt)
        self._effects = Effects(
            client.within(WRITE_SECONDS), pods, on_expiry=lambda _: self._queue.add(None)
        )
        self._expectations = Expectations(
            client, POD_GROUPS, groups, lambda _: self._queue.add(None)
        )
        self._backoff = GroupBackoff(events)
        self._groups = GroupKeeper(
            settings,
            client=client.within(WRITE_SECONDS),
            events=events,
            index=self._index,
            backoff=self._backoff,
        )
        self._reporter = Reporter(client)
        self._queue: WorkQueue[None] = WorkQueue("gang", self._reconcile)
        self._rest = _REST_SECONDS

    async def run(self) -> None:
        def wake(*_: object) -> None:
            self._queue.add(None)

        capacity = self._capacity
        self._index.subscribe(wake)
        for store in (capacity.nodes, capacity.queues, capacity.quotas, capacity.priorities):
            store.subscribe(wake)
        self._volcano.crd.subscribe(wake)
        self._volcano.schedulers.subscribe(wake)
        self._workloads.subscribe(self._workload_changed)
        self._index.groups.subscribe(self._count_if_new)
        wake()
        with metrics.reporting(
            {
                _GATED: lambda: (pod.namespace for pod in self._index.gated()),
                _WAITING: lambda: (
                    group.namespace for group in self._index.groups if group.waiting
                ),
            }
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._reporter.run())
                await self._queue.run()

    @property
    def _active(self) -> bool:
        return self._settings.anywhere("enforce") and self._volcano.admitter_active

    def _count_if_new(self, old: PodGroup | None, new: PodGroup | None) -> None:
        """Count a group when it gets its first phase. Its pods are held until it is admitted."""
        if old and new and new.status.phase and not old.status.phase and self._active:
            tally.count(new.namespace, HELD)

    def _workload_changed(self, kind: Resource, _: Workload | None, new: Workload | None) -> None:
        if new and self._active and new.namespace not in self._exempt:
            self._groups.check_annotation(kind, new)

    async def _reconcile(self, _: None) -> datetime | None:
        await asyncio.sleep(self._rest)
        effects: list[Awaitable[None]] = []
        self._backoff.expire(clock.now())
        moments: list[datetime | None] = []
        # Until the cache shows our last admission, its room could be given away again.
        if not self._expectations:
            loop, now = asyncio.get_running_loop(), clock.now()
            started = loop.time()
            gangs = self._index.gangs() if self._settings.anywhere("enforce") else []
            outcome = self._pass(gangs, now) if self._active else Outcome([], {})
            self._report(outcome, now)
            effects += self._carry_out(gangs, outcome.decisions, now)
            moments += [
                self._effects.next_wake,
                *(decision.wake_at for decision in outcome.decisions),
            ]
            self._rest = max(_REST_SECONDS, 2 * (loop.time() - started))  # The loop has other work.
        for group in self._expectations.targets():
            effects.append(
                self._backoff.attempt(group.key, self._expectations.send(group), POD_GROUPS, group)
            )
        await all_of(effects)
        return min(filter(None, [*moments, self._backoff.next_end]), default=None)

    def _pass(self, gangs: list[Gang], now: datetime) -> Outcome:
        capacity = self._capacity
        # Counting every pod in the cluster is for when somebody waits for room.
        contested = any(gang.group.status.phase in ("", "Pending", "Inqueue") for gang in gangs)
        nodes = list(capacity.nodes) if contested else []
        usage = {node.name: self._index.usage(node.name) for node in nodes}
        snapshot = Snapshot(
            gangs,
            nodes,
            used={name: everybody for name, (everybody, _) in usage.items()},
            passing={name: passing for name, (_, passing) in usage.items()},
            queues=list(capacity.queues),
            quotas=list(capacity.quotas),
            priorities={each.name: each.value for each in capacity.priorities},
            volcano_runs=self._volcano.volcano_runs,
            unwritable=self._backoff,
            failing=self._backoff.failures,
        )
        return admission_pass(snapshot, self._settings, now=now)

    def _report(self, outcome: Outcome, now: datetime) -> None:
        patches = {}
        for decision in outcome.decisions:
            group, wait = decision.gang.group, decision.wait
            patch = group_patch(decision, self._settings, now=now)
            if patch is None or group.key in self._backoff:
                continue
            if decision.record == group.admission:
                patches[POD_GROUPS.at(*group.key)] = patch
            else:
                self._expectations.stage(group, patch)
            if decision.notice and decision.record != group.admission:
                self._events.record(POD_GROUPS, group, decision.notice, once=True)
            elif wait and wait is not WAITING_FOR_TURN:
                notice = Notice(wait.reason, wait.message, warning=wait.needs_a_person)
                self._events.record(POD_GROUPS, group, notice, once=True)
        by_queue = defaultdict(list)
        for group in self._index.groups:
            by_queue[group.queue].append(group)
        for queue in self._capacity.queues if self._active else ():
            allocated = outcome.allocated.get(queue.name, Counter())
            if patch := queue_patch(queue, by_queue[queue.name], allocated):
                patches[QUEUES.at("", queue.name, "status")] = patch
        self._reporter.replace(patches)

    def _carry_out(
        self, gangs: list[Gang], decisions: list[GroupDecision], now: datetime
    ) -> Iterator[Awaitable[None]]:
        stored = [each for each in decisions if each.record == each.gang.group.admission]
        decided = {decision.gang.group.uid for decision in decisions}
        for decision in stored:
            group = decision.gang.group
            if (decision.release or decision.delete) and group.key not in self._backoff:
                yield self._backoff.attempt(
                    group.key, self._on_members(decision), POD_GROUPS, group
                )
        # A group with no decision is admitted by somebody else, or not at all.
        release = [
            p for g in gangs if g.group.uid not in decided and not g.group.waiting for p in g.held
        ]
        release += filter(self._nothing_to_wait_for, self._index.gated())
        yield from map(self._effects.release, release)

        keep = {job.workload.uid for decision in decisions for job in decision.suspend}
        for job in (job for decision in stored for job in decision.suspend):
            if not job.workload.spec.suspend:
                yield self._effects.set_suspended(job.workload, True)
        for workload in self._index.suspended_jobs():
            if workload.uid not in keep:
                yield self._effects.set_suspended(workload, False)

        yield from self._effects.wake((o for gang in gangs for o in self._refused(gang)), now)
        if self._settings.anywhere("enforce"):
            yield from self._groups.keep(gangs, active=self._active)

    async def _on_members(self, decision: GroupDecision) -> None:
        effects = self._effects
        await all_of(
            (*map(effects.release, decision.release), *map(effects.delete, decision.delete))
        )

    def _nothing_to_wait_for(self, pod: Pod) -> bool:
        """Return whether a gate has outlived its reason: the feature is off, or nobody will make the
        group.
        """
        name = group_of(pod, self._settings)
        if name is None or pod.namespace in self._exempt:
            return True
        missing = self._index.groups.get((pod.namespace, name)) is None
        return missing and not self._active and not named_group(pod.metadata, self._settings)

    def _refused(self, gang: Gang) -> list[Owner]:
        """List the owners that we may have sent into back-off, and that may now create their pods."""
        refuses = self._settings.hold != "gate" or keys.VOLCANO in gang.schedulers
        record = gang.group.admission
        refuses |= record is not None and record.phase == "Inqueue" and not record.released
        if gang.group.waiting or not refuses:
            return []
        return [owner for owner, _ in gang.lacking]
