"""Grants restart slots. It runs in every mode, since pods with moved probes outlive a change of it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.lease import Lease
from podsteward.core.objects import Object, OwnerReference
from podsteward.core.pod import Pod
from podsteward.features.liveness import keys
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.disruptions import Disruptions
from podsteward.features.liveness.failures import Failing, FailureReporter
from podsteward.features.liveness.replacer import Replacer
from podsteward.features.liveness.rules.budget import BudgetPlan, involved, outcomes, plan_budget
from podsteward.features.liveness.rules.probe import has_stored_probes
from podsteward.features.liveness.rules.restart import failure_of, paused
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import PODS
from podsteward.runtime import clock, metrics, tally
from podsteward.runtime.events import Recorder
from podsteward.runtime.expectations import Expectations, WriteBackoff
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads
from podsteward.workloads.kinds import REPLICA_SET

_RESTARTING = metrics.GaugeByNamespace(
    "podsteward_restarting_containers", "Containers that hold a restart slot."
)
_DEFERRED = metrics.GaugeByNamespace(
    "podsteward_deferred_restarts", "Failed containers that wait for a slot."
)
_OUTAGES = metrics.GaugeByNamespace(
    "podsteward_shared_outages", "Workloads of which most pods fail their liveness probe at once."
)
# The pods of an outage reach their threshold within a period. Until then, one may look alone.
_OUTAGE_SHOWS_SECONDS = 2
_ASK_AGAIN = timedelta(seconds=1)  # A disruption budget, which we do not watch.


class BudgetController:
    """BudgetController grants restarts within each workload's budget.

    Its key is the namespace, so that no two workers ever count one workload's slots.
    """

    def __init__(
        self,
        settings: LivenessSettings,
        *,
        drain_seconds: int,
        home: str,
        client: Client,
        events: Recorder,
        pods: Store[Pod],
        namespaces: Store[Object],
        workloads: Workloads,
        agents: Agents,
        withdraws_in: Callable[[str], bool] = lambda namespace: True,
    ) -> None:
        self._settings, self._drain_seconds, self._home = settings, drain_seconds, home
        self._events, self._withdraws_in = events, withdraws_in
        self._pods, self._namespaces = pods, namespaces
        self._workloads, self._agents = workloads, agents
        self._queue: WorkQueue[str] = WorkQueue("liveness", self._reconcile, workers=4)
        self._involved = pods.index(lambda pod: pod.namespace if involved(pod) else None)
        self._by_owner = pods.index(
            lambda pod: (
                o.uid if has_stored_probes(pod) and pod.active and (o := pod.controller) else None
            )
        )
        self._replica_sets = workloads.stores[REPLICA_SET].index(
            lambda each: each.controller.uid if each.controller and each.spec.replicas else None
        )
        self._expectations = Expectations(
            client, PODS, pods, lambda pod: self._queue.add(pod.namespace)
        )
        self._unwritable = WriteBackoff("liveness-writes")
        self._counts: dict[str, tuple[int, int]] = {}
        self._disruptions = Disruptions(client)
        self._by_namespace = pods.index(lambda pod: pod.namespace)
        self._failures = FailureReporter(events)
        self._replacer = Replacer(
            client=client, events=events, pods=pods, workloads=workloads, wake=self._queue.add
        )

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        self._namespaces.subscribe(lambda old, new: self._wake_all(paused(old) != paused(new)))
        self._agents.leases.subscribe(self._agent_changed)
        with metrics.reporting(
            {
                _RESTARTING: lambda: Counter(
                    {name: each[0] for name, each in self._counts.items()}
                ).elements(),
                _DEFERRED: lambda: Counter(
                    {name: each[1] for name, each in self._counts.items()}
                ).elements(),
                _OUTAGES: self._failures.namespaces,
            }
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._queue.run())
                tasks.create_task(self._replacer.run())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._disruptions.observe(old, new)
        if old and new and old.uid == new.uid and involved(old):
            for action in outcomes(old, new):
                tally.count(new, action)
        for pod in (old, new):
            if pod and involved(pod):
                self._queue.add(pod.namespace)

    def _agent_changed(self, old: Lease | None, new: Lease | None) -> None:
        self._wake_all(old is None or old.expires <= clock.now())

    def _wake_all(self, needed: bool) -> None:
        for namespace in self._involved if needed else ():
            self._queue.add(namespace)

    async def _reconcile(self, namespace: str) -> datetime | None:
        await self._disruptions.give_back(namespace)
        for pod in {pod.controller: pod for pod in self._involved[namespace]}.values():
            await self._workloads.read_scale(pod)
        retry_at = self._unwritable.expire(clock.now())
        workloads: dict[str, list[Pod]] = defaultdict(list)
        for pod in self._involved[namespace]:
            top = (self._workloads.top(pod)[0] or pod).uid
            workloads[top].append(pod)

        plans, moments = [], [retry_at]
        failing = {top: each for top, pods in workloads.items() if (each := self._failing(pods))}
        self._failures.report(namespace, failing.values())
        for top, pods in workloads.items():
            moments.append(self._replace(failing[top]) if top in failing else None)
            refusals: dict[str, str] = {}
            plan = self._plan(pods, refusals)
            # Until the cache shows our last write, the same slot could be given twice.
            if not any(pod in self._expectations for pod in pods):
                plan = await self._within_disruption_limits(plan, pods, refusals)
                self._stage(plan)
            plans.append(plan)
            moments += (plan.wake_at, *self._tell(plan, failing.get(top)))
            moments += [clock.now() + _ASK_AGAIN] if any(refusals.values()) else []
        self._counts[namespace] = (sum(p.restarting for p in plans), sum(p.deferred for p in plans))
        if not plans:
            del self._counts[namespace]
        await all_of(
            self._send(p) for p in self._expectations.targets() if p.namespace == namespace
        )
        return min(filter(None, moments), default=None) if plans else None

    async def _within_disruption_limits(
        self, plan: BudgetPlan, pods: list[Pod], refusals: dict[str, str]
    ) -> BudgetPlan:
        """Plan again, until each healthy pod that would be restarted has an eviction's slot."""
        while due := [e.pod for e in plan.ledgers if e.disrupts and e.pod.uid not in refusals]:
            reference = self._workloads.top(due[0])[0]
            siblings = [
                each
                for each in self._by_namespace[due[0].namespace]
                if each.uid == due[0].uid
                or (reference and self._workloads.top(each)[0] == reference)
            ]
            why = await self._disruptions.take(due[0], siblings, *self._workloads.sized(due[0]))
            refusals[due[0].uid] = why
            plan = self._plan(pods, refusals)
        return plan

    def _failing(self, pods: list[Pod]) -> Failing | None:
        if not (failed := list(filter(failure_of, pods))):
            return None
        top = self._workloads.top(pods[0])[0] or OwnerReference(kind="Pod", name=pods[0].name)
        return Failing(top, failed, self._replicas(pods))

    def _replace(self, failing: Failing) -> datetime | None:
        def siblings() -> list[Pod]:
            owners = {pod.controller.uid for pod in failing.pods if pod.controller}
            owners.update(each.uid for each in self._replica_sets[failing.workload.uid])
            return [pod for uid in owners for pod in self._by_owner[uid]]

        def obstacle(pod: Pod) -> str | None:
            enforced = self._settings.mode_in(pod.namespace) == "enforce"
            return self._obstacle(pod, clock.now()) if enforced else "liveness is not enforced here"

        return self._replacer.choose(failing.pods, siblings, failing.replicas, obstacle=obstacle)

    def _tell(self, plan: BudgetPlan, failing: Failing | None) -> Iterator[datetime]:
        """Record the pods' Events, and yield when those that are held back are due.

        A shared outage has one Event on its workload, in place of one for each pod that waits.
        """
        for ledger in plan.ledgers:
            notices, request = ledger.notices, failure_of(ledger.pod)
            if ledger.lacks_slot and request and failing:
                seconds = min(max(request.period, 0), 60) + _OUTAGE_SHOWS_SECONDS
                if early := clock.now() < (due := request.since + timedelta(seconds=seconds)):
                    yield due
                if early or self._failures.in_outage(ledger.pod.namespace, failing):
                    notices = [each for each in notices if each.reason != "RestartDeferred"]
            for notice in notices:
                self._events.record(PODS, ledger.pod, notice, once=True)

    async def _send(self, pod: Pod) -> None:
        try:
            await self._expectations.send(pod)
        except ApiError as error:
            self._unwritable.failed(pod.key, error)
            raise  # So that the budget is planned again, and its slot goes to the next in line.
        self._unwritable.succeeded(pod.key)

    def _stage(self, plan: BudgetPlan) -> None:
        for ledger in plan.ledgers:
            if ledger.changes and ledger.pod.key not in self._unwritable:
                self._expectations.stage(ledger.pod, {"metadata": {"annotations": ledger.changes}})

    def _plan(self, pods: list[Pod], refusals: Mapping[str, str]) -> BudgetPlan:
        now = clock.now()
        drains = any(map(traffic.has_gate, pods)) or self._withdraws_in(pods[0].namespace)
        return plan_budget(
            pods,
            self._settings,
            replicas=self._replicas(pods),
            drain_seconds=self._drain_seconds if drains else 0,
            obstacle=lambda pod: (
                "its pod is being replaced"
                if self._replacer.replaces(pod)
                else self._obstacle(pod, now)
            ),
            refusals=refusals,
            now=now,
        )

    def _replicas(self, pods: list[Pod]) -> int:
        """Return what the workload asks for, if we can tell: a rollout's surge must not raise the
        budget.
        """
        kind, top = self._workloads.sized(pods[0])
        if top and kind and not kind.ends and (size := kind.size(top)):
            return size
        owners = {pod.controller.uid for pod in pods if pod.controller}
        return max(1, sum(len(self._by_owner[uid]) for uid in owners))

    def _obstacle(self, pod: Pod, now: datetime) -> str | None:
        if self._settings.paused:
            return "liveness.paused is set in the configuration"
        for scope, holder in (
            ("the pod", pod),
            ("its namespace", self._namespaces.get(("", pod.namespace))),
            (f"the cluster (namespace {self._home})", self._namespaces.get(("", self._home))),
        ):
            if paused(holder):
                return f"restarts are paused by {keys.PAUSE} on {scope}"
        if pod.key in self._unwritable:
            return "our writes to this pod fail; see the controller's log"
        if not self._agents.known(pod.spec.node_name, now=now):
            return f"node {pod.spec.node_name} has no live agent"
        return None
