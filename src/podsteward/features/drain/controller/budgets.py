"""Tells disruption budgets of the pods that are out of traffic, and are Ready as they have no gate."""

from datetime import datetime

from podsteward.core import traffic
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.kube.client import Client
from podsteward.kube.resources import DISRUPTION_BUDGETS
from podsteward.runtime import clock
from podsteward.runtime.queue import WorkQueue, all_of
from podsteward.runtime.store import Store
from podsteward.workloads.budgets import RENEW_AFTER, DisruptionBudget, noting


def _is_out(pod: Pod | None) -> bool:
    return bool(pod and pod.active and traffic.closed_by_us(pod) and not traffic.has_gate(pod))


def _is_evicted(pod: Pod) -> bool:
    return (mark := mark_of(pod)) is not None and mark.verb == "evict"


class BudgetKeeper:
    """BudgetKeeper lists such pods in `disruptedPods`, where an entry lapses after two minutes."""

    def __init__(self, *, client: Client, pods: Store[Pod]) -> None:
        self._client, self._pods = client, pods
        self._out = pods.index(lambda pod: pod.namespace if _is_out(pod) else None)
        self._back: set[Key] = set()
        self._queue: WorkQueue[str] = WorkQueue("drain-budgets", self._reconcile, workers=2)

    async def run(self) -> None:
        self._pods.subscribe(self._pod_changed)
        await self._queue.run()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (new and new.active):
            return
        cancelled = old is not None and _is_evicted(old) and not mark_of(new)  # It had a slot.
        if cancelled or _is_out(old) != _is_out(new):
            self._back |= {new.key} if cancelled or _is_out(old) else set()
            self._queue.add(new.namespace)

    async def _reconcile(self, namespace: str) -> datetime | None:
        returned = {key for key in self._back if key[0] == namespace}
        if not (returned or self._out[namespace]):
            return None
        budgets = await self._client.list_all(DISRUPTION_BUDGETS.at(namespace), DisruptionBudget)
        out, now = list(self._out[namespace]), clock.now()
        found = filter(None, map(self._pods.get, returned))
        back = [pod for pod in found if not (_is_out(pod) or _is_evicted(pod))]
        await all_of(
            self._client.patch(
                DISRUPTION_BUDGETS.at(*budget.key, "status"), {"status": {"disruptedPods": changes}}
            )
            for budget in budgets
            if (changes := noting(budget, out, back, now=now))
        )
        self._back -= returned
        return now + RENEW_AFTER / 2 if out else None
