"""Everybody who deletes pods, each the real one."""

import asyncio
import json

import pytest

from podsteward.core.workload import Workload
from podsteward.features.drain.rules.pod.records import retry_of
from podsteward.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    JOBS,
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    REPLICA_SETS,
    STATEFUL_SETS,
)
from podsteward.runtime import clock, process
from podsteward.runtime.informer import Informer
from podsteward.sandbox.lab import GPU, Lab, idle, template, until
from tests.support.api import (
    DRAINED,
    delete_once,
    edit,
    event,
    events,
    evict,
    fresh,
    gate,
    hooked,
    kubectl,
    marked,
    ready_pod,
    refused,
    scale,
)
from tests.support.history import History
from tests.support.proxy import FaultProxy

SLOW = {"podsteward.io/drain-seconds": "80"}  # If such a pod goes, it was let through.
COST = "controller.kubernetes.io/pod-deletion-cost"


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


def drained(annotations=None, container=None, **spec):
    return template(hooked(container), labels=DRAINED, annotations=annotations, **spec)


async def assert_all_drained(history, pods):
    await history.catch_up()
    assert history.ever(marked) >= {pod.uid for pod in pods}
    assert not history.ever(lambda pod: pod.terminating and pod.ready)


async def test_pod_gc_clears_a_vanished_nodes_pods(lab, history):
    """It is first, as pod GC waits for 40 s. A finalizer keeps the pod in view."""
    pod, path = drained(SLOW, nodeName="vanished"), PODS.at(lab.namespace, "p")
    pod["metadata"]["finalizers"] = ["example.com/look"]
    await lab.create(PODS, "p", **pod)
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    await lab.client.patch(f"{path}/status", {"status": status}, "strategic-merge")
    await until("the pod's deletion", lambda: history.ever(lambda each: each.terminating))
    assert not history.ever(marked)
    await lab.client.patch(path, {"metadata": {"finalizers": None}})


async def test_scaling_six_to_four_removes_exactly_two(lab, history):
    await lab.deploy("web", drained(), replicas=6)
    before = {pod.uid for pod in await lab.ready("web", 6)}
    await history.restart(ready=6)
    await scale(lab, DEPLOYMENTS, "web", 4)
    after = {pod.uid for pod in await lab.ready("web", 4)}
    await history.catch_up()
    assert after < before and history.ever(lambda pod: gate(pod) == "False") == before - after
    assert history.ever(lambda _: True) == before


async def test_a_rollout_keeps_its_availability(lab, history):
    await lab.deploy(
        "web",
        drained(),
        replicas=3,
        strategy={"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 2}},
    )
    old = await lab.ready("web", 3)
    await history.restart(ready=3)
    await lab.roll("web")
    await lab.ready("web", 3, none_of={pod.uid for pod in old})
    await assert_all_drained(history, old)
    assert min(history.counts(lambda pod: pod.ready)) == 3


async def test_a_rollout_shows_no_failure_and_its_old_pods_are_released(lab, history):
    await lab.deploy("web", drained({"podsteward.io/drain-seconds": "4"}), replicas=3)
    old = await lab.ready("web", 3)
    seen, deployments = set(), Informer(lab.client, DEPLOYMENTS, Workload, namespace=lab.namespace)
    deployments.subscribe(lambda _, new: seen.update(each.type for each in new.status.conditions))
    async with process.running(deployments.run):
        await deployments.synced.wait()
        await lab.roll("web")
        await lab.ready("web", 3, none_of={pod.uid for pod in old})
    assert seen == {"Available", "Progressing"} and await events(lab, "FailedDelete") == []
    closed = [history.first(pod, lambda each: gate(each) == "False") for pod in old]
    assert all(each.spec.active_deadline_seconds for each in closed)
    assert all(
        pod.labels.items() <= each.labels.items() for pod, each in zip(old, closed, strict=True)
    )
    # The last is released only once kubectl would choose none of them.
    assert sorted(each.controller.kind for each in closed) == ["Deployment"] * 2 + ["ReplicaSet"]


@pytest.mark.parametrize("kind", [DEPLOYMENTS, REPLICA_SETS], ids=lambda kind: kind.kind)
async def test_what_is_scaled_back_up_makes_a_new_pod_as_on_stock(lab, history, kind):
    await lab.deploy("web", drained({"podsteward.io/drain-seconds": "4"}), kind, replicas=2)
    await lab.ready("web", 2)
    await scale(lab, kind, "web", 1)
    (victim,) = await until("a drain", lambda: [p for p in history.pods if gate(p) == "False"])
    await scale(lab, kind, "web", 2)
    await lab.ready("web", 2, none_of={victim.uid})
    await history.catch_up()
    assert history.ever(marked) == {victim.uid}


async def test_a_statefulsets_reversed_scale_down_puts_the_pod_back_in_service(lab, history):
    kind = STATEFUL_SETS
    await lab.deploy("web", drained(SLOW | {COST: "7"}), kind, replicas=3)
    before = {pod.uid for pod in await lab.ready("web", 3)}
    await scale(lab, kind, "web", 2)
    await until(
        "a pod to leave traffic", lambda: history.ever(lambda pod: marked(pod) and not pod.ready)
    )
    await scale(lab, kind, "web", 3)
    # A DELETE still on its way may mark the pod once more. That mark is taken back too.
    await until("the pod's return", lambda: all(p.ready and not marked(p) for p in history.pods))
    after = list(history.pods)
    assert {pod.uid for pod in after} == before
    assert [(marked(pod), pod.annotations[COST]) for pod in after] == [(False, "7")] * 3


async def test_recreate_waits_for_the_drains(lab, history):
    await lab.deploy("web", drained(), replicas=2, strategy={"type": "Recreate"})
    old = await lab.ready("web", 2)
    await lab.roll("web")
    await lab.ready("web", 2, none_of={pod.uid for pod in old})
    await assert_all_drained(history, old)
    assert max(history.counts(lambda pod: pod.active)) == 2
    assert await events(lab, "FailedDelete") == []


async def test_a_persons_delete_stands_when_the_owner_changes_its_mind(lab, history):
    await lab.deploy("web", drained({"podsteward.io/drain-seconds": "6"}), REPLICA_SETS, replicas=2)
    await lab.ready("web", 2)
    await scale(lab, REPLICA_SETS, "web", 1)
    (victim,) = await until("a drain", lambda: [p for p in history.pods if gate(p) == "False"])
    await refused(delete_once(lab.client, victim))
    await scale(lab, REPLICA_SETS, "web", 2)
    await history.gone(victim)


async def test_an_ordered_statefulset_update_goes_one_pod_at_a_time(lab, history):
    await lab.deploy("db", drained(), STATEFUL_SETS, replicas=3)
    old = await lab.ready("db", 3)
    await history.restart(ready=3)
    await lab.roll("db", STATEFUL_SETS)
    await lab.ready("db", 3, none_of={pod.uid for pod in old})
    await assert_all_drained(history, old)
    assert min(history.counts(lambda pod: pod.ready)) == 2


async def test_a_daemonset_update_stays_within_max_unavailable(lab, history):
    await lab.deploy("daemon", drained(), DAEMON_SETS)
    for _ in range(3):  # The DaemonSet draws its victims at random.
        old = await lab.ready("daemon", 2)
        await history.restart(ready=2)
        await lab.roll("daemon", DAEMON_SETS)
        await lab.ready("daemon", 2, none_of={pod.uid for pod in old})
        await assert_all_drained(history, old)
        assert min(history.counts(lambda pod: pod.ready and gate(pod) == "True")) == 1


@pytest.mark.parametrize("policy", ["Background", "Foreground"])
async def test_the_garbage_collectors_deletes_are_drained(lab, history, policy):
    await lab.deploy("web", drained(), replicas=2)
    pods = await lab.ready("web", 2)
    await lab.client.delete(DEPLOYMENTS.at(lab.namespace, "web"), {"propagationPolicy": policy})
    await history.gone(*pods)
    await assert_all_drained(history, pods)


async def test_a_collection_delete_drains_too(lab, history):
    pod = await ready_pod(lab, "p", drained())
    await lab.client.delete(PODS.at(lab.namespace))
    await history.gone(pod)
    await assert_all_drained(history, [pod])


async def test_a_refusal_explains_and_force_and_dry_run_pass(sandbox, lab, history):
    pod = await ready_pod(lab, "p", drained(SLOW))
    delete = ("-n", lab.namespace, "delete", "pod", "p")
    await kubectl(sandbox, *delete, "--dry-run=server")
    assert not marked(await fresh(lab, pod))
    assert "needs no retry" in await refused(
        delete_once(lab.client, pod, {"gracePeriodSeconds": 1})
    )
    await kubectl(sandbox, *delete, "--force")
    assert await lab.pods() == []


@pytest.mark.parametrize("how", ["name", "file", "label", "deadline", "replace"])
async def test_kubectl_waits_for_the_drain_and_succeeds(sandbox, lab, history, tmp_path, how):
    # The check never passes, as nothing listens there.
    never = {"podsteward.io/drain-check": ":1/", "podsteward.io/drain-deadline-seconds": "12"}
    manifest, file = drained(never if how == "deadline" else None), tmp_path / "pod.json"
    pods = [
        await ready_pod(lab, name, manifest) for name in (["q", "p"] if how == "label" else ["p"])
    ]
    file.write_text(
        json.dumps(PODS.manifest(manifest["metadata"] | {"name": "p"}, spec=manifest["spec"]))
    )
    argv = {
        "file": ["delete", "-f", str(file)],
        "label": ["delete", "pods", "-l", "podsteward.io/drain"],
        "replace": ["replace", "--force", "-f", str(file)],
    }
    await kubectl(sandbox, "-n", lab.namespace, *argv.get(how, ["delete", "pod", "p"]))
    await assert_all_drained(history, pods)
    assert [pod.uid != pods[0].uid for pod in await lab.pods()] == [True] * (how == "replace")
    if how == "deadline":
        assert ":1/, which cannot be reached" in (await event(lab, "DrainDeadlineExceeded"))["note"]


async def member(lab, labels):
    pod = drained({"podsteward.io/drain-seconds": "15"})
    pod["metadata"]["labels"] = labels
    await lab.deploy("db", pod, STATEFUL_SETS)
    return (await lab.ready("db", 1))[0]


async def assert_a_waiting_kubectl_spares_the_successor(sandbox, lab, history, pod):
    waiting = asyncio.create_task(
        kubectl(sandbox, "-n", lab.namespace, "delete", "pod", pod.name, check=False)
    )
    await history.reaches(
        pod, lambda each: (retry := retry_of(each)) and clock.seconds_until(retry.until) > 8
    )
    await lab.client.delete(PODS.at(*pod.key), {"gracePeriodSeconds": 0})
    (successor,) = await lab.ready("db", 1, none_of={pod.uid})
    # A held delete may also find its own pod still there, and terminating.
    assert "NotFound" in (ended := await waiting).stderr or ended.returncode == 0
    assert (now := await fresh(lab, successor)).active and not marked(now)
    await history.catch_up()
    assert history.ever(bool) == {pod.uid, successor.uid}


@pytest.mark.parametrize(
    "labels", [DRAINED, {"kusionstack.io/control": "true"}], ids=["held", "refused"]
)
async def test_a_waiting_kubectl_does_not_delete_the_successor_of_a_pod_that_is_forced_out(
    sandbox, lab, history, labels
):
    pod = await member(lab, labels)
    await assert_a_waiting_kubectl_spares_the_successor(sandbox, lab, history, pod)


@pytest.mark.alone
async def test_nor_does_it_while_the_webhooks_watch_is_behind(steward, sandbox, lab, history):
    async with (
        FaultProxy.before(sandbox) as proxy,
        steward.webhook_alone(lab.client, "--kubeconfig", str(proxy.kubeconfig())),
        steward.controller_behind_proxy(),
    ):
        pod = await member(lab, DRAINED)
        proxy.fall_silent()
        await assert_a_waiting_kubectl_spares_the_successor(sandbox, lab, history, pod)


async def test_a_grace_period_of_zero_on_the_pod_is_not_force(lab):
    pod = await ready_pod(lab, "p", drained(SLOW, terminationGracePeriodSeconds=0))
    await refused(delete_once(lab.client, pod))


async def test_pods_that_serve_nobody_go_at_once(sandbox, lab, history):
    await lab.create(PODS, "pending", **drained(SLOW, schedulerName="nobody"))
    finished = await ready_pod(lab, "finished", drained(SLOW))
    await lab.client.patch(PODS.at(*finished.key, "status"), {"status": {"phase": "Succeeded"}})
    await kubectl(sandbox, "-n", lab.namespace, "delete", "pods", "--all")
    assert not history.ever(marked)


async def test_a_suspended_jobs_pods_go_at_once(lab, history):
    await lab.deploy("job", drained(SLOW, restartPolicy="Never"), JOBS)
    (pod,) = await lab.ready("job", 1)
    await lab.client.patch(JOBS.at(lab.namespace, "job"), {"spec": {"suspend": True}})
    await history.gone(pod)
    assert not history.ever(marked)


async def test_namespace_deletion_waits_for_no_drain(lab):
    doomed = await Lab.open(lab.client, f"{lab.namespace}-x")
    async with History.of(doomed) as history:
        first, second = [await ready_pod(doomed, name, drained(SLOW)) for name in ("a", "b")]
        await refused(delete_once(lab.client, first))
        await lab.client.delete(NAMESPACES.at(name=doomed.namespace))
        await until("the pods to go", lambda: len(history.pods) == 0, 70)
        assert second.uid not in history.ever(marked)


async def test_preemption_is_let_through(lab, history):
    await lab.set_gpus("node1", 1)
    await lab.client.create(
        PRIORITY_CLASSES.at(), PRIORITY_CLASSES.manifest({"name": lab.namespace}, value=100)
    )
    greedy = idle(resources={"limits": {GPU: "1"}})
    where = {"nodeSelector": {"kubernetes.io/hostname": "node1"}}
    victim = await ready_pod(lab, "victim", drained(SLOW, greedy, **where))
    await ready_pod(lab, "urgent", template(greedy, priorityClassName=lab.namespace, **where))
    await history.gone(victim)
    assert not history.ever(marked)


@pytest.mark.alone
async def test_taint_eviction_is_let_through(lab, history):
    pod = await ready_pod(lab, "p", drained(SLOW))
    node = NODES.at(name=pod.spec.node_name)
    await lab.client.patch(node, {"spec": {"taints": [{"key": "test", "effect": "NoExecute"}]}})
    try:
        await history.gone(pod)
    finally:
        await lab.client.patch(node, {"spec": {"taints": None}})
    assert not history.ever(marked)


async def test_the_kubelets_own_delete_is_let_through(sandbox, lab, history):
    pod = await ready_pod(lab, "p", drained(SLOW))
    as_node = f"--kubeconfig={sandbox.layout.kubeconfig(pod.spec.node_name)}"
    await kubectl(sandbox, as_node, "-n", lab.namespace, "delete", "pod", "p", "--wait=false")
    await history.gone(pod)
    assert not history.ever(marked)


@pytest.mark.alone
async def test_a_leader_killed_after_every_write_strands_nothing_and_deletes_no_extra(
    steward, lab, history
):
    config = {"drain": {"seconds": 1, "handOffSeconds": 2}}
    await lab.deploy("web", drained(), replicas=4)
    before = {pod.uid for pod in await lab.ready("web", 4)}
    lone, evicted = [await ready_pod(lab, name, drained()) for name in ("lone", "evicted")]

    await lab.deploy("single", drained())
    await lab.ready("single", 1)

    def here(method, path, body):
        return f"/{lab.namespace}/pods" in path

    async with (
        steward.webhook_alone(lab.client, **config),
        steward.crashing(
            lab.client, "podsteward-leader", "controller", after=here, config=config
        ) as deaths,
    ):
        await scale(lab, DEPLOYMENTS, "web", 2)
        after = {pod.uid for pod in await lab.ready("web", 2)}
        await edit(lab.client, lone, labels={"collaset.kusionstack.io/to-delete": "1"})
        await history.gone(lone)
        await refused(evict(lab.client, evicted))
        await history.gone(evicted)
        (replaced,) = await lab.ready("single", 1)
        await refused(evict(lab.client, replaced))
        (successor,) = await lab.ready("single", 1, none_of={replaced.uid})
    assert successor.controller.kind == "ReplicaSet"
    await history.catch_up()
    assert history.when(successor, lambda pod: pod.ready) < history.when(
        replaced, lambda pod: gate(pod) == "False"
    )
    assert after < before and not history.ever(lambda pod: pod.terminating and pod.ready)
    assert history.ever(lambda pod: gate(pod) == "False") == before - after | {
        lone.uid,
        evicted.uid,
        replaced.uid,
    }
    assert {(method, path.endswith("/status")) for method, path, _ in deaths} == {
        ("PATCH", False),
        ("PATCH", True),
        ("DELETE", False),
        ("POST", False),
    }
