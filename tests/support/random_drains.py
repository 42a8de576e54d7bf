"""Random clusters, each forecast and then drained by the real `kubectl drain`.

The API server, the controllers and the scheduler are real. The kubelets are stand-ins, which take as
long to start and to stop a pod as its annotations say.
"""

import asyncio
import json
import random
import re
import time
from dataclasses import dataclass
from datetime import timedelta

from podsteward.core.objects import timestamp
from podsteward.kube import resources
from podsteward.kube.resources import DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS
from podsteward.runtime import clock
from podsteward.sandbox.lab import idle, until
from tests.support.api import DRAINED, command, hooked
from tests.support.fleet import Fleet
from tests.support.planted import budget

STARTS, STOPS, ZONE = "test/starts", "test/stops", "test/zone"
NEVER = "never"
_QUIET_SECONDS = 22  # A drain in which no pod has changed for so long is stuck.
_BUDGETS = (
    *[None] * 4,
    *[{"maxUnavailable": 1}] * 5,
    {"maxUnavailable": "30%"},
    {"minAvailable": 1},
    {"minAvailable": "50%"},
    {"minAvailable": 2},
)
_ODDITIES = ("bare", "emptyDir", "unready", "two budgets", "closed", "job", "volume", "large")


class TimedFleet(Fleet):
    """Its pods start and stop in their own time, and follow readiness gates."""

    changed = 0

    async def _report(self, key):
        self.changed, pod = time.monotonic(), self.pods.get(key)
        if pod is None or not pod.spec.node_name:
            return None
        if pod.terminating:
            grace = timedelta(seconds=pod.spec.termination_grace_period_seconds)
            stops = pod.spec.containers[0].sleep_seconds + int(pod.annotations[STOPS])
            since = vars(self).setdefault("_deleted", {}).setdefault(pod.uid, clock.now())
            if clock.now() < (due := since + min(grace, timedelta(seconds=stops))):
                return due
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            return await self.client.delete(PODS.at(*key), options)
        starts = pod.annotations[STARTS]
        since = vars(self).setdefault("_bound", {}).setdefault(pod.uid, clock.now())
        due = None if starts == NEVER else since + timedelta(seconds=int(starts))
        up = due is not None and due <= clock.now()
        gates = (pod.condition(each.condition_type) for each in pod.spec.readiness_gates)
        ready = up and all(each and each.status == "True" for each in gates)
        if (pod.status.phase, pod.containers_ready, pod.ready) != ("Running", up, ready):
            conditions = [
                {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(clock.now())}
                for kind, holds in (("ContainersReady", up), ("Ready", ready))
            ]
            status = {"phase": "Running", "conditions": conditions}
            patch = {"metadata": pod.preconditions, "status": status}
            await self.client.patch(PODS.at(*key, "status"), patch, "strategic-merge")
        return None if up else due


@dataclass
class Trial:
    seed: int
    forecast: dict
    blockers: set
    seconds: float

    @property
    def is_right(self):
        foreseen = {(each["node"], each["name"]) for each in self.forecast["blockers"]}
        return (self.forecast["finishes"], foreseen) == (not self.blockers, self.blockers)

    @property
    def is_in_time(self):
        span = self.forecast["seconds"]
        return bool(span) and span["min"] <= self.seconds <= span["max"]

    def __str__(self):
        causes = [(b["node"], b["name"], b["cause"]) for b in self.forecast["blockers"]]
        return (
            f"seed {self.seed}: forecast {self.forecast['seconds']} {causes}; "
            f"really {self.seconds:.0f} s {sorted(self.blockers)}"
        )


async def _volume(lab, name, zone):
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    spec = modes | {"capacity": size, "local": {"path": "/data"}}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    volume = resources.PERSISTENT_VOLUMES.manifest({"name": f"{lab.namespace}-{name}"}, spec=spec)
    await lab.client.create(resources.PERSISTENT_VOLUMES.at(), volume)
    claim = modes | {"volumeName": volume["metadata"]["name"], "resources": {"requests": size}}
    await lab.create(resources.PERSISTENT_VOLUME_CLAIMS, name, spec=claim)
    return {"name": "data", "persistentVolumeClaim": {"claimName": name}}


async def _add_workload(fleet, chance, app, oddity, opted_in):
    """Create one, and return how many pods it has."""
    lab, replicas, rule = fleet.lab, chance.randint(1, 4), chance.choice(_BUDGETS)
    kind = chance.choice([DEPLOYMENTS, DEPLOYMENTS, STATEFUL_SETS])
    timing = {STARTS: str(chance.randint(0, 5)), STOPS: str(chance.randint(0, 3))}
    timing |= {"podsteward.io/drain-seconds": "3", "podsteward.io/drain-deadline-seconds": "16"}
    container = idle(resources={"requests": {"cpu": 3 if oddity == "large" else "100m"}})
    pod = fleet.member(app, annotations=timing, labels=DRAINED if opted_in else {})
    pod["spec"]["containers"] = [hooked(container) if chance.random() < 0.3 else container]
    if oddity == "emptyDir":
        pod["spec"]["volumes"] = [{"name": "cache", "emptyDir": {}}]
    elif oddity == "unready":
        timing[STARTS], kind = NEVER, DEPLOYMENTS
    elif oddity == "closed":
        rule = chance.choice(
            [{"maxUnavailable": 0}, {"minAvailable": replicas}, {"minAvailable": "100%"}]
        )
    elif oddity == "volume":
        replicas, pod["spec"]["volumes"] = 1, [await _volume(lab, app, "a")]
    elif oddity == "large":
        replicas, rule = chance.randint(2, len(fleet.names)), {"maxUnavailable": 1}
    elif oddity == "job":
        kind, pod["spec"]["restartPolicy"] = JOBS, "Never"
    elif chance.random() < 0.25:
        term = {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"app": app}},
        }
        apart = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        replicas, pod["spec"]["affinity"] = (
            min(replicas, len(fleet.names)),
            {"podAntiAffinity": apart},
        )
    if oddity == "bare":
        await lab.create(PODS, app, **pod)
        return 1
    await lab.deploy(app, pod, kind, **{"parallelism" if kind is JOBS else "replicas": replicas})
    for name in (app, f"{app}-too")[: 2 if oddity == "two budgets" else bool(rule)]:
        manifest = budget(name, app, **rule or {"maxUnavailable": 1})
        await lab.client.create(resources.DISRUPTION_BUDGETS.at(lab.namespace), manifest)
    return replicas


async def _kubectl_drain(sandbox, fleet, node, *flags):
    """Return whether it succeeded, and what it said. It is stopped once it is stuck."""
    process = await asyncio.create_subprocess_exec(
        *("kubectl", "drain", node, "--ignore-daemonsets", *flags),
        env=sandbox.environment(),
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    fleet.changed, said = time.monotonic(), asyncio.create_task(process.stderr.read())
    try:
        await until(
            f"the drain of {node}",
            lambda: said.done() or time.monotonic() > fleet.changed + _QUIET_SECONDS,
            600,
        )
    finally:
        if not said.done():
            process.kill()
    return await process.wait() == 0, (await said).decode()


async def _drain(sandbox, fleet, node):
    """Drain a node, and return the workloads that keep it from being empty."""
    done, said = await _kubectl_drain(sandbox, fleet, node)
    if not done and "cannot delete" in said:  # It has evicted nothing, so go on without those.
        named = set(re.findall(rf"{fleet.lab.namespace}/([-a-z0-9]+)", said))
        apps = ",".join(pod.labels["app"] for pod in fleet.pods if pod.name in named)
        await _kubectl_drain(sandbox, fleet, node, f"--pod-selector=app notin ({apps})")
    left = [] if done else await fleet.lab.pods()
    return {(node, pod.labels["app"]) for pod in left if pod.spec.node_name == node}


async def trial(sandbox, lab, seed):
    chance = random.Random(seed)
    async with TimedFleet.of(lab) as fleet:
        zones = {f"{lab.namespace}-{n}": "ab"[n % 2] for n in range(chance.randint(3, 4))}
        await fleet.register({name: ({ZONE: zone}, {"cpu": 5}) for name, zone in zones.items()})
        opted_in, surge = chance.random() < 0.5, chance.randint(0, 1)
        oddities = [None] * chance.randint(2, 4) + chance.sample(
            _ODDITIES, chance.choice([0, 0, 1, 2])
        )
        sizes = [
            await _add_workload(fleet, chance, f"app{n}", each, opted_in)
            for n, each in enumerate(oddities)
        ]

        def settled():
            up = [
                p
                for p in fleet.pods
                if p.ready or (p.annotations[STARTS] == NEVER and p.spec.node_name)
            ]
            return len(up) == sum(sizes) and time.monotonic() > fleet.changed + 2

        await until("the pods", settled, 240)
        drained = list(zones)[: chance.randint(1, 2)]
        flags = (*drained, f"--surge={surge}", "-o", "json")
        forecast = json.loads((await command(sandbox, "forecast", *flags, exits=(0, 1))).stdout)
        blockers, seconds = set(), 0
        for node in drained:
            if surge:
                await fleet.register({f"{node}-new": ({ZONE: zones[node]}, {"cpu": 5})})
            began = time.monotonic()
            blockers |= (left := await _drain(sandbox, fleet, node))
            seconds += time.monotonic() - began
            if surge and not left:
                await fleet.remove(node)
        return Trial(seed, forecast, blockers, seconds)
