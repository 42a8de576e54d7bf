"""Injection on a real API server, and registration in a real Consul."""

import asyncio
import json
import os
import signal
import subprocess
import uuid
from functools import partial

import pytest
from aiohttp import web

from podsteward.core import traffic
from podsteward.core.objects import Object
from podsteward.features.mesh.backends import Catalog
from podsteward.features.mesh.consul import route
from podsteward.features.mesh.keys import PROXY_PORT
from podsteward.features.mesh.orphans import OrphanCollector, PodLookup
from podsteward.features.mesh.rules.bootstrap import following_dns
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError, Invalid, ServerError
from podsteward.kube.resources import LEASES, NAMESPACES, NODES, PODS, SERVICE_ACCOUNTS, SERVICES
from podsteward.runtime.store import Store
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.mesh import OPEN
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import (
    DRAINED,
    PROTECTOR,
    as_json,
    delete_once,
    edit,
    event,
    events,
    fresh,
    gate,
    metric,
    ready_pod,
    refused,
    shell,
)
from tests.support.consul import (
    Admin,
    C,
    NodeAgents,
    account_token,
    secured_consul,
    service,
    state,
)
from tests.support.proxy import FaultProxy
from tests.support.steward import HOME

pytestmark = pytest.mark.alone

HOLD = "hold.podsteward.io/consul"
OFFLINE = "podopslifecycle.kusionstack.io/stay-offline"


def member(node="node1", *, labels=None, spec=None, **annotations):
    annotations = {C + name.replace("_", "-"): value for name, value in annotations.items()}
    return template(
        idle(ports=[{"name": "http", "containerPort": 8080}]),
        labels=labels,
        annotations={C + "connect-inject": "true"} | annotations,
        nodeName=node,
        **spec or {},
    )


@pytest.fixture
async def consul(sandbox):
    async with Admin(mesh_config(sandbox.layout) | {"sweepSeconds": 2}) as consul:
        yield consul


@pytest.fixture
async def agents(sandbox, client):
    async with NodeAgents.on(sandbox, client) as agents:
        yield agents


def on_agents(sandbox, consul):
    """With sweeps so rare that only an event can explain what a test sees."""
    port = sandbox.layout.consul_ports[0]
    return consul.mesh | {"backend": "agent", "agentPort": port, "sweepSeconds": 3600}


async def finish(lab, pod):
    await lab.client.patch(PODS.at(*pod.key, "status"), {"status": {"phase": "Succeeded"}})


async def reported_fault(lab):
    lease = await lab.client.find(LEASES.at(HOME, "podsteward-mesh"), Object)
    return lease and lease.annotations["podsteward.io/consul-fault"]


async def connect_init(pod, folder, mesh, *flags):
    facts = {
        "POD_NAMESPACE": pod.namespace,
        "POD_NAME": pod.name,
        "POD_UID": pod.uid,
        "NODE_NAME": pod.spec.node_name,
        "HOST_IP": pod.status.host_ip,
        "CONSUL_CACERT_PEM": mesh.get("caCertificate", ""),
    }
    argv = ["connect-init", f"--consul-address={mesh['consulAddress']}", f"--folder={folder}"]
    return await asyncio.to_thread(
        subprocess.run,
        [*PODSTEWARD, *argv, *flags],
        env=os.environ | facts,
        capture_output=True,
        text=True,
    )


async def admitted(lab, pod):
    """Try the pod. Raises if we refuse it, and returns nothing if PodSecurity does."""
    try:
        await lab.client.dry_run(
            PODS.at(lab.namespace), PODS.manifest(pod["metadata"] | {"name": "p"}, spec=pod["spec"])
        )
    except ApiError as error:
        if "violates PodSecurity" not in str(error):
            raise


async def test_an_injected_pod_passes_restricted_and_a_bad_one_is_refused(steward, lab, consul):
    steward.run(mesh=consul.mesh)
    namespace = NAMESPACES.at(name=lab.namespace)
    await lab.client.patch(
        namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    pod = member(connect_service_upstreams="db:1234")
    pod["metadata"]["annotations"]["podsteward.io/mesh-dial"] = "api:80, cache.data:80"
    with pytest.raises(ApiError, match=r"mesh-inbound: open.*enforce=privileged"):
        await until("the label", lambda: admitted(lab, pod))
    pod["metadata"]["annotations"] |= OPEN
    pod["spec"]["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    spec = (await lab.create(PODS, "p", **pod))["spec"]
    assert [each.get("restartPolicy") for each in spec["initContainers"]] == [None, None, "Always"]
    assert len(spec["containers"][0]["env"]) == 2  # Once, though the API server called us twice.
    assert len(spec["hostAliases"]) == 2 and spec["securityContext"]["sysctls"]
    pod["metadata"]["annotations"]["podsteward.io/mesh-inbound"] = "closed"
    with pytest.raises(Invalid, match=r"NET_ADMIN.*or label the namespace"):
        await lab.create(PODS, "closed", **pod)
    with pytest.raises(Invalid, match=r'upstreams has the item "db:nope"; expected SERVICE:PORT'):
        await lab.create(PODS, "bad", **member(connect_service_upstreams="a:1, db:nope"))
    with pytest.raises(Invalid, match='connect-inject is ""'):
        await lab.create(PODS, "bad", **member(connect_inject=""))


async def test_a_catalog_entry_follows_its_pod_and_its_services(steward, lab, consul):
    steward.run(mesh=consul.mesh)
    ns = lab.namespace
    pod = await ready_pod(
        lab,
        "p",
        member(
            service_tags=r"a\,b, $POD_NAME",
            connect_service_upstreams="db:1234:dc2, prepared_query:near:1235",
            service_meta_team="$POD_NAME",
        ),
    )
    assert "no Service selects" in (await event(lab, "NotRegistered"))["note"]
    await service(lab, "api", "p")
    await service(lab, "other", "p")
    await event(lab, "SeveralServices")
    entries = await consul.holds(ns, "p-api")
    own, proxy = entries["p-api"], entries["p-api-sidecar-proxy"]
    assert (own["Service"], own["Address"], own["Port"]) == ("api", pod.status.pod_ip, 8080)
    assert (proxy["Kind"], proxy["Port"], proxy["Node"]) == (
        "connect-proxy",
        20000,
        "node1-virtual",
    )
    assert own["Tags"] == proxy["Tags"] == ["a,b", "p"] and own["Meta"] == proxy["Meta"]
    meta = {"team": "p", "pod-name": "p", "pod-uid": pod.uid, "k8s-service-name": "api"}
    assert meta.items() <= own["Meta"].items()
    assert [
        (
            each["DestinationType"],
            each["DestinationName"],
            each["LocalBindPort"],
            each["Datacenter"],
        )
        for each in proxy["Proxy"]["Upstreams"]
    ] == [("service", "db", 1234, "dc2"), ("prepared_query", "near", 1235, "")]
    assert [(each["CheckID"], each["Type"]) for each in proxy["Checks"]] == [
        (f"{ns}/p-api-sidecar-proxy", "kubernetes-readiness")
    ]

    await edit(lab.client, pod, annotations={C + "connect-service-upstreams": "oops"})
    await event(lab, "BadConsulAnnotation")
    await consul.holds(ns, "p-api")
    await edit(lab.client, pod, annotations={C + "connect-service-upstreams": None})
    ignore = {"metadata": {"labels": {C + "service-ignore": "true"}}}
    await lab.client.patch(SERVICES.at(ns, "api"), ignore)
    await consul.holds(ns, "p-other")  # No proxy has started on this node, so it may be renamed.
    await finish(lab, pod)
    await consul.holds(ns)


async def test_each_service_of_a_multi_port_pod_is_listed_with_its_cluster_ip(
    steward, lab, consul, tmp_path
):
    steward.run(mesh=consul.mesh)
    spec = {"selector": {"app": "p"}, "ports": [{"port": 80, "targetPort": "http"}]}
    address = (await lab.create(SERVICES, "web", spec=spec))["spec"]["clusterIP"]
    lists = {"connect_service": "web,admin", "connect_service_port": "http,9090"}
    pod = await ready_pod(lab, "p", member(**lists))
    entries = await consul.holds(lab.namespace, "p-web", "p-admin")
    web, admin = (entries[f"p-{name}-sidecar-proxy"] for name in ("web", "admin"))
    assert web["TaggedAddresses"] == {"virtual": {"Address": address, "Port": 80}}
    assert (admin["Port"], admin["Proxy"]["LocalServicePort"]) == (20001, 9090)
    assert (await connect_init(pod, tmp_path, consul.mesh, "--index=1")).returncode == 0
    assert "-service=admin" in (tmp_path / "proxy-args-1").read_text()

    await edit(lab.client, pod, annotations={C + "connect-service": "admin,web"})
    assert "replace the pod" in (await event(lab, "BadConsulAnnotation"))["note"]
    assert await consul.entries(lab.namespace) == entries
    await finish(lab, pod)
    await consul.holds(lab.namespace)


async def test_a_check_whose_pods_never_start_names_the_step_and_leaves_nothing(
    steward, sandbox, lab, consul
):
    steward.run(mesh=consul.mesh)
    argv = ("check", "--mesh", "--only=leader", "--timeout=2")
    *_, started, failed = (await as_json(sandbox, *argv, exits=1))["checks"]
    assert started["ok"] and "the server was not registered within 2 s" in failed["message"]
    assert consul.url in failed["remedy"] and await consul.read("connect/intentions") == []
    namespace = await lab.client.find(NAMESPACES.at(name="podsteward-mesh-check"), Object)
    assert namespace is None or namespace.terminating
    await consul.holds("podsteward-mesh-check")

    argv = [*PODSTEWARD, "check", "--mesh", "--only=leader"]
    with subprocess.Popen(argv, env=sandbox.environment(), stdout=subprocess.DEVNULL) as check:
        await until("its intention", lambda: consul.read("connect/intentions"))
        await until("it to be listed", lambda: consul.entries("podsteward-mesh-check"))
        check.terminate()
        assert await asyncio.to_thread(check.wait) == 128 + signal.SIGTERM
    assert await consul.read("connect/intentions") == []
    await consul.holds("podsteward-mesh-check")


async def test_a_name_in_two_namespaces_and_a_late_wish_to_be_closed_are_told(
    steward, sandbox, lab, other_lab, consul
):
    steward.run(mesh=consul.mesh)
    opened = member(connect_service="twin")
    opened["metadata"]["annotations"] |= OPEN
    first = await ready_pod(lab, "p", opened)
    await consul.holds(lab.namespace, "p-twin")
    await ready_pod(other_lab, "q", member(connect_service="twin"))
    note = (await event(other_lab, "NameTaken", "q"))["note"]
    await consul.holds(other_lab.namespace)
    await edit(lab.client, first, annotations={"podsteward.io/mesh-inbound": "closed"})
    assert "replace it" in (await event(lab, "NotClosed", "p"))["note"]

    await finish(lab, first)
    await consul.holds(lab.namespace)
    await shell(sandbox, note.split("`")[1])  # The command that frees the name.
    await consul.holds(other_lab.namespace, "q-twin")


async def test_readiness_drives_health_even_while_consul_refuses_a_new_definition(
    steward, lab, consul
):
    steward.run(mesh=consul.mesh | {"proxy": "envoy"})
    await lab.create(
        PODS,
        "p",
        **member(connect_service="api", spec={"readinessGates": [{"conditionType": "a.b/c"}]}),
    )

    async def set_ready(status):
        patch = {"status": {"conditions": [{"type": "a.b/c", "status": status}]}}
        await lab.client.patch(PODS.at(lab.namespace, "p", "status"), patch, "strategic-merge")

    await consul.holds(lab.namespace, "p-api", status="critical")
    await set_ready("True")
    await consul.holds(lab.namespace, "p-api")
    (pod,) = await lab.pods()
    await edit(lab.client, pod, annotations={C + "connect-service-upstreams": "db:1:port=80"})
    await event(lab, "ConsulRefused")
    await set_ready("False")
    await consul.holds(lab.namespace, "p-api", status="critical")


async def test_nothing_is_removed_on_a_caches_word_or_after_a_failed_read(
    steward, sandbox, lab, consul
):
    steward.run(mesh=consul.mesh)
    await ready_pod(lab, "p", member(connect_service="api"))
    before = await consul.holds(lab.namespace, "p-api")
    steward.stop()
    cluster = before["p-api"]["Meta"]["podsteward-cluster"]
    registry, settings = Catalog(consul, "node1-virtual", cluster), MeshSettings("any")
    async with FaultProxy.before(sandbox) as proxy, Client(proxy.connection()) as client:
        orphans = OrphanCollector(consul, cluster, PodLookup(settings, client, Store()).is_gone)
        await orphans.remove_entries(registry, await registry.read())
        proxy.answer = lambda _: web.Response(status=503)
        with pytest.raises(ServerError):
            await orphans.remove_entries(registry, await registry.read())
    assert await consul.entries(lab.namespace) == before


async def test_pods_of_one_name_share_a_node_and_a_settled_mesh_causes_no_writes(
    steward, lab, other_lab, consul
):
    steward.run(mesh=consul.mesh | {"sharedNames": ["api"]})
    await ready_pod(lab, "p", member(connect_service="api", labels=DRAINED))
    before = await consul.holds(lab.namespace, "p-api")
    second = await ready_pod(other_lab, "p", member(connect_service="api"))
    await consul.holds(other_lab.namespace, f"p-api-{second.uid[:8]}")

    address = steward.metrics["podsteward"]

    async def sweeps():
        return await metric(address, "podsteward_reconcile_total", controller="mesh-sweep")

    async def swept(times):
        return await sweeps() >= times

    version, started = (await lab.pods())[0].metadata.resource_version, await sweeps()
    await until("two sweeps", lambda: swept(started + 4))
    assert await consul.entries(lab.namespace) == before  # ModifyIndex and all.
    assert (await lab.pods())[0].metadata.resource_version == version


async def test_a_drain_waits_for_consul_and_an_outage_loses_nothing(
    steward, sandbox, lab, consul, history
):
    steward.run(mesh=consul.mesh)
    pod = member(connect_service="api", labels=DRAINED)
    pod["metadata"]["annotations"]["podsteward.io/drain-seconds"] = "0"
    pod["metadata"]["finalizers"] = [PROTECTOR]  # Keeps it from terminating, for a look at Consul.
    pod = await ready_pod(lab, "p", pod)
    await consul.holds(lab.namespace, "p-api")
    assert HOLD in (await fresh(lab, pod)).annotations

    os.kill(server := sandbox.daemons.pid("consul"), signal.SIGSTOP)
    try:
        await refused(delete_once(lab.client, pod))
        await ready_pod(lab, "late", member(connect_service="api"))  # Admission asks no Consul.
        await event(lab, "ConsulUnavailable")
        assert "cannot reach Consul" in await until("the report", lambda: reported_fault(lab))
        await history.reaches(pod, lambda each: gate(each) == "False" and not each.ready)
        assert f"hold {HOLD}" in await refused(delete_once(lab.client, pod))
    finally:
        os.kill(server, signal.SIGCONT)
    await history.reaches(pod, lambda each: HOLD not in each.annotations and gate(each) == "False")
    entries = await consul.entries(lab.namespace)
    assert [state(entries[each]) for each in ("p-api", "p-api-sidecar-proxy")] == ["critical"] * 2
    await edit(lab.client, pod, finalizers=None)
    await consul.holds(lab.namespace, "late-api")


async def test_a_pod_that_leaves_stays_passing_for_a_replacement_that_consul_has_not_seen(
    steward, lab, consul, history
):
    steward.run(mesh=consul.mesh | {"sweepSeconds": 3600})
    old, _ = [
        await ready_pod(lab, name, member(node, connect_service="api", labels=DRAINED))
        for name, node in (("old", "node1"), ("new", "node2"))
    ]
    await consul.holds(lab.namespace, "old-api", "new-api")
    unseen = {"Node": "node2-virtual", "ServiceID": "new-api-sidecar-proxy"}

    async def forgotten():  # A last pass over node2 may put it back.
        await consul.put(route("catalog/deregister"), unseen)
        await asyncio.sleep(1)
        return unseen["ServiceID"] not in await consul.entries(lab.namespace)

    await until("Consul to lack the replacement", forgotten)
    await edit(lab.client, old, labels={OFFLINE: "true"})

    def released(pod):
        return gate(pod) == "False" and HOLD not in pod.annotations

    await history.reaches(old, released)
    closed = history.first(old, released).condition(traffic.GATE).last_transition_time
    assert history.when(old, released) >= closed.timestamp() + 5


async def test_a_pod_that_loses_its_address_leaves_consul_until_it_has_one(steward, lab, consul):
    steward.run(mesh=consul.mesh)
    await lab.client.create(NODES.at(), NODES.manifest({"name": "rebooting"}))
    await lab.create(PODS, "p", **member("rebooting", connect_service="api"))

    async def report(ip, ready):
        conditions = [{"type": "Ready", "status": ready}]
        status = {"podIP": ip, "podIPs": None, "conditions": conditions}
        await lab.client.patch(PODS.at(lab.namespace, "p", "status"), {"status": status})

    try:
        await report("127.0.0.8", "True")
        await consul.holds(lab.namespace, "p-api")
        await report(None, "False")
        await consul.holds(lab.namespace)
        await report("127.0.0.9", "True")
        assert (await consul.holds(lab.namespace, "p-api"))["p-api"]["Address"] == "127.0.0.9"
    finally:
        await lab.client.delete(NODES.at(name="rebooting"))


async def test_the_sweep_removes_our_orphans_and_nobody_elses(steward, lab, consul):
    steward.run(mesh=consul.mesh)
    await lab.client.create(NODES.at(), NODES.manifest({"name": "doomed"}))
    await ready_pod(lab, "stays", member(connect_service="api"))
    goes = await ready_pod(lab, "goes", member(connect_service="api"))
    await lab.create(PODS, "far", **member("doomed", connect_service="api"))
    ready = {"podIP": "127.0.0.9", "conditions": [{"type": "Ready", "status": "True"}]}
    await lab.client.patch(PODS.at(lab.namespace, "far", "status"), {"status": ready})
    orphan = (await consul.holds(lab.namespace, "stays-api", "goes-api", "far-api"))["goes-api"]

    steward.stop()
    for name in (goes.name, "far"):
        await lab.client.delete(PODS.at(lab.namespace, name), {"gracePeriodSeconds": 0})
    await lab.client.delete(NODES.at(name="doomed"))
    foreign = {"a": {"podsteward-cluster": "another"}, "b": {"managed-by": "consul-k8s"}}
    for name, difference in foreign.items():
        entry = {"ID": name, "Service": "api", "Meta": orphan["Meta"] | difference}
        entry["Meta"]["k8s-namespace"] = "foreign"
        node = {"Node": "node1-virtual", "Address": "127.0.0.1", "SkipNodeUpdate": True}
        await consul.put(route("catalog/register"), node | {"Service": entry})

    async def node_is_gone():
        return "doomed-virtual" not in [n["Node"] for n in await consul.read("catalog/nodes")]

    steward.run(mesh=consul.mesh)
    await consul.holds(lab.namespace, "stays-api")
    await until("the node to go", node_is_gone)
    assert (await consul.entries("foreign")).keys() == foreign.keys()


async def test_mesh_alone_fails_closed_and_its_holds_go_with_its_address(
    steward, sandbox, lab, consul
):
    steward.run(mesh=consul.mesh)
    pod = await ready_pod(lab, "p", member(connect_service="api", labels=DRAINED))
    await consul.holds(lab.namespace, "p-api")
    os.kill(run := sandbox.daemons.pid("podsteward"), signal.SIGSTOP)
    try:
        with pytest.raises(ServerError, match=r"mesh\.podsteward\.io"):
            await lab.create(PODS, "unprotected", **member())
        await lab.create(PODS, "declines", **member(connect_inject="false"))
    finally:
        os.kill(run, signal.SIGCONT)
    steward.run()

    async def released():
        return HOLD not in (await fresh(lab, pod)).annotations

    await until("the hold to go", released)


async def test_agents_get_the_checks_and_a_dead_one_delays_no_other(
    steward, sandbox, lab, consul, agents, tmp_path
):
    steward.run(mesh=(mesh := on_agents(sandbox, consul)))
    ns, names = lab.namespace, ("node1", "node2")
    labels = {"app": "consul", "component": "client", "release": "consul"}

    async def on_agent(node, *services):
        async def check():
            held = await consul.agent_at(agents.hosts[node]).read("agent/services")
            wanted = {each + suffix for each in services for suffix in ("", "-sidecar-proxy")}
            return held.keys() == wanted

        await until(f"{services} on {node}", check)

    pods = [
        await ready_pod(lab, n, member(n, connect_service="api", labels=DRAINED)) for n in names
    ]
    await on_agent("node1", "node1-api")
    await on_agent("node2", "node2-api")
    # A simulated pod runs no proxy, and an agent's first dial comes at any moment within 10 s.
    addresses = [pod.status.pod_ip for pod in pods]
    async with await asyncio.start_server(lambda _, out: out.close(), addresses, PROXY_PORT):
        await consul.holds(ns, "node1-api", "node2-api")  # On the way there, a check is replaced.
    checks = await consul.agent_at(agents.hosts["node1"]).read("agent/checks")
    assert {each["Name"]: each["ServiceID"] for each in checks.values()} == {
        "Kubernetes Health Check": "node1-api",
        "Proxy Public Listener": "node1-api-sidecar-proxy",
        "Destination Alias": "node1-api-sidecar-proxy",
    }
    assert f"{ns}/node1-api/kubernetes-health-check" in checks

    (tmp_path / "consul").symlink_to(sandbox.layout.programs["consul"])
    flags = ("--backend=agent", f"--agent-port={mesh['agentPort']}", "--proxy=envoy")
    done = await connect_init(pods[0], tmp_path, mesh, *flags)
    assert done.returncode == 0, done.stderr
    bootstrap = json.loads((tmp_path / "envoy-bootstrap.yaml").read_text())
    assert (
        bootstrap["node"]["id"] == (tmp_path / "proxyid").read_text() == "node1-api-sidecar-proxy"
    )
    by_name = following_dns(json.dumps(bootstrap).encode(), "consul-server")
    assert b'"STRICT_DNS"' in by_name and by_name.count(b'"address":"consul-server"') == 1

    agents.kill("node1")
    await ready_pod(lab, "unheard", member("node1", connect_service="api"))
    await event(lab, "ConsulUnavailable", "unheard")
    await edit(lab.client, pods[0], labels={OFFLINE: "true"})
    await ready_pod(lab, "heard", member("node2", connect_service="api"))
    await on_agent("node2", "node2-api", "heard-api")

    async def forgotten():  # A last pass over node2 may still be under way, and would be retried.
        agents.kill("node2")
        agents.start("node2")
        return not await consul.agent_at(agents.hosts["node2"]).read("agent/services")

    await until("an empty agent", forgotten)
    await lab.create(PODS, "agent", **template(idle(), labels=labels, nodeName="node2"))
    await on_agent("node2", "node2-api", "heard-api")

    async def released():  # The servers know that its agent is dead.
        return HOLD not in (await fresh(lab, pods[0])).annotations

    await until("the hold to go", released)

    async def left():
        return (await consul.entries(ns)).keys() == {"node2-api", "node2-api-sidecar-proxy"}

    steward.stop()
    for name in ("node1", "unheard", "heard"):
        await lab.client.delete(PODS.at(ns, name), {"gracePeriodSeconds": 0})
    steward.run(mesh=mesh | {"sweepSeconds": 1})
    await until("the orphans of a dead agent and of a live one to go", left)


async def test_tls_acls_login_and_token_cleanup(steward, sandbox, lab, tmp_path):
    async with secured_consul(sandbox, lab) as consul:
        steward.run(mesh=consul.mesh)
        (jwt := tmp_path / "jwt").write_text(await account_token(lab, "api"))
        await service(lab, "api", "p")
        with pytest.raises(Invalid, match="the name of its pod's service account"):
            await lab.create(PODS, "impostor", **member(connect_service="api"))
        flags = ["--auth-method=kubernetes", f"--bearer-token-file={jwt}"]
        flags.append("--tls-server-name=server.dc1.consul")

        async def logins():
            tokens = await consul.read("acl/tokens", authmethod="kubernetes")
            return [json.loads(each["Description"].partition(": ")[2]) for each in tokens]

        async def log_in():
            pod = await ready_pod(lab, "p", member(spec={"serviceAccountName": "api"}))
            done = await connect_init(pod, tmp_path, consul.mesh, *flags)
            assert done.returncode == 0, done.stderr
            assert (tmp_path / "acl-token").read_text() not in done.stdout + done.stderr
            return pod

        first = await log_in()
        assert [each["pod-uid"] for each in await logins()] == [first.uid]
        assert (tmp_path / "proxyid").stat().st_mode & 0o777 == 0o444
        await lab.client.delete(PODS.at(*first.key), {"gracePeriodSeconds": 0})
        second = await log_in()

        async def only_the_successors():
            return [each["pod-uid"] for each in await logins()] == [second.uid]

        await until("the first pod's token to go", only_the_successors)
        steward.stop()  # Or it might delete this login's token, which is a dead pod's.
        stale = await connect_init(first, tmp_path, consul.mesh, *flags, "--timeout=4")
        assert stale.returncode == 2 and "gave up after 4 s" in stale.stderr
        assert "podsteward explain" in stale.stderr and "Traceback" not in stale.stderr
        secret = (sandbox.layout.state / "consul.token").read_text().strip()
        assert secret not in sandbox.daemons.log("podsteward").read_text()


async def test_a_token_that_does_not_work_is_reported_and_ends_no_drain(steward, sandbox, lab):
    async with secured_consul(sandbox, lab) as consul:
        steward.run(mesh=consul.mesh | {"sweepSeconds": 1})
        token = sandbox.layout.state / "consul.token"
        await lab.create(SERVICE_ACCOUNTS, "api")
        pod = member(connect_service="api", labels=DRAINED, spec={"serviceAccountName": "api"})
        pod = await ready_pod(lab, "p", pod)
        await consul.holds(lab.namespace, "p-api")

        async def denied():
            return "Permission denied" in (await reported_fault(lab) or "")

        secret = token.read_text()
        token.write_text("")  # Consul then answers each read with an empty list.
        await edit(lab.client, pod, labels={OFFLINE: "true"})
        await until("the report", denied)
        address = steward.metrics["podsteward"]

        async def passes():
            return await metric(address, "podsteward_reconcile_total", controller="mesh")

        async def closed():
            return gate(await fresh(lab, pod)) == "False" and await passes()

        async def tried_again(since):
            return await passes() >= since + 3

        await until("more passes", partial(tried_again, await until("the gate", closed)))
        assert HOLD in (await fresh(lab, pod)).annotations

        token.write_text(str(uuid.uuid4()))

        async def told():  # Only a pod with news is told.
            await edit(lab.client, pod, labels={"news": uuid.uuid4().hex})
            return await events(lab, "ConsulUnavailable")

        assert "ACL not found" in (await until("the Event", told))[0]["note"]
        token.write_text(secret)
        await consul.holds(lab.namespace, "p-api", status="critical")
        steward.stop()
