"""Whether Volcano is there, and so whether our admitter acts."""

from podsteward.core.objects import Object
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.crds import GROUP, POD_GROUPS
from podsteward.features.gang.settings import GangSettings
from podsteward.kube.resources import CRDS, DEPLOYMENTS
from podsteward.runtime.cluster import Cluster


class VolcanoDetector:
    """VolcanoDetector tells whether Volcano's scheduler runs, and whose the CRDs are."""

    def __init__(self, settings: GangSettings, cluster: Cluster) -> None:
        self._settings = settings
        self.crd = cluster.store(CRDS, Object, fields=f"metadata.name={POD_GROUPS.plural}.{GROUP}")
        self.schedulers = cluster.store(DEPLOYMENTS, Workload, labels="app=volcano-scheduler")

    @property
    def volcano_runs(self) -> bool:
        return any(deployment.spec.replicas != 0 for deployment in self.schedulers)

    @property
    def admitter_active(self) -> bool:
        if self._settings.admitter != "auto":
            return self._settings.admitter == "on"
        ours = any(crd.labels.get(keys.MANAGED_BY) == keys.US for crd in self.crd)
        return ours and not self.volcano_runs
