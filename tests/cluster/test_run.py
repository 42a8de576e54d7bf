"""`podsteward run`: what it installs, and what admission does through a real API server."""

import asyncio
import json
import subprocess

import aiohttp
import pytest

from podsteward.core import traffic
from podsteward.core.lease import LEADER_LEASE
from podsteward.core.objects import Object
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube import resources
from podsteward.kube.errors import Invalid
from podsteward.kube.resources import CRDS, DEPLOYMENTS, LEASES, PODS, STATEFUL_SETS
from podsteward.manager import manifests
from podsteward.sandbox import stewards
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    LISTED,
    PROBED,
    drains_and_goes,
    edit,
    endpoint_becomes,
    event,
    hooked,
    kubectl,
    metric,
    ready_pod,
    writes,
)
from tests.support.steward import HOME, free_port

pytestmark = pytest.mark.alone

PROBES = "apps.kruise.io/container-probe-context"
PROBE = {"exec": {"command": ["sh", "-c", "a && b <c >d"]}, "terminationGracePeriodSeconds": 7}
STORED = (
    '[{"name":"main","livenessProbe":{"exec":{"command":["sh","-c",'
    '"a \\u0026\\u0026 b \\u003cc \\u003ed"]},'
    '"timeoutSeconds":1,"periodSeconds":10,"successThreshold":1,"failureThreshold":3,'
    '"terminationGracePeriodSeconds":7}}]'
)
INSTALLED = (
    resources.MUTATING_WEBHOOKS,
    resources.VALIDATING_WEBHOOKS,
    resources.POLICIES,
    resources.POLICY_BINDINGS,
)


async def installed(client):
    return [[each.name for each in await client.list_all(kind.at(), Object)] for kind in INSTALLED]


async def apply(sandbox, lab, tmp_path, pod):
    (tmp_path / "pod.json").write_text(
        json.dumps(PODS.manifest(pod["metadata"] | {"name": "p"}, spec=pod["spec"]))
    )
    done = await kubectl(
        sandbox, "-n", lab.namespace, "create", "-f", str(tmp_path / "pod.json"), "-o", "json"
    )
    return json.loads(done.stdout), done.stderr


async def test_it_installs_and_on_exit_leaves_only_its_namespace_and_crds(steward, client):
    steward.run()
    guards = ["podsteward-drain", "podsteward-leader", "podsteward-liveness"]
    assert await installed(client) == [["zz-podsteward"], ["podsteward"], guards, guards]
    async with aiohttp.ClientSession(f"http://{steward.metrics['podsteward']}") as session:
        assert [(await session.get(path)).status for path in ("/healthz", "/readyz")] == [200, 200]
    steward.stop()
    assert await installed(client) == [[], [], [], []]
    ours = {"labelSelector": "app.kubernetes.io/managed-by=podsteward"}
    assert len(await client.list_all(CRDS.at(), Object, ours)) == 2
    assert (await client.get(LEASES.at(HOME, LEADER_LEASE), dict))["spec"]["holderIdentity"] == ""
    lines = steward.sandbox.daemons.log("podsteward").read_text().splitlines()
    assert all(line == "podsteward ready" or json.loads(line)["level"] for line in lines)


async def test_an_existing_crd_is_never_replaced(steward, client):
    steward.run()
    steward.stop()
    path = CRDS.at(name="queues.scheduling.volcano.sh")
    await client.patch(path, {"spec": {"names": {"shortNames": ["theirs"]}}})
    steward.run()
    assert (await client.get(path, dict))["spec"]["names"]["shortNames"] == ["theirs"]


async def test_after_sigkill_kubernetes_is_stock_and_a_new_run_takes_over(steward, lab, history):
    steward.run(drain={"seconds": 0})
    first, second = [
        await ready_pod(lab, name, template(hooked(), labels=DRAINED)) for name in ("a", "b")
    ]
    steward.sandbox.daemons.kill("podsteward")
    await lab.client.delete(PODS.at(*first.key))
    await history.gone(first)
    steward.run(drain={"seconds": 0})
    await drains_and_goes(lab, history, second)  # Once the dead leader's Lease has lapsed.


async def test_an_address_that_the_api_server_cannot_reach_is_reported(steward, sandbox, client):
    steward.stop()
    argv = [*PODSTEWARD, "run", "--listen", f"127.0.0.1:{free_port()}", "--advertise", "127.0.0.2"]
    done = await asyncio.to_thread(
        subprocess.run, argv, env=sandbox.environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot call podsteward" in done.stderr and "--advertise" in done.stderr
    assert await installed(client) == [[], [], [], []]


async def test_another_installation_is_not_overwritten(steward, sandbox, client):
    steward.stop()
    kind, theirs = manifests.named(resources.MUTATING_WEBHOOKS, "zz-podsteward")
    await client.create(kind.at(), theirs)
    done = await asyncio.to_thread(
        subprocess.run,
        [*PODSTEWARD, "run"],
        env=sandbox.environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "another installation" in done.stderr
    assert await installed(client) == [["zz-podsteward"], [], [], []]
    await client.delete(kind.at(name="zz-podsteward"))


@pytest.mark.parametrize("kind", [DEPLOYMENTS, STATEFUL_SETS], ids=lambda kind: kind.kind)
async def test_probes_move_for_any_owner_and_a_missing_agent_is_reported(steward, lab, kind):
    steward.run()
    await lab.deploy("web", template(idle(livenessProbe=PROBE), labels=PROBED), kind)
    (pod,) = await lab.ready("web", 1)
    assert pod.annotations[PROBES] == STORED
    (container,) = (await lab.client.get(PODS.at(*pod.key), dict))["spec"]["containers"]
    backstop = container["livenessProbe"]
    assert backstop["periodSeconds"] * backstop["failureThreshold"] > 900
    assert pod.spec.node_name in (await event(lab, "NoLivenessAgent", pod.name))["note"]
    assert await metric(steward.metrics["podsteward"], "podsteward_unprobed_pods") >= 1


async def test_an_invalid_probe_stays_for_the_api_server_to_refuse(steward, lab):
    steward.run()
    with pytest.raises(Invalid, match="successThreshold"):
        await lab.create(
            PODS,
            "p",
            **template(idle(livenessProbe=PROBE | {"successThreshold": 2}), labels=PROBED),
        )


async def test_kruises_annotation_opts_in_and_kubectl_shows_the_warning(
    steward, sandbox, lab, tmp_path
):
    steward.run()
    opt_in = {"apps.kruise.io/using-enhanced-liveness": "true"}
    pod, said = await apply(
        sandbox, lab, tmp_path, template(idle(livenessProbe=PROBE), annotations=opt_in)
    )
    assert pod["metadata"]["annotations"][PROBES] == STORED
    assert "Warning: no podsteward agent is known" in said


async def test_pods_that_did_not_opt_in_never_reach_us_and_a_settled_cluster_costs_no_write(
    steward, lab, other_lab
):
    steward.run()
    address = steward.metrics["podsteward"]
    ours = await ready_pod(lab, "ours", template(hooked(), labels=DRAINED, annotations=LISTED))
    await kubectl(
        steward.sandbox,
        "label",
        "namespace",
        other_lab.namespace,
        *(f"{key}=true" for key in DRAINED | PROBED),
    )

    async def reviews():
        return await metric(address, "podsteward_admission_duration_seconds_count")

    before = await reviews()
    plain = await ready_pod(lab, "plain", template(idle(livenessProbe=PROBE)))
    system = PODS.manifest({"name": "p", "labels": DRAINED}, spec=template(idle())["spec"])
    assert (
        "readinessGates"
        not in (await lab.client.create(PODS.at("kube-system"), system, {"dryRun": "All"}))["spec"]
    )
    await lab.expose("ours")  # A Service with no drain.
    await endpoint_becomes(lab, "ours", ours, IN_SERVICE)
    await edit(lab.client, ours, labels={"app": "another"})
    await endpoint_becomes(lab, "ours", ours, None)
    await lab.client.delete(PODS.at(*plain.key))
    assert await reviews() == before and not traffic.has_gate(plain)

    async def one_renewal_is_one_write():  # Earlier tests' namespaces may still be going.
        async def renewed():
            return (await lab.client.get(LEASES.at(HOME, LEADER_LEASE), dict))["spec"]["renewTime"]

        start, stamps = await writes(address), {await renewed()}
        while len(stamps) < 3:
            stamps.add(await renewed())
            await asyncio.sleep(0.1)
        return await writes(address) - start <= 2

    await until("a quiet spell", one_renewal_is_one_write, 30)


async def test_audit_changes_nothing_and_says_what_it_would_do(steward, sandbox, lab, tmp_path):
    steward.run(liveness={"mode": "audit"}, drain={"mode": "audit"}, gang={"mode": "audit"})
    wanted = template(
        idle(livenessProbe=PROBE),
        labels=PROBED | DRAINED,
        annotations={"scheduling.k8s.io/group-name": "g"},
    )
    pod, said = await apply(sandbox, lab, tmp_path, wanted)
    assert "livenessProbe" in pod["spec"]["containers"][0]
    assert PROBES not in pod["metadata"].get("annotations", {})
    assert not {"readinessGates", "schedulingGates"} & pod["spec"].keys()
    for would in ("liveness would move", "drain would add the readiness gate", "gang would hold"):
        assert f"audit: {would}" in said


async def test_off_registers_no_webhook(steward, client):
    steward.run(liveness={"mode": "off"}, drain={"mode": "off"}, gang={"mode": "off"})
    for kind in INSTALLED[:2]:
        assert [each.get("webhooks") for each in await client.list_all(kind.at(), dict)] == [None]


async def test_require_agent_leaves_the_probe_until_one_runs(steward, lab):
    steward.run(liveness={"requireAgent": None})  # The default.

    async def moved():
        pod = PODS.manifest(
            {"name": "p", "labels": PROBED}, spec=template(idle(livenessProbe=PROBE))["spec"]
        )
        created = await lab.client.create(PODS.at(lab.namespace), pod, {"dryRun": "All"})
        return PROBES in created["metadata"].get("annotations", {})

    assert not await moved()
    steward.agent("node1")
    await until("the agent to be known", moved)
    steward.stop_agents()
    await lab.client.delete(LEASES.at(HOME, "podsteward-agent-node1"))


async def test_nothing_is_started_in_an_excluded_namespace(steward, lab):
    steward.run(excludeNamespaces=[lab.namespace])
    opted = DRAINED | {"podopslifecycle.kusionstack.io/to-delete": "true"}
    gang = {"scheduling.volcano.sh/group-min-member": "5"}
    gates = {
        "readinessGates": [{"conditionType": traffic.GATE}],
        "schedulingGates": [{"name": "podsteward.io/gang"}],
    }
    await lab.create(POD_GROUPS, "theirs", spec={"minMember": 1})
    pod = await ready_pod(lab, "p", template(hooked(), labels=opted, annotations=gang, **gates))
    assert pod.labels.items() >= opted.items() and pod.annotations == gang
    groups = await lab.client.list_all(POD_GROUPS.at(lab.namespace), dict)
    assert [group.get("status") for group in groups] == [None]


async def test_a_second_run_that_fails_or_leaves_does_not_take_the_first_out(
    steward, sandbox, client
):
    steward.run()

    async def target():
        found = await client.find(resources.MUTATING_WEBHOOKS.at(name="zz-podsteward"), dict)
        return found and found["webhooks"][0]["clientConfig"]["url"]

    first = await target()
    argv = [*PODSTEWARD, "run", "--listen", "127.0.0.1:0", "--advertise", "127.0.0.2"]
    done = await asyncio.to_thread(
        subprocess.run, argv, env=sandbox.environment(), capture_output=True
    )
    assert (done.returncode, await target()) == (2, first)
    stewards.start_role(sandbox, "podsteward-second", "run", config={}, until="podsteward ready")
    assert await target() != first
    steward.stop("podsteward-second")

    async def back():
        return await target() == first

    await until("the first run to step back in", back)
    steward.stop()
    assert await installed(client) == [[], [], [], []]
