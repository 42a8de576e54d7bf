"""The budget and the agent's safety, on real kubelets."""

import asyncio
import json
import os
import signal
import socket
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import pairwise

import pytest

from podsteward.core import traffic
from podsteward.features.liveness.rules.restart import RestartGrant
from podsteward.kube.cri import Runtime
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import NAMESPACES, PODS
from podsteward.runtime import clock
from podsteward.sandbox import stewards
from podsteward.sandbox.demo.liveness import Dependency
from podsteward.sandbox.lab import idle, restarts, template, until, web
from tests.support.api import (
    AGENT_ONLY,
    DRAINED,
    GATED,
    PROBED,
    as_json,
    edit,
    event,
    events,
    gate,
    metric,
    ready_pod,
    writes,
)
from tests.support.steward import HOME
from tests.support.witness import Witness, get

ONE_AT_A_TIME = {"podsteward.io/max-restarting": "1"}
PAUSE = "podsteward.io/pause-restarts"
ON_NODE1 = {"nodeSelector": {"kubernetes.io/hostname": "node1"}}


@pytest.fixture(autouse=True)
def running(steward, agents):
    steward.run_as_usual()


@pytest.fixture
async def witness(sandbox):
    async with Witness.listening(sandbox) as witness:
        yield witness


@asynccontextmanager
async def dependency_of(sandbox):
    dependency = Dependency(sandbox.layout.host)
    await dependency.start()
    probe = get("/live") | {"periodSeconds": 1, "timeoutSeconds": 5}
    try:
        yield dependency, web(f"{dependency.host}:{dependency.port}", livenessProbe=probe)
    finally:
        dependency.stop()


def wedged_once(**spec):
    """Its first container is broken for good, and any later one is healthy."""
    script = "test -e /once/ran && touch /tmp/well; touch /once/ran; trap 'exit 0' TERM; sleep 86400 & wait"
    probe = {
        "exec": {"command": ["test", "-e", "/tmp/well"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
        "initialDelaySeconds": 2,
    }
    container = idle(
        command=["sh", "-c", script],
        livenessProbe=probe,
        volumeMounts=[{"name": "once", "mountPath": "/once"}],
    )
    volumes = [{"name": "once", "emptyDir": {}}]
    return template(container, labels=PROBED, annotations=ONE_AT_A_TIME, volumes=volumes, **spec)


def has(kind):
    return lambda pod: any(
        key.startswith(f"restart-{kind}.podsteward.io/") for key in pod.annotations
    )


async def settled(history, total):
    def done():
        return sum(map(restarts, history.pods)) >= total and not any(
            map(has("request"), history.pods)
        )

    await until(f"{total} restarts, and every probe to pass", done, 240)


def assert_one_restart_at_a_time(history):
    """By the kubelet's word: while one pod has a slot, no other has a new container."""
    assert max(history.counts(has("grant"))) == 1
    for (_, before), (_, after) in pairwise(history.moments):
        counts = {pod.uid: restarts(pod) for pod in before}
        for pod in (pod for pod in after if restarts(pod) > counts.get(pod.uid, 0)):
            assert has("grant")(pod)


@pytest.mark.alone("agents")
async def test_a_thirty_second_outage_restarts_one_of_ten(steward, sandbox, lab, history):
    async with dependency_of(sandbox) as (dependency, server):
        await lab.deploy(
            "web", template(server, labels=PROBED, annotations=ONE_AT_A_TIME), replicas=10
        )
        assert len({pod.spec.node_name for pod in await lab.ready("web", 10)}) == 2
        await history.restart(ready=10)
        dependency.stop()
        await asyncio.sleep(30)  # The outage itself.
        assert await metric(steward.metrics["podsteward"], "podsteward_deferred_restarts") == 9
        here = {"namespace": lab.namespace}
        assert await metric(steward.metrics["podsteward"], "podsteward_shared_outages", **here) == 1
        await history.catch_up()
        total = sum(map(restarts, history.pods))
        await dependency.start()
        await settled(history, 1)

        agent = steward.metrics["node1-agent"]
        await until("the spared to be told", lambda: events(lab, "RestartSpared"))
        done = {"namespace": lab.namespace, "name": "podsteward_actions_total"}
        for action in ("restarts", "restarts spared"):
            await until(
                action, partial(metric, steward.metrics["podsteward"], action=action, **done)
            )

        async def passed():
            return await metric(agent, "podsteward_probes_total", result="success")

        async def probes_pass_with_no_write():  # Queued Events, or a heartbeat, spoil a try.
            written, enough = await writes(agent), await passed() + 15

            async def many_more():
                return await passed() >= enough

            await until("more healthy probes", many_more)
            return await writes(agent) == written

        await until("a quiet spell", probes_pass_with_no_write)
    await history.catch_up()
    assert total == sum(map(restarts, history.pods)) and 1 <= total <= 2
    assert min(history.counts(lambda pod: pod.ready)) >= 9
    (outage,) = await events(lab, "SharedOutage")
    assert outage["regarding"]["kind"] == "Deployment" and "statuscode: 503" in outage["note"]


@pytest.mark.alone
async def test_a_long_outage_makes_slow_progress_across_both_replicasets(
    steward, sandbox, lab, history
):
    steward.run(liveness={"slotSeconds": 1})
    steward.agents(liveness={"slotSeconds": 1})
    async with dependency_of(sandbox) as (dependency, server):
        server["startupProbe"]["failureThreshold"] = 6
        pod = template(
            server, labels=PROBED, annotations=ONE_AT_A_TIME, terminationGracePeriodSeconds=1
        )
        rolling = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        await lab.deploy("web", pod, replicas=1, minReadySeconds=500, strategy=rolling)
        await lab.ready("web", 1)
        await lab.roll("web")
        assert len({pod.controller.uid for pod in await lab.ready("web", 2)}) == 2
        dependency.stop()
        await until("each to have had a turn", lambda: all(map(restarts, history.pods)))
    for moment, pods in history.moments:  # A grant that has run out may linger for an instant.
        grants = [RestartGrant.read(pod, "restart-grant.podsteward.io/web") for pod in pods]
        assert sum(grant.expires.timestamp() > moment for grant in grants if grant) <= 1


async def test_the_probes_grace_is_for_the_restart_and_the_pods_for_deletion(lab, history, witness):
    probe = get("/status/500") | {"terminationGracePeriodSeconds": 5}
    spec = {"terminationGracePeriodSeconds": 3600}
    # Its second container must be deleted well before it is condemned too.
    patient = probe | {"failureThreshold": 6}
    await lab.create(
        PODS, "p", **witness.pod(patient, "stubborn", annotations=AGENT_ONLY, spec=spec)
    )
    await witness.sees("p", "probe", life=1)
    await lab.client.delete(PODS.at(lab.namespace, "p"))
    second = await witness.sees("p", "sigterm", life=1)
    await lab.create(PODS, "q", **witness.pod(probe, "stubborn", annotations=AGENT_ONLY, spec=spec))
    await witness.sees("q", "death")  # Time enough for the same to have happened to p.
    assert not second.all("death") and second.all("probe")[-1]["at"] < second.at("sigterm") + 3
    await history.catch_up()
    assert history.pods.get(
        (lab.namespace, "p")
    ).metadata.deletion_timestamp > clock.now() + timedelta(minutes=50)
    for name in "pq":
        await lab.client.delete(PODS.at(lab.namespace, name), {"gracePeriodSeconds": 1})


@pytest.mark.parametrize(
    "scope", ["pod", "namespace", pytest.param("cluster", marks=pytest.mark.alone("agents"))]
)
async def test_a_pause_holds_restarts_until_it_is_lifted(sandbox, lab, history, scope):
    path = {
        "pod": PODS.at(lab.namespace, "p"),
        "namespace": NAMESPACES.at(name=lab.namespace),
        "cluster": NAMESPACES.at(name=HOME),
    }[scope]
    pod = wedged_once()
    if scope == "pod":
        pod["metadata"]["annotations"] = ONE_AT_A_TIME | {PAUSE: "true"}
    else:
        await lab.client.patch(path, {"metadata": {"annotations": {PAUSE: "true"}}})
    try:
        await lab.create(PODS, "p", **pod)
        assert scope in (await event(lab, "RestartDeferred"))["note"]
        (shown,) = (await as_json(sandbox, "status", "-n", lab.namespace))["items"]
        assert (shown["object"], shown["state"]) == ("pod/p", "Deferred")
        assert not history.ever(has("grant"))
    finally:
        await lab.client.patch(path, {"metadata": {"annotations": {PAUSE: None}}})
    await settled(history, 1)


async def test_a_gated_pod_leaves_traffic_before_its_restart_and_then_returns(
    lab, history, witness
):
    await lab.create(
        PODS,
        "p",
        **witness.pod(
            get("/status/500") | {"failureThreshold": 5}, labels=PROBED | DRAINED, spec=GATED
        ),
    )
    life = await witness.sees("p", "sigterm")
    await history.catch_up()
    (pod,) = history.pods
    left = history.first(pod, lambda each: gate(each) == "False" and not each.ready)
    unready = left.condition("Ready")
    assert life.at("sigterm") - unready.last_transition_time.timestamp() >= 5
    assert history.ever(traffic.withdrawn)
    await history.reaches(pod, lambda each: restarts(each) == 1 and each.ready)


@pytest.mark.alone
async def test_a_balancer_that_never_lets_go_delays_a_restart_only_until_the_deadline(
    steward, lab, history
):
    steward.run(drain={"restartDeadlineSeconds": 3})
    pod = wedged_once(**GATED)
    pod["metadata"] |= {
        "labels": PROBED | DRAINED,
        "finalizers": ["prot.podopslifecycle.kusionstack.io/stuck"],
    }
    await lab.create(PODS, "p", **pod)
    await settled(history, 1)
    await edit(
        lab.client,
        (await until("service", lambda: [p for p in history.pods if p.ready]))[0],
        finalizers=[],
    )
    assert history.ever(lambda each: gate(each) == "False") and not history.ever(traffic.withdrawn)


@pytest.mark.alone
async def test_with_no_leader_an_agent_restarts_alone_one_at_a_time(steward, lab, history):
    steward.agents(liveness={"aloneAfterSeconds": 4})
    async with steward.webhook_alone(lab.client):
        await lab.deploy("w", wedged_once(**ON_NODE1), replicas=2)
        await settled(history, 2)
        sleeper = await ready_pod(lab, "unguarded", template(idle(), **ON_NODE1))
    # The guard has left with the installation, and the agent still runs no probe added later.
    late = json.dumps([{"name": "main", "livenessProbe": {"exec": {"command": ["false"]}}}])

    async def annotated():
        with suppress(Forbidden):
            await edit(
                lab.client, sleeper, annotations={"apps.kruise.io/container-probe-context": late}
            )
            return True

    await until("the guard to go", annotated)
    assert "ignored" in (await event(lab, "BadProbeAnnotation"))["note"]
    assert not await events(lab, "Unhealthy", "unguarded")
    await history.catch_up()
    stopping = history.counts(
        lambda pod: any("stoppingUntil" in text for text in pod.annotations.values())
    )
    assert max(stopping) == 1 and not history.ever(has("grant"))
    assert len(await events(lab, "RestartingAlone")) == 2


@pytest.mark.alone("agents")
async def test_under_a_live_leader_an_agent_waits_however_long(steward, sandbox, lab, history):
    steward.agents(liveness={"aloneAfterSeconds": 6})
    async with dependency_of(sandbox) as (dependency, server):
        await lab.deploy(
            "web", template(server, labels=PROBED, annotations=ONE_AT_A_TIME), replicas=2
        )
        await lab.ready("web", 2)
        agents = [steward.metrics[f"{node}-agent"] for node in sandbox.layout.node_names]

        async def failures():
            return sum(
                [await metric(a, "podsteward_probes_total", result="failure") for a in agents]
            )

        enough = await failures() + 2 * 18  # Two pods, each probed every second.
        dependency.stop()

        async def waited_twice_as_long():
            return await failures() >= enough

        await until("many failed probes", waited_twice_as_long)
    await history.catch_up()
    assert sum(map(restarts, history.pods)) == 1 and not await events(lab, "RestartingAlone")


@pytest.mark.alone
async def test_killing_the_leader_after_every_write_keeps_the_budget_and_loses_no_restart(
    steward, lab, history
):
    def here(method, path, body):
        return f"/{lab.namespace}/pods" in path

    async with (
        steward.webhook_alone(lab.client),
        steward.crashing(
            lab.client, "podsteward-leader", "controller", after=here, config={}
        ) as deaths,
    ):
        await lab.deploy("w", wedged_once(), replicas=3)
        await settled(history, 3)
    assert len(deaths) == 3
    assert_one_restart_at_a_time(history)
    assert [restarts(pod) for pod in history.pods] == [1, 1, 1]


@pytest.mark.alone("agents")
async def test_killing_the_agent_at_each_step_keeps_the_budget_and_loses_no_restart(
    steward, sandbox, lab, history
):
    steps = set()

    def first_of_its_kind(method, path, body):
        step = next(
            (
                word
                for word in ("stoppingUntil", '"Killing"', "containerId", 'main":null')
                if word in body
            ),
            None,
        )
        pod = json.loads(body).get("regarding", {}).get("name") or path.rpartition("/")[2]
        new = step and lab.namespace in path and (pod, step) not in steps
        steps.add((pod, step))
        return new

    pod = wedged_once(**ON_NODE1)
    stubborn = pod["spec"]["containers"][0]
    # So a stop is cut off too.
    stubborn["command"][2] = stubborn["command"][2].replace("'exit 0'", "''")
    pod["spec"]["terminationGracePeriodSeconds"] = 3
    steward.stop("node1-agent")
    agent = (
        "agent",
        "--node-name",
        "node1",
        "--cri-socket",
        str(sandbox.layout.cri_socket("node1")),
    )
    async with steward.crashing(
        lab.client, "crashing-agent", *agent, after=first_of_its_kind, config={}
    ) as deaths:
        await lab.deploy("w", pod, replicas=2)
        await settled(history, 2)
    assert len(deaths) == 8
    assert_one_restart_at_a_time(history)
    assert [restarts(pod) for pod in history.pods] == [1, 1]


async def test_a_bad_annotation_affects_only_its_own_pod(lab, history):
    elsewhere = [{"name": "main", "livenessProbe": {"tcpSocket": {"port": 1, "host": "127.0.0.1"}}}]
    for name, text in (("garbled", "[{"), ("elsewhere", json.dumps(elsewhere))):
        await lab.create(
            PODS,
            name,
            **template(
                idle(), annotations={"apps.kruise.io/livenessprobe-context": text}, **ON_NODE1
            ),
        )
    await lab.create(PODS, "good", **wedged_once(**ON_NODE1))
    assert "not readable" in (await event(lab, "BadProbeAnnotation", "garbled"))["note"]
    assert "sets host" in (await event(lab, "BadProbeAnnotation", "elsewhere"))["note"]
    await settled(history, 1)
    assert {pod.name for pod in history.pods if restarts(pod)} == {"good"}


@pytest.mark.alone("agents")
async def test_a_stalled_agent_blames_itself(steward, sandbox, lab, witness):
    probe = get("/slow") | {"timeoutSeconds": 2, "failureThreshold": 100}
    await lab.create(PODS, "p", **witness.pod(probe, annotations=AGENT_ONLY, spec=ON_NODE1))
    agent = sandbox.daemons.pid("node1-agent")
    for attempt in (1, 2, 3):  # Errors are retried twice within the tick.
        await witness.sees("p", "probe", times=attempt)
        os.kill(agent, signal.SIGSTOP)
        await asyncio.sleep(2.5)  # The stall itself.
        os.kill(agent, signal.SIGCONT)

    async def said():
        return [
            each["note"] for each in await events(lab, "Unhealthy") if "Liveness" in each["note"]
        ]

    assert any("the agent itself was stalled" in note for note in await until("an Event", said))


@pytest.mark.alone("agents")
async def test_a_runtime_that_is_down_is_an_error_and_never_a_failure(
    steward, sandbox, lab, history, tmp_path
):
    real, link = sandbox.layout.cri_socket("node1"), tmp_path / "cri.sock"
    found = await Runtime.find([tmp_path / "absent.sock", real])
    assert found.socket == real and (await found.version()).startswith("containerd")
    found.close()

    steward.stop("node1-agent")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(link))
    flags = ("agent", "--node-name", "node1", "--cri-socket", str(link))
    stewards.start_role(sandbox, "blind-agent", *flags, config={}, until="probing")
    try:
        await lab.create(PODS, "p", **wedged_once(**ON_NODE1))
        assert "not reachable" in (await event(lab, "ProbeErroring"))["note"]
        assert not history.ever(has("request"))
        link.unlink()
        link.symlink_to(real)
        await settled(history, 1)
    finally:
        sandbox.daemons.kill("blind-agent")


@pytest.mark.alone("agents")
async def test_a_node_whose_agent_dies_is_reported(steward, sandbox, lab):
    steward.agent("node1", liveness={"heartbeatSeconds": 2})
    await ready_pod(
        lab,
        "p",
        template(idle(livenessProbe={"exec": {"command": ["true"]}}), labels=PROBED, **ON_NODE1),
    )
    assert not await events(lab, "NoLivenessAgent")
    sandbox.daemons.kill("node1-agent")
    await event(lab, "NoLivenessAgent", "p")
    assert await metric(steward.metrics["podsteward"], "podsteward_unprobed_pods") >= 1


@pytest.mark.alone("agents")
async def test_an_agent_on_another_nodes_runtime_says_so(steward, sandbox, lab):
    steward.stop("node1-agent")
    flags = (
        "agent",
        "--node-name",
        "node1",
        "--cri-socket",
        str(sandbox.layout.cri_socket("node2")),
    )
    stewards.start_role(sandbox, "astray-agent", *flags, config={}, until="probing")
    try:
        await lab.create(PODS, "p", **wedged_once(**ON_NODE1))
        assert "does not run this container" in (await event(lab, "ProbeErroring"))["note"]
    finally:
        sandbox.daemons.kill("astray-agent")


@pytest.mark.alone
async def test_with_the_api_server_down_a_wedged_container_is_still_restarted(
    steward, sandbox, lab, other_lab, witness
):
    steward.agents(liveness={"aloneAfterSeconds": 3})
    probe = get("/status/500") | {"failureThreshold": 6}
    await lab.client.patch(
        NAMESPACES.at(name=other_lab.namespace), {"metadata": {"annotations": {PAUSE: "true"}}}
    )
    elsewhere = {"nodeSelector": {"kubernetes.io/hostname": "node2"}}
    await other_lab.create(
        PODS, "paused", **witness.pod(probe, annotations=AGENT_ONLY, spec=elsewhere)
    )
    await witness.sees("paused", "probe")
    await lab.create(PODS, "p", **witness.pod(probe, annotations=AGENT_ONLY, spec=ON_NODE1))
    await witness.sees("p", "probe")
    sandbox.daemons.kill("apiserver")
    try:
        paused = await witness.sees("paused", "probe")
        enough = len(paused.all("probe")) + 12  # To be condemned, and to run out of patience.
        await witness.sees("p", "start", life=1)
        assert not (await witness.sees("paused", "probe", times=enough)).all("sigterm")
    finally:
        await asyncio.to_thread(sandbox.start_api_server)
    agent = steward.metrics["node1-agent"]
    assert await metric(agent, "podsteward_restarts_total", authority="alone") == 1
    await witness.sees("p", "probe", life=1)
