"""A small fifth feature, which copies the label `team` from a namespace to its pods that opt in."""

from podsteward.core.declarations import MetadataKey, Right
from podsteward.core.hooks import MUTATE, lookup
from podsteward.core.objects import Object
from podsteward.core.patch import SetKey
from podsteward.core.settings import FeatureSettings, NamespaceName
from podsteward.core.status import FeatureStatus
from podsteward.core.verdict import PASS, Allow
from podsteward.kube.resources import NAMESPACES
from podsteward.runtime.feature import Explainer, Feature
from podsteward.runtime.pipeline import Stage

OPT_IN, TEAM = "podsteward.io/team-label", "team"


class TeamSettings(FeatureSettings, frozen=True):
    fallback: NamespaceName = "nobody"  # For a namespace that names no team.


class TeamStage(Stage):
    name = "team"

    def __init__(self, context):
        self._fallback = context.settings.fallback
        self._namespaces = context.cluster.store(NAMESPACES, Object)

    async def mutate(self, pod, request):
        if pod.labels.get(OPT_IN) != "true":
            return PASS
        namespace = self._namespaces.get(("", request.namespace)) or Object()
        team = namespace.labels.get(TEAM, self._fallback)
        return Allow("Labelled", (SetKey("labels", TEAM, team),), f"label it {TEAM}={team}")


class TeamExplainer(Explainer):
    def status(self, pod, now):
        if pod.labels.get(OPT_IN) != "true":
            return FeatureStatus("team", "NotOptedIn", f"it lacks the label {OPT_IN}")
        return FeatureStatus("team", "Labelled", f"it belongs to {pod.labels.get(TEAM)}")


FEATURE = Feature(
    name="team",
    settings=TeamSettings,
    keys=[MetadataKey(OPT_IN, "labels", '`"true"` opts the pod in', "switch")],
    rights=[Right("webhook", "", "namespaces", "list watch", "Reads each namespace's team")],
    hooks=lambda settings: [(MUTATE, f'{lookup("labels", OPT_IN)} == "true"')],
    stage=TeamStage,
    explainer=lambda context: TeamExplainer(),
)
