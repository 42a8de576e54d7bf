"""Tells how each group and queue stands, in its status and in Events, apart from the pass."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from podsteward.core.objects import EPOCH, Json, Key, Metadata, Object
from podsteward.core.verdict import Notice
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.rules.group.api import (
    IN_LINE,
    WAITING_FOR_TURN,
    PodGroup,
    Queue,
    Wait,
)
from podsteward.features.gang.rules.group.gang import Gang, named_workload
from podsteward.features.gang.rules.group.lifecycle import GroupDecision
from podsteward.features.gang.rules.group.patches import group_patch, queue_patch
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import Resource
from podsteward.runtime import clock
from podsteward.runtime.events import REMIND_SECONDS, Recorder
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store
from podsteward.scheduling.requests import Usage

# A status may change with every pod. This bounds the writes for each object.
MIN_INTERVAL = timedelta(seconds=1)


def queue_patches(
    queues: Iterable[Queue], groups: Iterable[PodGroup], allocated: Mapping[str, Usage]
) -> dict[str, Json]:
    """Return the patches that bring the queues' status up to date, by path."""
    by_queue: dict[str, list[PodGroup]] = {queue.name: [] for queue in queues}
    for group in groups if by_queue else ():
        by_queue.get(group.queue, []).append(group)
    each = ((q, queue_patch(q, by_queue[q.name], allocated.get(q.name, Counter()))) for q in queues)
    return {QUEUES.at("", queue.name, "status"): patch for queue, patch in each if patch}


class QueueReporter:
    """QueueReporter writes status patches, once a second for each object at most."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._due: dict[str, Json] = {}  # Merge patches by path. Each names the version it is for.
        self._rests_until: dict[str, datetime] = {}
        self._queue: WorkQueue[str] = WorkQueue("queue-status", self._write, workers=2)

    async def run(self) -> None:
        await self._queue.run()

    def replace(self, patches: dict[str, Json]) -> None:
        """Take these patches in place of whatever an earlier pass left unsent."""
        self._due = patches
        for path in patches:
            self._queue.add(path)

    async def _write(self, path: str) -> datetime | None:
        now = clock.now()
        if now < (rests_until := self._rests_until.get(path, now)):
            return rests_until
        self._rests_until.pop(path, None)
        if (patch := self._due.get(path)) is None:
            return None
        await self._client.patch(path, patch)
        if self._due.get(path) is patch:
            del self._due[path]
        self._rests_until[path] = now + MIN_INTERVAL
        return self._rests_until[path]


# Each pod that ends changes the numbers of the whole line. So the longer they have kept changing,
# the more rarely they are written.
FIRST_REST, MAX_REST = timedelta(seconds=2), timedelta(seconds=30)
_NO_EVENT = (WAITING_FOR_TURN.reason, "Preempting", "Preempted")  # Over at once, or told already.
TIME_TO_SETTLE = timedelta(seconds=4)
TIME_TO_ARRIVE = timedelta(minutes=1)  # That a new gang's pods are still being made is no news.
_REMIND = timedelta(seconds=REMIND_SECONDS)


@dataclass(slots=True)
class _Told:
    uid: str
    written: datetime | None = None
    rest: timedelta = FIRST_REST
    is_resting: bool = False  # A timer will bring it back.
    reason: str = ""  # Of its last Event, and when that was.
    reason_at: datetime | None = None


def _only_numbers_change(decision: GroupDecision) -> bool:
    conditions, wait = decision.gang.group.status.conditions, decision.wait
    if not (conditions and wait):
        return False
    old, new = conditions[0].reason, wait.reason
    return (old in IN_LINE and new in IN_LINE) or old == new == "NotEnoughTasks"


def _is_arriving(decision: GroupDecision) -> bool:
    return bool(
        decision.wait and decision.wait.reason == "NotEnoughTasks" and decision.gang.lacking
    )


def _first_report(decision: GroupDecision) -> datetime:
    """Return until when a gang's numbers are not worth a write, as its pods are coming or starting."""
    group, admitted = decision.gang.group, decision.record.admitted
    if _is_arriving(decision):
        return group.created + TIME_TO_SETTLE
    starting = decision.record.phase != "Completed" and not (decision.wait or group.unschedulable)
    return admitted + TIME_TO_SETTLE if admitted and starting else EPOCH


class GroupReporter:
    """GroupReporter writes what a pass found and that decides nothing, so it never delays a pass."""

    def __init__(
        self, settings: GangSettings, client: Client, events: Recorder, groups: Store[PodGroup]
    ) -> None:
        self._settings, self._client, self._events, self._groups = settings, client, events, groups
        self._latest: dict[Key, GroupDecision] = {}
        self._told: dict[Key, _Told] = {}
        self._queue: WorkQueue[Key] = WorkQueue("gang-status", self._report, workers=2)

    async def run(self) -> None:
        self._groups.subscribe(lambda old, new: self._forget(old) if old and not new else None)
        await self._queue.run()

    def _forget(self, group: PodGroup) -> None:
        self._told.pop(group.key, None)

    def replace(self, decisions: Iterable[GroupDecision]) -> None:
        """Take these decisions, whose records are stored, in place of an earlier pass's."""
        before, self._latest = self._latest, {each.gang.key: each for each in decisions}
        for key, new in self._latest.items():
            old, told = before.get(key), self._told.get(key)
            same = old and old.gang is new.gang and not new.explain and old.wait == new.wait
            if not (same or (told and told.is_resting and _only_numbers_change(new))):
                self._queue.add(key)

    def announce(self, gang: Gang, notice: Notice, *, on_workload: bool = True) -> None:
        """Record an Event on a group, and on the workload by which its users know it."""
        self._events.record(POD_GROUPS, gang.group, notice, once=True)
        if on_workload and (found := named_workload(gang)):
            about = Object(Metadata(found.name, namespace=gang.group.namespace, uid=found.uid))
            self._events.record(
                Resource(found.api_version, found.kind, ""), about, notice, once=True
            )

    async def _report(self, key: Key) -> datetime | None:
        decision, now = self._latest.get(key), clock.now()
        if told := self._told.get(key):
            told.is_resting = False
        if decision is None or self._groups.get(key) is not decision.gang.group:
            return None  # Another pass is due.
        if told is None or told.uid != decision.gang.group.uid:
            told = self._told[key] = _Told(decision.gang.group.uid)
        if now < (due := _first_report(decision)):
            return due
        routine = _only_numbers_change(decision)
        if told.written and now < (due := told.written + (told.rest if routine else MIN_INTERVAL)):
            told.is_resting = True
            return due
        if patch := group_patch(decision, self._settings, now=now):
            await self._client.patch(POD_GROUPS.at(*key), patch)
        if patch or routine:
            told.written, told.rest = now, min(told.rest * 4, MAX_REST) if routine else FIRST_REST
        if decision.wait is None:
            told.reason = ""
            return None
        arriving = _is_arriving(decision)
        if arriving and now < (due := decision.gang.group.created + TIME_TO_ARRIVE):
            return due
        self._tell(decision.gang, decision.wait, told, now, on_workload=not arriving)
        return now + _REMIND

    def _tell(
        self, gang: Gang, wait: Wait, told: _Told, now: datetime, *, on_workload: bool
    ) -> None:
        """Record an Event for a new reason. Others' progress changes the message, which is no news."""
        is_recent = told.reason_at is not None and now < told.reason_at + _REMIND
        is_news = wait.reason != told.reason or wait.needs_a_person or not is_recent
        if is_news and wait.reason not in _NO_EVENT:
            told.reason, told.reason_at = wait.reason, now
            notice = Notice(wait.reason, wait.message, warning=wait.needs_a_person)
            self.announce(gang, notice, on_workload=on_workload)
