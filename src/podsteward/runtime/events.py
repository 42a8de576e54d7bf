"""Records Kubernetes Events without ever making its caller wait."""

import asyncio
import socket
import uuid
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass

from podsteward.core.errors import Problem
from podsteward.core.objects import Json, Object, micro_timestamp
from podsteward.core.text import printable
from podsteward.core.verdict import Notice
from podsteward.kube.client import Client
from podsteward.kube.errors import (
    ApiError,
    Conflict,
    NotFound,
    ServerError,
    TooManyRequests,
    Unreachable,
)
from podsteward.kube.pacing import TokenBucket
from podsteward.kube.resources import EVENTS, Resource
from podsteward.runtime import clock, metrics
from podsteward.runtime.logs import Log

MAX_NOTE_BYTES = 1024
MAX_REMEMBERED = 4096
MAX_WAITING = 1000
REMIND_SECONDS = 1800  # Half the life of an Event.
RETRY_SECONDS = (1, 5, 20, 60)

log = Log(__name__)


@dataclass(slots=True)
class _Series:
    """_Series is one object's Events of one reason, so that a flood of one cannot silence another."""

    allowance: TokenBucket
    note: str = ""
    name: str = ""
    count: int = 0
    told: float = 0


@dataclass(slots=True)
class _Pending:
    """_Pending is an Event that the API server does not have yet."""

    event: Json
    series: _Series
    failures: int = 0


class Recorder:
    """Recorder queues Events, thins repeats, and sends them in the background."""

    def __init__(self, client: Client, component: str, *, rate: float = 25) -> None:
        self._client = client.unthrottled()  # Events must not use up the rate of real work.
        self._pace = TokenBucket(rate=rate, burst=int(rate * 4))
        self._routine = TokenBucket(rate=1, burst=50)
        self._component = component
        self._series: OrderedDict[tuple[str, str, str], _Series] = OrderedDict()
        self._outbox: asyncio.Queue[_Pending] = asyncio.Queue(MAX_WAITING)

    def record(
        self,
        resource: Resource,
        about: Object,
        notice: Notice,
        *,
        field_path: str = "",
        once: bool = False,
    ) -> None:
        """Queue an Event about an object.

        With `once`, a notice that repeats a recent one is dropped: it tells of a lasting state.
        """
        if notice.routine and not self._routine.take():
            metrics.EVENTS_DROPPED.labels("burst").inc()
            return
        key = (about.uid, field_path, notice.reason)
        series = self._series.pop(key, None) or _Series(TokenBucket(rate=1 / 300, burst=25))
        self._series[key] = series
        if len(self._series) > MAX_REMEMBERED:
            self._series.popitem(last=False)
        note = (
            printable(notice.note).encode(errors="replace")[:MAX_NOTE_BYTES].decode(errors="ignore")
        )
        now = asyncio.get_running_loop().time()
        if once and note == series.note and now < series.told + REMIND_SECONDS:
            return
        if self._outbox.full() or not series.allowance.take():
            metrics.EVENTS_DROPPED.labels("overflow" if self._outbox.full() else "rate").inc()
            return
        if note != series.note:
            series.note, series.count = note, 0
            series.name = f"{about.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
        series.count, series.told = series.count + 1, now
        stamp = micro_timestamp(clock.now())
        regarding = {"namespace": about.namespace, "fieldPath": field_path}
        event = EVENTS.manifest(
            {"name": series.name, "namespace": about.namespace or "default"},
            regarding=resource.reference(about) | regarding,
            type="Warning" if notice.warning else "Normal",
            reason=notice.reason,
            action=notice.reason,
            note=note,
            eventTime=stamp,
            series={"count": series.count, "lastObservedTime": stamp} if series.count > 1 else None,
            reportingController=f"podsteward.io/{self._component}",
            reportingInstance=socket.gethostname()[:128],
        )
        self._outbox.put_nowait(_Pending(event, series))

    async def run(self) -> None:
        while True:
            pending = await self._outbox.get()
            await self._pace.wait()
            try:
                await self._send(pending.event)
            except (Unreachable, ServerError, TooManyRequests) as error:
                if pending.failures < len(RETRY_SECONDS):
                    delay, pending.failures = RETRY_SECONDS[pending.failures], pending.failures + 1
                    asyncio.get_running_loop().call_later(delay, self._retry, pending, error)
                else:
                    self._give_up(pending, error)
            except (ApiError, Problem) as error:
                self._give_up(pending, error)

    async def flush(self) -> None:
        """Send what is queued now, once. This is for a review, which has no task to `run` us."""
        while not self._outbox.empty():
            pending = self._outbox.get_nowait()
            try:
                await self._send(pending.event)
            except (ApiError, Problem) as error:
                self._give_up(pending, error)

    def _retry(self, pending: _Pending, error: Exception) -> None:
        if self._outbox.full():
            self._give_up(pending, error)
        else:
            self._outbox.put_nowait(pending)

    def _give_up(self, pending: _Pending, error: Exception) -> None:
        pending.series.told = float("-inf")  # Nobody was told, so a repeat is no duplicate.
        metrics.EVENTS_DROPPED.labels("error").inc()
        write = log.debug if "being terminated" in str(error) else log.warning
        write("an Event was not recorded", reason=pending.event["reason"], error=str(error))

    async def _send(self, event: Json) -> None:
        namespace, name = event["metadata"]["namespace"], event["metadata"]["name"]
        if event["series"]:
            with suppress(NotFound):  # Events expire, and then the series starts a new one.
                await self._client.patch(EVENTS.at(namespace, name), {"series": event["series"]})
                return
        with suppress(Conflict):  # An earlier try has landed after all.
            await self._client.create(EVENTS.at(namespace), event)
