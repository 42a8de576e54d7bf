"""Tells cluster-autoscaler of the pods that it may evict although their budget shows no disruption."""

from collections.abc import Container
from datetime import datetime, timedelta

from podsteward.core import traffic
from podsteward.core.details import DetailedPod
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.features.drain import keys
from podsteward.features.drain.replacing import would_be_replaced
from podsteward.features.drain.rules.budget import autoscalers as rules
from podsteward.features.drain.rules.budget.replacement import FAILURE_LASTS, recent_failure
from podsteward.features.drain.rules.pod.records import labelled
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store
from podsteward.workloads.budgets import DisruptionBudget, budgets_of

_SETTLE = timedelta(seconds=5)  # For a Deployment's status to catch up with its budget's.
_OWNER_MAY_CHANGE = timedelta(minutes=10)


class Vouching:
    """Vouching keeps `safe-to-evict` on the pods whose eviction would start a replacement.

    That annotation only makes cluster-autoscaler try. The budget still guards the eviction.
    """

    def __init__(
        self,
        settings: DrainSettings,
        *,
        client: Client,
        pods: Store[Pod],
        budgets: Store[DisruptionBudget],
        unenforced: Container[str],
    ) -> None:
        self._settings, self._client, self._unenforced = settings, client, unenforced
        self._pods, self._budgets = pods, budgets
        self._pods_in = pods.index(lambda pod: pod.namespace)
        self._closed_in = budgets.index(
            lambda each: each.namespace if rules.is_always_closed(each) else None
        )
        self._queue: WorkQueue[Key] = WorkQueue("drain-autoscaler", self._reconcile, workers=2)

    async def run(self) -> None:
        self._pods.subscribe(lambda _, new: self._look_at(new))
        self._budgets.subscribe(self._budget_changed)
        await self._queue.run()

    def _budget_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        for budget in filter(None, (old, new)):
            for pod in self._pods_in[budget.namespace] if rules.is_always_closed(budget) else ():
                self._look_at(pod)

    def _look_at(self, pod: Pod | None) -> None:
        if pod and (self._is_blocked(pod) or rules.is_vouched_for(pod)):
            self._queue.add_after(pod.key, _SETTLE.total_seconds())

    def _is_blocked(self, pod: Pod) -> bool:
        if not (self._closed_in[pod.namespace] and traffic.opted_in(pod)):
            return False
        enforced = self._settings.evictions and pod.namespace not in self._unenforced
        has_own_word = keys.SAFE_TO_EVICT in pod.annotations and not rules.is_vouched_for(pod)
        if not enforced or has_own_word or recent_failure(pod, now=clock.now()):
            return False
        return bool(budgets_of(pod, self._closed_in[pod.namespace]))

    async def _reconcile(self, key: Key) -> datetime | None:
        if not (pod := self._pods.get(key)) or not pod.active or labelled(pod):
            return None
        vouched = self._is_blocked(pod) and await would_be_replaced(
            self._client, pod, self._settings
        )
        if vouched:
            whole = await self._client.get(PODS.at(*key), DetailedPod)
            vouched = not rules.local_volumes(whole.spec)
        if vouched != rules.is_vouched_for(pod):
            await self._client.patch(PODS.at(*key), rules.vouching(pod, vouched=vouched))
        if recent_failure(pod, now=clock.now()):
            return clock.now() + FAILURE_LASTS
        return clock.now() + _OWNER_MAY_CHANGE if vouched else None
