"""A draining pod in its Services and its budget, beside Kubernetes' own controllers."""

import asyncio
import json
from datetime import timedelta

import pytest

from podsteward.core import traffic
from podsteward.core.objects import Object, timestamp
from podsteward.kube.resources import (
    DISRUPTION_BUDGETS,
    ENDPOINT_SLICES,
    ENDPOINTS,
    MUTATING_WEBHOOKS,
    PODS,
    SERVICES,
)
from podsteward.runtime import clock, process
from podsteward.runtime.informer import Informer
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    LEAVING,
    LISTED,
    TO_DELETE,
    budget,
    budget_allows,
    delete_once,
    edit,
    endpoint,
    endpoint_becomes,
    event,
    evict,
    fresh,
    gate,
    hooked,
    marked,
    ready_pod,
    refused,
)
from tests.support.endpoints import Slice

SLOW = {"podsteward.io/drain-seconds": "80"}
TERMINATING = "podsteward.io/terminating"
WITH_AND_WITHOUT = pytest.mark.parametrize("gated", [True, False], ids=["gate", "no-gate"])


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def serving(lab, replicas, *, gated, annotations=SLOW):
    """A Deployment and its Service. Pods with no gate are older than their opt-in."""
    await lab.expose("web")
    pod = template(hooked(), labels=DRAINED if gated else {}, annotations=annotations | LISTED)
    await lab.deploy("web", pod, replicas=replicas)
    for pod in (pods := await lab.ready("web", replicas)):
        await edit(lab.client, pod, labels=DRAINED)
        await endpoint_becomes(lab, "web", pod, IN_SERVICE)
    return pods


async def listed(lab):
    """The subsets of the older kind."""
    return (await lab.client.get(ENDPOINTS.at(lab.namespace, "web"), dict)).get("subsets", [])


async def comes_to_list(lab, *pods):
    async def reached():
        subsets = await listed(lab)
        ready = [a["targetRef"]["uid"] for each in subsets for a in each.get("addresses", ())]
        return sorted(ready) == sorted(p.uid for p in pods) and "notReadyAddresses" not in str(
            subsets
        )

    await until("the Endpoints", reached)


async def nothing_is_left(lab):
    async def clean():
        found = [
            await lab.client.list_all(k.at(lab.namespace), Object)
            for k in (ENDPOINT_SLICES, ENDPOINTS)
        ]
        return "podsteward.io" not in str(found)

    await until("our annotations to go", clean)


@WITH_AND_WITHOUT
async def test_the_only_pod_is_terminating_and_serving_throughout_and_returns_on_a_cancel(
    lab, history, gated
):
    (pod,) = await serving(lab, 1, gated=gated)
    await comes_to_list(lab, pod)
    before, states = await listed(lab), []
    slices = Informer(lab.client, ENDPOINT_SLICES, Slice, namespace=lab.namespace)
    slices.subscribe(lambda _, new: states.extend(each["conditions"] for each in new.endpoints))
    async with process.running(slices.run):
        await slices.synced.wait()
        await refused(delete_once(lab.client, pod))
        await history.reaches(pod, lambda each: gate(each) == "False" and each.ready != gated)
        assert await endpoint(lab, "web", pod) == LEAVING
        await comes_to_list(lab)

        await edit(lab.client, pod, labels={TO_DELETE: None})
        await endpoint_becomes(lab, "web", pod, IN_SERVICE)
        await comes_to_list(lab, pod)
        await nothing_is_left(lab)
    assert all(each["serving"] for each in states) and len(states) < 10
    assert await listed(lab) == before
    await until(
        "our condition to follow", lambda: gate(history.now(pod)) == ("True" if gated else None)
    )


@WITH_AND_WITHOUT
async def test_later_writes_of_kubernetes_keep_it_and_a_new_service_gets_it(lab, history, gated):
    leaving, staying = await serving(lab, 2, gated=gated)
    await refused(delete_once(lab.client, leaving))
    await endpoint_becomes(lab, "web", leaving, LEAVING)
    newcomer = await ready_pod(lab, "newcomer", template(idle(), annotations=LISTED))
    await edit(lab.client, newcomer, labels={"app": "web"})
    await endpoint_becomes(lab, "web", newcomer, IN_SERVICE)
    assert await endpoint(lab, "web", leaving) == LEAVING
    await comes_to_list(lab, staying, newcomer)

    await lab.create(SERVICES, "late", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    await endpoint_becomes(lab, "late", leaving, LEAVING)
    await lab.client.delete(PODS.at(*leaving.key), {"gracePeriodSeconds": 0})
    await nothing_is_left(lab)


async def test_a_restart_shows_the_same_and_its_end_puts_the_pod_back(lab, history):
    (pod,) = await serving(lab, 1, gated=False, annotations={})
    claim = json.dumps({"uid": pod.uid, "until": timestamp(clock.now() + timedelta(seconds=300))})
    await edit(lab.client, pod, annotations={"withdraw.podsteward.io/test": claim})
    await history.reaches(pod, traffic.withdrawn)
    assert await endpoint(lab, "web", pod) == LEAVING
    await edit(lab.client, pod, annotations={"withdraw.podsteward.io/test": None})
    await endpoint_becomes(lab, "web", pod, IN_SERVICE)
    await comes_to_list(lab, pod)


async def test_a_headless_service_for_peers_keeps_the_pod_as_on_stock(lab, history):
    await lab.expose("web", clusterIP="None", publishNotReadyAddresses=True)
    pod = await ready_pod(lab, "web", template(hooked(), labels=DRAINED, annotations=SLOW | LISTED))
    await endpoint_becomes(lab, "web", pod, IN_SERVICE)
    await refused(delete_once(lab.client, pod))
    await endpoint_becomes(lab, "web", pod, (True, False, False))


async def test_the_budget_hears_of_a_pod_with_no_gate(lab, history):
    deleted, other, _ = await serving(lab, 3, gated=False)
    await budget(lab, "web", 1, minAvailable=2)
    await refused(delete_once(lab.client, deleted))
    await budget_allows(lab, "web", 0)
    assert (await fresh(lab, deleted)).ready
    assert "disruption budget" in await refused(evict(lab.client, other))
    await edit(lab.client, deleted, labels={TO_DELETE: None})
    await budget_allows(lab, "web", 1)


async def test_evictions_of_pods_with_no_gate_take_turns_within_their_budget(lab, history):
    pods = await serving(lab, 3, gated=False, annotations={})
    await budget(lab, "web", 1, maxUnavailable=1)
    await asyncio.gather(*map(lab.evict, pods[:2]))
    await history.catch_up()
    assert history.ever(marked) == {pod.uid for pod in pods[:2]}
    assert max(history.counts(lambda pod: pod.active and marked(pod))) == 1


async def test_a_slot_that_is_being_handed_to_the_api_server_is_not_free_for_another_pod(
    lab, history
):
    first, second, _ = await serving(lab, 3, gated=False)
    await budget(lab, "web", 1, maxUnavailable=1)
    await refused(evict(lab.client, first))
    await history.reaches(first, lambda pod: gate(pod) == "False")
    # By this refusal the leader has looked at the budget, and we count as an evictor that retries.
    assert "disruption budget" in await refused(evict(lab.client, second))
    handed = {"disruptedPods": {first.name: None}, "disruptionsAllowed": 1}
    await lab.client.patch(
        DISRUPTION_BUDGETS.at(lab.namespace, "web", "status"), {"status": handed}
    )
    assert "disruption budget" in await refused(evict(lab.client, second))
    assert not marked(await fresh(lab, second))


async def test_an_entry_that_has_expired_or_is_unreadable_withdraws_nothing(lab):
    (pod,) = await serving(lab, 1, gated=True)
    hooks = (await lab.client.get(MUTATING_WEBHOOKS.at(name="zz-podsteward"), dict))["webhooks"]
    for hook in (chosen := [each for each in hooks if each["name"].startswith("endpoint")]):
        assert (
            hook["failurePolicy"] == "Ignore"
            and TERMINATING in hook["matchConditions"][0]["expression"]
        )
    (found,) = await lab.client.list_all(ENDPOINT_SLICES.at(lab.namespace), Object)
    expired = json.dumps({pod.uid: {"pod": pod.name, "until": timestamp(clock.now())}})
    for text in (expired, "[not JSON"):
        patch = {"metadata": {"annotations": {TERMINATING: text}}}
        after = await lab.client.patched(ENDPOINT_SLICES.at(*found.key), patch, view=Object)
        assert TERMINATING not in after.annotations
    assert len(chosen) == 2 and await endpoint(lab, "web", pod) == IN_SERVICE


@pytest.mark.alone
async def test_with_the_webhook_down_kubernetes_has_its_way_and_nobody_fights(
    steward, lab, history
):
    (pod,) = await serving(lab, 1, gated=False)
    (before,) = await lab.client.list_all(ENDPOINT_SLICES.at(lab.namespace), Object)
    steward.stop()
    async with steward.controller_behind_proxy():
        claim = json.dumps(
            {"uid": pod.uid, "until": timestamp(clock.now() + timedelta(seconds=300))}
        )
        await edit(lab.client, pod, annotations={"withdraw.podsteward.io/test": claim})
        assert "do not reach the webhook" in (await event(lab, "EndpointsUnchanged"))["note"]
        after = await lab.client.get(ENDPOINT_SLICES.at(*before.key), Object)
        assert after.metadata.generation == before.metadata.generation
        await comes_to_list(lab, pod)
        await edit(lab.client, pod, annotations={"withdraw.podsteward.io/test": None})
        await nothing_is_left(lab)


@pytest.mark.alone
async def test_a_pod_that_goes_between_two_leaders_leaves_no_annotation(steward, lab):
    pod, _ = await serving(lab, 2, gated=False)
    await refused(delete_once(lab.client, pod))

    async def is_annotated():
        return TERMINATING in (await lab.client.get(path, Object)).annotations

    async def has_left_its_slice():
        slices = await lab.client.list_all(ENDPOINT_SLICES.at(lab.namespace), Slice)
        return pod.uid not in str([each.endpoints for each in slices])

    path = ENDPOINTS.at(lab.namespace, "web")
    await until("the Endpoints to be annotated", is_annotated)
    async with steward.webhook_alone(lab.client):
        await lab.client.delete(PODS.at(*pod.key), {"gracePeriodSeconds": 0})
        await until("the pod to leave its slice", has_left_its_slice)
        for each in await lab.client.list_all(ENDPOINT_SLICES.at(lab.namespace), Object):
            cleared = {
                "metadata": {"annotations": {TERMINATING: None}}
            }  # As a leader's last write.
            await lab.client.patch(ENDPOINT_SLICES.at(*each.key), cleared)
        assert await is_annotated()
        async with steward.controller_behind_proxy():
            await nothing_is_left(lab)
