"""Keeps one worker for each stored probe on this node."""

import asyncio
import random
from collections.abc import Container
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Gauge

from podsteward.core.objects import Object
from podsteward.core.verdict import Notice
from podsteward.features.liveness import keys
from podsteward.features.liveness.agent.heartbeat import Heartbeat
from podsteward.features.liveness.agent.leaderless import LeaderlessFallback
from podsteward.features.liveness.agent.local_faults import LagMonitor
from podsteward.features.liveness.agent.orders import OrderedRestart
from podsteward.features.liveness.agent.prober import Prober
from podsteward.features.liveness.agent.worker import LASTING_ERRORS, Worker, WorkerServices
from podsteward.features.liveness.rules.budget import involved
from podsteward.features.liveness.rules.evidence import read_commands
from podsteward.features.liveness.rules.kubelet import NodePod, targets
from podsteward.features.liveness.rules.orders import why_never_restartable
from podsteward.features.liveness.rules.restart import RestartOrder, paused
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.client import Client
from podsteward.kube.cri import Runtime
from podsteward.kube.resources import NAMESPACES, PODS
from podsteward.runtime.events import Recorder
from podsteward.runtime.informer import Informer

_PROBED = Gauge("podsteward_probed_containers", "Containers that this agent probes.")
_ERRORING = Gauge(
    "podsteward_erroring_probes", "Probes that cannot be carried out, time after time."
)


class _Ordered(NamedTuple):
    order: RestartOrder
    restart: OrderedRestart
    task: asyncio.Task[None]


def _stored(pod: NodePod) -> list[str | None]:
    return [pod.annotations.get(key) for key in (*keys.PROBE_KEYS, keys.BEFORE_RESTART)]


class Agent:
    """Agent probes the containers of one node, and restarts them when it may."""

    def __init__(
        self,
        settings: LivenessSettings,
        *,
        node: str,
        home: str,
        client: Client,
        runtime: Runtime,
        exempt: Container[str] = (),
    ) -> None:
        self.pods = Informer(
            client,
            PODS,
            NodePod,
            fields=f"spec.nodeName={node}",
            # Dropping a terminating pod ends its workers, and with them any stop under way: from
            # then on the grace period is the deletion's, and the kubelet's to keep.
            keep=lambda pod: pod.active and pod.namespace not in exempt,
            from_cache=True,  # Else each agent would have etcd read every pod of the cluster.
        )
        self._paused = Informer(client, NAMESPACES, Object, keep=paused, from_cache=True)
        self._lag = LagMonitor()
        prober = Prober(runtime, self._lag)
        self.heartbeat = Heartbeat(
            client,
            node=node,
            home=home,
            seconds=settings.heartbeat_seconds,
            tell_version=lambda version: setattr(prober, "version", version),
            check_runtime=runtime.version,
        )
        self._services = WorkerServices(
            settings,
            client,
            Recorder(client, "agent", rate=10),
            runtime,
            prober,
            LeaderlessFallback(settings, client, home, self._paused),
            cut_off=lambda: self.pods.failure is not None,
        )
        self._workers: dict[str, dict[Worker, asyncio.Task[None]]] = {}  # By pod UID.
        # By pod UID and container. One that is done stays until the cache has lost its order.
        self._orders: dict[str, dict[str, _Ordered]] = {}
        self._commands: dict[str, str] = {}  # By pod UID: before-restart, as first seen.
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        _PROBED.set_function(lambda: sum(map(len, self._workers.values())))
        _ERRORING.set_function(
            lambda: sum(w.errors >= LASTING_ERRORS for each in self._workers.values() for w in each)
        )
        services = self._services
        async with self._tasks:
            self.pods.subscribe(self._pod_changed)
            for part in (self.pods, self._paused, self._lag, services.events, services.leaderless):
                self._tasks.create_task(part.run())
            await self.pods.synced.wait()
            await self.heartbeat.run()

    def _pod_changed(self, old: NodePod | None, new: NodePod | None) -> None:
        if old and new and old.uid == new.uid:
            # Probes count as first seen. Where the guard is absent, the right to patch a pod
            # must still not become the right to run commands in it.
            if _stored(old) != _stored(new):
                notice = Notice(
                    "BadProbeAnnotation",
                    "Stored probes or commands were changed; that is ignored",
                    True,
                )
                self._services.events.record(PODS, new, notice)
            for worker in self._workers[new.uid]:
                worker.update(new)
            self._follow_orders(new)
            return
        if old:
            self._commands.pop(old.uid, None)
            ordered = (each.task for each in self._orders.pop(old.uid, {}).values())
            for task in (*self._workers.pop(old.uid).values(), *ordered):
                task.cancel()
        if new:
            self._start(new)
            self._follow_orders(new)

    def _follow_orders(self, pod: NodePod) -> None:
        orders = RestartOrder.read_all(pod, keys.ORDER_PREFIX)
        if not (orders or pod.uid in self._orders):
            return
        known = self._orders.setdefault(pod.uid, {})
        for name, each in list(known.items()):
            each.restart.update(pod)
            if each.task.done() and orders.get(name) != each.order:
                del known[name]
        for name, order in orders.items():
            if name not in known and not why_never_restartable(pod, name):
                commands = {keys.BEFORE_RESTART: self._commands.get(pod.uid, "{}")}
                first_seen = replace(pod, metadata=replace(pod.metadata, annotations=commands))
                restart = OrderedRestart(first_seen, name, order, self._services)
                restart.update(pod)
                known[name] = _Ordered(order, restart, self._tasks.create_task(restart.run()))

    def _start(self, pod: NodePod) -> None:
        workers = self._workers[pod.uid] = {}
        if commands := pod.annotations.get(keys.BEFORE_RESTART):
            self._commands[pod.uid] = commands
        found, faults = targets(pod)
        faults += filter(None, [read_commands(pod)[1]])
        if faults:
            note = f"{'; '.join(faults)}. Mend the template and replace the pod"
            self._services.events.record(
                PODS, pod, Notice("BadProbeAnnotation", note, warning=True)
            )
        for target in found:
            # Pods found at start-up would all tick together. One with a restart open cannot wait.
            spread = not self.pods.synced.is_set() and not involved(pod)
            wait = random.random() * target.probe.period_seconds if spread else 0
            worker = Worker(pod, target, self._services)
            workers[worker] = self._tasks.create_task(worker.run(first_wait=wait))
