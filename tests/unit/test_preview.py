import copy
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from podsteward.core.documents import parse_documents
from podsteward.sandbox.cluster import PODSTEWARD

EXAMPLES = Path(__file__).parents[2] / "examples"
POD = {
    "metadata": {
        "labels": {"podsteward.io/drain": "true", "podsteward.io/liveness": "true"},
        "creationTimestamp": None,
    },
    "spec": {
        "containers": [{"name": "a", "livenessProbe": {"tcpSocket": {"port": 1}}}],
        "future": {"kept": "y"},
    },
}
TEMPLATES = {
    "v1 Pod": [],
    "v1 PodTemplate": ["template"],
    "batch/v1 CronJob": ["spec", "jobTemplate", "spec", "template"],
    "v1 ReplicationController": ["spec", "template"],
    "batch/v1 Job": ["spec", "template"],
} | {
    f"apps/v1 {kind}": ["spec", "template"]
    for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
}


def preview(text, *flags):
    return subprocess.run(
        [*PODSTEWARD, "preview", "-f", "-", *flags], input=text, capture_output=True, text=True
    )


def manifest(kind, pod=POD):
    for step in reversed(TEMPLATES[kind]):
        pod = {step: pod}
    return dict(zip(("apiVersion", "kind"), kind.split(), strict=True)) | pod


def test_every_workloads_template_comes_out_in_one_flat_list():
    other = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "1e3", "b": "n"}}
    nested = {"apiVersion": "v1", "kind": "List", "items": [*map(manifest, TEMPLATES)]}
    text = json.dumps(nested) + "\n---\n" + json.dumps(other)
    done = preview(text, "-o", "json")
    *items, last = (listing := json.loads(done.stdout))["items"]
    assert (done.returncode, listing["kind"], last) == (
        0,
        "List",
        other,
    ) and "null" not in done.stdout
    for item, (kind, path) in zip(items, TEMPLATES.items(), strict=True):
        for step in path:
            item = item[step]
        item = copy.deepcopy(item)
        backstop = item["spec"]["containers"][0].pop("livenessProbe")
        assert backstop == {"tcpSocket": {"port": 1}, "failureThreshold": 91}  # 15 minutes.
        if not kind.endswith("Job"):  # A Job's pods are not drained.
            sleep = item["spec"]["containers"][0].pop("lifecycle")["preStop"]["sleep"]
            assert (sleep["seconds"], item["spec"].pop("terminationGracePeriodSeconds")) == (5, 35)
        assert item["spec"] == {"containers": [{"name": "a"}], "future": {"kept": "y"}}
        assert (
            '"periodSeconds":10'
            in item["metadata"]["annotations"]["apps.kruise.io/container-probe-context"]
        )
    as_yaml = preview(text, "-o", "yaml").stdout
    assert (
        yaml.safe_load(as_yaml) == parse_documents(as_yaml.encode(), source="")[0].value == listing
    )


def test_the_examples_give_a_diff_and_no_remark_of_trouble():
    done = subprocess.run([*PODSTEWARD, "preview", "-f", EXAMPLES], capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr
    for change in (
        "+        apps.kruise.io/container-probe-context:",
        "+          preStop:",
        "+      schedulingGates:",
    ):
        assert change in done.stdout


def test_a_refusal_exits_with_1_and_a_group_in_the_file_counts(tmp_path):
    (tmp_path / "c.yaml").write_text("gang: {hold: strict}")
    group = {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
    }
    pod = {
        "metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}},
        "spec": POD["spec"] | {"schedulerName": "volcano"},
    }
    for phase, code in (("Pending", 1), ("Inqueue", 0)):
        text = json.dumps([group | {"status": {"phase": phase}}, manifest("v1 Pod", pod)])
        done = preview(text, "--config", str(tmp_path / "c.yaml"))
        assert done.returncode == code and ("podgroup phase is Pending" in done.stderr) == bool(
            code
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no object"),
        ("just words", "expected a Kubernetes object"),
        ("kind: Pod", "no apiVersion"),
        ("apiVersion: apps/v1\nkind: Deployment\nspec: 3", "spec.template.spec.containers"),
        (
            "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: 3",
            "stdin:5: spec.containers[0].name",
        ),
        (
            "apiVersion: v1\nkind: Pod\nmetadata:\n  labels:\n    podsteward.io/drain: true",
            'stdin:5: metadata.labels["podsteward.io/drain"]: must be text; write it in quotes: "true"',
        ),
    ],
)
def test_bad_input_exits_with_2_and_names_the_place(text, message):
    done = preview(text)
    assert (
        (done.returncode, done.stdout) == (2, "")
        and message in done.stderr
        and "Traceback" not in done.stderr
    )


def test_a_manifest_cannot_drive_the_terminal():
    pod = manifest("v1 Pod", POD | {"metadata": POD["metadata"] | {"name": "\x1b[2J[red]x"}})
    done = preview(json.dumps(pod))
    assert "\x1b" not in done.stdout + done.stderr and "[red]x" in done.stdout


@pytest.mark.parametrize(
    ("metadata", "warning"),
    [
        ({"labels": {"podsteward.io/drain": "True"}}, 'only "true" opts in'),
        ({"labels": {"podsteward.io/drian": "true"}}, "did you mean podsteward.io/drain?"),
        ({"annotations": {"podsteward.io/liveness": "true"}}, "put it in labels"),
        ({"labels": {"podsteward.io/drain": None}}, 'is ""; only "true" opts in'),
        ({"labels": {"posteward.io/drain": "true"}}, "did you mean podsteward.io/drain?"),
        ({"annotations": {"consul.hashicorp.com/connect-injet": "true"}}, "connect-inject?"),
        ({"annotations": {"podsteward.io/drain-seconds": "1"}}, "without the label"),
        ({"labels": {"app": 1.10}}, "must be text; put it in quotes"),
        ({"namespace": "kube-system"}, "kube-system is excluded"),
    ],
)
def test_a_near_miss_is_explained(metadata, warning):
    assert warning in preview(json.dumps(manifest("v1 Pod", POD | {"metadata": metadata}))).stderr


def test_an_opt_in_on_the_workload_and_a_misspelt_kind_are_explained():
    deployment = manifest("apps/v1 Deployment", POD | {"metadata": {}}) | {
        "metadata": POD["metadata"]
    }
    assert "put it in the pod template's labels" in preview(json.dumps(deployment)).stderr
    for mistake in (
        {"kind": "deployment"},
        {"kind": "Deploymnet"},
        {"apiVersion": "extensions/v1beta1"},
    ):
        done = preview(json.dumps(deployment | mistake))
        assert done.returncode == 2 and "apiVersion: apps/v1, kind: Deployment" in done.stderr
    custom = deployment | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    assert "its template is not previewed" in preview(json.dumps(custom)).stderr


@pytest.mark.parametrize(
    ("spec", "place"),
    [
        ({"volumes": "data"}, "spec.volumes"),
        ({"containers": [{"name": "a", "env": "A=b"}]}, "spec.containers[0].env"),
        ({"containers": [{"name": "a", "env": {"A": "b"}}]}, "spec.containers[0].env"),
        ({"containers": [{"name": "a", "env": ["A=b"]}]}, "spec.containers[0].env[0]"),
        ({"containers": [{"name": "a", "volumeMounts": 1}]}, "spec.containers[0].volumeMounts"),
    ],
)
def test_a_list_that_is_none_is_named(tmp_path, spec, place):
    (config := tmp_path / "c.yaml").write_text("mesh: {consulAddress: consul}")
    notes = {"connect-inject": "true", "connect-service-upstreams": "db:1"}
    metadata = {"annotations": {f"consul.hashicorp.com/{k}": v for k, v in notes.items()}}
    pod = manifest("v1 Pod", {"metadata": metadata, "spec": POD["spec"] | spec})
    done = preview(json.dumps(pod), "--config", config)
    assert done.returncode == 2 and f"{place}: " in done.stderr and "write a list" in done.stderr


@pytest.mark.parametrize("output", ["diff", "yaml", "json"])
def test_a_name_cannot_forge_a_line_or_turn_the_text_round(output):
    name = "a\nPod/b: unchanged\u202e"
    metadata = POD["metadata"] | {"name": name, "annotations": {"podsteward.io/drian": "true"}}
    done = preview(json.dumps(manifest("v1 Pod", POD | {"metadata": metadata})), "-o", output)
    shown = done.stdout + done.stderr
    assert "did you mean" in shown and "\u202e" not in shown and "\nPod/b" not in shown
    assert output == "diff" or yaml.safe_load(done.stdout)["items"][0]["metadata"]["name"] == name
