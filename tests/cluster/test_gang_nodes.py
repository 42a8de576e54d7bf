"""Device claims, queue trees and pools at zero, against the real scheduler."""

import pytest

from podsteward.core.devices import CLASS_PREFIX
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS, PROVISIONING_REQUESTS
from podsteward.features.gang.rules.group.membership import is_unschedulable
from podsteward.kube.resources import JOBS, POD_TEMPLATES, PODS, RESOURCE_CLAIMS
from podsteward.sandbox.lab import Lab, until
from tests.support import claims
from tests.support.api import as_json, command
from tests.support.autoscalers import Autoscaler
from tests.support.gangs import finish, gang_job, new_queue, placed, says, state
from tests.support.history import History
from tests.support.random_gangs import HOST, REQUIRED
from tests.support.steward import HOME


def driver(fleet):
    return f"d{fleet.lab.namespace[-4:]}.test"


async def with_devices(fleet, *counts):
    name = fleet.lab.namespace[-4:]
    nodes = await fleet.add(*(0 for _ in counts))
    slices = (
        claims.resource_slice(driver(fleet), node, [claims.device()] * n)
        for node, n in zip(nodes, counts, strict=True)
    )
    template = claims.claim_template("one", claims.devices(claims.wish(name)))
    await fleet.create(claims.device_class(name, driver(fleet)), *slices, template)
    return CLASS_PREFIX + name


async def test_two_gangs_of_three_on_four_devices_take_turns(usual, lab, fleet, history):
    resource = await with_devices(fleet, 2, 2)
    await gang_job(fleet, "a", 3, 0, **claims.claiming("one"))
    await lab.ready("a", 3)
    await gang_job(fleet, "b", 3, 0, **claims.claiming("one"))
    await says(lab, "job/b", "NotEnoughResources", f"needs 3 {resource}, 1 free; held by job/a")
    await gang_job(fleet, "one", 1, 0, **claims.claiming("one"))
    await lab.ready("one", 1)
    assert not history.ever(placed("b"))
    await finish(lab, "a")
    await lab.ready("b", 3)


async def test_a_queue_takes_back_its_devices_and_queues_draws_the_tree(usual, sandbox, lab, fleet):
    resource = await with_devices(fleet, 4)
    team = await new_queue(lab, "team", capability={resource: 4})
    red, blue = [
        await new_queue(lab, each, parent=team, deserved={resource: 2}) for each in ("red", "blue")
    ]
    await gang_job(fleet, "red", 4, 0, queue=red, **claims.claiming("one"))
    await lab.ready("red", 4)
    assert f"`- {red}" in (await command(sandbox, "queues")).stdout
    (shown,) = (
        each for each in (await as_json(sandbox, "queues"))["queues"] if each["name"] == red
    )
    assert (shown["parent"], shown["resources"][0]["borrowed"]) == (team, 2)
    await gang_job(fleet, "blue", 2, 0, queue=blue, **claims.claiming("one"))
    await lab.ready("blue", 2)


async def test_a_forecast_finds_no_room_for_a_claim(sandbox, lab, fleet):
    await with_devices(fleet, 1, 0)
    await lab.deploy("web", fleet.member("web", 0, **claims.claiming("one")))
    (pod,) = await lab.ready("web", 1)
    (down,) = (await as_json(sandbox, "forecast", pod.spec.node_name))["downtime"]
    assert down["seconds"]["max"] is None


async def test_a_queue_keeps_to_its_node_group(usual, lab, fleet):
    (own,) = await fleet.add(2, **{keys.NODE_GROUP: "a100"})
    await fleet.add(8, **{keys.NODE_GROUP: "h100"})
    queue = await new_queue(lab, "a100", affinity={"nodeGroupAffinity": {REQUIRED: ["a100"]}})
    await gang_job(fleet, "a", 2, queue=queue)
    assert {pod.spec.node_name for pod in await lab.ready("a", 2)} == {own}
    await gang_job(fleet, "b", 1, queue=queue)
    await state(lab, "job/b", "Pending", "NotEnoughResources")


async def asking(lab, kind=PODS, view=Pod):
    return await lab.client.list_all(kind.at(HOME), view, {"labelSelector": keys.ROOM_FOR})


async def nothing_asks(lab, *kinds):
    async def all_gone():
        return not any([await asking(lab, kind, Object) for kind in kinds])

    await until("all that asks for nodes to go", all_gone)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("name", "at_first"),
    [("requests", 0), ("cluster-autoscaler", 0), ("karpenter", 0), ("karpenter", 1)],
)
async def test_a_gang_goes_from_too_few_nodes_to_running_with_no_node_too_many(
    usual, lab, fleet, name, at_first
):
    def is_released(pod):
        return pod.namespace == lab.namespace and not pod.spec.scheduling_gates

    await fleet.add(*[2] * at_first)
    async with (
        History.of(Lab(lab.client, "")) as history,  # One watch keeps two namespaces in order.
        Autoscaler(fleet, name, size=2).running(),
    ):
        nodes = set()
        history.pods.subscribe(
            lambda _, new: new and is_released(new) and nodes.add(len(fleet.names))
        )
        await gang_job(fleet, "a", 6)
        await lab.ready("a", 6)
        await nothing_asks(
            lab, PODS, POD_TEMPLATES, *[PROVISIONING_REQUESTS] * (name == "requests")
        )
        await history.catch_up()
    assert nodes == {3} and len(fleet.names) == 3
    assert not history.ever(lambda pod: is_released(pod) and is_unschedulable(pod))
    placeholders = history.counts(lambda pod: keys.ROOM_FOR in pod.labels)
    assert any(placeholders) == (name != "requests")
    assert not any(map(min, placeholders, history.counts(is_released)))


@pytest.mark.alone
@pytest.mark.parametrize(
    ("devices", "behind"),
    [(False, PODS), (True, PODS), (True, RESOURCE_CLAIMS)],
    ids=["plugin", "claims", "claims-behind"],
)
async def test_a_gang_takes_over_from_its_first_placeholders_while_a_watch_is_behind(
    steward, lab, fleet, devices, behind
):
    async def add_a_node():
        (node,) = await fleet.add(0 if devices else 2)
        if devices:
            await fleet.create(claims.resource_slice(driver(fleet), node, [claims.device()] * 2))

    await with_devices(fleet)
    async with (
        steward.webhook_alone(lab.client),
        steward.controller_behind_proxy() as proxy,
        History.of(Lab(lab.client, HOME)) as history,
        Autoscaler(fleet, "cluster-autoscaler", size=2, most=0).running(),
    ):
        proxy.lag = lambda request: 0.7 if request.path == behind.at() else 0
        await gang_job(fleet, "a", 4, int(not devices), **claims.claiming("one") if devices else {})
        await until("the placeholders", lambda: len(history.pods) == 4)
        await add_a_node()
        await until(
            "two to have a node", lambda: len(history.ever(lambda pod: pod.spec.node_name)) == 2
        )
        await add_a_node()
        await lab.ready("a", 4)
        await nothing_asks(lab, PODS)
        await history.catch_up()
    assert len(history.ever(bool)) == 4


@pytest.mark.alone
async def test_half_a_gangs_nodes_are_kept_through_a_crash_and_nothing_outlasts_a_cancel(
    usual, steward, sandbox, lab, fleet
):
    async def two_have_a_node():
        pods = await asking(lab)
        return len(pods) == 4 and sum(bool(pod.spec.node_name) for pod in pods) == 2 and pods

    async with Autoscaler(fleet, "cluster-autoscaler", size=2, most=1).running():
        await gang_job(fleet, "a", 4)
        before = await until("two placeholders to have a node", two_have_a_node)
        steward.stop()
        steward.run_as_usual()
        await says(lab, "job/a", "WaitingForNodes", "waiting for 1 node")
        assert (
            "waiting for 1 node; asked"
            in (await command(sandbox, "status", "-n", lab.namespace)).stdout
        )
        assert {pod.uid for pod in await asking(lab)} == {pod.uid for pod in before}
        await lab.client.delete(JOBS.at(lab.namespace, "a"), {"propagationPolicy": "Background"})
        await nothing_asks(lab, PODS)


async def one_still_asks(lab, rule):
    """Wait until the scheduler has turned down the last placeholder for that rule."""

    async def turned_down():
        pods = await lab.client.list_all(PODS.at(HOME), dict, {"labelSelector": keys.ROOM_FOR})
        left = [each for each in pods if not each["spec"].get("nodeName")]
        return len(left) == 1 and rule in str(left[0]["status"].get("conditions"))

    await until(f"one placeholder to wait for its {rule}", turned_down)


@pytest.mark.alone
async def test_placeholders_ask_for_the_nodes_and_zones_that_a_gangs_rules_need(usual, lab, fleet):
    def term(key, app):
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}

    async with Autoscaler(fleet, "cluster-autoscaler", size=2, most=0).running():
        await lab.create(POD_GROUPS, "roles", spec={"minMember": 3})
        apart = {"podAntiAffinity": {REQUIRED: [term(HOST, "roles")]}}
        for n, gpus in enumerate((0, 2, 2)):
            own = {keys.GROUP_NAME: "roles"}
            pod = fleet.member("roles", gpus, annotations=own, affinity=apart)
            await lab.create(PODS, f"role-{n}", **pod)
        await says(lab, "roles", "WaitingForNodes", "3 nodes")
        await fleet.add(2, zone="a")
        await fleet.add(2, zone="b")
        await one_still_asks(lab, "anti-affinity")
        await fleet.add(2, zone="a")
        await lab.ready("roles", 3)
        await nothing_asks(lab, PODS)

        await gang_job(fleet, "rest", 2)  # Now no old node has room.
        await lab.ready("rest", 2)
        spread = term("zone", "spread") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        await gang_job(fleet, "spread", 2, topologySpreadConstraints=[spread])
        await state(lab, "job/spread", "Pending", "WaitingForNodes")
        await fleet.add(2, zone="a")
        await one_still_asks(lab, "topology spread")
        await fleet.add(2, zone="b")
        await lab.ready("spread", 2)
        await nothing_asks(lab, PODS)
