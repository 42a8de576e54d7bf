"""A feature in one file, added to the list and to nothing else, works in every part of podsteward."""

import asyncio
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from podsteward.kube.resources import NAMESPACES, PODS
from podsteward.sandbox.lab import idle, until
from tests.data.team_feature import FEATURE, OPT_IN
from tests.support.helm import CHART, helm, render

ROOT = Path(__file__).parents[2]
POD = PODS.manifest({"name": "p", "labels": {OPT_IN: "true"}}, spec={"containers": [idle()]})
_ADD_IT_AND_RUN = f"""
import runpy, sys
sys.path += [{str(ROOT)!r}, {str(ROOT / "tools")!r}]
from podsteward.manager.features import FEATURES
from tests.data import team_feature
FEATURES.append(team_feature.FEATURE)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
PYTHON = (sys.executable, "-c", _ADD_IT_AND_RUN)


def run(module, *argv, **options):
    done = subprocess.run([*PYTHON, module, *argv], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.alone
async def test_it_is_in_admission_and_in_explain(sandbox, steward, lab):
    team = {"metadata": {"labels": {"team": "payments"}}}
    await lab.client.patch(NAMESPACES.at(name=lab.namespace), team)
    steward.stop()
    sandbox.spawn("podsteward-five", [*PYTHON, "podsteward", "run"])
    try:
        log = sandbox.daemons.log("podsteward-five")
        await until("podsteward", lambda: "podsteward ready" in log.read_text())
        admitted = await lab.client.create(PODS.at(lab.namespace), POD)
        assert admitted["metadata"]["labels"]["team"] == "payments"

        misspelt = POD | {"metadata": {"name": "q", "labels": {"podsteward.io/team-lable": "true"}}}
        _, warnings = await lab.client.dry_run(PODS.at(lab.namespace), misspelt)
        assert OPT_IN in "".join(warnings)

        argv = ("explain", "p", "-n", lab.namespace, "-o", "json")
        told = await asyncio.to_thread(run, "podsteward", *argv, env=sandbox.environment())
        last = json.loads(told)["features"][-1]
        assert (last["feature"], last["summary"]) == ("team", "it belongs to payments")
    finally:
        steward.stop("podsteward-five")


def test_it_is_in_preview_with_its_settings(tmp_path):
    (config := tmp_path / "config.yaml").write_text("team: {fallback: platform}")
    argv = ("preview", "-f", "-", "--config", config, "-o", "json")
    shown = json.loads(run("podsteward", *argv, input=json.dumps(POD)))
    assert shown["items"][0]["metadata"]["labels"]["team"] == "platform"


def test_it_is_in_the_charts_rights_rules_and_schema_and_in_the_reference(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    run("podsteward_tools.chart", chart)
    run("podsteward_tools.reference", tmp_path / "reference.md")
    values = {"config": {"team": {"fallback": "platform"}}}
    done = helm("template", "podsteward", chart, "--kube-version=1.30", values=values)
    assert done.returncode == 0, done.stderr
    found = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(done.stdout) if o}
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list", "watch"]}
    role = ("ClusterRole", "podsteward-webhook")
    (before,) = (each for each in render() if (each["kind"], each["metadata"]["name"]) == role)
    assert found[role]["rules"] == [*before["rules"], rule]
    assert OPT_IN in json.dumps(found["MutatingWebhookConfiguration", "zz-podsteward"])
    assert f"`{OPT_IN}`" in (tmp_path / "reference.md").read_text()


def test_a_name_that_the_chart_would_spell_differently_is_refused():
    with pytest.raises(ValueError, match="one word"):
        replace(FEATURE, name="team_label")
