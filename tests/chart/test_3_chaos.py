"""Faults while workloads churn. CI plays each fault once; `make chaos` goes on for ten minutes."""

import asyncio
import os
import random
import time
from contextlib import suppress

import pytest

from podsteward.features.liveness.rules.restart import RestartGrant
from podsteward.kube.errors import ApiError, TooManyRequests
from podsteward.kube.resources import DEPLOYMENTS, JOBS
from podsteward.runtime.process import running
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, restarts, template, until, web
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    PROBED,
    delete_once,
    endpoint_becomes,
    marked,
    scale,
)

SECONDS, SEED = int(os.environ.get("CHAOS_SECONDS", 0)), int(os.environ.get("CHAOS_SEED", 1))
PATIENCE = 600


class Faults:
    def __init__(self, release, client, chance):
        self.release, self.client, self.chance = release, client, chance
        self.sandbox, self.takeovers, self.played = release.sandbox, [], 0

    async def play(self):
        ends = time.monotonic() + SECONDS
        faults = [self.leader, self.workers, self.api_server, self.etcd, self.node]
        while not self.played or time.monotonic() < ends:
            for fault in self.chance.sample(faults, len(faults)):
                await fault()
                await until("the API server", self._answers, PATIENCE)
                self.played += 1
                await asyncio.sleep(self.chance.uniform(0, 8 if SECONDS else 1))

    async def _answers(self):
        with suppress(ApiError):
            return await self.client.call("GET", "/readyz")

    async def leader(self):
        async def settled():
            pods, holder = await self.release.pods(self.client, "controller"), await self._holder()
            ready = [pod for pod in pods if pod.ready]
            leading = [pod for pod in ready if holder.startswith(pod.name)]
            return (leading[0], holder) if leading and len(ready) == 2 else None

        async def succeeded():
            return await self._holder() not in ("", holder)

        pod, holder = await until("a leader and a standby", settled, PATIENCE)
        started = time.monotonic()
        await self.release.kill(self.client, pod)
        await until("a new leader", succeeded, PATIENCE)
        self.takeovers.append(round(time.monotonic() - started, 1))

    async def _holder(self):
        return await self.release.leader(self.client)

    async def workers(self):
        for role in ("webhook", "agent", "certs"):
            pods = await self.release.pods(self.client, role)
            for pod in self.chance.sample(pods, min(len(pods), self.chance.randint(1, 3))):
                if pod.status.container_statuses:
                    await self.release.kill(self.client, pod)

    async def api_server(self):
        self.sandbox.daemons.kill("apiserver")
        await asyncio.to_thread(self.sandbox.start_api_server)

    async def etcd(self):
        self.sandbox.daemons.kill("etcd")
        await asyncio.sleep(self.chance.uniform(0, 12 if SECONDS else 2))
        self.sandbox.start_etcd()

    async def node(self):
        """For the long run, long enough at times to be declared NotReady."""
        self.release.link("node2", "down")
        try:
            await asyncio.sleep(self.chance.uniform(3, 70 if SECONDS else 6))
        finally:
            self.release.link("node2", "up")


class Churn:
    """It counts every deletion that it asks for, or may have asked for."""

    def __init__(self, lab, chance, host):
        self.lab, self.chance, self.place = lab, chance, (host, 9099)
        self.replicas, self.asked, self.jobs, self.dependency = 2, 0, 0, None

    async def run(self):
        steps = [self.resize, self.delete, self.gang, self.outage]
        while True:
            for step in self.chance.sample(steps, len(steps)):
                with suppress(ApiError):
                    await step()
                await asyncio.sleep(self.chance.uniform(2, 6))

    async def resize(self):
        wanted = self.chance.choice([n for n in (1, 2, 3) if n != self.replicas])
        self.asked += 3 - wanted  # An earlier write may have landed without our hearing so.
        await scale(self.lab, DEPLOYMENTS, "churned", wanted)
        self.asked -= 3 - max(wanted, self.replicas)
        self.replicas = wanted

    async def delete(self):
        for pod in (await self.lab.pods("churned"))[:1]:
            self.asked += 1
            with suppress(TooManyRequests):
                await delete_once(self.lab.client, pod, {"preconditions": {"uid": pod.uid}})

    async def gang(self):
        self.jobs += 1
        group = {"scheduling.volcano.sh/group-min-member": "2"}
        pod = template(idle(command=["true"]), annotations=group, restartPolicy="OnFailure")
        await self.lab.deploy(
            f"job{self.jobs}", pod, JOBS, parallelism=2, ttlSecondsAfterFinished=0
        )

    async def outage(self):
        """Every probed pod fails at once. It is rare in the long run, for the kubelet's back-off."""
        if self.dependency is None:
            if SECONDS:  # The short run has one outage, from start to end.
                await self.mend()
        elif not SECONDS or self.chance.random() < 0.25:
            self.dependency, _ = None, self.dependency.close()

    async def mend(self):
        self.dependency = self.dependency or await asyncio.start_server(
            lambda _, w: w.close(), *self.place
        )


def slots(pod):
    return len(RestartGrant.read_all(pod, "restart-grant.podsteward.io/"))


@pytest.mark.timeout(SECONDS + 3 * PATIENCE)
async def test_chaos(sandbox, release, lab, history, consul):
    print(f"seed {SEED}")
    faults = Faults(release, lab.client, random.Random(SEED))
    churn = Churn(lab, random.Random(SEED), sandbox.layout.host)
    await churn.mend()
    probe = {"httpGet": {"path": "/live", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5}
    probed = template(
        web("{}:{}".format(*churn.place), livenessProbe=probe),
        labels=DRAINED | PROBED,
        annotations={"podsteward.io/max-restarting": "1"},
    )
    for app in ("steady", "churned"):
        await lab.expose(app)
    await lab.deploy("steady", probed, replicas=3)
    await lab.deploy("churned", meshed(idle(), "churned", labels=DRAINED), replicas=2)
    steady = {pod.uid for pod in await lab.ready("steady", 3)}
    await lab.ready("churned", 2)
    assert all(
        "apps.kruise.io/container-probe-context" in p.annotations for p in await lab.pods("steady")
    )

    await churn.outage()
    async with running(churn.run):
        await faults.play()
    if not SECONDS:
        await until("a restart", lambda: steady & history.ever(restarts), PATIENCE)
    await churn.mend()

    async def nothing_is_stranded():
        pods = [pod for pod in await lab.pods() if not pod.finished]
        well = all(pod.ready and pod.active and not marked(pod) and not slots(pod) for pod in pods)
        jobs = await lab.client.list_all(JOBS.at(lab.namespace), dict)
        churned = await lab.client.get(DEPLOYMENTS.at(lab.namespace, "churned"), dict)
        return pods if well and not jobs and len(pods) == 3 + churned["spec"]["replicas"] else None

    pods = await until("every pod to be Ready, done or gone", nothing_is_stranded, PATIENCE)
    churned = [pod for pod in pods if pod.labels["app"] == "churned"]
    await consul.holds(lab.namespace, *(f"{pod.name}-churned" for pod in churned))
    for pod in pods:
        await endpoint_becomes(lab, pod.labels["app"], pod, IN_SERVICE)
        assert pod.controller.kind == "ReplicaSet"
    await release.healthy()
    churn.dependency.close()

    deleted = len(history.ever(lambda pod: pod.labels["app"] == "churned")) - len(churned)
    restarted = {pod.uid for pod in pods if pod.uid in steady and restarts(pod)}
    most = max(sum(map(slots, seen)) for _, seen in history.moments)
    print(
        f"{faults.played} faults; takeovers in {faults.takeovers} s; {deleted} pods deleted of "
        f"{churn.asked} asked for; {sum(restarts(p) for p in pods if p.uid in steady)} restarts, "
        f"{most} at once; {churn.jobs} gangs"
    )
    assert {pod.uid for pod in pods if pod.labels["app"] == "steady"} == steady
    assert deleted <= churn.asked
    assert most == 1 and restarted <= history.ever(slots)
    assert not SECONDS or max(faults.takeovers) <= 20  # A measurement, so CI is not held to it.
