"""Drain's labels and annotations, its Events, and the rights that it needs."""

from podsteward.core import traffic
from podsteward.core.declarations import MetadataKey, Reason, Right
from podsteward.core.risks import Risk
from podsteward.features.drain import keys

_BOTH = "Pod, Namespace"

KEYS = (
    MetadataKey(
        keys.OPT_IN, "labels", '`"true"` opts the pod in, or a namespace\'s pods', "switch", _BOTH
    ),
    MetadataKey(keys.KUSIONSTACK_OPT_IN, "labels", "The same, by KusionStack's name", "switch"),
    MetadataKey(keys.SECONDS, "annotations", "The least time out of traffic", "setting", _BOTH),
    MetadataKey(
        keys.DEADLINE_SECONDS, "annotations", "The longest that a drain takes", "setting", _BOTH
    ),
    MetadataKey(
        keys.UNTIL, "annotations", "`quiet` also waits until traffic has stopped", "setting", _BOTH
    ),
    MetadataKey(
        keys.CHECK,
        "annotations",
        "Also waits until this port and path answer 2xx",
        "setting",
        _BOTH,
    ),
    MetadataKey(
        keys.REPLACE_FIRST,
        "annotations",
        "Whether an eviction waits for a replacement",
        "setting",
        _BOTH,
    ),
    MetadataKey(keys.TO_DELETE, "labels", "Add it to start a drain, and remove it to cancel one"),
    MetadataKey(keys.COLLASET_TO_DELETE, "labels", "The same, by CollaSet's name"),
    MetadataKey(keys.STAY_OFFLINE, "labels", "Keeps the pod out of traffic while it is there"),
    MetadataKey(keys.MARK, "annotations", "Who asked for the deletion, and its deadline", "record"),
    MetadataKey(keys.RETRY, "annotations", "Until when the caller's retry is expected", "record"),
    MetadataKey(
        keys.REPLACEMENT, "annotations", "The wait for a replacement, or its failure", "record"
    ),
    MetadataKey(
        keys.REPORT, "annotations", "Whether traffic has stopped, and the check's answer", "record"
    ),
    MetadataKey(
        keys.TERMINATING,
        "annotations",
        "The pods to show as terminating",
        "record",
        on="EndpointSlice, Endpoints",
    ),
    MetadataKey(
        keys.RESYNC, "labels", "Has Kubernetes write the slice afresh", "record", on="EndpointSlice"
    ),
    MetadataKey(keys.DELETION_COST, "annotations", "The lowest cost, while a pod drains", "record"),
    MetadataKey(
        f"{traffic.WITHDRAW_PREFIX}NAME",
        "annotations",
        "A feature keeps the pod out of traffic",
        "record",
    ),
    MetadataKey(
        f"{traffic.HOLD_PREFIX}NAME", "annotations", "A feature makes the drain wait", "record"
    ),
    MetadataKey(
        keys.RESERVATIONS,
        "annotations",
        "The places under the cap on evictions",
        "record",
        on="Lease",
    ),
)

EVENTS = (
    Reason("Draining", "The pod is leaving traffic before its deletion"),
    Reason("DrainCancelled", "The pod is back in service, as its deletion is no longer wanted"),
    Reason("DrainDeadlineExceeded", "The pod was deleted while something still held it"),
    Reason("DeleteRefused", "A policy refused the final DELETE, so the pod is back in service"),
    Reason("BadDrainAnnotation", "An annotation is not valid, so the default applies"),
    Reason(
        "CopiedMark", "A to-delete label came with the pod or before its opt-in, and was dropped"
    ),
    Reason("ReplacingFirst", "The pod was evicted, and serves until its replacement is available"),
    Reason("ReplacementFailed", "No replacement came by the deadline, and the note says why"),
    Reason("ReleaseRefused", "A policy keeps the pod with its ReplicaSet while it drains"),
    Reason("TrafficUnwatched", "The drain cannot wait for quiet, so it waits for its time alone"),
    Reason("EndpointsUnchanged", "A Service does not show the draining pod as terminating"),
)

DROPS_REQUESTS = Risk(
    "DropsRequests", 1, "Behind a Service, and stops with no preStop delay and no drain"
)
DOWN = Risk("DownDuringNodeDrain", 2, "Serves with one replica, or with all on one node")
BLOCKS = Risk(
    "BlocksNodeDrain", 3, "Its budget can never allow an eviction, or two budgets overlap"
)
RISKS = (DROPS_REQUESTS, DOWN, BLOCKS)
DRAINS, REPLACEMENTS = ACTIONS = ("drains", "replacements")

_ADMISSION, _LEASES = "admissionregistration.k8s.io", "coordination.k8s.io"
RIGHTS = (
    Right(
        "webhook",
        "",
        "pods",
        "get list watch patch delete",
        "Marks a pod, and tries or ends its DELETE",
    ),
    Right("webhook", "podsteward.io", "drains", "write", "Passes the guard on marks"),
    Right("webhook", "policy", "poddisruptionbudgets", "list", "Finds an evicted pod's budget"),
    Right("webhook", "policy", "poddisruptionbudgets/status", "patch", "Takes a slot in it"),
    Right(
        "webhook",
        "apps",
        "daemonsets deployments statefulsets",
        "get",
        "Reads the cap on evictions",
    ),
    Right(
        "webhook",
        _LEASES,
        "leases",
        "get list watch create",
        "Sees whether a controller leads",
        own_namespace=True,
    ),
    Right(
        "webhook",
        _LEASES,
        "leases",
        "patch",
        "Takes a place under the cap",
        keys.EVICTIONS_LEASE,
        own_namespace=True,
    ),
    Right(
        "webhook", "", "persistentvolumeclaims", "get", "Sees whether two copies can share a volume"
    ),
    Right("webhook", "", "nodes", "get", "Tells a StatefulSet's pod from its successor"),
    Right("webhook", "", "namespaces", "list watch", "Lets a terminating namespace's pods go"),
    Right(
        "webhook",
        _ADMISSION,
        "validatingwebhookconfigurations",
        "list watch",
        "Looks for KusionStack",
    ),
    Right(
        "controller",
        "",
        "pods",
        "get list watch patch delete",
        "Marks a pod, and deletes a drained one",
    ),
    Right("controller", "", "pods/status", "patch", "Keeps the readiness gate"),
    Right("controller", "podsteward.io", "drains", "write", "Passes the guard on marks and claims"),
    Right(
        "controller",
        "discovery.k8s.io",
        "endpointslices",
        "list watch patch",
        "Withdraws a pod from its Services",
    ),
    Right("controller", "", "endpoints", "get patch", "The same, for older balancers"),
    Right("controller", "", "services", "get", "Leaves a Service for peer discovery alone"),
    Right("controller", "policy", "poddisruptionbudgets", "list", "Finds a leaving pod's budget"),
    Right("controller", "policy", "poddisruptionbudgets/status", "patch", "Takes a slot in it"),
    Right("controller", "", "nodes", "list watch", "Counts a DaemonSet's pods"),
    Right(
        "controller",
        _ADMISSION,
        "validatingwebhookconfigurations",
        "list watch",
        "Looks for KusionStack",
    ),
    Right("agent", "", "pods", "list watch patch", "Reports on its node's draining pods"),
    Right("agent", "podsteward.io", "drainreports", "write", "Passes the guard on those reports"),
    Right("uninstall", "discovery.k8s.io", "endpointslices", "list patch", "Puts endpoints back"),
    Right("uninstall", "", "endpoints", "get patch", "The same, for older balancers"),
    Right("uninstall", "", "namespaces", "list", "Reads the timing that pods inherit"),
    Right("uninstall", "", "services", "get", "Finds their IP family"),
    Right("uninstall", "", "pods", "get patch delete", "Finishes or cancels drains"),
    Right("uninstall", "", "pods/status", "patch", "Opens readiness gates"),
    Right("uninstall", "podsteward.io", "drains", "write", "Passes the guard on marks"),
)
