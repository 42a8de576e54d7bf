import asyncio
import json

import pytest

from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.client import Client
from podsteward.kube.config import Connection, User
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import LEASES, NAMESPACES, PODS, SERVICE_ACCOUNTS
from podsteward.sandbox.demo.mesh import OPEN, meshed
from podsteward.sandbox.lab import idle, restarts, template, until, web
from podsteward.sandbox.load import answers
from tests.support.api import (
    DRAINED,
    LEAVING,
    PROBED,
    TO_DELETE,
    as_json,
    budget,
    delete_once,
    edit,
    endpoint_becomes,
    evict,
    fresh,
    gate,
    hooked,
    kubectl,
    marked,
    post_review,
    ready_pod,
    refused,
)
from tests.support.consul import state
from tests.support.steward import HOME


async def test_a_pod_with_all_four_features_from_creation_to_deletion(
    sandbox, release, lab, history, consul
):
    dependency = await asyncio.start_server(lambda _, writer: writer.close(), sandbox.layout.host)
    place = dependency.sockets[0].getsockname()
    probe = {"httpGet": {"path": "/live", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10}
    group = {"scheduling.k8s.io/group-name": "pair"}
    await lab.create(POD_GROUPS, "pair", spec={"minMember": 2})
    app = web("{}:{}".format(*place), livenessProbe=probe)
    await lab.create(PODS, "api", **meshed(app, "api", labels=DRAINED | PROBED, annotations=group))

    (held,) = await lab.pods()
    assert held.spec.scheduling_gates and not held.spec.node_name

    async def both_are_shown():
        waits = (await as_json(sandbox, "status", "-n", lab.namespace))["items"]
        shown = {(each["object"], each["state"]) for each in waits}
        return {("pod/api", "Held"), ("podgroup/pair", "Pending")} <= shown

    await until("the status", both_are_shown)

    shop = await ready_pod(lab, "shop", meshed(web(), "shop", "api:1234", annotations=group | OPEN))
    await consul.holds(lab.namespace, "api-api", "shop-shop")
    await until("shop to reach api", lambda: answers(shop.status.pod_ip, 8080, "/via/1234"))

    # A restart takes the pod out of traffic, and so out of Consul, before it stops the container.
    await history.restart(ready=2)
    dependency.close()
    await history.reaches(held, lambda pod: gate(pod) == "False")
    await history.reaches(held, restarts)
    async with await asyncio.start_server(lambda _, writer: writer.close(), *place):
        released = history.when(
            held, lambda pod: "hold.podsteward.io/consul" not in pod.annotations
        )
        assert history.when(held, lambda pod: gate(pod) == "False") <= released
        assert released < history.when(held, restarts)

        async def at_peace():
            told = await as_json(sandbox, "explain", "pod/api", "-n", lab.namespace)
            states = [each["state"] for each in told["features"]]
            return told if states == ["Released", "Member", "Probed", "Serving"] else None

        told = await until("the pod to recover", at_peace)
        assert {"Unhealthy", "Killing"} <= {each["reason"] for each in told["timeline"]}
        await consul.holds(lab.namespace, "api-api", "shop-shop")

        await edit(lab.client, held, finalizers=["prot.podopslifecycle.kusionstack.io/balancer"])
        await refused(delete_once(lab.client, held))

        async def critical():
            return (
                state((await consul.entries(lab.namespace))["api-api-sidecar-proxy"]) == "critical"
            )

        await until("Consul to show it critical", critical)
        await history.catch_up()
        assert not history.now(held).terminating
        await edit(lab.client, held, finalizers=None)
        await history.gone(held)
    await consul.holds(lab.namespace, "shop-shop")


async def test_a_labelled_namespace_a_replacement_quiet_and_a_gang_work_under_the_charts_rights(
    sandbox, release, lab, history
):
    await kubectl(sandbox, "label", "namespace", lab.namespace, "podsteward.io/drain=true")
    await kubectl(
        sandbox, "annotate", "namespace", lab.namespace, "podsteward.io/drain-until=quiet"
    )
    automatic = {"scheduling.volcano.sh/group-min-member": "2"}
    await lab.deploy("gang", template(idle(), annotations=automatic), replicas=2)
    await lab.expose("single")
    await lab.deploy("single", template(idle()))
    (pod,) = await lab.ready("single", 1)
    await budget(lab, "single", 0, minAvailable=1)
    assert "its replacement" in await refused(evict(lab.client, pod))
    await endpoint_becomes(lab, "single", pod, LEAVING)
    await history.reaches(
        pod, lambda each: '"quiet"' in each.annotations.get("podsteward.io/drain-report", "")
    )
    await edit(lab.client, pod, labels={TO_DELETE: None})
    await lab.ready("gang", 2)

    async def counted():
        features = (await as_json(sandbox, "status", "-n", lab.namespace))["features"]
        done = {action: count for each in features for action, count in each["done"].items()}
        return done["gangs held"] == done["replacements"] == 1

    await until("the tally", counted)
    selector = "app.kubernetes.io/name=podsteward"
    logs = await kubectl(sandbox, "-n", HOME, "logs", "-l", selector, "--tail=-1")
    assert [
        line for line in logs.stdout.splitlines() if "forbidden" in line or "Traceback" in line
    ] == []


async def test_only_the_agent_breaks_the_restricted_standard(sandbox, release, client):
    label = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    patch = ("patch", NAMESPACES.plural, HOME, "--dry-run=server", "-p", json.dumps(label))
    _, *offenders = (await kubectl(sandbox, *patch)).stderr.splitlines()
    assert offenders and all("podsteward-agent-" in line for line in offenders)


async def test_an_agent_writes_nothing_beyond_its_own_nodes_restarts_and_reports(
    sandbox, release, lab
):
    agent = next(p for p in await release.pods(lab.client, "agent") if p.spec.node_name == "node1")
    bound = {"boundObjectRef": PODS.reference(agent)}
    path = SERVICE_ACCOUNTS.at(HOME, "podsteward-agent", "token")
    token = (await lab.client.create(path, {"spec": bound}))["status"]["token"]
    near, far = [await ready_pod(lab, n, template(idle(), nodeName=n)) for n in ("node1", "node2")]
    request = {"restart-request.podsteward.io/main": "{}"}
    async with Client(Connection(sandbox.connection().cluster, User(token=token))) as its:
        await edit(its, near, annotations=request)
        await edit(its, near, annotations={"podsteward.io/drain-report": "{}"})
        image = {"spec": {"containers": [{"name": "main", "image": "another"}]}}
        for forbidden in (
            lambda: edit(its, far, annotations=request),
            lambda: edit(its, far, annotations={"podsteward.io/drain-report": "{}"}),
            lambda: edit(its, near, annotations={"any": "other"}),
            lambda: edit(its, near, labels={"app": "other"}),
            lambda: its.patch(PODS.at(*near.key), image, "strategic-merge"),
            lambda: its.patch(
                LEASES.at(HOME, "podsteward-controller"), {"spec": {"holderIdentity": "node1"}}
            ),
            lambda: its.patch(
                LEASES.at(HOME, "podsteward-agent-node2"), {"spec": {"holderIdentity": "node1"}}
            ),
        ):
            with pytest.raises(Forbidden, match=r"an agent|podsteward agent|the agent on"):
                await forbidden()


async def test_only_the_api_server_can_start_a_drain(sandbox, release, lab):
    slow = {"podsteward.io/drain-seconds": "80"}
    pod = await ready_pod(lab, "p", template(hooked(), labels=DRAINED, annotations=slow))
    replicas = await release.pods(lab.client, "webhook")
    assert {each.spec.node_name for each in replicas} == {"node1", "node2"}  # They have no zone.
    for replica in replicas:
        url = f"https://{replica.status.pod_ip}:8443/validate"
        await post_review(url, await lab.client.get(PODS.at(*pod.key), dict))
    assert not marked(await fresh(lab, pod))
    assert "under way" in await refused(delete_once(lab.client, pod))

    secret = (await release.secret_path(lab.client)).rpartition("-")[2]
    logs = ("-n", HOME, "logs", "-l", "app.kubernetes.io/name=podsteward", "--tail=-1")
    shown = (await kubectl(sandbox, *logs)).stdout + release.helm("get", "all", "podsteward").stdout
    assert len(secret) == 32 and "webhook path written" in shown and secret not in shown


async def test_the_cap_on_evictions_works_under_the_charts_rights(release, lab):
    slow = {"podsteward.io/drain-seconds": "80"}
    await lab.deploy("web", template(hooked(), labels=DRAINED, annotations=slow), replicas=3)
    answers = await asyncio.gather(
        *(refused(evict(lab.client, p)) for p in await lab.ready("web", 3))
    )
    assert sum("under way" in each for each in answers) == 1


async def test_the_image_has_no_sandbox(sandbox, release):
    argv = ("-n", HOME, "exec", "deploy/podsteward-webhook", "--", "podsteward", "demo")
    assert "the image has no sandbox" in (await kubectl(sandbox, *argv, check=False)).stderr
