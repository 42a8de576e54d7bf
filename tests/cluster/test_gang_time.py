"""Time limits, backfill and the record of use, on a real API server."""

import pytest

from podsteward.features.gang import keys
from podsteward.kube.resources import CONFIG_MAPS
from podsteward.sandbox.lab import until
from tests.support.api import as_json, command, event, kubectl
from tests.support.gangs import finish, gang_job, job_status, new_queue, placed, says
from tests.support.steward import HOME, free_the_lease


def limited(seconds):
    return {"annotations": {keys.MAX_RUNTIME: str(seconds)}}


@pytest.mark.alone  # A pass that waits for other tests' writes could miss the 5 s of the warning.
async def test_a_job_fails_at_its_limit_and_one_that_waits_keeps_its_own_deadline(
    usual, lab, fleet
):
    await fleet.add(2)
    await gang_job(fleet, "a", 2, **limited(25))
    await lab.ready("a", 2)
    await gang_job(fleet, "b", 2, job={"activeDeadlineSeconds": 15})

    async def failure():
        conditions = (await job_status(lab, "a")).get("conditions", ())
        return next((each for each in conditions if each["type"] == "Failed"), None)

    assert (await until("the Job to fail", failure))["reason"] == "TimeLimitExceeded"
    assert (await event(lab, "TimeLimitNear", "a"))["type"] == "Warning"
    await lab.ready("b", 2)


@pytest.mark.alone
async def test_a_backfill_and_its_reservation_outlast_a_killed_leader(
    usual, steward, sandbox, lab, fleet, history
):
    await fleet.add(4)
    queue = await new_queue(lab, "q")
    await gang_job(fleet, "old", 1, queue=queue, **limited(3600))
    await lab.ready("old", 1)
    await gang_job(fleet, "large", 4, queue=queue)
    await says(lab, "job/large", "NotEnoughResources", "held by job/old")
    await gang_job(fleet, "short", 1, queue=queue, **limited(600))
    await lab.ready("short", 1)
    sandbox.daemons.kill("podsteward")
    await free_the_lease(lab.client)
    steward.run_as_usual()
    await gang_job(fleet, "long", 1, queue=queue, **limited(7200))
    await says(lab, "job/long", "KeptForAnother", "reserved for job/large")
    assert (
        "at the latest" in (await kubectl(sandbox, "-n", lab.namespace, "get", "podgroups")).stdout
    )
    assert f"{lab.namespace}/job/large" in (await command(sandbox, "queues", "-o", "html")).stdout
    usage = (await as_json(sandbox, "queues", "--usage"))["usage"]
    assert any(
        each["hours"] for each in usage if (each["queue"], each["resource"]) == (queue, fleet.gpu)
    )

    async def recorded():
        days = await lab.client.list_all(CONFIG_MAPS.at(HOME), dict, {"labelSelector": keys.USAGE})
        return any(queue in each["data"]["usage"] for each in days)

    await until("the new leader to record the use", recorded)
    for name in ("old", "short"):
        await finish(lab, name)
    await lab.ready("large", 4)
    assert not history.ever(placed("long"))
