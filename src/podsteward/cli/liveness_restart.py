"""How `restart` finds its pods, and how it looks."""

from podsteward.cli.console import OpsCommands, checked_namespace
from podsteward.features import liveness
from podsteward.features.liveness.restarter import Restarter, RestartFailed
from podsteward.ops.subjects import pods_of
from podsteward.runtime.cluster import ListedCluster


class RestartCommands(OpsCommands):
    """RestartCommands runs `restart` against one cluster."""

    async def restart(
        self, subject: list[str], namespace: str | None, containers: list[str], seconds: float
    ) -> bool:
        namespace = checked_namespace(namespace) or self._connection.namespace
        async with self._connected(quiet=True) as (client, home):
            pods = await pods_of(client, subject, namespace, verb="restart")
            context = home.config.context(liveness.FEATURE, ListedCluster(client))
            restarter = Restarter(context, seconds=seconds, say=self._screen.say)
            try:
                await restarter.run(pods, list(dict.fromkeys(containers)))
            except RestartFailed as failure:
                self._screen.remark(f"stopped: {failure}")
                return False
        return True
