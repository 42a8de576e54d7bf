"""The demo's scene for fair queues."""

from collections import Counter

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.kube.resources import EVENTS, JOBS, Resource
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab, idle, template, until
from podsteward.sandbox.layout import Layout

_QUEUES = Resource("scheduling.volcano.sh/v1beta1", "Queue", "queues")
_GPU = "example.com/shared-gpu"  # Not that of the scene for gang, which plays beside this one.
_PODS, _GPUS_A_POD = 2, 2


async def _submit(lab: Lab, job: str, team: str, *, gang: bool) -> None:
    asks = {
        "scheduling.volcano.sh/group-min-member": str(_PODS),
        "scheduling.volcano.sh/queue-name": team,
    }
    worker = idle(resources={"limits": {_GPU: str(_GPUS_A_POD)}})
    pod = template(
        worker, labels={"team": team}, annotations=asks if gang else {}, restartPolicy="Never"
    )
    await lab.deploy(job, pod, JOBS, parallelism=_PODS, completions=_PODS, backoffLimit=0)


async def _tried(lab: Lab, job: str, *, placed: bool) -> None:
    """Wait until the scheduler has placed all of a Job's pods, or has found no node for any."""

    def is_so(pod: Pod) -> bool:
        found = pod.condition("PodScheduled")
        refused = found is not None and found.reason == "Unschedulable"
        return bool(pod.spec.node_name) if placed else refused

    async def all_are() -> bool:
        return sum(map(is_so, await lab.pods(job))) == _PODS

    await until(f"the scheduler to try {job}", all_are)


async def _gpus(lab: Lab) -> tuple[int, int]:
    pods = Counter(p.labels["team"] for p in await lab.pods() if p.spec.node_name and p.active)
    return pods["red"] * _GPUS_A_POD, pods["blue"] * _GPUS_A_POD


async def _red_takes_all(lab: Lab, prefix: str, *, gang: bool) -> None:
    for job in (f"{prefix}red-1", f"{prefix}red-2"):
        await _submit(lab, job, "red", gang=gang)
        await _tried(lab, job, placed=True)
    await _submit(lab, f"{prefix}blue-1", "blue", gang=gang)
    await _tried(lab, f"{prefix}blue-1", placed=gang)


async def _said(lab: Lab, reason: str, job: str) -> str:
    async def note() -> str | None:
        query = {"fieldSelector": f"reason={reason},regarding.name={job}"}
        found = await lab.client.list_all(EVENTS.at(lab.namespace), Json, query)
        return found[0]["note"] if found else None

    return await until(f"the Event {reason}", note)


async def _play(lab: Lab, layout: Layout) -> Finding:
    for node in layout.node_names:
        await lab.set_gpus(node, 4, _GPU)
    for team in ("red", "blue"):
        queue = _QUEUES.manifest({"name": team}, spec={"deserved": {_GPU: 4}})
        await lab.client.create(_QUEUES.at(), queue)
    await _red_takes_all(lab, "stock-", gang=False)
    stock = await _gpus(lab)
    await lab.client.delete(JOBS.at(lab.namespace), {"propagationPolicy": "Background"})

    async def emptied() -> bool:
        return not await lab.pods()

    await until("the pods to go", emptied)
    await _red_takes_all(lab, "", gang=True)
    await _submit(lab, "blue-2", "blue", gang=True)
    waits = await _said(lab, "NotEnoughResources", "blue-2")
    ours = await _gpus(lab)
    jobs = await lab.client.list_all(JOBS.at(lab.namespace), Json)
    failed = sum(job["status"].get("failed", 0) for job in jobs)
    return Finding(
        f"red keeps {stock[0]}, and blue gets {stock[1]}",
        f"red borrows 8; one gang gives way; they have {ours[0]} and {ours[1]}; {failed} pods failed",
        passed=ours == (4, 4) and not failed,
        remarks=(
            f"red's younger Job was told: {await _said(lab, 'Preempted', 'red-2')}",
            f"blue's second Job was told: {waits}",
        ),
    )


SCENE = Scene("queues", "Two teams deserve 4 of 8 GPUs each, and red submits first.", _play)
