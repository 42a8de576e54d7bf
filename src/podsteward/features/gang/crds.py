"""PodGroup and Queue, compatible with Volcano's. Fields that we do not read are kept as they come."""

from podsteward.core.objects import Json
from podsteward.features.gang import keys
from podsteward.kube.resources import CRDS, Resource

GROUP = "scheduling.volcano.sh"
POD_GROUPS = Resource(f"{GROUP}/v1beta1", "PodGroup", "podgroups")
QUEUES = Resource(f"{GROUP}/v1beta1", "Queue", "queues")

_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "format": "int32"}
_NATURAL = _COUNT | {"minimum": 0}
_RESOURCES = {
    "type": "object",
    "additionalProperties": {
        "x-kubernetes-int-or-string": True,
        "anyOf": [{"type": "integer"}, {"type": "string"}],
        "pattern": r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
    },
}
_KEPT = {"x-kubernetes-preserve-unknown-fields": True}


def _object(**properties: object) -> Json:
    return {"type": "object", "properties": properties}


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, "priority": int(wide)}


def _crd(
    resource: Resource, short: str, scope: str, spec: Json, status: Json, **version: object
) -> Json:
    singular = resource.kind.lower()
    schema = _object(spec=spec, status=status)
    return CRDS.manifest(
        {"name": f"{resource.plural}.{GROUP}", "labels": {keys.MANAGED_BY: keys.US}},
        spec={
            "group": GROUP,
            "scope": scope,
            "names": {
                "kind": resource.kind,
                "plural": resource.plural,
                "singular": singular,
                "shortNames": [short, f"{singular}-v1beta1"],
            },
            "versions": [
                {"name": "v1beta1", "served": True, "storage": True}
                | {"schema": {"openAPIV3Schema": schema}, **version}
            ],
        },
    )


def definitions() -> list[Json]:
    age = _column("Age", "date", ".metadata.creationTimestamp")
    condition = ("type", "status", "reason", "message", "transitionID", "lastTransitionTime")
    waiting = '.status.conditions[?(@.type=="Unschedulable")]'
    pod_group = _crd(
        POD_GROUPS,
        "pg",
        "Namespaced",
        _object(
            minMember=_NATURAL,
            minResources=_RESOURCES,
            minTaskMember={"type": "object", "additionalProperties": _COUNT},
            queue=_TEXT | {"default": "default", "maxLength": 253},
            priorityClassName=_TEXT,
            networkTopology=_KEPT,
            subGroupPolicy=_KEPT,
        ),
        _object(
            phase=_TEXT,
            conditions={"type": "array", "items": _object(**dict.fromkeys(condition, _TEXT))},
            **dict.fromkeys(("running", "succeeded", "failed"), _COUNT),
        ),
        additionalPrinterColumns=[
            _column("Status", "string", ".status.phase"),
            _column("minMember", "integer", ".spec.minMember"),
            _column("Runnings", "integer", ".status.running"),
            age,
            _column("Queue", "string", ".spec.queue"),
            _column("Waiting for", "string", f"{waiting}.message"),
            _column("Reason", "string", f"{waiting}.reason", wide=True),
        ],
    )
    counts = ("pending", "inqueue", "running", "completed")
    queue = _crd(
        QUEUES,
        "q",
        "Cluster",
        _object(
            capability=_RESOURCES,
            deserved=_RESOURCES,
            guarantee=_object(resource=_RESOURCES),
            weight=_COUNT | {"minimum": 1, "maximum": 65535, "default": 1},
            priority=_NATURAL,
            reclaimable={"type": "boolean"},
            **dict.fromkeys(("parent", "type", "dequeueStrategy"), _TEXT),
            **dict.fromkeys(("affinity", "extendClusters"), _KEPT),
        ),
        _object(
            state=_TEXT,
            allocated=_RESOURCES,
            reservation=_KEPT,
            **dict.fromkeys((*counts, "unknown"), _COUNT),
        ),
        subresources={"status": {}},
        additionalPrinterColumns=[
            _column("State", "string", ".status.state"),
            *(_column(name.title(), "integer", f".status.{name}") for name in counts),
            _column("Allocated", "string", ".status.allocated"),
            _column("Capability", "string", ".spec.capability"),
            age,
        ],
    )
    return [pod_group, queue]
