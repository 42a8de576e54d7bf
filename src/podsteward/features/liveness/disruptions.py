"""Holds a restart on request to the limits of an eviction, as it too takes a healthy pod out."""

from collections.abc import Collection
from contextlib import suppress

from podsteward.core import traffic
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.verdict import Allow, Deny
from podsteward.core.workload import Workload
from podsteward.features.liveness.rules.orders import is_ordered, why_too_many_are_out
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import DISRUPTION_BUDGETS
from podsteward.runtime import clock
from podsteward.workloads.budgets import DisruptionBudget, budgets_of, claim_slot, noting
from podsteward.workloads.kinds import Kind


class Disruptions:
    """Disruptions takes a pod's slot in its PodDisruptionBudget, and gives it back afterwards."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._back: dict[Key, Pod] = {}  # Else a budget would leave each out for two minutes more.

    def observe(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and is_ordered(old) and not (is_ordered(new) or traffic.is_marked(new)):
            self._back[new.key] = new

    async def give_back(self, namespace: str) -> None:
        back = [pod for key, pod in self._back.items() if key[0] == namespace]
        for pod in back:
            del self._back[pod.key]
        with suppress(ApiError):  # The slot lapses by itself.
            for budget in await self._budgets(namespace) if back else ():
                if changes := noting(budget, (), back, now=clock.now()):
                    patch = {"status": {"disruptedPods": changes}}
                    await self._client.patch(DISRUPTION_BUDGETS.at(*budget.key, "status"), patch)

    async def take(
        self, pod: Pod, siblings: Collection[Pod], kind: Kind | None, top: Workload | None
    ) -> str:
        """Take the pod's slot, or else say why it has to wait."""
        try:
            if budgets := budgets_of(pod, await self._budgets(pod.namespace)):
                return await self._take_from(budgets, pod)
        except ApiError as error:  # That must not hold up the restarts of failed containers.
            return f"its disruption budget cannot be read or written: {error}"
        return why_too_many_are_out(siblings, kind, top, now=clock.now())

    async def _take_from(self, budgets: list[DisruptionBudget], pod: Pod) -> str:
        slot = claim_slot(pod, budgets, now=clock.now())
        if isinstance(slot, Allow):
            return "several disruption budgets cover it, so no eviction could succeed either"
        if isinstance(slot, Deny):
            return f"the disruption budget {budgets[0].name} has no disruption to spare"
        if slot:
            await self._client.patch(DISRUPTION_BUDGETS.at(*slot.budget.key, "status"), slot.patch)
        return ""

    async def _budgets(self, namespace: str) -> list[DisruptionBudget]:
        return await self._client.list_all(DISRUPTION_BUDGETS.at(namespace), DisruptionBudget)
