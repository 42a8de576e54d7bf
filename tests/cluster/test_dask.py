"""A gang that the real Dask operator makes: a scheduler and its workers, each with an owner of its own."""

import sys
from importlib.metadata import distribution

import pytest
import yaml

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.sandbox.lab import until
from tests.support import crds

CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


@pytest.fixture
async def operator(usual, sandbox, lab):
    files = distribution("dask-kubernetes").locate_file(CRDS).iterdir()
    await crds.install(lab.client, *(yaml.load(f.read_text(), yaml.CSafeLoader) for f in files))
    flags = (
        "--standalone",
        "--namespace",
        lab.namespace,
        "-m",
        "dask_kubernetes.operator.controller",
    )
    sandbox.spawn("dask", [sys.executable, "-m", "kopf", "run", *flags])
    yield
    sandbox.daemons.kill("dask")
    print(sandbox.daemons.log("dask").read_text())  # Shown if the test fails.


async def test_a_cluster_starts_whole_and_so_does_one_that_is_made_again(operator, lab, fleet):
    pod, home = (
        fleet.member("dask")["spec"],
        f"/apis/kubernetes.dask.org/v1/namespaces/{lab.namespace}",
    )
    service = {"selector": {"dask.org/component": "scheduler"}, "ports": [{"port": 8786}]}
    cluster = {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        "metadata": {"name": "dask", "annotations": {keys.GROUP_NAME: "dask"}},
        "spec": {
            "worker": {"replicas": 2, "spec": pod},
            "scheduler": {"spec": pod, "service": service},
        },
    }

    def placed():
        return [bool(each.spec.node_name) for each in fleet.pods]

    async def waits_for_room():
        why = (await lab.client.get(POD_GROUPS.at(lab.namespace, "dask"), PodGroup)).unschedulable
        return len(placed()) == 3 and why and why.reason == "NeverFits"

    await lab.create(POD_GROUPS, "dask", spec={"minMember": 3})
    await fleet.add(2)
    for _ in range(2):
        await lab.client.create(f"{home}/daskclusters", cluster)
        await until("three pods that wait", waits_for_room)
        assert placed() == [False] * 3
        third = await fleet.add(1)
        await until("all to be placed", lambda: placed() == [True] * 3)
        await lab.client.delete(f"{home}/daskclusters/dask")
        await until("the pods to go", lambda: not placed())
        await fleet.remove(*third)
