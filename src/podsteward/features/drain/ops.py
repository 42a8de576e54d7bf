"""Drain's part in `explain`, `status`, `check` and `uninstall`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from podsteward.core import traffic
from podsteward.core.objects import Key, Object, timestamp
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.core.text import some_of
from podsteward.core.traffic import opted_in
from podsteward.features.drain import keys
from podsteward.features.drain.controller.effects import carry_out
from podsteward.features.drain.controller.services import write_endpoints
from podsteward.features.drain.rules.admission.creation import left_to_kusionstack
from podsteward.features.drain.rules.admission.other_webhooks import (
    WebhookConfiguration,
    kusionstack_runs,
)
from podsteward.features.drain.rules.budget import autoscalers
from podsteward.features.drain.rules.budget.closed import opening
from podsteward.features.drain.rules.plan.cleanup import cleanup_task, plan_cleanup
from podsteward.features.drain.rules.plan.status import status_of
from podsteward.features.drain.rules.pod.progress import progress
from podsteward.features.drain.rules.pod.records import awaited, labelled, mark_of
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.rules.traffic.endpoints import (
    MANAGED,
    EndpointSlice,
    slice_patch,
    withdrawals_on,
)
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.autoscalers import runs_cluster_autoscaler
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import (
    DISRUPTION_BUDGETS,
    ENDPOINT_SLICES,
    NODES,
    PODS,
    VALIDATING_WEBHOOKS,
)
from podsteward.runtime import clock
from podsteward.runtime.feature import Cleanup, CleanupStep, Context, Explainer, Finding, Sample
from podsteward.workloads.budgets import DisruptionBudget, budgets_of


class DrainExplainer(Explainer):
    """DrainExplainer says where a pod stands with drain."""

    assumed_states = ("Serving",)
    covered_states = (
        "Serving",
        "Sleeping",
        "Draining",
        "Replacing",
        "Withdrawn",
        "Offline",
        "Returning",
        "GateUnset",
    )

    def __init__(self, context: Context[DrainSettings]) -> None:
        self._settings, self._context = context.settings, context

    def status(self, pod: Pod, now: datetime) -> FeatureStatus:
        return status_of(pod, self._settings, now=now)

    async def remarks(self, pods: Sequence[Pod]) -> list[Finding]:
        """Name the budgets that keep an autoscaler from freeing a node, where one runs."""
        client, found = self._context.client, list[Finding]()
        by_namespace: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if pod.active and pod.spec.node_name and opted_in(pod):
                by_namespace[pod.namespace].append(pod)
        with suppress(Forbidden):
            path = DISRUPTION_BUDGETS.at(min(by_namespace) if len(by_namespace) == 1 else "")
            budgets = await client.list_all(path, DisruptionBudget) if by_namespace else []
            if not (closed := list(filter(autoscalers.is_always_closed, budgets))):
                return []
            query = {"labelSelector": autoscalers.KARPENTER_LABEL}
            karpenters = {each.name for each in await client.list_all(NODES.at(), Object, query)}
            has_autoscaler = await runs_cluster_autoscaler(client)
            for budget in closed:
                covered = [p for p in by_namespace[budget.namespace] if budgets_of(p, [budget])]
                found += _kept_nodes(budget, covered, karpenters, has_autoscaler=has_autoscaler)
        return found


def _kept_nodes(
    budget: DisruptionBudget, pods: Sequence[Pod], karpenters: set[str], *, has_autoscaler: bool
) -> Iterator[Finding]:
    refusing = {p.spec.node_name for p in pods if p.annotations.get(keys.SAFE_TO_EVICT) != "true"}
    for who, nodes in (
        ("Karpenter", karpenters & {pod.spec.node_name for pod in pods}),
        ("cluster-autoscaler", refusing - karpenters if has_autoscaler else set()),
    ):
        if nodes:
            yield Finding(
                f"{who} never frees {some_of(sorted(nodes), 3)}, as the budget "
                f"{budget.namespace}/{budget.name} allows no disruption",
                opening(budget),
            )


def sample(settings: DrainSettings, namespace: str) -> Sample:
    def worked(pod: Pod, warnings: str) -> bool:
        return keys.WAY in pod.annotations or "no podsteward controller" in warnings

    return Sample(labels={keys.OPT_IN: "true"}, worked=worked)


class DrainCleanup(Cleanup):
    """DrainCleanup finishes or cancels each drain, opens each gate, and puts endpoints back."""

    loss = f"readiness, until {traffic.GATE} is out of its template"
    mended_by_rollout = False

    def __init__(self, context: Context[DrainSettings], *, force: bool) -> None:
        self._settings, self._client, self._force = context.settings, context.client, force
        self._webhooks = context.cluster.store(VALIDATING_WEBHOOKS, WebhookConfiguration)
        self._pods, self._inherited = context.cluster.store(PODS, Pod), context.inherited()
        self._slices = context.cluster.store(
            ENDPOINT_SLICES,
            EndpointSlice,
            labels=MANAGED,
            keep=lambda each: keys.TERMINATING in each.annotations,
        )

    def _is_ours(self, pod: Pod) -> bool:
        return not left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs(self._webhooks))

    async def steps(
        self, pods: Sequence[Pod], *, leader_stays: bool, overdue: bool
    ) -> list[CleanupStep]:
        async def advance(pod: Pod, task: str) -> None:
            pod = self._inherited(pod, pod.namespace)
            hurries = overdue and self._force  # Only the user's word cuts a drain short.
            plan = plan_cleanup(pod, task, self._settings, overdue=hurries, now=clock.now())
            await carry_out(self._client, pod, plan)

        return [
            CleanupStep(task, f"{pod.namespace}/pod/{pod.name}", partial(advance, pod, task))
            for pod in filter(self._is_ours, pods)
            if (task := cleanup_task(pod, leader_stays=leader_stays))
        ] + [
            CleanupStep(
                "restore the endpoints of",
                f"{key[0]}/service/{key[1]}",
                partial(self._restore, key),
            )
            for key in sorted({(each.namespace, each.service) for each in self._slices})
            if not leader_stays and not self._awaits_a_drain(key)
        ]

    def _slices_of(self, service: Key) -> list[EndpointSlice]:
        return [each for each in self._slices if (each.namespace, each.service) == service]

    def _awaits_a_drain(self, service: Key) -> bool:
        entries = (
            entry for each in self._slices_of(service) for entry in withdrawals_on(each).values()
        )
        pods = (self._pods.get((service[0], entry.pod)) for entry in entries)
        return any(pod and pod.active and labelled(pod) for pod in pods)

    async def _restore(self, service: Key) -> None:
        await write_endpoints(self._client, service, {}, self._pods)
        for each in self._slices_of(service):
            patch = slice_patch(withdrawals_on(each), {}, each.pod_uids)
            await self._client.patch(ENDPOINT_SLICES.at(*each.key), patch)

    def under_way(self, pods: Sequence[Pod], *, led: bool) -> Iterator[str]:
        for pod in (self._inherited(pod, pod.namespace) for pod in filter(self._is_ours, pods)):
            mark, now = mark_of(pod) if pod.active else None, clock.now()
            waits = progress(pod, self._settings, now=now).waiting_for if mark else ()
            may_be_busy = timing(pod, self._settings).check
            if mark and waits and now < mark.deadline and not awaited(pod) and (led or may_be_busy):
                yield (
                    f"{pod.namespace}/pod/{pod.name} drains until {timestamp(mark.deadline)} at the "
                    f"latest, and waits for {', '.join(waits)}"
                )

    def is_needed_by(self, pod: Pod, template: Pod) -> bool:
        return pod.active and traffic.has_gate(template) and traffic.can_withdraw(pod)

    def is_needed_by_template(self, template: Pod) -> bool:
        return traffic.has_gate(template) and opted_in(template) and self._is_ours(template)

    def undone_by_leader(self, pods: Sequence[Pod]) -> str:
        closed = ["/".join(pod.key) for pod in pods if pod.active and traffic.closed_by_us(pod)]
        return f"a controller keeps {some_of(closed)} unready" if closed else ""
