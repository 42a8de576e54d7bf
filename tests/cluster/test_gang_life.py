"""A gang from its first pod to its last: rollouts, edits, lost members and odd endings."""

import pytest

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.resources import (
    CRON_JOBS,
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    NODES,
    PODS,
    REPLICA_SETS,
    STATEFUL_SETS,
)
from podsteward.sandbox.lab import until
from tests.support.api import command, event, evict, kubectl, metric
from tests.support.fleet import UNPULLABLE
from tests.support.gangs import finish, gang_job, groups, job_status, says, state

PAIR = {keys.MIN_MEMBER: "2"}
SHAPES = {
    DEPLOYMENTS: {"replicas": 2},
    REPLICA_SETS: {"replicas": 2},
    STATEFUL_SETS: {"replicas": 2, "podManagementPolicy": "Parallel"},
    DAEMON_SETS: {},
}

pytestmark = pytest.mark.usefixtures("usual")


def kinds(*some):
    return pytest.mark.parametrize("kind", some, ids=lambda kind: kind.kind)


@kinds(DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS)
async def test_a_rollout_goes_on_as_on_stock(lab, fleet, history, kind):
    await fleet.add(2, 2)
    await lab.deploy("web", fleet.member("web", annotations=PAIR), kind, **SHAPES[kind])
    old = await lab.ready("web", 2)
    await history.restart(ready=2)
    await lab.roll("web", kind)
    await lab.ready("web", 2, none_of={pod.uid for pod in old})
    await history.catch_up()
    fewest = min(history.counts(lambda pod: pod.ready and pod.active))
    assert fewest == (2 if kind is DEPLOYMENTS else 1)


@kinds(*SHAPES)
async def test_an_edit_to_the_template_of_a_waiting_gang_takes_effect(lab, fleet, kind):
    await fleet.add(2, 2)
    await lab.deploy("web", fleet.member("web", 3, annotations=PAIR), kind, **SHAPES[kind])
    await state(lab, f"{kind.kind.lower()}/web", "Pending", "NeverFits")
    smaller = {"containers": fleet.member("web", 2)["spec"]["containers"]}
    await lab.client.patch(kind.at(lab.namespace, "web"), {"spec": {"template": {"spec": smaller}}})
    await lab.ready("web", 2)


async def test_the_last_pod_of_a_job_that_makes_no_more_is_not_held_for_ever(lab, fleet):
    """A member that passed while the webhook was down may succeed before its group exists."""
    await gang_job(fleet, "queue", 3, job={"parallelism": 2, "completions": None})
    await state(lab, "job/queue", "Pending")

    async def both():
        return len(pods := await lab.pods("queue")) == 2 and pods

    async def counted():
        return (await job_status(lab, "queue")).get("succeeded")

    first, last = await until("both pods", both)
    await lab.client.patch(PODS.at(*first.key, "status"), {"status": {"phase": "Succeeded"}})
    await until("the Job to count it", counted)
    await lab.client.delete(POD_GROUPS.at(lab.namespace))
    await fleet.add(1)
    await until(
        "the last pod to run", lambda: any(p.uid == last.uid and p.ready for p in fleet.pods)
    )


async def test_a_suspended_jobs_edit_takes_effect_when_it_is_resumed(lab, fleet):
    """Kubernetes lets a Job's template change in no other way."""
    await fleet.add(2)
    path, selector = JOBS.at(lab.namespace, "a"), fleet.member("a")["spec"]["nodeSelector"]
    await gang_job(fleet, "a", 2, job={"suspend": True}, nodeSelector=selector | {"pool": "none"})
    anywhere = {"template": {"spec": {"nodeSelector": {"pool": None}}}}
    await lab.client.patch(path, {"spec": anywhere})
    await lab.client.patch(path, {"spec": {"suspend": False}})
    await lab.ready("a", 2)


async def test_a_job_that_lost_a_member_is_named_and_gives_up_its_room_when_another_waits(
    sandbox, lab, fleet
):
    await fleet.add(2, 2)
    tolerant = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    patience = {keys.RECOVERY_SECONDS: "1"}
    await gang_job(fleet, "a", 2, 2, annotations=patience, job={"podFailurePolicy": tolerant})
    drained, survivor = await lab.ready("a", 2)
    await state(lab, "job/a", "Running")
    await lab.client.patch(NODES.at(name=drained.spec.node_name), {"spec": {"unschedulable": True}})
    await evict(lab.client, drained)

    async def overdue():
        return "gives up its room" in await state(lab, "job/a", "Running", "MembersLost")

    await until("its time to run out", overdue)
    shown = (await command(sandbox, "status", "-n", lab.namespace)).stdout
    assert "job/a" in shown and "ShortOfMembers" in shown and "1 of 2 run" in shown
    assert fleet.pods.get(survivor.key).active  # Nobody waits yet.

    await gang_job(fleet, "b", 1, 2)
    await lab.ready("b", 1)
    assert "job/b" in (await event(lab, "GaveUpRoom", "a"))["note"]
    await state(lab, "job/a", "Pending", "BackingOff")
    assert not (await job_status(lab, "a")).get("failed")


async def test_a_job_whose_image_cannot_be_pulled_is_named_and_by_default_keeps_its_room(
    lab, fleet
):
    await fleet.add(2)
    await gang_job(fleet, "a", 2, labels={UNPULLABLE: "true"})
    assert "ImagePullBackOff" in await state(lab, "job/a", "Running", "MembersLost")
    await gang_job(fleet, "b", 2)
    await says(lab, "job/b", "NotEnoughResources", "held by job/a")
    (group,) = (each for each in await groups(lab) if each.status.phase == "Running")
    patience = {"metadata": {"annotations": {keys.RECOVERY_SECONDS: "1"}}}
    await lab.client.patch(POD_GROUPS.at(*group.key), patience)
    await lab.ready("b", 2)


async def no_pending_group(steward, lab):
    async def none():
        return all(each.status.phase == "Completed" for each in await groups(lab))

    await until("no group to be Pending", none)
    address = steward.metrics["podsteward"]

    async def quiet():
        return not await metric(address, "podsteward_pending_groups", namespace=lab.namespace)

    await until("the metric of the alert to be 0", quiet)


@pytest.mark.parametrize("own_group", [False, True], ids=["automatic", "named"])
async def test_a_job_that_ends_while_it_waits_leaves_no_pending_group(
    steward, lab, fleet, own_group
):
    await fleet.add(1)
    if own_group:
        await lab.create(POD_GROUPS, "g", spec={"minMember": 2, "minResources": {fleet.gpu: 2}})
    await gang_job(fleet, "a", 2, annotations={keys.GROUP_NAME: "g"} if own_group else {})
    await state(lab, "job/a", "Pending", "NeverFits")
    ending = {"type": "FailureTarget", "status": "True", "reason": "Cancelled"}
    await lab.client.patch(
        JOBS.at(lab.namespace, "a", "status"), {"status": {"conditions": [ending]}}
    )
    await event(lab, "Cancelled", "a")
    await no_pending_group(steward, lab)


async def test_a_restore_from_a_backup_leaves_no_pending_group(steward, lab, other_lab, fleet):
    await fleet.add(4)
    await lab.create(POD_GROUPS, "done", spec={"minMember": 2, "minResources": {fleet.gpu: 2}})
    await gang_job(fleet, "done", 2, annotations={keys.GROUP_NAME: "done"})
    await lab.deploy("web", fleet.member("web", annotations=PAIR), replicas=2)
    await lab.ready("done", 2)
    await finish(lab, "done")
    await state(lab, "done", "Completed")
    await state(lab, "deployment/web", "Running")
    # As Velero does: no finished Job, no status, no owner, and so new UIDs.
    for saved in await lab.client.list_all(POD_GROUPS.at(lab.namespace), dict):
        kept = {key: saved["metadata"].get(key, {}) for key in ("labels", "annotations")}
        await other_lab.create(
            POD_GROUPS, saved["metadata"]["name"], metadata=kept, spec=saved["spec"]
        )
    await no_pending_group(steward, other_lab)


async def test_explain_takes_a_cronjob(sandbox, lab, fleet):
    await fleet.add(1)
    pod = fleet.member("nightly", annotations=PAIR, restartPolicy="Never")
    job = {"spec": {"parallelism": 2, "template": pod}}
    spec = {"schedule": "0 0 30 2 *", "jobTemplate": job}
    await lab.create(CRON_JOBS, "nightly", spec=spec)
    await kubectl(sandbox, "-n", lab.namespace, "create", "job", "run", "--from=cronjob/nightly")
    await state(lab, "job/run", "Pending", "NeverFits")
    shown = (await command(sandbox, "explain", "-n", lab.namespace, "cronjob/nightly")).stdout
    assert f"can never fit: needs 2 {fleet.gpu}, 1 in the whole cluster" in shown
