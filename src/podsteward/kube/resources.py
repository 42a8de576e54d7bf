"""Where the API server keeps each kind."""

from dataclasses import dataclass, field
from urllib.parse import quote

from podsteward.core.objects import Json, Object
from podsteward.workloads import kinds
from podsteward.workloads.kinds import Kind


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = field(default=True, compare=False)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_custom(self) -> bool:
        return "." in self.group and not self.group.endswith(".k8s.io")

    def at(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        if {namespace, name} & {".", ".."}:
            raise ValueError("a name cannot be '.' or '..'")
        root = "apis" if "/" in self.api_version else "api"
        scope = ("namespaces", namespace) if namespace else ()
        steps = (quote(step, safe=":") for step in (*scope, self.plural, name, subresource) if step)
        return f"/{root}/{self.api_version}/{'/'.join(steps)}"

    def reference(self, target: Object) -> Json:
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "name": target.name,
            "uid": target.uid,
        }

    def manifest(self, metadata: Json, **fields: object) -> Json:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata, **fields}


def resource_of(kind: Kind) -> Resource:
    return Resource(kind.api_version, kind.name, kind.plural)


_ADMISSION = "admissionregistration.k8s.io/v1"

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
ENDPOINTS = Resource("v1", "Endpoints", "endpoints")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
NODES = Resource("v1", "Node", "nodes", namespaced=False)
PERSISTENT_VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
PODS = Resource("v1", "Pod", "pods")
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
DAEMON_SETS = resource_of(kinds.DAEMON_SET)
DEPLOYMENTS = resource_of(kinds.DEPLOYMENT)
REPLICA_SETS = resource_of(kinds.REPLICA_SET)
STATEFUL_SETS = resource_of(kinds.STATEFUL_SET)
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
JOBS = resource_of(kinds.JOB)
CRON_JOBS = resource_of(kinds.CRON_JOB)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENTS = Resource("events.k8s.io/v1", "Event", "events")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "DeviceClass", "deviceclasses", namespaced=False)
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Resource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
RESOURCE_SLICES = Resource(
    "resource.k8s.io/v1", "ResourceSlice", "resourceslices", namespaced=False
)
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
CSI_NODES = Resource("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False)
PRIORITY_CLASSES = Resource(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False
)
CRDS = Resource(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    namespaced=False,
)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION,
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    namespaced=False,
)
POLICIES = Resource(
    _ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False
)
POLICY_BINDINGS = Resource(
    _ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
    namespaced=False,
)
