"""What the cluster tests of gang have in common."""

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS, QUEUES
from podsteward.features.gang.rules.group.api import PodGroup
from podsteward.kube.resources import JOBS, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS
from podsteward.sandbox.lab import until


async def groups(lab):
    return await lab.client.list_all(POD_GROUPS.at(lab.namespace), PodGroup)


async def state(lab, name, phase, reason=None):
    """Wait for it, and return the condition's message. `name` is the group's, or its workload's."""

    async def reached():
        for group in await groups(lab):
            if name in (group.name, group.annotations.get(keys.WORKLOAD)):
                said = [c.message for c in group.status.conditions if reason in (None, c.reason)]
                if group.status.phase == phase and (said or not reason):
                    return said or [""]
        return None

    return (await until(f"{name} to be {phase} {reason}", reached))[0]


async def says(lab, name, reason, text):
    """An earlier message for that reason may rest on a cache that was behind."""

    async def said():
        message = await state(lab, name, "Pending", reason)
        return message if text in message else None

    return await until(f"{name} to say {text}", said)


async def finish(lab, app):
    for pod in await lab.pods(app):
        await lab.client.patch(PODS.at(*pod.key, "status"), {"status": {"phase": "Succeeded"}})


def placed(app):
    return lambda pod: pod.labels["app"] == app and pod.spec.node_name


async def new_queue(lab, suffix, **spec):
    name = f"{lab.namespace[-4:]}-{suffix}"
    await lab.client.create(QUEUES.at(), QUEUES.manifest({"name": name}, spec=spec))
    return name


async def gang_job(fleet, name, size, gpus=1, *, queue=None, annotations=(), job=(), **spec):
    """A Job that is one gang, and that a single failed pod would fail."""
    asked = {keys.MIN_MEMBER: str(size)} | ({keys.QUEUE_NAME: queue} if queue else {})
    pod = fleet.member(
        name, gpus, annotations=asked | dict(annotations), restartPolicy="Never", **spec
    )
    sizes = {"parallelism": size, "completions": size, "backoffLimit": 0}
    await fleet.lab.deploy(name, pod, JOBS, **sizes | dict(job))


async def job_status(lab, name):
    return (await lab.client.get(JOBS.at(lab.namespace, name), dict))["status"]


async def bound_claim(lab, mode="ReadWriteMany", **volume):
    """Make a claim that is bound to a volume, and return a pod's `volumes` for it."""
    size, modes = {"storage": "1Gi"}, {"accessModes": [mode]}
    spec = {"resources": {"requests": size}, "volumeName": lab.namespace, "storageClassName": ""}
    claim = await lab.create(PERSISTENT_VOLUME_CLAIMS, "data", spec=spec | modes)
    spec = {
        "capacity": size,
        "csi": {"driver": "test", "volumeHandle": lab.namespace},
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
    }
    made = PERSISTENT_VOLUMES.manifest({"name": lab.namespace}, spec=spec | modes | volume)
    await lab.client.create(PERSISTENT_VOLUMES.at(), made)

    async def bound():
        claim = await lab.client.get(PERSISTENT_VOLUME_CLAIMS.at(lab.namespace, "data"), dict)
        return claim["status"]["phase"] == "Bound"

    await until("the claim to be bound", bound)
    return [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
