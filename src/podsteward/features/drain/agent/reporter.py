"""Reports on each draining pod that waits for quiet, or for its check."""

import asyncio
from collections.abc import Container
from contextlib import closing, nullcontext
from datetime import datetime
from typing import Generic, TypeVar

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.details import DetailedPod
from podsteward.core.errors import Problem
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.drain import check, keys
from podsteward.features.drain.agent.capture import CannotWatch, Capture
from podsteward.features.drain.rules.pod.progress import minimum_time_ends
from podsteward.features.drain.rules.pod.records import (
    NOT_ASKED,
    QUIET_SECONDS,
    RENEW_BEFORE,
    REPORT_LASTS,
    Report,
    awaited,
    mark_of,
    report_of,
)
from podsteward.features.drain.rules.pod.tuning import Timing, timing
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Conflict, NotFound
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.logs import Log
from podsteward.runtime.store import Store

P = TypeVar("P", bound=Pod)

_POLL_SECONDS = 0.1
_CHECK_SECONDS = _REPEAT_SECONDS = 1
_WRITE_SECONDS = 5
# How long the leader waits for an agent's first report. It can ask a check just as well itself.
_AGENT_SECONDS = {True: 5, False: 1}  # By whether the pod waits for quiet.

log = Log(__name__)


class Reporter(Generic[P]):
    """Reporter keeps a task for each such pod.

    An agent runs one for its node. The leader runs one with no `node`, which steps in for the pods
    that no agent reports on.
    """

    def __init__(
        self,
        settings: DrainSettings,
        *,
        client: Client,
        events: Recorder,
        pods: Store[P],
        exempt: Container[str],
        node: str = "",
    ) -> None:
        self._settings, self._events, self._pods = settings, events, pods
        self._exempt, self._node = exempt, node
        self._client = client.unthrottled().within(_WRITE_SECONDS)  # Each pod paces its own writes.
        self._tasks: dict[str, asyncio.Task[None]] = {}  # By UID.
        self._group = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._group:
            self._pods.subscribe(self._pod_changed)
            await asyncio.Future()

    def _drain_of(self, pod: P | None) -> tuple[str, datetime, Timing] | None:
        """Return all that a task rests on, if the pod needs one."""
        if pod is None or keys.MARK not in pod.annotations or pod.namespace in self._exempt:
            return None
        mark, times = mark_of(pod), timing(pod, self._settings)
        needed = pod.active and traffic.closed_by_us(pod) and (times.quiet or times.check)
        return (pod.uid, mark.started, times) if mark and needed and not awaited(pod) else None

    def _pod_changed(self, old: P | None, new: P | None) -> None:
        if (before := self._drain_of(old)) == (drain := self._drain_of(new)):
            return
        if before:
            self._tasks.pop(before[0]).cancel()
        if new and drain:
            self._tasks[new.uid] = self._group.create_task(self._follow(new, *drain[1:]))

    async def _follow(self, pod: P, started: datetime, times: Timing) -> None:
        try:
            capture = self._watch(pod, times) if self._node else None
            with closing(capture) if capture else nullcontext():
                await asyncio.sleep(0 if self._node else _AGENT_SECONDS[times.quiet])
                await self._report(pod, started, times, capture)
        except Exception:  # The drain then ends as with no agent, or at its deadline.
            log.fault("a drain's report crashed", object="/".join(pod.key))

    def _watch(self, pod: P, times: Timing) -> Capture | None:
        try:
            return Capture(pod, times) if times.quiet and isinstance(pod, DetailedPod) else None
        except CannotWatch as cause:
            self._fall_back(pod, str(cause))
            return None

    def _fall_back(self, pod: P, cause: str) -> None:
        note = f"The drain waits for its time alone, and not for quiet: {cause}"
        self._events.record(PODS, pod, Notice("TrafficUnwatched", note, warning=True), once=True)

    async def _report(
        self, pod: P, started: datetime, times: Timing, capture: Capture | None
    ) -> None:
        loop = asyncio.get_running_loop()
        mine = Report(pod.uid, started, started, self._node, check=NOT_ASKED if times.check else "")
        sent, sent_at, asked_at = mine, float("-inf"), float("-inf")
        while True:
            pod, now = self._pods.get(pod.key) or pod, clock.now()
            stored = report_of(pod, now=now)
            if stored and stored.node and not self._node:
                await asyncio.sleep(_REPEAT_SECONDS)
                continue
            if times.quiet and not self._node:
                self._fall_back(pod, f"no agent on node {pod.spec.node_name} reports on it")
            # Only now, as a worker may take the question for the order to stop.
            over = minimum_time_ends(pod, times)
            if times.check and over and over <= now and loop.time() >= asked_at + _CHECK_SECONDS:
                mine, asked_at = replace(mine, check=await check.ask(pod, times.check)), loop.time()
            mine = _with_traffic(mine, capture) if capture else mine
            shown = (
                stored
                and replace(stored, until=started) == mine
                and now < stored.until - RENEW_BEFORE
            )
            if mine != sent or (not shown and loop.time() >= sent_at + _REPEAT_SECONDS):
                sent, sent_at = mine, loop.time()
                await self._write(pod, replace(mine, until=clock.now() + REPORT_LASTS))
            await asyncio.sleep(_POLL_SECONDS)

    async def _write(self, pod: P, report: Report) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {keys.REPORT: report.encode()}}}
        try:
            await self._client.patch(PODS.at(*pod.key), patch)
        except (Conflict, NotFound):
            return  # The pod has gone.
        except (ApiError, Problem) as error:
            log.warning("cannot report on a drain", object="/".join(pod.key), error=str(error))


def _with_traffic(report: Report, capture: Capture) -> Report:
    capture.poll()
    if asyncio.get_running_loop().time() < capture.last_traffic + QUIET_SECONDS:
        return replace(report, traffic="flowing", traffic_seconds=0, kept=0)
    lasted = round(capture.last_traffic - capture.started, 1)
    return replace(report, traffic="quiet", traffic_seconds=lasted, kept=capture.kept)
