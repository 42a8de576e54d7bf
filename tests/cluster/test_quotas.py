"""Every pod is admitted against its queue, with Kubernetes' own controllers and scheduler."""

import pytest

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    JOBS,
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
)
from podsteward.sandbox.lab import until
from tests.support.api import as_json, budget, event, events, evict
from tests.support.gangs import finish, gang_job, job_status, new_queue, placed, says, state

pytestmark = pytest.mark.usefixtures("usual")


def elastic(size):
    return {"parallelism": size, "completions": size}


def holding(pod):
    return pod.spec.node_name and not pod.finished


async def has(fleet, **counts):
    def now():
        running = [pod.labels["app"] for pod in fleet.pods if pod.active and pod.ready]
        return {app: running.count(app) for app in counts} == counts

    await until(f"these pods to run: {counts}", now)


async def priority(lab, name, value, **fields):
    name = f"{lab.namespace[-4:]}-{name}"
    made = PRIORITY_CLASSES.manifest({"name": name}, value=value, **fields)
    await lab.client.create(PRIORITY_CLASSES.at(), made)
    return name


async def test_extra_members_keep_to_the_capability_and_evict_nobody(lab, fleet, history):
    await fleet.add(4, 2)
    small = await new_queue(lab, "small", capability={fleet.gpu: 3})
    sure = await new_queue(lab, "sure", guarantee={"resource": {fleet.gpu: 3}})
    high = await priority(lab, "high", 1000)
    await gang_job(fleet, "greedy", 2, queue=small, job=elastic(8), priorityClassName=high)
    await has(fleet, greedy=3)
    await gang_job(fleet, "late", 3, queue=sure)
    await has(fleet, greedy=3, late=3)
    await state(lab, "job/greedy", "Running", "NotEnoughResources")
    await history.catch_up()
    assert len(history.ever(holding)) == 6 and not (await job_status(lab, "late")).get("failed")


async def test_the_next_wave_waits_for_another_team_and_a_replacement_does_not(lab, fleet):
    await fleet.add(4)
    red, blue = [await new_queue(lab, n, deserved={fleet.gpu: 2}, reclaimable=False) for n in "rb"]
    sweep = {"parallelism": 4, "completions": 40, "backoffLimit": 9}
    await gang_job(fleet, "sweep", 1, queue=red, job=sweep)
    first = await lab.ready("sweep", 4)
    await gang_job(fleet, "train", 2, queue=blue)
    await says(lab, "job/train", "NotEnoughResources", "job/sweep")
    await evict(lab.client, first[0])
    for pod in (await lab.ready("sweep", 4, none_of={first[0].uid}))[:2]:
        await lab.client.patch(PODS.at(*pod.key, "status"), {"status": {"phase": "Succeeded"}})
        await until(
            "the next wave's pod",
            lambda: any(p.spec.scheduling_gates for p in fleet.pods if p.labels["app"] == "sweep"),
        )
    await has(fleet, sweep=2, train=2)


@pytest.mark.parametrize("plain", [False, True], ids=["gang", "plain"])
async def test_a_rollout_ends_in_a_queue_that_is_exactly_full(lab, fleet, history, plain):
    await fleet.add(8)
    queue = await new_queue(lab, "full", capability={fleet.gpu: 2})
    asks = {} if plain else {keys.MIN_MEMBER: "2", keys.QUEUE_NAME: queue}
    if plain:
        await bind(fleet, queue)
    await lab.deploy("web", fleet.member("web", annotations=asks), replicas=2)
    old = await lab.ready("web", 2)
    await gang_job(fleet, "waiting", 1, queue=queue)
    await state(lab, "job/waiting", "Pending", "QueueFull")
    await history.restart(ready=2)
    await lab.roll("web")
    await lab.ready("web", 2, none_of={pod.uid for pod in old})
    await history.catch_up()
    assert max(history.counts(holding)) == 2 and not history.ever(placed("waiting"))
    assert min(history.counts(lambda pod: pod.active and pod.ready)) == 1
    await event(lab, "RolloutMadeRoom", "web")


async def test_rollouts_from_no_gpu_to_one_keep_to_the_capability(lab, fleet, history):
    await fleet.add(8)
    asks = {
        keys.MIN_MEMBER: "2",
        keys.QUEUE_NAME: await new_queue(lab, "q", capability={fleet.gpu: 2}),
    }
    for app in "ab":
        await lab.deploy(app, fleet.member(app, 0, annotations=asks), replicas=2)
    for app in "ab":
        old, patch = await lab.ready(app, 2), {"spec": fleet.member(app)["spec"]}
        await lab.client.patch(DEPLOYMENTS.at(lab.namespace, app), {"spec": {"template": patch}})
        if app == "a":
            await lab.ready(app, 2, none_of={pod.uid for pod in old})
    await state(lab, "deployment/b", "Running", "QueueFull")
    await history.catch_up()
    assert history.ever(placed("b")) == {pod.uid for pod in old}


async def test_pods_that_come_to_an_empty_group_start_together(lab, fleet, history):
    await fleet.add(2)
    await lab.create(POD_GROUPS, "ray", spec={"minMember": 2, "minResources": {fleet.gpu: 2}})

    async def make(app):
        for number in range(2):
            await lab.create(
                PODS, f"{app}{number}", **fleet.member(app, annotations={keys.GROUP_NAME: "ray"})
            )

    await make("first")
    for pod in await lab.ready("first", 2):
        await lab.client.delete(PODS.at(*pod.key))
    await gang_job(fleet, "other", 1)
    await lab.ready("other", 1)
    await make("second")
    await says(lab, "ray", "NotEnoughResources", "job/other")
    assert not history.ever(placed("second"))
    await finish(lab, "other")
    await lab.ready("second", 2)


async def test_by_default_a_job_that_cannot_become_whole_gives_up_its_room(lab, fleet):
    await fleet.add(2, 2)
    await gang_job(fleet, "a", 2, 2, job={"backoffLimit": 9})
    lost, _ = await lab.ready("a", 2)
    await state(lab, "job/a", "Running")
    await lab.client.patch(NODES.at(name=lost.spec.node_name), {"spec": {"unschedulable": True}})
    await evict(lab.client, lost)
    await gang_job(fleet, "b", 1, 2)
    await until("a to give up", lambda: events(lab, "GaveUpRoom", "a"), 240)
    await lab.ready("b", 1)


async def test_what_cannot_work_is_said_at_once(lab, fleet):
    asks = {keys.MIN_MEMBER: "2", "volcano.sh/revocable-zone": "*"}
    pod = fleet.member("executor", annotations=asks)
    sample = PODS.manifest(pod["metadata"] | {"name": "p"}, spec=pod["spec"])
    _, warnings = await lab.client.dry_run(PODS.at(lab.namespace), sample)
    assert "create a PodGroup with minMember: 2" in warnings[0] and "revocable-zone" in warnings[1]
    await lab.create(POD_GROUPS, "g", spec={"minMember": 1, "networkTopology": {"mode": "hard"}})
    assert "spec.networkTopology" in (await event(lab, "NotObeyed", "g"))["note"]


async def bind(fleet, queue):
    lab, pod = fleet.lab, fleet.member("sample")
    await lab.client.patch(
        NAMESPACES.at(name=lab.namespace), {"metadata": {"labels": {keys.QUEUE: queue}}}
    )

    async def in_force():
        sample = PODS.manifest({"name": "sample"}, spec=pod["spec"])
        return (await lab.client.dry_run(PODS.at(lab.namespace), sample))[0]["spec"].get(
            "schedulingGates"
        )

    await until("the label", in_force)


async def test_one_label_sets_a_quota_on_a_namespace(sandbox, lab, other_lab, fleet, history):
    await fleet.add(8)
    queue = await new_queue(lab, "team", capability={fleet.gpu: 3})
    await lab.create(PODS, "before", **fleet.member("before"))
    await lab.ready("before", 1)
    await bind(fleet, queue)
    await lab.deploy("plain", fleet.member("plain", restartPolicy="Never"), JOBS, **elastic(4))
    await lab.create(PODS, "no-gpu", **fleet.member("no-gpu", 0))
    await gang_job(fleet, "astray", 1, queue=await new_queue(lab, "open"))
    asks = {keys.MIN_MEMBER: "1", keys.QUEUE_NAME: queue}
    await other_lab.deploy("intruder", fleet.member("intruder", annotations=asks))
    await other_lab.create(PODS, "outside", **fleet.member("outside", 2))
    await state(lab, "job/plain", "Running", "QueueFull")
    await says(lab, "job/astray", "QueueForbidden", f"only Queue {queue}")
    await says(other_lab, "deployment/intruder", "QueueForbidden", keys.QUEUE)
    await has(fleet, **{"before": 1, "plain": 2, "no-gpu": 1})
    await history.catch_up()
    assert len(history.ever(placed("plain"))) == 2

    async def shown():
        return (await as_json(sandbox, "queues"))["outsideQueues"].get(fleet.gpu) == 2

    await until("`queues` to show the pod outside", shown)
    (held, _) = [pod for pod in await lab.pods("plain") if pod.spec.scheduling_gates]
    explained = await as_json(sandbox, "explain", "-n", lab.namespace, f"pod/{held.name}")
    assert f"free in Queue {queue}" in str(explained)
    await lab.client.patch(
        NAMESPACES.at(name=lab.namespace), {"metadata": {"labels": {keys.QUEUE: None}}}
    )
    await has(fleet, plain=4)


async def test_only_a_gang_with_the_right_to_it_preempts_and_a_budget_is_obeyed(lab, fleet):
    await fleet.add(2)
    high, polite = (
        await priority(lab, "high", 9),
        await priority(lab, "polite", 9, preemptionPolicy="Never"),
    )
    await gang_job(fleet, "victim", 2)
    await lab.ready("victim", 2)
    await lab.create(
        POD_GROUPS, "g", spec={"minMember": 1, "priorityClassName": "system-node-critical"}
    )
    await gang_job(fleet, "pretender", 1, annotations={keys.GROUP_NAME: "g"})
    await gang_job(fleet, "polite", 2, priorityClassName=polite)
    for name in ("g", "job/polite"):
        await says(lab, name, "NotEnoughResources", "job/victim")
    await budget(lab, "victim", 1, minAvailable=1)
    await gang_job(fleet, "urgent", 2, priorityClassName=high)
    await says(lab, "job/urgent", "NotEnoughResources", "job/victim")
    assert not await events(lab, "Preempting")
    await lab.client.delete(DISRUPTION_BUDGETS.at(lab.namespace, "victim"))
    await lab.ready("urgent", 2)


async def test_an_elastic_gang_shrinks_with_no_failed_pod_and_grows_again(lab, fleet):
    await fleet.add(4)
    red, blue = [await new_queue(lab, name, deserved={fleet.gpu: 2}) for name in "rb"]
    await gang_job(fleet, "elastic", 1, queue=red, job=elastic(4))
    before = {pod.uid for pod in await lab.ready("elastic", 4)}
    await gang_job(fleet, "one", 1, queue=blue)
    await has(fleet, elastic=3, one=1)
    assert "job/one" in (await event(lab, "Shrunk", "elastic"))["note"]
    await finish(lab, "one")
    assert len(before & {pod.uid for pod in await lab.ready("elastic", 4)}) == 3
    assert not (await job_status(lab, "elastic")).get("failed")
