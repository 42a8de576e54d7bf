import json
import re
from contextlib import nullcontext
from pathlib import Path

import msgspec
import pytest

from podsteward.cli.inject_connect import KNOWN, RETIRED, apply, gather, translate
from podsteward.core.documents import Document
from podsteward.core.errors import Problem
from podsteward.core.objects import Object
from podsteward.core.review import Draft
from podsteward.core.verdict import Deny
from podsteward.features.mesh.images import oldest
from podsteward.features.mesh.rules.annotations import Annotations, BadAnnotation
from podsteward.features.mesh.rules.bootstrap import following_dns
from podsteward.features.mesh.rules.inject import Injector
from podsteward.features.mesh.rules.support import IDLE, PLAINTEXT
from podsteward.features.mesh.rules.upstreams import read_upstreams
from podsteward.features.mesh.settings import MeshSettings
from podsteward.manager.config import Config, amend, parse_config
from tests.support.objects import admit, view

C = "consul.hashicorp.com/"
MESH = {"consulAddress": "consul:8500", "transparentProxy": False, "inbound": "open"}
OLD_AGENTS = {"proxy": "envoy", "backend": "agent", "consulImage": "consul:1.7.3"}


def draft(annotations=None, **spec):
    ports = [{"name": "http", "containerPort": 8080}, {"name": "db", "containerPort": 5432}]
    annotations = {"connect-inject": "true"} | (annotations or {})
    return {
        "metadata": {"annotations": {C + k: v for k, v in annotations.items() if v is not None}},
        "spec": {"containers": [{"name": "app", "ports": ports}]} | spec,
    }


async def inject(annotations=None, spec=None, **mesh):
    return await admit(draft(annotations, **spec or {}), mesh=MESH | mesh)


def upstreams(text, *, enterprise=False):
    annotations = Annotations(view(Draft, draft({"connect-service-upstreams": text})))
    found = read_upstreams(annotations, enterprise=enterprise, taken={20000: "the proxy"})
    return msgspec.to_builtins(list(found.values()))


@pytest.mark.parametrize(
    ("annotations", "mesh", "injected"),
    [
        *(({"connect-inject": v}, {}, True) for v in ("1", "t", "T", "true", "TRUE", "True")),
        ({"connect-inject": "F"}, {"defaultInject": True}, False),
        ({"connect-inject": None}, {}, False),
        ({"connect-inject": None}, {"defaultInject": True}, True),
        ({}, {"denyNamespaces": ["ns"]}, False),
        ({}, {"allowNamespaces": []}, False),
        ({}, {"allowNamespaces": ["ns"]}, True),
        ({}, {"allowNamespaces": ["ns"], "denyNamespaces": ["ns"]}, False),
        ({"connect-inject-status": "injected", "connect-inject": "bad"}, {}, False),
        ({}, {"consulAddress": None}, False),
        ({}, {"mode": "audit"}, False),
        ({}, {"namespaceModes": {"ns": "audit"}}, False),
        ({}, {"mode": "off", "namespaceModes": {"ns": "enforce"}}, True),
    ],
)
async def test_the_decision(annotations, mesh, injected):
    pod, outcome = await inject(annotations, **mesh)
    assert (outcome.denial, "initContainers" in pod["spec"]) == (None, injected)


@pytest.mark.parametrize("proxy", ["builtin", "envoy", "dataplane"])
@pytest.mark.parametrize("backend", ["catalog", "agent"])
async def test_what_is_added_and_that_a_second_pass_adds_only_for_a_newcomer(proxy, backend):
    mesh = MESH | {"proxy": proxy, "backend": backend, "authMethod": "k8s"}
    annotations = {"connect-service-upstreams": "my-db.eu:db, prepared_query:q:2"}
    own = [{"name": "migrate", "env": [{"name": "MY_DB.EU_CONNECT_SERVICE_HOST", "value": "own"}]}]
    pod, _ = await admit(draft(annotations, initContainers=own, future=1), mesh=mesh)
    migrate, *added = pod["spec"]["initContainers"]
    host, port = (f"MY_DB.EU_CONNECT_SERVICE_{end}" for end in ("HOST", "PORT"))
    variables = [{"name": host, "value": "127.0.0.1"}, {"name": port, "value": "5432"}]
    assert pod["spec"]["containers"][0]["env"] == variables and pod["spec"]["future"] == 1
    assert [each["value"] for each in migrate["env"]] == ["own", "5432"]
    assert added[-1]["restartPolicy"] == "Always"
    for probe in ("startupProbe", "readinessProbe"):
        assert added[-1][probe]["tcpSocket"] == {"port": 20000}
    capabilities = added[-1]["securityContext"]["capabilities"]
    assert capabilities.get("add") == (["NET_BIND_SERVICE"] if proxy == "dataplane" else None)
    assert added[-2]["command"] == ["podsteward", "connect-init"]
    mounted = {mount["name"] for each in added for mount in each["volumeMounts"]}
    assert mounted == {volume["name"] for volume in pod["spec"]["volumes"]}
    assert pod["metadata"]["labels"][C + "connect-inject-status"] == "injected"
    assert pod["metadata"]["annotations"][C + "connect-service-port"] == "8080"

    assert (await admit(pod, mesh=mesh))[1].patch == []
    pod["spec"]["containers"].append({"name": "newcomer"})
    again, outcome = await admit(pod, mesh=mesh)
    assert again["spec"]["containers"][1]["env"] == variables and len(outcome.patch) == 2


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("db:1", {}),
        (" db : 1 ", {}),
        ("db:1:dc2", {"Datacenter": "dc2"}),
        ("db.svc:1", {}),
        ("db.svc.eu.dc:1", {"Datacenter": "eu"}),
        ("db.svc.eu.peer:1", {"DestinationPeer": "eu"}),
        ("db.svc:1:admin", {"DestinationPort": "admin"}),
        ("db.a.b:1", {"DestinationName": "db.a.b"}),
        ("db:http", {"LocalBindPort": 8080}),
        ("prepared_query:db:1", {"DestinationType": "prepared_query"}),
        (
            "db:1:dc=eu;meshGatewayMode=local",
            {"Datacenter": "eu", "MeshGateway": {"Mode": "local"}},
        ),
        ("db:1:eu?local-bind-address=::1", {"Datacenter": "eu", "LocalBindAddress": "::1"}),
        ("db:1:destination_port=a&datacenter=b", {"DestinationPort": "a", "Datacenter": "b"}),
    ],
)
def test_an_upstreams_forms(text, fields):
    plain = {"DestinationType": "service", "DestinationName": "db", "LocalBindPort": 1}
    assert upstreams(text) == [plain | fields]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("db.n:1", {}),
        ("db.n.p:1", {"DestinationPartition": "p"}),
        ("db.svc.n.ns:1", {}),
        ("db.svc.n.ns.p.ap:1", {"DestinationPartition": "p"}),
        ("db.svc.n.ns.eu.dc:1", {"Datacenter": "eu"}),
    ],
)
def test_the_enterprise_forms(text, fields):
    plain = {"DestinationType": "service", "DestinationName": "db", "LocalBindPort": 1}
    assert upstreams(text, enterprise=True) == [plain | {"DestinationNamespace": "n"} | fields]


BAD = (
    "db db: :1 db:0 db:65536 db:nope db:-1 db:1: db:1:a:b a;b:1 -db:1 $(X):1 db:20000 ok:9 db:7 "
    "prepared_query:1 db.svc.x:1 db.svc.n.ns:1 db.svc.x.ap:1 db:1:x=y db:1:dc= db:1:eu? db:1:eu?dc=b "
    "db:1:mesh_gateway_mode=up db:1:local_bind_address=host db:1:local_bind_address=::1%a db:\u0661"
)


@pytest.mark.parametrize("item", [*BAD.split(), "", "a:1 b:2", "a:1\nb:2"])
def test_a_bad_upstream_is_named(item):
    with pytest.raises(
        BadAnnotation,
        match=re.escape(f"has the item {json.dumps(item, ensure_ascii=False)}; expected"),
    ):
        upstreams(f"ok:7, {item}")


@pytest.mark.parametrize(
    ("annotations", "spec", "message"),
    [
        ({"connect-inject": "yes"}, {}, 'connect-inject is "yes"; expected "true" or "false"'),
        ({"connect-service": "a b;c"}, {}, "a name of letters"),
        ({"connect-service": "a,b"}, {}, "expected 2 ports, one for each service"),
        ({"connect-service-port": "80,81"}, {}, "one port for each service"),
        ({"connect-service": "a,a", "connect-service-port": "80,81"}, {}, "each once"),
        ({"connect-service": "a,b", "connect-service-port": "80,x"}, {}, 'has the item "x"'),
        ({"connect-service": "a,b", "connect-service-port": "80,20001"}, {}, "the proxy's own"),
        ({"connect-service-port": "grpc"}, {}, "the name of a container's port"),
        ({"connect-service-upstreams": "db:http"}, {}, "the service has this one"),
        ({"transparent-proxy": "true"}, {}, "transparent proxy is not supported"),
        ({"consul-dns": "true"}, {}, "needs transparent proxy"),
        ({"consul-namespace": "eu"}, {}, "identity"),
        ({"service-meta-a.b": "x"}, {}, "a key of letters"),
        ({"service-meta-consul-x": "x"}, {}, "does not start with consul-"),
        ({"service-meta-pod-uid": "x"}, {}, "podsteward writes pod-uid itself"),
        ({"service-meta-a": "é" * 257}, {}, "512 bytes"),
        ({f"service-meta-{n}": "" for n in range(57)}, {}, "56 service-meta annotations"),
        ({"sidecar-proxy-cpu-limit": "fast"}, {}, "a quantity such as"),
        ({"sidecar-proxy-cpu-limit": "1", "sidecar-proxy-cpu-request": "2"}, {}, "the limit of 1"),
        ({"prometheus-scrape-port": "80"}, {}, "from 1024"),
        ({"enable-metrics": "true", "prometheus-scrape-path": "/a b"}, {}, "a path"),
        ({"enable-metrics": "true", "prometheus-key-file": "/k"}, {}, "together"),
        ({"envoy-extra-args": "'open"}, {}, "every quote closed"),
        ({"consul-sidecar-user-volume": "[{}]"}, {}, "each with a name"),
        ({"proxy-config-map": '{"a":' * 3000}, {}, "a JSON object"),
        ({"connect-inject-mount-volume": "app,nope"}, {}, 'has the item "nope"'),
        ({}, {"hostNetwork": True}, "hostNetwork"),
        ({}, {"securityContext": {"runAsUser": 5995}}, "5995"),
        (
            {},
            {"containers": [{"ports": [{"containerPort": 1}, {"containerPort": 20000}]}]},
            "the proxy's",
        ),
        ({}, {"os": {"name": "windows"}}, "Windows"),
        ({}, {"volumes": [{"name": "consul-connect-inject-data"}]}, "a volume named"),
    ],
)
async def test_refusals(annotations, spec, message):
    assert message in (await inject(annotations, spec, proxy="envoy"))[1].denial.message


@pytest.mark.parametrize(
    ("own", "label", "configured", "expected"),
    [
        (None, None, None, "warns"),
        ("false", None, None, "quiet"),
        (None, None, False, "quiet"),
        (None, None, True, "refused"),
        (None, "true", False, "refused"),
        (None, "maybe", False, "refused"),
        (None, "false", True, "warns"),
        ("false", "true", True, "quiet"),
    ],
)
def test_transparent_proxy(own, label, configured, expected):
    injector = Injector(MeshSettings("consul", transparent_proxy=configured))
    labels = {C + "transparent-proxy": label} if label else {}
    namespace = view(Object, {"metadata": {"labels": labels}})
    verdict = injector.admit(view(Draft, draft({"transparent-proxy": own})), namespace)
    if isinstance(verdict, Deny):
        assert expected == "refused"
    else:
        assert verdict.warnings == {"warns": (PLAINTEXT,), "quiet": ()}[expected]


@pytest.mark.parametrize(
    "name", [*IDLE, "prometheus-scrape-port", "proxy-config-map", "conect-service", "invented"]
)
async def test_no_annotation_is_dropped_in_silence(name):
    values = {"prometheus-scrape-port": "2000", "proxy-config-map": '{"a": 1}'}
    value = values.get(name, "false" if name.endswith("as-sidecar") else "true")
    (warning,) = (await inject({name: value}))[1].warnings
    assert name in warning and ("connect-service?" in warning) == (name == "conect-service")


async def test_the_built_in_proxy_says_what_it_cannot_do():
    annotations = {"connect-service-upstreams": "a:1, b:2:dc2, prepared_query:c:3"}
    pod, outcome = await inject(annotations | {"enable-metrics": "true"})
    flags = [each for each in pod["spec"]["initContainers"][-1]["args"] if "upstream" in each]
    assert flags == ["-upstream=a:127.0.0.1:1", "-upstream=c.query:127.0.0.1:3"]
    assert len(outcome.warnings) == 2 and '"b:2:dc2"' in outcome.warnings[1]
    assert "prometheus.io/scrape" not in pod["metadata"]["annotations"]


async def test_of_two_upstreams_of_one_name_the_variables_name_the_first_that_listens():
    pod, _ = await inject({"connect-service-upstreams": "a:1:dc2, a:2, a:3:dc3"})
    assert [each["value"] for each in pod["spec"]["containers"][0]["env"]] == ["127.0.0.1", "2"]


async def test_the_dataplane_gets_its_options_and_users_text_stays_text():
    annotations = {
        "envoy-extra-args": "-l 'a b' $(SECRET)",
        "enable-metrics": "true",
        "enable-metrics-merging": "true",
        "service-metrics-port": "db",
        "sidecar-proxy-memory-limit": "64Mi",
        "enable-sidecar-proxy-lifecycle": "true",
        "sidecar-proxy-lifecycle-shutdown-grace-period-seconds": "30",
        "consul-sidecar-user-volume": '[{"name": "certs", "secret": {"secretName": "s"}}]',
        "consul-sidecar-user-volume-mount": '[{"name": "certs", "mountPath": "/certs"}]',
        "connect-inject-mount-volume": "app",
    }
    pod, outcome = await inject(annotations, proxy="dataplane", proxyResources={"cpuRequest": 0.1})
    proxy = pod["spec"]["initContainers"][-1]
    assert proxy["args"][-4:] == ["--", "-l", "a b", "$$(SECRET)"] and outcome.warnings == []
    assert {
        "-addresses=consul",
        "-tls-disabled",
        "-shutdown-grace-period-seconds=30",
        "-telemetry-prom-service-metrics-url=http://127.0.0.1:5432/metrics",
    } <= set(proxy["args"])
    assert proxy["resources"] == {
        "requests": {"cpu": "0.1", "memory": "64Mi"},
        "limits": {"memory": "64Mi"},
    }
    assert proxy["volumeMounts"][-1]["name"] == pod["spec"]["volumes"][-1]["name"] == "certs"
    assert pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] == "/consul/connect-inject"
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == "20200"


@pytest.mark.parametrize("name", ["prometheus-ca-file", "prometheus-ca-path"])
async def test_the_dataplane_has_one_flag_for_a_file_or_a_folder_of_cas(name):
    tls = {name: "/ca", "prometheus-cert-file": "/c", "prometheus-key-file": "/k"}
    pod, _ = await inject(tls | {"enable-metrics": "true"}, proxy="dataplane")
    given = [each for each in pod["spec"]["initContainers"][-1]["args"] if each.endswith("=/ca")]
    assert given == ["-telemetry-prom-ca-certs-path=/ca"]


@pytest.mark.parametrize(
    ("mesh", "message"),
    [
        ({"proxy": "envoy"}, None),
        ({"proxy": "envoy", "backend": "agent"}, None),
        ({"proxy": "envoy", "consulImage": "mirror:5000/own/build:1.2"}, None),
        ({"proxy": "envoy", "consulImage": "hashicorp/consul:1.13"}, None),
        (
            {"proxy": "envoy", "consulImage": "consul:1.7.3"},
            "consul:1.7.3 lacks the flag -node-name",
        ),
        (
            {"proxy": "envoy", "consulImage": "a:1/b/consul-enterprise:1.12.9-ent@sha256:0"},
            "-node-name",
        ),
        (
            {"proxy": "envoy", "consulImage": "consul:1.20", "envoyImage": "envoy:v1.13.1"},
            "too old",
        ),
        (OLD_AGENTS | {"envoyImage": "envoy:v1.31.2"}, "xDS v2"),
        (OLD_AGENTS | {"envoyImage": "envoy:distroless-v1.31.2"}, "xDS v2"),
        ({"proxy": "dataplane", "dataplaneImage": "consul-dataplane:1.2.0"}, "-graceful-port"),
        ({"proxy": "dataplane", "dataplaneImage": "consul-dataplane:1.1.3"}, None),
        ({"proxy": "dataplane", "dataplaneImage": "consul-dataplane:1.0"}, None),
        ({"dataplaneImage": "consul-dataplane:1.2.0"}, None),
    ],
)
def test_images_that_cannot_work_are_refused_at_start(mesh, message):
    document = Document("config", {"mesh": MESH | mesh})
    with pytest.raises(Problem, match=message) if message else nullcontext():
        assert parse_config([document]).mesh.for_servers("1.20.1").consul_image


@pytest.mark.parametrize(
    ("reported", "configured", "expected"),
    [
        (["1.7.3"], {}, ("consul:1.7.3", "envoy:v1.13.1")),
        (["1.20.2", "1.19.10", ""], {}, ("consul:1.19.10", "envoy:v1.29.5")),  # Half upgraded.
        (["1.18.9+ent"], {}, ("consul:1.18", "envoy:v1.28.1")),
        (["1.99.0"], {}, ("consul:1.99.0", "envoy:v1.35.3")),
        (["1.20.2"], {"consul_image": "own/consul:7"}, ("consul:7", "envoy:v1.31.2")),
        (["$(x)"], {"consul_image": "own/consul:1.16.1"}, ("consul:1.16.1", "envoy:v1.26.2")),
    ],
)
def test_images_that_are_not_set_suit_the_servers(reported, configured, expected):
    settings = MeshSettings("consul", **configured).for_servers(oldest(reported))
    images = (settings.consul_image, settings.envoy_image)
    assert tuple(each.partition("/")[2] for each in images) == expected


def test_a_proxy_that_the_servers_are_too_old_for_is_refused():
    settings = MeshSettings("consul", proxy="dataplane").for_servers("1.7.3")
    assert (
        "Consul 1.14 or newer" in Injector(settings).admit(view(Draft, draft()), Object()).message
    )


@pytest.mark.parametrize(
    "place",
    [
        lambda at: {"hosts": [at]},
        lambda at: {
            "loadAssignment": {"endpoints": [{"lbEndpoints": [{"endpoint": {"address": at}}]}]}
        },
    ],
    ids=["xDS v2", "xDS v3"],
)
def test_envoy_looks_the_servers_up_by_name(place):
    def bootstrap(kind, address):
        def cluster(name, kind, address):
            at = {"socket_address": {"address": address, "port_value": 8502}}
            return {"name": name, "type": kind} | place(at)

        clusters = [cluster("local_agent", kind, address), cluster("self_admin", "STATIC", "::1")]
        return {"static_resources": {"clusters": clusters}}

    written = json.dumps(bootstrap("STATIC", "10.0.0.1")).encode()
    assert json.loads(following_dns(written, "consul")) == bootstrap("STRICT_DNS", "consul")
    assert following_dns(written, "10.0.0.1") == written


@pytest.mark.parametrize("proxy", ["builtin", "envoy", "dataplane"])
async def test_each_service_of_a_multi_port_pod_has_a_proxy_that_shares_nothing(proxy):
    lists = {"connect-service": "web, admin", "connect-service-port": "http, 9090"}
    pod, outcome = await inject(
        lists | {"connect-service-upstreams": "db:1"},
        {"serviceAccountName": "web"},
        proxy=proxy,
        authMethod="k8s",
    )
    *_, init, first, second_init, second = pod["spec"]["initContainers"]
    assert outcome.warnings == [] and second["name"] == f"{first['name']}-1"
    assert [each["readinessProbe"]["tcpSocket"]["port"] for each in (first, second)] == [
        20000,
        20001,
    ]
    own = {"--index=1", "--bearer-token-file=/consul/login/token-of-admin"}
    assert own <= set(second_init["args"]) - set(init["args"])
    assert pod["spec"]["volumes"][1]["projected"]["sources"][1]["secret"]["name"] == "admin"
    apart = {
        "builtin": {"-listen=:20001", "-service-addr=127.0.0.1:9090"},
        "envoy": {"/consul/connect-inject/envoy-bootstrap-1.yaml", "--base-id", "1"},
        "dataplane": {
            "-proxy-service-id-path=/consul/connect-inject/proxyid-1",
            "-login-bearer-token-path=/consul/login/token-of-admin",
            "-envoy-admin-bind-port=19001",
            "-graceful-port=20601",
        },
    }
    assert set(second["args"]) - set(first["args"]) == apart[proxy]
    assert not [each for each in second["args"] if "upstream" in each]


def flags(line):
    argv = list(gather(line.split(), {"--listen", "--log-level"}, "--go"))
    translation = translate([each[5:] for each in argv if each.startswith("--go=")])
    return amend(Config(), {"mesh": translation.mesh}, source="flags").mesh, translation, argv


def test_go_flags_in_each_spelling():
    mesh, translation, argv = flags(
        "-listen=:1 -default-inject --default-enable-metrics=false -allow-k8s-namespace=* "
        "-deny-k8s-namespace a --deny-k8s-namespace=b -envoy-extra-args --quiet -log-level warn "
        "-init-container-cpu-limit=1 -default-merged-metrics-port 2000 -release-name=x"
    )
    assert (mesh.default_inject, mesh.metrics.enabled, mesh.metrics.merged_port) == (
        True,
        False,
        2000,
    )
    assert (mesh.deny_namespaces, mesh.envoy_extra_args) == (("a", "b"), "--quiet")
    assert (mesh.init_resources.cpu_limit, mesh.init_resources.memory_limit) == ("1", "150Mi")
    assert {"--listen=:1", "--log-level=warning"} <= set(argv)
    assert ["-release-name" in each for each in translation.remarks] == [True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-enable-cni=true", 'cannot honour the flag "-enable-cni"'),
        ("-tls-auto=x", "use -tls-cert-dir"),
        ("-default-injekt", "did you mean -default-inject?"),
        ("-default-inject=yes", "write true or false"),
        ("-consul-image", "needs a value"),
        ("-default-merged-metrics-port=80", "a port from 1024"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_named(line, message):
    with pytest.raises(Problem, match=re.escape(message)):
        flags(line)


def test_the_manual_lists_every_flag_and_idle_annotation():
    page = (Path(__file__).parents[2] / "docs/consul-k8s.md").read_text()
    listed = set()
    for text in re.findall("`([^`\n]+)`", page):
        names = [text]
        while "{" in names[0] and (match := re.search(r"\{([^{}]*)\}", names[0])):
            names = [n.replace(match[0], each, 1) for n in names for each in match[1].split(",")]
        listed.update(name.removeprefix("-") for name in names)
    assert {*KNOWN, *RETIRED, *IDLE} - listed == set()


def test_consuls_own_variable_counts_only_beside_one_of_its_flags(monkeypatch):
    monkeypatch.setattr("podsteward.runtime.logs.configure", lambda _: None)
    monkeypatch.setenv("CONSUL_HTTP_ADDR", "from-env:8500")
    assert apply(Config(), [], "info") == Config()
    assert apply(Config(), ["default-inject=false"], "info").mesh.consul_address == "from-env:8500"
