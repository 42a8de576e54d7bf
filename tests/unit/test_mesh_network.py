"""Dialled names and closed pods: what is injected, the relay, and the packet rules themselves."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from grpclib.health.service import Health
from grpclib.server import Server
from yarl import URL

from podsteward.core import probe_relay
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.review import Draft
from podsteward.features.drain import check
from podsteward.features.drain.rules.pod.tuning import Check
from podsteward.features.mesh.rules.entries import Registrations
from podsteward.features.mesh.rules.inject import Injector
from podsteward.features.mesh.rules.registration import plan_entries
from podsteward.features.mesh.settings import MeshSettings
from podsteward.relay import ProbeRelay
from podsteward.sandbox.load import answers
from tests.support.objects import admit, view
from tests.support.steward import free_port

C, DIAL, INBOUND = "consul.hashicorp.com/", "podsteward.io/mesh-dial", "podsteward.io/mesh-inbound"
MESH = {"consulAddress": "consul:8500", "transparentProxy": False, "inbound": "open"}
CLOSED, NETWORK, RELAY = {INBOUND: "closed"}, "podsteward-mesh-network", probe_relay.CONTAINER
PROXY = ["copy-consul-bin", "consul-connect-inject-init", "consul-connect-proxy"]


def draft(annotations, app=(), labels=(), **spec):
    ports = [{"name": "http", "containerPort": 3000}]
    own = {C + "connect-inject": "true", C + "connect-service": "shop"}
    return {
        "metadata": {"annotations": own | annotations, "labels": dict(labels)},
        "spec": {"containers": [{"name": "app", "ports": ports} | dict(app)]} | spec,
    }


def inits(pod):
    return {each["name"]: each for each in pod["spec"]["initContainers"]}


def listeners(pod):
    """Where Consul is told that the proxy listens."""
    plan = plan_entries(view(Pod, pod), [], Registrations(), MeshSettings("consul"), cluster="c")
    return [
        f"{u.local_bind_address}:{u.local_bind_port}" for u in plan.pair.proxy["Proxy"]["Upstreams"]
    ]


async def test_each_dialled_service_has_its_names_and_an_address_of_its_own():
    created = draft({DIAL: "api:80, db.data:80"}, initContainers=[{"name": "migrate"}])
    pod, outcome = await admit(created, mesh=MESH | {"clusterDomain": "corp"})
    api, db = pod["spec"]["hostAliases"]
    assert api["hostnames"] == ["api.ns.svc.corp", "api.ns.svc", "api.ns", "api"]
    assert db["hostnames"] == ["db.data.svc.corp", "db.data.svc", "db.data"]
    assert listeners(pod) == [f"{api['ip']}:80", f"{db['ip']}:80"] and api["ip"] != db["ip"]
    assert f"-upstream=db:{db['ip']}:80" in inits(pod)["consul-connect-proxy"]["args"]
    low = {"name": "net.ipv4.ip_unprivileged_port_start", "value": "80"}
    assert pod["spec"]["securityContext"] == {"sysctls": [low]} and outcome.warnings == []
    assert list(inits(pod)) == [*PROXY, "migrate"]  # It may dial too.
    assert (await admit(pod, mesh=MESH))[1].patch == []

    pod["metadata"]["annotations"][DIAL] = "db.data:80"
    assert listeners(pod) == [f"{db['ip']}:80"]


@pytest.mark.parametrize("text", ["a:81,b:82", " a : 81 ,\n b:82,\n", "a:81, b:82, a:81"])
async def test_a_list_as_people_type_it(text):
    pod, _ = await admit(draft({DIAL: text}, securityContext={"runAsUser": 1}), mesh=MESH)
    assert [each.rpartition(":")[2] for each in listeners(pod)] == ["81", "82"]
    assert pod["spec"]["securityContext"].keys() == {"runAsUser", "sysctls"}


@pytest.mark.parametrize(
    "item",
    ["api", "api:0", "api:65536", "api:http", "API:1", "a.b.svc:1", "a b:1", "ok.other:1", "up:1"],
)
async def test_a_bad_item_is_refused_by_name(item):
    annotations = {DIAL: f"ok:7, {item}", C + "connect-service-upstreams": "up:9"}
    _, outcome = await admit(draft(annotations), mesh=MESH)
    assert f"{DIAL} has the item {json.dumps(item)}; expected" in outcome.denial.message


@pytest.mark.parametrize(
    ("annotations", "spec", "message"),
    [
        ({DIAL: "api:80"}, {"hostAliases": [{"ip": "::1", "hostnames": ["api"]}]}, "they have api"),
        (
            {DIAL: "api:80"},
            {
                "securityContext": {
                    "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "443"}]
                }
            },
            "the pod's own sysctl",
        ),
        ({DIAL: ",".join(f"a{n}:1" for n in range(201))}, {}, "200 items at most"),
        ({INBOUND: "true"}, {}, 'expected "closed" or "open"'),
        (CLOSED | {C + "transparent-proxy-exclude-inbound-ports": "1,-j"}, {}, 'the item "-j"'),
        (CLOSED | {C + "transparent-proxy-exclude-inbound-ports": "9:1"}, {}, 'the item "9:1"'),
        (CLOSED | {"apps.kruise.io/container-probe-context": "[]"}, {}, "could not get into"),
        (CLOSED | {C + "connect-service-port": "20400"}, {}, "the proxy's own"),
    ],
)
async def test_refusals(annotations, spec, message):
    assert message in (await admit(draft(annotations, **spec), mesh=MESH))[1].denial.message


async def test_a_port_that_the_app_has_too_is_redirected():
    pod, outcome = await admit(draft({DIAL: "api:3000"}), mesh=MESH)
    ((address, _),) = (each.values() for each in pod["spec"]["hostAliases"])
    assert inits(pod)[NETWORK]["command"][2:] == [f"--redirect={address}:3000"]
    assert listeners(pod) == [f"{address}:20500"] and "NET_ADMIN" in outcome.warnings[0]


@pytest.mark.parametrize("level", ["baseline", "restricted"])
@pytest.mark.parametrize("annotations", [{}, {DIAL: "api:3000", INBOUND: "open"}])
def test_where_pod_security_forbids_net_admin_the_refusal_says_what_to_do(level, annotations):
    labels = {"pod-security.kubernetes.io/enforce": level}
    namespace = view(Object, {"metadata": {"labels": labels}})
    verdict = Injector(MeshSettings("consul")).admit(view(Draft, draft(annotations)), namespace)
    assert level in verdict.message and "enforce=privileged" in verdict.message
    assert (f"{INBOUND}: open" in verdict.message) == (not annotations)


@pytest.mark.parametrize(
    ("annotations", "app", "added"),
    [
        ({}, {}, [NETWORK]),
        ({}, {"readinessProbe": {"exec": {"command": ["true"]}}}, [NETWORK]),
        ({}, {"readinessProbe": {"tcpSocket": {"port": 1}}}, [NETWORK, RELAY]),
        ({"podsteward.io/drain-check": ":80/"}, {}, [NETWORK, RELAY]),
        ({INBOUND: "open"}, {"readinessProbe": {"tcpSocket": {"port": 1}}}, []),
    ],
)
async def test_a_pod_is_closed_by_default_and_has_a_relay_only_if_it_needs_one(
    annotations, app, added
):
    pod, _ = await admit(draft(annotations, app), mesh={"consulAddress": "consul"})
    assert list(inits(pod)) == [*added, *PROXY]
    assert all(each["resources"]["requests"]["memory"] for each in inits(pod).values())


def relayed(handler):
    request = handler["httpGet"]
    assert request["port"] == probe_relay.PORT and handler.keys() <= {"httpGet", "periodSeconds"}
    return request["path"], request["httpHeaders"][-1]["value"]


async def test_a_closed_pods_probes_and_hooks_go_through_the_relay_even_when_they_are_moved():
    app = {
        "startupProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 2},
        "readinessProbe": {"grpc": {"port": 9, "service": "a/b"}},
        "livenessProbe": {"httpGet": {"port": 443, "scheme": "HTTPS", "path": "live?x=1"}},
        "lifecycle": {
            "preStop": {"httpGet": {"port": 3000}},
            "postStart": {"sleep": {"seconds": 1}},
        },
    }
    sidecar = {
        "name": "own",
        "restartPolicy": "Always",
        "livenessProbe": {"tcpSocket": {"port": 7}},
    }
    annotations = CLOSED | {C + "transparent-proxy-exclude-inbound-ports": "http, 90:99"}
    created = draft(annotations, app, {"podsteward.io/liveness": "true"}, initContainers=[sidecar])
    pod, outcome = await admit(created, mesh=MESH)
    token, (after,) = pod["metadata"]["annotations"][probe_relay.TOKEN], pod["spec"]["containers"]
    assert outcome.warnings == [] and list(inits(pod)) == [NETWORK, RELAY, "own", *PROXY]
    assert relayed(after["startupProbe"]) == ("/tcp/3000/", token)
    assert relayed(after["readinessProbe"]) == ("/grpc/9/a%2Fb", token)
    assert relayed(after["lifecycle"]["preStop"]) == ("/http/3000/", token)
    assert after["lifecycle"]["postStart"] == app["lifecycle"]["postStart"]
    moved = json.loads(pod["metadata"]["annotations"]["apps.kruise.io/container-probe-context"])
    paths = [each["livenessProbe"]["httpGet"]["path"] for each in moved]
    assert paths == ["/https/443/live?x=1", "/tcp/7/"]
    assert inits(pod)["own"]["livenessProbe"]["httpGet"]["path"] == "/tcp/7/"  # The backstop.
    opened = [f"--open={each}" for each in (20000, 20400, 3000, "90:99")]
    assert inits(pod)[NETWORK]["command"][2:] == ["--closed", *opened]
    privileged = [n for n, each in inits(pod).items() if "NET_ADMIN" in json.dumps(each)]
    assert privileged == [NETWORK]

    assert (await admit(pod, mesh=MESH))[1].patch == []
    pod["spec"]["containers"].append({"name": "new", "readinessProbe": {"tcpSocket": {"port": 5}}})
    again, _ = await admit(pod, mesh=MESH)
    assert relayed(again["spec"]["containers"][1]["readinessProbe"]) == ("/tcp/5/", token)
    assert (await admit(created, mesh=MESH))[0]["metadata"]["annotations"][
        probe_relay.TOKEN
    ] != token


async def test_in_audit_mode_a_moved_probe_is_the_apps_own():
    app = {"livenessProbe": {"tcpSocket": {"port": 7}}}
    created = draft(CLOSED, app, {"podsteward.io/liveness": "true"})
    pod, _ = await admit(created, mesh=MESH | {"mode": "audit"})
    assert '"tcpSocket"' in pod["metadata"]["annotations"]["apps.kruise.io/container-probe-context"]


async def test_a_copy_is_open_and_dials_as_on_stock():
    own = {"ip": "127.0.0.2", "hostnames": ["mine"]}
    pod, _ = await admit(draft(CLOSED | {DIAL: "api:80"}, hostAliases=[own]), mesh=MESH)
    pod["metadata"]["labels"] = {}
    copy, _ = await admit(pod, mesh=MESH)
    assert not copy["spec"].get("initContainers") and copy["spec"]["hostAliases"] == [own]


@pytest.mark.parametrize("inject", [{}, {C + "connect-inject": "false"}])
async def test_a_pod_with_no_proxy_is_told_that_it_is_not_closed(inject):
    pod = draft({}) | {"metadata": {"annotations": CLOSED | inject}}
    (warning,) = (await admit(pod, mesh=MESH))[1].warnings
    assert warning.startswith(f"{INBOUND} does nothing")


@asynccontextmanager
async def app_behind_a_relay(port):
    seen = []

    async def answer(request):
        seen.append(request)
        where = request.query.get("to")
        status = int(request.query.get("status", 200))
        return web.Response(status=status, text="secret", headers=where and {"Location": where})

    runner, own = web.ServerRunner(web.Server(answer)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", own).start()
    with ProbeRelay("token", port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield own, seen
        relay.shutdown()
    await runner.cleanup()


async def test_the_relay_tells_only_the_status_and_only_to_who_has_the_token():
    port, closed = free_port(), free_port()

    async def get(path, token="token", **headers):
        url = f"http://127.0.0.1:{port}{path}"
        headers[probe_relay.TOKEN_HEADER] = token
        async with aiohttp.request("GET", url, headers=headers, allow_redirects=False) as reply:
            assert "secret" not in await reply.text()
            return reply.headers.get("Location", reply.status)

    async with app_behind_a_relay(port) as (own, seen):
        assert [await get(f"/http/{own}/", token) for token in ("", "tokem", "é")] == [403] * 3
        assert not await answers("127.0.0.1", port) and seen == []
        assert await get(f"/http/{own}/a%20b?status=503", Custom="1") == 503
        (request,) = seen
        assert (request.raw_path, request.host) == ("/a%20b?status=503", f"127.0.0.1:{own}")
        assert request.headers["Custom"] == "1" and probe_relay.TOKEN_HEADER not in request.headers
        assert await get(f"/http/{own}/", Host="shop") == 200 and seen[-1].host == "shop"
        assert await get(f"/http/{own}/?status=302&to=/next") == f"/http/{own}/next"
        assert await get(f"/http/{own}/?status=302&to=http://far.invalid/") == "http://far.invalid/"
        assert [await get(f"/tcp/{each}/") for each in (own, closed)] == [200, 502]
        assert [await get(path) for path in (f"/https/{own}/", "/tcp/0/", "/")] == [502, 400, 400]


async def test_the_relay_asks_a_grpc_service():
    port, own, server = free_port(), free_port(), Server([Health({Named("a.b"): []})])
    await server.start("127.0.0.1", own)

    async def get(service):
        url = URL(f"http://127.0.0.1:{port}/grpc/{own}/{service}", encoded=True)
        async with aiohttp.request(
            "GET", url, headers={probe_relay.TOKEN_HEADER: "token"}
        ) as reply:
            return reply.status

    async with app_behind_a_relay(port):
        assert [await get(each) for each in ("", "a%2Eb", "unknown")] == [200, 200, 502]
    server.close()


class Named:
    """A gRPC service, as far as the health service reads one."""

    def __init__(self, name):
        self.name = name

    def __mapping__(self):
        return {f"/{self.name}/Method": None}


async def test_a_drains_check_gets_into_a_closed_pod(monkeypatch):
    monkeypatch.setattr(probe_relay, "PORT", port := free_port())
    fields = {"spec": {"initContainers": [{"name": RELAY}]}, "status": {"podIP": "127.0.0.1"}}
    pod = view(Pod, fields | {"metadata": {"annotations": {probe_relay.TOKEN: "token"}}})
    async with app_behind_a_relay(port) as (own, _):
        assert await check.ask(pod, Check(own, "/?status=409")) == "answers 409"
        assert await check.ask(pod, Check(own, "/")) == ""


# It runs in a network of its own, as the pod, and starts its caller in another.
_POD = """
import json, socket, subprocess, sys
from podsteward.features.mesh.network import install_rules

def ip(text, *where):
    subprocess.run([*where, "ip", *text.split()], check=True)

caller = subprocess.Popen(
    ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
caller.stdout.readline()
outside = ("nsenter", f"--net=/proc/{caller.pid}/ns/net")
ip(f"link add eth0 type veth peer name eth0 netns {caller.pid}")
for number, where in ((1, ()), (2, outside)):
    ip(f"address add 10.79.0.{number}/24 dev eth0", *where)
    ip(f"address add fd79::{number}/64 dev eth0 nodad", *where)
    ip("link set eth0 up", *where)
ip("link set lo up")
places = [("::", port) for port in (8080, 20000, 9091)]
held = [socket.create_server(at, family=socket.AF_INET6, dualstack_ipv6=True) for at in places]
held.append(socket.create_server(("127.64.0.1", 20500)))

def reaches(host, port, *where):
    dial = f"import socket; socket.create_connection(({host!r}, {port}), 20)"
    return not subprocess.run([*where, sys.executable, "-Sc", dial], capture_output=True).returncode

def from_outside():
    return [[reaches(host, port, *outside) for _, port in places] for host in ("10.79.0.1", "fd79::1")]

before = from_outside()
for _ in range(2):
    install_rules(closed=True, open_ports=["20000", "9090:9099"], redirects=["127.64.0.1:80"])
ip("neighbour flush all", *outside)
inside = [reaches(*at) for at in (("10.79.0.1", 8080), ("::1", 8080), ("127.64.0.1", 80))]
print(json.dumps([before, from_outside(), inside]))
"""


def test_the_rules_close_a_real_network_on_ipv4_and_ipv6():
    if os.geteuid() or not all(map(shutil.which, ("ip", "unshare", "iptables-nft-restore"))):
        pytest.skip("this needs root, iproute2 and iptables")
    done = subprocess.run(["unshare", "--net", sys.executable, "-c", _POD], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    before, after, inside = json.loads(done.stdout)
    assert before == [[True] * 3] * 2 and after == [[False, True, True]] * 2 and all(inside)


async def test_a_closed_pod_is_told_that_it_cannot_be_scraped():
    (warning,) = (await admit(draft(CLOSED | {"prometheus.io/port": "9"}), mesh=MESH))[1].warnings
    assert "exclude-inbound-ports" in warning
