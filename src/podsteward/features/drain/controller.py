"""Keeps the readiness gate, and carries each marked pod through to its deletion."""

from collections.abc import Container
from datetime import datetime

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.verdict import Notice
from podsteward.features.drain.effects import carry_out
from podsteward.features.drain.endpoints import EndpointsKeeper
from podsteward.features.drain.kusionstack import WebhookConfiguration
from podsteward.features.drain.metrics import measuring
from podsteward.features.drain.owner_caps import OwnerCaps
from podsteward.features.drain.replacements import Replacements
from podsteward.features.drain.rules import replacement
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.mark import labelled, mark_of
from podsteward.features.drain.rules.plan import managed, plan_drain
from podsteward.features.drain.rules.progress import progress, timing
from podsteward.features.drain.rules.release import is_released
from podsteward.features.drain.rules.replacement_plan import plan_replacement
from podsteward.features.drain.rules.steps import Delete, Plan, Release, SetGate
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import Forbidden, Invalid
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import NoEffect
from podsteward.runtime.process import running
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

_WORKERS = 64  # Most wait for the rate limit, and a release must not wait behind them.


class DrainController:
    """DrainController keeps each pod's readiness gate, and takes marked pods through their drain."""

    def __init__(
        self,
        settings: DrainSettings,
        *,
        client: Client,
        events: Recorder,
        pods: Store[Pod],
        nodes: Store[Node],
        exempt: Container[str],
        workloads: Workloads,
        kusionstack: Store[WebhookConfiguration],
    ) -> None:
        self._settings, self._client, self._events = settings, client, events
        self._pods, self._kusionstack, self._exempt = pods, kusionstack, exempt
        self._queue: WorkQueue[Key] = WorkQueue("drain", self._reconcile, workers=_WORKERS)
        self._caps = OwnerCaps(pods, nodes, workloads, self._queue.add)
        self._replacements = Replacements(client, workloads, self._caps.by_owner)
        self._endpoints = EndpointsKeeper(
            client=client,
            events=events,
            pods=pods,
            unenforced=Unenforced(settings, exempt),
            wake=self._queue.add,
        )
        self._drained_since: dict[str, datetime] = {}  # By UID. If lost, a hand-off starts again.
        self._unreleasable: set[str] = set()  # UIDs.
        # UIDs. A label that was there before the opt-in must not delete a pod when the opt-in comes.
        self._newly_labelled: set[str] = set()

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._kusionstack.subscribe(lambda *_: self._review_all())
        with measuring(self._settings, self._pods, self._events):
            async with running(self._endpoints.run):
                await self._endpoints.listed()
                await self._queue.run()

    def _review_all(self) -> None:
        for pod in filter(managed, self._pods):
            self._queue.add(pod.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._drained_since.pop(old.uid, None)
            self._unreleasable.discard(old.uid)
        if old and not (new and new.uid == old.uid and labelled(new)):
            self._newly_labelled.discard(old.uid)
        elif old and not labelled(old) and managed(old):
            self._newly_labelled.add(old.uid)
        if new and managed(new):
            self._queue.add(new.key)

    async def _reconcile(self, key: Key) -> datetime | None:
        pod, now = self._pods.get(key), clock.now()
        if pod is None or left_to_kusionstack(pod, kusionstack_runs=len(self._kusionstack) > 0):
            return None
        if pod.active and (faults := timing(pod, self._settings).faults):
            notice = Notice("BadDrainAnnotation", f"Using the default: {'; '.join(faults)}", True)
            self._events.record(PODS, pod, notice, once=True)
        plan = await self._plan(pod, now)
        closes = (
            isinstance(plan.step, SetGate) and not plan.step.open and not traffic.closed_by_us(pod)
        )
        if closes or isinstance(plan.step, Release):
            self._caps.closing(pod)
        if closes and (later := self._endpoints.withdraw(pod)):
            return later
        try:
            taken = await carry_out(self._client, pod, plan)
        except (Forbidden, Invalid, NoEffect) as refusal:
            if not isinstance(plan.step, Release):
                raise
            self._unreleasable.add(pod.uid)
            note = (
                f"The pod drains under its ReplicaSet, as its owners cannot be changed: {refusal}"
            )
            self._events.record(PODS, pod, Notice("ReleaseRefused", note, warning=True))
            return now
        if taken.notice:
            once = taken.step is None or isinstance(taken.step, Delete)
            self._events.record(PODS, pod, taken.notice, once=once)
        return plan.wake_at

    async def _plan(self, pod: Pod, now: datetime) -> Plan:
        mark, settings = mark_of(pod) if pod.active else None, self._settings
        releasable = mark and pod.uid not in self._unreleasable
        deployment = self._replacements.deployment_above(pod) if releasable else None
        if mark and (record := replacement.awaited(pod)):
            lack = (
                await self._replacements.missing(pod, record, now=now) if is_released(pod) else ""
            )
            return plan_replacement(
                pod, mark, settings, deployment=deployment, missing=lack, now=now
            )
        if mark and progress(pod, settings, now=now).drained:
            self._drained_since.setdefault(pod.uid, now)
        else:
            self._drained_since.pop(pod.uid, None)
        return plan_drain(
            pod,
            settings,
            wanted=not (mark and mark.by_owner) or self._caps.allows(pod, now=now),
            excluded=pod.namespace in self._exempt,
            drained_since=self._drained_since.get(pod.uid),
            deployment=deployment,
            label_is_new=pod.uid in self._newly_labelled,
            now=now,
        )
