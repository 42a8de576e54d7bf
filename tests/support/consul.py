"""Real Consul, as the tests set it up and ask it."""

import copy
import json
import shutil
import uuid
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from podsteward.certs import pki
from podsteward.features.mesh.consul import Consul, ConsulError, route
from podsteward.features.mesh.settings import MeshSettings
from podsteward.kube.resources import NODES, PODS, SERVICE_ACCOUNTS, SERVICES
from podsteward.sandbox import consul as sandbox_consul
from podsteward.sandbox.cluster import free_ports
from podsteward.sandbox.lab import idle, until
from tests.support.api import grant

C = "consul.hashicorp.com/"
CONTROLLER_POLICY = """
node_prefix "" { policy = "write" }
service_prefix "" { policy = "write" }
acl = "write"
"""


class Admin(Consul):
    def __init__(self, mesh, token=""):
        super().__init__(msgspec.convert(mesh, MeshSettings), lambda: token)
        self.mesh, self.token = mesh, token

    def agent_at(self, host):
        twin = copy.copy(self)
        twin.url = f"http://{host}:{self.url.rpartition(':')[2]}"
        return twin

    async def read(self, *steps, **query):
        return await self.get(route(*steps), object, query)

    async def entries(self, namespace=None):
        """Every service and proxy that the servers know, by ID, with its node and its checks."""
        found = {}
        for name in await self.read("catalog/services"):
            for each in await self.read("health/service", name):
                entry = each["Service"] | {"Node": each["Node"]["Node"], "Checks": each["Checks"]}
                if namespace in (None, (entry["Meta"] or {}).get("k8s-namespace")):
                    found[entry["ID"]] = entry
        return found

    async def holds(self, namespace, *services, status="passing"):
        """Wait for exactly these services and their proxies, all in that state."""
        wanted = {each + suffix for each in services for suffix in ("", "-sidecar-proxy")}

        async def check():
            found = await self.entries(namespace)
            right = found.keys() == wanted and all(state(e) == status for e in found.values())
            return [found] if right else None

        return (await until(f"Consul to list {sorted(services)} as {status}", check))[0]

    async def answering(self):
        async def check():
            try:
                return await self.read("catalog/nodes")
            except ConsulError:
                return None

        await until("Consul", check)


def state(entry):
    own = [each["Status"] for each in entry["Checks"] if each["CheckID"] != "serfHealth"]
    return "unchecked" if not own else "passing" if set(own) == {"passing"} else "critical"


async def service(lab, name, app, **labels):
    spec = {"selector": {"app": app}, "ports": [{"port": 8080}], "clusterIP": "None"}
    await lab.create(SERVICES, name, spec=spec, metadata={"labels": labels})


async def account_token(lab, name):
    await lab.create(SERVICE_ACCOUNTS, name)
    path = SERVICE_ACCOUNTS.at(lab.namespace, name, "token")
    return (await lab.client.create(path, {"spec": {}}))["status"]["token"]


@asynccontextmanager
async def secured_consul(sandbox, lab):
    """A server with TLS, ACLs that deny by default, and an auth method on the real API server."""
    layout, master, authority = sandbox.layout, str(uuid.uuid4()), pki.new_authority("consul")
    pki.issue(authority, "consul", hosts=["server.dc1.consul"]).save(layout.state, "consul-tls")
    *ports, https = free_ports(3)
    argv = sandbox_consul.server(
        layout,
        "secured-consul",
        [-1, *ports, https],
        cert_file=f"{layout.state}/consul-tls.crt",
        key_file=f"{layout.state}/consul-tls.key",
        primary_datacenter="dc1",
        acl={"enabled": True, "default_policy": "deny", "tokens": {"master": master}},
    )
    mesh = sandbox_consul.mesh_config(layout) | {
        "consulAddress": f"https://{layout.host}:{https}",
        "caCertificate": authority.certificate_pem.decode(),
        "tlsServerName": "server.dc1.consul",
        "tokenFile": f"{layout.state}/consul.token",
        "authMethod": "kubernetes",
    }
    sandbox.spawn("secured-consul", argv)
    try:
        async with Admin(mesh, master) as admin:
            await admin.answering()
            method = {
                "Host": f"https://{layout.host}:{layout.api_port}",
                "CACert": (layout.pki / "ca.crt").read_text(),
                "ServiceAccountJWT": await account_token(lab, "reviewer"),
            }
            await grant(
                lab,
                f"system:serviceaccount:{lab.namespace}:reviewer",
                ("authentication.k8s.io", "tokenreviews", "create"),
                ("", "serviceaccounts", "get"),
            )
            policy = {"Name": "podsteward", "Rules": CONTROLLER_POLICY}

            async def acls_work():  # The server leaves its legacy ACL mode a moment after it leads.
                try:
                    return await admin.call("PUT", route("acl/policy"), policy)
                except ConsulError:
                    return None

            await until("Consul's ACLs", acls_work)
            await admin.put(
                route("acl/auth-method"),
                {"Name": "kubernetes", "Type": "kubernetes", "Config": method},
            )
            rule = {"BindType": "service", "BindName": "${serviceaccount.name}"}
            rule |= {"AuthMethod": "kubernetes", "Selector": "serviceaccount.name!=default"}
            await admin.put(route("acl/binding-rule"), rule)
            token = await admin.call(
                "PUT", route("acl/token"), {"Policies": [{"Name": "podsteward"}]}
            )
            (layout.state / "consul.token").write_text(json.loads(token)["SecretID"] + "\n")
            yield admin
    finally:
        sandbox.daemons.kill("secured-consul")


def agent_config(layout):
    """For a client agent that joins the server. It still needs an address and a data folder."""
    http, rpc, gossip = layout.consul_ports
    return sandbox_consul.QUIET | {
        "ports": sandbox_consul.UNUSED_PORTS | {"http": http, "server": rpc, "serf_lan": gossip},
        "retry_join": [f"{layout.host}:{gossip}"],
        "retry_interval": "1s",
        "connect": {"enabled": True},
    }


class NodeAgents:
    """A Consul client agent on the address of each simulated node."""

    def __init__(self, sandbox, hosts):
        self.sandbox, self.hosts = sandbox, hosts

    @classmethod
    @asynccontextmanager
    async def on(cls, sandbox, client):
        nodes = await client.list_all(NODES.at(), dict)
        names = sandbox.layout.node_names
        hosts = {
            node["metadata"]["name"]: node["status"]["addresses"][0]["address"]
            for node in nodes
            if node["metadata"]["name"] in names
        }
        agents = cls(sandbox, hosts)
        try:
            for name in names:
                agents.start(name)
            yield agents
        finally:
            for name in names:
                agents.kill(name)

    def _address(self, node):
        return f"{self.hosts[node]}:{self.sandbox.layout.consul_ports[0]}"

    def start(self, node):
        """With an empty data folder."""
        layout, host = self.sandbox.layout, self.hosts[node]
        shutil.rmtree(data := layout.state / f"{node}-consul", ignore_errors=True)
        config = agent_config(layout) | {"bind_addr": host, "client_addr": host}
        config |= {"node_name": node, "node_id": str(uuid.uuid5(uuid.NAMESPACE_DNS, node))}
        (file := layout.state / f"{node}-consul.json").write_text(json.dumps(config))
        argv = [layout.programs["consul"], "agent", f"-config-file={file}", f"-data-dir={data}"]
        self.sandbox.spawn(f"{node}-consul", argv)
        self.sandbox.daemons.wait_for(node, partial(sandbox_consul.has_leader, self._address(node)))

    def kill(self, node):
        self.sandbox.daemons.kill(f"{node}-consul")


async def version_is_known(lab):
    """Wait until the webhook chooses images by what the servers report."""
    asks = {"annotations": {C + "connect-inject": "true"}}
    sample = PODS.manifest(asks | {"name": "sample"}, spec={"containers": [idle()]})

    async def known():
        _, warnings = await lab.client.dry_run(PODS.at(lab.namespace), sample)
        return not any("newest images" in each for each in warnings)

    await until("Consul's version", known)
