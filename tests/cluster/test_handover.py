"""What the first release left half-way is seen out by today's code."""

import json

import pytest

from podsteward.features.gang.crds import POD_GROUPS
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.liveness import Dependency
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import GPU, idle, restarts, template, until, web
from tests.support import releases
from tests.support.api import (
    DRAINED,
    PROBED,
    PROTECTOR,
    delete_once,
    edit,
    event,
    gate,
    ready_pod,
    refused,
)
from tests.support.consul import Admin

pytestmark = pytest.mark.alone

PAUSE = "podsteward.io/pause-restarts"


async def start_the_first_release(sandbox, folder, config):
    (file := folder / "config.json").write_text(json.dumps(config))
    program = (*releases.python(releases.check_out(folder)), "-m", "podsteward")
    socket = sandbox.layout.cri_socket("node1")
    for name, argv, ready in (
        ("podsteward-first", ["run"], "podsteward ready"),
        ("first-agent", ["agent", "--node-name=node1", f"--cri-socket={socket}"], "probing"),
    ):
        sandbox.spawn(name, [*program, *argv, f"--config={file}"])
        log = sandbox.daemons.log(name)
        await until(name, lambda log=log, ready=ready: ready in log.read_text())
    assert "podsteward.app.node" in log.read_text()  # Only that release has this module.


async def test_pods_groups_and_drains_are_seen_out(sandbox, steward, lab, history, tmp_path):
    config = {"mesh": mesh_config(sandbox.layout), "drain": {"seconds": 1}}
    steward.stop()
    steward.stop_agents()
    await (dependency := Dependency(sandbox.layout.host)).start()
    async with Admin(config["mesh"]) as consul:
        try:
            await start_the_first_release(sandbox, tmp_path, config)

            # A mesh pod that is out of traffic, and waits for its balancer.
            leaving = await ready_pod(lab, "leaving", meshed(idle(), "api", labels=DRAINED))
            staying = await ready_pod(lab, "staying", meshed(idle(), "api", labels=DRAINED))
            await consul.holds(lab.namespace, "leaving-api", "staying-api")
            await edit(lab.client, leaving, finalizers=[PROTECTOR])
            await refused(delete_once(lab.client, leaving))
            await history.reaches(leaving, lambda pod: gate(pod) == "False" and not pod.ready)

            # A gang that runs, and one that waits for its GPUs.
            await lab.set_gpus("node1", 2)
            for name in ("running", "waiting"):
                await lab.create(POD_GROUPS, name, spec={"minMember": 2})
                group = {"scheduling.k8s.io/group-name": name}
                worker = template(idle(resources={"limits": {GPU: "1"}}), annotations=group)
                await lab.deploy(name, worker, replicas=2)
                running = await lab.ready("running", 2)

            # A failed container whose restart is deferred.
            probe = {"httpGet": {"path": "/live", "port": 8080}, "periodSeconds": 1}
            server = web(f"{dependency.host}:{dependency.port}", livenessProbe=probe)
            probed = template(server, labels=PROBED, annotations={PAUSE: "true"}, nodeName="node1")
            failing = await ready_pod(lab, "failing", probed)
            dependency.stop()
            await event(lab, "RestartDeferred")
        finally:
            steward.stop("first-agent")
            steward.stop("podsteward-first")

        steward.run(**config)
        steward.agent("node1")
        await edit(lab.client, leaving, finalizers=None)
        await history.gone(leaving)
        await consul.holds(lab.namespace, "staying-api")
        await edit(lab.client, failing, annotations={PAUSE: None})
        await history.reaches(failing, restarts)
        assert [bool(pod.spec.scheduling_gates) for pod in await lab.pods("waiting")] == [True] * 2
        assert {pod.uid for pod in await lab.ready("running", 2)} == {pod.uid for pod in running}
        await lab.set_gpus("node1", 4)
        await lab.ready("waiting", 2)

        # A pod that the first release admitted is drained by this one.
        await refused(delete_once(lab.client, staying))
        await history.gone(staying)
        await consul.holds(lab.namespace)
    steward.stop_agents()
    assert not history.ever(lambda pod: pod.terminating and pod.ready)
