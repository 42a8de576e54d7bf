"""Small things that cluster tests do all the time."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, suppress

import aiohttp
import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from podsteward.core import traffic
from podsteward.core.pod import Pod
from podsteward.kube.client import Client
from podsteward.kube.config import Connection
from podsteward.kube.errors import TooManyRequests
from podsteward.kube.resources import DISRUPTION_BUDGETS, ENDPOINT_SLICES, EVENTS, PODS, Resource
from podsteward.sandbox.cluster import PODSTEWARD
from podsteward.sandbox.lab import idle, until
from podsteward.sandbox.simulator import LISTABLE

_RBAC = "rbac.authorization.k8s.io/v1"
CLUSTER_ROLES = Resource(_RBAC, "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings")

DRAINED = {"podsteward.io/drain": "true"}
PROBED = {"podsteward.io/liveness": "true"}
AGENT_ONLY = {"apps.kruise.io/using-enhanced-liveness": "true"}  # The kubelet keeps no backstop.
GATED = {"readinessGates": [{"conditionType": traffic.GATE}]}
TO_DELETE = "podopslifecycle.kusionstack.io/to-delete"
IN_SERVICE, LEAVING = (True, True, False), (False, True, True)  # As `endpoint` gives them.
LISTED = {LISTABLE: "true"}  # For a simulated pod that a Service should list.
PROTECTOR = "prot.podopslifecycle.kusionstack.io/test"


def hooked(container=None):
    """A container with a preStop hook of its own, so that its pod gets the gate and no sleep."""
    return (container or idle()) | {"lifecycle": {"preStop": {"exec": {"command": ["true"]}}}}


def gate(pod):
    condition = pod.condition(traffic.GATE)
    return condition and condition.status


def marked(pod):
    return TO_DELETE in pod.labels


async def fresh(lab, pod):
    return await lab.client.get(PODS.at(*pod.key), Pod)


async def ready_pod(lab, name, pod):
    pod["metadata"]["labels"] = pod["metadata"]["labels"] | {"app": name}
    await lab.create(PODS, name, **pod)
    return (await lab.ready(name, 1))[0]


async def edit(client, pod, *subresource, **metadata):
    await client.patch(PODS.at(*pod.key, *subresource), {"metadata": metadata})


async def scale(lab, kind, name, replicas):
    await lab.client.patch(kind.at(lab.namespace, name), {"spec": {"replicas": replicas}})


async def refused(call):
    """The message of the 429 with which a drain answers."""
    with pytest.raises(TooManyRequests) as refusal:
        await call
    return str(refusal.value)


async def delete_once(client, pod, options=None):
    """A DELETE by a caller that never retries, and has no time for a held review."""
    await client.within(60).delete(PODS.at(*pod.key), options, traffic.NO_HOLD)


async def drains_and_goes(lab, history, pod):
    """One DELETE with either answer, as a drain of a second may be over before the answer is."""
    with suppress(TooManyRequests):
        await delete_once(lab.client, pod)
    await history.reaches(pod, marked)
    await history.gone(pod)


async def endpoint(lab, service, pod):
    """The pod's `ready`, `serving` and `terminating` in the Service's slices. None if it is in none."""
    owned = {"labelSelector": f"kubernetes.io/service-name={service}"}
    for found in await lab.client.list_all(ENDPOINT_SLICES.at(lab.namespace), dict, owned):
        for each in found["endpoints"] or ():
            if each["targetRef"]["uid"] == pod.uid:
                return tuple(
                    each["conditions"][name] for name in ("ready", "serving", "terminating")
                )
    return None


async def endpoint_becomes(lab, service, pod, state):
    async def reached():
        return await endpoint(lab, service, pod) == state

    await until(f"the endpoint of {pod.name} to be {state}", reached)


async def budget(lab, app, allows, **spec):
    await lab.create(
        DISRUPTION_BUDGETS, app, spec={"selector": {"matchLabels": {"app": app}}, **spec}
    )
    await budget_allows(lab, app, allows)


async def budget_allows(lab, app, allows):
    async def counted():
        status = (await lab.client.get(DISRUPTION_BUDGETS.at(lab.namespace, app), dict))["status"]
        return status.get("observedGeneration") and status["disruptionsAllowed"] == allows

    await until("the budget's status", counted)


async def evict_patiently(client, pod, version="v1", query=None, **options):
    """One eviction, which waits for its answer."""
    body = {"apiVersion": f"policy/{version}", "kind": "Eviction", "deleteOptions": options}
    body |= {"metadata": {"name": pod.name}}
    await client.within(60).create(PODS.at(*pod.key, "eviction"), body, query)


async def evict(client, pod, version="v1", **options):
    """An eviction by a caller that has no time for a held review."""
    try:
        await evict_patiently(client, pod, version, traffic.NO_HOLD, **options)
    except TooManyRequests as refusal:
        if "has not asked for again" not in str(refusal):  # All tests are one user.
            raise
        await asyncio.sleep(1)
        await evict(client, pod, version, **options)


async def events(lab, reason, name=None):
    selector = f"reason={reason}" + (f",regarding.name={name}" if name else "")
    return await lab.client.list_all(EVENTS.at(lab.namespace), dict, {"fieldSelector": selector})


async def event(lab, reason, name=None):
    return (await until(f"the Event {reason}", lambda: events(lab, reason, name)))[0]


async def kubectl(sandbox, *argv, check=True):
    done = await asyncio.to_thread(
        subprocess.run,
        ["kubectl", *argv],
        env=sandbox.environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


async def shell(sandbox, line):
    """Paste a line into a shell."""
    done = await asyncio.to_thread(
        subprocess.run,
        ["sh", "-c", line],
        env=sandbox.environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


async def metric(address, name, **labels):
    async with (
        aiohttp.ClientSession() as session,
        session.get(f"http://{address}/metrics") as reply,
    ):
        families = text_string_to_metric_families(await reply.text())
    samples = [s for family in families for s in family.samples if s.name == name]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


async def writes(address):
    """A process's API writes so far, Lease renewals included."""
    return sum(
        [
            await metric(address, "rest_client_requests_total", method=m)
            for m in ("POST", "PATCH", "PUT", "DELETE")
        ]
    )


async def grant(lab, name, *rules):
    """Each rule is (API group, resources, verbs)."""
    rules = [{"apiGroups": [g], "resources": r.split(), "verbs": v.split()} for g, r, v in rules]
    rules.append({"nonResourceURLs": ["/logs"], "verbs": ["get"]})
    await lab.client.create(CLUSTER_ROLES.at(), CLUSTER_ROLES.manifest({"name": name}, rules=rules))
    binding = CLUSTER_ROLE_BINDINGS.manifest(
        {"name": name},
        roleRef={"kind": "ClusterRole", "name": name},
        subjects=[{"kind": "User", "name": name}],
    )
    await lab.client.create(CLUSTER_ROLE_BINDINGS.at(), binding)
    review = {"spec": {"user": name, "nonResourceAttributes": {"path": "/logs", "verb": "get"}}}

    async def in_force():
        answer = await lab.client.create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews", review
        )
        return answer["status"]["allowed"]

    await until("the role binding", in_force)


@asynccontextmanager
async def as_user(sandbox, lab, name, *rules):
    """A client with only these rights."""
    name = f"{lab.namespace}-{name}"
    await grant(lab, name, *rules)
    async with impersonating(sandbox, name) as client:
        yield client


def impersonating(sandbox, name):
    admin = sandbox.connection()
    return Client(Connection(admin.cluster, msgspec.structs.replace(admin.user, as_user=name)))


async def command(sandbox, *argv, exits=0, env=None):
    """One of podsteward's own commands."""
    done = await asyncio.to_thread(
        subprocess.run,
        [*PODSTEWARD, *argv],
        env=sandbox.environment() | (env or {}),
        capture_output=True,
        text=True,
        timeout=400,
    )
    expected = exits if isinstance(exits, tuple) else (exits,)
    assert done.returncode in expected and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


async def as_json(sandbox, *argv, exits=0):
    return json.loads((await command(sandbox, *argv, "-o", "json", exits=exits)).stdout)


async def post_review(url, pod):
    """Ask for a pod's deletion as the API server would, from outside it. Returns the response."""
    request = {"uid": "forged", "operation": "DELETE", "oldObject": pod}
    request |= {key: pod["metadata"][key] for key in ("namespace", "name")}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    async with aiohttp.request("POST", url, json=review, ssl=False) as reply:
        assert reply.status == 200
        return (await reply.json())["response"]
