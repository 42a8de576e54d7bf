"""What each of the chart's roles may do: its own rights, and those of the features."""

from podsteward.core.declarations import Right, Role
from podsteward.core.lease import LEADER_LEASE
from podsteward.kube.own_objects import MUTATING_NAME, VALIDATING_NAME
from podsteward.manager import admission
from podsteward.manager.config import Config
from podsteward.manager.features import FEATURES
from podsteward.runtime.tally import TALLY_LEASE

_ADMISSION, _LEASES = "admissionregistration.k8s.io", "coordination.k8s.io"
_MUTATING, _VALIDATING = "mutatingwebhookconfigurations", "validatingwebhookconfigurations"
_INSTALLED = (
    f"{_MUTATING} {_VALIDATING} validatingadmissionpolicies validatingadmissionpolicybindings"
)
_APPS = "daemonsets deployments replicasets statefulsets"
_PAIRS = "podsteward-tls podsteward-tls-ca"

_INHERITING: tuple[Role, ...] = ("webhook", "controller", "agent")

SCALE_READERS: tuple[Role, ...] = ("webhook", "controller")
_OWN = (
    Right("webhook", _ADMISSION, _VALIDATING, "list watch", "Reads the secrets in its paths"),
    Right("webhook", "", "nodes pods", "list", "Sees whether a review comes from a pod"),
    *(
        Right(role, "", "namespaces", "list watch", "Reads what pods inherit")
        for role in _INHERITING
    ),
    Right("controller", "", "pods", "list watch", "Reports near misses"),
    Right(
        "controller",
        _LEASES,
        "leases",
        "get patch",
        "Counts what it has done",
        TALLY_LEASE,
        own_namespace=True,
    ),
    Right("controller", "apps", _APPS, "list watch", "Follows the pods' owners"),
    Right("controller", "batch", "jobs", "list watch", "Follows the pods' owners"),
    *(
        Right(role, "*", "*/scale", "get", "Reads the size of a workload of a custom kind")
        for role in SCALE_READERS
    ),
    Right("controller", "events.k8s.io", "events", "create patch", "Records Events"),
    Right("controller", _ADMISSION, _VALIDATING, "list watch", "Follows the webhook's path"),
    Right(
        "controller", _ADMISSION, _VALIDATING, "get patch", "Keeps a secret in it", VALIDATING_NAME
    ),
    Right("controller", _LEASES, "leases", "create", "Stands for election", own_namespace=True),
    Right("controller", _LEASES, "leases", "get patch", "Leads", LEADER_LEASE, own_namespace=True),
    Right("certs", _ADMISSION, _MUTATING, "list watch patch", "Keeps the caBundle", MUTATING_NAME),
    Right(
        "certs", _ADMISSION, _VALIDATING, "list watch patch", "Keeps the caBundle", VALIDATING_NAME
    ),
    Right(
        "certs", "", "secrets", "create", "Stores the CA and the serving pair", own_namespace=True
    ),
    Right("certs", "", "secrets", "list watch patch", "Renews them", _PAIRS, own_namespace=True),
    Right(
        "certs",
        "apps",
        "deployments",
        "get",
        "Finds their owner",
        "podsteward-certs",
        own_namespace=True,
    ),
    Right("uninstall", _ADMISSION, _INSTALLED, "list", "Finds our webhooks and guards"),
    Right("uninstall", "", "pods", "list", "Finds the pods that still need us"),
    Right("uninstall", "apps", _APPS, "list", "Finds their workloads"),
    Right("uninstall", "batch", "cronjobs jobs", "list", "Finds their workloads"),
    Right(
        "uninstall",
        "",
        "configmaps",
        "get",
        "Reads the configuration",
        "podsteward",
        own_namespace=True,
    ),
    Right(
        "uninstall",
        _LEASES,
        "leases",
        "get",
        "Sees whether one leads",
        LEADER_LEASE,
        own_namespace=True,
    ),
    Right(
        "uninstall",
        "apps",
        "deployments/scale",
        "patch",
        "Stops the controllers",
        "podsteward-controller",
        own_namespace=True,
    ),
)


_ANY_SCALE = {"verb": "get", "group": "*", "resource": "*", "subresource": "scale"}
# The rights without which a role still runs, each with what is then lost. `check` asks for them.
OPTIONAL = (
    ("webhook", _ANY_SCALE, "a custom kind's pods are evicted one at a time"),
    ("controller", _ANY_SCALE, "a custom kind's restart budget goes by the pods that it has now"),
    (
        "webhook",
        {"verb": "get", "group": "apps", "resource": "replicasets"},
        "a scale-down ignores stop-last, and only a Deployment's pods are replaced first",
    ),
    *(
        ("controller", right, "no last pod is replaced before its node ends, or for an autoscaler")
        for right in (
            {"verb": "get", "group": "apps", "resource": "deployments"},
            {"verb": "get", "group": "", "resource": "persistentvolumeclaims"},
        )
    ),
    (
        "controller",
        {"verb": "get", "group": "karpenter.sh", "resource": "nodeclaims"},
        "drains do not know Karpenter's deadlines",
    ),
)


def rights() -> list[Right]:
    guards = (f"podsteward-{guard.name}" for guard in admission.guards(Config()))
    names = " ".join((MUTATING_NAME, VALIDATING_NAME, *guards))
    removal = Right("uninstall", _ADMISSION, _INSTALLED, "get delete", "Deletes them", names)
    return [*_OWN, removal, *(right for feature in FEATURES for right in feature.rights)]
