"""Queues that share a cluster, and what their users see."""

import time
from datetime import datetime

import pytest

from podsteward.features.gang import keys
from podsteward.kube.resources import CRDS, JOBS, PODS, PRIORITY_CLASSES
from podsteward.sandbox.lab import until
from tests.support.api import as_json, command, event, events, kubectl, metric
from tests.support.fleet import SLOW_TO_END
from tests.support.gangs import finish, gang_job, job_status, new_queue, placed, says, state


async def two_queues(fleet, **spec):
    await fleet.add(4, 4)
    return [await new_queue(fleet.lab, name, deserved={fleet.gpu: 4}, **spec) for name in "ab"]


async def start(fleet, name, size, **options):
    await gang_job(fleet, name, size, **options)
    await fleet.lab.ready(name, size)
    await state(fleet.lab, f"job/{name}", "Running")


async def test_a_queue_borrows_and_exactly_one_gang_gives_way_when_the_lender_submits(
    usual, steward, sandbox, lab, fleet, history
):
    a, b = await two_queues(fleet)
    await start(fleet, "old", 4, queue=a)
    await start(fleet, "young", 4, queue=a)
    assert "[##########++++++++++]" in (await command(sandbox, "queues")).stdout

    await start(fleet, "claimant", 4, queue=b)
    assert "job/claimant" in (await event(lab, "Preempted", "young"))["note"]
    assert "job/young" in (await event(lab, "Preempting", "claimant"))["note"]
    await gang_job(fleet, "greedy", 4, queue=b)
    assert "job/old" in await says(lab, "job/greedy", "NotEnoughResources", "job/claimant")
    await state(lab, "job/young", "Pending", "NotEnoughResources")

    for queue in (a, b):
        for name, number in (("share", 4), ("use", 4), ("borrowed", 0)):
            gauge = f"podsteward_queue_{name}"
            assert await metric(steward.metrics["podsteward"], gauge, queue=queue) == number
    assert "WithinShare" in (await command(sandbox, "explain", f"queue/{b}")).stdout
    await history.catch_up()
    assert len(history.ever(placed("old"))) == len(history.ever(placed("claimant"))) == 4
    assert not history.ever(placed("greedy"))

    await finish(lab, "old")
    await lab.ready("young", 4)  # Its queue is now the further below its share.
    for name in ("old", "young", "claimant", "greedy"):
        assert not (await job_status(lab, name)).get("failed")
    await event(lab, "Suspended", "young")  # The Job controller's Events may be seconds late.
    assert {each["regarding"]["name"] for each in await events(lab, "Suspended")} == {"young"}


async def test_a_rollout_that_is_stuck_on_borrowed_room_gives_way(usual, lab, fleet):
    a, b = await two_queues(fleet)
    in_queue = {keys.MIN_MEMBER: "2", keys.QUEUE_NAME: a}
    await lab.deploy("web", fleet.member("web", 4, annotations=in_queue), replicas=2)
    await lab.ready("web", 2)
    await lab.roll("web")
    await state(lab, "deployment/web", "Running", "NotEnoughResources")
    await start(fleet, "claimant", 4, queue=b)
    assert not [pod for pod in await lab.pods("web") if pod.spec.node_name and pod.active]
    await finish(lab, "claimant")
    await until("the Deployment to run again", lambda: two_ready(lab))


async def two_ready(lab):
    return sum(pod.ready and pod.active for pod in await lab.pods("web")) == 2


async def test_a_higher_priority_displaces_a_lower_and_never_a_pod_outside_a_gang(
    usual, lab, fleet, history
):
    await fleet.add(4)
    queue, urgent = await new_queue(lab, "q"), {"priorityClassName": lab.namespace}
    rank = PRIORITY_CLASSES.manifest({"name": lab.namespace}, value=10)
    await lab.client.create(PRIORITY_CLASSES.at(), rank)
    await lab.create(PODS, "outsider", **fleet.member("outsider", 2))
    await lab.ready("outsider", 1)
    await start(fleet, "low", 2, queue=queue)
    await gang_job(fleet, "too-large", 3, queue=queue, **urgent)
    await says(lab, "job/too-large", "NotEnoughResources", "held by job/low")
    assert not await events(lab, "Preempted")
    await start(fleet, "high", 2, queue=queue, **urgent)
    assert "job/high" in (await event(lab, "Preempted", "low"))["note"]
    await history.catch_up()
    assert len(history.ever(placed("outsider"))) == 1 and await lab.ready("outsider", 1)


async def test_a_job_that_its_owner_resumes_is_not_suspended_again(usual, lab, fleet):
    """JobSet and the MPI operator set `suspend` back at once."""
    a, b = await two_queues(fleet)
    await start(fleet, "old", 4, queue=a)
    await start(fleet, "young", 4, queue=a)
    path, resumed = JOBS.at(lab.namespace, "young"), []
    for pod in await lab.pods("young"):  # They are slow to end, so the owner is in time.
        await lab.client.patch(PODS.at(*pod.key), {"metadata": {"labels": {SLOW_TO_END: "true"}}})

    async def owner_acts():
        job = await lab.client.get(path, dict)
        if job["spec"]["suspend"]:
            await lab.client.patch(path, {"spec": {"suspend": False}})
            resumed.append(True)
        return keys.RESUMED in job["metadata"].get("annotations", {})

    await gang_job(fleet, "claimant", 4, queue=b)
    await until("us to take note", owner_acts)
    for pod in await lab.pods("young"):
        await lab.client.patch(PODS.at(*pod.key), {"metadata": {"labels": {SLOW_TO_END: None}}})
    await lab.ready("claimant", 4)
    await finish(lab, "old")
    await lab.ready("young", 4)
    await owner_acts()
    assert len(resumed) == 1 and not (await job_status(lab, "young")).get("failed")


async def test_the_line_is_shown_by_workload_with_reasons_and_estimates(
    usual, steward, sandbox, lab, fleet
):
    await fleet.add(2)
    queue = await new_queue(lab, "q", capability={fleet.gpu: 8})
    await start(fleet, "running", 2, queue=queue, job={"activeDeadlineSeconds": 3600})
    for name, size in (("next", 2), ("huge", 3)):
        await gang_job(fleet, name, size, queue=queue)
    await says(
        lab, "job/next", "NotEnoughResources", f"needs 2 {fleet.gpu}, 0 free; held by job/running"
    )
    await state(lab, "job/huge", "Pending", "NeverFits")
    assert (await event(lab, "NotEnoughResources", "next"))["type"] == "Normal"
    assert (await event(lab, "NeverFits", "huge"))["type"] == "Warning"

    line = [each for each in (await as_json(sandbox, "queues"))["line"] if each["queue"] == queue]
    assert [(each["workload"], bool(each["place"])) for each in line] == [
        ("job/next", True),
        ("job/huge", False),
    ]
    starts = datetime.fromisoformat(line[0]["estimatedStart"]).timestamp()
    assert 3000 < starts - time.time() <= 3630 and line[1]["estimatedStart"] is None
    address, mine = steward.metrics["podsteward"], {"queue": queue, "workload": "job/next"}
    assert await metric(address, "podsteward_gang_place", **mine)
    estimate = "podsteward_gang_estimated_start_timestamp_seconds"
    assert await metric(address, estimate, **mine) == starts

    listed = (await kubectl(sandbox, "-n", lab.namespace, "get", "podgroups")).stdout
    shown = (await command(sandbox, "status", "-n", lab.namespace)).stdout
    for text in (listed, shown):
        rows = [row for row in text.splitlines() if " job/next " in row or " job/huge " in row]
        assert len(rows) == 2, text
    assert "podgroup-" not in shown and "pod/" not in shown


@pytest.mark.alone
async def test_a_leader_killed_after_every_write_keeps_the_freed_room_for_the_claimant(
    usual, steward, lab, fleet, history
):
    a, b = await two_queues(fleet)
    await start(fleet, "old", 4, queue=a)
    await start(fleet, "young", 4, queue=a)
    await gang_job(fleet, "small", 1, queue=a)  # It would fit as soon as one pod has gone.
    await state(lab, "job/small", "Pending", "NotEnoughResources")

    def of_the_claim(method, path, body):
        return "/jobs/" in path or any(word in str(body) for word in ("victims", "preemptedBy"))

    config = {"gang": {"preemption": True}}
    async with (
        steward.webhook_alone(lab.client),
        steward.crashing(
            lab.client, "podsteward-leader", "controller", after=of_the_claim, config=config
        ) as deaths,
    ):
        await start(fleet, "claimant", 4, queue=b)
    await history.catch_up()
    assert len(deaths) >= 3 and not history.ever(placed("small"))
    assert len(history.ever(placed("old"))) == 4
    assert not (await job_status(lab, "young")).get("failed")


@pytest.mark.alone
async def test_the_crd_of_an_earlier_release_gains_the_column(steward, sandbox, lab):
    steward.run_as_usual()
    steward.stop()
    path = CRDS.at(name="podgroups.scheduling.volcano.sh")

    async def columns():
        (version,) = (await lab.client.get(path, dict))["spec"]["versions"]
        return [each["name"] for each in version["additionalPrinterColumns"]]

    before = await columns()
    where = f"/spec/versions/0/additionalPrinterColumns/{before.index('Workload')}"
    await lab.client.patch(path, [{"op": "remove", "path": where}], "json")
    steward.run_as_usual()
    assert await columns() == before
