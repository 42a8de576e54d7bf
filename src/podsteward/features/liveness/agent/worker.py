"""The probe loop of one container."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import Counter

from podsteward.core.verdict import Notice
from podsteward.features.liveness import keys
from podsteward.features.liveness.agent.leaderless import LeaderlessFallback
from podsteward.features.liveness.agent.prober import Prober
from podsteward.features.liveness.agent.slot import Slot
from podsteward.features.liveness.agent.stopper import Stopper
from podsteward.features.liveness.rules.budget import slot_time
from podsteward.features.liveness.rules.evidence import read_commands
from podsteward.features.liveness.rules.kubelet import (
    NodePod,
    Result,
    Target,
    due_container,
)
from podsteward.features.liveness.rules.restart import RestartOrder
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.client import Client
from podsteward.kube.cri import CriError, Runtime, bare_id
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.logs import Log

LASTING_ERRORS = 3  # In a row. Errors never restart anything, so a broken probe looks healthy.
_STATUS_LAG_SECONDS = 10

_PROBES = Counter("podsteward_probes_total", "Liveness probes run.", ["result"])

log = Log(__name__)


@dataclass(frozen=True, slots=True)
class WorkerServices:
    """WorkerServices is what all of a node's workers share."""

    settings: LivenessSettings
    client: Client
    events: Recorder
    runtime: Runtime
    prober: Prober
    leaderless: LeaderlessFallback
    cut_off: Callable[[], bool]  # From the API server, so that the pods' status is stale.

    def stopper(self, first_seen: NodePod, target: Target) -> Stopper:
        """Build a Stopper. Like its probes, a pod's commands count as the agent first saw them."""
        return Stopper(
            target,
            read_commands(first_seen)[0].get(target.name, ()),
            self.settings.before_restart_seconds,
            runtime=self.runtime,
            prober=self.prober,
            events=self.events,
        )


class Worker:
    """Worker probes one container, and stops it when its restart is due."""

    def __init__(self, pod: NodePod, target: Target, services: WorkerServices) -> None:
        self.errors = 0
        self._pod, self._target, self._services = pod, target, services
        self._stopper = services.stopper(pod, target)
        self._slot = Slot(services.client, target, more_seconds=self._stopper.evidence_seconds)
        self._container_id = ""
        self._first_seen = ("", 0.0)  # The last container that ran, and when we first saw it.
        self._failures = 0
        self._missing_since: float | None = None
        self._stopped = False  # The kubelet's hold: no probing until there is a new container.
        self._alarm: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()

    @property
    def _condemned(self) -> bool:
        return self._failures >= self._target.probe.failure_threshold and not self._stopped

    def update(self, pod: NodePod) -> None:
        """Probe out of turn as soon as a grant can be used."""
        self._pod = pod
        if self._alarm:
            self._alarm.cancel()
        if self._condemned and (
            due := self._slot.usable_from(pod, self._container_id, clock.now())
        ):
            delay = clock.seconds_until(due) + 0.002
            self._alarm = asyncio.get_running_loop().call_later(delay, self._wake.set)

    async def run(self, *, first_wait: float) -> None:
        loop, period = asyncio.get_running_loop(), self._target.probe.period_seconds
        due = loop.time() + first_wait
        try:
            while True:
                timer = loop.call_at(due, self._wake.set)
                try:
                    await self._wake.wait()
                finally:
                    timer.cancel()
                self._wake.clear()
                if loop.time() >= due - 0.002:
                    due += period
                try:
                    await self._tick()
                except Exception:  # One pod's oddity must not end the probing of the others.
                    # If it was a stop that broke off, it must be tried again.
                    self._stopped = False
                    log.fault("a probe crashed", object="/".join(self._pod.key))
                due = max(due, loop.time())  # After an overrun, missed ticks are dropped.
        finally:
            self._services.leaderless.release(self)

    async def _tick(self) -> None:
        container_id = await self._due_container()
        if container_id is None or self._is_ordered():
            return
        if bare_id(container_id) != bare_id(self._container_id) and self._adopt(container_id):
            await self._resume_stop()
        self._container_id = container_id
        if self._stopped:
            return
        result = await self._services.prober.probe(self._pod, self._target, container_id)
        if (result := self._unless_exited(result)) is None:
            return
        if self._is_ordered():
            return
        self._report(result)
        if result.outcome == "failure":
            self._slot.note_failure(result.output)
            self._failures += 1
            if self._condemned:
                await self._seek_restart()
        elif result.outcome != "error":
            if self._condemned:
                self._record(
                    "RestartSpared", f"Container {self._target.name} recovered while it waited"
                )
            self._failures = 0
            self._slot.failures.clear()
            await self._slot.give_back(self._pod)  # First, or the API would show two stops at once.
            self._services.leaderless.release(self)

    def _is_ordered(self) -> bool:
        """Return whether a restart on request has the container's slot."""
        return RestartOrder.read(self._pod, keys.ORDER_PREFIX + self._target.name) is not None

    async def _due_container(self) -> str | None:
        due = due_container(self._pod, self._target, self._age)
        if not self._services.cut_off():
            return due
        # The status is stale, but the runtime knows what runs. Nothing says whether a new container
        # has passed its startup probe, so it gets all the time that it could need.
        with suppress(CriError):
            running = await self._services.runtime.running(self._pod.uid, self._target.name)
            if running and running.id != bare_id(due or ""):
                age = self._age(running.id, running.created)
                return running.id if age >= self._target.startup_seconds else None
        return due

    def _age(self, container_id: str, started: datetime) -> float:
        """Return how long a container has run at least, whichever clock is wrong."""
        now = asyncio.get_running_loop().time()
        if self._first_seen[0] != bare_id(container_id):
            self._first_seen = (bare_id(container_id), now)
        by_stamp = (min(clock.now(), clock.on_this_node()) - started).total_seconds()
        return max(by_stamp, now - self._first_seen[1])

    def _unless_exited(self, result: Result | None) -> Result | None:
        """Drop the result for a container that has exited, unless that lasts.

        The API's status lags an exit by moments. If it stays behind, this is the wrong runtime.
        """
        now = asyncio.get_running_loop().time()
        if result or self._services.cut_off():
            self._missing_since = None
            return result
        self._missing_since = self._missing_since or now
        if now - self._missing_since < _STATUS_LAG_SECONDS:
            return None
        return Result(
            "error", f"the runtime at {self._services.runtime.socket} does not run this container"
        )

    def _adopt(self, container_id: str) -> bool:
        """Start on a container, from where an earlier agent left it. True if it was stopping it."""
        request = self._slot.request(self._pod, container_id)
        self._container_id, self._stopped, self.errors = container_id, False, 0
        self._failures = self._target.probe.failure_threshold if request else 0
        self._missing_since = None
        self._slot.failures.clear()
        self._services.leaderless.forget(self)
        return request is not None and request.stopping(clock.now())

    async def _resume_stop(self) -> None:
        """Finish a stop that an earlier agent began, if that container still runs.

        The status may be behind, and an HTTP hook would then reach the replacement.
        """
        with suppress(CriError):
            running = await self._services.runtime.running(self._pod.uid, self._target.name)
            self._stopped = running is None or running.id != bare_id(self._container_id)
        if not self._stopped:
            await self._stop("resumed")

    async def _seek_restart(self) -> None:
        pod, container_id, now = self._pod, self._container_id, clock.now()
        if not pod.active:
            return
        lasts = slot_time(self._slot.new_request(pod, container_id), self._services.settings)
        if usable := self._slot.usable_from(pod, container_id, now):
            if usable <= now:
                await self._slot.announce_stop(pod, container_id, lasts)
                await self._stop("granted")
            else:
                self.update(pod)
            return
        heard = await self._slot.ask(pod, container_id)
        period = max(self._target.probe.period_seconds, self._target.probe.timeout_seconds)
        if await self._services.leaderless.take_turn(
            self, pod, heard=heard, period=period, seconds=lasts.total_seconds()
        ):
            note = (
                "No leader has answered for a long time, so the agent restarts this container alone"
            )
            self._record("RestartingAlone", note, warning=True)
            await self._slot.announce_stop(pod, container_id, lasts)
            await self._stop("alone")

    async def _stop(self, authority: str) -> None:
        self._stopped = True
        self._services.leaderless.forget(self)
        await self._stopper.stop(self._pod, self._container_id, authority)

    def _report(self, result: Result) -> None:
        _PROBES.labels(result.outcome).inc()
        self.errors = self.errors + 1 if result.outcome == "error" else 0
        match result.outcome:
            case "failure" if not self._condemned:  # From then on, the leader says why it waits.
                self._record("Unhealthy", f"Liveness probe failed: {result.output}", warning=True)
            case "warning":  # It passes, and a healthy probe must not write on every tick.
                note = f"Liveness probe warning: {result.output}"
                self._record("ProbeWarning", note, warning=True, once=True)
            case "error":
                self._record("Unhealthy", f"Liveness probe errored: {result.output}", warning=True)
                if self.errors == LASTING_ERRORS:
                    note = (
                        f"The probe cannot be carried out, so it restarts nothing: {result.output}"
                    )
                    self._record("ProbeErroring", note, warning=True)

    def _record(self, reason: str, note: str, *, warning: bool = False, once: bool = False) -> None:
        notice = Notice(reason, note, warning)
        self._services.events.record(
            PODS, self._pod, notice, field_path=self._target.field_path, once=once
        )
