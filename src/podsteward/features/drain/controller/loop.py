"""Keeps the readiness gate, and carries each marked pod through to its deletion."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from datetime import datetime

from podsteward.core import traffic
from podsteward.core.node import Node
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.settings import Unenforced
from podsteward.core.traffic import is_out
from podsteward.core.verdict import Notice
from podsteward.core.workload import Workload
from podsteward.features.drain.controller.effects import carry_out
from podsteward.features.drain.controller.endpoints import EndpointsKeeper
from podsteward.features.drain.controller.metrics import measuring
from podsteward.features.drain.controller.node_ends import NodeEnds
from podsteward.features.drain.controller.owner_caps import OwnerCaps
from podsteward.features.drain.controller.replacements import Replacements
from podsteward.features.drain.rules.admission.other_webhooks import (
    WebhookConfiguration,
    kusionstack_runs,
)
from podsteward.features.drain.rules.plan.drain import (
    Facts,
    managed,
    plan_drain,
    plan_lapse,
    plan_node_end,
)
from podsteward.features.drain.rules.plan.owner import Siblings, owners_word
from podsteward.features.drain.rules.plan.replacing import plan_replacement
from podsteward.features.drain.rules.plan.steps import Delete, Plan, Release, SetGate
from podsteward.features.drain.rules.pod.progress import progress
from podsteward.features.drain.rules.pod.records import Mark, awaited, labelled, mark_of, retry_of
from podsteward.features.drain.rules.pod.sleep import follows_kusionstack
from podsteward.features.drain.rules.pod.tuning import timing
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
        webhooks: Store[WebhookConfiguration],
    ) -> None:
        self._settings, self._client, self._events = settings, client, events
        self._pods, self._webhooks, self._exempt = pods, webhooks, exempt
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
        self._node_ends = NodeEnds(
            settings,
            client=client,
            pods=pods,
            nodes=nodes,
            unenforced=Unenforced(settings, exempt),
            wake=self._queue.add,
        )
        self._drained_since: dict[str, datetime] = {}  # By UID. If lost, a hand-off starts again.
        # By UID: how often a policy has refused a release. We then try to doom the pod alone.
        self._refusals = Counter[str]()
        self._lapsed: dict[str, datetime] = {}  # By UID: drained pods in service when we began.
        # UIDs. A label that was there before the opt-in must not delete a pod when the opt-in comes.
        self._newly_labelled: set[str] = set()

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._webhooks.subscribe(lambda *_: self._review_all())
        with measuring(self._settings, self._pods, self._events):
            async with running(self._endpoints.run, self._node_ends.run):
                await self._endpoints.listed()
                out = (pod for pod in self._pods if is_out(pod) and mark_of(pod))
                lapsed = (pod.uid for pod in out if self._endpoints.has_lapsed(pod))
                self._lapsed = dict.fromkeys(lapsed, clock.now())
                await self._queue.run()

    def _review_all(self) -> None:
        for pod in filter(follows_kusionstack, self._pods):
            self._queue.add(pod.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            self._drained_since.pop(old.uid, None)
            self._refusals.pop(old.uid, None)
            self._replacements.forget(old)
        if old and not (new and is_out(new)):
            self._lapsed.pop(old.uid, None)
        if old and not (new and new.uid == old.uid and labelled(new)):
            self._newly_labelled.discard(old.uid)
        elif old and not labelled(old) and managed(old):
            self._newly_labelled.add(old.uid)
        if new and managed(new):
            self._queue.add(new.key)

    async def _reconcile(self, key: Key) -> datetime | None:
        pod, now = self._pods.get(key), clock.now()
        if pod is None or (follows_kusionstack(pod) and kusionstack_runs(self._webhooks)):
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
        if plan.dismisses:
            await self._replacements.dismiss(pod)
        try:
            taken = await carry_out(self._client, pod, plan)
        except (Forbidden, Invalid, NoEffect) as refusal:
            if not isinstance(plan.step, Release):
                raise
            self._refusals[pod.uid] += 1
            note = f"The pod drains under its ReplicaSet, as a policy refuses our change to it: {refusal}"
            self._events.record(PODS, pod, Notice("ReleaseRefused", note, warning=True), once=True)
            return now
        if taken.notice:
            once = taken.step is None or isinstance(taken.step, Delete)
            self._events.record(PODS, pod, taken.notice, once=once)
        return plan.wake_at

    async def _plan(self, pod: Pod, now: datetime) -> Plan:
        mark, settings = mark_of(pod) if pod.active else None, self._settings
        if mark and progress(pod, settings, now=now).drained and not awaited(pod):
            self._drained_since.setdefault(pod.uid, now)
        else:
            self._drained_since.pop(pod.uid, None)
        facts = Facts(
            excluded=pod.namespace in self._exempt,
            drained_since=self._drained_since.get(pod.uid),
            label_is_new=pod.uid in self._newly_labelled,
            awaits_member=self._caps.awaits_member(pod, now=now),
            found_in_service=self._lapsed.get(pod.uid),
        )
        if mark is None:
            return plan_drain(pod, settings, facts, now=now)
        end = self._node_ends.of(pod)
        if end and (sooner := plan_node_end(pod, mark, end, settings, now=now)):
            return sooner
        plan = plan_lapse(pod, mark, now=now) or await self._plan_marked(pod, mark, facts, now)
        lapses = retry.until if mark.tentative and (retry := retry_of(pod)) else None
        moments = [each for each in (plan.wake_at, lapses) if each and each > now]
        return replace(plan, wake_at=min(moments, default=plan.wake_at))

    async def _plan_marked(self, pod: Pod, mark: Mark, facts: Facts, now: datetime) -> Plan:
        settings, deployment = self._settings, self._replacements.deployment_above(pod)
        if record := awaited(pod):
            missing = await self._replacements.missing(pod, mark, record, now=now)
            refusal = await self._replace(pod, mark, now) if missing else ""
            ends = bool((end := self._node_ends.of(pod)) and end.kills)
            return plan_replacement(
                pod, mark, settings, missing=missing, refusal=refusal, ends=ends, now=now
            )
        recreates = deployment is not None and deployment.spec.strategy.type != "RollingUpdate"
        if recreates:
            deployment = None  # Its new pods must wait for the old.
        if mark.by_owner:
            siblings, refusals = self._siblings(pod, deployment, now), self._refusals[pod.uid]
            facts = owners_word(pod, mark, settings, deployment, siblings, facts, refusals, now=now)
        elif self._replacements.scaler_of(pod) and not recreates and timing(pod, settings).quiet:
            # kube-proxy keeps sending to a Service's last pod, which so turns quiet only once it
            # is replaced.
            await self._replace(pod, mark, now)
        return plan_drain(pod, settings, facts, now=now)

    async def _replace(self, pod: Pod, mark: Mark, now: datetime) -> str:
        """Start the pod's replacement if one is due, and say why if that is refused."""
        name, refusal = await self._replacements.start(pod, mark, now=now)
        if name:
            note = f"Starting {name} in its place, as {mark.requester or 'a label'} wants it gone"
            self._events.record(PODS, pod, Notice("ReplacingFirst", note))
        return refusal

    def _siblings(self, pod: Pod, deployment: Workload | None, now: datetime) -> Siblings:
        caps, replicas = self._caps, self._replacements
        return Siblings(
            self._caps.allows(pod, now=now),
            caps.not_closing(caps.by_owner[pod.controller.uid if pod.controller else ""]),
            lambda: caps.not_closing(replicas.pods_of(deployment) if deployment else ()),
            caps.by_owner[deployment.uid if deployment else ""],
        )
