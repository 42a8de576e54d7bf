"""Our own absence, a forged review and a broken object each cost as little as they can."""

import os
import socket

import aiohttp
import pytest
from aiohttp import web

from podsteward.core import traffic
from podsteward.core.hooks import Hook
from podsteward.core.lease import Lease
from podsteward.core.objects import micro_timestamp
from podsteward.core.verdict import Notice
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.liveness.rules.restart import RestartRequest
from podsteward.kube.client import Client
from podsteward.kube.resources import DEPLOYMENTS, LEASES, NODES, PODS, VALIDATING_WEBHOOKS
from podsteward.manager import manifests
from podsteward.runtime import clock
from podsteward.runtime.events import Recorder
from podsteward.runtime.process import running
from podsteward.sandbox import stewards
from podsteward.sandbox.lab import GPU, idle, template, until
from tests.support.api import (
    DRAINED,
    PROBED,
    as_json,
    delete_once,
    edit,
    event,
    fresh,
    hooked,
    kubectl,
    marked,
    metric,
    post_review,
    ready_pod,
    refused,
    scale,
)
from tests.support.proxy import FaultProxy
from tests.support.steward import HOME, free_port, free_the_lease

PROBES = "apps.kruise.io/container-probe-context"
PROBE = {"tcpSocket": {"port": 1}, "failureThreshold": 10_000}
SLOW = {"podsteward.io/drain-seconds": "80"}


async def admitted(lab, pod):
    body, warnings = await lab.client.dry_run(
        PODS.at(lab.namespace), PODS.manifest(pod["metadata"] | {"name": "dry"}, spec=pod["spec"])
    )
    return body, " ".join(warnings)


@pytest.mark.alone
async def test_a_forged_review_has_no_effect_and_the_secret_is_never_shown(steward, sandbox, lab):
    steward.run()
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED, annotations=SLOW))
    whole = await lab.client.get(PODS.at(*pod.key), dict)
    hooks = (await lab.client.get(VALIDATING_WEBHOOKS.at(name="podsteward"), dict))["webhooks"]
    plain, _, secret = hooks[0]["clientConfig"]["url"].partition("/secret-")
    for url in (plain, f"{plain}/secret-{'0' * 32}", f"{plain}/secret-{secret[:-1]}"):
        response = await post_review(url, whole)
        assert not marked(await fresh(lab, pod))
        assert response["allowed"] and "lacks the secret" in response["warnings"][0]
    assert await fresh(lab, pod) == pod
    assert "under way" in await refused(delete_once(lab.client, pod))
    async with aiohttp.request("GET", f"http://{steward.metrics['podsteward']}/metrics") as reply:
        assert secret not in await reply.text() + sandbox.daemons.log("podsteward").read_text()


@pytest.mark.alone
async def test_an_agent_with_no_runtime_counts_as_dead_and_skips_excluded_namespaces(
    steward, sandbox, lab, other_lab, tmp_path_factory
):
    steward.run()
    for each in (lab, other_lab):
        probed = template(idle(livenessProbe=PROBE), labels=PROBED, nodeName="node1")
        assert PROBES in (await ready_pod(each, "p", probed)).annotations
    path = LEASES.at(HOME, "podsteward-agent-node1")

    async def alive():
        lease = await lab.client.find(path, Lease)
        return bool(lease and lease.holder(clock.now()))

    async def dead():
        return not await alive() and "no podsteward agent" in (await admitted(lab, probed))[1]

    steward.agent("node1", excludeNamespaces=[other_lab.namespace])
    await until("the agent's Lease", alive)
    assert await metric(steward.metrics["node1-agent"], "podsteward_probed_containers") == 1
    sandbox.daemons.kill("node1-agent")  # Its Lease would last for 90 s more.

    with socket.socket(socket.AF_UNIX) as unusable:
        unusable.bind(os.fspath(place := tmp_path_factory.mktemp("r") / "s"))
        health = f"127.0.0.1:{free_port()}"
        argv = ("agent", "--node-name=node1", f"--cri-socket={place}", f"--metrics-listen={health}")
        stewards.start_role(sandbox, "node1-agent", *argv, config={}, until="probing")
        try:
            await until("the agent to count as dead", dead, 60)
            async with aiohttp.request("GET", f"http://{health}/readyz") as reply:
                assert reply.status == 503 and "not reachable" in await reply.text()
        finally:
            steward.stop_agents()
    assert not await alive()
    await lab.client.delete(path)


async def test_one_503_does_not_silence_an_event(sandbox, lab):
    pod = await ready_pod(lab, "p", template(idle()))
    async with FaultProxy.before(sandbox) as proxy, Client(proxy.connection()) as client:
        proxy.answer = lambda _: web.Response(status=503) if len(proxy.requests) == 1 else None
        recorder = Recorder(client, "test")
        async with running(recorder.run):
            recorder.record(PODS, pod, Notice("Lasting", "a state"), once=True)
            await event(lab, "Lasting")


@pytest.mark.alone
async def test_the_gate_comes_only_while_a_leader_is_alive(steward, lab):
    opted = template(hooked(), labels=DRAINED)
    sibling = template(hooked(), labels=DRAINED, annotations=SLOW)

    async def gated():
        return "readinessGates" in (await admitted(lab, opted))[0]["spec"]

    async def ungated():
        return not await gated()

    async with steward.webhook_alone(lab.client):
        assert "no podsteward controller is alive" in (await admitted(lab, opted))[1]
        assert not traffic.has_gate(await ready_pod(lab, "early", opted))
        async with steward.controller_behind_proxy():
            assert await gated()
            await lab.deploy("web", sibling, replicas=1)
            await lab.ready("web", 1)
        await until("the released Lease to count", ungated)
        # It would not repeat a 404, and no leader is there to finish the deletion.
        await scale(lab, DEPLOYMENTS, "web", 0)
        assert "under way" in (await event(lab, "FailedDelete"))["note"]


@pytest.mark.alone
async def test_with_no_leader_to_finish_a_drain_a_delete_is_let_through(
    steward, sandbox, lab, history
):
    steward.run_as_usual()
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED, annotations=SLOW))
    steward.stop()
    await free_the_lease(lab.client)
    async with steward.webhook_alone(lab.client):
        done = await kubectl(sandbox, "-n", lab.namespace, "delete", "pod", "p")
    assert "no podsteward controller is alive" in done.stderr
    await history.gone(pod)
    assert not history.ever(marked)


@pytest.mark.alone
async def test_a_webhook_that_is_wired_by_hand_is_trusted_by_its_path(steward, lab):
    steward.run()
    pods = [
        await ready_pod(lab, n, template(hooked(), labels=DRAINED, annotations=SLOW)) for n in "abc"
    ]
    mine = VALIDATING_WEBHOOKS.at(name="by-hand")
    async with (
        steward.webhook_alone(lab.client) as (address, bundle),
        steward.controller_behind_proxy(),
    ):

        def wired(secret):
            target = {"url": f"https://{address}/validate/secret-{secret * 32}", "caBundle": bundle}
            hook = Hook("by-hand", "/validate", "DELETE", writes=True)
            return [manifests.webhook(hook, lambda _: target)]

        async def starts_a_drain(pod, secret):
            url = wired(secret)[0]["clientConfig"]["url"]
            response = await post_review(url, await lab.client.get(PODS.at(*pod.key), dict))
            return not response["allowed"] and marked(await fresh(lab, pod))

        await lab.client.delete(VALIDATING_WEBHOOKS.at(name="podsteward"))
        new = VALIDATING_WEBHOOKS.manifest({"name": "by-hand"}, webhooks=wired("a"))
        await lab.client.create(VALIDATING_WEBHOOKS.at(), new)
        try:
            assert await starts_a_drain(pods[0], "a")
            await lab.client.patch(mine, {"webhooks": wired("b")})
            # The new secret counts at once, and the old one for an API server that lags.
            assert await starts_a_drain(pods[1], "b") and await starts_a_drain(pods[2], "a")
            await refused(delete_once(lab.client, pods[0]))
        finally:
            await lab.client.delete(mine)


def break_writes(proxy, ending):
    """Writes to objects whose names end so fail with 500, with 409, or change nothing."""

    def hit(request, name):
        return request.method == "PATCH" and request.path.endswith(f"/{name}{ending}")

    def answer(request):
        codes = [code for code in (500, 409) if hit(request, f"fails-{code}")]
        return web.Response(status=codes[0]) if codes else None

    proxy.answer = answer
    proxy.rewrite = lambda r: (
        r.rel_url.update_query(dryRun="All") if hit(r, "undone") else r.rel_url
    )


@pytest.mark.alone
async def test_broken_objects_hold_up_no_other_and_are_reported(steward, sandbox, lab, history):
    broken, gpu = ("fails-500", "fails-409", "undone"), f"{GPU}-{lab.namespace[-4:]}"
    room = {"capacity": {gpu: "1"}, "allocatable": {gpu: "1"}}
    await lab.client.patch(NODES.at("", "node1", "status"), {"status": room})
    async with steward.webhook_alone(lab.client), steward.controller_behind_proxy() as proxy:
        break_writes(proxy, "")
        for name in (*broken, "sound"):  # Each needs the one GPU, and the sound one is the last.
            await lab.create(POD_GROUPS, name, spec={"minMember": 1})
            member = template(
                idle(resources={"limits": {gpu: "1"}}),
                labels={"app": name},
                annotations={"scheduling.k8s.io/group-name": name},
            )
            await lab.create(PODS, f"{name}-member", **member)
        await lab.ready("sound", 1)
        await history.catch_up()
        assert len(history.ever(lambda pod: pod.spec.node_name)) == 1

        # The restart budget: one slot, and the broken pods have waited longest.
        beat = {"holderIdentity": "node1", "leaseDurationSeconds": 600}
        await lab.client.create(
            LEASES.at(HOME),
            LEASES.manifest(
                {"name": lab.namespace, "labels": {"podsteward.io/agent": "true"}},
                spec=beat | {"renewTime": micro_timestamp(clock.now())},
            ),
        )
        try:
            owner = {
                "apiVersion": "a.test/v1",
                "kind": "Set",
                "name": "s",
                "uid": "s",
                "controller": True,
            }
            for name in (*broken, "sound"):
                probed = template(idle(livenessProbe=PROBE), labels=PROBED, nodeName="node1")
                probed["metadata"]["ownerReferences"] = [owner]
                probed["metadata"]["labels"] = PROBED | {"app": f"{name}-probed"}
                await lab.create(PODS, name, **probed)
                (pod,) = await lab.ready(f"{name}-probed", 1)
                request = RestartRequest(pod.uid, pod.running_id("main"), clock.now(), 30)
                await edit(
                    lab.client,
                    pod,
                    annotations={"restart-request.podsteward.io/main": request.encode()},
                )
            await history.reaches(
                pod, lambda each: "restart-grant.podsteward.io/main" in each.annotations
            )
        finally:
            await lab.client.delete(LEASES.at(HOME, lab.namespace))

        address = steward.metrics["podsteward-controller"]
        await until(
            "the metric", lambda: metric(address, "podsteward_stuck_keys", controller="gang-status")
        )

        async def check_names_it():
            checks = (await as_json(sandbox, "check", exits=1))["checks"]
            return any(f"gang-status {lab.namespace}/fails-" in each["message"] for each in checks)

        await until("check to name it", check_names_it)
        assert "a key is stuck" in sandbox.daemons.log("podsteward-controller").read_text()
