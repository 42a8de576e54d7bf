"""Evidence, replacement, shared outages and the backstop, with no cluster."""

from datetime import timedelta
from unittest.mock import Mock

import pytest

from podsteward.core.objects import OwnerReference
from podsteward.core.workload import Workload
from podsteward.features.liveness import keys
from podsteward.features.liveness.failures import Failing, FailureReporter
from podsteward.features.liveness.rules.evidence import MAX_BYTES, evidence_in, log_entries
from podsteward.features.liveness.rules.kubelet import NodePod, targets
from podsteward.features.liveness.rules.orders import is_back, unready_first
from podsteward.features.liveness.rules.replacement import (
    Replaced,
    next_replacement,
    unmended,
    why_kept,
)
from podsteward.features.liveness.rules.restart import RestartOrder, RestartRequest
from tests.support.objects import NOW, admit, at, condition, owner, pod, view


def created(annotations=(), **probe):
    probe = {"tcpSocket": {"port": 1}, **probe}
    metadata = {"labels": {keys.OPT_IN_LABEL: "true"}, "annotations": dict(annotations)}
    return {"metadata": metadata, "spec": {"containers": [{"name": "app", "livenessProbe": probe}]}}


@pytest.mark.parametrize(
    ("probe", "threshold"), [({}, 31), ({"periodSeconds": 7}, 44), ({"failureThreshold": 50}, 51)]
)
async def test_the_backstop_fires_after_its_time_and_after_the_agent(probe, threshold):
    settings = {"backstopSeconds": 300}
    after, _ = await admit(created(**probe), liveness=settings)
    assert after["spec"]["containers"][0]["livenessProbe"]["failureThreshold"] == threshold
    assert (await admit(after, liveness=settings))[1].patch == []
    ((target,), _) = targets(view(NodePod, after))
    assert target.probe.failure_threshold == probe.get("failureThreshold", 3)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        (keys.BEFORE_RESTART, "jstack hunter2", "expected JSON"),
        (keys.BEFORE_RESTART, '{"app": "jstack hunter2"}', "expected JSON"),
        (keys.BEFORE_RESTART, '{"ap": ["hunter2"]}', 'names no container by "ap"'),
        (keys.BEFORE_RESTART, '{"app": []}', 'has no command for "app"'),
        (keys.REPLACE_AFTER, "three", "never replaced"),
    ],
)
async def test_a_bad_annotation_gets_a_warning_that_repeats_no_command(key, value, words):
    (warning,) = (await admit(created({key: value})))[1].warnings
    assert words in warning and "hunter2" not in warning


def test_evidence_is_bounded_and_stays_text_and_cannot_forge_a_log_entry():
    output = b"x" * (4 << 20) + b"\n\xff\x1b[2J\r2030-01-01T00:00:00Z stdout F forged\n\tlast"
    written = log_entries("containerd://abc", output, "exited with 1", now=NOW).decode()
    entries = [line.split(" ", 3) for line in written.splitlines()]
    assert len(written) < MAX_BYTES and {each[1] for each in entries} == {"stderr"}
    log = ["the app's own", *(each[3] for each in entries)]
    _, escape, _, last, ending = evidence_in(log, "containerd://abc")
    assert (escape, last, ending) == ("\ufffd\\x1b[2J", "\tlast", "[the command exited with 1]")
    assert evidence_in(log, "containerd://another") == []


def replica(name, restarts=None, *, ready="True", kind="ReplicaSet", node="n", **fields):
    annotations = {keys.REPLACE_AFTER: "2"}
    if restarts is not None:
        request = RestartRequest(name, "c://1", NOW, 1, failure="HTTP 503", restarts=restarts)
        annotations[keys.REQUEST_PREFIX + "app"] = request.encode()
    running = {"name": "app", "containerID": "c://1", "state": {"running": {}}}
    status = {"conditions": [condition("Ready", ready)], "containerStatuses": [running]}
    return pod(
        name,
        annotations=annotations,
        spec={"nodeName": node},
        status=status,
        ownerReferences=owner(kind, "web"),
        **fields,
    )


def test_a_pod_is_unmended_when_it_fails_after_its_last_restart():
    assert [bool(unmended(replica("p", n), now=NOW)) for n in (None, 0, 1, 2, 3)] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("count", "state", "restarts"),
    [(5, "waiting", None), (6, "waiting", None), (7, "running", None), (7, "waiting", 2)],
)
def test_a_container_that_no_longer_starts_is_unmended_too(count, state, restarts):
    request = RestartRequest("p", "c://1", NOW, 1, stopping_until=NOW, restart_count=5)
    annotations = {keys.REPLACE_AFTER: "2", keys.REQUEST_PREFIX + "app": request.encode()}
    status = {"name": "app", "containerID": "c://2", "restartCount": count, "state": {state: {}}}
    subject = pod("p", annotations=annotations, status={"containerStatuses": [status]})
    found = unmended(subject, now=NOW)
    assert (found and found.restarts) == restarts


@pytest.mark.parametrize(
    ("state", "seconds"),
    [
        ({"waiting": {"reason": "CreateContainerError"}}, 45),
        ({"waiting": {"reason": "CreateContainerConfigError"}}, 45),
        ({"waiting": {"reason": "ImagePullBackOff"}}, 45),
        ({"waiting": {"reason": "ContainerCreating"}}, 165),
        ({"terminated": {}}, 165),
        ({"running": {}}, 165),  # It does not stop.
    ],
)
def test_a_restart_that_brings_nothing_back_counts_by_its_time(state, seconds):
    request = RestartRequest("p", "c://1", NOW, 1, stopping_until=at(150), restart_count=0)
    annotations = {keys.REPLACE_AFTER: "2", keys.REQUEST_PREFIX + "app": request.encode()}
    status = {"name": "app", "containerID": "c://1", "state": state}
    subject = pod("p", annotations=annotations, status={"containerStatuses": [status]})
    assert not unmended(subject, now=at(seconds - 1)) and unmended(subject, now=at(seconds))


@pytest.mark.parametrize("was_ready", [True, False])
def test_an_ordered_restart_waits_for_the_whole_pod_only_if_that_was_ready(was_ready):
    new = {"containerID": "c://2", "state": {"running": {}}, "started": True}
    statuses = [new | {"name": "app", "ready": True}, new | {"name": "worker"}]
    half = pod("p", status={"containerStatuses": statuses})
    assert is_back(half, "app", order := RestartOrder("p", "c://1", NOW, was_ready)) != was_ready
    assert not is_back(half, "worker", order)
    assert unready_first(half, ["app", "worker"]) == ["worker", "app"]


WEB = pod("web", kind=Workload)


@pytest.mark.parametrize(
    ("others", "replicas", "words"),
    [
        ([replica("a"), replica("b")], 3, ""),
        ([replica("a")], 2, ""),
        ([replica("a"), replica("b", 0)], 3, "most of its siblings"),
        ([replica("a"), replica("b", ready="False")], 3, "most of its siblings"),
        ([replica("a")], 3, "most of its siblings"),  # The last replacement has not come yet.
        ([], 1, "no sibling"),
    ],
)
def test_a_pod_is_replaced_only_while_most_of_its_siblings_are_healthy(others, replicas, words):
    spoilt = replica("p", 2)
    why = why_kept(spoilt, WEB, [spoilt, *others], replicas)
    assert words in why and bool(why) == bool(words)


@pytest.mark.parametrize(("kind", "parent"), [("Job", WEB), ("ReplicaSet", None)])
def test_a_pod_that_nobody_would_make_again_stays(kind, parent):
    assert "make it again" in why_kept(replica("p", 2, kind=kind), parent, [replica("a")], 2)


def test_replacements_that_fail_too_are_replaced_ever_more_slowly():
    def after(last, born, seconds):
        parent = pod("web", kind=Workload, annotations={keys.REPLACED: last.encode()})
        spoilt = replica("new", 2, creationTimestamp=born)
        return next_replacement(spoilt, parent, now=last.at + timedelta(seconds=seconds))

    last, waits = Replaced("web", "old", NOW), []
    for _ in range(9):
        record, due = after(last, last.at, 60)
        waits.append((due - last.at) // timedelta(minutes=1))
        last = Replaced("web", "old", due, record.count)
    assert waits == [5, 10, 20, 40, 80, 160, 320, 360, 360]
    for born, seconds in ((at(-1), 60), (last.at, 86400)):  # An older pod, and a day later.
        record, due = after(last, born, seconds)
        assert (record.count, due) == (1, record.at)


def failing(name, *pods, replicas=3):
    return Failing(OwnerReference("apps/v1", "Deployment", name, name), list(pods), replicas)


def told(events):
    return [(call.args[1].name, call.args[2].reason) for call in events.record.call_args_list]


def test_an_outage_has_one_event_however_its_pods_come_and_go():
    reporter = FailureReporter(events := Mock())
    for count in (1, 2, 3, 5, 2, 3):
        reporter.report("ns", [failing("web", *[replica("p", 0)] * count, replicas=5)])
    assert told(events) == [("web", "SharedOutage")] and list(reporter.namespaces()) == ["ns"]
    assert events.record.call_args.args[2].note.endswith("HTTP 503")
    reporter.report("ns", [])
    assert list(reporter.namespaces()) == []


def test_a_node_is_named_only_for_pods_of_several_workloads_that_fail_nowhere_else():
    reporter = FailureReporter(events := Mock())
    outage = failing("all", replica("x", 1), replica("y", 1))
    reporter.report("one", [failing("a", replica("a", 1)), failing("b", replica("b", 1, node="m"))])
    reporter.report(
        "two",
        [outage, failing("first", replica("f", 0)), failing("lone", replica("l", 1), replicas=1)],
    )
    assert told(events) == [("all", "SharedOutage")]
    reporter.report("three", [failing("c", replica("c", 1))])
    assert told(events)[1:] == [("n", "FailingPodsShareNode")]
    assert events.record.call_args.args[2].note.count("deployment/") == 2
