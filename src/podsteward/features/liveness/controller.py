"""Grants restart slots. It runs in every mode, since pods with moved probes outlive a change of it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.lease import Lease
from podsteward.core.objects import Object, OwnerReference
from podsteward.core.pod import Pod
from podsteward.features.liveness import keys
from podsteward.features.liveness.agents import Agents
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
        self._replica_sets = workloads.stores["ReplicaSet"].index(
            lambda each: each.controller.uid if each.controller and each.spec.replicas else None
        )
        self._expectations = Expectations(
            client, PODS, pods, lambda pod: self._queue.add(pod.namespace)
        )
        self._unwritable = WriteBackoff("liveness-writes")
        self._counts: dict[str, tuple[int, int]] = {}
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
        if old and new and old.uid == new.uid and involved(old):
            for action in outcomes(old, new):
                tally.count(new.namespace, action)
        for pod in (old, new):
            if pod and involved(pod):
                self._queue.add(pod.namespace)

    def _agent_changed(self, old: Lease | None, new: Lease | None) -> None:
        self._wake_all(old is None or old.expires <= clock.now())

    def _wake_all(self, needed: bool) -> None:
        for namespace in self._involved if needed else ():
            self._queue.add(namespace)

    async def _reconcile(self, namespace: str) -> datetime | None:
        retry_at = self._unwritable.expire(clock.now())
        workloads: dict[str, list[Pod]] = defaultdict(list)
        for pod in self._involved[namespace]:
            top = [pod.uid, *(reference.uid for reference, _ in self._workloads.lineage(pod))][-1]
            workloads[top].append(pod)

        plans, moments = [], [retry_at]
        failing = {top: each for top, pods in workloads.items() if (each := self._failing(pods))}
        self._failures.report(namespace, failing.values())
        for top, pods in workloads.items():
            moments.append(self._replace(failing[top]) if top in failing else None)
            plans.append(plan := self._plan(pods))
            moments += (plan.wake_at, *self._tell(plan, failing.get(top)))
            # Until the cache shows our last write, the same slot could be given twice.
            if not any(ledger.pod in self._expectations for ledger in plan.ledgers):
                self._stage(plan)
        self._counts[namespace] = (sum(p.restarting for p in plans), sum(p.deferred for p in plans))
        if not plans:
            del self._counts[namespace]
        await all_of(
            self._send(p) for p in self._expectations.targets() if p.namespace == namespace
        )
        return min(filter(None, moments), default=None) if plans else None

    def _failing(self, pods: list[Pod]) -> Failing | None:
        failed, lineage = list(filter(failure_of, pods)), list(self._workloads.lineage(pods[0]))
        if not failed:
            return None
        top = lineage[-1][0] if lineage else OwnerReference(kind="Pod", name=pods[0].name)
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

    def _plan(self, pods: list[Pod]) -> BudgetPlan:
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
            now=now,
        )

    def _replicas(self, pods: list[Pod]) -> int:
        """Return what the workload asks for, if we can tell: a rollout's surge must not raise the
        budget.
        """
        for _, owner in list(self._workloads.lineage(pods[0]))[-1:]:
            if owner and (size := owner.spec.replicas or owner.status.desired_number_scheduled):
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
