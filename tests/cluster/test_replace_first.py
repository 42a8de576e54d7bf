"""An evicted pod that waits for its replacement. The tests decide when a new pod turns Ready."""

import asyncio
from functools import partial

import pytest

from podsteward.kube.errors import NotFound
from podsteward.kube.resources import DEPLOYMENTS, PERSISTENT_VOLUME_CLAIMS, PODS
from podsteward.sandbox.lab import idle, template, until
from tests.support.api import (
    DRAINED,
    TO_DELETE,
    as_json,
    budget,
    delete_once,
    edit,
    event,
    evict,
    fresh,
    gate,
    hooked,
    impersonating,
    marked,
    refused,
    scale,
)

STARTED = "example.com/started"
REPLACE_FIRST = "podsteward.io/replace-first"
REPLICA_SETS = "system:serviceaccount:kube-system:replicaset-controller"
WAITS = "until its replacement is available"


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


async def start(lab, pod):
    started = {"status": {"conditions": [{"type": STARTED, "status": "True"}]}}
    await lab.client.patch(PODS.at(*pod.key, "status"), started, "strategic-merge")


async def is_counted(lab, replicas):
    status = (await lab.client.get(DEPLOYMENTS.at(lab.namespace, "web"), dict))["status"]
    return status.get("availableReplicas") == replicas


async def started_deployment(lab, history, replicas=1, annotations=None, **spec):
    pod = template(
        hooked(),
        labels=DRAINED,
        annotations=annotations,
        readinessGates=[{"conditionType": STARTED}],
    )
    await lab.deploy("web", pod, replicas=replicas, **spec)
    await until("the pods", lambda: len(history.pods) == replicas)
    for each in list(history.pods):
        await start(lab, each)
    pods = await lab.ready("web", replicas)
    await until("the Deployment's status", partial(is_counted, lab, replicas))
    return pods


async def newcomer(history, *known):
    uids = {pod.uid for pod in known}
    return (await until("a new pod", lambda: [p for p in history.pods if p.uid not in uids]))[0]


async def waiting(lab, history, **options):
    """The only pod of a Deployment, evicted, and its replacement, which is not Ready."""
    (old,) = await started_deployment(lab, history, **options)
    assert WAITS in await refused(evict(lab.client, old))
    return old, await newcomer(history, old)


async def test_the_only_pod_serves_until_its_replacement_is_available(sandbox, lab, history):
    old, new = await waiting(lab, history, minReadySeconds=2)
    assert WAITS in await refused(evict(lab.client, old))
    (told,) = (await as_json(sandbox, "status", "-n", lab.namespace))["items"]
    assert (told["object"], told["state"]) == (f"pod/{old.name}", "Replacing")
    await event(lab, "ReplacingFirst", old.name)
    assert gate(await fresh(lab, old)) == "True"

    await start(lab, new)
    await lab.evict(old)
    await lab.ready("web", 1, none_of={old.uid})
    await history.catch_up()
    ready = history.first(new, lambda pod: pod.ready).condition("Ready").last_transition_time
    assert history.when(old, lambda pod: gate(pod) == "False") >= ready.timestamp() + 2
    assert history.ever(lambda _: True) == {old.uid, new.uid}


async def test_a_replica_sets_late_delete_spares_the_replacement(sandbox, lab, history):
    """It chose the new pod while that was unready, and its request comes after the old one's end."""
    old, new = await waiting(lab, history)
    await start(lab, new)
    await lab.evict(old)
    await history.gone(old)
    async with impersonating(sandbox, REPLICA_SETS) as owner:
        with pytest.raises(NotFound):
            await owner.delete(PODS.at(*new.key))
    assert (spared := await fresh(lab, new)).active and not marked(spared)

    await scale(lab, DEPLOYMENTS, "web", 2)
    await edit(lab.client, new, annotations={"controller.kubernetes.io/pod-deletion-cost": "-1"})
    await start(lab, await newcomer(history, new))
    await until("the Deployment's status", partial(is_counted, lab, 2))
    await scale(lab, DEPLOYMENTS, "web", 1)  # A delete that the ReplicaSet means is not refused.
    await history.gone(new)


@pytest.mark.parametrize(("replicas", "least"), [(1, 1), (2, "100%")])
async def test_a_budget_that_could_never_allow_an_eviction_does_and_is_kept(
    lab, history, replicas, least
):
    known = await started_deployment(lab, history, replicas)
    await budget(lab, "web", 0, minAvailable=least)
    await history.restart(ready=replicas)
    evictions = asyncio.gather(*map(lab.evict, old := list(known)))
    for _ in old:
        known.append(await newcomer(history, *known))
        await start(lab, known[-1])
    await evictions
    await lab.ready("web", replicas, none_of={pod.uid for pod in old})
    await history.catch_up()
    assert min(history.counts(lambda pod: pod.ready and gate(pod) == "True")) == replicas
    assert max(history.counts(lambda pod: pod.active)) == replicas + 1


@pytest.mark.parametrize("budgeted", [True, False], ids=["budget", "none"])
async def test_at_the_deadline_all_is_put_back_and_the_answer_is_stocks(lab, history, budgeted):
    (old,) = await started_deployment(
        lab, history, annotations={"podsteward.io/drain-deadline-seconds": "5"}
    )
    if budgeted:
        await budget(lab, "web", 0, minAvailable=1)
    assert WAITS in await refused(evict(lab.client, old))
    new = await newcomer(history, old)
    assert f"{new.name} was not Ready" in (await event(lab, "ReplacementFailed"))["note"]
    (back,) = await lab.ready("web", 1)
    assert (back.uid, back.labels, back.metadata.owner_references) == (
        old.uid,
        old.labels,
        old.metadata.owner_references,
    )
    if budgeted:
        answer = await refused(evict(lab.client, old))
        assert "violate the pod's disruption budget" in answer and "was not Ready" in answer
        assert not marked(await fresh(lab, old))
    else:
        await lab.evict(old)


@pytest.mark.parametrize("what", ["rollout", "scale", "deletion", "cancel", "delete"])
async def test_whatever_happens_in_the_middle_leaves_no_stray_pod(lab, history, what):
    old, new = await waiting(lab, history, revisionHistoryLimit=0)
    stay = set()
    if what == "rollout":
        await lab.roll("web")
        await start(lab, newest := await newcomer(history, old, new))
        stay = {newest.uid}
    elif what == "scale":
        await scale(lab, DEPLOYMENTS, "web", 0)
    elif what == "deletion":
        await lab.client.delete(DEPLOYMENTS.at(lab.namespace, "web"))
    elif what == "cancel":
        await edit(lab.client, old, labels={TO_DELETE: None})
        stay = {old.uid}
    else:
        assert WAITS in await refused(delete_once(lab.client, old))
        await start(lab, new)
        stay = {new.uid}
    await until("only the wanted pods", lambda: {pod.uid for pod in history.pods} == stay, 80)
    assert all(pod.controller.kind == "ReplicaSet" and not marked(pod) for pod in history.pods)
    assert old.uid not in history.ever(lambda pod: pod.terminating and pod.ready)


async def test_it_is_the_default_only_where_two_copies_may_run(lab):
    claims = {"one": "ReadWriteOnce", "many": "ReadWriteMany"}
    for name, mode in claims.items():
        size = {"requests": {"storage": "1Gi"}}
        await lab.create(
            PERSISTENT_VOLUME_CLAIMS, name, spec={"accessModes": [mode], "resources": size}
        )
    mounts = {
        n: {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": n}}]} for n in claims
    }
    recreate, port = {"strategy": {"type": "Recreate"}}, [{"containerPort": 1, "hostPort": 31999}]
    cases = {  # Whether it is replaced first, the annotation, the pod's spec and the Deployment's.
        "recreate": (False, None, {}, recreate),
        "no-surge": (
            False,
            None,
            {},
            {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}},
        ),
        "one-node": (False, None, mounts["one"], {}),
        "many-nodes": (True, None, mounts["many"], {}),
        "host-port": (False, None, {"containers": [hooked(idle(ports=port))]}, {}),
        "refuses": (False, "false", {}, {}),
        "insists": (True, "true", {}, recreate),
        "two": (False, None, {}, {"replicas": 2}),
        "two-insist": (True, "true", {}, {"replicas": 2}),
        "forbidden": (False, "true", {}, {}),
    }

    async def is_replaced_first(app, asked, spec, deployment):
        annotations = {REPLACE_FIRST: asked} if asked else {}
        pod = template(hooked(), labels=DRAINED, annotations=annotations, nodeName="node1", **spec)
        await lab.deploy(app, pod, **deployment)
        pod, *_ = await lab.ready(app, deployment.get("replicas", 1))
        if app == "forbidden":
            await budget(lab, app, 0, maxUnavailable=0)
        while "too many evictions" in (answer := await refused(evict(lab.client, pod))):
            pass
        assert ("maxUnavailable: 0" in answer) == (app == "forbidden")
        return WAITS in answer

    found = await asyncio.gather(
        *(is_replaced_first(app, *case[1:]) for app, case in cases.items())
    )
    assert dict(zip(cases, found, strict=True)) == {app: case[0] for app, case in cases.items()}
