"""`status`, `explain`, `check` and `uninstall`, against `podsteward run`."""

import asyncio
import json
import subprocess

import pytest

from podsteward.core.lease import LEADER_LEASE
from podsteward.core.objects import Metadata, Object
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube import resources
from podsteward.kube.resources import JOBS, PODS, STATEFUL_SETS
from podsteward.manager.config import Config
from podsteward.ops.installed_config import InstalledConfig
from podsteward.ops.uninstall import FORCE, hook_is_forced
from podsteward.runtime.election import Election
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo.mesh import meshed
from podsteward.sandbox.lab import idle, template, until
from tests.support.adoption import opt_in
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    LEAVING,
    LISTED,
    PROBED,
    PROTECTOR,
    TO_DELETE,
    as_json,
    command,
    delete_once,
    edit,
    endpoint_becomes,
    event,
    evict,
    fresh,
    gate,
    grant,
    hooked,
    kubectl,
    ready_pod,
    refused,
)
from tests.support.consul import Admin
from tests.support.fixtures import opened_lab
from tests.support.proxy import FaultProxy
from tests.support.steward import free_the_lease

GROUP = "scheduling.k8s.io/group-name"
PROBE = {"exec": {"command": ["true"]}}


@pytest.fixture
def running(steward):
    steward.run_as_usual()


async def states(sandbox, lab, subject):
    told = await as_json(sandbox, "explain", subject, "-n", lab.namespace)
    return {each["feature"]: each["state"] for each in told["features"]}, told


async def test_status_and_explain_say_who_is_waited_for(running, sandbox, lab, history):
    ns = lab.namespace
    argv = [*PODSTEWARD, "status", "--watch", "-o", "json", "-n", ns]
    with subprocess.Popen(argv, env=sandbox.environment(), stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(await asyncio.to_thread(watch.stdout.readline)) == {"items": []}
            await lab.create(POD_GROUPS, "big", spec={"minMember": 2})
            greedy = idle(resources={"limits": {"example.com/unicorn": "1"}})
            await lab.deploy("big", template(greedy, annotations={GROUP: "big"}), replicas=2)
            pod = await ready_pod(
                lab, "p", template(hooked(idle(livenessProbe=PROBE)), labels=DRAINED | PROBED)
            )
            await edit(lab.client, pod, finalizers=[PROTECTOR])
            await refused(delete_once(lab.client, pod))
            while True:
                line = (await asyncio.to_thread(watch.stdout.readline)).decode()
                if PROTECTOR in line and "example.com/unicorn" in line:
                    break
                assert line, "the watch ended"
        finally:
            watch.terminate()

    table = (await command(sandbox, "status", "-A")).stdout
    assert "WAITING FOR" in table and "deployment/big" in table and "\x1b" not in table
    await event(lab, "Draining")
    await history.reaches(pod, lambda each: gate(each) == "False" and not each.ready)
    found, told = await states(sandbox, lab, "pod/p")
    assert found == {
        "gang": "NotOptedIn",
        "mesh": "NotOptedIn",
        "liveness": "Unprobed",
        "drain": "Draining",
    }
    assert f"finalizer {PROTECTOR}" in told["features"][-1]["waitingFor"]
    assert {"Created", "Ready=False", "Draining"} <= {each["reason"] for each in told["timeline"]}
    text = (await command(sandbox, "explain", pod.name, "-n", ns)).stdout
    assert text.index("Draining") < text.index("NotOptedIn")
    for subject in (["deploy/big"], ["podgroups", "big"]):
        text = (await command(sandbox, "explain", *subject, "-n", ns)).stdout
        assert (
            "waiting for: " in text
            and "unicorn" in text
            and "next: " in text
            and "pods: big-" in text
        )
    await edit(lab.client, pod, finalizers=None)

    assert "name another with -n" in (await command(sandbox, "explain", "absent", exits=2)).stderr
    assert "did you mean pod" in (await command(sandbox, "explain", "pdo/p", exits=2)).stderr
    await grant(lab, ns, ("", "pods", "get list"))
    narrow = await command(
        sandbox, "explain", (await lab.pods("big"))[0].name, "-n", ns, "--as", ns
    )
    assert "you may not list podgroups" in narrow.stdout and "defaults are assumed" in narrow.stderr


async def test_audit_in_one_namespace_and_near_misses(running, sandbox, lab, tmp_path):
    pod = template(hooked(), labels=DRAINED, annotations={GROUP: "absent"})
    async with opened_lab(lab.client, "trial") as trial:
        assert not (await ready_pod(trial, "p", pod)).spec.readiness_gates
        found, _ = await states(sandbox, trial, "p")
        await lab.client.patch(
            resources.NAMESPACES.at(name="trial"), {"metadata": {"labels": DRAINED}}
        )
        await ready_pod(trial, "q", template(idle()))
        assert (
            "audit: drain would take"
            in (await kubectl(sandbox, "-n", "trial", "delete", "pod", "q")).stderr
        )
    assert found["drain"] == found["gang"] == "Audit"
    assert (await lab.create(PODS, "p", **pod))["spec"]["schedulingGates"]

    for n, (metadata, warning) in enumerate(
        [
            ({"labels": {"podsteward.io/drain": "True"}}, 'only \\"true\\" opts in'),
            ({"labels": {"kusionstack.io/control": "yes"}}, "opts in"),
            ({"annotations": {"podsteward.io/liveness": "true"}}, "put it in labels"),
            ({"labels": {"consul.hashicorp.com/connect-inject": "true"}}, "put it in annotations"),
            ({"labels": {"podstewrad.io/drian": "true"}}, "did you mean podsteward.io/drain?"),
        ]
    ):
        body = PODS.manifest(metadata | {"name": f"m{n}"}, spec={"containers": [idle()]})
        assert warning in "".join((await lab.client.dry_run(PODS.at(lab.namespace), body))[1])
    await lab.deploy("typo", template(idle(), labels={"podsteward.io/drian": "true"}))
    assert "did you mean" in (await event(lab, "NearMiss"))["note"]
    assert "did you mean" in (await states(sandbox, lab, "deployment/typo"))[1]["warnings"][0]


@pytest.mark.alone
async def test_check_passes_and_then_names_each_failure_with_its_remedy(
    running, steward, sandbox, client
):
    def failing(report):
        assert all(each["ok"] != bool(each["remedy"]) for each in report["checks"])
        return [each["category"] for each in report["checks"] if not each["ok"]]

    steward.agents(liveness={"heartbeatSeconds": 1})
    assert failing(await as_json(sandbox, "check", "--wait")) == []
    steward.stop_agents()
    sandbox.daemons.kill("podsteward")

    async def both_fail():
        argv = [*PODSTEWARD, "check", "-o", "json"]
        done = await asyncio.to_thread(
            subprocess.run, argv, env=sandbox.environment(), capture_output=True
        )
        return done.returncode == 1 and {"admission", "agents"} <= set(
            failing(json.loads(done.stdout))
        )

    await until("check to notice", both_fail)
    await free_the_lease(client)


@pytest.mark.alone
async def test_uninstall_with_our_processes_dead(running, sandbox, lab, other_lab, history):
    ns, client = lab.namespace, lab.client
    slow = {"podsteward.io/drain-seconds": "3"}
    await lab.deploy("probed", template(idle(livenessProbe=PROBE), labels=PROBED))
    leaving = await ready_pod(lab, "leaving", template(hooked(), labels=DRAINED, annotations=slow))
    offline = await ready_pod(lab, "offline", template(hooked(), labels=DRAINED))
    stays, goes = [await ready_pod(lab, n, meshed(idle(), "api")) for n in ("stays", "goes")]
    await lab.create(
        PODS, "held", **template(hooked(), labels=DRAINED, annotations={GROUP: "absent"})
    )
    (old,) = await lab.ready("probed", 1)
    await edit(client, offline, labels={"podopslifecycle.kusionstack.io/stay-offline": "true"})
    await history.reaches(offline, lambda pod: gate(pod) == "False")
    await lab.deploy("job", template(idle(), restartPolicy="Never"), JOBS, suspend=True)

    # A labelled namespace, with a pod that waits for its replacement and one whose drain is cancelled.
    await other_lab.expose("listed")
    listed = await ready_pod(
        other_lab,
        "listed",
        template(idle(), annotations=LISTED | {"podsteward.io/drain-seconds": "80"}),
    )
    await other_lab.deploy("single", template(idle()), minReadySeconds=500)
    (single,) = await other_lab.ready("single", 1)
    await opt_in(other_lab)
    await refused(evict(client, single))
    await refused(delete_once(client, listed))
    await other_lab.ready("single", 2)
    await endpoint_becomes(other_lab, "listed", listed, LEAVING)

    async with Admin(mesh_config(sandbox.layout)) as consul:
        await consul.holds(ns, "stays-api", "goes-api")
        await refused(delete_once(client, leaving))
        sandbox.daemons.kill("podsteward")
        await client.delete(PODS.at(*goes.key), {"gracePeriodSeconds": 0})
        await edit(client, listed, labels={TO_DELETE: None})
        job = await client.get(JOBS.at(ns, "job"), Object)
        await client.patch(
            JOBS.at(*job.key), {"metadata": {"annotations": {"podsteward.io/suspended": job.uid}}}
        )

        plan = (await command(sandbox, "uninstall")).stdout
        for line in (
            "delete MutatingWebhookConfiguration",
            f"finish the drain of {ns}/pod/leaving",
            f"{ns}/deployment/probed",
            f"{ns}/pod/stays",
        ):
            assert line in plan
        assert (await fresh(lab, leaving)).active

        async def admission():
            kinds = (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS, resources.POLICIES)
            return [
                each.name for kind in kinds for each in await client.list_all(kind.at(), Object)
            ]

        await command(sandbox, "uninstall", "--yes")
        assert await admission() == ["podsteward-liveness"]
        await history.gone(leaving)
        await endpoint_becomes(other_lab, "listed", listed, IN_SERVICE)
        assert listed.uid in str(await client.get(resources.ENDPOINTS.at(*listed.key), dict))
        assert (await other_lab.ready("single", 1))[0].controller.kind == "ReplicaSet"
        first_line = (await command(sandbox, "status", "-n", ns)).stdout.splitlines()[0]
        assert "switched off" in first_line
        assert (await states(sandbox, other_lab, "listed"))[0]["drain"] == "SwitchedOff"
        await consul.holds(ns, "stays-api")

        report = await as_json(sandbox, "uninstall", "--yes", "--roll")
        assert [w["object"] for w in report["workloads"] if w["namespace"] == ns] == ["pod/stays"]
        await lab.ready("probed", 1, none_of={old.uid})
        await command(sandbox, "uninstall", "--yes", "--force")
        assert await consul.entries(ns) == {} and await admission() == []

    async def all_ready():
        return sorted(pod.labels.get("app", "held") for pod in await lab.pods() if pod.ready)

    async def nobody_is_left_behind():
        return await all_ready() == ["held", "job", "offline", "probed", stays.name]

    await until("every pod to be Ready", nobody_is_left_behind)
    await free_the_lease(client)


@pytest.mark.alone
async def test_uninstall_names_what_it_cannot_mend(running, steward, sandbox, lab, history):
    gated = {"readinessGates": [{"conditionType": "pod.kusionstack.io/service-ready"}]}
    await lab.deploy("listed", template(hooked(), labels=DRAINED, **gated))
    await lab.deploy("asleep", template(hooked(), labels=DRAINED, **gated), replicas=0)
    # A ConfigMap stands for an operator's resource.
    made = await lab.create(resources.CONFIG_MAPS, "operator")
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "controller": True}
    owned = {"metadata": {"ownerReferences": [owner | {"uid": made["metadata"]["uid"]}]}}
    await lab.client.patch(resources.DEPLOYMENTS.at(lab.namespace, "asleep"), owned)
    await lab.deploy("not-ours", template(idle(), **gated), replicas=0)
    job = {"spec": {"template": template(hooked(), labels=DRAINED, restartPolicy="Never", **gated)}}
    nightly = {"schedule": "@daily", "suspend": True, "jobTemplate": job}
    await lab.create(resources.CRON_JOBS, "nightly", spec=nightly)
    probed = template(idle(livenessProbe=PROBE), labels=PROBED)
    await lab.deploy("manual", probed, STATEFUL_SETS, updateStrategy={"type": "OnDelete"})
    await lab.deploy(
        "theirs", template(idle(), annotations={"apps.kruise.io/container-probe-context": "[]"})
    )
    (offline,), *_ = [await lab.ready(app, 1) for app in ("listed", "manual", "theirs")]
    await edit(lab.client, offline, labels={"podopslifecycle.kusionstack.io/stay-offline": "true"})
    await history.reaches(offline, lambda pod: gate(pod) == "False")
    report = await as_json(sandbox, "uninstall", "--yes", exits=1)
    steward.stop()
    mine = [each for each in report["workloads"] if each["namespace"] == lab.namespace]
    assert {each["object"]: each["canRoll"] for each in mine} == {
        "cronjob/nightly": False,
        "deployment/asleep": False,
        "deployment/listed": False,
        "statefulset/manual": False,
    }
    assert f"{offline.name} unready; stop it" in report["failures"][0]


@pytest.mark.alone
async def test_what_force_tells_helms_hook_lapses_when_podsteward_is_back_on(steward, client):
    def noting(value):
        return InstalledConfig(Config(), Object(Metadata(annotations={FORCE: value})))

    steward.run()
    said = ("while-off", "true", "false")
    assert [await hook_is_forced(client, noting(each)) for each in said] == [False, True, False]
    steward.stop()
    assert await hook_is_forced(client, noting("while-off"))
    leader = Election(client, Config().namespace, LEADER_LEASE)  # As after the off switch.
    await leader.acquire()
    assert not await hook_is_forced(client, noting("while-off"))
    await leader.release()


async def test_explain_reads_only_its_subject(steward, sandbox, lab):
    steward.run_as_usual()
    await lab.deploy("neighbour", template(idle()))
    chosen = [{"key": "app", "operator": "In", "values": ["web", "www"]}]
    chosen += [{"key": "old", "operator": "DoesNotExist"}, {"key": "app", "operator": "Exists"}]
    chosen += [{"key": "tier", "operator": "NotIn", "values": ["db"]}]
    await lab.deploy(
        "web", template(hooked(), labels=DRAINED), selector={"matchExpressions": chosen}
    )
    (pod,), _ = await lab.ready("web", 1), await lab.ready("neighbour", 1)
    async with FaultProxy.before(sandbox) as proxy:
        for subject in ("deploy/web", f"pod/{pod.name}"):
            argv = ("-n", lab.namespace, subject, "--kubeconfig", str(proxy.kubeconfig()))
            told = await as_json(sandbox, "explain", *argv)
            assert "Serving" in str(told["features"]) and len(told["timeline"]) > 1
    await grant(lab, lab.namespace, ("", "pods", "get list"), ("apps", "deployments", "get"))
    argv = ("-n", lab.namespace, "deploy/web", f"--as={lab.namespace}")
    narrow = (await command(sandbox, "explain", *argv)).stdout
    assert "you may not list replicasets" in narrow and "it has no pods" not in narrow
    lists = [each for each in proxy.requests if "limit" in each.query]
    whole = [r.path for r in lists if not {"labelSelector", "fieldSelector"} & r.query.keys()]
    whole = [each for each in whole if each != resources.DISRUPTION_BUDGETS.at(lab.namespace)]
    assert lists and whole == [resources.EVENTS.at(lab.namespace)]  # Once, for the Deployment.
