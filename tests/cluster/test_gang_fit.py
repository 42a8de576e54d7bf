"""The fit and the steering, against the real scheduler."""

from collections import Counter

import pytest

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.resources import PERSISTENT_VOLUMES, PODS, Resource
from tests.support import differential
from tests.support.api import event
from tests.support.fleet import FLEET, TOLERATION
from tests.support.gangs import bound_claim, finish, gang_job, placed, says, state
from tests.support.random_gangs import HOST, REQUIRED

RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")


async def gang_of(fleet, name, *sizes, annotations=(), **spec):
    await fleet.lab.create(POD_GROUPS, name, spec={"minMember": len(sizes)})
    annotations = {keys.GROUP_NAME: name} | dict(annotations)
    for number, gpus in enumerate(sizes):
        pod = fleet.member(name, gpus, annotations=annotations, **spec)
        await fleet.lab.create(PODS, f"{name}-{number}", **pod)


def is_steered(pod):
    return bool(pod.spec.required_affinity) or list(pod.spec.node_selector) != [FLEET]


async def test_four_pods_that_must_be_apart_wait_for_a_fourth_node(usual, lab, fleet, history):
    await fleet.add(4, 4, 4)
    term = {"labelSelector": {"matchLabels": {"app": "a"}}, "topologyKey": HOST}
    await gang_job(fleet, "a", 4, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    why = f"because of pod anti-affinity by {HOST}, only 3 of its 4 pods can be placed"
    await says(lab, "job/a", "NeverFits", why)
    assert (await event(lab, "NeverFits", "a"))["regarding"]["kind"] == "Job"
    assert not history.ever(placed("a"))
    await fleet.add(4)
    assert not any(map(is_steered, await lab.ready("a", 4)))


async def test_a_gang_that_fits_one_way_starts_whole_and_no_pod_is_tied_to_a_node(
    usual, lab, fleet
):
    await fleet.add(4, 4, 4)
    await gang_of(fleet, "a", 1, 1, 1, 4, 4)
    pods = await lab.ready("a", 5)
    assert sorted(Counter(pod.spec.node_name for pod in pods).values()) == [1, 1, 3]

    # A pod with the same steering stands for one whose node was lost before it was bound.
    lost = pods[-1].spec.node_name
    spec = (await lab.client.get(PODS.at(*pods[-1].key), dict))["spec"]
    await fleet.remove(lost)
    await lab.create(PODS, "same", **fleet.member("same", 4, affinity=spec["affinity"]))
    (spare,) = await fleet.add(4)
    assert (await lab.ready("same", 1))[0].spec.node_name == spare


async def test_a_gang_stays_within_the_tightest_rack_that_fits(usual, lab, fleet):
    wide, tight = await fleet.add(2, 2, 2, rack="wide"), await fleet.add(2, 2, rack="tight")
    await fleet.add(2, rack="small")

    async def nodes(app, count):
        return {pod.spec.node_name for pod in await lab.ready(app, count)}

    required = {keys.TOPOLOGY_REQUIRED: "rack"}
    await gang_job(fleet, "a", 2, 2, annotations=required, job={"backoffLimit": 5})
    assert await nodes("a", 2) == set(tight)
    await gang_job(fleet, "b", 4, 2, annotations=required)
    await says(lab, "job/b", "NeverFits", "must stay within one rack")

    first = (await lab.pods("a"))[0]
    await lab.client.patch(PODS.at(*first.key), {"metadata": {"finalizers": None}})
    await lab.client.delete(PODS.at(*first.key))
    replaced = await lab.ready("a", 2, none_of={first.uid})
    assert {pod.spec.node_selector["rack"] for pod in replaced} == {"tight"}

    await gang_job(fleet, "c", 4, 2, annotations={keys.TOPOLOGY_PREFERRED: "rack"})
    assert await nodes("c", 4) > set(wide)


async def test_a_gang_waits_for_the_node_of_its_volume(usual, lab, fleet, history):
    home, _ = await fleet.add(2, 2)
    on_home = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [home]}]}
    volumes = await bound_claim(lab, nodeAffinity={"required": {"nodeSelectorTerms": [on_home]}})
    await lab.create(PODS, "other", **fleet.member("other", nodeName=home))
    await lab.ready("other", 1)
    await gang_of(fleet, "a", 1, 1, volumes=volumes)
    await says(lab, "a", "NotEnoughResources", "the node affinity of its volumes")
    assert not history.ever(placed("a"))
    await finish(lab, "other")
    assert {pod.spec.node_name for pod in await lab.ready("a", 2)} == {home}
    await lab.client.delete(PERSISTENT_VOLUMES.at(name=lab.namespace))


async def test_no_admitted_gang_is_left_partial_on_random_clusters(usual, fleet):
    # The seeds that are named go in stages.
    plain, claims = (*range(0, 28, 2), 236), (*range(1, 25, 2), 329, 343)
    fates = await differential.run_cases(fleet, plain, claims=claims)
    expected = {differential.WHOLE, differential.STEERED, differential.NO_FIT}
    assert set(fates.values()) == expected, fates


@pytest.mark.alone
async def test_a_template_is_judged_with_what_admission_adds(steward, lab, fleet):
    steward.run(gang={"hold": "deny"})
    await fleet.add(2)
    adds = {"handler": "runc", "scheduling": {"tolerations": [TOLERATION]}}
    runtime = RUNTIME_CLASSES.manifest({"name": lab.namespace}, **adds)
    await lab.client.create(RUNTIME_CLASSES.at(), runtime)
    await gang_job(fleet, "a", 2, runtimeClassName=lab.namespace, tolerations=[])
    await gang_job(fleet, "untolerated", 2, tolerations=[])
    await lab.ready("a", 2)
    await state(lab, "job/untolerated", "Pending", "NeverFits")
