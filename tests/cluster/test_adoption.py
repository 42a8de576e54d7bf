"""`scan` on a live cluster, and the labels that opt a whole namespace in."""

import asyncio

import pytest

from podsteward.core import traffic
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import NAMESPACES, PODS
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    LEAVING,
    LISTED,
    PROBED,
    TO_DELETE,
    as_json,
    as_user,
    command,
    delete_once,
    edit,
    endpoint_becomes,
    event,
    evict,
    fresh,
    gate,
    grant,
    kubectl,
    marked,
    metric,
    ready_pod,
    refused,
    shell,
)
from tests.support.consul import Admin
from tests.support.planted import FINDINGS, create_all, planted

SECONDS = "podsteward.io/drain-seconds"
PROBE = {"exec": {"command": ["true"]}}


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def label(lab, labels, **annotations):
    """Label the namespace for liveness too, which shows when the API server and the webhook know."""
    metadata = {"labels": labels | PROBED, "annotations": annotations}
    await lab.client.patch(NAMESPACES.at(name=lab.namespace), {"metadata": metadata})
    sample = PODS.manifest({"name": "sample"}, spec={"containers": [idle(livenessProbe=PROBE)]})

    async def in_force():
        admitted, _ = await lab.client.dry_run(PODS.at(lab.namespace), sample)
        return "apps.kruise.io/container-probe-context" in admitted["metadata"].get(
            "annotations", {}
        )

    await until("the label", in_force)


async def feature(sandbox, lab, name):
    found = await as_json(sandbox, "status", "-n", lab.namespace)
    return next(each for each in found["features"] if each["feature"] == name)


async def test_each_stock_remedy_can_be_pasted_and_ends_its_finding(sandbox, lab):
    await create_all(lab, planted(idle))
    findings = (await as_json(sandbox, "scan", "-n", lab.namespace))["findings"]
    assert [(each["risk"], each["name"]) for each in findings] == FINDINGS
    await asyncio.gather(*(shell(sandbox, each["stockRemedy"]) for each in findings))
    left = (await as_json(sandbox, "scan", "-n", lab.namespace))["findings"]
    assert [each["risk"] for each in left] == ["PartialStart"]

    await grant(lab, lab.namespace, ("apps", "deployments", "list"))
    narrow = await command(sandbox, "scan", "-A", "--as", lab.namespace)
    assert "you may not list jobs" in narrow.stderr and "workloads" in narrow.stdout
    assert "is forbidden" in (await command(sandbox, "scan", "--as", "nobody", exits=2)).stderr


async def test_pods_that_already_run_are_drained_by_their_namespaces_timing(
    steward, sandbox, lab, history
):
    await lab.expose("web")
    await lab.deploy("web", template(idle(), annotations=LISTED))
    (pod,) = await lab.ready("web", 1)
    own = await ready_pod(lab, "own", template(idle(), annotations={SECONDS: "0"}))
    out = await ready_pod(lab, "out", template(idle(), labels={"podsteward.io/drain": "false"}))
    await label(lab, DRAINED, **{SECONDS: "4"})
    assert (await feature(sandbox, lab, "drain"))["covered"] == 2
    told = await as_json(sandbox, "explain", "-n", lab.namespace, "own")
    assert told["warnings"] == [] and told["features"][-1]["state"] == "Serving"

    await delete_once(lab.client, out)
    await lab.client.delete(PODS.at(*own.key))
    assert "its replacement" in await refused(evict(lab.client, pod))
    await endpoint_becomes(lab, "web", pod, LEAVING)
    await until("the wait", lambda: gate(history.now(pod)) == "False")
    assert "4 s out of traffic" in await refused(evict(lab.client, pod))
    await lab.evict(pod)
    await history.catch_up()
    assert history.ever(marked) == {own.uid, pod.uid} and not history.ever(traffic.has_gate)

    async def counted():
        return (await feature(sandbox, lab, "drain"))["done"] == {"drains": 2, "replacements": 1}

    await until("the tally", counted)
    assert (
        await metric(
            steward.metrics["podsteward"], "podsteward_drains_total", namespace=lab.namespace
        )
        == 2
    )


async def test_taking_the_label_off_cancels_no_deletion_and_strands_nothing(sandbox, lab, history):
    await lab.expose("web")
    await lab.deploy("web", template(idle(), annotations=LISTED), replicas=3)
    deleted, cancelled, later = await lab.ready("web", 3)
    await label(lab, DRAINED, **{SECONDS: "80"})
    await edit(lab.client, deleted, annotations={SECONDS: "4"})
    for pod in (cancelled, deleted):
        await refused(delete_once(lab.client, pod))
        await endpoint_becomes(lab, "web", pod, LEAVING)
    await kubectl(sandbox, "label", "namespace", lab.namespace, "podsteward.io/drain-")
    await history.gone(deleted)
    assert "80 s out of traffic" in await refused(delete_once(lab.client, cancelled))
    await edit(lab.client, cancelled, labels={TO_DELETE: None})
    await endpoint_becomes(lab, "web", cancelled, IN_SERVICE)
    await delete_once(lab.client, later)
    assert (
        gate(back := await fresh(lab, cancelled)) is None
        and "podsteward.io/drain-mark" not in back.annotations
    )


async def test_consul_hears_of_the_drain_of_a_pod_with_no_gate(sandbox, lab, history):
    pod = await ready_pod(lab, "p", meshed(idle(), f"api-{lab.namespace[-4:]}"))
    await label(lab, DRAINED, **{SECONDS: "80"})
    await history.reaches(pod, lambda each: "hold.podsteward.io/consul" in each.annotations)
    await refused(delete_once(lab.client, pod))
    await until(
        "the hold to go", lambda: "hold.podsteward.io/consul" not in history.now(pod).annotations
    )
    async with Admin(mesh_config(sandbox.layout)) as consul:
        checks = await consul.read(f"health/checks/api-{lab.namespace[-4:]}")
    await history.catch_up()
    assert {each["Status"] for each in checks} == {"critical"} and history.now(pod).ready


async def test_liveness_covers_new_pods_and_status_counts_those_that_wait(sandbox, lab):
    await lab.deploy("web", template(idle(livenessProbe=PROBE)), replicas=2)
    await ready_pod(lab, "no-probe", template(idle()))
    old = await lab.ready("web", 2)
    await label(lab, {})
    (gap,) = (await feature(sandbox, lab, "liveness"))["uncovered"]
    assert (gap["state"], gap["count"]) == ("AwaitsRestart", 2)
    await shell(sandbox, gap["remedy"])
    for pod in await lab.ready("web", 2, none_of={each.uid for each in old}):
        assert "apps.kruise.io/container-probe-context" in pod.annotations
    out = template(idle(livenessProbe=PROBE), labels={"podsteward.io/liveness": "false"})
    assert not (await lab.create(PODS, "out", **out))["metadata"].get("annotations")


async def test_a_pod_that_admission_missed_is_counted_by_status_and_by_check(sandbox, lab):
    await edit(
        lab.client, await ready_pod(lab, "p", template(idle(livenessProbe=PROBE))), labels=PROBED
    )
    text = (await command(sandbox, "status", "-n", lab.namespace)).stdout
    assert (
        text.startswith("FEATURE")
        and "1 pod opted in and is not covered" in text
        and "remedy: " in text
    )
    checks = (await as_json(sandbox, "check", "--wait", "--only", "coverage", exits=1))["checks"]
    assert any("while podsteward was down" in each["message"] and each["remedy"] for each in checks)


async def test_a_near_miss_on_a_namespace_is_told_at_once(sandbox, lab):
    done = await kubectl(sandbox, "label", "namespace", lab.namespace, "podsteward.io/drian=true")
    assert "did you mean podsteward.io/drain?" in done.stderr


async def test_only_a_to_delete_label_that_is_added_with_the_right_to_delete_counts(
    sandbox, lab, history
):
    await edit(
        lab.client, pod := await ready_pod(lab, "p", template(idle())), labels={TO_DELETE: "true"}
    )
    await label(lab, DRAINED)
    await event(lab, "CopiedMark", pod.name)
    async with as_user(sandbox, lab, "patcher", ("", "pods", "patch")) as patcher:
        with pytest.raises(Forbidden, match="right to delete"):
            await edit(patcher, pod, labels={TO_DELETE: "true"})
        for record in ("report", "retry", "replacement"):
            with pytest.raises(Forbidden, match="only podsteward"):
                await edit(patcher, pod, annotations={f"podsteward.io/drain-{record}": "{}"})
    await lab.deploy("web", template(idle(), labels={TO_DELETE: "true"}))
    assert not marked((await lab.ready("web", 1))[0])
    assert not history.ever(lambda each: gate(each) == "False")
    await edit(lab.client, pod, labels={TO_DELETE: "true"})
    await history.gone(pod)
