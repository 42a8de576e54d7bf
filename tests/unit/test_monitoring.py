import importlib
import json
import re
from pathlib import Path

import yaml
from prometheus_client import REGISTRY

ROOT = Path(__file__).parents[2]
FILES = ROOT / "charts/podsteward/files"
ALERTS = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
# Stable metrics of kube-apiserver, whose view of us we cannot export ourselves.
THE_API_SERVERS = {
    "apiserver_admission_webhook_fail_open_count",
    "apiserver_admission_webhook_rejection_count",
    "apiserver_admission_webhook_admission_duration_seconds_bucket",
}
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}


def exported():
    for role in ("manager.roles", "features.liveness.agent.role"):
        importlib.import_module(f"podsteward.{role}")
    return {f.name + end for f in REGISTRY.collect() for end in SUFFIXES.get(f.type, [""])}


def metrics_in(expression):
    bare = re.sub(r"\{[^}]*\}|\[[^]]*\]|\bby \([^)]*\)", " ", expression)
    return set(re.findall(r"\b([a-z]+_[a-z_]+)\b(?!\()", bare))


def test_alerts_and_the_dashboard_use_only_metrics_that_exist():
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    expressions = [each["expr"] for each in (*ALERTS, *(t for p in panels for t in p["targets"]))]
    assert all(map(metrics_in, expressions))
    assert set().union(*map(metrics_in, expressions)) - exported() == THE_API_SERVERS


def test_each_alert_has_its_runbook_and_each_metric_its_line():
    headings = re.findall("^## (.*)", (ROOT / "docs/runbooks.md").read_text(), re.M)
    assert headings == [each["alert"] for each in ALERTS]
    assert all(each["annotations"]["runbook"].endswith(each["alert"].lower()) for each in ALERTS)
    page = (ROOT / "docs/operations.md").read_text()
    ours = {
        re.sub("^podsteward_|_(bucket|sum|count)$", "", n) for n in exported() if "podsteward" in n
    }
    assert [name for name in ours if f"`{name}`" not in page] == []
