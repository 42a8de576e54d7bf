"""A real Prometheus scrapes the chart's pods, loads our alerts, and answers the dashboard's queries."""

import json

import aiohttp
import pytest
import yaml

from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, PROBED, hooked, ready_pod
from tests.support.helm import CHART
from tests.support.programs import program
from tests.support.steward import HOME, free_port

ALERTS = CHART / "files/alerts.yaml"
PANELS = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
POD = "__meta_kubernetes_pod"


def configuration(layout):
    """Scrape as the chart's PodMonitor has the Prometheus operator do, and the API server too."""
    pods = {"role": "pod", "namespaces": {"names": [HOME]}}
    copied = {"job": "label_app_kubernetes_io_name", "pod": "name", "container": "container_name"}
    ours = {
        "job_name": "pods",
        "honor_labels": True,
        "kubernetes_sd_configs": [pods | {"kubeconfig_file": str(layout.kubeconfig())}],
        "relabel_configs": [
            {"source_labels": [f"{POD}_container_port_name"], "regex": "metrics", "action": "keep"},
            *(
                {"source_labels": [f"{POD}_{old}"], "target_label": new}
                for new, old in copied.items()
            ),
        ],
    }
    files = {"ca_file": "ca.crt", "cert_file": "admin.crt", "key_file": "admin.key"}
    api_server = {
        "job_name": "apiserver",
        "scheme": "https",
        "scrape_interval": "5s",
        "tls_config": {key: str(layout.pki / name) for key, name in files.items()},
        "static_configs": [{"targets": [f"{layout.host}:{layout.api_port}"]}],
    }
    return {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [ours, api_server],
    }


@pytest.fixture
async def ask(sandbox, release, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "config.yaml").write_text(json.dumps(configuration(sandbox.layout)))
    flags = (f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data")
    sandbox.spawn("prometheus", [program("prometheus"), *flags, f"--web.listen-address={address}"])
    log = sandbox.daemons.log("prometheus")
    await until("Prometheus", lambda: "Server is ready" in log.read_text())
    async with aiohttp.ClientSession(f"http://{address}", raise_for_status=True) as session:

        async def ask(path, **query):
            async with session.get(f"/api/v1/{path}", params=query) as reply:
                return (await reply.json())["data"]

        yield ask
    sandbox.daemons.kill("prometheus")


async def test_every_alert_is_evaluated_and_every_panel_has_data(lab, ask):
    gang = {"scheduling.volcano.sh/group-min-member": "2"}
    await lab.deploy("waits", template(idle(), annotations=gang))
    probed = hooked(idle(livenessProbe={"exec": {"command": ["true"]}, "timeoutSeconds": 20}))
    runs = {"scheduling.volcano.sh/group-min-member": "1"}
    working = probed | {"resources": {"requests": {"cpu": "10m"}}}
    await lab.deploy("runs", template(working, labels=DRAINED | PROBED, annotations=runs))
    await ready_pod(lab, "p", template(probed, labels=DRAINED | PROBED))

    # Prometheus spreads its first scrapes over the interval, and evaluates a group rule by rule.
    async def all_are_scraped():
        targets = (await ask("targets"))["activeTargets"]
        up = {each["labels"].get("container") for each in targets if each["health"] == "up"}
        return up >= {"webhook", "controller", "agent"}

    async def all_are_evaluated():
        (group,) = (await ask("rules"))["groups"]
        (wanted,) = yaml.safe_load(ALERTS.read_text())["groups"]
        healthy = [each["name"] for each in group["rules"] if each["health"] == "ok"]
        return healthy == [each["alert"] for each in wanted["rules"]]

    async def only_the_gang_is_reported():
        alerts = (await ask("alerts"))["alerts"]
        return {each["labels"]["alertname"] for each in alerts} == {"PodstewardGangsWaiting"}

    await until("a scrape of each role", all_are_scraped)
    await until("each rule to be evaluated", all_are_evaluated)
    await until("the alert for the gang, and no other", only_the_gang_is_reported)

    queries = [(panel["title"], each["expr"]) for panel in PANELS for each in panel["targets"]]
    empty = []

    async def have_data():
        empty[:] = [each for each in queries if not (await ask("query", query=each[1]))["result"]]
        return {title for title, _ in empty} <= {"Failed reviews"}  # None has failed.

    try:
        await until("data for every panel", have_data, 180)
    finally:
        print(*empty, sep="\n")
