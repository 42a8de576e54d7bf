"""Nodes that will not wait, and autoscalers that never ask. The tests stand in for those."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from podsteward.core.objects import timestamp
from podsteward.features.drain.rules.pod.records import mark_of
from podsteward.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    DEPLOYMENTS,
    NODES,
    Resource,
)
from podsteward.runtime import clock
from podsteward.sandbox.lab import idle, template, until
from tests.support import crds
from tests.support.api import (
    DRAINED,
    as_json,
    budget,
    command,
    delete_once,
    event,
    fresh,
    marked,
    ready_pod,
    refused,
    shell,
)

CLAIMS = Resource("karpenter.sh/v1", "NodeClaim", "nodeclaims", namespaced=False)
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
BUSY = {"podsteward.io/drain-check": ":1/", "podsteward.io/drain-deadline-seconds": "3600"}
PREFERS_NODE1 = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {
                "weight": 100,
                "preference": {
                    "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node1"]}]
                },
            }
        ]
    }
}


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


@asynccontextmanager
async def node1(lab, key, value="", **metadata):
    taints = [{"key": key, "value": value, "effect": "NoSchedule"}]
    await lab.client.patch(
        NODES.at(name="node1"), {"metadata": metadata, "spec": {"taints": taints}}
    )
    try:
        yield
    finally:
        clean = {"metadata": dict.fromkeys(metadata), "spec": {"taints": None}}
        await lab.client.patch(NODES.at(name="node1"), clean)


async def node_claim(lab, end):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodeClaim", "plural": "nodeclaims"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    await crds.install(lab.client, CRDS.manifest({"name": "nodeclaims.karpenter.sh"}, spec=spec))
    notes = {"karpenter.sh/nodeclaim-termination-timestamp": timestamp(end)}
    claim = CLAIMS.manifest({"name": lab.namespace, "annotations": notes})
    uid = (await lab.client.create(CLAIMS.at(), claim))["metadata"]["uid"]
    return {
        "apiVersion": CLAIMS.api_version,
        "kind": "NodeClaim",
        "name": lab.namespace,
        "uid": uid,
    }


@pytest.mark.alone
async def test_each_known_end_shortens_a_drain_and_leaves_the_app_its_grace(lab, history):
    async def drain(name, grace):
        spec = {"nodeName": "node1", "terminationGracePeriodSeconds": grace}
        pod = await ready_pod(lab, name, template(idle(), labels=DRAINED, annotations=BUSY, **spec))
        await refused(delete_once(lab.client, pod))
        return pod

    async def deadline(pod):
        await event(lab, "NodeEnding", pod.name)
        return mark_of(await fresh(lab, pod)).deadline

    pod, end = await drain("karpenter", 300), clock.now() + timedelta(seconds=1000)
    async with node1(lab, "karpenter.sh/disrupted", ownerReferences=[await node_claim(lab, end)]):
        assert 300 < (end - await deadline(pod)).total_seconds() < 310

    pod, began = await drain("autoscaler", 3000), int(time.time()) - 10
    async with node1(lab, "ToBeDeletedByClusterAutoscaler", str(began)):
        assert (await deadline(pod)).timestamp() - began == 85

    pod = await drain("spot", 113)
    async with node1(lab, "aws-node-termination-handler/spot-itn"):
        await history.gone(pod)


@pytest.mark.alone
async def test_a_spot_notice_starts_the_replacements_of_all_last_pods_at_once(lab, history):
    stays = {"karpenter.sh/do-not-disrupt": "true"}
    apps = {"a": {}, "b": {}, "c": {}, "stays": stays}
    for app, annotations in apps.items():
        pod = template(idle(), labels=DRAINED, annotations=annotations, affinity=PREFERS_NODE1)
        await lab.deploy(app, pod)
    *old, kept = [(await lab.ready(app, 1))[0] for app in apps]
    await budget(lab, "c", 0, minAvailable=1)
    for app in "abc":
        slow = {"spec": {"minReadySeconds": 6}}
        await lab.client.patch(DEPLOYMENTS.at(lab.namespace, app), slow)
    await history.restart(ready=4)
    async with node1(lab, "aws-node-termination-handler/spot-itn"):
        await history.gone(*old)
    assert max(history.counts(lambda pod: pod.active)) == 7
    assert min(history.counts(lambda pod: pod.active and pod.ready)) == 4
    assert kept.uid not in history.ever(marked)


@pytest.mark.alone
async def test_a_replacement_that_a_spot_notice_outruns_is_kept(lab, history):
    await lab.deploy(
        "app",
        template(idle(), labels=DRAINED, affinity=PREFERS_NODE1, terminationGracePeriodSeconds=30),
        replicas=2,
    )
    old = await lab.ready("app", 2)
    await lab.client.patch(DEPLOYMENTS.at(lab.namespace, "app"), {"spec": {"minReadySeconds": 2}})
    await history.restart(ready=2)
    async with node1(lab, "cloud.google.com/impending-node-termination"):
        await event(lab, "ReplacementFailed")
        await until("one to go", lambda: history.ever(lambda pod: pod.terminating))
    gone = history.ever(lambda pod: pod.terminating)
    assert history.ever(lambda pod: "podsteward.io/replaces" in pod.annotations)
    assert gone <= {pod.uid for pod in old}


@pytest.mark.alone  # With its ConfigMap there, other tests' gangs would ask for nodes.
async def test_cluster_autoscaler_is_told_to_try_only_where_that_is_safe(sandbox, lab, history):
    data = {"volumes": [{"name": "data", "emptyDir": {}}]}
    apps = {
        "data": template(idle(), labels=DRAINED, **data),
        "refuses": template(idle(), labels=DRAINED, annotations={SAFE: "false"}),
        "stock": template(idle()),
        "plain": template(idle(), labels=DRAINED),
    }
    for app, pod in apps.items():
        await lab.deploy(app, pod)
        (plain,) = await lab.ready(app, 1)
        await budget(lab, app, 0, minAvailable=1)
    await history.reaches(plain, lambda pod: pod.annotations.get(SAFE) == "true")

    status = CONFIG_MAPS.manifest({"name": "cluster-autoscaler-status"})
    await lab.client.create(CONFIG_MAPS.at("kube-system"), status)
    try:
        remarks = (await as_json(sandbox, "status", "-n", lab.namespace))["remarks"]
    finally:
        await lab.client.delete(CONFIG_MAPS.at("kube-system", "cluster-autoscaler-status"))
    named = [each["message"].split("/")[1].split()[0] for each in remarks]
    assert named == ["data", "refuses"]
    await shell(sandbox, remarks[0]["remedy"].replace("pdb/data", "pdb/plain"))
    await until("the annotation to go", lambda: SAFE not in history.now(plain).annotations)
    assert history.ever(lambda pod: pod.annotations.get(SAFE) == "true") == {plain.uid}


@pytest.fixture
async def busy(lab):
    pod = await ready_pod(lab, "busy", template(idle(), labels=DRAINED, annotations=BUSY))
    await refused(delete_once(lab.client, pod))
    return pod


@pytest.mark.alone  # Another test's mesh pods would stop Helm's hook before it looks for drains.
async def test_uninstall_changes_nothing_while_a_pod_drains(sandbox, lab, busy):
    both = (
        as_json(sandbox, "uninstall", "--yes", *hook, exits=1) for hook in ([], ["--pre-delete"])
    )
    for report in await asyncio.gather(*both):
        assert report["steps"] == [] and "pod/busy drains until" in " ".join(report["failures"])
    assert (await fresh(lab, busy)).active


@pytest.mark.alone
async def test_a_forced_uninstall_cuts_a_drain_short(steward, sandbox, history, busy):
    steward.stop()
    await command(sandbox, "uninstall", "--yes", "--force")
    await history.gone(busy)
