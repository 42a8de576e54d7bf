"""Drain's part in `explain`, `status`, `check` and `uninstall`."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from podsteward.core import traffic
from podsteward.core.objects import Key
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.core.text import some_of
from podsteward.features.drain import keys
from podsteward.features.drain.effects import carry_out
from podsteward.features.drain.kusionstack import (
    kusionstack_webhooks,
)
from podsteward.features.drain.rules.cleanup import cleanup_task, plan_cleanup
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.endpoints import (
    MANAGED,
    EndpointSlice,
    slice_patch,
    withdrawals_on,
)
from podsteward.features.drain.rules.mark import labelled, opted_in
from podsteward.features.drain.rules.status import status_of
from podsteward.features.drain.services import write_endpoints
from podsteward.features.drain.settings import DrainSettings
from podsteward.kube.resources import ENDPOINT_SLICES, PODS
from podsteward.runtime import clock
from podsteward.runtime.feature import Cleanup, CleanupStep, Context, Explainer, Sample


class DrainExplainer(Explainer):
    """DrainExplainer says where a pod stands with drain."""

    assumed_states = ("Serving",)
    covered_states = (
        "Serving",
        "Draining",
        "Replacing",
        "Withdrawn",
        "Offline",
        "Returning",
        "GateUnset",
    )

    def __init__(self, context: Context[DrainSettings]) -> None:
        self._settings = context.settings

    def status(self, pod: Pod, now: datetime) -> FeatureStatus:
        return status_of(pod, self._settings, now=now)


def sample(settings: DrainSettings, namespace: str) -> Sample:
    def worked(pod: Pod, warnings: str) -> bool:
        return traffic.has_gate(pod) or "no podsteward controller" in warnings

    return Sample(labels={keys.OPT_IN: "true"}, worked=worked)


class DrainCleanup(Cleanup):
    """DrainCleanup finishes or cancels each drain, opens each gate, and puts endpoints back."""

    loss = f"readiness, until {traffic.GATE} is out of its template"
    mended_by_rollout = False

    def __init__(self, context: Context[DrainSettings]) -> None:
        self._settings, self._client = context.settings, context.client
        self._kusionstack = kusionstack_webhooks(context.cluster)
        self._pods, self._inherited = context.cluster.store(PODS, Pod), context.inherited()
        self._slices = context.cluster.store(
            ENDPOINT_SLICES,
            EndpointSlice,
            labels=MANAGED,
            keep=lambda each: keys.TERMINATING in each.annotations,
        )

    def _is_ours(self, pod: Pod) -> bool:
        return not left_to_kusionstack(pod, kusionstack_runs=len(self._kusionstack) > 0)

    async def steps(
        self, pods: Sequence[Pod], *, leader_stays: bool, overdue: bool
    ) -> list[CleanupStep]:
        async def advance(pod: Pod, task: str) -> None:
            pod = self._inherited(pod, pod.namespace)
            plan = plan_cleanup(pod, task, self._settings, overdue=overdue, now=clock.now())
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

    def is_needed_by(self, pod: Pod, template: Pod) -> bool:
        return pod.active and traffic.has_gate(template) and traffic.can_withdraw(pod)

    def is_needed_by_template(self, template: Pod) -> bool:
        return traffic.has_gate(template) and opted_in(template) and self._is_ours(template)

    def undone_by_leader(self, pods: Sequence[Pod]) -> str:
        closed = ["/".join(pod.key) for pod in pods if pod.active and traffic.closed_by_us(pod)]
        return f"a controller keeps {some_of(closed)} unready" if closed else ""
