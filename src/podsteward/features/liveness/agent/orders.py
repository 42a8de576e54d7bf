"""Carries out one restart that a user has ordered."""

import asyncio
from contextlib import suppress
from datetime import datetime

from podsteward.features.liveness import keys
from podsteward.features.liveness.agent.slot import Slot
from podsteward.features.liveness.agent.worker import WorkerServices
from podsteward.features.liveness.rules.budget import slot_time
from podsteward.features.liveness.rules.kubelet import NodePod, unprobed_target
from podsteward.features.liveness.rules.orders import is_back
from podsteward.features.liveness.rules.restart import RestartOrder
from podsteward.kube.cri import CriError, bare_id
from podsteward.runtime import clock
from podsteward.runtime.logs import Log

_LOOK_AGAIN_SECONDS = 1

log = Log(__name__)


class OrderedRestart:
    """OrderedRestart takes one container through the budget, the drain and the stop.

    It holds the slot until the pod is back in traffic, as the next pod's turn would else come early.
    All that it needs is on the pod, so the next agent can go on from any step.
    """

    def __init__(
        self, first_seen: NodePod, name: str, order: RestartOrder, services: WorkerServices
    ) -> None:
        self._order = order
        self._pod, self._name, self._services = first_seen, name, services
        target = unprobed_target(first_seen, name)
        self._stopper = services.stopper(first_seen, target)
        readiness = target.container.readiness_probe
        more = readiness.initial_delay_seconds + readiness.period_seconds if readiness else 0
        more += self._stopper.evidence_seconds
        self._slot = Slot(services.client, target, more_seconds=more, ordered=True)
        self._changed = asyncio.Event()

    def update(self, pod: NodePod) -> None:
        self._pod = pod
        self._changed.set()

    async def run(self) -> None:
        try:
            if ends := await self._stop():
                while clock.now() < ends and not is_back(self._pod, self._name, self._order):
                    await self._wait()
        except Exception:  # One pod's oddity must not end the probing of the others.
            log.fault("a restart crashed", object="/".join(self._pod.key))
        while not await self._slot.end_order(self._pod):
            await self._wait()

    def _stands(self) -> bool:
        return RestartOrder.read(self._pod, keys.ORDER_PREFIX + self._name) is not None

    async def _stop(self) -> datetime | None:
        """Stop the container in its turn, and return until when the slot lasts. None if it never came."""
        container_id, slot = self._order.container_id, self._slot
        while True:
            pod, now = self._pod, clock.now()
            lasts = slot_time(slot.new_request(pod, container_id), self._services.settings)
            request = slot.request(pod, container_id)
            if request and request.stopping(now):  # An earlier agent began it, or a failed probe.
                if request.ordered and await self._still_runs():
                    await self._stopper.stop(pod, container_id, "resumed")
                return request.stopping_until
            if pod.running_id(self._name) != container_id:
                return now + lasts
            if now >= self._order.until or not self._stands():
                return None
            if (usable := slot.usable_from(pod, container_id, now)) and usable <= now:
                await slot.announce_stop(pod, container_id, lasts)
                await self._stopper.stop(pod, container_id, "ordered")
                return now + lasts
            await slot.ask(pod, container_id)
            await self._wait()

    async def _still_runs(self) -> bool:
        with suppress(CriError):
            running = await self._services.runtime.running(self._pod.uid, self._name)
            return running is not None and running.id == bare_id(self._order.container_id)
        return True

    async def _wait(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), _LOOK_AGAIN_SECONDS)
        self._changed.clear()
