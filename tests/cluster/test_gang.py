"""The admitter, on the real scheduler and controller manager."""

import asyncio
import time

import pytest

from podsteward.core.objects import Object
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.kube.errors import Forbidden, Invalid
from podsteward.kube.resources import (
    DEPLOYMENTS,
    JOBS,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    REPLICA_SETS,
    RESOURCE_QUOTAS,
    SERVICE_ACCOUNTS,
    STATEFUL_SETS,
)
from podsteward.sandbox.lab import GPU, idle, template, until
from tests.support.api import DRAINED, GATED, event, events, kubectl, marked, scale
from tests.support.gangs import finish, placed, says, state
from tests.support.random_gangs import REQUIRED

GROUP, MIN_MEMBER = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-min-member"
IN_TURN = pytest.mark.xdist_group("gang")  # One test's waiting gang could go before another's.


@pytest.fixture(autouse=True)
async def gpus(lab, client):
    """Each test has 2 GPUs on each of 2 nodes, and a resource name that no earlier pod holds."""
    lab.gpu = f"{GPU}-{lab.namespace[-4:]}"
    for node in ("node1", "node2"):
        amount = {lab.gpu: "2"}
        await client.patch(
            NODES.at("", node, "status"), {"status": {"capacity": amount, "allocatable": amount}}
        )


def member(lab, group, gpus=1, *, annotations=None, labels=None, **spec):
    worker = idle(resources={"limits": {lab.gpu: str(gpus)}})
    return template(
        worker,
        labels={"app": group} | (labels or {}),
        annotations=annotations or {GROUP: group},
        **spec,
    )


async def bare_gang(lab, name, size, gpus=1, **spec):
    await lab.create(POD_GROUPS, name, spec={"minMember": size, **spec})
    for number in range(size):
        await lab.create(PODS, f"{name}-{number}", **member(lab, name, gpus))


async def quota_of(lab, name, gpus):
    """It counts for nothing until its status has reached the API server's admission."""
    await lab.create(RESOURCE_QUOTAS, name, spec={"hard": {f"requests.{lab.gpu}": str(gpus)}})
    greedy = [idle(resources={"limits": {lab.gpu: str(gpus + 1)}})]

    async def in_force():
        try:
            await lab.client.dry_run(
                PODS.at(lab.namespace), PODS.manifest({"name": "p"}, spec={"containers": greedy})
            )
        except Forbidden as refusal:
            return "exceeded quota" in str(refusal)
        return False

    await until("the quota", in_force)


async def set_phase(lab, name, phase):
    await lab.client.patch(POD_GROUPS.at(lab.namespace, name), {"status": {"phase": phase}})


@pytest.mark.parametrize("creator", ["bare pods", "Jobs"])
@IN_TURN
async def test_two_jobs_get_three_and_none_and_an_impossible_third_delays_neither(
    steward, sandbox, lab, history, creator
):
    steward.run_as_usual()
    await bare_gang(lab, "huge", 1, gpus=3)
    await says(lab, "huge", "NeverFits", "no node has that much")
    for name in "ab":
        await lab.create(POD_GROUPS, name, spec={"minMember": 3})
    for number in range(3):
        for name in "ab":
            if creator == "bare pods":
                await lab.create(PODS, f"{name}-{number}", **member(lab, name))
            elif number == 0:
                await lab.deploy(
                    name, member(lab, name, restartPolicy="Never"), JOBS, completions=3
                )
            else:
                await lab.client.patch(
                    JOBS.at(lab.namespace, name), {"spec": {"parallelism": number + 1}}
                )
    first = await until(
        "a winner", lambda: [n for n in "ab" if history.counts(placed(n))[-1:] == [3]]
    )
    first, second = ("a", "b") if first == ["a"] else ("b", "a")
    await state(lab, first, "Running")
    await lab.ready(first, 3)
    holder = f"{'job' if creator == 'Jobs' else 'podgroup'}/{first}"
    waits = f"needs 3 {lab.gpu}, 1 free; held by {holder}"
    assert await says(lab, second, "NotEnoughResources", waits) == waits
    # A reason has one Event, which may date from before the winner's pods were placed.
    told = (await event(lab, "NotEnoughResources", second))["note"]
    assert told in (waits, waits.replace("held by", "reserved by"))
    assert waits in (await kubectl(sandbox, "-n", lab.namespace, "get", "podgroups")).stdout
    assert not history.ever(placed(second))
    await finish(lab, first)
    await lab.ready(second, 3)
    await state(lab, first, "Completed")


@IN_TURN
async def test_priority_goes_first_and_a_small_gang_backfills(steward, lab, history):
    steward.run_as_usual()
    await lab.client.create(
        PRIORITY_CLASSES.at(), PRIORITY_CLASSES.manifest({"name": lab.namespace}, value=10)
    )
    await bare_gang(lab, "running", 3)
    await lab.ready("running", 3)
    await bare_gang(lab, "older", 3)
    await bare_gang(lab, "urgent", 3, priorityClassName=lab.namespace)
    await bare_gang(lab, "small", 1)
    await lab.ready("small", 1)
    await state(lab, "urgent", "Pending", "NotEnoughResources")
    await finish(lab, "running")
    await lab.ready("urgent", 3)
    assert not history.ever(placed("older"))


@IN_TURN
async def test_a_queues_capability_and_state_and_its_columns(steward, sandbox, lab):
    steward.run_as_usual()
    name = lab.namespace
    await bare_gang(lab, "a", 2, queue=name)
    await state(lab, "a", "Pending", "QueueNotFound")
    await lab.client.create(
        QUEUES.at(), QUEUES.manifest({"name": name}, spec={"capability": {lab.gpu: 3}})
    )
    await lab.ready("a", 2)
    await bare_gang(lab, "b", 2, queue=name)
    waits = f"needs 2 {lab.gpu}, 1 free in Queue {name}; held by podgroup/a"
    assert await says(lab, "b", "QueueFull", waits) == waits

    async def shown():
        row = (
            await kubectl(sandbox, "get", f"queues.scheduling.volcano.sh/{name}", "--no-headers")
        ).stdout
        return row.split()[1:5] == ["Open", "1", "0", "1"] and f'"{lab.gpu}":"2"' in row

    await until("the queue's status", shown)
    await lab.client.patch(QUEUES.at("", name, "status"), {"status": {"state": "Closed"}})
    await state(lab, "b", "Pending", "QueueClosed")


@IN_TURN
async def test_an_autoscaled_queue_releases_what_no_node_fits_yet(steward, lab, history):
    steward.run_as_usual()
    metadata = {"name": lab.namespace, "annotations": {"podsteward.io/fit": "capability"}}
    await lab.client.create(QUEUES.at(), QUEUES.manifest(metadata, spec={}))
    await bare_gang(lab, "a", 2, gpus=8, queue=lab.namespace)
    await state(lab, "a", "Inqueue")
    await until(
        "the gates to open",
        lambda: history.counts(lambda pod: not pod.spec.scheduling_gates)[-1] == 2,
    )


@IN_TURN
async def test_an_automatic_group_comes_and_goes_with_its_owner(steward, lab, history):
    steward.run_as_usual()
    await lab.deploy("web", member(lab, "web", annotations={MIN_MEMBER: "3"}), replicas=2)
    (group,) = await until(
        "the group", lambda: lab.client.list_all(POD_GROUPS.at(lab.namespace), PodGroup)
    )
    assert "only 2 can exist" in await state(lab, group.name, "Pending", "CannotReachMinMember")
    assert not history.ever(placed("web"))
    await scale(lab, DEPLOYMENTS, "web", 3)
    pods = await lab.ready("web", 3)
    assert (
        group.name
        == f"podgroup-{pods[0].controller.uid}"
        == f"podgroup-{group.metadata.owner_references[0].uid}"
    )

    await state(lab, group.name, "Running")
    await lab.client.delete(PODS.at(*pods[0].key))
    await lab.ready("web", 3, none_of={pods[0].uid})
    await scale(lab, DEPLOYMENTS, "web", 0)

    async def gone():
        return not await lab.client.list_all(POD_GROUPS.at(lab.namespace), PodGroup)

    await until("the group to go", gone)


@IN_TURN
async def test_shapes_that_cannot_work_are_reported(steward, lab):
    steward.run_as_usual()
    for name in ("ordered", "narrow"):
        await lab.create(POD_GROUPS, name, spec={"minMember": 3})
    await lab.deploy("ordered", member(lab, "ordered"), STATEFUL_SETS, replicas=3)
    await lab.deploy(
        "narrow", member(lab, "narrow", restartPolicy="Never"), JOBS, parallelism=2, completions=6
    )
    await lab.deploy("misplaced", template(idle()), replicas=0)
    await lab.client.patch(
        DEPLOYMENTS.at(lab.namespace, "misplaced"), {"metadata": {"annotations": {MIN_MEMBER: "2"}}}
    )
    await lab.create(PODS, "orphan", **member(lab, "absent"))
    await bare_gang(lab, "malformed", 1, minResources={"cpu": "-1"})
    await bare_gang(lab, "fine", 1)
    assert "Parallel" in await state(lab, "ordered", "Pending", "CannotReachMinMember")
    assert "parallelism" in await state(lab, "narrow", "Pending", "CannotReachMinMember")
    assert (
        "spec.template.metadata.annotations"
        in (await event(lab, "MisplacedMinMember", "misplaced"))["note"]
    )
    assert "absent" in (await event(lab, "GroupNotFound", "orphan"))["note"]
    assert "minResources" in await state(lab, "malformed", "Pending", "Malformed")
    await lab.ready("fine", 1)


@pytest.mark.alone
async def test_a_gang_that_ran_and_lost_a_member_is_only_reported(steward, lab, history):
    steward.run(gang={"placementSeconds": 4, "backoffSeconds": 3})
    await bare_gang(lab, "a", 2)
    first, second = await lab.ready("a", 2)
    await state(lab, "a", "Running")
    await lab.client.delete(PODS.at(*first.key))
    await state(lab, "a", "Running", "MembersLost")
    await history.catch_up()
    assert history.now(second).active


async def never_whole(lab, **options):
    """Make the group `a`, whose queue skips the fit, and return a pod of which only one can be placed."""
    unchecked = {"name": lab.namespace, "annotations": {"podsteward.io/fit": "capability"}}
    await lab.client.create(QUEUES.at(), QUEUES.manifest(unchecked))
    await lab.create(POD_GROUPS, "a", spec={"minMember": 3, "queue": lab.namespace})
    apart = {"topologyKey": "kubernetes.io/os", "labelSelector": {"matchLabels": {"app": "a"}}}
    return member(lab, "a", affinity={"podAntiAffinity": {REQUIRED: [apart]}}, **options)


@pytest.mark.alone
async def test_a_job_that_is_not_placed_is_suspended_not_failed_and_tried_again(
    steward, lab, history
):
    steward.run(gang={"placementSeconds": 4, "backoffSeconds": 3})
    await lab.deploy(
        "a", await never_whole(lab, restartPolicy="Never"), JOBS, parallelism=3, backoffLimit=0
    )
    await event(lab, "Suspended", "a")
    await until("a second attempt", lambda: len(history.ever(placed("a"))) >= 2)
    assert not (await lab.client.get(JOBS.at(lab.namespace, "a"), dict))["status"].get("failed")
    assert (await event(lab, "RolledBack", "a"))["type"] == "Warning"


@pytest.mark.alone
async def test_other_members_are_rolled_back_through_the_drain(steward, lab, history):
    steward.run(gang={"placementSeconds": 4, "backoffSeconds": 3})
    await lab.deploy("a", await never_whole(lab, labels=DRAINED, **GATED), REPLICA_SETS, replicas=3)
    first = await until(
        "a partial start", lambda: len(p := [*filter(placed("a"), history.pods)]) == 1 and p
    )
    await history.gone(*first)
    assert history.ever(marked) >= {pod.uid for pod in first}
    await until("a second attempt", lambda: len(history.ever(placed("a"))) >= 2)


@pytest.mark.alone
async def test_bare_pods_are_rolled_back_only_if_the_group_allows_it(steward, lab, history):
    steward.run(gang={"placementSeconds": 4, "backoffSeconds": 3})
    pod = await never_whole(lab)
    for number in range(3):
        await lab.create(PODS, f"a-{number}", **pod)
    await state(lab, "a", "Inqueue", "PartialGang")
    pods = await lab.pods()
    assert len(pods) == 3
    allow = {"metadata": {"annotations": {"podsteward.io/roll-back-bare-pods": "true"}}}
    await lab.client.patch(POD_GROUPS.at(lab.namespace, "a"), allow)
    await history.gone(*pods)


@IN_TURN
async def test_volcano_pods_are_never_gated_and_without_their_scheduler_reserve_nothing(
    steward, lab
):
    steward.run_as_usual()
    await lab.create(POD_GROUPS, "v", spec={"minMember": 4})
    await lab.deploy("v", member(lab, "v", schedulerName="volcano"), REPLICA_SETS, replicas=4)
    await says(lab, "v", "NoScheduler", "gang.standInForVolcano")
    assert "PodGroup v" in (await event(lab, "FailedCreate", "v"))["note"]
    assert (
        "schedulingGates"
        not in (await lab.create(PODS, "bare", **member(lab, "v", schedulerName="volcano")))["spec"]
    )
    await bare_gang(lab, "all", 4)
    await lab.ready("all", 4)
    with pytest.raises(Invalid, match="jdb-min-available"):
        await lab.create(
            PODS,
            "bad",
            **member(lab, "v", annotations={GROUP: "v", "volcano.sh/jdb-min-available": "0"}),
        )


@pytest.mark.alone
async def test_beside_volcano_the_admitter_is_passive_and_follows_its_phase(steward, lab):
    steward.run_as_usual()
    await lab.deploy("scheduler", template(idle()))
    await lab.client.patch(
        DEPLOYMENTS.at(lab.namespace, "scheduler"),
        {"metadata": {"labels": {"app": "volcano-scheduler"}}},
    )

    async def passive():
        probe = template(idle(), annotations={MIN_MEMBER: "5"})
        pod = PODS.manifest(probe["metadata"] | {"name": "probe"}, spec=probe["spec"])
        return (
            "schedulingGates"
            not in (await lab.client.create(PODS.at(lab.namespace), pod, {"dryRun": "All"}))["spec"]
        )

    await until("Volcano to be seen", passive)
    await lab.deploy("auto", member(lab, "auto", annotations={MIN_MEMBER: "5"}), replicas=1)
    await lab.ready("auto", 1)  # Nobody would make its group, so it is not held.
    await bare_gang(lab, "a", 2)
    await bare_gang(lab, "b", 1)
    await set_phase(lab, "b", "Inqueue")
    await lab.ready("b", 1)
    assert "status" not in await lab.client.get(POD_GROUPS.at(lab.namespace, "a"), dict)
    await lab.client.delete(DEPLOYMENTS.at(lab.namespace, "scheduler"))
    await lab.ready("a", 2)


@pytest.mark.alone
async def test_switching_gang_off_opens_its_gates(steward, lab):
    steward.run_as_usual()
    await lab.create(PODS, "p", **member(lab, "absent"))
    steward.run(gang={"mode": "off"})
    await lab.ready("absent", 1)


@pytest.mark.parametrize("kind", [REPLICA_SETS, STATEFUL_SETS, JOBS], ids=lambda kind: kind.kind)
@pytest.mark.alone
async def test_deny_refuses_an_owner_and_wakes_it_on_admission(steward, lab, history, kind):
    steward.run(gang={"hold": "deny"})
    await bare_gang(lab, "first", 3)  # Bare pods would not retry, so they are gated.
    await lab.ready("first", 3)
    await lab.create(POD_GROUPS, "a", spec={"minMember": 3})
    spec = {"parallelism": 3} if kind is JOBS else {"replicas": 3}
    spec |= {"podManagementPolicy": "Parallel"} if kind is STATEFUL_SETS else {}
    await lab.create(SERVICE_ACCOUNTS, "a")
    pod = member(lab, "a", restartPolicy="Never" if kind is JOBS else "Always")
    pod["spec"]["serviceAccountName"] = "a"
    await lab.deploy("a", pod, kind, **spec)
    await state(lab, "a", "Pending", "NotEnoughResources")

    async def refused_by_us():
        return any("PodGroup a" in each["note"] for each in await events(lab, "FailedCreate", "a"))

    await until("our refusal", refused_by_us)
    assert await lab.pods("a") == []

    # A retry of the owner's own could come before our wake-up, and make that needless. Without
    # its account it can create nothing until it has been woken.
    await lab.client.delete(SERVICE_ACCOUNTS.at(lab.namespace, "a"))
    await finish(lab, "first")

    async def woken():
        owner = await lab.client.get(kind.at(lab.namespace, "a"), Object)
        return owner if "podsteward.io/woken" in owner.annotations else None

    assert (await until("the wake-up", woken)).metadata.generation == 1
    await lab.create(SERVICE_ACCOUNTS, "a")
    await lab.ready("a", 3)


@pytest.mark.alone
async def test_deny_checks_the_quota_of_pods_that_do_not_exist_yet(steward, lab):
    steward.run(gang={"hold": "deny"})
    await quota_of(lab, "small", 2)
    await bare_gang(lab, "barrier", 1, gpus=0)
    await lab.ready("barrier", 1)
    await lab.deploy("a", member(lab, "a", annotations={MIN_MEMBER: "3"}), REPLICA_SETS, replicas=3)
    assert "2 in all in ResourceQuota small" in (await event(lab, "NeverFits"))["note"]
    await lab.client.delete(RESOURCE_QUOTAS.at(lab.namespace, "small"))
    await lab.ready("a", 3)


@pytest.mark.alone
async def test_strict_is_volcanos_original_rule_and_wakes_owners_with_the_admitter_off(
    steward, lab
):
    steward.run(gang={"hold": "strict", "admitter": "off"})

    async def answer(name, group, scheduler="volcano"):
        pod = template(idle(), annotations={GROUP: group} if group else {}, schedulerName=scheduler)
        try:
            assert "schedulingGates" not in (await lab.create(PODS, name, **pod))["spec"]
        except Invalid as refusal:
            assert refusal.code == 400
            return str(refusal).partition("denied the request: ")[2]
        return "allowed"

    here = lab.namespace
    assert (await answer("a", "g")).startswith(f"failed to get PodGroup for pod <{here}/a>: ")
    assert await answer("b", "g", "default-scheduler") == await answer("c", "") == "allowed"
    await lab.create(POD_GROUPS, "g", spec={"minMember": 2})
    assert await answer("d", "g") == "allowed"
    await set_phase(lab, "g", "Pending")
    assert (
        await answer("e", "g")
        == f"failed to create pod <{here}/e> as the podgroup phase is Pending"
    )

    await lab.deploy("rs", member(lab, "g", schedulerName="volcano"), REPLICA_SETS, replicas=2)
    await until("a refusal", lambda: events(lab, "FailedCreate", "rs"))
    await set_phase(lab, "g", "Inqueue")
    assert await answer("f", "g") == "allowed"
    await until("its pods", lambda: lab.pods("rs"))
    await lab.create(POD_GROUPS, "h", spec={"minMember": 2}, status={"phase": "Pending"})
    unfit = member(lab, "h", schedulerName="volcano", serviceAccountName="absent")
    # Its own retries cannot pre-empt ours.
    await lab.deploy("stuck", unfit, REPLICA_SETS, replicas=2)
    await set_phase(lab, "h", "Inqueue")

    async def woken():
        owner = await lab.client.get(REPLICA_SETS.at(lab.namespace, "stuck"), Object)
        return "podsteward.io/woken" in owner.annotations

    await until("the wake-up", woken)


@pytest.mark.alone
async def test_a_leader_killed_after_every_write_overbooks_nothing(steward, lab, history):
    def here(method, path, body):
        return f"/{lab.namespace}/pod" in path

    async with (
        steward.webhook_alone(lab.client),
        steward.crashing(
            lab.client, "podsteward-leader", "controller", after=here, config={}
        ) as deaths,
    ):
        await asyncio.gather(bare_gang(lab, "a", 3), bare_gang(lab, "b", 3))
        (first,) = await until(
            "a winner", lambda: [n for n in "ab" if history.counts(placed(n))[-1:] == [3]]
        )
        await state(lab, first, "Running")
        await lab.ready(first, 3)
        await history.catch_up()
        assert max(history.counts(lambda pod: not pod.spec.scheduling_gates)) == 3
        await finish(lab, first)
        await lab.ready("b" if first == "a" else "a", 3)
    assert len(deaths) >= 5


@IN_TURN
async def test_a_recreated_group_does_not_count_its_predecessors_finished_pods(
    steward, lab, history
):
    steward.run_as_usual()
    await bare_gang(lab, "a", 2)
    await lab.ready("a", 2)
    await finish(lab, "a")
    await state(lab, "a", "Completed")
    await lab.client.delete(POD_GROUPS.at(lab.namespace, "a"))
    ended = int(time.time())
    await until("the next second, as Kubernetes counts no finer", lambda: time.time() > ended + 1)
    await lab.create(POD_GROUPS, "a", spec={"minMember": 2})
    assert "schedulingGates" in (await lab.create(PODS, "again", **member(lab, "a")))["spec"]
    await says(lab, "a", "NotEnoughTasks", "needs 2 members, 1 exist")


@pytest.mark.parametrize("kind", [JOBS, REPLICA_SETS], ids=lambda kind: kind.kind)
@IN_TURN
async def test_two_half_created_gangs_do_not_deadlock_on_a_quota(steward, lab, history, kind):
    steward.run_as_usual()
    await quota_of(lab, "four", 4)
    size, policy = ("parallelism", "Never") if kind is JOBS else ("replicas", "Always")
    for name in "ab":
        await lab.create(POD_GROUPS, name, spec={"minMember": 3})
        await lab.deploy(name, member(lab, name, restartPolicy=policy), kind, **{size: 2})
    await until("two pods each", lambda: len(history.pods) == 4)
    for name in "ab":
        await lab.client.patch(kind.at(lab.namespace, name), {"spec": {size: 3}})
    (first,) = await until(
        "a winner", lambda: [n for n in "ab" if history.counts(placed(n))[-1] == 3]
    )
    second = "b" if first == "a" else "a"
    await state(lab, second, "Pending", "QuotaExceeded")
    await lab.client.delete(kind.at(lab.namespace, first), {"propagationPolicy": "Background"})
    await lab.ready(second, 3)


@IN_TURN
async def test_an_automatic_group_follows_its_template_or_says_why_it_cannot_be_made(steward, lab):
    steward.run_as_usual()
    nameless = {MIN_MEMBER: "1", "scheduling.volcano.sh/queue-name": "q" * 300}
    await lab.deploy("bad", member(lab, "bad", annotations=nameless), REPLICA_SETS)
    assert "spec.queue" in (await event(lab, "GroupWriteRefused", "bad"))["note"]
    pod = member(lab, "db", annotations={MIN_MEMBER: "30"})
    await lab.deploy("db", pod, STATEFUL_SETS, replicas=2, podManagementPolicy="Parallel")
    await event(lab, "CannotReachMinMember")
    fewer = {"spec": {"template": {"metadata": {"annotations": {MIN_MEMBER: "2"}}}}}
    await lab.client.patch(STATEFUL_SETS.at(lab.namespace, "db"), fewer)
    await lab.ready("db", 2)
