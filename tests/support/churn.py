"""The workloads of the chaos test, and what their users keep doing to them."""

import asyncio
from collections import Counter
from contextlib import suppress

from podsteward.features.drain.keys import REPLACES
from podsteward.features.drain.rules.traffic.endpoints import EndpointSlice
from podsteward.kube.errors import ApiError
from podsteward.kube.resources import (
    DEPLOYMENTS,
    ENDPOINT_SLICES,
    JOBS,
    NAMESPACES,
    PRIORITY_CLASSES,
)
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import GPU, idle, template, web
from tests.support.api import DRAINED, PROBED, delete_once, evict, hooked, kubectl, scale

# By app. Only the label on the namespace covers `plain`, and `single` is replaced first.
REPLICAS = {"steady": 3, "churned": 2, "plain": 2, "single": 1, "spoilable": 3}
# A Job is suspended at once, and a Deployment loses pod after pod.
VICTIMS = {"low": 2, "lower": 2}
GANG = {"scheduling.volcano.sh/group-min-member": "2"}
ONE_GPU = {"limits": {GPU: "1"}}


class Churn:
    """It counts, by app, every deletion that it asks for, or may have asked for."""

    def __init__(self, sandbox, lab, chance, *, long):
        self.sandbox, self.lab, self.chance, self.long = sandbox, lab, chance, long
        self.place, self.dependency = (sandbox.layout.host, 9099), None
        self.replicas, self.asked, self.jobs, self.labelled = 2, Counter(), 0, False
        self.unspoilt, self.spoilt, self._touched = [], set(), set()
        self.spare, self._most = Counter(), dict(REPLICAS)

    def count_spare_pods(self, pods):
        """Count those that a ReplicaSet makes beyond its size, and so deletes again by itself.

        It does that on stock Kubernetes too, when the API server dies before it has answered a create.
        """
        seen = set()

        def observe(_, new):
            if new is None or new.uid in seen:
                return
            # A relist can bring two at once, of which only one is spare.
            others = (p for p in pods if p.active and (p.uid in seen or not new.active))
            siblings, app = sum(p.controller == new.controller for p in others), new.labels["app"]
            if app in self._most and siblings >= self._most[app]:
                self.spare[app] += REPLACES not in new.annotations
            seen.add(new.uid)

        pods.subscribe(observe)

    async def prepare(self):
        lab = self.lab
        await self.mend()
        await self.relabel()
        live = {"httpGet": {"path": "/live", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5}
        file = {"exec": {"command": ["sh", "-c", "! ls /data/spoilt"]}, "timeoutSeconds": 20}
        templates = {
            "steady": template(
                web("{}:{}".format(*self.place), livenessProbe=live),
                labels=DRAINED | PROBED,
                annotations={"podsteward.io/max-restarting": "1"},
            ),
            "churned": meshed(idle(), "churned", labels=DRAINED),
            "plain": template(hooked()),
            "single": template(idle(), labels=DRAINED),
            "spoilable": template(
                idle(
                    livenessProbe=file | {"periodSeconds": 4, "failureThreshold": 1},
                    volumeMounts=[{"name": "data", "mountPath": "/data"}],
                ),
                labels=PROBED,
                annotations={"podsteward.io/replace-after-restarts": "1"},
                volumes=[{"name": "data", "emptyDir": {}}],
            ),
        }
        for app, pod in templates.items():
            await lab.expose(app)
            await lab.deploy(app, pod, replicas=REPLICAS[app])
        # An urgent gang takes 4 of the 5 GPUs, so one pod of its two victims could have stayed.
        await asyncio.gather(lab.set_gpus("node1", 3), lab.set_gpus("node2", 2))
        urgent = PRIORITY_CLASSES.manifest({"name": "urgent"}, value=100)
        await lab.client.create(PRIORITY_CLASSES.at(), urgent)
        low = template(idle(resources=ONE_GPU), annotations=GANG, restartPolicy="Never")
        await lab.deploy("low", low, JOBS, parallelism=2, completions=2, backoffLimit=100)
        await lab.deploy("lower", template(idle(resources=ONE_GPU), annotations=GANG), replicas=2)
        pods = {app: await lab.ready(app, count) for app, count in (REPLICAS | VICTIMS).items()}
        self.unspoilt = list(pods["spoilable"])
        return pods

    async def run(self):
        steps = [self.resize, self.delete, self.evict, self.gang, self.preempt]
        steps += [self.outage, self.spoil, self.relabel]
        while True:
            for step in self.chance.sample(steps, len(steps)):
                with suppress(ApiError):
                    await step()
                await asyncio.sleep(self.chance.uniform(1, 5))

    async def resize(self):
        wanted = self.chance.choice([n for n in (1, 2, 3) if n != self.replicas])
        self.asked["churned"] += 3 - wanted  # An earlier write may have landed unheard.
        self._most["churned"] = max(self._most["churned"], wanted)
        await scale(self.lab, DEPLOYMENTS, "churned", wanted)
        self.asked["churned"] -= 3 - max(wanted, self.replicas)
        self.replicas = self._most["churned"] = wanted

    async def delete(self):
        """Only pods that Kubernetes' controllers have seen. If a pod comes and goes while their watch
        is broken, its ReplicaSet waits for it, and makes no other for 5 minutes or more.
        """
        path = ENDPOINT_SLICES.at(self.lab.namespace)
        slices = await self.lab.client.list_all(path, EndpointSlice)
        seen = {uid for each in slices for uid in each.pod_uids}
        for app in ("churned", "plain"):
            for pod in [pod for pod in await self.lab.pods(app) if pod.uid in seen][:1]:
                self.asked[app] += 1
                with suppress(ApiError):
                    await delete_once(self.lab.client, pod, {"preconditions": {"uid": pod.uid}})

    async def evict(self):
        for pod in (await self.lab.pods("single"))[:1]:
            self.asked["single"] += 2  # If a fault delays the replacement, that is taken back.
            await evict(self.lab.client.within(60), pod, preconditions={"uid": pod.uid})

    async def gang(self):
        self.jobs += 1
        await self._job(f"job{self.jobs}", idle(command=["true"]))

    async def preempt(self):
        if [pod.ready for app in VICTIMS for pod in await self.lab.pods(app)] == [True] * 4:
            brief = idle(command=["true"], resources={"limits": {GPU: "2"}})
            await self._job("urgent", brief, priorityClassName="urgent")

    async def _job(self, name, container, **spec):
        pod = template(container, annotations=GANG, restartPolicy="OnFailure", **spec)
        await self.lab.deploy(name, pod, JOBS, parallelism=2, ttlSecondsAfterFinished=0)

    async def spoil(self):
        """One pod at a time, and none that is itself a replacement, as that would meet the back-off."""
        pods = await self.lab.pods("spoilable")
        due = not self.long or self.chance.random() < 0.2  # So that the three last the long run.
        if due and self.unspoilt and not any(pod.uid in self.spoilt for pod in pods):
            self.spoilt.add(self.unspoilt.pop(0).uid)
            self.asked["spoilable"] += 1
        await self.finish_spoiling()

    async def finish_spoiling(self):
        """An exec that a fault cuts off may have worked or not, so it is repeated."""
        for pod in await self.lab.pods("spoilable"):
            if pod.uid in self.spoilt - self._touched:
                touch = ("exec", "-n", pod.namespace, pod.name, "--", "touch", "/data/spoilt")
                if not (await kubectl(self.sandbox, *touch, check=False)).returncode:
                    self._touched.add(pod.uid)

    async def relabel(self):
        """Take the namespace's opt-ins off now and then, and put them back."""
        self.labelled = not self.labelled or self.chance.random() < 0.5
        labels = dict.fromkeys(DRAINED | PROBED, "true" if self.labelled else None)
        path = NAMESPACES.at(name=self.lab.namespace)
        await self.lab.client.patch(path, {"metadata": {"labels": labels}})

    async def outage(self):
        """Every `steady` pod fails at once. It is rare in the long run, for the kubelet's back-off."""
        if self.dependency is None:
            if self.long:  # The short run has one outage, from start to end.
                await self.mend()
        elif not self.long or self.chance.random() < 0.25:
            self.dependency, _ = None, self.dependency.close()

    async def mend(self):
        self.dependency = self.dependency or await asyncio.start_server(
            lambda _, w: w.close(), *self.place
        )
