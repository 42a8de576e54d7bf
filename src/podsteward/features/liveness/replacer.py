"""Evicts the pods that restarts do not mend."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.objects import Key, timestamp
from podsteward.core.pod import Pod
from podsteward.core.text import counted
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.liveness import keys
from podsteward.features.liveness.declarations import REPLACEMENTS
from podsteward.features.liveness.rules.replacement import (
    Replaced,
    asked_restarts,
    next_replacement,
    replacement_fault,
    unmended,
    why_kept,
)
from podsteward.features.liveness.rules.restart import RestartHistory, RestartRequest, failure_of
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, NotFound
from podsteward.kube.resources import PODS, Resource, resource_of
from podsteward.runtime import clock, tally
from podsteward.runtime.events import Recorder
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.kinds import kind_of

_RETRY = timedelta(seconds=5)  # As kubectl drain does.
_LONGEST_PERIOD_SECONDS = 3600


@dataclass(slots=True)
class _Choice:
    """_Choice is the one pod of a workload that is to be replaced."""

    due: datetime
    refused: bool = False  # Its last eviction was, so its restarts go on meanwhile.
    accepted: bool = False  # It is gone, or drain has taken it on.


class Replacer:
    """Replacer chooses one pod of a workload at a time, and evicts it until that succeeds."""

    def __init__(
        self,
        *,
        client: Client,
        events: Recorder,
        pods: Store[Pod],
        workloads: Workloads,
        wake: Callable[[str], None],
    ) -> None:
        """`wake` asks for a namespace's budgets to be planned again."""
        self._client, self._events, self._pods, self._workloads = client, events, pods, workloads
        self._wake = wake
        self._chosen: dict[Key, _Choice] = {}
        self._queue: WorkQueue[Key] = WorkQueue("liveness-replace", self._evict)

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        await self._queue.run()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (
            new and new.uid == old.uid and new.active and unmended(new, now=clock.now())
        ):
            self._chosen.pop(old.key, None)

    def replaces(self, pod: Pod) -> bool:
        choice = self._chosen.get(pod.key)
        return choice is not None and not choice.refused

    def choose(
        self,
        failing: Collection[Pod],
        siblings: Callable[[], Collection[Pod]],
        replicas: int,
        *,
        obstacle: Callable[[Pod], str | None],
    ) -> datetime | None:
        """Choose among one workload's failing pods, and return when to look again."""
        now, one_goes, waits = clock.now(), False, False
        for pod in sorted(failing, key=lambda pod: (pod.key not in self._chosen, pod.created)):
            if fault := replacement_fault(pod):
                self._tell(pod, "NotReplaced", fault)
            if (request := unmended(pod, now=now)) is None:
                # A restart that brings nothing back changes nothing, so only time tells of it.
                waits |= bool(
                    asked_restarts(pod) and (last := failure_of(pod)) and last.stopping_until
                )
                continue
            owner, waits = self._workloads.owner(pod), True
            if traffic.is_marked(pod) or (
                (choice := self._chosen.get(pod.key)) and choice.accepted
            ):
                one_goes = True
                continue
            why = obstacle(pod) or why_kept(pod, owner, siblings(), replicas)
            if owner and not why and (due := next_replacement(pod, owner, now=now)[1]) > now:
                why = f"it is itself a replacement; it may go from {timestamp(due)}"
            if why or one_goes:
                self._chosen.pop(pod.key, None)
                if why:
                    self._tell(pod, "NotReplaced", f"Restarts do not mend it, but {why}")
                continue
            one_goes = True
            if pod.key not in self._chosen:
                # When an outage has just ended, this pod's next probe may pass as its siblings' did.
                period = min(max(request.period, 1), _LONGEST_PERIOD_SECONDS)
                self._chosen[pod.key] = _Choice(now + timedelta(seconds=2 * period))
                self._queue.add(pod.key)
        return now + _RETRY if waits else None  # A sibling that turns Ready wakes nobody.

    async def _evict(self, key: Key) -> datetime | None:
        choice, pod, now = self._chosen.get(key), self._pods.get(key), clock.now()
        owner = self._workloads.owner(pod) if pod else None
        if not (
            choice
            and pod
            and (kind := kind_of(pod.controller))
            and owner
            and (request := unmended(pod, now=now))
        ):
            return None
        if now < choice.due:
            return choice.due
        try:
            await self._client.create(PODS.at(*key, "eviction"), _eviction(pod), traffic.NO_HOLD)
            refused = False
        except NotFound:
            return None
        except ApiError as error:
            if refused := traffic.DELETION_UNDER_WAY not in error.causes:
                self._tell(pod, "NotReplaced", f"Its eviction is refused, and retried: {error}")
        if not (refused or choice.accepted):
            await self._record(pod, resource_of(kind), owner, request)
        choice.accepted = not refused
        if choice.refused != refused:
            choice.refused = refused
            self._wake(pod.namespace)
        return clock.now() + _RETRY

    async def _record(
        self, pod: Pod, kind: Resource, owner: Workload, request: RestartRequest
    ) -> None:
        """Leave on the owner what would else go with the pod."""
        record, _ = next_replacement(pod, owner, now=clock.now())
        if record == Replaced.read(owner, keys.REPLACED):
            return
        histories = RestartHistory.read_all(pod, keys.HISTORY_PREFIX).values()
        last = max(histories, key=lambda each: each.at, default=None)
        record = replace(record, name=pod.name, failures=last.failures if last else ())
        metadata = {"uid": owner.uid, "annotations": {keys.REPLACED: record.encode()}}
        await self._client.patch(kind.at(*owner.key), {"metadata": metadata})
        tally.count(pod, REPLACEMENTS)
        note = (
            f"Pod {pod.name} on {pod.spec.node_name} is evicted, as "
            f"{counted(request.restarts, 'restart')} did not mend it: {request.failure}"
        )
        self._tell(pod, "Replacing", note)
        self._events.record(kind, owner, Notice("Replacing", note, warning=True))

    def _tell(self, pod: Pod, reason: str, note: str) -> None:
        self._events.record(PODS, pod, Notice(reason, note, warning=True), once=True)


def _eviction(pod: Pod) -> dict[str, object]:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
