"""Faults while workloads churn: each fault once, or for ten minutes under `make chaos`."""

import asyncio
import os
import random
from collections import defaultdict
from itertools import groupby, pairwise
from operator import itemgetter

import pytest

from podsteward.features.drain import keys as drain
from podsteward.features.drain.rules.traffic.endpoints import EndpointSlice
from podsteward.features.liveness import keys as liveness
from podsteward.features.liveness.rules.restart import RestartGrant
from podsteward.kube.resources import DEPLOYMENTS, ENDPOINT_SLICES, ENDPOINTS, JOBS
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.sandbox.lab import restarts, until
from tests.support.api import IN_SERVICE, endpoint_becomes, marked
from tests.support.churn import REPLICAS, VICTIMS, Churn
from tests.support.faults import PATIENCE, Faults
from tests.support.history import History
from tests.support.promises import Promises

SECONDS, SEED = int(os.environ.get("CHAOS_SECONDS", 0)), int(os.environ.get("CHAOS_SEED", 1))


def slots(pod, at=0):
    """Count those that last beyond a time. One that has run out may linger beside its successor."""
    grants = RestartGrant.read_all(pod, liveness.GRANT_PREFIX).values()
    return sum(each.expires.timestamp() > at for each in grants)


def of(app, matches=lambda pod: True):
    return lambda pod: pod.labels["app"] == app and matches(pod)


async def unsettled(lab, churn):
    """Say what is stranded, stray or missing."""
    pods, wanted = await lab.pods(), dict(VICTIMS)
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
    for each in await lab.client.list_all(ENDPOINT_SLICES.at(lab.namespace), EndpointSlice):
        faults += [f"{each.name} lists {uid}" for uid in each.pod_uids - {pod.uid for pod in pods}]
    return faults


async def is_in_the_older_endpoints(lab, pod):
    found = await lab.client.get(ENDPOINTS.at(lab.namespace, pod.labels["app"]), dict)
    ready = (each for subset in found.get("subsets", ()) for each in subset.get("addresses", ()))
    return any(each["targetRef"]["uid"] == pod.uid for each in ready)


def shown_as_terminating(endpoints, history):
    """Return the pods that only our rewriting can have made terminating."""
    shown = {e.target_ref.uid for e in endpoints.endpoints or () if e.conditions.terminating}
    return {pod.uid for pod in history.pods if pod.active and pod.uid in shown}


def longest_alone(history, app):
    """Return the longest that one member of a gang of two had a node, and the other had none."""
    counts = history.counts(of(app, lambda pod: pod.active and pod.spec.node_name))
    changes = [
        next(run) for _, run in groupby(zip(counts, history.moments, strict=True), itemgetter(0))
    ]
    spans = (after[1][0] - began[0] for (count, began), after in pairwise(changes) if count == 1)
    return max(spans, default=0)


def preempted_by_the_scheduler(pod):
    disruption = pod.condition("DisruptionTarget")
    return disruption is not None and disruption.reason == "PreemptionByScheduler"


def life_of(history, app):
    """Tell how an app's pods came and went, for a failure's message."""

    def state(pod):
        where = "gated" if pod.spec.scheduling_gates else pod.spec.node_name
        return f"{pod.name[-5:]}:{where}{'' if pod.active else ':ending'}"

    states = (" ".join(sorted(map(state, filter(of(app), pods)))) for _, pods in history.moments)
    return "\n".join((app, *(each for each, _ in groupby(states))))


def partners(history, app):
    """By pod, those that ran beside it. One that outlived a part of its gang would have two."""
    beside = defaultdict(set)
    for _, pods in history.moments:
        uids = {pod.uid for pod in pods if of(app)(pod) and pod.active and pod.spec.node_name}
        for uid in uids:
            beside[uid] |= uids - {uid}
    return beside


@pytest.fixture
async def promises(release, other_lab):
    async with History.of(other_lab) as history:
        yield Promises(other_lab, history)


@pytest.mark.timeout(SECONDS + 3 * PATIENCE)
async def test_chaos(sandbox, release, lab, history, consul, promises):
    print(f"seed {SEED}")
    faults = Faults(release, lab.client, random.Random(SEED), SECONDS)
    churn = Churn(sandbox, lab, random.Random(SEED), long=bool(SECONDS))
    churn.count_spare_pods(history.pods)
    first, _ = await asyncio.gather(churn.prepare(), promises.prepare())
    steady = {pod.uid for pod in first["steady"]}
    assert all(liveness.PROBES in pod.annotations for pod in first["steady"] + first["spoilable"])

    slices, rewritten = (
        Informer(lab.client, ENDPOINT_SLICES, EndpointSlice, namespace=lab.namespace),
        set(),
    )
    slices.subscribe(lambda _, new: new and rewritten.update(shown_as_terminating(new, history)))
    async with running(promises.run):
        for step in () if SECONDS else (churn.outage, churn.spoil, churn.preempt):
            await step()
        async with running(churn.run, slices.run):
            await faults.play()
        await until("a round of each promise", lambda: len(promises.done) == 4, PATIENCE)
    if not SECONDS:
        await until("a restart", lambda: steady & history.ever(restarts), PATIENCE)
    await churn.mend()

    left = []

    async def settled():
        await churn.finish_spoiling()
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
    # Not `coverage`: a pod whose review a fault has cut off stays as on stock.
    await release.healthy(
        "admission", "certificates", "leader", "rights", "agents", "crds", "consul"
    )
    churn.dependency.close()
    print("rounds:", dict(promises.done))
    await promises.check()

    deleted = {app: len(history.ever(of(app)) - {pod.uid for pod in pods}) for app in REPLICAS}
    most = max(
        sum(slots(pod, at) for pod in filter(of("steady"), then)) for at, then in history.moments
    )
    seen = {
        "drains by the namespace's label": history.ever(of("plain", marked)),
        "pods replaced first": history.ever(lambda pod: drain.REPLACEMENT in pod.annotations),
        "rewritten endpoints": rewritten,
        **{
            f"pods of {app} preempted": history.ever(
                of(app, lambda p: p.terminating and p.spec.node_name)
            )
            for app in VICTIMS
        },
        "spoilt pods replaced": churn.spoilt,
    }
    print(
        f"{faults.played} faults; takeovers in {faults.takeovers} s; deleted {deleted} of "
        f"{dict(churn.asked)}; {sum(restarts(p) for p in pods if p.uid in steady)} restarts, "
        f"{most} at once; {churn.jobs} gangs; a member alone for "
        f"{max(longest_alone(history, app) for app in VICTIMS):.0f} s at most; "
        + "; ".join(f"{len(uids)} {what}" for what, uids in seen.items())
    )
    print("spare pods that ReplicaSets made:", dict(churn.spare))
    for app, number in deleted.items():
        assert number <= churn.asked[app] + churn.spare[app], life_of(history, app)
    assert most == 1
    assert {pod.uid for pod in pods if pod.uid in steady and restarts(pod)} <= history.ever(slots)
    # An urgent pod whose review a fault cuts off is not held, so the scheduler preempts for it.
    held = history.ever(of("urgent", lambda pod: pod.spec.scheduling_gates))
    missed, as_on_stock = (
        history.ever(of("urgent")) - held,
        history.ever(preempted_by_the_scheduler),
    )
    print(f"{len(missed)} urgent pods were not held; the scheduler preempted {len(as_on_stock)}")
    for victim in as_on_stock:  # Only a missed pod that was there at that moment excuses it.
        present = next(
            {pod.uid for pod in pods}
            for _, pods in history.moments
            if any(pod.uid == victim and preempted_by_the_scheduler(pod) for pod in pods)
        )
        assert present & missed
    assert len(as_on_stock) <= 2 * len(missed)  # An urgent pod takes the GPUs of two others.
    for app in VICTIMS:
        # A victim's replacement can be missed too, and then starts beside a pod that is about to go.
        unheld = history.ever(of(app)) - history.ever(of(app, lambda p: p.spec.scheduling_gates))
        beside = [uids for uid, uids in partners(history, app).items() if uid not in unheld]
        assert max(len(uids - as_on_stock - unheld) for uids in beside) == 1, life_of(history, app)
        print(
            f"{len(unheld)} pods of {app} were not held:", life_of(history, app) if unheld else ""
        )
        assert longest_alone(history, app) < PATIENCE / 2  # Faults follow each other closely.
    low = await lab.client.get(JOBS.at(lab.namespace, "low"), dict)
    assert low["status"].get("failed", 0) <= len(as_on_stock & history.ever(of("low")))
    if SECONDS:  # In the short run, a fault may hit the only try of a step.
        assert all(seen.values())
        assert max(faults.takeovers) <= 20
    promises.check_what_was_missed(sandbox.daemons.log("apiserver").read_text())
