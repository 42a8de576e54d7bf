"""Gang's kinds. PodGroup and Queue are defined in crds.yaml, and the rest by others."""

from importlib.resources import files

import yaml

from podsteward.core.objects import Json
from podsteward.kube.resources import Resource

GROUP = "scheduling.volcano.sh"
POD_GROUPS = Resource(f"{GROUP}/v1beta1", "PodGroup", "podgroups")
QUEUES = Resource(f"{GROUP}/v1beta1", "Queue", "queues", namespaced=False)
PROVISIONING_REQUESTS = Resource(
    "autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"
)
NATIVE_GROUPS = [
    Resource(f"scheduling.k8s.io/{version}", "PodGroup", "podgroups")
    for version in ("v1alpha2", "v1beta1")
]


def definitions() -> list[Json]:
    return list(yaml.safe_load(files(__package__).joinpath("crds.yaml").read_bytes()))
