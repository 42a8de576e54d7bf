import asyncio
import json
from contextlib import suppress

from podsteward.core.objects import Object
from podsteward.kube import own_objects, resources
from podsteward.kube.errors import NotFound
from podsteward.kube.resources import NODES, PODS
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, as_json, command, fresh, hooked, kubectl, ready_pod
from tests.support.steward import HOME

OFF = ("delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations")
OURS = ("-l", "app.kubernetes.io/name=podsteward")


async def test_down_then_switched_off_then_uninstalled(sandbox, release, lab, history, consul):
    client = lab.client
    assert " ".join((*OFF, *OURS)) in release.helm("get", "notes", "podsteward").stdout
    await lab.deploy("api", meshed(idle(), "api", nodeName="node1"))
    held = template(
        idle(),
        annotations={"scheduling.k8s.io/group-name": "absent"},
        nodeSelector={"kubernetes.io/hostname": "node1"},
    )
    await lab.create(PODS, "held", **held)
    evicted = await ready_pod(lab, "evicted", template(hooked(), labels=DRAINED, nodeName="node2"))
    (api,) = await lab.ready("api", 1)
    await consul.holds(lab.namespace, f"{api.name}-api")

    refusal = await asyncio.to_thread(release.helm, "uninstall", "podsteward")
    assert (
        refusal.returncode and f"{lab.namespace}/deployment/api" in refusal.stdout + refusal.stderr
    )
    await command(sandbox, "check", "--only", "admission")  # It has changed nothing.
    history_of = release.helm("history", "podsteward", "-o", "json").stdout
    back = release.helm("rollback", "podsteward", json.loads(history_of)[-1]["revision"])
    assert "STATUS: deployed" in release.helm("status", "podsteward").stdout, back.stderr

    for role in ("webhook", "controller"):
        await release.scale(client, role, 0)
    for pod in await client.list_all(PODS.at(HOME), Object):
        if pod.terminating and "webhook" in pod.name:
            with suppress(NotFound):
                await client.delete(PODS.at(*pod.key), {"gracePeriodSeconds": 1})

    async def down():
        found = await client.list_all(PODS.at(HOME), Object)
        return not [pod for pod in found if "webhook" in pod.name or "controller" in pod.name]

    await until("our pods to go", down)

    async def check_says_so():  # A Lease that was not released takes a while to lapse.
        checks = (await as_json(sandbox, "check", exits=1))["checks"]
        return {"admission", "leader"} <= {each["category"] for each in checks if each["remedy"]}

    await until("check to notice", check_says_so)
    await ready_pod(lab, "plain", template(idle(), nodeName="node1"))
    unready = await lab.create(
        PODS,
        "unready",
        **template(
            hooked(),
            labels=DRAINED,
            nodeName="node1",
            readinessGates=[{"conditionType": "pod.kusionstack.io/service-ready"}],
        ),
    )
    await kubectl(
        sandbox, "drain", "node2", "--force", "--ignore-daemonsets", "--delete-emptydir-data"
    )
    await history.gone(evicted)
    await client.patch(NODES.at(name="node2"), {"spec": {"unschedulable": False}})

    await kubectl(sandbox, *OFF, *OURS)
    await kubectl(sandbox, "-n", HOME, "rollout", "restart", "deploy/podsteward-certs")
    await kubectl(sandbox, "-n", HOME, "rollout", "status", "deploy/podsteward-certs")
    assert not await client.find(
        resources.MUTATING_WEBHOOKS.at(name=own_objects.MUTATING_NAME), Object
    )

    await kubectl(
        sandbox,
        "-n",
        HOME,
        "annotate",
        "configmap",
        "podsteward",
        "podsteward.io/force-uninstall=true",
    )
    done = await asyncio.to_thread(release.helm, "uninstall", "podsteward")
    assert done.returncode == 0, done.stdout + done.stderr

    async def all_ready():
        return all(pod.ready for pod in await lab.pods())

    await until(f"{unready['metadata']['name']} and the held pod to be Ready", all_ready)
    assert (await fresh(lab, api)).active and await consul.entries(lab.namespace) == {}

    async def nothing_left():
        kinds = "all,secrets,clusterroles,clusterrolebindings,validatingadmissionpolicies,priorityclasses"
        return (
            "podsteward" not in (await kubectl(sandbox, "-n", HOME, "get", kinds, "-oname")).stdout
        )

    await until("our objects to go", nothing_left)
