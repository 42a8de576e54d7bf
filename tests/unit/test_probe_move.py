import base64
import json

import jsonpatch
import pytest

from podsteward.features.liveness.agents import Agents
from podsteward.runtime.store import Store
from tests.support.objects import DATA, admit

KEY, OLDER = "apps.kruise.io/container-probe-context", "apps.kruise.io/livenessprobe-context"
TCP = {"tcpSocket": {"port": 80}}
DEFAULTS = '"timeoutSeconds":1,"periodSeconds":10,"successThreshold":1,"failureThreshold":3'


def opted(probe=TCP, annotations=None, container=None, **spec):
    metadata = {"labels": {"podsteward.io/liveness": "true"}, "annotations": annotations or {}}
    return {
        "metadata": metadata,
        "spec": {"containers": [{"name": "a", "livenessProbe": probe} | (container or {})]} | spec,
    }


def names(pod, key=KEY):
    return [entry["name"] for entry in json.loads(pod["metadata"]["annotations"][key])]


@pytest.mark.parametrize("capture", ["http-probe", "not-annotated"])
async def test_the_pod_comes_out_as_from_kruise(capture):
    pod = json.loads((DATA / f"{capture}.request.json").read_text())["request"]["object"]
    reply = json.loads((DATA / f"{capture}.response.json").read_text())["response"]
    theirs = jsonpatch.apply_patch(pod, json.loads(base64.b64decode(reply["patch"])))
    del theirs["spec"]["readinessGates"]  # Another of Kruise's mutators adds that.
    assert (await admit(pod))[0] == theirs


@pytest.mark.parametrize(
    ("probe", "stored"),
    [
        ({"grpc": {"port": 9}}, '"grpc":{"port":9,"service":""},' + DEFAULTS),
        (
            {"initialDelaySeconds": 0, "tcpSocket": {"port": "db", "host": ""}},
            '"tcpSocket":{"port":"db"},' + DEFAULTS,
        ),
        (
            {"httpGet": {"httpHeaders": [{"name": "A"}], "port": 80}},
            '"httpGet":{"path":"/","port":80,"scheme":"HTTP","httpHeaders":[{"name":"A","value":""}]},'
            + DEFAULTS,
        ),
        (
            {
                "terminationGracePeriodSeconds": 5,
                "initialDelaySeconds": 2,
                "exec": {"command": ["<é>&\u2028\n"]},
            },
            '"exec":{"command":["\\u003cé\\u003e\\u0026\\u2028\\n"]},"initialDelaySeconds":2,'
            + DEFAULTS
            + ',"terminationGracePeriodSeconds":5',
        ),
    ],
)
async def test_the_stored_form_is_gos(probe, stored):
    pod, _ = await admit(opted(probe))
    assert pod["metadata"]["annotations"][KEY] == '[{"name":"a","livenessProbe":{' + stored + "}}]"


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        (opted({"tcpSocket": {"port": 80, "host": "db"}}), "sets host"),
        (opted({"httpGet": {"port": 80, "protocol": "HTTP2"}}), "unknown field protocol"),
        (opted(TCP | {"future": 1}), "unknown field future"),
        (opted(TCP | {"grpc": {"port": 1}}), "exactly one"),
        (opted({"periodSeconds": 3}), "exactly one"),
        (opted({"exec": {"command": []}}), "exec.command"),
        (opted({"tcpSocket": {"port": 65536}}), "port"),
        (opted({"tcpSocket": {"port": "80"}}), "port name"),
        (opted({"httpGet": {"port": 80, "scheme": "http"}}), "scheme"),
        (opted({"httpGet": {"port": 80, "httpHeaders": [{"name": "a b"}]}}), "header"),
        (opted(TCP | {"successThreshold": 2}), "successThreshold"),
        (opted(TCP | {"timeoutSeconds": -1}), "timeoutSeconds"),
        (opted(TCP | {"terminationGracePeriodSeconds": 0}), "terminationGracePeriodSeconds"),
        (opted(restartPolicy="OnFailure"), "not Always"),
        (opted(container={"restartPolicy": "Never"}), "not Always"),
        (
            opted(
                container={"restartPolicy": "Always", "restartPolicyRules": [{"action": "Restart"}]}
            ),
            "exit code",
        ),
        (opted(os={"name": "windows"}), "Windows"),
        (opted(nodeSelector={"kubernetes.io/os": "windows"}), "Windows"),
        (opted(annotations={"big": "x" * 262_000}), "256 KiB"),
    ],
)
async def test_a_probe_stays_with_a_warning(pod, cause):
    after, outcome = await admit(pod)
    assert after == pod and len(outcome.warnings) == 1 and cause in outcome.warnings[0]


async def test_a_native_sidecars_probe_moves_even_in_a_job():
    init = [
        {"name": "plain", "livenessProbe": TCP},
        {"name": "side", "restartPolicy": "Always", "livenessProbe": TCP},
    ]
    assert names((await admit(opted(restartPolicy="Never", initContainers=init)))[0]) == ["side"]


async def test_reinvocation_merges_by_name_in_container_order():
    pod, _ = await admit(opted())
    pod["spec"]["containers"].insert(
        0, {"name": "injected", "livenessProbe": {"grpc": {"port": 1}}}
    )
    assert names((await admit(pod))[0]) == ["injected", "a"]


async def test_the_older_key_is_read_and_is_written_when_configured():
    pod, _ = await admit(opted(), liveness={"annotation": OLDER})
    assert list(pod["metadata"]["annotations"]) == [OLDER]
    pod["spec"]["containers"].append({"name": "b", "livenessProbe": TCP})
    pod, _ = await admit(pod)
    assert list(pod["metadata"]["annotations"]) == [KEY] and names(pod) == ["a", "b"]


@pytest.mark.parametrize(("required", "moved"), [(False, True), (True, False)])
async def test_with_no_agent_known(required, moved):
    pod, outcome = await admit(opted(), agents=Agents(Store()), liveness={"requireAgent": required})
    assert (KEY in pod["metadata"]["annotations"]) == moved
    assert "no podsteward agent" in outcome.warnings[0]


async def test_excluded_namespaces_and_mirror_pods_are_left_alone():
    assert (await admit(opted(), excludeNamespaces=["ns"]))[1].patch == []
    assert (await admit(opted(annotations={"kubernetes.io/config.mirror": "x"})))[1].patch == []
