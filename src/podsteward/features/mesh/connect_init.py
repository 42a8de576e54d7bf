"""Inside an injected pod: waits until the pod is in Consul, and leaves the proxy what it needs."""

import asyncio
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from podsteward.core.errors import Problem
from podsteward.features.mesh import keys
from podsteward.features.mesh.backends import open_registry, site_at
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.rules.bootstrap import following_dns
from podsteward.features.mesh.rules.entries import Entry
from podsteward.features.mesh.rules.naming import PROXY_SUFFIX
from podsteward.features.mesh.settings import MeshSettings

POLL_SECONDS = 0.5
_SLOW_POLL_SECONDS = 2  # After a failure: a Consul in trouble has every new pod at its door.


@dataclass(frozen=True, slots=True)
class PodIdentity:
    namespace: str
    name: str
    uid: str
    node: str
    host: str


class _Login(msgspec.Struct):
    secret: str = msgspec.field(name="SecretID")


class ConnectInit:
    """ConnectInit waits for a pod's registration, and writes the files that its proxy needs."""

    def __init__(
        self,
        settings: MeshSettings,
        pod: PodIdentity,
        *,
        folder: Path,
        jwt: Path,
        say: Callable[[str], None],
        index: int = 0,
    ) -> None:
        """`index` says which of the pod's services this is for."""
        self._index = index
        self._settings, self._pod, self._folder, self._jwt = settings, pod, folder, jwt
        self._say, self._token, self._obstacle = say, "", "Consul did not answer"
        self._site = site_at(settings.backend, node=pod.node, host=pod.host)

    async def run(self, bootstrap_args: Sequence[str] = ()) -> None:
        settings = self._settings
        async with Consul(settings, lambda: self._token) as servers:
            nearest = servers.agent(self._pod.host) if settings.backend == "agent" else servers
            try:
                async with asyncio.timeout(settings.init_seconds):
                    service, proxy = await self._await_entries(servers, nearest)
            except TimeoutError:
                raise Problem(
                    f"gave up after {settings.init_seconds} s: {self._obstacle}"
                ) from None
        access = self._access(nearest.url)
        self._write(self._named("proxyid"), proxy.id)
        if settings.proxy == "builtin":
            own = (
                f"-proxy-id={proxy.id}" if nearest is not servers else f"-service={service.service}"
            )
            self._write(self._named("proxy-args"), json.dumps([own, *access]))
            self._write(self._named("upstreams"), json.dumps(proxy.upstream_names))
        elif settings.proxy == "envoy":
            await self._bootstrap(proxy, nearest.url, [*access, *bootstrap_args])
        self._say(f"registered as {service.id}")

    async def _await_entries(self, servers: Consul, nearest: Consul) -> tuple[Entry, Entry]:
        registry, pod = open_registry(servers, self._site, ""), self._pod
        while True:
            try:
                if self._settings.auth_method and not self._token:
                    await self._log_in(nearest)
                entries = (await registry.read()).entries.values()
            except ConsulError as error:
                if "ACL not found" in str(error):  # Deleted, or not on this server yet.
                    self._token = ""
                await self._wait(str(error), _SLOW_POLL_SECONDS)
                continue
            # By UID: a StatefulSet's last pod had this name, and its entries may still be there.
            own = {e.id: e for e in entries if e.uid == pod.uid and e.get("managed-by") == keys.US}
            port = keys.PROXY_PORT + self._index
            match [each for each in own.values() if each.is_proxy and each.port == port]:
                case [proxy] if service := own.get(proxy.id.removesuffix(PROXY_SUFFIX)):
                    return service, proxy
            hidden = "" if self._token or entries else " If Consul has ACLs, set mesh.authMethod."
            await self._wait(
                f"{nearest.url} does not list this pod. See why with "
                f"`podsteward explain -n {pod.namespace} pod/{pod.name}`.{hidden}",
                POLL_SECONDS,
            )

    async def _wait(self, obstacle: str, seconds: float) -> None:
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            self._say(f"waiting: {obstacle}")
        await asyncio.sleep(seconds)

    async def _log_in(self, consul: Consul) -> None:
        pod, method = self._pod, self._settings.auth_method
        meta = {"pod": f"{pod.namespace}/{pod.name}", "pod-uid": pod.uid, "managed-by": keys.US}
        login = {"AuthMethod": method, "BearerToken": self._jwt.read_text().strip(), "Meta": meta}
        try:
            answer = await consul.call("POST", route("acl/login"), login)
        except ConsulError as error:
            if error.transient:
                raise
            raise ConsulError(
                f"cannot log in with the auth method {method}; it needs a binding rule for this "
                f"pod's service account. {error}"
            ) from None
        self._token = consul.decode(answer, _Login).secret

    def _access(self, url: str) -> list[str]:
        """Return the flags by which the `consul` program reaches Consul as we did."""
        settings, flags = self._settings, [f"-http-addr={url}"]
        if self._token:
            flags.append(f"-token-file={self._write(self._named('acl-token'), self._token)}")
        if settings.ca_certificate:
            flags.append(f"-ca-file={self._write('consul-ca.pem', settings.ca_certificate)}")
        if settings.tls_server_name and settings.backend == "catalog":
            flags.append(f"-tls-server-name={settings.tls_server_name}")
        return flags

    async def _bootstrap(self, proxy: Entry, url: str, flags: list[str]) -> None:
        host = url.removeprefix("http://").rpartition(":")[0]  # It takes a scheme only for TLS.
        flags.append(f"-grpc-addr={host}:{self._settings.grpc_port}")
        if self._settings.backend == "catalog":
            flags.append(f"-node-name={self._site.place}")
        process = await asyncio.create_subprocess_exec(
            self._folder / "consul",
            *("connect", "envoy", "-bootstrap", f"-proxy-id={proxy.id}", *flags),
            stdout=asyncio.subprocess.PIPE,
        )
        config, _ = await process.communicate()
        if process.returncode:
            raise Problem(
                "`consul connect envoy` failed as above; match mesh.consulImage to Consul"
            )
        config = following_dns(config, urlsplit(url).hostname or "")
        self._write(f"{self._named('envoy-bootstrap')}.yaml", config.decode())

    def _named(self, file: str) -> str:
        return keys.numbered(file, self._index)

    def _write(self, name: str, text: str) -> Path:
        """Write a file for the proxy.

        The proxy runs as another user. A file from an earlier run is read-only, so replace it.
        """
        path, draft = self._folder / name, self._folder / f".{name}.{os.urandom(4).hex()}"
        draft.write_text(text)
        draft.chmod(0o444)
        return draft.replace(path)
