"""Keeps the readiness gate, and carries each marked pod through to its deletion."""

from collections.abc import Container
from datetime import datetime

from prometheus_client import Counter, Gauge

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.drain.effects import carry_out
from podsteward.features.drain.kusionstack import WebhookConfiguration
from podsteward.features.drain.owner_caps import OwnerCaps
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.mark import mark_of
from podsteward.features.drain.rules.plan import (
    Delete,
    Plan,
    SetGate,
    managed,
    plan_drain,
)
from podsteward.features.drain.rules.progress import progress, timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS
from podsteward.runtime import clock, metrics
from podsteward.runtime.events import Recorder
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads

_DRAINING = Gauge("podsteward_draining_pods", "Marked pods that are not deleted yet.")
_OVERDUE = Gauge("podsteward_overdue_drains", "Marked pods that have outlived their deadline.")
_ENDED = Counter("podsteward_drains_total", "Drains that the controller ended.", ["outcome"])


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
        self._queue: WorkQueue[Key] = WorkQueue("drain", self._reconcile, workers=16)
        self._caps = OwnerCaps(pods, nodes, workloads, self._queue.add)
        self._drained_since: dict[str, datetime] = {}  # By UID. If lost, a hand-off starts again.

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._kusionstack.subscribe(lambda *_: self._review_all())
        with metrics.reporting(
            {
                _DRAINING: lambda: len(self._deadlines()),
                _OVERDUE: lambda: sum(each < clock.now() for each in self._deadlines()),
            }
        ):
            await self._queue.run()

    def _deadlines(self) -> list[datetime]:
        marks = (mark_of(pod) for owner in self._caps.marked for pod in self._caps.marked[owner])
        return [mark.deadline for mark in marks if mark]

    def _review_all(self) -> None:
        for pod in filter(managed, self._pods):
            self._queue.add(pod.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._drained_since.pop(old.uid, None)
        if new and managed(new):
            self._queue.add(new.key)

    async def _reconcile(self, key: Key) -> datetime | None:
        pod, now = self._pods.get(key), clock.now()
        if pod is None or left_to_kusionstack(pod, kusionstack_runs=len(self._kusionstack) > 0):
            return None
        if pod.active and (faults := timing(pod, self._settings).faults):
            notice = Notice("BadDrainAnnotation", f"Using the default: {'; '.join(faults)}", True)
            self._events.record(PODS, pod, notice, once=True)

        mark = mark_of(pod)
        wanted = not (mark and mark.by_owner and pod.active) or self._caps.allows(pod, now=now)
        if mark and progress(pod, self._settings, now=now).drained:
            self._drained_since.setdefault(pod.uid, now)
        else:
            self._drained_since.pop(pod.uid, None)
        since = self._drained_since.get(pod.uid)
        plan = plan_drain(
            pod,
            self._settings,
            wanted=wanted,
            excluded=pod.namespace in self._exempt,
            drained_since=since,
            now=now,
        )

        await self._carry_out(pod, plan)
        return plan.wake_at

    async def _carry_out(self, pod: Pod, plan: Plan) -> None:
        if isinstance(plan.step, SetGate) and not plan.step.open and not traffic.closed_by_us(pod):
            self._caps.closing(pod)
        plan = await carry_out(self._client, pod, plan)
        if isinstance(plan.step, Delete):
            _ENDED.labels("deadline" if plan.notice else "drained").inc()
        if plan.notice:
            self._events.record(PODS, pod, plan.notice, once=plan.step is None)
