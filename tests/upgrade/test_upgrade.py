"""`make upgrade`: from each release to this tree, and back to the last, by Helm, on real nodes."""

import asyncio
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from podsteward.core.lease import Lease
from podsteward.core.trust import Webhooks
from podsteward.features.gang.crds import QUEUES
from podsteward.kube.resources import JOBS, LEASES, NODES, PODS, VALIDATING_WEBHOOKS
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.runtime.tally import TALLY_LEASE, tally_on
from podsteward.sandbox.demo.mesh import UPSTREAM_PORT, meshed
from podsteward.sandbox.lab import GPU, idle, restarts, template, until, web
from podsteward.sandbox.load import answers
from tests.support import releases
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    PROBED,
    PROTECTOR,
    delete_once,
    edit,
    endpoint_becomes,
    event,
    evict,
    fresh,
    hooked,
    kubectl,
    marked,
    post_review,
    ready_pod,
    refused,
)
from tests.support.consul import Admin
from tests.support.helm import Release, sandbox_for_the_chart
from tests.support.releases import FIRST, LAST
from tests.support.reviews import Creations, Deletions, failed_open
from tests.support.serving import under_load
from tests.support.steward import HOME

PAUSED = {"podsteward.io/pause-restarts": "true"}
GANG = {"scheduling.volcano.sh/group-min-member": "2"}
PATIENT = {"podsteward.io/drain-deadline-seconds": "900"}
# With no request, a server gets no CPU for seconds on end while the new replicas start beside it.
SERVER = web(resources={"requests": {"cpu": "100m"}})
BUILD = """
import pathlib, sys
from podsteward.sandbox import own_image
own_image.IMAGE = f"localhost/podsteward:{sys.argv[2]}"
own_image.build(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def sandbox():
    with sandbox_for_the_chart() as sandbox:
        yield sandbox


def load_release(sandbox, commit):
    """Give the nodes a release's image, and return the folder of its source."""
    source = releases.check_out(sandbox.layout.state / commit, commit)
    subprocess.run(
        [*releases.python(source), "-c", BUILD, source / "image.tar", commit], check=True
    )
    sandbox.load_image(source / "image.tar")
    return source


def install(release, source):
    release.apply(source / "charts/podsteward", {"image": {"tag": source.name}})
    rollout = ["kubectl", "-n", HOME, "rollout", "status", "deploy,ds"]
    for argv in (rollout, [*releases.python(source), "-m", "podsteward", "check", "--wait"]):
        subprocess.run(argv, env=release.sandbox.environment(), check=True)


async def stored(lab, pod, *prefixes):
    for prefix in prefixes:

        async def is_stored(prefix=prefix):
            return any(key.startswith(prefix) for key in (await fresh(lab, pod)).annotations)

        await until(prefix, is_stored)


class UnderWay:
    """Work of each feature that an old release begins, and this tree must finish."""

    def __init__(self, sandbox, lab):
        self.sandbox, self.lab, self.rollouts, self.calls, self.lost = sandbox, lab, 0, 0, 0

    async def begin(self):
        lab = self.lab
        unhurried = {"podsteward.io/drain-seconds": "4"}
        await lab.deploy("web", template(SERVER, labels=DRAINED, annotations=unhurried), replicas=2)
        await lab.expose("web")
        await lab.deploy("api", meshed(SERVER, "api"))
        await lab.deploy("shop", meshed(SERVER, "shop", f"api:{UPSTREAM_PORT}"))
        worker = template(
            idle(resources={"limits": {GPU: "1"}}), annotations=GANG, restartPolicy="Never"
        )
        await lab.deploy("train", worker, JOBS, parallelism=2, completions=2)
        probe = {"exec": {"command": ["sh", "-c", "! ls /hung"]}, "periodSeconds": 3}
        hangs = idle(livenessProbe=probe | {"timeoutSeconds": 20})
        self.probed = await ready_pod(lab, "probed", template(hangs, labels=PROBED))
        assert "apps.kruise.io/container-probe-context" in self.probed.annotations
        self.paused = await ready_pod(
            lab, "paused", template(hangs, labels=PROBED, annotations=PAUSED)
        )
        await kubectl(self.sandbox, "exec", "-n", lab.namespace, "paused", "--", "touch", "/hung")
        await lab.deploy("runs", template(idle(), annotations=GANG), replicas=2)
        self.runs = await lab.ready("runs", 2)
        held = template(idle(), labels=DRAINED, annotations=PATIENT)
        held["metadata"]["finalizers"] = [PROTECTOR]
        self.draining = await ready_pod(lab, "draining", held)
        await refused(delete_once(lab.client, self.draining))
        (self.api,), (self.shop,) = await lab.ready("api", 1), await lab.ready("shop", 1)
        await until("shop to reach api", self._call)
        await self._assert_the_gang_waits()
        await stored(lab, self.paused, "restart-request.")

    def _call(self):
        return answers(self.shop.status.pod_ip, 8080, f"/via/{UPSTREAM_PORT}")

    async def _assert_the_gang_waits(self):
        assert [bool(pod.spec.scheduling_gates) for pod in await self.lab.pods("train")] == [
            True
        ] * 2

    async def call(self):
        for self.calls in range(1, 5000):
            self.lost += not await self._call()
            await asyncio.sleep(0.2)

    async def roll(self):
        while True:
            old = {pod.uid for pod in await self.lab.pods("web")}
            await self.lab.roll("web")
            await self.lab.ready("web", 2, none_of=old)
            self.rollouts += 1

    async def finish(self, history, consul):
        lab = self.lab
        await self._assert_the_gang_waits()
        await lab.set_gpus("node1", 2)
        await lab.ready("train", 2)
        assert marked(await fresh(lab, self.draining)) and (await fresh(lab, self.draining)).active
        await edit(lab.client, self.draining, finalizers=None)
        await history.gone(self.draining)
        assert not restarts(await fresh(lab, self.probed))
        await kubectl(self.sandbox, "exec", "-n", lab.namespace, "probed", "--", "touch", "/hung")
        await history.reaches(self.probed, restarts)
        assert not restarts(await fresh(lab, self.paused))
        await edit(lab.client, self.paused, annotations=dict.fromkeys(PAUSED))
        await history.reaches(self.paused, restarts)
        assert [pod.uid for pod in await lab.ready("runs", 2)] == [pod.uid for pod in self.runs]
        for pod in await lab.pods("web"):
            await endpoint_becomes(lab, "web", pod, IN_SERVICE)
        await lab.roll("api")
        (api,) = await lab.ready("api", 1, none_of={self.api.uid})
        await consul.holds(lab.namespace, f"{api.name}-api", f"{self.shop.name}-shop")
        await until("the old shop to reach the new api", self._call)


@asynccontextmanager
async def a_replacement(sandbox, lab):
    """A single replica is evicted, and its replacement finds no node yet."""
    await kubectl(sandbox, "label", "node", "node1", "single=true")
    pod = template(idle(), labels=DRAINED, annotations=PATIENT, nodeSelector={"single": "true"})
    await lab.deploy("single", pod)
    (single,) = await lab.ready("single", 1)
    await kubectl(sandbox, "label", "node", "node1", "single-")
    await refused(evict(lab.client, single))
    await stored(lab, single, "podsteward.io/drain-replacement")
    yield
    assert (await fresh(lab, single)).ready
    await kubectl(sandbox, "label", "node", "node2", "single=true")
    await lab.ready("single", 1, none_of={single.uid})


@asynccontextmanager
async def a_busy_pod(sandbox, lab, history):
    """A drain waits for the pod's own check, on which an agent reports."""
    server = idle(command=["busybox", "httpd", "-f", "-p", "8080", "-h", "/tmp"])
    waits = PATIENT | {"podsteward.io/drain-check": ":8080/done"}
    pod = template(server, labels=DRAINED, annotations=waits, terminationGracePeriodSeconds=1)
    pod = await ready_pod(lab, "busy", pod)
    await refused(delete_once(lab.client, pod))
    await stored(lab, pod, "podsteward.io/drain-report")
    yield
    assert (await fresh(lab, pod)).active
    await kubectl(sandbox, "exec", "-n", lab.namespace, "busy", "--", "touch", "/tmp/done")
    await history.gone(pod)


@asynccontextmanager
async def a_slow_restart(sandbox, lab, source):
    """A restart on request has its slot, and the container is slow to stop."""
    script = "trap 'until test -e /tmp/go; do sleep 1; done; exit 0' TERM; sleep 86400 & wait"
    slow = idle(command=["sh", "-c", script])
    pod = template(slow, labels=PROBED | DRAINED, terminationGracePeriodSeconds=600)
    pod = await ready_pod(lab, "slow", pod)
    argv = (*releases.python(source), "-m", "podsteward", "restart", "-n", lab.namespace, "slow")
    order = await asyncio.create_subprocess_exec(*argv, env=sandbox.environment())
    await stored(lab, pod, "restart-order.", "restart-request.", "restart-grant.", "withdraw.")
    await event(lab, "Killing", "slow")
    yield
    assert not restarts(await fresh(lab, pod))
    await kubectl(sandbox, "exec", "-n", lab.namespace, "slow", "--", "touch", "/tmp/go")
    assert await order.wait() == 0
    assert [restarts(each) for each in await lab.ready("slow", 1)] == [1]


@asynccontextmanager
async def a_suspended_job(lab):
    """A gang that no node takes is rolled back, and waits for its next attempt."""
    unchecked = {"name": "unchecked", "annotations": {"podsteward.io/fit": "capability"}}
    await lab.client.create(QUEUES.at(), QUEUES.manifest(unchecked))
    notes = GANG | {"scheduling.volcano.sh/queue-name": "unchecked"}
    pod = template(idle(), annotations=notes, nodeSelector={"later": "true"}, restartPolicy="Never")
    await lab.deploy("later", pod, JOBS, parallelism=2, completions=2, backoffLimit=0)
    await event(lab, "Suspended", "later")
    yield
    await lab.client.patch(NODES.at(name="node1"), {"metadata": {"labels": {"later": "true"}}})
    await lab.ready("later", 2)


@asynccontextmanager
async def the_tally(lab):
    async def read():
        return tally_on(await lab.client.find(LEASES.at(HOME, TALLY_LEASE), Lease))

    before = await until("a tally", read)
    yield
    after = await read()
    assert after.since == before.since and before.namespaces
    for namespace, counts in before.namespaces.items():
        assert all(after.total(action, namespace) >= n for action, n in counts.items())


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("way", [[LAST], [FIRST, LAST]], ids=[LAST, FIRST])
async def test_nothing_is_lost_on_the_way_up_and_a_rollback_works(sandbox, lab, history, way):
    """The way from the first release is by the last, as the changelog says."""
    release = Release(sandbox)
    release.config["gang"] = {"placementSeconds": 15, "backoffSeconds": 80}
    oldest, *between = [await asyncio.to_thread(load_release, sandbox, each) for each in way]
    await asyncio.to_thread(install, release, oldest)
    creations, deletions, work = Creations(lab), Deletions(lab), UnderWay(sandbox, lab)
    await deletions.prepare()
    await work.begin()
    further = AsyncExitStack()  # Closing it checks how each piece of work ends.
    if not between:  # The first release cannot begin these.
        pieces = (
            a_replacement(sandbox, lab),
            a_busy_pod(sandbox, lab, history),
            a_slow_restart(sandbox, lab, oldest),
            a_suspended_job(lab),
            the_tally(lab),
        )
        await asyncio.gather(*map(further.enter_async_context, pieces))
    before, bundles = await failed_open(lab.client), set()
    configurations = Informer(lab.client, VALIDATING_WEBHOOKS, Webhooks)
    configurations.subscribe(lambda _, new: bundles.update(new.bundles))
    async with under_load(lab, "web", 2, lag=lambda: 2) as (load, _):
        async with running(creations.run, deletions.run, work.call, work.roll):
            for source in between:
                await asyncio.to_thread(install, release, source)
            async with running(configurations.run):
                await configurations.synced.wait()
                await asyncio.to_thread(release.apply)
                await release.healthy()
                await asyncio.to_thread(release.apply)  # Nor may the next upgrade take a CA away.
                drains = deletions.drains
                await until("a drain by this tree", lambda: deletions.drains > drains)
        await kubectl(sandbox, "-n", lab.namespace, "rollout", "status", "deploy/web")
        assert not any(map(marked, await lab.ready("web", 2)))
    print(
        f"{creations.count} creations and {deletions.count} deletions, with {deletions.drains} drains; "
        f"{load.lost} of {load.answered + load.lost} requests lost in {work.rollouts} rollouts, "
        f"and {work.lost} of {work.calls} calls through the mesh"
    )
    assert (creations.lost, deletions.lost, await failed_open(lab.client) - before) == ([], [], 0)
    assert bundles and all(bundles)  # An entry with no CA fails open, however briefly.
    assert (load.lost, work.lost) == (0, 0) and load.answered and work.rollouts
    await deletions.finish()
    async with Admin(release.config["mesh"]) as consul:
        await work.finish(history, consul)
    await further.aclose()

    slow = template(hooked(), labels=DRAINED, annotations={"podsteward.io/drain-seconds": "80"})
    pod = await ready_pod(lab, "p", slow)
    for replica in await release.pods(lab.client, "webhook"):
        url = f"https://{replica.status.pod_ip}:8443/validate"
        await post_review(url, await lab.client.get(PODS.at(*pod.key), dict))
    assert not marked(await fresh(lab, pod))

    done = await asyncio.to_thread(release.helm, "rollback", "podsteward", len(way))
    assert done.returncode == 0, done.stderr
    await kubectl(sandbox, "-n", HOME, "rollout", "status", "deploy/podsteward-webhook")

    async def drains():  # Until a leader has written the secret, the caller is told to retry.
        return "under way" in await refused(delete_once(lab.client, pod))

    await until("the last release to drain a pod", drains)
