"""The demo's scene for gang."""

import asyncio
from collections import Counter

from podsteward.core.objects import Json
from podsteward.kube.errors import Invalid
from podsteward.kube.resources import PODS, REPLICA_SETS, Resource
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import GPU, Lab, idle, template, until
from podsteward.sandbox.layout import Layout

_POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
_GROUP_NAME = "scheduling.k8s.io/group-name"


def _member(job: str, *, gang: bool) -> Json:
    worker = idle(resources={"limits": {GPU: "1"}})
    return template(worker, labels={"app": job}, annotations={_GROUP_NAME: job} if gang else {})


async def _race(lab: Lab, first: str, second: str, *, gang: bool, settles_at: int) -> list[int]:
    for job in (first, second) if gang else ():
        await lab.create(_POD_GROUPS, job, spec={"minMember": 3})
    for number in range(3):
        for job in (first, second):
            await lab.create(PODS, f"{job}-{number}", **_member(job, gang=gang))

    async def settled() -> Counter[str] | None:
        pods = await lab.pods()
        placed = Counter(pod.labels["app"] for pod in pods if pod.spec.node_name)
        return placed if placed.total() >= settles_at else None

    placed = await until("the scheduler", settled)
    return [placed[first], placed[second]]


async def _end(lab: Lab, *jobs: str) -> None:
    for pod in [pod for job in jobs for pod in await lab.pods(job)]:
        await lab.client.delete(PODS.at(*pod.key))

    async def gone() -> bool:
        return not any(pod.labels["app"] in jobs for pod in await lab.pods())

    await until("the job's pods to go", gone)


async def _waits_for(lab: Lab, job: str) -> str:
    async def reason() -> str | None:
        group = await lab.client.get(_POD_GROUPS.at(lab.namespace, job), Json)
        messages = (each["message"] for each in group.get("status", {}).get("conditions", ()))
        return next((each for each in messages if GPU in each), None)

    return await until("the group to say what it waits for", reason)


async def _volcano_refusal(lab: Lab) -> str:
    """Create a Volcano pod, and return the refusal.

    A Volcano pod is never gated. Its owner is refused, and woken on admission.
    """
    await lab.create(_POD_GROUPS, "volcano-job", spec={"minMember": 3}, status={"phase": "Pending"})
    pod = _member("volcano-job", gang=True)
    owner = {
        "apiVersion": REPLICA_SETS.api_version,
        "kind": "ReplicaSet",
        "name": "job",
        "uid": "1",
    }
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    pod["spec"]["schedulerName"] = "volcano"
    try:
        await lab.create(PODS, "volcano-0", **pod)
    except Invalid as refusal:
        return str(refusal).partition("denied the request: ")[2].partition(";")[0]
    return ""


async def _play(lab: Lab, layout: Layout) -> Finding:
    await asyncio.gather(*(lab.set_gpus(node, 2) for node in layout.node_names))
    stock = await _race(lab, "stock-a", "stock-b", gang=False, settles_at=4)
    await _end(lab, "stock-a", "stock-b")
    ours = await _race(lab, "job-a", "job-b", gang=True, settles_at=3)
    winner, waiter = ("job-a", "job-b") if ours[0] else ("job-b", "job-a")
    reason = await _waits_for(lab, waiter)
    held = sum(bool(pod.spec.scheduling_gates) for pod in await lab.pods(waiter))
    await _end(lab, winner)
    await lab.ready(waiter, 3)
    refusal = await _volcano_refusal(lab)
    return Finding(
        f"they get {stock[0]} and {stock[1]}"
        + (", and both hang" if max(stock) < 3 else ", by luck"),
        f"they get {ours[0]} and {ours[1]}; the second starts whole when the first ends",
        passed=sorted(ours) == [0, 3] and held == 3 and bool(refusal),
        remarks=(f"the waiting group said: {reason}", f"a Volcano pod was refused: {refusal}"),
    )


SCENE = Scene("gang", "Two jobs of 3 pods start at once on 4 GPUs.", _play)
