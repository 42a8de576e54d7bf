"""Liveness in the admission pipeline."""

from podsteward.core.review import Draft, Request
from podsteward.core.verdict import Verdict
from podsteward.features.liveness.agents import Agents
from podsteward.features.liveness.rules.move import move_probes
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.runtime import clock
from podsteward.runtime.pipeline import Stage


class LivenessStage(Stage):
    """LivenessStage moves a new pod's liveness probes into an annotation."""

    name = "liveness"

    def __init__(self, settings: LivenessSettings, agents: Agents | None) -> None:
        """With no `agents` to ask, as in `preview`, one is taken to run."""
        self._settings, self._agents = settings, agents

    async def mutate(self, pod: Draft, request: Request) -> Verdict:
        known = self._agents is None or self._agents.known(pod.spec.node_name, now=clock.now())
        return move_probes(pod, self._settings, agent_known=known)
