"""Evidence, replacement, restarts on request and the backstop, on real kubelets."""

import json

import pytest

from podsteward.core import traffic
from podsteward.features.liveness import keys
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import EVENTS, PODS
from podsteward.sandbox.lab import idle, restarts, template, until, web
from tests.support.api import (
    DRAINED,
    PROBED,
    as_user,
    budget,
    command,
    edit,
    event,
    events,
    evict,
    fresh,
    grant,
    hooked,
    kubectl,
    ready_pod,
    refused,
)
from tests.support.serving import under_load
from tests.support.steward import HOME

SECRET = "hunter2"


def spoilable(command, labels=PROBED, **annotations):
    """It fails for as long as its emptyDir holds the file `spoilt`."""
    check = ["sh", "-c", "! ls /data/spoilt"]
    container = idle(
        livenessProbe={"exec": {"command": check}, "periodSeconds": 1, "timeoutSeconds": 10},
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )
    annotations |= {keys.BEFORE_RESTART: json.dumps({"main": command}), keys.REPLACE_AFTER: "2"}
    return template(
        container,
        labels=labels,
        annotations=annotations,
        volumes=[{"name": "data", "emptyDir": {}}],
        terminationGracePeriodSeconds=1,
    )


async def spoil(sandbox, pod):
    await kubectl(sandbox, "exec", "-n", pod.namespace, pod.name, "--", "touch", "/data/spoilt")


def restarted(history, pod, count):
    def reached(each):
        return restarts(each) >= count and each.running_id("main")

    return history.reaches(pod, reached)


@pytest.mark.alone
async def test_a_spoilt_pod_is_replaced_an_outage_keeps_its_pods_and_a_backstop_needs_no_agent(
    steward, sandbox, lab, history
):
    quick = {"slotSeconds": 1, "beforeRestartSeconds": 3, "backstopSeconds": 3600}
    steward.run(liveness=quick)
    steward.agents(liveness=quick)
    telling = ["sh", "-c", "printf 'hun%s\\033[2J\\n' ter2; exit 3"]
    await lab.deploy("web", spoilable(telling, PROBED | DRAINED), replicas=3)
    await lab.deploy("down", spoilable(["sleep", "600"], **{keys.MAX_RESTARTING: "2"}), replicas=2)
    (spoilt, *healthy), down = await lab.ready("web", 3), await lab.ready("down", 2)
    await budget(lab, "web", 0, maxUnavailable=0)
    await edit(lab.client, spoilt, annotations={"podsteward.io/drain-seconds": "1"})
    for pod in (spoilt, *down):
        await spoil(sandbox, pod)

    await restarted(history, spoilt, 1)
    await edit(lab.client, spoilt, annotations={keys.PAUSE: "true"})  # So the evidence stays put.
    explain = ("explain", "-n", lab.namespace, f"pod/{spoilt.name}")
    shown = (await command(sandbox, *explain)).stdout
    assert f"{SECRET}\\x1b[2J" in shown and "exited with 3" in shown
    assert "probe failed: /data/spoilt" in shown
    await grant(lab, f"{lab.namespace}-viewer", ("", "pods", "get list"))
    hidden = (await command(sandbox, *explain, f"--as={lab.namespace}-viewer")).stdout
    assert SECRET not in hidden and "you may not read" in hidden and "probe failed" in hidden
    await edit(lab.client, spoilt, annotations={keys.PAUSE: None})

    await until("the budget's refusal", lambda: refusals(lab, spoilt))
    assert not await events(lab, "Replacing")
    await kubectl(sandbox, "delete", "-n", lab.namespace, "pdb/web")
    assert "restarts did not mend it" in (await event(lab, "Replacing", spoilt.name))["note"]
    after = await lab.ready("web", 3, none_of={spoilt.uid})
    assert {pod.uid for pod in healthy} < {pod.uid for pod in after}
    await history.catch_up()
    assert history.ever(lambda pod: pod.uid == spoilt.uid and pod.terminating and not pod.finished)
    shown = (await command(sandbox, "explain", "-n", lab.namespace, "deploy/web")).stdout
    assert f"Replacement of pod/{spoilt.name}" in shown and "probe failed: /data/spoilt" in shown

    for pod in down:  # Their command hangs.
        assert "siblings" in (await event(lab, "NotReplaced", pod.name))["note"]
    assert {pod.uid for pod in await lab.pods("down") if pod.active} == {pod.uid for pod in down}
    assert [each["regarding"]["name"] for each in await events(lab, "SharedOutage")] == ["down"]
    logs = "".join(each.read_text() for each in sandbox.layout.state.glob("log/*-agent.log"))
    told = json.dumps(await lab.client.list_all(EVENTS.at(lab.namespace), dict))
    assert SECRET not in logs + told

    steward.stop_agents()
    steward.run(liveness={"backstopSeconds": 5, "requireAgent": False})
    hung = await ready_pod(lab, "hung", spoilable(["true"]))
    assert keys.PROBES in hung.annotations
    await spoil(sandbox, hung)
    await restarted(history, hung, 1)


async def test_a_pod_that_no_longer_passes_its_startup_probe_is_replaced(
    steward, agents, sandbox, lab
):
    steward.run_as_usual()
    pod = spoilable(["true"])
    pod["metadata"]["annotations"][keys.REPLACE_AFTER] = "1"
    (container,) = pod["spec"]["containers"]
    container["startupProbe"] = container["livenessProbe"] = container["livenessProbe"] | {
        "timeoutSeconds": 3
    }
    await lab.deploy("web", pod, replicas=2)
    spoilt, healthy = await lab.ready("web", 2)
    await spoil(sandbox, spoilt)
    assert healthy.uid in {each.uid for each in await lab.ready("web", 2, none_of={spoilt.uid})}


@pytest.mark.parametrize(
    "fault",
    ["touch /data/spoilt", "mv /data/a /data/spoilt; touch /data/a"],
    ids=["fails-again", "broken-mount"],
)
async def test_with_the_default_timing_a_spoilt_pod_is_replaced(
    steward, agents, sandbox, lab, history, fault
):
    steward.run_as_usual()
    pod = spoilable(["true"])
    (container,) = pod["spec"]["containers"]
    container["volumeMounts"].append({"name": "data", "mountPath": "/b", "subPath": "a/b"})
    await lab.deploy("web", pod, replicas=2)
    spoilt, healthy = await lab.ready("web", 2)
    await kubectl(sandbox, "exec", "-n", lab.namespace, spoilt.name, "--", "sh", "-c", fault)
    assert healthy.uid in {each.uid for each in await lab.ready("web", 2, none_of={spoilt.uid})}
    await history.catch_up()
    assert bool(history.ever(restarts)) == ("mv" not in fault)
    waits = [each["note"] for each in await events(lab, "RestartDeferred")]
    assert all("replace" in note for note in waits), waits  # It never waits for a slot.


@pytest.mark.alone("agents")
async def test_the_kubelet_keeps_a_probe_until_an_agent_is_known_and_then_a_backstop(
    steward, agents, sandbox, lab, history
):
    steward.run_as_usual()
    sample = PODS.manifest(
        spoilable(["true"])["metadata"] | {"name": "p"}, spec=spoilable(["true"])["spec"]
    )

    async def threshold_is(count):
        admitted, _ = await lab.client.dry_run(PODS.at(lab.namespace), sample)
        return admitted["spec"]["containers"][0]["livenessProbe"]["failureThreshold"] == count

    await until("a backstop of 15 minutes", lambda: threshold_is(901))
    steward.stop_agents()
    await kubectl(sandbox, "delete", "leases", "-n", HOME, "-l", keys.AGENT_LABEL)
    await until("the kubelet to keep the probe", lambda: threshold_is(3))
    hung = await ready_pod(lab, "hung", spoilable(["true"]))
    await spoil(sandbox, hung)
    await restarted(history, hung, 1)


@pytest.mark.parametrize("budgeted", [True, False], ids=["budget", "no-budget"])
async def test_a_restart_on_request_waits_while_a_sibling_is_evicted(
    steward, agents, sandbox, lab, history, budgeted
):
    steward.run_as_usual()
    slow = web(env=[{"name": "START_SECONDS", "value": "8"}])
    await lab.deploy("web", template(hooked(slow), labels=DRAINED), replicas=2)
    evicted, other = await lab.ready("web", 2)
    if budgeted:
        await budget(lab, "web", 1, maxUnavailable=1)
    await history.restart(ready=2)
    await refused(evict(lab.client, evicted))
    await command(sandbox, "restart", "-n", lab.namespace, other.name)
    await history.catch_up()
    assert min(history.counts(lambda pod: pod.ready and pod.active)) == 1
    assert "on request waits" in (await event(lab, "RestartDeferred", other.name))["note"]
    assert restarts(await fresh(lab, other)) == 1


async def refusals(lab, pod):
    return [
        e for e in await events(lab, "NotReplaced", pod.name) if "disruption budget" in e["note"]
    ]


async def test_a_restart_on_request_keeps_the_pods_and_loses_no_request(
    steward, agents, sandbox, lab, history
):
    steward.run_as_usual()
    slow = web(env=[{"name": "START_SECONDS", "value": "2"}])
    await lab.deploy("web", template(slow, labels=DRAINED), replicas=3)
    async with under_load(lab, "web", 3, lag=lambda: 2) as (load, _):
        before = await lab.pods("web")
        await history.restart(ready=3)
        said = (await command(sandbox, "restart", "-n", lab.namespace, "deploy/web")).stdout
    assert (load.lost, load.answered > 50) == (0, True)
    await history.catch_up()
    assert len(history.ever(traffic.withdrawn)) == said.count("restarted, and Ready") == 3
    assert min(history.counts(lambda pod: pod.ready)) == 2
    for old in before:
        new = await fresh(lab, old)
        assert (new.uid, new.status.pod_ip, restarts(new)) == (old.uid, old.status.pod_ip, 1)
        assert [key for key in new.annotations if key.startswith("restart-")] == [
            f"{keys.HISTORY_PREFIX}web"
        ]


async def test_the_right_to_patch_a_pod_neither_restarts_it_nor_runs_a_command(
    steward, agents, sandbox, lab
):
    steward.run_as_usual()
    pod = await ready_pod(lab, "p", template(idle(), labels=PROBED))
    async with as_user(sandbox, lab, "patcher", ("", "pods", "get patch")) as patcher:
        with pytest.raises(Forbidden, match="immutable"):
            note = {"annotations": {keys.BEFORE_RESTART: '{"main": ["id"]}'}}
            await patcher.patch(PODS.at(*pod.key), {"metadata": note})
    restart = ("restart", "-n", lab.namespace, "p")
    denied = await command(sandbox, *restart, f"--as={lab.namespace}-patcher", exits=2)
    assert "the right to delete it" in denied.stderr
    assert 'no container "nope"' in (await command(sandbox, *restart, "-c", "nope", exits=2)).stderr
    await grant(lab, f"{lab.namespace}-owner", ("", "pods", "get patch delete"))
    await command(sandbox, *restart, "-c", "main", f"--as={lab.namespace}-owner")
    assert restarts(await fresh(lab, pod)) == 1
