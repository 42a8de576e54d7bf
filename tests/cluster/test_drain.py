"""The way out, for a single pod."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.kube.errors import Invalid
from podsteward.kube.resources import DEPLOYMENTS, PODS, VALIDATING_WEBHOOKS
from podsteward.manager import manifests
from podsteward.runtime import clock
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import (
    DRAINED,
    PROTECTOR,
    TO_DELETE,
    as_json,
    delete_once,
    drains_and_goes,
    edit,
    event,
    events,
    evict,
    fresh,
    gate,
    hooked,
    marked,
    metric,
    ready_pod,
    refused,
    scale,
)
from tests.support.steward import free_port

MARK = "podsteward.io/drain-mark"


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def serving(lab, name="p", *, protected=False, labels=DRAINED, **annotations):
    tuning = {
        f"podsteward.io/drain-{key.replace('_', '-')}": value for key, value in annotations.items()
    }
    pod = await ready_pod(lab, name, template(hooked(), labels=labels, annotations=tuning))
    if protected:
        await edit(lab.client, pod, finalizers=[PROTECTOR])
    return pod


async def barrier(lab, history):
    """Lets a whole drain go by, so that "nothing happened" has had its chance to."""
    await drains_and_goes(lab, history, await serving(lab, "barrier"))


async def set_gate(lab, pod, status):
    condition = {"type": traffic.GATE, "status": status, "reason": "Maintenance"}
    await lab.client.patch(
        PODS.at(*pod.key, "status"), {"status": {"conditions": [condition]}}, "strategic-merge"
    )


@pytest.mark.parametrize(
    "labels", [DRAINED, {"kusionstack.io/control": "true"}], ids=["ours", "kusionstack"]
)
async def test_gate_then_unready_then_the_minimum_time_then_deletion(lab, history, labels):
    pod = await serving(lab, labels=labels, seconds="5")
    await history.restart(ready=1)
    assert "under way and needs no retry" in await refused(delete_once(lab.client, pod))
    await history.gone(pod)
    steps = (marked, lambda p: gate(p) == "False", lambda p: not p.ready, lambda p: p.terminating)
    times = [history.when(pod, step) for step in steps]
    assert times == sorted(times)
    stamp = history.first(pod, marked).labels[TO_DELETE]
    assert stamp == "true" if labels == DRAINED else len(stamp) == 19
    unready = history.first(pod, lambda each: not each.ready).condition("Ready")
    # That time is cut to seconds.
    assert times[3] >= unready.last_transition_time.timestamp() + 1 + 5
    assert "asked for by admin" in (await event(lab, "Draining"))["note"]


async def test_many_deletes_make_one_mark_and_a_finalizer_holds_the_pod(lab, history):
    pod = await serving(lab, protected=True)
    answers = await asyncio.gather(*(refused(delete_once(lab.client, pod)) for _ in range(8)))
    await barrier(lab, history)
    answers.append(await refused(delete_once(lab.client, pod)))
    assert all(PROTECTOR in answer for answer in answers)
    await history.catch_up()
    versions = [p for _, pods in history.moments for p in pods if p.uid == pod.uid and marked(p)]
    ((stamp, _),) = {(p.labels[TO_DELETE], p.annotations[MARK]) for p in versions}
    assert stamp == "true" and not history.now(pod).terminating
    await edit(lab.client, pod, finalizers=[])
    await history.gone(pod)


async def test_the_callers_grace_period_and_propagation_policy_are_kept(lab, history):
    pod = await serving(lab, seconds="6")
    await edit(lab.client, pod, finalizers=["example.com/keep"])
    options = {"gracePeriodSeconds": 777, "propagationPolicy": "Foreground"}
    await refused(delete_once(lab.client, pod, options))
    await history.reaches(pod, lambda each: each.terminating)
    first = history.first(pod, lambda each: each.terminating)
    assert first.metadata.deletion_timestamp > clock.now() + timedelta(seconds=600)
    assert "foregroundDeletion" in first.metadata.finalizers
    await edit(lab.client, pod, finalizers=[])


async def test_at_the_deadline_it_deletes_anyway_and_names_who_held_it(
    steward, sandbox, lab, history
):
    pod = await serving(lab, protected=True, deadline_seconds="3")
    await refused(delete_once(lab.client, pod))
    warning = await event(lab, "DrainDeadlineExceeded")
    assert warning["type"] == "Warning" and PROTECTOR in warning["note"]
    await history.reaches(pod, lambda each: each.terminating)
    (held,) = (await as_json(sandbox, "status", "-n", lab.namespace))["items"]
    assert (held["state"], held["waitingFor"]) == ("HeldByFinalizer", [f"finalizer {PROTECTOR}"])
    assert await metric(steward.metrics["podsteward"], "podsteward_finalizer_held_pods") >= 1
    await edit(lab.client, pod, finalizers=[])


async def test_a_check_holds_the_pod_until_it_answers_2xx_and_no_redirect_is_followed(
    sandbox, lab, history
):
    port, replies, asked = free_port(), [b"302 Found\r\nLocation: /elsewhere"], []
    pod = await serving(lab, check=f":{port}/may-stop?now")

    async def answer(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1])
        writer.write(b"HTTP/1.1 " + replies[-1] + b"\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def explained():
        found = await as_json(sandbox, "explain", "-n", lab.namespace, "pod/p")
        return found["features"][-1]["waitingFor"] == [
            f"the check :{port}/may-stop?now, which answers 302"
        ]

    async with await asyncio.start_server(answer, pod.status.pod_ip, port):
        await refused(delete_once(lab.client, pod))
        await until("explain to say why", explained)
        await until("some more questions", lambda: len(asked) > 4)
        assert (await fresh(lab, pod)).active
        replies.append(b"204 No Content")
        await history.gone(pod)
    assert set(asked) == {b"/may-stop?now"} and await events(lab, "DrainDeadlineExceeded") == []


async def test_with_no_agent_quiet_falls_back_to_the_time(lab, history):
    pod = template(
        hooked(),
        labels=DRAINED,
        annotations={"podsteward.io/drain-until": "quiet"},
        nodeName="node2",
    )
    pod = await ready_pod(lab, "p", pod)
    await lab.client.delete(PODS.at(*pod.key))
    assert "no agent on node node2" in (await event(lab, "TrafficUnwatched"))["note"]
    assert await events(lab, "DrainDeadlineExceeded") == []


async def test_a_drain_that_a_label_started_is_cancelled_by_removing_that_label(lab, history):
    pod, label = await serving(lab, seconds="60"), "collaset.kusionstack.io/to-delete"
    await edit(lab.client, pod, labels={label: "true"})
    await history.reaches(pod, lambda each: gate(each) == "False" and not each.ready)
    await edit(lab.client, pod, labels={label: None})
    await lab.ready("p", 1)


async def test_removing_the_label_cancels(lab, history):
    pod = await serving(lab, seconds="60")
    await refused(delete_once(lab.client, pod))
    await until("the pod to be unready", lambda: marked(p := history.now(pod)) and not p.ready)
    await edit(lab.client, pod, labels={TO_DELETE: None})
    (back,) = await lab.ready("p", 1)
    assert back.uid == pod.uid and MARK not in back.annotations


async def test_a_hold_delays_a_drain_and_a_withdrawal_ends_by_itself(lab, history):
    pod = await serving(lab, seconds="0")

    def claim(seconds):
        until_ = clock.now() + timedelta(seconds=seconds)
        return until_.timestamp() - 1, json.dumps({"uid": pod.uid, "until": timestamp(until_)})

    await edit(lab.client, pod, annotations={"withdraw.podsteward.io/test": claim(5)[1]})
    await history.reaches(pod, traffic.withdrawn)
    await lab.ready("p", 1)
    ends, hold = claim(5)
    await edit(lab.client, pod, annotations={"hold.podsteward.io/test": hold})
    assert "hold.podsteward.io/test" in await refused(delete_once(lab.client, pod))
    await history.gone(pod)
    assert history.when(pod, lambda each: each.terminating) >= ends


async def test_stay_offline_is_honoured(lab, history):
    pod, label = await serving(lab), "podopslifecycle.kusionstack.io/stay-offline"
    await edit(lab.client, pod, labels={label: "1"})
    await history.reaches(pod, lambda each: gate(each) == "False" and not each.ready)
    await edit(lab.client, pod, labels={label: None})
    await lab.ready("p", 1)


async def test_a_false_that_we_did_not_write_stands(lab, history):
    pod = await serving(lab)
    await set_gate(lab, pod, "False")
    await barrier(lab, history)
    assert (await fresh(lab, pod)).condition(traffic.GATE).reason == "Maintenance"


async def test_a_copied_mark_is_dropped(lab, history):
    original = await serving(lab, seconds="60")
    await refused(delete_once(lab.client, original))
    original = await fresh(lab, original)
    copy = await ready_pod(
        lab, "copy", template(hooked(), labels=original.labels, annotations=original.annotations)
    )
    assert not marked(copy) and MARK not in copy.annotations


@pytest.mark.alone
async def test_a_mark_that_came_past_the_webhook_is_dropped_too(steward, lab):
    steward.stop()
    gated = template(
        hooked(),
        labels=DRAINED | {TO_DELETE: "true", "app": "p"},
        readinessGates=[{"conditionType": traffic.GATE}],
    )
    await lab.create(PODS, "p", **gated)
    steward.run_as_usual()
    assert not marked((await lab.ready("p", 1))[0])
    await event(lab, "CopiedMark")


async def test_bad_timing_is_refused_at_creation_and_reported_on_a_live_pod(lab, history):
    with pytest.raises(Invalid, match=r'podsteward.io/drain-seconds is "5s"'):
        await serving(lab, seconds="5s")
    pod = await serving(lab)
    await edit(lab.client, pod, annotations={"podsteward.io/drain-deadline-seconds": "soon"})
    assert "drain-deadline-seconds" in (await event(lab, "BadDrainAnnotation"))["note"]
    await drains_and_goes(lab, history, pod)


@asynccontextmanager
async def forbidden(lab, operation, dry_run, unless="false"):
    """A policy of somebody else's that refuses `operation` on this namespace's pods."""
    here = {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}}
    constraints = {"resourceRules": [manifests.rule(operation, "pods")], "namespaceSelector": here}
    theirs = manifests.policy(
        name := f"theirs-{lab.namespace}",
        {"matchConstraints": constraints, "validations": [{"expression": unless}]},
    )

    async def in_force():
        try:
            await dry_run()
        except Invalid:
            return True
        return False

    try:
        for kind, body in theirs:
            await lab.client.create(kind.at(), body)
        await until("the policy", in_force)
        yield
    finally:
        for kind, _ in theirs:
            await lab.client.delete(kind.at(name=name))


async def test_if_the_mark_cannot_be_written_the_delete_is_allowed(lab, history):
    pod = await serving(lab)
    async with forbidden(
        lab, "UPDATE", lambda: edit(lab.client, pod, labels={"try": str(len(history.moments))})
    ):
        await lab.client.delete(PODS.at(*pod.key))
    await history.gone(pod)
    assert not history.ever(marked)


async def test_a_pod_whose_owners_may_not_change_is_still_drained(lab, history):
    await lab.deploy("web", template(hooked(), labels=DRAINED), replicas=2)
    pod, _ = await lab.ready("web", 2)
    same = "object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences"
    orphaning = {"metadata": {"ownerReferences": None}}
    dry = {"query": {"dryRun": "All"}, "content_type": "application/merge-patch+json"}
    async with forbidden(
        lab, "UPDATE", lambda: lab.client.call("PATCH", PODS.at(*pod.key), orphaning, **dry), same
    ):
        await scale(lab, DEPLOYMENTS, "web", 1)
        await lab.ready("web", 1)
        await event(lab, "ReleaseRefused")
    assert not history.ever(lambda each: each.terminating and each.ready)


async def test_a_pod_that_may_not_be_deleted_stays_in_service_or_returns_to_it(lab, history):
    pod = await serving(lab)
    path = PODS.at(*pod.key)
    async with forbidden(lab, "DELETE", lambda: lab.client.delete(path, {"dryRun": ["All"]})):
        # Stock lets an eviction pass it too.
        await evict(lab.client, await serving(lab, "evicted"))
        assert not history.ever(marked)
        await edit(lab.client, pod, labels={TO_DELETE: "true"})
        assert "theirs" in (await event(lab, "DeleteRefused"))["note"]
        assert not marked((await lab.ready("p", 1))[0])


@pytest.mark.alone
async def test_where_kusionstack_runs_its_pods_are_left_to_it(lab, history):
    theirs = {"kusionstack.io/control": "true"}
    before = await serving(lab, "before", labels=theirs)
    hook = {
        "name": "validating-pod.apps.kusionstack.io",
        "clientConfig": {"url": "https://127.0.0.1:1"},
    }
    # With no rules, it is never called.
    hook |= {
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    await lab.client.create(
        VALIDATING_WEBHOOKS.at(),
        VALIDATING_WEBHOOKS.manifest({"name": "kuperator"}, webhooks=[hook]),
    )

    async def left_alone():
        pod = PODS.manifest({"name": "new", "labels": theirs}, spec=template(idle())["spec"])
        return (
            "readinessGates"
            not in (await lab.client.create(PODS.at(lab.namespace), pod, {"dryRun": "All"}))["spec"]
        )

    try:
        await until("the operator to be seen", left_alone)
        await edit(lab.client, before, labels={TO_DELETE: "true"})
        await barrier(lab, history)  # Pods with our own label are still drained.
        assert history.now(before).ready and MARK not in history.now(before).annotations
        await lab.client.delete(PODS.at(*before.key))
    finally:
        await lab.client.delete(VALIDATING_WEBHOOKS.at(name="kuperator"))
