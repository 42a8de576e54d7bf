"""The kinds PodGroup and Queue. Their definitions are in crds.yaml."""

from importlib.resources import files

import yaml

from podsteward.core.objects import Json
from podsteward.kube.resources import Resource

GROUP = "scheduling.volcano.sh"
POD_GROUPS = Resource(f"{GROUP}/v1beta1", "PodGroup", "podgroups")
QUEUES = Resource(f"{GROUP}/v1beta1", "Queue", "queues", namespaced=False)


def definitions() -> list[Json]:
    return list(yaml.safe_load(files(__package__).joinpath("crds.yaml").read_bytes()))
