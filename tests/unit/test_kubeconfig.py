import json
import os
import sys

import pytest

from podsteward.core.errors import Problem
from podsteward.kube.client import Client
from podsteward.kube.config import Cluster, Connection, Exec, NoCluster, User, find_cluster
from podsteward.kube.credentials import Credentials
from podsteward.kube.errors import Unreachable
from podsteward.kube.proxy import proxy_for


def write(path, current="", **sections):
    path.parent.mkdir(exist_ok=True)
    lists = {
        f"{kind}s": [{"name": n, kind: v} for n, v in entries.items()]
        for kind, entries in sections.items()
    }
    path.write_text(json.dumps({"current-context": current, "users": None} | lists))
    return str(path)


@pytest.fixture
def environ(tmp_path):
    first = write(
        tmp_path / "a/config",
        cluster={"c": {"server": "https://first", "certificate-authority": "ca.crt"}},
    )
    second = write(
        tmp_path / "b/config",
        "x",
        cluster={"c": {"server": "https://second"}, "d": {"server": "other:6443"}},
        user={
            "u": {"client-key": "k", "exec": {"apiVersion": "v", "command": "./login", "env": None}}
        },
        context={
            "x": {"cluster": "c", "user": "u", "namespace": "ns"},
            "staging": {"cluster": "d"},
        },
    )
    return {"KUBECONFIG": os.pathsep.join([str(tmp_path / "absent"), "", first, second])}


def test_the_first_file_to_define_a_name_wins_and_paths_start_beside_their_file(environ, tmp_path):
    found = find_cluster(environ=environ)
    assert (found.cluster.server, found.namespace) == ("https://first", "ns")
    assert found.cluster.certificate_authority == f"{tmp_path}/a/ca.crt"
    assert (found.user.client_key, found.user.exec.command) == (
        f"{tmp_path}/b/k",
        f"{tmp_path}/b/login",
    )


def test_a_context_and_a_file_can_be_named(environ, tmp_path):
    assert find_cluster(context="staging", environ=environ).cluster.server == "https://other:6443"
    assert find_cluster(tmp_path / "b/config", environ=environ).cluster.server == "https://second"
    with pytest.raises(Problem, match='did you mean "staging"'):
        find_cluster(context="stagin", environ=environ)
    with pytest.raises(Problem, match="cannot read the kubeconfig"):
        find_cluster(tmp_path / "absent", environ=environ)
    with pytest.raises(NoCluster, match="sandbox up"):
        find_cluster(environ={"KUBECONFIG": os.devnull})


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.example.com", "", True),
        ("api.example.com", "other, example.com", False),
        ("api.example.com", ".example.com", False),
        ("example.com", ".example.com", True),
        ("badexample.com", "example.com", True),
        ("api.example.com:6443", "example.com:443", True),
        ("api.example.com:6443", "example.com:6443", False),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("11.1.2.3", "10.0.0.0/8", True),
        ("11.1.2.3", "*", False),
        ("127.0.0.1", "", False),
        ("[::1]", "", False),
    ],
)
def test_proxy_variables_follow_gos_rules(server, no_proxy, proxied):
    chosen = proxy_for(
        Cluster(f"https://{server}"), {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy}
    )
    assert chosen == ("http://proxy:3128" if proxied else None)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["/absent"], "get it from us"),
        ([sys.executable, "-c", "exit(3)"], "status 3"),
        ([sys.executable, "-c", "print('secret')"], "did not print an ExecCredential"),
    ],
)
async def test_a_failing_plugin_is_explained_without_its_output(command, message):
    plugin = Exec(
        "client.authentication.k8s.io/v1",
        command[0],
        tuple(command[1:]),
        install_hint="get it from us",
    )
    with pytest.raises(Problem, match=message) as problem:
        await Credentials(Connection(Cluster("https://x"), User(exec=plugin))).current()
    assert "secret" not in str(problem.value)


async def test_a_token_is_neither_printed_nor_sent_in_the_clear():
    secure, plain = (
        Connection(Cluster(f"{scheme}://x"), User(token="secret")) for scheme in ("https", "http")
    )
    identity = await Credentials(secure).current()
    assert identity.headers == (("Authorization", "Bearer secret"),)
    assert "secret" not in repr((secure, identity))
    assert (await Credentials(plain).current()).headers == ()


@pytest.mark.parametrize(
    "cluster",
    [
        Cluster("https://u:secret@127.0.0.1:1"),
        Cluster("https://127.0.0.1:1", proxy_url="u:secret@127.0.0.1:1"),
    ],
)
async def test_a_password_in_a_url_reaches_no_message(cluster):
    with pytest.raises((Problem, Unreachable)) as failure:
        async with Client(Connection(cluster, User(token="t"))) as client:
            await client.get("/version", dict)
    assert "secret" not in str(failure.value)
