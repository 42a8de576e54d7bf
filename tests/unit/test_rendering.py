"""What Helm makes of the chart. It takes Helm, and no cluster."""

import json

import pytest
import yaml

from podsteward.core.documents import parse_documents
from podsteward.manager import manifests
from podsteward.manager.config import parse_config
from podsteward_tools import chart
from tests.support.helm import CHART, helm, render

CONFIGS = [
    "{}",
    "{gang: {hold: strict}, drain: {evictions: false}, excludeNamespaces: [dns, kube-system]}",
    "{gang: {hold: deny, schedulers: [a, b]}, liveness: {mode: off}, drain: {mode: audit}}",
    "{gang: {mode: off}, liveness: {mode: off}, drain: {mode: off}}",
    "{gang: {mode: off, namespaceModes: {z: enforce, a: audit}}, drain: {namespaceModes: {b: off}}}",
    "{mesh: {consulAddress: consul}, drain: {mode: null}}",
    "{mesh: {consulAddress: consul, mode: audit, allowNamespaces: []}}",
    "{mesh: {consulAddress: c, defaultInject: true, denyNamespaces: [x], namespaceModes: {t: audit}}}",
]


def test_the_generated_files_are_current():
    stale = [n for n, text in chart.generated_files().items() if (CHART / n).read_text() != text]
    assert stale == [], "run `make chart`"


@pytest.mark.parametrize("text", CONFIGS)
def test_the_chart_installs_the_rules_that_run_does(text):
    rendered = {
        (each["kind"], each["metadata"]["name"]): each for each in render(f"config: {text}", "home")
    }
    stored = rendered["ConfigMap", "podsteward"]["data"]["config.json"]
    config = parse_config(parse_documents(stored.encode(), source="the chart"))

    def service(path):
        return {"service": {"name": "podsteward-webhook", "namespace": "home", "path": path}}

    assert config.namespace == "home" and config.liveness.require_agent
    for kind, body in (
        *manifests.webhook_configurations(config, service),
        *manifests.guard_policies(config),
    ):
        found = rendered[kind.kind, body["metadata"]["name"]]
        found["metadata"].pop("annotations", None)
        assert found == json.loads(json.dumps(body))


def test_the_output_is_the_same_each_time_and_grants_no_wildcard_but_for_scale():
    everything = {
        "monitoring": {"podMonitor": True, "rules": True, "dashboard": True},
        "webhook": {"allowedCIDRs": ["10.0.0.0/28"]},
        "consulToken": {"secretName": "t"},
        "image": {"repository": "example.test/p", "tag": "20261225"},
    }
    objects = render(everything)
    assert objects == render(everything)
    kinds = {each["kind"] for each in objects}
    assert {"NetworkPolicy", "PodMonitor", "PrometheusRule"} <= kinds and not kinds & {
        "Secret",
        "CustomResourceDefinition",
    }
    text = yaml.safe_dump(objects)
    assert "example.test/p:20261225" in text
    assert "caBundle" not in text and "localhost/podsteward" not in text
    for role in (each for each in objects if each["kind"] in ("Role", "ClusterRole")):
        any_scale = {"apiGroups": ["*"], "resources": ["*/scale"], "verbs": ["get"]}
        assert "*" not in json.dumps([each for each in role["rules"] if each != any_scale])
        assert role["kind"] == "Role" or "secrets" not in json.dumps(role["rules"])


def test_cert_manager_replaces_our_manager_and_admission_can_be_left_out():
    objects = render({"certs": {"provider": "cert-manager"}})
    assert "podsteward-certs" not in {each["metadata"]["name"] for each in objects}
    notes = [each["metadata"]["annotations"] for each in objects if "webhooks" in each]
    assert [each["cert-manager.io/inject-ca-from"] for each in notes] == [
        "podsteward-system/podsteward"
    ] * 2
    agentless = next(each for each in render({"agent": {"enabled": False}}) if "data" in each)
    assert json.loads(agentless["data"]["config.json"])["liveness"]["mode"] == "off"
    assert not [each for each in render({"admission": {"enabled": False}}) if "webhooks" in each]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("config: {drain: {secconds: 1}}", "secconds"),
        ("config: {drain: {seconds: -1}}", "/config/drain/seconds"),
        ("config: {gang: {mode: on}}", "/config/gang/mode"),
        ("config: {mesh: {consulAddress: 'a b'}}", "/config/mesh/consulAddress"),
        ("config: {namespace: elsewhere}", "differs from the release's"),
        ("image: {tag: 0123456}", "quote it"),
        ("image: {tag: 1.10}", "quote it"),
        ("webhook: {replica: 1}", "replica"),
        ("webhook: {hostNetwork: true, metricsPort: 9810}", "must differ"),
        ("webhook: {hostNetwork: true, port: 10250}", "must differ"),
        ("config: {drain: {seconds: 91}}", "beyond config.drain.deadlineSeconds"),
        ("certs: {caSeconds: 1800}", "caSeconds"),
    ],
)
def test_a_bad_value_never_reaches_the_cluster(values, message):
    done = helm("template", "podsteward", CHART, values=values)
    assert done.returncode and message in done.stderr


def pod_of(objects, role):
    workloads = (each for each in objects if "template" in each.get("spec", {}))
    found = next(each for each in workloads if each["metadata"]["name"] == f"podsteward-{role}")
    return found["spec"]["template"]["spec"]


def test_aks_is_told_to_leave_our_selectors_alone():
    notes = [each["metadata"]["annotations"] for each in render() if "webhooks" in each]
    assert [each["admissions.enforcer/disabled"] for each in notes] == ["true", "true"]


@pytest.mark.parametrize("asked", [["--set=openshift=true"], ["-a", "security.openshift.io/v1"]])
def test_openshift_chooses_the_user_ids_and_the_agent_may_open_the_socket(asked):
    objects = list(filter(None, yaml.safe_load_all(helm("template", "p", CHART, *asked).stdout)))
    for role in ("webhook", "controller", "certs", "uninstall"):
        context = pod_of(objects, role)["containers"][0]["securityContext"]
        assert context["runAsNonRoot"] and not {"runAsUser", "runAsGroup"} & context.keys()
    agent = pod_of(objects, "agent")["containers"][0]["securityContext"]
    assert (agent["runAsUser"], agent["seLinuxOptions"]) == (0, {"type": "spc_t"})
    users = [each["metadata"]["name"] for each in objects if "privileged" in str(each.get("rules"))]
    assert users == ["podsteward-agent"]


def test_an_selinux_host_gets_the_agents_own_label():
    def options(values):
        context = pod_of(render(values), "agent")["containers"][0]["securityContext"]
        return context.get("seLinuxOptions")

    assert options({"agent": {"seLinuxOptions": {"type": "super_t"}}}) == {"type": "super_t"}
    assert options({}) is None


@pytest.mark.parametrize("port", [443, 10250])
def test_a_private_gke_cluster_reaches_the_webhook_on_an_open_port(port):
    pod = pod_of(render({"webhook": {"port": port}}), "webhook")
    (container,) = pod["containers"]
    assert f"--listen=:{port}" in container["args"]
    assert {"name": "https", "containerPort": port} in container["ports"]
    assert ("ip_unprivileged_port_start" in str(pod)) == (port == 443)


def test_on_the_hosts_network_the_webhook_avoids_the_agents_port():
    objects = render({"webhook": {"hostNetwork": True}})
    webhook, agent = pod_of(objects, "webhook"), pod_of(objects, "agent")
    ports = [p["containerPort"] for pod in (webhook, agent) for p in pod["containers"][0]["ports"]]
    assert (webhook["hostNetwork"], webhook["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert ports == [8443, 9811, 9810]
    assert webhook["containers"][0]["readinessProbe"]["httpGet"]["port"] == 9811
