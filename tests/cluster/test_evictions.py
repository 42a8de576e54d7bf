import asyncio
from collections import Counter

import pytest

from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.features.drain.webhook.eviction_slots import EvictionSlots
from podsteward.kube.errors import Conflict, Invalid, NotFound, TooManyRequests
from podsteward.kube.resources import DEPLOYMENTS, NODES, PODS, STATEFUL_SETS
from podsteward.sandbox.lab import template, until
from tests.support.api import (
    DRAINED,
    budget,
    evict,
    fresh,
    gate,
    hooked,
    kubectl,
    marked,
    ready_pod,
    refused,
)
from tests.support.steward import HOME


@pytest.fixture(autouse=True)
async def running(steward, client):
    steward.run_as_usual()
    yield
    for node in steward.sandbox.layout.node_names:
        await client.patch(NODES.at(name=node), {"spec": {"unschedulable": False}})


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
@pytest.mark.alone
async def test_an_evictor_that_retries_ends_the_pod_itself(steward, lab, history, version):
    """As cluster-autoscaler does, by name, and Karpenter, by UID."""
    steward.run(drain={"seconds": 1, "handOffSeconds": 900, "deadlineSeconds": 900})
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED))
    options = {"preconditions": {"uid": pod.uid}} if version == "v1" else {}
    await refused(evict(lab.client, pod, version, **options))

    async def accepted():
        try:
            await evict(lab.client, pod, version, **options)
        except TooManyRequests:
            return False
        except NotFound:  # The node was quick. To an evictor, that is done too.
            pass
        return True

    await until("the eviction", accepted)
    await history.gone(pod)
    assert not history.ever(lambda each: each.terminating and each.ready)


async def test_an_evictor_that_gives_up_is_finished_for_after_the_hand_off(lab, history):
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED))
    await refused(evict(lab.client, pod))
    await history.gone(pod)
    began = mark_of(history.first(pod, marked)).started.timestamp()
    assert history.when(pod, lambda each: each.terminating) - began >= 8


async def test_concurrent_evictions_take_only_the_budgets_slots(lab, history):
    await lab.deploy("web", template(hooked(), labels=DRAINED), replicas=5)
    pods = await lab.ready("web", 5)
    await budget(lab, "web", 2, minAvailable=3)
    answers = await asyncio.gather(*(refused(evict(lab.client, pod)) for pod in pods))
    assert sum("under way" in answer for answer in answers) == 2
    assert sum("disruption budget" in answer for answer in answers) == 3
    for pod, answer in zip(pods, answers, strict=True):
        assert marked(now := await fresh(lab, pod)) == ("under way" in answer)
        assert marked(now) or gate(now) == "True"


async def test_dry_runs_and_wrong_preconditions_touch_nothing(sandbox, lab):
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED))
    await evict(lab.client, pod, dryRun=["All"])
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}}
    await lab.client.create(PODS.at(*pod.key, "eviction"), eviction, {"dryRun": "All"})
    with pytest.raises(Conflict):
        await evict(lab.client, pod, preconditions={"uid": "another"})
    assert not marked(now := await fresh(lab, pod)) and now.active


@pytest.mark.alone
async def test_kubectl_drain_completes_with_one_replica_and_spares_the_successor(
    sandbox, lab, history
):
    """Once unready, this pod could never pass the API server's own look at the budget."""
    await lab.deploy("db", template(hooked(), labels=DRAINED), STATEFUL_SETS)
    (pod,) = await lab.ready("db", 1)
    await budget(lab, "db", 1, maxUnavailable=1)
    await kubectl(sandbox, "drain", pod.spec.node_name, "--pod-selector=app=db")
    (successor,) = await lab.ready("db", 1, none_of={pod.uid})
    await history.catch_up()
    assert history.ever(marked) == {pod.uid} and history.ever(lambda _: True) == {
        pod.uid,
        successor.uid,
    }


@pytest.mark.alone
async def test_a_late_retry_by_name_does_not_hit_the_successor(lab):
    hasty = {"podsteward.io/drain-deadline-seconds": "2"}
    await lab.deploy("db", template(hooked(), labels=DRAINED, annotations=hasty), STATEFUL_SETS)
    (pod,) = await lab.ready("db", 1)
    await lab.client.patch(NODES.at(name=pod.spec.node_name), {"spec": {"unschedulable": True}})
    await refused(evict(lab.client, pod))
    (successor,) = await lab.ready("db", 1, none_of={pod.uid})
    with pytest.raises(NotFound, match="successor"):
        await evict(lab.client, pod)
    assert not marked(await fresh(lab, successor))
    await lab.client.patch(
        NODES.at(name=successor.spec.node_name), {"spec": {"unschedulable": True}}
    )
    await refused(evict(lab.client, successor))  # Now its own node is being drained.


@pytest.mark.alone
async def test_eviction_handling_can_be_switched_off(steward, lab, history):
    steward.run(drain={"evictions": False})
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED))
    await evict(lab.client, pod)
    await history.gone(pod)
    assert not history.ever(marked)


@pytest.mark.alone
async def test_with_podsteward_down_a_node_drains_as_stock(steward, sandbox, lab, history):
    async with steward.webhook_alone(lab.client):
        gates = [{"conditionType": "pod.kusionstack.io/service-ready"}]
        listing = template(hooked(), labels=DRAINED | {"app": "p"}, readinessGates=gates)
        await lab.create(PODS, "p", **listing)
        (pod,) = await until(
            "the pod to run", lambda: [p for p in history.pods if p.status.phase == "Running"]
        )
        assert not pod.ready  # A pod that lists the gate itself waits for the controller.
        open_gate = {"conditions": [{"type": "pod.kusionstack.io/service-ready", "status": "True"}]}
        await lab.client.patch(
            PODS.at(*pod.key, "status"), {"status": open_gate}, "strategic-merge"
        )
        await lab.ready("p", 1)
        sandbox.daemons.kill("podsteward-webhook")
        await kubectl(sandbox, "drain", pod.spec.node_name, "--pod-selector=app=p", "--force")
    assert not history.ever(marked)


@pytest.mark.alone  # It uses up the burst of routine Events, for which other tests wait.
async def test_a_whole_node_of_evictions_under_one_budget_leaves_no_pod_undrained(lab, history):
    for number in range(60):
        await lab.create(PODS, f"p{number}", **template(hooked(), labels=DRAINED | {"app": "web"}))
    pods = await lab.ready("web", 60)
    await budget(lab, "web", 60, minAvailable=0)

    async def insist(pod):
        while "under way" not in await refused(evict(lab.client, pod)):
            await asyncio.sleep(1)

    await asyncio.gather(*map(insist, pods))
    await history.gone(*pods)
    assert not history.ever(lambda each: each.terminating and each.ready)


async def test_an_eviction_with_bad_options_is_left_to_the_api_server(lab):
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED))
    with pytest.raises(Invalid, match="propagationPolicy"):
        await evict(lab.client, pod, propagationPolicy="background")
    assert not marked(await fresh(lab, pod))


@pytest.mark.alone
async def test_kubectl_drain_without_evictions_waits_for_the_drain(sandbox, lab, history):
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED))
    flags = ("--pod-selector=app=p", "--force", "--disable-eviction")
    await kubectl(sandbox, "drain", pod.spec.node_name, *flags)
    await history.gone(pod)
    assert history.ever(marked) and not history.ever(lambda each: each.terminating and each.ready)


@pytest.mark.parametrize(
    ("kind", "spec", "cap"),
    [
        (DEPLOYMENTS, {}, 1),
        (DEPLOYMENTS, {"strategy": {"rollingUpdate": {"maxUnavailable": "60%"}}}, 2),
        (STATEFUL_SETS, {"podManagementPolicy": "Parallel"}, 1),
    ],
    ids=["default", "60%", "StatefulSet"],
)
async def test_an_evictor_that_goes_on_after_a_429_drains_only_the_cap(
    lab, history, kind, spec, cap
):
    """As the VPA's updater and the descheduler do."""
    slow = template(hooked(), labels=DRAINED, annotations={"podsteward.io/drain-seconds": "80"})
    await lab.deploy("web", slow, kind, replicas=4, **spec)
    pods = await lab.ready("web", 4)
    answers = [await refused(evict(lab.client, pod)) for pod in pods]
    assert ["under way" in each for each in answers] == [True] * cap + [False] * (4 - cap)
    await until("the gates", lambda: len(history.ever(lambda pod: gate(pod) == "False")) == cap)
    for pod, answer in zip(pods[cap:], answers[cap:], strict=True):
        assert "no PodDisruptionBudget" in answer and await fresh(lab, pod) == pod


async def test_replicas_of_the_webhook_share_one_cap(lab):
    await lab.deploy("web", template(hooked(), labels=DRAINED), replicas=8)
    pods = await lab.ready("web", 8)
    verdicts = await asyncio.gather(
        *(EvictionSlots(lab.client, home=HOME).reserve(p) for p in pods)
    )
    assert Counter(each and each.reason for each in verdicts) == {None: 2, "EvictionCap": 6}


@pytest.mark.alone
async def test_kubectl_drain_completes_under_the_cap_though_no_replacement_fits(
    sandbox, lab, history
):
    here = template(hooked(), labels=DRAINED, nodeSelector={"kubernetes.io/hostname": "node1"})
    here["metadata"]["annotations"] = {"podsteward.io/replace-first": "false"}
    await lab.deploy("capped", here, replicas=2)
    pods = await lab.ready("capped", 2)
    await kubectl(sandbox, "drain", "node1", "--pod-selector=app=capped")
    await history.catch_up()
    assert history.ever(marked) == {pod.uid for pod in pods}
    assert max(history.counts(lambda pod: pod.active and marked(pod))) == 1
