"""`podsteward restart`: orders restarts in place, a few pods at a time, and follows them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from podsteward.core import traffic
from podsteward.core.errors import Problem
from podsteward.core.lease import Lease
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.text import counted, some_of
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.budget import limit
from podsteward.features.liveness.rules.orders import (
    WAITING,
    is_back,
    progress_of,
    unready_first,
    why_never_restartable,
)
from podsteward.features.liveness.rules.restart import RestartOrder, paused
from podsteward.features.liveness.settings import LivenessSettings
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import LEASES, NAMESPACES, PODS
from podsteward.runtime import clock
from podsteward.runtime.feature import Context

_POLL_SECONDS = 0.5
_MAX_AT_ONCE = 20  # Each is polled.


class RestartFailed(Exception):
    """RestartFailed is a restart that did not bring its pod back."""


class Restarter:
    """Restarter restarts pods in place. It stops at the first that does not come back."""

    def __init__(
        self, context: Context[LivenessSettings], *, seconds: float, say: Callable[[str], None]
    ) -> None:
        """`seconds` is how long each container may wait for its turn, and then take to be back."""
        self._context, self._client = context, context.client
        self._patience, self._say = timedelta(seconds=seconds), say
        self._skipped: list[str] = []

    async def run(self, pods: Sequence[Pod], containers: Sequence[str]) -> None:
        """Restart the named containers of each pod, or else all but its sidecars."""
        pods = await self._checked(pods, containers)
        at_once = min(limit(pods, self._context.settings, replicas=len(pods)), _MAX_AT_ONCE)
        waiting = list(pods)
        failures: list[str] = []

        async def work() -> None:
            while waiting and not failures:
                pod = waiting.pop(0)
                try:
                    names = containers or [each.name for each in pod.spec.containers]
                    for name in unready_first(pod, names):
                        await self._restart(pod, name)
                except RestartFailed as failure:
                    failures.append(str(failure))

        await asyncio.gather(*(work() for _ in range(at_once)))
        if failures:
            rest = f"; {counted(len(waiting), 'pod')} left as before" if waiting else ""
            raise RestartFailed("; ".join(failures) + rest)
        if self._skipped:
            raise RestartFailed(f"{some_of(self._skipped)} did not run; see `podsteward explain`")

    async def _checked(self, pods: Sequence[Pod], containers: Sequence[str]) -> list[Pod]:
        """Return the pods with their namespace's settings. Raise if one could not be restarted."""
        context, namespace = self._context, pods[0].namespace
        if namespace in context.exempt:
            raise Problem(f"podsteward leaves the namespace {namespace} alone; delete the pod")
        home = None
        with suppress(Forbidden):
            home = await self._client.find(NAMESPACES.at(name=namespace), Object)
        pods = [context.inheritance.apply(pod, home) for pod in pods]
        for pod in pods:
            for name in containers or [each.name for each in pod.spec.containers]:
                if why := why_never_restartable(pod, name):
                    raise Problem(f"cannot restart pod/{pod.name}: {why}")
        if context.settings.paused or any(map(paused, (home, *pods))):
            raise Problem(f"restarts are paused; remove {keys.PAUSE}, or liveness.paused")
        with suppress(Forbidden):
            selector = {"labelSelector": keys.AGENT_LABEL}
            leases = await self._client.list_all(LEASES.at(context.home), Lease, selector)
            live = {"", *(each.holder(clock.now()) for each in leases)}
            if bare := sorted({pod.spec.node_name for pod in pods} - live):
                raise Problem(f"no agent runs on {some_of(bare)}; run `podsteward check`")
        if home and not all(traffic.opted_in(pod) or traffic.has_gate(pod) for pod in pods):
            self._say(f"warning: without the label {traffic.OPT_IN}, a restart may lose requests")
        return pods

    async def _restart(self, chosen: Pod, name: str) -> None:
        subject, key = f"pod/{chosen.name} {name}", keys.ORDER_PREFIX + name
        pod = await self._read(chosen)
        if pod is None or not (running := pod.running_id(name)):
            self._skipped += [subject] if pod else []
            return self._say(f"{subject}: skipped, as it does not run")
        order = RestartOrder.read(pod, key)
        if not (order and clock.now() < order.until):  # Else somebody's is under way.
            order = RestartOrder(pod.uid, running, clock.now() + self._patience, pod.ready)
            metadata = {"uid": pod.uid, "annotations": {key: order.encode()}}
            await self._client.patch(PODS.at(*pod.key), {"metadata": metadata})
        told, deadline = "", order.until + self._patience
        while pod := await self._read(chosen):
            now, stands = clock.now(), key in pod.annotations
            stopped = pod.running_id(name) != order.container_id
            # The agent removes the order with the slot, for which the next one would wait.
            if is_back(pod, name, order) and (not stands or now > deadline):
                return self._say(f"{subject}: restarted{', and Ready' if pod.ready else ''}")
            step = progress_of(pod, name, order, now=now)
            if not stopped and (not stands or (now > order.until and step != "stops")):
                hint = "see `podsteward explain`" if told == WAITING else "run `podsteward check`"
                raise RestartFailed(
                    f"{subject} was not restarted, as it still {told or step}; {hint}"
                )
            deadline = min(deadline, now + self._patience) if stopped else deadline
            if now > deadline:
                raise RestartFailed(f"{subject} is not Ready again; see `podsteward explain`")
            if step != told:
                self._say(f"{subject}: {(told := step)}")
            await asyncio.sleep(_POLL_SECONDS)
        return self._say(f"{subject}: its pod was deleted meanwhile")

    async def _read(self, chosen: Pod) -> Pod | None:
        pod = await self._client.find(PODS.at(*chosen.key), Pod)
        return pod if pod and pod.uid == chosen.uid and pod.active else None
