"""`make guest`: a real node under cgroup v2, in an emulated machine. All else would be too slow there."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from podsteward.kube.client import Client
from podsteward.sandbox.cluster import temporary_sandbox
from podsteward.sandbox.lab import Lab, idle, restarts, template, until
from tests.support.api import DRAINED, PROBED, command, kubectl
from tests.support.commands import leftovers
from tests.support.steward import Steward

CGROUPS = Path("/sys/fs/cgroup")


def machine_wide():
    files = [*CGROUPS.glob("**/cgroup.subtree_control"), Path("/proc/sys/vm/overcommit_memory")]
    return {each: each.read_text() for each in files}


async def roll_and_restart(sandbox):
    await command(sandbox, "check", "--wait")
    async with Client(sandbox.connection()) as client:
        lab = await Lab.open(client, "guest")
        probe = {"exec": {"command": ["sh", "-c", "! ls /hung"]}, "timeoutSeconds": 30}
        app = idle(livenessProbe=probe, resources={"limits": {"memory": "64Mi"}})
        server = idle(command=["sh", "-c", "echo hello >/tmp/index.html; httpd -fp 8080 -h /tmp"])
        await lab.deploy("server", template(server))
        await lab.expose("server")
        await lab.deploy("app", template(app, labels=DRAINED | PROBED))
        (old,) = await lab.ready("app", 1)
        await lab.roll("app")
        (new,) = await lab.ready("app", 1, none_of={old.uid})
        assert "apps.kruise.io/container-probe-context" in new.annotations

        inside = ("exec", "-n", lab.namespace, new.name, "--")
        limit = await kubectl(sandbox, *inside, "cat", "/sys/fs/cgroup/memory.max")
        assert int(limit.stdout) == 64 << 20
        called = await kubectl(sandbox, *inside, "sh", "-c", "wget -qO- $SERVER_SERVICE_HOST:8080")
        assert called.stdout == "hello\n"
        await kubectl(sandbox, *inside, "touch", "/hung")

        async def restarted():
            return [pod for pod in await lab.pods("app") if pod.ready and restarts(pod) == 1]

        await until("the agent to restart it", restarted, 300)


@pytest.mark.timeout(1800)
def test_a_rollout_and_a_liveness_restart_leave_the_machine_as_it_was():
    assert (CGROUPS / "cgroup.controllers").exists(), "this machine has cgroup v1; use `make guest`"
    before = machine_wide()
    with temporary_sandbox(node_count=1, say=print) as sandbox:
        assert sandbox.layout.real, sandbox.layout.simulated_because
        steward = Steward(sandbox)
        steward.run()
        steward.agents()
        asyncio.run(roll_and_restart(sandbox))
        assert [each.parent.name[-5:] for each in CGROUPS.glob("**/kubepods")] == ["node1"]
    assert machine_wide() == before
    assert leftovers(Path(tempfile.gettempdir(), "podsteward-")) == []
