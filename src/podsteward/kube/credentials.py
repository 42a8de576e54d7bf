"""Turns a kubeconfig's user into headers and a TLS context, and keeps them fresh."""

import asyncio
import base64
import os
import ssl
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from podsteward.core.errors import Problem
from podsteward.core.objects import Json, Time, View
from podsteward.kube.config import Cluster, Connection, Exec
from podsteward.kube.files import read_bytes

REREAD_SECONDS = 60  # As client-go: the kubelet replaces a token well before it expires.
PLUGIN_SECONDS = 120  # Long enough for a person to finish a login in a browser.
_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


class CredentialError(Problem):
    pass


@dataclass(frozen=True, slots=True)
class Identity:
    tls: ssl.SSLContext
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    stale_at: float  # On the event loop's clock.


class _Issued(View, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Time | None = None


class _ExecCredential(View, frozen=True):
    api_version: str
    status: _Issued


class Credentials:
    """Credentials loads a connection's identity, and renews it when it is stale or rejected."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._identity: Identity | None = None
        self._tls: tuple[tuple[bytes, bytes, bytes], ssl.SSLContext] | None = None
        self._loading = asyncio.Lock()

    async def current(self) -> Identity:
        async with self._loading:
            now = asyncio.get_running_loop().time()
            if self._identity is None or now >= self._identity.stale_at:
                self._identity = await self._load(now)
            return self._identity

    def reject(self, identity: Identity) -> None:
        """Drop an identity that the server answered with 401. Of many that say so, the first reloads."""
        if self._identity is identity:
            self._identity = None

    async def _load(self, now: float) -> Identity:
        cluster, user = self._connection.cluster, self._connection.user
        if not cluster.server.startswith("https://"):  # Like kubectl, send no secret in the clear.
            return Identity(ssl.create_default_context(), (), float("inf"))
        if user.auth_provider:
            raise CredentialError(
                "the kubeconfig uses auth-provider, which is not supported; "
                "use the provider's exec plugin (kubelogin, for OIDC)"
            )
        authority = _content(cluster.certificate_authority_data, cluster.certificate_authority)
        certificate = _content(user.client_certificate_data, user.client_certificate)
        key = _content(user.client_key_data, user.client_key)
        token = _content(b"", user.token_file).decode(errors="replace").strip() or user.token
        lifetime: float = REREAD_SECONDS
        if user.exec and not (token or certificate or user.username):
            issued = await _run_plugin(user.exec, cluster, authority)
            token = issued.token
            certificate = issued.client_certificate_data.encode()
            key = issued.client_key_data.encode()
            lifetime = float("inf")
            if issued.expiration_timestamp:
                lifetime = (issued.expiration_timestamp - datetime.now(UTC)).total_seconds()

        headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
        headers += [("Impersonate-Group", group) for group in user.as_groups]
        if token:
            headers.append(("Authorization", f"Bearer {token.strip()}"))
        elif user.username:
            pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {pair}"))
        if not all(value.isprintable() for _, value in headers):
            raise CredentialError("the token or user name holds a line break; mend the kubeconfig")
        # Connections are pooled by context, so it changes only when its material does.
        material = (authority, certificate, key)
        if self._tls is None or self._tls[0] != material:
            self._tls = (material, _tls_context(*material, cluster))
        return Identity(self._tls[1], tuple(each for each in headers if each[1]), now + lifetime)


def _content(inline: bytes, path: str) -> bytes:
    return inline or (read_bytes(Path(path), what="credential file") if path else b"")


def _tls_context(authority: bytes, certificate: bytes, key: bytes, to: Cluster) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 rejects older cluster CAs.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts a non-root CA too.
        if to.insecure_skip_tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            with tempfile.NamedTemporaryFile() as pair:  # OpenSSL reads keys from files alone.
                pair.write(certificate + b"\n" + key)
                pair.flush()
                context.load_cert_chain(pair.name, password="")
    except ssl.SSLError as error:
        raise CredentialError(
            f"the kubeconfig's CA, certificate or key is not usable ({error.reason or 'not PEM'}); "
            "fetch the kubeconfig again"
        ) from None
    return context


def _plugin_input(plugin: Exec, cluster: Cluster, authority: bytes, *, interactive: bool) -> str:
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
        info = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority,
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in info.items() if value}
    body = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(body).decode()


async def _run_plugin(plugin: Exec, cluster: Cluster, authority: bytes) -> _Issued:
    def failure(cause: str) -> CredentialError:
        return CredentialError(f"the credential plugin {plugin.command} {cause}")

    if plugin.api_version not in _PLUGIN_VERSIONS:
        raise failure(f"asks for {plugin.api_version}; use {_PLUGIN_VERSIONS[0]}")
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if plugin.interactive_mode == "Always" and not interactive:
        raise failure("needs a terminal; run from one, or change its interactiveMode")
    env = os.environ | {each.name: each.value for each in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = _plugin_input(plugin, cluster, authority, interactive=interactive)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=env,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        remedy = plugin.install_hint or "install it, or mend its path in the kubeconfig"
        raise failure(f"cannot be started ({error.strerror}); {remedy}") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), PLUGIN_SECONDS)
    except TimeoutError:
        raise failure(f"gave no answer in {PLUGIN_SECONDS} s; try it by hand") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise failure(f"exited with status {process.returncode}; try it by hand")
    try:
        reply = msgspec.json.decode(output, type=_ExecCredential)
    except msgspec.DecodeError:  # Its output may hold a secret, so none of it is repeated.
        raise failure("did not print an ExecCredential; try it by hand") from None
    if reply.api_version != plugin.api_version:
        raise failure(f"answered as {reply.api_version}; set that apiVersion in the kubeconfig")
    if not (reply.status.token or reply.status.client_certificate_data):
        raise failure("gave neither a token nor a certificate; log in again")
    return reply.status
