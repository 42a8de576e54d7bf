"""`podsteward check --mesh`: proves the mesh with two real pods, and removes them again."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from secrets import token_hex

import msgspec
from msgspec.structs import replace

from podsteward.core.objects import Json, Object
from podsteward.features.mesh import keys
from podsteward.features.mesh.consul import Consul, ConsulError, route, users_token
from podsteward.features.mesh.rules.member import injected_by_us, namespace_allowed
from podsteward.features.mesh.rules.trial import APP, TrialPod, trial_pod
from podsteward.features.mesh.settings import MeshSettings
from podsteward.features.mesh.trial_apps import CALLER_PORT, SERVER_PORT
from podsteward.kube.errors import ApiError, Conflict, Invalid, NotFound, ServerError
from podsteward.kube.resources import NAMESPACES, PODS, SERVICE_ACCOUNTS, Resource
from podsteward.runtime.feature import Context, Finding, logs_command

NAMESPACE = "podsteward-mesh-check"  # Fixed, so that a user can allow it or prepare it.

_OURS = {"app.kubernetes.io/managed-by": "podsteward"}
_POLL_SECONDS = 0.5
_CALL_SECONDS = 45  # Both proxies run by then, so only Consul's news is awaited.


class _Failed(Exception):
    def __init__(self, message: str, remedy: str) -> None:
        self.finding = Finding(message, remedy)


class _Created(msgspec.Struct):
    id: str = msgspec.field(name="ID")


async def try_mesh(context: Context[MeshSettings], seconds: float) -> AsyncIterator[Finding]:
    """Run each step, giving it so many seconds, until one fails."""
    settings = context.settings
    if missing := settings.missing():
        yield Finding(missing, "set it; see docs/mesh.md")
    elif settings.mode_in(NAMESPACE) != "enforce" or not namespace_allowed(NAMESPACE, settings):
        remedy = "allow it in mesh.allowNamespaces, and set it to enforce in mesh.namespaceModes"
        yield Finding(f"mesh does not inject in {NAMESPACE}, where the check runs", remedy)
    else:
        trial = _Trial(context, seconds)
        async with trial.undo:
            try:
                for step in (trial.start, trial.register, trial.call, trial.remove):
                    yield Finding(await step())
            except _Failed as failure:
                yield failure.finding
        for finding in trial.leftovers:
            yield finding


class _Trial:
    """_Trial is one run. Its names are random, so that it meets nobody's services or intentions."""

    def __init__(self, context: Context[MeshSettings], seconds: float) -> None:
        self._settings, self._client, self._seconds = context.settings, context.client, seconds
        self._logs = logs_command(context.home, "controller")
        run = f"podsteward-check-{token_hex(4)}"
        self._server, self._caller = f"{run}-server", f"{run}-caller"
        self._no_intention = ""
        self.undo = AsyncExitStack()
        self.leftovers: list[Finding] = []

    async def start(self) -> str:
        await self._open_namespace()
        for pod in (self._server_pod(), self._caller_pod()):
            await self._create(SERVICE_ACCOUNTS, {"metadata": {"name": pod["metadata"]["name"]}})
            remedy = "run `podsteward check --only admission`"
            try:
                created = await self._create(PODS, pod)
            except (Invalid, ServerError) as error:
                raise _Failed(f"a pod was refused: {error}", remedy) from None
            if not injected_by_us(msgspec.convert(created, TrialPod)):
                raise _Failed("a pod that asked for a proxy got none from us", remedy)
        await self._allow()
        return f"two pods in {NAMESPACE} were given the {self._settings.proxy} proxy"

    async def register(self) -> str:
        remedy = (
            f"see that pods can reach {self._settings.server_url}, and that the controller "
            f"can write there: {self._logs}"
        )
        if method := self._settings.auth_method:
            remedy += f"; {method} needs a binding rule for the service accounts of {NAMESPACE}"
        for name in (self._server, self._caller):
            await self._await(name, lambda pod: pod.registered, "was not registered", remedy)
        return "Consul lists both"

    async def call(self) -> str:
        remedy = (
            f"see that the proxy can reach Consul, for Envoy on port {self._settings.grpc_port}"
        )
        await self._await(self._server, lambda pod: pod.ready, "did not become Ready", remedy)
        remedy = f"see that pods can reach each other on port {keys.PROXY_PORT}"
        if self._no_intention:
            remedy = (
                "if Consul denies by default, set CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN so that "
                f"the check can allow its own call ({self._no_intention}); else {remedy}"
            )
        await self._await(self._caller, lambda pod: pod.ready, "could not call the other", remedy)
        return "one called the other by name, over mTLS"

    async def remove(self) -> str:
        await self._client.delete(PODS.at(NAMESPACE, self._server))
        await self._await(
            self._caller,
            lambda pod: pod.status.phase == "Succeeded",
            "did not see the other leave Consul",
            f"see that the controller may deregister services: {self._logs}",
        )
        return "the server was deleted, and Consul dropped its entries"

    def _pod(self, name: str, args: list[str], **container: Json) -> Json:
        return trial_pod(
            name, self._settings, args, seconds=int(6 * self._seconds) + 60, **container
        )

    def _server_pod(self) -> Json:
        pod = self._pod(self._server, [self._server])
        pod["metadata"]["annotations"][keys.PORT] = str(SERVER_PORT)
        return pod

    def _caller_pod(self) -> Json:
        settings = self._settings
        nearest = settings.server_url
        if settings.backend == "agent":
            nearest = settings.agent_url("$(HOST_IP)")
        flags = {
            "consul-address": nearest,
            "tls-server-name": settings.backend == "catalog" and settings.tls_server_name,
            "auth-method": settings.auth_method,
            "timeout": int(min(self._seconds, _CALL_SECONDS)),
        }
        args = [self._server, *(f"--{name}={value}" for name, value in flags.items() if value)]
        called = {"tcpSocket": {"port": CALLER_PORT}, "periodSeconds": 1}
        pod = self._pod(self._caller, args, readinessProbe=called)
        pod["spec"]["containers"][0]["env"] = [
            {"name": "HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
            {"name": "CONSUL_CACERT_PEM", "value": settings.ca_certificate},
        ]
        pod["metadata"]["annotations"] |= {
            keys.DIAL: f"{self._server}:{SERVER_PORT}",
            f"{keys.PREFIX}connect-inject-mount-volume": APP,
        }
        return pod

    async def _open_namespace(self) -> None:
        """Create the namespace. One that a user has prepared is used, and kept."""
        path, loop = NAMESPACES.at(name=NAMESPACE), asyncio.get_running_loop()
        deadline = loop.time() + self._seconds
        while (found := await self._client.find(path, Object)) and found.terminating:
            if loop.time() > deadline:
                remedy = f"see why with `kubectl describe namespace {NAMESPACE}`"
                raise _Failed(f"the namespace {NAMESPACE} is still being deleted", remedy)
            await asyncio.sleep(_POLL_SECONDS)
        if found is None:
            with suppress(Conflict):
                metadata = {"name": NAMESPACE, "labels": _OURS}
                await self._client.create(NAMESPACES.at(), NAMESPACES.manifest(metadata))
        if found is None or _OURS.items() <= found.labels.items():
            self.undo.push_async_callback(self._close_namespace)

    async def _close_namespace(self) -> None:
        """Delete the namespace, unless another run has pods there. The last run deletes it."""
        with suppress(ApiError):
            if any(pod.active for pod in await self._client.list_all(PODS.at(NAMESPACE), TrialPod)):
                return
        await self._delete(NAMESPACES.at(name=NAMESPACE))

    async def _create(self, kind: Resource, body: Json) -> Json:
        name = body["metadata"]["name"]
        self.undo.push_async_callback(self._delete, kind.at(NAMESPACE, name))
        return await self._client.create(kind.at(NAMESPACE), kind.manifest({}) | body)

    async def _delete(self, path: str) -> None:
        try:
            await self._client.delete(path)
        except NotFound:
            pass
        except ApiError as error:
            self.leftovers.append(Finding(f"{path} was left behind: {error}", "delete it"))

    async def _allow(self) -> None:
        """Allow the call by an intention, if Consul can be reached from here. It may need none."""
        settings = self._settings
        if address := os.environ.get("CONSUL_HTTP_ADDR"):
            settings = replace(settings, consul_address=address)
        rule = {"SourceName": self._caller, "DestinationName": self._server, "Action": "allow"}
        try:
            consul = Consul(settings, lambda: users_token(settings))
            await self.undo.enter_async_context(consul)
            body = await consul.call(
                "POST", route("connect/intentions"), rule | {"SourceType": "consul"}
            )
            self.undo.push_async_callback(self._revoke, consul, consul.decode(body, _Created).id)
        except (ConsulError, ValueError) as error:
            self._no_intention = str(error)

    async def _revoke(self, consul: Consul, intention: str) -> None:
        try:
            await consul.call("DELETE", route("connect/intentions", intention))
        except ConsulError as error:
            remedy = f"run `consul intention delete {self._caller} {self._server}`"
            self.leftovers.append(
                Finding(f"the check's intention was left behind: {error}", remedy)
            )

    async def _await(
        self, name: str, done: Callable[[TrialPod], bool], failure: str, remedy: str
    ) -> None:
        loop, role = asyncio.get_running_loop(), name.rpartition("-")[2]
        deadline = loop.time() + self._seconds
        while not done(pod := await self._client.get(PODS.at(NAMESPACE, name), TrialPod)):
            if fault := pod.fault():
                raise _Failed(f"the {role} {failure}: {fault[0]}", fault[1] or remedy)
            if loop.time() > deadline:
                late = f"the {role} {failure} within {self._seconds:.0f} s; {pod.progress()}"
                raise _Failed(late, remedy)
            await asyncio.sleep(_POLL_SECONDS)
