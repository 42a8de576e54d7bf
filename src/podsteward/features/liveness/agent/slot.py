"""The agent's side of one container's request and grant."""

import asyncio
from collections import deque
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.core import traffic
from podsteward.core.errors import Problem
from podsteward.core.pod import Pod
from podsteward.core.text import one_line
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.kubelet import Target
from podsteward.features.liveness.rules.restart import (
    Failure,
    RestartGrant,
    RestartHistory,
    RestartRequest,
    paused,
)
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import PODS
from podsteward.runtime import clock
from podsteward.runtime.logs import Log

_FAILURES_KEPT, _FAILURE_LENGTH = 3, 200
_WRITE_SECONDS = 5
_STOP_NOTICE_SECONDS = 0.5  # A slow API server must not hold up a stop that is granted.

log = Log(__name__)


class Slot:
    """Slot reads and writes the restart request and the grant of one container."""

    def __init__(
        self, client: Client, target: Target, *, more_seconds: int = 0, ordered: bool = False
    ) -> None:
        """`more_seconds` is what a restart may take beyond the grace period and the start-up."""
        self._client, self._target = client, target
        self._more_seconds, self._ordered = more_seconds, ordered
        self.failures: deque[Failure] = deque(maxlen=_FAILURES_KEPT)
        self._request_key = keys.REQUEST_PREFIX + target.name
        self._grant_key = keys.GRANT_PREFIX + target.name
        self._asked = False  # We may have written a request that the cache does not show yet.
        self._returned: RestartGrant | None = None  # The cache may still show it.

    def request(self, pod: Pod, container_id: str) -> RestartRequest | None:
        request = RestartRequest.read(pod, self._request_key)
        return request if request and request.container_id == container_id else None

    def note_failure(self, output: str) -> None:
        self.failures.append(Failure(clock.now(), one_line(output.strip())[:_FAILURE_LENGTH]))

    def grant(self, pod: Pod, container_id: str, now: datetime) -> RestartGrant | None:
        """Return the live grant for this very container, if there is one."""
        grant = RestartGrant.read(pod, self._grant_key)
        if grant is None or grant.container_id != container_id or grant == self._returned:
            return None
        return grant if now < grant.expires and not paused(pod) else None

    def usable_from(self, pod: Pod, container_id: str, now: datetime) -> datetime | None:
        """Return when the stop may begin. None with no grant."""
        if (grant := self.grant(pod, container_id, now)) is None:
            return None
        return now if grant.drain_until is None or traffic.withdrawn(pod) else grant.drain_until

    def new_request(self, pod: Pod, container_id: str) -> RestartRequest:
        target, last = self._target, RestartRequest.read(pod, self._request_key)
        seconds = target.grace_seconds(pod) + target.startup_seconds + self._more_seconds
        if self._ordered:
            return RestartRequest(pod.uid, container_id, clock.now(), seconds, ordered=True)
        # A passed probe would have removed the last request.
        restarts = last.restarts + (last.stopping_until is not None) if last else 0
        failure = self.failures[-1].output if self.failures else ""
        period = max(target.probe.period_seconds, target.probe.timeout_seconds)
        status = pod.container_status(target.name)
        count = status.restart_count if status and status.container_id == container_id else None
        return RestartRequest(
            pod.uid,
            container_id,
            clock.now(),
            seconds,
            None,
            failure,
            period,
            restarts,
            False,
            count,
        )

    async def ask(self, pod: Pod, container_id: str) -> bool:
        """Ask for a restart, and return whether the request stands in the API."""
        if (request := self.request(pod, container_id)) and request.ordered == self._ordered:
            return True
        self._asked = True
        return await self._write(
            pod, {self._request_key: self.new_request(pod, container_id).encode()}
        )

    async def announce_stop(self, pod: Pod, container_id: str, lasts: timedelta) -> None:
        request = self.request(pod, container_id) or self.new_request(pod, container_id)
        stopping = replace(request, stopping_until=clock.now() + lasts)
        self._asked = True
        history = RestartHistory(pod.uid, container_id, clock.now(), tuple(self.failures))
        notes: dict[str, str | None] = {
            self._request_key: stopping.encode(),
            keys.HISTORY_PREFIX + self._target.name: history.encode(),
        }
        await self._write(pod, notes, urgent=True)

    async def end_order(self, pod: Pod) -> bool:
        """Remove the order with its request and its grant, and return whether that worked."""
        order = keys.ORDER_PREFIX + self._target.name
        return await self._write(pod, dict.fromkeys((order, self._request_key, self._grant_key)))

    async def give_back(self, pod: Pod) -> None:
        """Remove the request and the grant, as a probe has passed.

        With neither, this writes nothing.
        """
        if (
            self._asked
            or self._request_key in pod.annotations
            or self._grant_key in pod.annotations
        ):
            self._returned = RestartGrant.read(pod, self._grant_key)
            self._asked = not await self._write(
                pod, {self._request_key: None, self._grant_key: None}
            )

    async def _write(
        self, pod: Pod, annotations: dict[str, str | None], *, urgent: bool = False
    ) -> bool:
        """Patch the pod's annotations, and return whether that worked.

        A failure is tried again on the next tick. Probing goes on through an API outage.
        """
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        client = self._client.unthrottled() if urgent else self._client  # The budget bounds stops.
        seconds = _STOP_NOTICE_SECONDS if urgent else _WRITE_SECONDS
        try:
            await asyncio.wait_for(client.patch(PODS.at(*pod.key), patch), seconds)
        except (ApiError, Problem, TimeoutError) as error:
            log.warning(
                "cannot write to the pod", object="/".join(pod.key), error=str(error) or "timed out"
            )
            return False
        return True
