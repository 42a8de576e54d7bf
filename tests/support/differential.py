"""Holds the admitter's fit against the real scheduler, on random clusters and gangs."""

import asyncio
from collections import Counter

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.features.gang.rules.group.membership import is_unschedulable
from podsteward.kube.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS
from podsteward.sandbox.lab import until
from tests.support.random_gangs import CASE, ZONE, could_fit, random_case, with_claims

WHOLE, STEERED, NO_FIT = "started whole", "started whole, steered", "cannot fit"
TURNED_DOWN, PARTIAL = "could fit, and was turned down", "left partial"


async def run_cases(fleet, seeds, *, claims=()):
    """Return the seeds by how their gang fared. Each case has nodes of its own.

    The seeds in `claims` get devices, volumes and node groups too.
    """
    cases = {seed: random_case(seed) for seed in seeds}
    cases |= {seed: with_claims(random_case(seed), seed, fleet.lab.namespace) for seed in claims}
    await fleet.register({name: n for case in cases.values() for name, n in case.nodes.items()})
    await fleet.create(*(each for case in cases.values() for each in case.objects))

    async def volumes_are_ready():
        made = await fleet.client.list_all(PERSISTENT_VOLUMES.at(), dict)
        claimed = await fleet.client.list_all(
            PERSISTENT_VOLUME_CLAIMS.at(fleet.lab.namespace), dict
        )
        waited_for = (*made, *(each for each in claimed if "volumeName" in each["spec"]))
        return all(each["status"]["phase"] != "Pending" for each in waited_for)

    await until("the volumes", volumes_are_ready, 300)
    for pod in (pod for case in cases.values() for pod in case.residents):
        await fleet.client.create(PODS.at(fleet.lab.namespace), PODS.manifest(**pod))
    turns = asyncio.Semaphore(4)

    async def fate(case):
        async with turns:
            return await _fate(fleet, case)

    return dict(zip(cases, await asyncio.gather(*map(fate, cases.values())), strict=True))


async def _fate(fleet, case):
    lab, name = fleet.lab, case.members[0]["metadata"]["labels"][CASE]
    path = POD_GROUPS.at(lab.namespace, name)
    annotations = {keys.TOPOLOGY_REQUIRED: ZONE} if case.topology else {}
    size = {"minMember": len(case.members)}
    queue = {"queue": case.objects[-1][1]["name"]} if case.groups else {}
    await lab.create(POD_GROUPS, name, metadata={"annotations": annotations}, spec=size | queue)
    for pod in case.members:
        metadata = pod["metadata"] | {"annotations": {keys.GROUP_NAME: name}}
        await lab.client.create(PODS.at(lab.namespace), PODS.manifest(metadata, spec=pod["spec"]))

    def members():
        return [pod for pod in fleet.pods if pod.labels.get("gang") == name]

    async def verdict():
        group = await lab.client.get(path, PodGroup)
        why = group.unschedulable and group.unschedulable.reason
        if group.status.phase == "Running" or why in ("PartialGang", "NeverFits"):
            return why or "Running"
        lacks_volumes = why == "ClaimNotReady" and "more volumes" in group.unschedulable.message
        return (why == "NotEnoughResources" or lacks_volumes) and why

    found = await until(f"a verdict on {name}", verdict, 400)
    if found == "PartialGang":
        return PARTIAL
    if found == "Running":
        await until(
            "its pods", lambda: sum(bool(p.spec.node_name) for p in members()) == size["minMember"]
        )
        zones = Counter(case.nodes[pod.spec.node_name][0][ZONE] for pod in members())
        assert could_fit(case) and (len(zones) == 1 or not case.topology), name
        steered = any(p.spec.required_affinity or len(p.spec.node_selector) > 1 for p in members())
        return STEERED if steered else WHOLE
    if could_fit(case):
        return TURNED_DOWN
    if not case.topology:  # The scheduler gets it after all, and must fail too.
        await lab.client.patch(path, {"status": {"phase": "Inqueue"}})
        await until(
            f"the scheduler to refuse {name}", lambda: any(map(is_unschedulable, members()))
        )
    for pod in members():  # A pod with rules across zones would keep every other gang waiting.
        await lab.client.delete(PODS.at(*pod.key), {"gracePeriodSeconds": 0})
    return NO_FIT
