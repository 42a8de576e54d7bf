"""Pods that ask to be stopped after their siblings."""

import asyncio

import pytest

from podsteward.kube.resources import DEPLOYMENTS, STATEFUL_SETS
from podsteward.runtime import clock
from podsteward.sandbox.lab import idle, template, until, web
from podsteward.sandbox.load import answers
from tests.support.api import (
    DRAINED,
    PROTECTOR,
    as_json,
    budget,
    edit,
    event,
    events,
    evict,
    fresh,
    hooked,
    marked,
    refused,
    scale,
)

BY_LABEL = {"podsteward.io/stop-last": "role=primary"}
BY_CHECK = {"podsteward.io/stop-last-check": ":8080/busy"}
COST, TURN = "controller.kubernetes.io/pod-deletion-cost", "podsteward.io/drain-turn"
WAYS = pytest.mark.parametrize("container", [idle(), hooked()], ids=["sleep", "gate"])


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def deployed(lab, replicas, container=None, kind=DEPLOYMENTS, annotations=BY_LABEL, **spec):
    # A ReplicaSet first takes the pods that share a node, so all do.
    there = {"kubernetes.io/hostname": "node2"}
    pod = template(container or idle(), labels=DRAINED, annotations=annotations, nodeSelector=there)
    await lab.deploy("app", pod, kind, replicas=replicas, **spec)
    return await lab.ready("app", replicas)


async def promote(lab, *pods):
    for pod in pods:
        await edit(lab.client, pod, labels={"role": "primary"})


def leaving_order(history, pods, or_when=lambda pod: False):
    def left(pod):
        return history.when(pod, lambda each: each.terminating or or_when(each))

    return [pod.name for pod in sorted(pods, key=left)]


async def test_a_scale_down_takes_the_idle_and_never_touches_a_spared_pod(lab, history):
    waits = {"podsteward.io/drain-check": ":8080/idle"}
    await deployed(lab, 3, web(), annotations=BY_CHECK | waits)
    await scale(lab, DEPLOYMENTS, "app", 5)
    pods = await lab.ready("app", 5)
    busy = sorted(pods, key=lambda pod: pod.created)[-3:]  # Stock takes the newest.
    for pod in busy:
        await answers(pod.status.pod_ip, 8080, "/work/600")
    await scale(lab, DEPLOYMENTS, "app", 3)
    left = await lab.ready("app", 3)
    assert {pod.uid for pod in left} == {pod.uid for pod in busy}
    await history.catch_up()
    assert history.ever(lambda pod: marked(pod) or COST in pod.annotations).isdisjoint(
        pod.uid for pod in busy
    )
    assert await events(lab, "FailedDelete") == []


async def test_explain_says_who_was_chosen_and_when_all_ask_one_goes_all_the_same(sandbox, lab):
    (old,) = await deployed(lab, 1)
    await until("it to be older", lambda: (clock.now() - old.created).total_seconds() > 5)
    await scale(lab, DEPLOYMENTS, "app", 3)
    new = [pod for pod in await lab.ready("app", 3) if pod.uid != old.uid]
    await promote(lab, *new)
    await scale(lab, DEPLOYMENTS, "app", 1)
    (left,) = await lab.ready("app", 1)
    assert left.uid != old.uid
    told = await as_json(sandbox, "explain", "-n", lab.namespace, "deploy/app")
    notes = [each["note"] for each in told["timeline"] if each["reason"] == "Spared"]
    assert f"after {old.name}, as its labels match role in (primary)" in notes[0]


async def test_a_cost_of_the_users_own_comes_first_and_is_never_written(lab, history):
    cheap, dear, plain = await deployed(lab, 3)
    await promote(lab, cheap, plain)
    await edit(lab.client, cheap, annotations={COST: "-5"})
    await edit(lab.client, dear, annotations={COST: "5"})
    await scale(lab, DEPLOYMENTS, "app", 1)
    (left,) = await lab.ready("app", 1)
    assert (left.uid, left.annotations[COST]) == (dear.uid, "5")
    assert not history.ever(lambda pod: TURN in pod.annotations)


@WAYS
async def test_a_rollout_takes_the_primary_last(lab, history, container):
    one_by_one = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    pods = await deployed(lab, 4, container, strategy=one_by_one)
    await promote(lab, primary := max(pods, key=lambda pod: (pod.created, pod.uid)))
    await lab.roll("app")
    await lab.ready("app", 4, none_of={pod.uid for pod in pods})
    await history.catch_up()
    # Two drains may overlap, and the ReplicaSet then deletes both pods in one go.
    assert leaving_order(history, pods, or_when=marked)[-1] == primary.name


async def test_a_check_that_cannot_be_reached_is_no_preference(lab):
    await deployed(lab, 2, annotations=BY_CHECK)
    await scale(lab, DEPLOYMENTS, "app", 1)
    await lab.ready("app", 1)
    assert "cannot be reached" in (await event(lab, "StopLastIgnored"))["note"]


@WAYS
@pytest.mark.parametrize("policy", ["OrderedReady", "Parallel"])
async def test_an_update_follows_the_leader_and_keeps_the_partition(
    lab, history, container, policy
):
    strategy = {"rollingUpdate": {"partition": 1}}
    kept, *old = await deployed(
        lab, 4, container, STATEFUL_SETS, podManagementPolicy=policy, updateStrategy=strategy
    )
    await promote(lab, old[2])
    await edit(lab.client, old[1], finalizers=[PROTECTOR])  # Until the leader has changed.
    await history.restart(ready=4)
    await lab.roll("app", STATEFUL_SETS)
    await history.reaches(old[1], marked)
    await promote(lab, old[0])
    await edit(lab.client, old[2], labels={"role": None})
    await edit(lab.client, old[1], finalizers=None)
    new = await lab.ready("app", 4, none_of={pod.uid for pod in old})
    await history.catch_up()
    assert leaving_order(history, old) == ["app-2", "app-3", "app-1"] and new[0].uid == kept.uid
    assert min(history.counts(lambda pod: pod.active and pod.ready)) == 3
    assert len(history.ever(lambda _: True)) == 7  # None came back at the old revision.


async def test_where_a_member_would_come_back_outdated_the_order_is_stocks(lab, history):
    old = await deployed(lab, 2, kind=STATEFUL_SETS, updateStrategy={"type": "RollingUpdate"})
    await promote(lab, old[1])
    await lab.roll("app", STATEFUL_SETS)
    await lab.ready("app", 2, none_of={pod.uid for pod in old})
    await history.catch_up()
    assert leaving_order(history, old) == ["app-1", "app-0"]
    assert '"partition":0' in (await event(lab, "StopLastIgnored", "app"))["note"]


async def test_a_stateful_sets_scale_down_keeps_its_order(lab):
    first, second = await deployed(lab, 2, kind=STATEFUL_SETS)
    await promote(lab, second)
    await scale(lab, STATEFUL_SETS, "app", 1)
    assert [pod.uid for pod in await lab.ready("app", 1)] == [first.uid]


@WAYS
async def test_evictions_that_wait_together_take_the_leader_last(lab, history, container):
    pods = await deployed(lab, 3, container, STATEFUL_SETS, podManagementPolicy="Parallel")
    await promote(lab, pods[0])
    await budget(lab, "app", 1, maxUnavailable=1)
    await asyncio.gather(*map(lab.evict, pods))
    await history.gone(*pods)
    assert leaving_order(history, pods)[-1] == "app-0"


async def test_an_eviction_waits_for_another_only_until_its_deadline_and_no_record_stays(lab):
    hurried = BY_LABEL | {"podsteward.io/drain-deadline-seconds": "4"}
    leader, follower = await deployed(lab, 2, annotations=hurried)
    await promote(lab, leader)
    await budget(lab, "app", 0, maxUnavailable=0)
    assert "disruption budget" in await refused(evict(lab.client, follower))
    assert f"after {follower.name}" in await refused(evict(lab.client, leader))

    async def only_the_budget_refuses():
        await refused(evict(lab.client, follower))
        return "disruption budget" in await refused(evict(lab.client, leader))

    async def forgotten():
        return all([TURN not in (await fresh(lab, pod)).annotations for pod in (leader, follower)])

    await until("the deadline", only_the_budget_refuses)
    await until("the records to go", forgotten)
