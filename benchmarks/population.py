"""A big cluster's objects in a real API server: running pods that opt in to liveness and drain."""

import asyncio
import json
import uuid
from datetime import timedelta

from benchmarks.caller import REVIEWS
from podsteward.core import traffic
from podsteward.core.objects import timestamp
from podsteward.features.liveness import keys
from podsteward.kube.resources import DEPLOYMENTS, NODES, PODS, REPLICA_SETS
from podsteward.runtime import clock

REPLICAS, PODS_PER_NODE = 10, 30


def _template(n):
    """The captured pod as admission leaves it. Each workload has its own labels, probe and requests."""
    pod = json.loads((REVIEWS / "deployment-7k.json").read_text())["request"]["object"]
    metadata, spec = pod["metadata"], pod["spec"]
    app = spec["containers"][0]
    probe = app.pop("livenessProbe")
    probe["httpGet"]["path"] = f"/healthz/{n}"
    app["resources"]["requests"]["cpu"] = f"{100 + n}m"
    spec["readinessGates"] = [{"conditionType": traffic.GATE}]
    labels = {"app": f"app-{n}", "pod-template-hash": f"h{n}", "podsteward.io/drain": "true"}
    annotations = {keys.PROBES: json.dumps([{"name": app["name"], "livenessProbe": probe}])}
    return {
        "metadata": {
            "labels": metadata["labels"] | labels,
            "annotations": metadata["annotations"] | annotations,
        },
        "spec": spec,
    }


def _status(n, spec):
    now = timestamp(clock.now() - timedelta(seconds=n))  # No two pods started at once.
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
    conditions.append(conditions[0] | {"type": traffic.GATE, "reason": traffic.SERVING})
    containers = [
        {
            "name": each["name"],
            "image": each["image"],
            "imageID": f"{each['image']}@sha256:{uuid.uuid4().hex * 2}",
            "containerID": f"containerd://{uuid.uuid4().hex * 2}",
            "state": {"running": {"startedAt": now}},
            "ready": True,
            "started": True,
            "resources": each["resources"],
            "allocatedResources": each["resources"]["requests"],
        }
        for each in spec["containers"]
    ]
    places = {"podIP": f"10.200.{n // 250}.{n % 250 + 1}", "hostIP": "10.199.0.1"}
    return {"phase": "Running", "conditions": conditions, "containerStatuses": containers, **places}


async def populate(lab, count):
    """The controller manager must be stopped: it would call these nodes dead."""
    client, room, nodes = lab.client.unthrottled(), asyncio.Semaphore(16), count // PODS_PER_NODE

    async def create(kind, name, owner=None, **fields):
        metadata = fields.pop("metadata", {}) | {"name": name}
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [reference]
        scope = "" if kind is NODES else lab.namespace
        return await client.create(kind.at(scope), kind.manifest(metadata, **fields))

    async def workload(w):
        async with room:
            template = _template(w)
            spec = {
                "replicas": REPLICAS,
                "template": template,
                "selector": {"matchLabels": {"app": f"app-{w}"}},
            }
            deployment = await create(DEPLOYMENTS, f"app-{w}", spec=spec)
            owner = await create(REPLICA_SETS, f"app-{w}-h{w}", deployment, spec=spec)
            for n in range(w * REPLICAS, (w + 1) * REPLICAS):
                placed = template["spec"] | {"nodeName": f"big-{n % nodes}"}
                name = f"app-{w}-h{w}-{n}"
                await create(PODS, name, owner, metadata=dict(template["metadata"]), spec=placed)
                await client.patch(
                    PODS.at(lab.namespace, name, "status"), {"status": _status(n, placed)}
                )

    amounts = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    status = {"allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
    for n in range(nodes):
        await create(NODES, f"big-{n}", status=status)
    await asyncio.gather(*map(workload, range(count // REPLICAS)))
    return [f"big-{n}" for n in range(nodes)]
