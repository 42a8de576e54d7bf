"""Runs every feature's controllers whenever this process holds the leader's Lease."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from podsteward.core.lease import LEADER_LEASE
from podsteward.core.pod import Pod
from podsteward.core.trust import Webhooks
from podsteward.kube.resources import PODS, VALIDATING_WEBHOOKS
from podsteward.manager import near_misses
from podsteward.manager.config import Config, inheritance
from podsteward.manager.features import FEATURES
from podsteward.manager.path_keeper import PathKeeper
from podsteward.runtime.cluster import WatchedCluster
from podsteward.runtime.election import Election, LeadershipLost
from podsteward.runtime.events import Recorder
from podsteward.runtime.feature import Controller
from podsteward.runtime.logs import Log
from podsteward.runtime.process import running, supervised
from podsteward.runtime.store import Store
from podsteward.runtime.tally import TallyKeeper

log = Log(__name__)


class Controllers:
    """Controllers holds every controller, with the stores that each reads.

    They run in every mode, to see out what an earlier mode began. A standby fills their stores too,
    so that it knows that they can be had.
    """

    def __init__(self, config: Config, cluster: WatchedCluster) -> None:
        self._cluster = cluster
        self._all: dict[str, tuple[Controller, list[Store[Any]]]] = {}
        self._started: set[str] = set()
        self._add(partial(_own_controllers, config, cluster))
        for feature in FEATURES:
            self._add(partial(feature.controllers, config.context(feature, cluster, leads=True)))

    def _add(self, build: Callable[[], Mapping[str, Controller]]) -> None:
        with self._cluster.recording() as stores:
            self._all |= {name: (controller, stores) for name, controller in build().items()}

    def blocked(self) -> list[str]:
        """Name the controllers that cannot start, because a list that they need fails."""
        waiting = (name for name in self._all if name not in self._started)
        return [name for name in waiting if self._cluster.cannot_list(self._all[name][1])]

    async def run(self) -> None:
        """Run one term. Each waits only for its own stores, and is started again if it fails."""
        events = Recorder(self._cluster.client, "controller")

        async def run_one(name: str) -> None:
            controller, stores = self._all[name]
            await self._cluster.synced(stores)
            self._started.add(name)
            try:
                await supervised(name, partial(controller, events))
            finally:
                self._started.discard(name)

        parts = (partial(run_one, name) for name in self._all)
        async with running(partial(supervised, "events", events.run), *parts):
            await asyncio.Future()


def _own_controllers(config: Config, cluster: WatchedCluster) -> dict[str, Controller]:
    pods = cluster.store(PODS, Pod)
    path_keeper = partial(
        PathKeeper,
        cluster.client,
        home=config.namespace,
        configurations=cluster.store(VALIDATING_WEBHOOKS, Webhooks),
    )

    inheriting = cluster.inheriting(pods, inheritance())

    async def report_near_misses(events: Recorder) -> None:
        near_misses.report_new_pods(config, inheriting, events)
        await asyncio.Future()

    return {
        "webhook-path": lambda _: path_keeper().run(),
        "near-misses": report_near_misses,
        "tally": lambda _: TallyKeeper(cluster.client, config.namespace).run(),
    }


class Leader:
    """Leader is a candidate for the Lease.

    It keeps the cluster's stores, and leads whenever it is elected.
    """

    def __init__(
        self,
        config: Config,
        cluster: WatchedCluster,
        on_election: Callable[[], None] = lambda: None,
    ) -> None:
        self._cluster, self._on_election = cluster, on_election
        self._controllers = Controllers(config, cluster)
        self._election = Election(
            cluster.client, config.namespace, LEADER_LEASE, blocked=self._controllers.blocked
        )

    async def run(self) -> None:
        fresh = await self._election.try_acquire()  # If so, the lists come after any other leader.
        try:
            async with running(self._cluster.run):
                while True:
                    try:
                        await self._term(fresh=fresh)
                    except LeadershipLost:
                        # Before Python 3.13, a task group's failure hides a cancel that came with it.
                        if (task := asyncio.current_task()) and task.cancelling():
                            raise asyncio.CancelledError from None
                        log.warning("lost the Lease; the controllers have stopped, and stand by")
                    fresh = False
        finally:
            if self._election.leading:
                await self._election.release()

    async def _term(self, *, fresh: bool) -> None:
        if not fresh:
            await self._election.acquire()
            self._on_election()
            # A warm cache may lack the last leader's last grant, and we would give it again.
            self._cluster.relist()
        async with running(self._election.hold):
            await self._controllers.run()
