"""Runs every feature's node controllers, in the agent."""

import asyncio
from functools import partial

from podsteward.kube.client import Client
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.runtime.cluster import WatchedCluster
from podsteward.runtime.events import Recorder
from podsteward.runtime.process import running, supervised


async def run_node_controllers(config: Config, node: str, client: Client) -> None:
    cluster, events = WatchedCluster(client), Recorder(client, "agent", rate=10)
    parts = [
        partial(supervised, name, partial(controller, events))
        for feature in FEATURES
        for name, controller in feature.node_controllers(
            config.context(feature, cluster), node
        ).items()
    ]
    async with running(cluster.run, events.run, *parts):
        await asyncio.Future()
