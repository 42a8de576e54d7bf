"""The three ways out, and each way in which a drain could be worse than stock.

Most tests run for pods that were made after their namespace opted in, which sleep, and for older
ones. All have the default timing.
"""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest
from aiohttp import web

from podsteward.certs import pki
from podsteward.kube.errors import Forbidden, TooManyRequests
from podsteward.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    JOBS,
    NODES,
    PODS,
    RESOURCE_QUOTAS,
    STATEFUL_SETS,
    VALIDATING_WEBHOOKS,
)
from podsteward.manager import manifests
from podsteward.runtime.pod_addresses import PodAddresses
from podsteward.sandbox.lab import idle, template, until
from tests.support.adoption import AGES, adopted, opt_in
from tests.support.api import (
    DRAINED,
    IN_SERVICE,
    LEAVING,
    LISTED,
    PROTECTOR,
    TO_DELETE,
    as_json,
    as_user,
    budget,
    budget_allows,
    edit,
    endpoint_becomes,
    event,
    events,
    evict,
    evict_patiently,
    fresh,
    gate,
    hooked,
    kubectl,
    marked,
    metric,
    ready_pod,
    refused,
    scale,
)
from tests.support.endpoints import EndpointHistory
from tests.support.steward import HOME, free_port, free_the_lease

SECONDS, HEALTHY = "podsteward.io/drain-seconds", "example.com/healthy"
EVICTS = ("", "pods/eviction", "create")
DELETES = ("", "pods", "delete")


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def delete(client, pod):
    """One DELETE, which waits for its answer."""
    await client.within(60).delete(PODS.at(*pod.key))


async def set_health(lab, pod, status):
    patch = {"status": {"conditions": [{"type": HEALTHY, "status": str(status)}]}}
    await lab.client.patch(PODS.at(*pod.key, "status"), patch, "strategic-merge")


def is_out(pod):
    return pod.active and gate(pod) == "False"


async def test_a_new_pod_sleeps_and_its_deletion_costs_no_write(steward, sandbox, lab, history):
    await opt_in(lab)
    await lab.deploy("web", template(idle()), replicas=2)
    deleted, evicted = await lab.ready("web", 2)
    spec = (await lab.client.get(PODS.at(*deleted.key), dict))["spec"]
    assert spec["containers"][0]["lifecycle"] == {"preStop": {"sleep": {"seconds": 5}}}
    assert spec["terminationGracePeriodSeconds"] == 5 + 5 and "readinessGates" not in spec
    told = await as_json(sandbox, "explain", "-n", lab.namespace, deleted.name)
    assert "preStop sleep" in told["features"][-1]["summary"]

    await delete(lab.client, deleted)
    await lab.ready("web", 2, none_of={deleted.uid})
    async with as_user(sandbox, lab, "evictor", EVICTS) as evictor:
        await evict_patiently(evictor, evicted)
    await history.gone(evicted)
    assert not history.ever(marked) and not history.ever(gate)
    address = steward.metrics["podsteward"]
    assert await metric(address, "podsteward_drains_total", namespace=lab.namespace) == 2


async def test_a_pod_gets_the_gate_if_a_sleep_does_not_serve_it_and_a_job_gets_nothing(lab):
    await opt_in(lab)
    pods = {
        "hook": template(hooked()),
        "check": template(idle(), annotations={"podsteward.io/drain-check": ":1/"}),
        "quiet": template(idle(), annotations={"podsteward.io/drain-until": "quiet"}),
        "kusionstack": template(idle(), labels={"kusionstack.io/control": "true"}),
    }
    for name, pod in pods.items():
        made = await ready_pod(lab, name, pod)
        spec = (await lab.client.get(PODS.at(*made.key), dict))["spec"]
        assert gate(made) == "True" and spec["terminationGracePeriodSeconds"] == 5
        assert spec["containers"][0].get("lifecycle") == pod["spec"]["containers"][0].get(
            "lifecycle"
        )
    await lab.deploy("job", template(idle(), restartPolicy="Never"), JOBS)
    (member,) = await lab.ready("job", 1)
    assert not member.annotations and member.spec.termination_grace_period_seconds == 5


async def test_a_time_that_is_raised_later_is_waited_for_once(lab, history):
    await opt_in(lab)
    pod = await ready_pod(lab, "p", template(idle()))
    await edit(lab.client, pod, annotations={SECONDS: "8"})
    assert "its endpoints" in await refused(evict(lab.client, pod))
    await history.reaches(pod, is_out)
    assert "3 s out of traffic" in await refused(evict(lab.client, pod))


async def test_a_sleeping_pod_that_a_finalizer_holds_is_drained_first(lab, history):
    await opt_in(lab)
    pod = await ready_pod(lab, "p", template(idle()))
    await edit(lab.client, pod, finalizers=[PROTECTOR])
    deleting = asyncio.create_task(delete(lab.client, pod))
    await history.reaches(pod, is_out)
    assert not deleting.done()
    await edit(lab.client, pod, finalizers=[])
    await deleting


@pytest.mark.parametrize("gated", [True, False], ids=["gate", "older"])
@pytest.mark.parametrize("remove", [delete, evict_patiently])
async def test_a_held_review_ends_in_the_callers_own_deletion(sandbox, lab, history, gated, remove):
    first, _, _ = await adopted(lab, "web", template(hooked()), older=not gated, replicas=3)
    await budget(lab, "web", 1, maxUnavailable=1)
    async with as_user(sandbox, lab, "caller", EVICTS, DELETES) as caller:
        await remove(caller, first)
    await history.reaches(first, lambda each: each.terminating)
    assert history.when(first, lambda p: p.terminating) - history.when(first, is_out) > 4
    by_eviction = history.first(first, lambda each: each.terminating).condition("DisruptionTarget")
    assert bool(by_eviction) == (remove is evict_patiently)


async def test_the_only_pod_under_a_budget_is_evicted_though_its_gate_is_closed(sandbox, lab):
    (pod,) = await adopted(lab, "db", template(hooked()), STATEFUL_SETS, older=False)
    await budget(lab, "db", 1, maxUnavailable=1)
    await lab.evict(pod)
    await lab.ready("db", 1, none_of={pod.uid})


async def test_a_pod_returns_to_service_when_its_held_caller_leaves(lab, history):
    await lab.expose("web")
    pod, _ = await adopted(lab, "web", template(idle(), annotations=LISTED), older=True, replicas=2)
    deleting = asyncio.create_task(delete(lab.client, pod))
    await endpoint_becomes(lab, "web", pod, LEAVING)
    deleting.cancel()
    assert "no longer waits" in (await event(lab, "DrainCancelled"))["note"]
    await endpoint_becomes(lab, "web", pod, IN_SERVICE)


@AGES
async def test_a_statefulset_takes_no_member_while_another_is_out(lab, history, older):
    pods = await adopted(lab, "db", template(idle()), STATEFUL_SETS, older=older, replicas=3)
    await budget(lab, "db", 1, maxUnavailable=1)
    await history.restart(ready=3)
    eviction = asyncio.create_task(lab.evict(pods[0]))
    await history.reaches(pods[0], lambda each: each.terminating or is_out(each))
    await lab.roll("db", STATEFUL_SETS)
    await eviction
    await lab.ready("db", 3, none_of={pod.uid for pod in pods})
    await history.catch_up()
    assert min(history.counts(lambda pod: pod.active and pod.ready and not is_out(pod))) == 2


@pytest.mark.parametrize("way", ["sleep", "older", "gate"])
async def test_a_finished_rollout_leaves_kubectl_no_old_pod_to_choose(sandbox, lab, way):
    pod = template(hooked() if way == "gate" else idle())
    old = await adopted(lab, "api", pod, older=way == "older", replicas=2)
    await kubectl(sandbox, "-n", lab.namespace, "rollout", "restart", "deploy/api")
    await kubectl(sandbox, "-n", lab.namespace, "rollout", "status", "deploy/api")
    choices = {each.uid for each in await lab.pods() if each.ready and not each.terminating}
    assert len(choices) == 2 and choices.isdisjoint(each.uid for each in old)


@pytest.mark.parametrize("older", [True, False], ids=["older", "gate"])
@pytest.mark.parametrize("remove", [evict_patiently, evict], ids=["held", "refused"])
async def test_an_eviction_ends_in_no_deletion_if_its_budget_has_lost_a_pod(
    sandbox, lab, history, older, remove
):
    pod = template(hooked(), readinessGates=[{"conditionType": HEALTHY}])
    await (asyncio.sleep(0) if older else opt_in(lab))
    await lab.deploy("b", pod, STATEFUL_SETS, replicas=2, podManagementPolicy="Parallel")
    await until("the pods", lambda: len(history.pods) == 2)
    for each in list(history.pods):
        await set_health(lab, each, True)
    first, second = await lab.ready("b", 2)
    await opt_in(lab)
    await budget(lab, "b", 1, minAvailable=1)
    async with as_user(sandbox, lab, "evictor", EVICTS) as evictor:
        eviction = asyncio.create_task(refused(remove(evictor, first)))
        await history.reaches(first, is_out)
        await set_health(lab, second, False)
        await eviction
    await until("the end", lambda: not ((now := history.now(first)) and marked(now)))
    assert not history.ever(lambda each: each.terminating)
    await set_health(lab, second, True)
    await budget_allows(lab, "b", 1)


@AGES
async def test_a_delete_of_a_single_replica_starts_its_replacement_first(
    sandbox, lab, history, older
):
    (pod,) = await adopted(lab, "web", template(idle()), older=older)
    await history.restart(ready=1)
    await kubectl(sandbox, "-n", lab.namespace, "delete", "pod", pod.name)
    await lab.ready("web", 1, none_of={pod.uid})
    await history.catch_up()
    assert min(history.counts(lambda each: each.active and each.ready and not is_out(each))) == 1
    assert len(history.ever(lambda _: True)) == 2 and await events(lab, "FailedDelete") == []


@asynccontextmanager
async def other_webhook(lab, folder, rule, refuses):
    """Somebody else's validating webhook for this namespace. `refuses` takes the user's name."""
    authority, port, calls = pki.new_authority("other"), free_port(), []
    pki.issue(authority, "other", hosts=["127.0.0.1"]).save(folder, "tls")
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(
        folder / "tls.crt", folder / "tls.key"
    )

    async def review(call):
        body = await call.json()
        calls.append(request := body.pop("request"))
        allowed = not refuses(request["userInfo"]["username"])
        answer = {
            "uid": request["uid"],
            "allowed": allowed,
            "status": {"code": 403, "message": "no"},
        }
        return web.json_response(body | {"response": answer})

    await (runner := web.ServerRunner(web.Server(review))).setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    hook = {
        "name": "other.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": base64.b64encode(authority.certificate_pem).decode(),
        },
        "rules": [manifests.rule(*rule), manifests.rule("CREATE", "configmaps")],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    manifest = VALIDATING_WEBHOOKS.manifest({"name": lab.namespace}, webhooks=[hook])

    async def in_force():
        with suppress(Forbidden):
            sample = {"metadata": {"name": "sample"}}
            await lab.client.dry_run(f"/api/v1/namespaces/{lab.namespace}/configmaps", sample)
        return calls

    try:
        await lab.client.create(VALIDATING_WEBHOOKS.at(), manifest)
        await until("the other webhook", in_force)
        yield
    finally:
        await lab.client.delete(VALIDATING_WEBHOOKS.at(name=lab.namespace))
        await runner.cleanup()


@AGES
@pytest.mark.parametrize(
    ("rule", "remove", "replicas"),
    [
        (("DELETE", "pods"), delete, 2),
        (("DELETE", "pods"), delete, 1),
        (("CREATE", "pods/eviction"), evict_patiently, 2),
        (("CREATE", "pods/eviction"), evict, 1),
    ],
    ids=["delete", "delete-last", "evict", "evict-last-hastily"],
)
async def test_another_webhooks_refusal_stands(
    sandbox, lab, history, tmp_path, older, rule, remove, replicas
):
    async with (
        other_webhook(lab, tmp_path, rule, lambda user: user.endswith("barred")),
        as_user(sandbox, lab, "barred", EVICTS, DELETES) as barred,
    ):
        # The pods come after the webhook, as podsteward hears of both through its watches.
        pods = await adopted(lab, "web", template(idle()), older=older, replicas=replicas)
        with pytest.raises((Forbidden, TooManyRequests)):
            await remove(barred, pods[0])

        async def settled():
            now = await lab.pods()
            return len(now) == replicas and not any(marked(each) or gate(each) for each in now)

        await until("the pod's return", settled)
        assert {each.uid for each in await lab.pods()} == {each.uid for each in pods}
        if remove is not evict:  # We have seen the refusal, so a retry costs no second drain.
            await history.restart(ready=replicas)
            with pytest.raises(Forbidden):
                await remove(barred, pods[0])
            assert not marked(await fresh(lab, pods[0]))


@pytest.mark.parametrize("older", [True, False], ids=["older", "gate"])
@pytest.mark.parametrize("kind", [DEPLOYMENTS, STATEFUL_SETS], ids=lambda kind: kind.kind)
async def test_beside_another_webhook_an_owner_ends_its_pods_itself(
    lab, history, tmp_path, older, kind
):
    old = await adopted(lab, "web", template(hooked()), kind, older=older, replicas=2)
    await history.restart(ready=2)
    deleters = set()
    async with other_webhook(lab, tmp_path, ("DELETE", "pods"), deleters.add):
        await lab.roll("web", kind)
        await lab.ready("web", 2, none_of={pod.uid for pod in old})
    await history.catch_up()
    assert history.ever(is_out) == {pod.uid for pod in old}
    assert not history.ever(lambda pod: pod.spec.active_deadline_seconds)
    serving = min(history.counts(lambda pod: pod.active and pod.ready and not is_out(pod)))
    assert serving == (2 if kind is DEPLOYMENTS else 1)


@AGES
@pytest.mark.parametrize("seconds", ["5", "40"], ids=["short", "outlasts"])
async def test_a_descheduler_that_may_move_one_pod_moves_one(sandbox, lab, history, older, seconds):
    apps = ("a", "b", "c")
    await (asyncio.sleep(0) if older else opt_in(lab))
    for app in apps:
        await lab.deploy(app, template(idle()), replicas=2)
    victims = [(await lab.ready(app, 2))[0] for app in apps]
    before = {pod.uid for pod in await lab.pods()}
    await opt_in(lab)
    for pod in victims:
        await edit(lab.client, pod, annotations={SECONDS: seconds})
    async with as_user(sandbox, lab, "descheduler", EVICTS) as descheduler:
        for pod in victims:
            with suppress(TooManyRequests):
                await evict_patiently(descheduler, pod)
                break
    await history.reaches(victims[0], lambda each: marked(each) or each.terminating)
    kept = {pod.uid for pod in await lab.pods() if pod.active and not marked(pod)}
    assert before - kept == {victims[0].uid}


@AGES
@pytest.mark.parametrize("seconds", ["5", "40"], ids=["short", "outlasts"])
async def test_an_operator_that_chooses_afresh_loses_one_pod(sandbox, lab, history, older, seconds):
    owner = {"apiVersion": "example.com/v1", "kind": "Cluster", "name": "c", "uid": "c"}
    pod = template(idle(), labels={"app": "c"})
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    await (asyncio.sleep(0) if older else opt_in(lab))
    for name in "abc":
        await lab.create(PODS, name, **pod)
    pods = await lab.ready("c", 3)
    await opt_in(lab)
    for each in pods:
        await edit(lab.client, each, annotations={SECONDS: seconds})
    async with as_user(sandbox, lab, "operator", DELETES) as operator:
        for each in pods:
            with suppress(TooManyRequests):
                await delete(operator, each)
                break
    now = {each.name: each for each in await lab.pods()}
    assert [now[name].active and not marked(now[name]) for name in "bc"] == [True, True]
    if seconds == "40":
        assert now["a"].annotations["controller.kubernetes.io/pod-deletion-cost"] == "-2147483647"


@AGES
async def test_a_finished_pod_under_the_budget_does_not_turn_replace_first_off(lab, older):
    pods = await adopted(lab, "web", template(idle()), older=older, replicas=2)
    await lab.create(PODS, "done", **template(idle(), labels={"app": "web"}, schedulerName="none"))
    await lab.client.patch(
        PODS.at(lab.namespace, "done", "status"), {"status": {"phase": "Failed"}}
    )
    await budget(lab, "web", 0, minAvailable=2)

    async def counted():
        found = await lab.client.get(DISRUPTION_BUDGETS.at(lab.namespace, "web"), dict)
        return found["status"]["expectedPods"] == 3

    await until("the budget to count the finished pod", counted)
    async with asyncio.timeout(100):
        await asyncio.gather(*map(lab.evict, pods))


@AGES
async def test_under_a_full_quota_replace_first_gives_up_at_once(lab, older):
    (pod,) = await adopted(lab, "web", template(idle()), older=older)
    await lab.create(RESOURCE_QUOTAS, "full", spec={"hard": {"pods": "1"}})

    async def is_full():
        sample = PODS.manifest({"name": "sample"}, spec={"containers": [idle()]})
        try:
            await lab.client.dry_run(PODS.at(lab.namespace), sample)
        except Forbidden as refusal:
            return "exceeded quota" in str(refusal)

    await until("the quota", is_full)
    async with asyncio.timeout(60):  # The deadline is 90 s.
        await lab.evict(pod)
    assert "exceeded quota" in (await event(lab, "ReplacementFailed"))["note"]


async def test_a_review_from_a_pods_address_has_no_effect_though_it_has_the_secret(lab, history):
    (pod,) = await adopted(lab, "web", template(hooked()), older=False)
    hooks = (await lab.client.get(VALIDATING_WEBHOOKS.at(name="podsteward"), dict))["webhooks"]
    url = next(each for each in hooks if each["name"].startswith("drain"))["clientConfig"]["url"]
    request = {"uid": "u", "operation": "DELETE", "namespace": lab.namespace, "name": pod.name}
    request["oldObject"] = await lab.client.get(PODS.at(*pod.key), dict)
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}

    async def send_from(namespace):
        """A simulated pod's address is on loopback, so the test can connect from it."""
        sender = PODS.manifest({"name": lab.namespace}, spec=template(idle())["spec"])
        await lab.client.create(PODS.at(namespace), sender)

        async def address():
            found = await lab.client.get(PODS.at(namespace, lab.namespace), dict)
            return found["status"].get("podIP")

        connector = aiohttp.TCPConnector(ssl=False, local_addr=(await until("an IP", address), 0))
        try:
            async with (
                aiohttp.ClientSession(connector=connector) as session,
                session.post(url, json=review) as reply,
            ):
                return (await reply.json())["response"]
        finally:
            await lab.client.delete(PODS.at(namespace, lab.namespace), {"gracePeriodSeconds": 0})

    assert "comes from a pod's address" in (await send_from(lab.namespace))["warnings"][0]
    assert not marked(await fresh(lab, pod))
    assert not (await send_from("kube-system"))["allowed"]  # As through konnectivity.
    assert marked(await fresh(lab, pod))


async def test_an_address_in_a_nodes_range_is_unproven_while_a_pod_there_has_not_reported_its_own(
    lab,
):
    node = NODES.manifest({"name": lab.namespace}, spec={"podCIDRs": ["198.19.0.0/24"]})
    await lab.client.create(NODES.at(), node)
    try:
        await lab.create(PODS, "hidden", **template(idle(), nodeName=lab.namespace))
        addresses = PodAddresses(lab.client, home=HOME)
        assert await addresses.is_ordinary_pod("198.19.0.7") is None
        await lab.client.patch(
            PODS.at(lab.namespace, "hidden", "status"), {"status": {"podIP": "198.19.0.7"}}
        )
        await until("the pod to be known", lambda: addresses.is_ordinary_pod("198.19.0.7"))

        async def passes():  # As the node's tunnel would.
            return await addresses.is_ordinary_pod("::ffff:198.19.0.1") is False

        await until("another address to pass", passes)
    finally:
        await lab.client.delete(NODES.at(name=lab.namespace))


@pytest.mark.alone
async def test_under_a_burst_each_pod_leaves_its_service_for_the_whole_time(lab, history):
    """The client's rate limit lets 200 pods' writes take longer than a drain."""
    names = [f"p{number}" for number in range(200)]
    for name in names:
        await lab.expose(name)
        await lab.create(PODS, name, **template(idle(), labels={"app": name}, annotations=LISTED))
    pods = await lab.ready("", len(names))
    await opt_in(lab)
    async with EndpointHistory.of(lab) as endpoints:
        await until("the endpoints", lambda: len(endpoints.in_service) == len(names))
        label = {"podopslifecycle.kusionstack.io/to-delete": "true"}
        await asyncio.gather(*(edit(lab.client, pod, labels=label) for pod in pods))
        await history.gone(*pods)
    for pod in pods:
        assert history.when(pod, lambda each: each.terminating) - endpoints.left[pod.uid] > 4


@pytest.mark.alone
@AGES
async def test_under_a_burst_of_evictions_no_single_replica_goes_before_its_replacement(
    lab, history, older
):
    """More of them than reviews are held, and than are worked on at once."""
    apps = [f"app{number}" for number in range(80)]
    await (asyncio.sleep(0) if older else opt_in(lab))
    await asyncio.gather(*(lab.deploy(app, template(idle())) for app in apps))
    pods = await lab.ready("", len(apps))
    await opt_in(lab)
    await asyncio.gather(*map(lab.evict, pods))
    replacements = await lab.ready("", len(apps), none_of={pod.uid for pod in pods})
    await history.catch_up()
    for new in replacements:
        (old,) = (pod for pod in pods if pod.labels["app"] == new.labels["app"])
        left = history.when(old, lambda each: each.terminating or is_out(each))
        assert history.when(new, lambda each: each.ready) < left
    assert len(history.ever(lambda _: True)) == 2 * len(apps)  # No replacement was deleted.


@pytest.mark.alone
async def test_what_we_began_ends_as_on_stock_if_we_never_return(steward, sandbox, lab, history):
    brief = {SECONDS: "15", "podsteward.io/drain-deadline-seconds": "15"}
    slow = {"readinessGates": [{"conditionType": HEALTHY}]}
    await lab.deploy("rolled", template(idle(), annotations=brief), replicas=2)
    await lab.deploy("evicted", template(idle(), **slow))
    old = await lab.ready("rolled", 2)
    await set_health(lab, (await until("its pod", lambda: lab.pods("evicted")))[0], True)
    (evicted,) = await lab.ready("evicted", 1)
    await opt_in(lab)
    await refused(evict(lab.client, evicted))
    await lab.roll("rolled")
    await until("both drains", lambda: len(history.ever(is_out)) == 2)
    (added,) = (each for each in await lab.pods("evicted") if each.uid != evicted.uid)
    sandbox.daemons.kill("podsteward")

    await set_health(lab, added, True)
    await until("one replica", lambda: sum(p.labels["app"] == "evicted" for p in history.pods) == 1)
    await until(
        "the old version to end",
        lambda: not any((now := history.now(pod)) and now.active for pod in old),
    )
    await free_the_lease(lab.client)
    steward.run_as_usual()
    await history.gone(*old)


@pytest.mark.alone
async def test_a_pod_that_has_served_again_while_we_were_down_is_drained_again(
    steward, sandbox, lab, history
):
    await lab.expose("web")
    pod = template(idle(), annotations=LISTED)
    await adopted(lab, "web", pod, older=True, replicas=2)
    await scale(lab, DEPLOYMENTS, "web", 1)
    (leaving,) = await until("a drain", lambda: list(filter(is_out, history.pods)))
    sandbox.daemons.kill("podsteward")
    await scale(lab, DEPLOYMENTS, "web", 2)  # Any change to the Service will do.
    await endpoint_becomes(lab, "web", leaving, IN_SERVICE)
    async with EndpointHistory.of(lab) as endpoints:
        await asyncio.to_thread(steward.run_as_usual)
        await history.gone(leaving)
    assert history.when(leaving, lambda each: each.terminating) - endpoints.left[leaving.uid] > 4


async def test_taking_the_label_off_ends_a_held_eviction_and_the_pod_stays(sandbox, lab, history):
    waits = {"podsteward.io/drain-check": ":1/"}
    pod = await ready_pod(lab, "p", template(idle(), labels=DRAINED, annotations=waits))
    async with as_user(sandbox, lab, "evictor", EVICTS) as evictor:
        evicting = asyncio.create_task(evict_patiently(evictor, pod))
        await history.reaches(pod, lambda each: gate(each) == "False" and marked(each))
        await edit(lab.client, pod, labels={TO_DELETE: None})
        assert "the drain was cancelled" in await refused(evicting)
    (back,) = await lab.ready("", 1)
    assert back.uid == pod.uid and not marked(back)
