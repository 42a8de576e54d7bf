from contextlib import nullcontext

import pytest

from podsteward.kube.client import Client
from podsteward.kube.config import Connection, User
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import PODS, SERVICE_ACCOUNTS
from podsteward.sandbox.lab import idle, template
from tests.support.api import DRAINED, PROBED, TO_DELETE, as_user, edit, grant, hooked, ready_pod

PROBES = "apps.kruise.io/container-probe-context"
REQUEST, GRANT = "restart-request.podsteward.io/main", "restart-grant.podsteward.io/main"
PATCHER = ("", "pods pods/status pods/binding", "get patch create")


@pytest.fixture
async def pod(steward, lab):
    steward.run_as_usual()
    container = idle(livenessProbe={"exec": {"command": ["true"]}})
    return await ready_pod(lab, "p", template(hooked(container), labels=DRAINED | PROBED))


async def test_stored_probes_are_immutable_even_for_an_admin(lab, pod):
    for change in ({PROBES: "[]"}, {PROBES: None}, {"apps.kruise.io/livenessprobe-context": "[]"}):
        for subresource in ((), ("status",)):
            with pytest.raises(Forbidden, match="immutable"):
                await edit(lab.client, pod, *subresource, annotations=change)
    await edit(lab.client, pod, annotations={"anything": "else"})


async def test_a_user_forges_no_bookkeeping(sandbox, lab, pod):
    forged = (
        REQUEST,
        GRANT,
        "podsteward.io/drain-mark",
        "withdraw.podsteward.io/x",
        "hold.podsteward.io/x",
    )
    async with as_user(sandbox, lab, "user", PATCHER, ("", "pods", "delete")) as user:
        for key in forged:
            for subresource in ((), ("status",)):
                with pytest.raises(Forbidden, match="only"):
                    await edit(user, pod, *subresource, annotations={key: "{}"})
        await edit(
            user,
            pod,
            labels={"harmless": "yes"},
            annotations={"podsteward.io/pause-restarts": "true"},
        )


async def test_a_binding_cannot_smuggle_probes_onto_a_pod(sandbox, lab, pod):
    await lab.create(PODS, "unbound", **template(idle(), schedulerName="nobody"))
    binding = {
        "metadata": {"name": "unbound", "annotations": {PROBES: "[]"}},
        "target": {"name": "node1"},
    }
    async with as_user(sandbox, lab, "user", PATCHER) as user:
        with pytest.raises(Forbidden, match="immutable"):
            await user.create(PODS.at(lab.namespace, "unbound", "binding"), binding)


async def test_an_agent_asks_and_gives_back_but_cannot_grant(sandbox, lab, pod):
    async with as_user(
        sandbox, lab, "agent", PATCHER, ("podsteward.io", "restartrequests", "write")
    ) as agent:
        await edit(agent, pod, annotations={REQUEST: "{}"})
        with pytest.raises(Forbidden, match="controller grants"):
            await edit(agent, pod, annotations={GRANT: "{}"})
        await edit(lab.client, pod, annotations={GRANT: "{}"})
        await edit(agent, pod, annotations={REQUEST: None, GRANT: None})


@pytest.mark.parametrize("label", [TO_DELETE, "collaset.kusionstack.io/to-delete"])
async def test_only_those_who_may_delete_a_pod_may_label_it_for_deletion(
    sandbox, lab, history, pod, label
):
    async with as_user(sandbox, lab, "patcher", PATCHER) as patcher:
        for subresource in ((), ("status",)):
            with pytest.raises(Forbidden, match="right to delete"):
                await edit(patcher, pod, *subresource, labels={label: "true"})
    async with as_user(sandbox, lab, "deleter", PATCHER, ("", "pods", "delete")) as deleter:
        await edit(deleter, pod, labels={label: "true"})
    await history.gone(pod)
    assert history.when(pod, lambda each: each.ready) < history.when(
        pod, lambda each: each.terminating
    )
    assert not history.ever(lambda each: each.terminating and each.ready)


async def test_an_agents_token_speaks_only_for_its_own_node(sandbox, lab, pod):
    rules = [PATCHER, ("podsteward.io", "restartrequests", "write")]
    account = f"system:serviceaccount:{lab.namespace}:default"
    await grant(lab, account, *rules)
    for node in sandbox.layout.node_names:
        agent = await lab.create(PODS, node, **template(idle(), nodeName=node))
        bound = {
            "boundObjectRef": {
                "apiVersion": "v1",
                "kind": "Pod",
                "name": node,
                "uid": agent["metadata"]["uid"],
            }
        }
        issued = await lab.client.create(
            SERVICE_ACCOUNTS.at(lab.namespace, "default", "token"), {"spec": bound}
        )
        async with Client(
            Connection(sandbox.connection().cluster, User(token=issued["status"]["token"]))
        ) as client:
            with (
                nullcontext()
                if node == pod.spec.node_name
                else pytest.raises(Forbidden, match="pod's node")
            ):
                await edit(client, pod, annotations={REQUEST: node})
