import json

import pytest

from podsteward.features.liveness.agent.http import probe_url
from podsteward.features.liveness.rules.kubelet import (
    NameValue,
    NodePod,
    due_container,
    expand,
    stop_timeout,
    targets,
)
from tests.support.objects import NOW, at, pod

TCP = {"tcpSocket": {"port": 1}}


def probed(probe=TCP, *, container=None, status=None, spec=None, phase="Running", **metadata):
    running = {
        "name": "a",
        "containerID": "x://1",
        "started": True,
        "state": {"running": {"startedAt": at(-10)}},
    }
    return pod(
        kind=NodePod,
        annotations={
            "apps.kruise.io/container-probe-context": json.dumps(
                [{"name": "a", "livenessProbe": probe}]
            )
        },
        spec={"containers": [{"name": "a"} | (container or {})]} | (spec or {}),
        status={"phase": phase, "containerStatuses": [running | (status or {})]},
        **metadata,
    )


@pytest.mark.parametrize(
    ("subject", "due"),
    [
        (probed(), True),
        (probed(TCP | {"initialDelaySeconds": 10}), True),
        (probed(TCP | {"initialDelaySeconds": 11}), False),
        (probed(status={"started": False}), False),
        (probed(status={"state": {}}), False),
        (probed(status={"containerID": ""}), False),
        (probed(phase="Failed"), False),
        (probed(deletionTimestamp=NOW), False),
    ],
)
def test_when_a_container_is_probed(subject, due):
    found = due_container(subject, targets(subject)[0][0], lambda _, at: (NOW - at).total_seconds())
    assert found == ("x://1" if due else None)


@pytest.mark.parametrize(
    ("of_pod", "of_probe", "hook", "timeout"),
    [
        (3600, 60, 0, 60),
        (30, 120, 0, 120),
        (30, 1, 0, 2),
        (30, None, 10.9, 20),
        (30, 5, 5, 2),
        (0, None, 0, 2),
    ],
)
def test_the_stop_timeout(of_pod, of_probe, hook, timeout):
    subject = probed(
        TCP | {"terminationGracePeriodSeconds": of_probe},
        spec={"terminationGracePeriodSeconds": of_pod},
    )
    assert stop_timeout(targets(subject)[0][0].grace_seconds(subject), hook_seconds=hook) == timeout


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)-$(A)", "2-2"),
        ("$(LOOP)", "$(A)"),
        ("$(FROM)", ""),
        ("$(ABSENT)", "$(ABSENT)"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$2"),
        ("a$$b", "a$b"),
        ("$A ${A} $", "$A ${A} $"),
        ("$(A", "$(A"),
        ("$($$", "$($"),
        ("$($(A))", "$($(A))"),
        ("$()", "$()"),
    ],
)
def test_variables(text, expanded):
    env = [NameValue("A", "1"), NameValue("A", "2"), NameValue("LOOP", "$(A)"), NameValue("FROM")]
    assert expand(text, env) == expanded


@pytest.mark.parametrize(
    ("subject", "fault"),
    [
        (probed({"httpGet": {"port": 1, "host": "10.0.0.1"}}), "sets host"),
        (probed(spec={"restartPolicy": "Never"}), "not Always"),
        (probed(container={"name": "b"}), "no such container"),
        (probed(None), "expected"),
    ],
)
def test_the_agent_validates_the_annotation_again(subject, fault):
    found, faults = targets(subject)
    assert found == [] and fault in faults[0]


def test_a_container_that_the_kubelet_probes_is_not_probed_twice():
    assert targets(probed(container={"livenessProbe": TCP})) == ([], [])


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("", "/"),
        ("live?a=%2F#x", "/live?a=%2F"),
        ("/a b/%41(", "/a%20b/A%28"),
        ("/%41(", "/%41("),
        ("/100%?x", "/100%25%3Fx"),
        ("//evil.example/x", "/x"),
        ("http://evil.example/x", "/x"),
        ("@evil.example", "/@evil.example"),
        ("/x\r\nHost: y", "/x%0D%0AHost:%20y"),
        ("/a/../b", "/a/../b"),
    ],
)
def test_no_path_changes_the_address(path, sent):
    url = probe_url("HTTP", "fd00::1", 8080, path)
    assert (url.host, url.port, url.raw_path_qs) == ("fd00::1", 8080, sent)
