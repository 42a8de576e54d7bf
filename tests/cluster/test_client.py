import asyncio
import base64
import json
import sys
import time

import pytest
from aiohttp import web

from podsteward.core.objects import Object
from podsteward.kube import errors
from podsteward.kube.client import Client
from podsteward.kube.config import find_cluster
from podsteward.kube.resources import CONFIG_MAPS, NAMESPACES, SERVICE_ACCOUNTS
from podsteward.sandbox.balancer import _pipe
from podsteward.sandbox.lab import until
from tests.support.proxy import FaultProxy


async def whoami(client):
    review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


async def token_of(lab, account):
    await lab.create(SERVICE_ACCOUNTS, account)
    issued = await lab.client.create(
        SERVICE_ACCOUNTS.at(lab.namespace, account, "token"), {"spec": {}}
    )
    return issued["status"]["token"]


@pytest.fixture
def connect(sandbox, tmp_path):
    def connect(user, **cluster):
        layout = sandbox.layout
        authority = base64.b64encode((layout.pki / "ca.crt").read_bytes()).decode()
        defaults = {
            "server": f"https://127.0.0.1:{layout.api_port}",
            "certificate-authority-data": authority,
        }
        config = {
            "clusters": [{"name": "c", "cluster": defaults | cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return Client(find_cluster(tmp_path / "config", "x"))

    return connect


@pytest.fixture
def admin(sandbox):
    files = {"client-certificate-data": "admin.crt", "client-key-data": "admin.key"}
    return {
        key: base64.b64encode((sandbox.layout.pki / name).read_bytes()).decode()
        for key, name in files.items()
    }


async def test_a_client_certificate_inline_and_impersonation(connect, admin):
    async with connect(admin) as client:
        assert await whoami(client) == "admin"
    async with connect(admin | {"as": "somebody"}) as client:
        assert await whoami(client) == "somebody"


async def test_a_token_inline_and_in_a_file_beside_the_kubeconfig(connect, lab, tmp_path):
    token = await token_of(lab, "robot")
    (tmp_path / "token").write_text(token + "\n")
    for user in ({"token": token}, {"tokenFile": "token"}):
        async with connect(user) as client:
            assert await whoami(client) == "robot"


async def test_the_servers_name_is_checked(connect, admin):
    async with connect(admin, **{"tls-server-name": "kubernetes.default.svc"}) as client:
        assert await whoami(client) == "admin"
    async with connect(admin, **{"tls-server-name": "impostor"}) as client:
        with pytest.raises(errors.Unreachable, match="impostor"):
            await whoami(client)


def plugin(tmp_path, version, status):
    """It prints `status`, and notes each call with what it was told."""
    script = (
        "import os, sys; print(os.environ['KUBERNETES_EXEC_INFO'], file=open(sys.argv[1], 'a'));"
        "print(os.environ['REPLY'])"
    )
    version = f"client.authentication.k8s.io/{version}"
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    spec = {
        "command": sys.executable,
        "args": ["-c", script, str(tmp_path / "calls")],
        "apiVersion": version,
    }
    return {"exec": spec | {"env": [{"name": "REPLY", "value": reply}], "provideClusterInfo": True}}


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.parametrize(
    ("expires", "calls"), [("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 2)]
)
async def test_an_exec_plugin_is_asked_again_only_when_its_token_expires(
    connect, lab, tmp_path, version, expires, calls
):
    status = {"token": await token_of(lab, "robot"), "expirationTimestamp": expires}
    async with connect(plugin(tmp_path, version, status)) as client:
        assert [await whoami(client), await whoami(client)] == ["robot", "robot"]
    told = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert [each["spec"]["cluster"]["server"] for each in told] == [client.server] * calls


async def test_an_exec_plugin_may_give_a_certificate(connect, sandbox, tmp_path):
    pki = sandbox.layout.pki
    status = {
        "clientCertificateData": (pki / "admin.crt").read_text(),
        "clientKeyData": (pki / "admin.key").read_text(),
    }
    async with connect(plugin(tmp_path, "v1", status)) as client:
        assert await whoami(client) == "admin"


async def test_in_a_pod_a_replaced_token_is_picked_up(sandbox, lab, tmp_path, monkeypatch):
    monkeypatch.setattr("podsteward.kube.credentials.REREAD_SECONDS", 0.2)
    (tmp_path / "ca.crt").write_bytes((sandbox.layout.pki / "ca.crt").read_bytes())
    (tmp_path / "token").write_text(await token_of(lab, "first"))
    environ = {
        "KUBECONFIG": str(tmp_path / "absent"),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(sandbox.layout.api_port),
    }
    async with Client(find_cluster(environ=environ, service_account=tmp_path)) as client:
        assert await whoami(client) == "first"
        (tmp_path / "token").write_text(await token_of(lab, "second"))

        async def switched():
            return await whoami(client) == "second"

        await until("the new token", switched)


async def test_a_401_rereads_the_token_at_once(connect, lab, tmp_path):
    (tmp_path / "token").write_text("expired")
    async with connect({"tokenFile": "token"}) as client:
        with pytest.raises(errors.Unauthorized):
            await whoami(client)
        (tmp_path / "token").write_text(await token_of(lab, "robot"))
        assert await whoami(client) == "robot"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_carries_the_connection(connect, admin, sandbox, scheme):
    greetings = []

    async def tunnel(reader, writer):
        if scheme == "http":
            greetings.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            await reader.read(16)
            writer.write(b"\x05\x00")
            greetings.append(await reader.readexactly(10))
            writer.write(b"\x05\x00\x00\x01" + bytes(6))
        there = await asyncio.open_connection("127.0.0.1", sandbox.layout.api_port)
        await asyncio.gather(
            _pipe(reader, there[1]), _pipe(there[0], writer), return_exceptions=True
        )

    server = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with connect(admin, **{"proxy-url": url}) as client:
        assert await whoami(client) == "admin"
    server.close()
    assert len(greetings) == 1


async def test_retry_after_is_obeyed_and_a_bare_429_is_not_retried(sandbox):
    async with FaultProxy.before(sandbox) as proxy, Client(proxy.connection()) as client:
        faults = [web.Response(status=code, headers={"Retry-After": "1"}) for code in (429, 503)]
        proxy.answer = lambda _: faults.pop() if faults else None
        started = time.monotonic()
        assert (await client.get(NAMESPACES.at(name="default"), Object)).name == "default"
        assert time.monotonic() - started >= 2 and len(proxy.requests) == 3

        faults.append(web.Response(status=429))
        with pytest.raises(errors.TooManyRequests):
            await client.get(NAMESPACES.at(name="default"), Object)


async def test_errors_are_typed(lab, connect):
    await lab.create(CONFIG_MAPS, "taken")
    with pytest.raises(errors.Conflict):
        await lab.create(CONFIG_MAPS, "taken")
    with pytest.raises(errors.Invalid):
        await lab.create(CONFIG_MAPS, "Not A Name")
    with pytest.raises(errors.NotFound):
        await lab.client.get(CONFIG_MAPS.at(lab.namespace, "taken?x=#"), Object)
    async with connect({}) as anonymous:
        with pytest.raises(errors.Forbidden):
            await anonymous.get(CONFIG_MAPS.at(lab.namespace, "taken"), Object)
