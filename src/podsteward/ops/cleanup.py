"""What `uninstall` reads, and each feature's cleanup for it."""

from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.runtime.cluster import ListedCluster
from podsteward.runtime.feature import CleanupStep


class Cleanups:
    """Cleanups holds the cluster's pods, and each feature's cleanup by the feature's name."""

    def __init__(self, client: Client, config: Config, *, force: bool) -> None:
        self._cluster = ListedCluster(client)
        self._pods = self._cluster.store(PODS, Pod)
        self.by_feature = {
            feature.name: feature.cleanup(config.context(feature, self._cluster), force)
            for feature in FEATURES
        }

    async def read(self) -> list[Pod]:
        """List everything afresh, and return the pods. Half a view could strand some."""
        await self._cluster.read()
        for refusal in self._cluster.forbidden.values():
            raise refusal
        return list(self._pods)

    async def steps(
        self, pods: list[Pod], *, leader_stays: bool, overdue: bool = False
    ) -> list[CleanupStep]:
        return [
            step
            for cleanup in self.by_feature.values()
            for step in await cleanup.steps(pods, leader_stays=leader_stays, overdue=overdue)
        ]
