"""Liveness in the admission pipeline."""

from dataclasses import replace

from podsteward.core.patch import SetKey
from podsteward.core.review import Draft, Request
from podsteward.core.verdict import PASS, Allow, Verdict
from podsteward.features.liveness import keys
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.rules.move import move_probes, opted_in
from podsteward.features.liveness.rules.restart import limit_fault
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.resources import NAMESPACES
from podsteward.runtime import clock
from podsteward.runtime.feature import Inherited
from podsteward.runtime.pipeline import Stage


class LivenessStage(Stage):
    """LivenessStage moves a new pod's liveness probes into an annotation."""

    name = "liveness"

    def __init__(
        self, settings: LivenessSettings, agents: Agents | None, inherited: Inherited | None = None
    ) -> None:
        """With no `agents` to ask, as in `preview`, one is taken to run."""
        self._settings, self._agents = settings, agents
        self._inherited = inherited or Inherited()

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        known = self._agents is None or self._agents.known(pod.spec.node_name, now=clock.now())
        verdict = move_probes(
            self._inherited(pod, request.namespace), self._settings, agent_known=known
        )
        if verdict.reason != "ProbesMoved" or opted_in(pod):
            return verdict
        # The pod needs its agent for life, whatever becomes of its namespace's label.
        return replace(verdict, edits=(*verdict.edits, SetKey("labels", keys.OPT_IN_LABEL, "true")))

    async def mutate_other(self, other: Draft, request: Request) -> Verdict:
        fault = limit_fault(other) if request.resource.resource == NAMESPACES.plural else None
        return Allow("BadMaxRestarting", warnings=(fault,)) if fault else PASS
