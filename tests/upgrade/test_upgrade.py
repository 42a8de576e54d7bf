"""`make upgrade`: from each release to this tree and back, by Helm, on real nodes."""

import asyncio
import subprocess

import pytest

from podsteward.core.trust import Webhooks
from podsteward.kube.resources import JOBS, PODS, VALIDATING_WEBHOOKS
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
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


class UnderWay:
    """Work of each feature that an old release begins, and this tree must finish."""

    def __init__(self, sandbox, lab):
        self.sandbox, self.lab, self.rollouts, self.calls, self.lost = sandbox, lab, 0, 0, 0
        self.single = None

    async def begin(self):
        lab, patient = self.lab, {"podsteward.io/drain-deadline-seconds": "900"}
        unhurried = {"podsteward.io/drain-seconds": "4"}
        await lab.deploy("web", template(SERVER, labels=DRAINED, annotations=unhurried), replicas=2)
        await lab.expose("web")
        await lab.deploy("api", meshed(SERVER, "api"))
        await lab.deploy("shop", meshed(SERVER, "shop", f"api:{UPSTREAM_PORT}"))
        gang = {"scheduling.volcano.sh/group-min-member": "2"}
        worker = template(
            idle(resources={"limits": {GPU: "1"}}), annotations=gang, restartPolicy="Never"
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
        await lab.deploy("runs", template(idle(), annotations=gang), replicas=2)
        self.runs = await lab.ready("runs", 2)
        held = template(idle(), labels=DRAINED, annotations=patient)
        held["metadata"]["finalizers"] = [PROTECTOR]
        self.draining = await ready_pod(lab, "draining", held)
        await refused(delete_once(lab.client, self.draining))
        (self.api,), (self.shop,) = await lab.ready("api", 1), await lab.ready("shop", 1)
        await until("shop to reach api", self._call)
        await self._assert_the_gang_waits()
        await self._record(self.paused, "restart-request.podsteward.io/main")

    async def replace_first(self):
        """Evict a single replica whose replacement finds no node yet. The first release cannot."""
        await kubectl(self.sandbox, "label", "node", "node1", "single=true")
        patient = {"podsteward.io/drain-deadline-seconds": "900"}
        pod = template(idle(), labels=DRAINED, annotations=patient, nodeSelector={"single": "true"})
        await self.lab.deploy("single", pod)
        (self.single,) = await self.lab.ready("single", 1)
        await kubectl(self.sandbox, "label", "node", "node1", "single-")
        await refused(evict(self.lab.client, self.single))
        await self._record(self.single, "podsteward.io/drain-replacement")

    async def _record(self, pod, key):
        async def is_stored():
            return key in (await fresh(self.lab, pod)).annotations

        await until(key, is_stored)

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
        if self.single:
            assert (await fresh(lab, self.single)).ready
            await kubectl(self.sandbox, "label", "node", "node2", "single=true")
            await lab.ready("single", 1, none_of={self.single.uid})
        for pod in await lab.pods("web"):
            await endpoint_becomes(lab, "web", pod, IN_SERVICE)
        await lab.roll("api")
        (api,) = await lab.ready("api", 1, none_of={self.api.uid})
        await consul.holds(lab.namespace, f"{api.name}-api", f"{self.shop.name}-shop")
        await until("the old shop to reach the new api", self._call)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("way", [[LAST], [FIRST, LAST]], ids=[LAST, FIRST])
async def test_nothing_is_lost_on_the_way_up_and_a_rollback_works(sandbox, lab, history, way):
    """The way from the first release is by the last, as the changelog says."""
    release = Release(sandbox)
    oldest, *between = [await asyncio.to_thread(load_release, sandbox, each) for each in way]
    await asyncio.to_thread(install, release, oldest)
    creations, deletions, work = Creations(lab), Deletions(lab), UnderWay(sandbox, lab)
    await deletions.prepare()
    await work.begin()
    if not between:
        await work.replace_first()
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
        await kubectl(sandbox, "-n", lab.namespace, "rollout", "status", "deploy/web")
        assert not any(map(marked, await lab.ready("web", 2)))
    print(
        f"{creations.count} creations and {deletions.count} deletions were reviewed; "
        f"{load.lost} of {load.answered + load.lost} requests lost in {work.rollouts} rollouts, "
        f"and {work.lost} of {work.calls} calls through the mesh"
    )
    assert (creations.lost, deletions.lost, await failed_open(lab.client) - before) == ([], [], 0)
    assert bundles and all(bundles)  # An entry with no CA fails open, however briefly.
    assert (load.lost, work.lost) == (0, 0) and load.answered and work.rollouts
    await deletions.finish()
    async with Admin(release.config["mesh"]) as consul:
        await work.finish(history, consul)

    slow = template(hooked(), labels=DRAINED, annotations={"podsteward.io/drain-seconds": "80"})
    pod = await ready_pod(lab, "p", slow)
    for replica in await release.pods(lab.client, "webhook"):
        url = f"https://{replica.status.pod_ip}:8443/validate"
        await post_review(url, await lab.client.get(PODS.at(*pod.key), dict))
    assert not marked(await fresh(lab, pod))

    done = await asyncio.to_thread(release.helm, "rollback", "podsteward")
    assert done.returncode == 0, done.stderr
    await kubectl(sandbox, "-n", HOME, "rollout", "status", "deploy/podsteward-webhook")

    async def drains():  # Until a leader has written the secret, the caller is told to retry.
        return "under way" in await refused(delete_once(lab.client, pod))

    await until("the last release to drain a pod", drains)
