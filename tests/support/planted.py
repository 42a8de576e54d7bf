"""Manifests with one case of each risk, and workloads that have none."""

from podsteward.kube import resources
from podsteward.sandbox.lab import GPU, idle, template

READY = {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10}
SLEEPS = {"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}


def workload(name, container=None, kind=resources.DEPLOYMENTS, *, labels=None, pod=None, **spec):
    labels = {"app": name} | (labels or {})
    selector = {} if kind is resources.JOBS else {"selector": {"matchLabels": {"app": name}}}
    probed = {"startupProbe": {"exec": {"command": ["true"]}, "periodSeconds": 1}}
    made = template(probed | (container or idle()), labels=labels, **pod or {})
    return kind.manifest({"name": name}, spec={"template": made, **selector, **spec})


def service(name, **spec):
    return resources.SERVICES.manifest(
        {"name": name}, spec={"selector": {"app": name}, "ports": [{"port": 8080}], **spec}
    )


def budget(name, app=None, **spec):
    selector = {"matchLabels": {"app": app or name}}
    return resources.DISRUPTION_BUDGETS.manifest(
        {"name": name}, spec={"selector": selector, **spec}
    )


def training(name="train", container=None, pod=None, **spec):
    greedy = container or idle(resources={"limits": {GPU: "99"}})
    spec = {"parallelism": 2, "completions": 2, "completionMode": "Indexed"} | spec
    return workload(
        name, greedy, resources.JOBS, pod={"restartPolicy": "Never"} | (pod or {}), **spec
    )


def planted(server):
    """`server` makes a container from its fields."""
    return [
        workload("drops", server(), replicas=2, strategy={"rollingUpdate": {"maxSurge": 2}}),
        service("drops"),
        budget("drops", maxUnavailable=1),
        workload("single", idle(**SLEEPS), replicas=1),
        service("single"),
        workload("pinned", replicas=1),
        budget("pinned", minAvailable=1),
        workload(
            "storm",
            server(livenessProbe=READY | {"failureThreshold": 60}, readinessProbe=READY),
            replicas=2,
        ),
        training(),
    ]


FINDINGS = [
    ("DropsRequests", "drops"),
    ("DownDuringNodeDrain", "single"),
    ("BlocksNodeDrain", "pinned"),
    ("RestartStorm", "storm"),
    ("PartialStart", "train"),
]


async def create_all(lab, manifests):
    kinds = {
        each.kind: each for each in vars(resources).values() if isinstance(each, resources.Resource)
    }
    for each in manifests:
        await lab.client.create(kinds[each["kind"]].at(lab.namespace), each)
