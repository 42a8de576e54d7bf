"""A namespace to experiment in, and the manifests that the demo and the tests put there."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeVar, overload

from podsteward.core.errors import Problem
from podsteward.core.objects import Json, Object
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, NotFound, TooManyRequests
from podsteward.kube.resources import (
    DEPLOYMENTS,
    JOBS,
    NAMESPACES,
    NODES,
    PODS,
    SERVICE_ACCOUNTS,
    SERVICES,
    Resource,
)
from podsteward.sandbox.images import BUSYBOX_IMAGE, WEB_COMMAND, WEB_IMAGE

T = TypeVar("T")

GPU = "example.com/gpu"


@overload
async def until(what: str, check: Callable[[], Awaitable[T | None]], seconds: float = ...) -> T: ...
@overload
async def until(what: str, check: Callable[[], T | None], seconds: float = ...) -> T: ...
async def until(what: str, check: Callable[[], Any], seconds: float = 120) -> Any:
    """Poll until `check` gives something true, and return that."""
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        outcome = check()
        found = await outcome if inspect.isawaitable(outcome) else outcome
        if found:
            return found
        if asyncio.get_running_loop().time() > deadline:
            raise Problem(f"waited {seconds:.0f} s in vain for {what}")
        await asyncio.sleep(0.1)


class Lab:
    """Lab is a namespace for one scene or one test."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.client, self.namespace = client, namespace

    @classmethod
    async def open(cls, client: Client, namespace: str) -> Self:
        await client.create(NAMESPACES.at(), NAMESPACES.manifest({"name": namespace}))
        account = SERVICE_ACCOUNTS.at(namespace, "default")
        await until("the default ServiceAccount", lambda: client.find(account, Object))
        return cls(client, namespace)

    async def close(self) -> None:
        """Delete the namespace, and end its pods now, as the namespace controller is seconds late.

        Until then they would keep their GPUs, count in every metric, and take their node's one turn
        to restart alone.
        """

        async def emptied() -> bool:
            with suppress(ApiError):  # An admission policy outlives its deletion by moments.
                await self.client.delete(PODS.at(self.namespace), {"gracePeriodSeconds": 0})
            return all(pod.terminating for pod in await self.pods())

        await self.client.delete(NAMESPACES.at(name=self.namespace))  # No owner can replace a pod.
        await until(f"the pods of {self.namespace} to go", emptied)

    async def create(self, resource: Resource, name: str, **fields: Json) -> Json:
        metadata = fields.pop("metadata", {}) | {"name": name}
        return await self.client.create(
            resource.at(self.namespace), resource.manifest(metadata, **fields)
        )

    async def deploy(
        self, name: str, template: Json, kind: Resource = DEPLOYMENTS, **spec: object
    ) -> None:
        labels = template["metadata"].get("labels", {}) | {"app": name}
        template = template | {"metadata": template["metadata"] | {"labels": labels}}
        selector = {} if kind == JOBS else {"selector": {"matchLabels": {"app": name}}}
        await self.create(kind, name, spec={"template": template, **selector, **spec})

    async def expose(self, app: str, **spec: object) -> None:
        """Create a Service of this name for the app's port 8080."""
        await self.create(
            SERVICES, app, spec={"selector": {"app": app}, "ports": [{"port": 8080}], **spec}
        )

    async def evict(self, pod: Pod) -> None:
        """Evict a pod as `kubectl drain` does, which repeats each 429."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}

        async def accepted() -> bool:
            try:
                await self.client.create(PODS.at(*pod.key, "eviction"), body)
            except TooManyRequests:
                await asyncio.sleep(1)
                return False
            except NotFound:
                pass
            return True

        await until(f"the eviction of {pod.name}", accepted)

    async def roll(self, name: str, kind: Resource = DEPLOYMENTS) -> None:
        """Restart a workload as `kubectl rollout restart` does."""
        stamp = {"annotations": {"rolled": str(asyncio.get_running_loop().time())}}
        await self.client.patch(
            kind.at(self.namespace, name), {"spec": {"template": {"metadata": stamp}}}
        )

    async def pods(self, app: str = "") -> list[Pod]:
        selector = {"labelSelector": f"app={app}" if app else ""}
        return await self.client.list_all(PODS.at(self.namespace), Pod, selector)

    async def ready(self, app: str, count: int, *, none_of: set[str] | None = None) -> list[Pod]:
        """Wait until there are exactly `count` pods, all Ready, and none with a UID in `none_of`."""

        async def check() -> list[Pod] | None:
            pods = await self.pods(app)
            good = all(p.ready and p.active and p.uid not in (none_of or ()) for p in pods)
            return pods if good and len(pods) == count else None

        return await until(f"{count} Ready pods of {app}", check, 240)

    async def set_gpus(self, node: str, count: int, resource: str = GPU) -> None:
        amount = {resource: str(count)}
        patch = {"status": {"capacity": amount, "allocatable": amount}}
        await self.client.patch(NODES.at("", node, "status"), patch)


def template(
    container: Json, *, labels: Json | None = None, annotations: Json | None = None, **spec: object
) -> Json:
    return {
        "metadata": {"labels": labels or {}, "annotations": annotations or {}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 5, **spec},
    }


def web(*args: str, **fields: object) -> Json:
    """Return the demo's server. The startup probe keeps it from being Ready before it listens."""
    listening = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60}
    container = {"name": "web", "image": WEB_IMAGE, "command": WEB_COMMAND, "args": args}
    return {**container, "startupProbe": listening, **fields}


def idle(**fields: object) -> Json:
    """Return a container that does nothing, and ends at once when asked to."""
    command = ["sh", "-c", "trap 'exit 0' TERM; sleep 86400 & wait"]
    return {"name": "main", "image": BUSYBOX_IMAGE, "command": command, **fields}


def restarts(pod: Pod) -> int:
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    return sum(status.restart_count for status in statuses)
