"""A custom kind that has its pods through ReplicaSets, as an Argo Rollout does. It has no operator."""

from podsteward.kube.resources import CRDS, REPLICA_SETS, Resource
from podsteward.sandbox.lab import until
from tests.support import crds

ROLLOUTS = Resource("example.com/v1", "Rollout", "rollouts")
_VERSION = {
    "name": "v1",
    "served": True,
    "storage": True,
    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    "subresources": {
        "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    },
}


async def rollout(lab, name, pod, *sizes):
    """Create one with a ReplicaSet of each size, and return its Ready pods."""
    names = {"kind": "Rollout", "plural": "rollouts", "shortNames": ["ro"]}
    spec = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [_VERSION]}
    await crds.install(lab.client, CRDS.manifest({"name": "rollouts.example.com"}, spec=spec))
    created = await lab.create(ROLLOUTS, name, spec={"replicas": sum(sizes), "template": pod})
    uid = created["metadata"]["uid"]
    owner = {"apiVersion": ROLLOUTS.api_version, "kind": "Rollout", "name": name, "uid": uid}
    for number, size in enumerate(sizes):
        labels = pod["metadata"]["labels"] | {
            "app": name,
            "rollouts-pod-template-hash": f"h{number}",
        }
        await lab.create(
            REPLICA_SETS,
            f"{name}-h{number}",
            metadata={"ownerReferences": [owner | {"controller": True}]},
            spec={
                "replicas": size,
                "selector": {"matchLabels": labels},
                "template": pod | {"metadata": pod["metadata"] | {"labels": labels}},
            },
        )
    pods = await lab.ready(name, sum(sizes))

    async def counted():
        listed = await lab.client.list_all(REPLICA_SETS.at(lab.namespace), dict)
        mine = (each for each in listed if each["metadata"]["name"].startswith(f"{name}-h"))
        return sum(each["status"].get("availableReplicas", 0) for each in mine) == len(pods)

    await until("the ReplicaSets' status", counted)
    return pods
