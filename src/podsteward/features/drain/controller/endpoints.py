"""Keeps the annotation that has the webhook show draining pods as terminating."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Container
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from podsteward.core import traffic
from podsteward.core.objects import Key, Object
from podsteward.core.pod import Pod
from podsteward.core.verdict import Notice
from podsteward.features.drain import keys
from podsteward.features.drain.controller.services import is_for_peers, write_endpoints
from podsteward.features.drain.rules.pod.progress import returning_until
from podsteward.features.drain.rules.traffic import endpoints as rules
from podsteward.features.drain.rules.traffic.endpoints import EndpointSlice, Withdrawals
from podsteward.kube.client import Client
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import ENDPOINT_SLICES, ENDPOINTS, PODS
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running, supervised
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.store import Store

_PATIENCE = timedelta(seconds=5)  # How long a gate waits once a write of its endpoints has failed.
_RETRY = timedelta(seconds=0.5)
_LOOK_AGAIN = timedelta(seconds=2)
_WRITE_SECONDS = 10


@dataclass(slots=True)
class _Closing:
    """_Closing is a pod whose gate closes once these Services have been written."""

    pod: Key
    services: set[str]
    due: datetime | None = None  # Set by the first write that fails.


@dataclass(slots=True)
class _Written:
    """_Written is what one Service was last given."""

    withdrawals: Withdrawals | None  # None until a write has succeeded.
    at: datetime
    repeats: int = 0  # Writes since, which the webhook has missed too.


class EndpointsKeeper:
    """EndpointsKeeper withdraws pods from their Services, and puts them back. Its key is the Service.

    It has a watch of its own, so that drains go on if the slices cannot be listed.
    """

    def __init__(
        self,
        *,
        client: Client,
        events: Recorder,
        pods: Store[Pod],
        unenforced: Container[str],
        wake: Callable[[Key], None],
    ) -> None:
        """`wake` is told of each pod whose gate may close now."""
        # Its few workers bound these writes. Each pod's drain begins only with its own.
        self._client, self._events = client.unthrottled().within(_WRITE_SECONDS), events
        self._pods, self._unenforced, self._wake = pods, unenforced, wake
        self.slices = Informer(client, ENDPOINT_SLICES, EndpointSlice, labels=rules.MANAGED)
        self._by_service = self.slices.index(lambda each: f"{each.namespace}/{each.service}")
        self._slices_of: dict[str, tuple[str, ...]] = {}  # From a pod's UID to the slices' names.
        self._out = pods.index(lambda pod: pod.uid if pod.active and traffic.is_out(pod) else None)
        self._closing: dict[str, _Closing] = {}
        self._written: dict[Key, _Written] = {}
        self._queue: WorkQueue[Key] = WorkQueue("drain-endpoints", self._reconcile, workers=8)

    async def run(self) -> None:
        self.slices.subscribe(self._slice_changed)
        self._pods.subscribe(self._pod_changed)
        leftovers = partial(supervised, "drain-endpoints", self._queue_leftovers)
        async with running(self.slices.run, leftovers):
            await self._queue.run()

    async def _queue_leftovers(self) -> None:
        """Queue the Services whose Endpoints an earlier leader has annotated. It may have died between
        its write to them and that to their slices.
        """
        await self.slices.synced.wait()
        async for page in self._client.pages(ENDPOINTS.at(), Object):
            for each in page:
                if keys.TERMINATING in each.annotations:
                    self._written.setdefault(each.key, _Written(None, clock.now()))
                    self._queue.add(each.key)

    async def listed(self) -> None:
        """Return once the slices are listed, or cannot be."""
        while not (self.slices.listed or self.slices.failure):
            await asyncio.sleep(0.05)

    def has_lapsed(self, pod: Pod) -> bool:
        """Return whether a Service sends to a pod that we have withdrawn, or should have."""
        slices = self._slices_with(pod)
        return any(
            each.sends_to(pod.uid) for each in slices if rules.HEADLESS_LABEL not in each.labels
        )

    def withdraw(self, pod: Pod) -> datetime | None:
        """Withdraw a pod whose gate is about to close, and return until when the gate should wait.

        `drain-seconds` count from the gate, so it waits however long the line of writes is. And if it
        closed first, kube-proxy would drop the last pod of a Service for a moment.
        """
        if pod.uid not in self._closing:
            services = self._services_of(pod)
            self._closing[pod.uid] = _Closing(pod.key, services)
            for service in services:
                self._queue.add((pod.namespace, service))
        closing = self._closing[pod.uid]
        due = closing.due or clock.now() + _PATIENCE
        if closing.services and clock.now() >= due:
            self._warn(pod, min(closing.services))
        return due if closing.services and clock.now() < due else None

    def _slices_with(self, pod: Pod) -> list[EndpointSlice]:
        names = ((pod.namespace, name) for name in self._slices_of.get(pod.uid, ()))
        return list(filter(None, map(self.slices.get, names)))

    def _services_of(self, pod: Pod) -> set[str]:
        return {each.service for each in self._slices_with(pod)}

    def _slice_changed(self, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        before, after = (each.pod_uids if each else set() for each in (old, new))
        changed = new or old or EndpointSlice()
        for uid in before ^ after:
            names = set(self._slices_of.pop(uid, ())) - {changed.name}
            if names := names | ({changed.name} if uid in after else set()):
                self._slices_of[uid] = tuple(names)
        annotated = any(each and keys.TERMINATING in each.annotations for each in (old, new))
        if annotated or any(self._out[uid] for uid in after - before):
            self._queue.add((changed.namespace, changed.service))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            closing = pod.uid in self._closing
            if closing and not (new and new.uid == pod.uid and _is_yet_to_close(new)):
                del self._closing[pod.uid]
            if closing or traffic.is_out(pod) or (self._written and returning_until(pod)):
                for service in self._services_of(pod):
                    self._queue.add((pod.namespace, service))

    async def _reconcile(self, key: Key) -> datetime | None:
        closing = {
            uid: each
            for uid, each in self._closing.items()
            if each.pod[0] == key[0] and key[1] in each.services
        }
        unshown = set(closing)
        try:
            later = await self._update(key, list(self._by_service["/".join(key)]), unshown)
        finally:
            for uid, each in closing.items():
                if uid in unshown:
                    each.due = each.due or clock.now() + _PATIENCE
                else:
                    each.services.discard(key[1])
                self._wake(each.pod)
        return clock.now() + _RETRY if unshown else later

    async def _update(
        self, key: Key, slices: Collection[EndpointSlice], unshown: set[str]
    ) -> datetime | None:
        """Write one Service. Of the pods in `unshown`, leave those that it still sends to."""
        now = clock.now()
        wanted = {each.key: self._wanted(each, now) for each in slices}
        headless = any(rules.HEADLESS_LABEL in each.labels for each in slices)
        if headless and any(wanted.values()) and await is_for_peers(self._client, key):
            wanted = {each.key: {} for each in slices}
        whole = {uid: entry for some in wanted.values() for uid, entry in some.items()}
        unshown &= {uid for uid in whole if any(each.sends_to(uid) for each in slices)}
        written = self._written.get(key)
        missed = self._missed(slices) if written and now >= written.at + _LOOK_AGAIN else []
        due = [
            each
            for each in slices
            if missed
            or rules.withdrawals_on(each) != wanted[each.key]
            or any(map(each.sends_to, unshown))
        ]
        if due or whole != (written.withdrawals if written else {}):
            steps: list[Callable[[], Awaitable[None]]] = [
                lambda: all_of(self._write_slice(each, wanted[each.key], unshown) for each in due),
                partial(write_endpoints, self._client, key, whole, self._pods),
            ]
            # An uninstall finds the Endpoints that need a look by their slices' annotation.
            if any(uid not in whole for each in due for uid in rules.withdrawals_on(each)):
                steps.reverse()
            self._written[key] = _Written(None, written.at if written else now)
            try:
                await steps[0]()
            finally:
                await steps[1]()
            repeats = written.repeats + 1 if written and missed else 0
            self._written[key] = _Written(whole, clock.now(), repeats)
            for pod in missed if repeats > 1 else ():
                self._warn(pod, key[1])
        if not whole:
            self._written.pop(key, None)
        return now + _LOOK_AGAIN if whole else None

    def _wanted(self, endpoints: EndpointSlice, now: datetime) -> Withdrawals:
        earlier, wanted = rules.withdrawals_on(endpoints), {}
        for uid in () if endpoints.namespace in self._unenforced else endpoints.pod_uids:
            entry, closing = earlier.get(uid), self._closing.get(uid)
            key = closing.pod if closing else (endpoints.namespace, entry.pod) if entry else None
            pod = self._pods.get(key) if key else next(iter(self._out[uid]), None)
            if pod and pod.uid == uid:
                entry = rules.withdrawal_of(pod, entry, closing=bool(closing), now=now)
            if entry and now < entry.until:
                wanted[uid] = entry
        return wanted

    def _missed(self, slices: Collection[EndpointSlice]) -> list[Pod]:
        """List the pods that have an entry and are not terminating, as the webhook missed a write."""
        return [
            pod
            for each in slices
            if (entries := rules.withdrawals_on(each))
            for endpoint in each.endpoints or ()
            if endpoint.target_ref.uid in entries and not endpoint.conditions.terminating
            for pod in self._out[endpoint.target_ref.uid]
        ]

    async def _write_slice(
        self, endpoints: EndpointSlice, wanted: Withdrawals, unshown: set[str]
    ) -> None:
        patch = rules.slice_patch(rules.withdrawals_on(endpoints), wanted, endpoints.pod_uids)
        with suppress(NotFound):
            path = ENDPOINT_SLICES.at(*endpoints.key)
            after = await self._client.patched(path, patch, view=EndpointSlice)
            # The write lands unchanged if the webhook is too busy to edit it.
            unshown -= {uid for uid in unshown & wanted.keys() if not after.sends_to(uid)}

    def _warn(self, pod: Pod, service: str) -> None:
        note = (
            f"The Service {service} does not show this pod as terminating, as its EndpointSlices "
            "do not reach the webhook, or cannot be written; run `podsteward check`"
        )
        self._events.record(PODS, pod, Notice("EndpointsUnchanged", note, warning=True), once=True)


def _is_yet_to_close(pod: Pod) -> bool:
    asked = keys.MARK in pod.annotations or traffic.live_claims(
        pod, traffic.WITHDRAW_PREFIX, now=clock.now()
    )
    return bool(pod.active and asked and not traffic.is_out(pod))
