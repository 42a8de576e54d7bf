"""Drain in the admission pipeline."""

from collections.abc import Iterable
from functools import partial

from podsteward.core.review import Draft, Request
from podsteward.core.verdict import PASS, Allow, Verdict
from podsteward.features.drain.rules.admission.creation import admit_creation
from podsteward.features.drain.rules.admission.other_webhooks import (
    WebhookConfiguration,
    kusionstack_runs,
)
from podsteward.features.drain.rules.pod.sleep import follows_kusionstack
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.rules.traffic import endpoints
from podsteward.features.drain.settings import DrainSettings
from podsteward.features.drain.webhook.removals import Removals
from podsteward.kube.resources import ENDPOINT_SLICES, ENDPOINTS, NAMESPACES
from podsteward.runtime import clock
from podsteward.runtime.feature import Inherited
from podsteward.runtime.leader_watch import LeaderWatch
from podsteward.runtime.pipeline import Stage, Wait


class DrainStage(Stage):
    """DrainStage gives new pods their way out, answers deletes and evictions, and edits endpoints."""

    name = "drain"

    def __init__(
        self,
        settings: DrainSettings,
        *,
        inherited: Inherited,
        webhooks: Iterable[WebhookConfiguration],
        leader: LeaderWatch | None,
        removals: Removals | None,
    ) -> None:
        """With no `leader` to ask, as in `preview` and `run`, a controller is taken to run."""
        self._settings, self._inherited, self._webhooks = settings, inherited, webhooks
        self._leader, self._removals = leader, removals

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        theirs = follows_kusionstack(pod) and kusionstack_runs(self._webhooks)
        admit = partial(
            admit_creation,
            pod,
            self._inherited(pod, request.namespace),
            self._settings,
            kusionstack_runs=theirs,
        )
        verdict = admit(leader_alive=True)
        # Only a gate needs a controller, and the question may take seconds.
        if verdict.reason == "Gated" and self._leader and not await self._leader.is_alive():
            return admit(leader_alive=False)
        return verdict

    async def mutate_other(self, other: Draft, request: Request) -> Verdict:
        if request.resource.resource == NAMESPACES.plural:
            faults = timing(other, self._settings).faults
            warnings = tuple(f"{fault}. Until then the default applies" for fault in faults)
            return Allow("BadDrainAnnotation", warnings=warnings) if warnings else PASS
        if request.resource.resource not in (ENDPOINT_SLICES.plural, ENDPOINTS.plural):
            return PASS
        return endpoints.rewrite(other, now=clock.now())

    async def validate(self, request: Request, wait: Wait, *, act: bool) -> Verdict:
        removes = request.operation == "DELETE" or (request.evicts and self._settings.evictions)
        if removes and self._removals:
            return await self._removals.answer(request, wait, act=act)
        return PASS
