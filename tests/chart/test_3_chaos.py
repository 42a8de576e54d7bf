"""Faults while workloads churn. CI plays each fault once; `make chaos` goes on for ten minutes."""

import os
import random
from collections import defaultdict

import pytest

from podsteward.features.drain import keys as drain
from podsteward.features.liveness import keys as liveness
from podsteward.features.liveness.rules.restart import RestartGrant
from podsteward.kube.resources import DEPLOYMENTS, ENDPOINT_SLICES, ENDPOINTS, JOBS
from podsteward.runtime.process import running
from podsteward.sandbox.lab import restarts, until
from tests.support.api import IN_SERVICE, endpoint_becomes, marked
from tests.support.churn import REPLICAS, Churn
from tests.support.faults import PATIENCE, Faults

SECONDS, SEED = int(os.environ.get("CHAOS_SECONDS", 0)), int(os.environ.get("CHAOS_SEED", 1))


def slots(pod):
    return len(RestartGrant.read_all(pod, liveness.GRANT_PREFIX))


def of(app, matches=lambda pod: True):
    return lambda pod: pod.labels["app"] == app and matches(pod)


async def unsettled(lab, churn):
    """Say what is stranded, stray or missing."""
    pods = [pod for pod in await lab.pods() if not pod.finished]
    wanted = {"low": 2}
    for each in await lab.client.list_all(DEPLOYMENTS.at(lab.namespace), dict):
        wanted[each["metadata"]["name"]] = each["spec"]["replicas"]
    faults = [
        f"{app} has not {n} pods" for app, n in wanted.items() if sum(map(of(app), pods)) != n
    ]
    for pod in pods:
        well = pod.ready and pod.active and not (marked(pod) or slots(pod))
        if not well or pod.uid in churn.spoilt or pod.controller.kind not in ("ReplicaSet", "Job"):
            faults.append(f"pod {pod.name}: {pod.metadata}")
    jobs = await lab.client.list_all(JOBS.at(lab.namespace), dict)
    faults += [f"job {name}" for job in jobs if (name := job["metadata"]["name"]) != "low"]
    for kind in (ENDPOINT_SLICES, ENDPOINTS):
        for each in await lab.client.list_all(kind.at(lab.namespace), dict):
            if drain.TERMINATING in each["metadata"].get("annotations", {}):
                faults.append(f"{kind.kind} {each['metadata']['name']} is rewritten")
    return faults


async def is_in_the_older_endpoints(lab, pod):
    found = await lab.client.get(ENDPOINTS.at(lab.namespace, pod.labels["app"]), dict)
    ready = (each for subset in found.get("subsets", ()) for each in subset.get("addresses", ()))
    return any(each["targetRef"]["uid"] == pod.uid for each in ready)


def partners(history, app):
    """By pod, those that ran beside it. One that outlived a part of its gang would have two."""
    beside = defaultdict(set)
    for _, pods in history.moments:
        uids = {pod.uid for pod in pods if of(app)(pod) and pod.active and pod.spec.node_name}
        for uid in uids:
            beside[uid] |= uids - {uid}
    return beside


@pytest.mark.timeout(SECONDS + 3 * PATIENCE)
async def test_chaos(sandbox, release, lab, history, consul):
    print(f"seed {SEED}")
    faults = Faults(release, lab.client, random.Random(SEED), SECONDS)
    churn = Churn(sandbox, lab, random.Random(SEED), long=bool(SECONDS))
    first = await churn.prepare()
    steady = {pod.uid for pod in first["steady"]}
    assert all(liveness.PROBES in pod.annotations for pod in first["steady"] + first["spoilable"])

    for step in (churn.outage, churn.spoil, churn.preempt):
        await step()
    async with running(churn.run):
        await faults.play()
    if not SECONDS:
        await until("a restart", lambda: steady & history.ever(restarts), PATIENCE)
    await churn.mend()

    left = []

    async def settled():
        left[:] = await unsettled(lab, churn)
        return not left

    try:
        await until("every pod to be Ready, done or gone", settled, PATIENCE)
    finally:
        print(*left, sep="\n")
    pods = [pod for pod in await lab.pods() if pod.labels["app"] in REPLICAS]
    await consul.holds(
        lab.namespace, *(f"{pod.name}-churned" for pod in filter(of("churned"), pods))
    )
    for pod in pods:
        await endpoint_becomes(lab, pod.labels["app"], pod, IN_SERVICE)
        await until(f"{pod.name} in Endpoints", lambda p=pod: is_in_the_older_endpoints(lab, p))
    await release.healthy()
    churn.dependency.close()

    deleted = {app: len(history.ever(of(app)) - {pod.uid for pod in pods}) for app in REPLICAS}
    most = max(history.counts(of("steady", slots)))
    seen = {
        "drains by the namespace's label": history.ever(of("plain", marked)),
        "pods replaced first": history.ever(lambda pod: drain.REPLACEMENT in pod.annotations),
        "preempted pods": history.ever(
            of("low", lambda pod: pod.terminating and pod.spec.node_name)
        ),
        "spoilt pods replaced": churn.spoilt,
    }
    print(
        f"{faults.played} faults; takeovers in {faults.takeovers} s; deleted {deleted} of "
        f"{dict(churn.asked)}; {sum(restarts(p) for p in pods if p.uid in steady)} restarts, "
        f"{most} at once; {churn.jobs} gangs; "
        + "; ".join(f"{len(uids)} {what}" for what, uids in seen.items())
    )
    assert {app: n for app, n in deleted.items() if n > churn.asked[app]} == {}
    assert most == 1
    assert {pod.uid for pod in pods if pod.uid in steady and restarts(pod)} <= history.ever(slots)
    assert max(map(len, partners(history, "low").values())) == 1
    assert not (await lab.client.get(JOBS.at(lab.namespace, "low"), dict))["status"].get("failed")
    if SECONDS:  # In the short run, a fault may hit the only try of a step.
        assert all(seen.values())
        assert max(faults.takeovers) <= 20
