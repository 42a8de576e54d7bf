"""Drain's labels and annotations, its Events, and the rights that it needs."""

from podsteward.core import traffic
from podsteward.core.declarations import MetadataKey, Reason, Right
from podsteward.features.drain import keys
from podsteward.workloads.risks import Risk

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
        "Whether a last pod waits for its replacement",
        "setting",
        _BOTH,
    ),
    MetadataKey(
        keys.STOP_LAST,
        "annotations",
        "A label selector. A pod that matches it is stopped after its siblings",
        "setting",
        _BOTH,
    ),
    MetadataKey(
        keys.STOP_LAST_CHECK,
        "annotations",
        "The same for a pod that answers 2xx at this port and path",
        "setting",
        _BOTH,
    ),
    MetadataKey(keys.TO_DELETE, "labels", "Add it to start a drain, and remove it to cancel one"),
    MetadataKey(keys.COLLASET_TO_DELETE, "labels", "The same, by CollaSet's name"),
    MetadataKey(keys.STAY_OFFLINE, "labels", "Keeps the pod out of traffic while it is there"),
    MetadataKey(keys.WAY, "annotations", "What admission added: `sleep` or `gate`", "record"),
    MetadataKey(keys.REPLACES, "annotations", "The pod that this one was started for", "record"),
    MetadataKey(
        keys.LAPSE,
        "annotations",
        "When a drain ended in no deletion, and who was refused",
        "record",
    ),
    MetadataKey(keys.MARK, "annotations", "Who asked for the deletion, and its deadline", "record"),
    MetadataKey(keys.SPARED, "labels", "This member waits for one that is updated first", "record"),
    MetadataKey(keys.TURN, "annotations", "The pod's place in the order of stopping", "record"),
    MetadataKey(
        keys.VOUCHED, "annotations", "We have told cluster-autoscaler that it may evict", "record"
    ),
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
    Reason(
        "DeleteRefused",
        "A policy, a webhook or a budget refused the deletion, so the pod is back in service",
    ),
    Reason("BadDrainAnnotation", "An annotation is not valid, so the default applies"),
    Reason(
        "CopiedMark", "A to-delete label came with the pod or before its opt-in, and was dropped"
    ),
    Reason("Spared", "The pod asks to be last, so the note's pods go first", on="Pod, its owner"),
    Reason(
        "StopLastIgnored",
        "The order is Kubernetes' own, and the note says why",
        on="Pod, its owner",
    ),
    Reason("NodeEnding", "The pod's node will not wait, so the pod goes before its own deadline"),
    Reason(
        "ConnectionsKept", "Clients keep old connections busy, and the drain stops waiting for them"
    ),
    Reason("ReplacingFirst", "A replacement is started before the pod goes"),
    Reason("ReplacementFailed", "No replacement came, and the note says why"),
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
NO_QUORUM = Risk("LosesQuorum", 4, "A StatefulSet of three or more, with no budget")
DOWN_IN_ROLLOUT = Risk("DownDuringRollout", 5, "Behind a Service, with the strategy Recreate")
NO_READINESS = Risk("NoReadinessProbe", 6, "Gets requests before it can answer them")
KEEPS_NODES = Risk(
    "BlocksAutoscaler", 7, "A node drain replaces it first, but an autoscaler never tries one"
)
UNMATCHED = Risk("SelectsNothing", 19, "A Service or a budget that selects no pod")
RISKS = (
    DROPS_REQUESTS,
    DOWN,
    BLOCKS,
    NO_QUORUM,
    DOWN_IN_ROLLOUT,
    NO_READINESS,
    KEEPS_NODES,
    UNMATCHED,
)
DRAINS, REPLACEMENTS = ACTIONS = ("drains", "replacements")

_ADMISSION, _LEASES = "admissionregistration.k8s.io", "coordination.k8s.io"
RIGHTS = (
    Right(
        "webhook",
        "",
        "pods",
        "get list watch patch delete",
        "Marks a pod, and tries its DELETE as a dry run",
    ),
    Right("webhook", "podsteward.io", "drains", "write", "Passes the guard on marks"),
    Right("webhook", "policy", "poddisruptionbudgets", "list", "Finds an evicted pod's budget"),
    Right("webhook", "policy", "poddisruptionbudgets/status", "patch", "Takes a slot in it"),
    Right(
        "webhook",
        "apps",
        "daemonsets deployments replicasets statefulsets",
        "get",
        "Reads how many pods may be out",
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
    Right("webhook", "", "nodes", "get", "Sees whether a pod's node is leaving"),
    Right("webhook", "karpenter.sh", "nodeclaims", "get", "Reads when it ends"),
    Right("webhook", "events.k8s.io", "events", "create patch", "Says who was spared, and why"),
    Right("webhook", "", "namespaces", "list watch", "Lets a terminating namespace's pods go"),
    Right(
        "webhook",
        _ADMISSION,
        "validatingwebhookconfigurations",
        "list watch",
        "Looks for KusionStack, and for webhooks that could refuse a deletion",
    ),
    Right(
        "controller",
        "",
        "pods",
        "get list watch patch delete",
        "Marks a pod, and deletes a drained one",
    ),
    Right("controller", "", "pods", "create", "Starts a replacement"),
    Right("controller", "apps", "replicasets", "get", "Reads its template"),
    Right(
        "controller", "apps", "replicasets/finalizers", "update", "Makes the ReplicaSet its owner"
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
    Right("controller", "", "endpoints", "get list patch", "The same, for older balancers"),
    Right("controller", "", "services", "get", "Leaves a Service for peer discovery alone"),
    Right(
        "controller", "policy", "poddisruptionbudgets", "list watch", "Finds a leaving pod's budget"
    ),
    Right("controller", "", "pods/eviction", "create", "Moves a last pod off a node that ends"),
    Right("controller", "apps", "deployments", "get", "Sees whether a pod is the last"),
    Right(
        "controller",
        "",
        "persistentvolumeclaims",
        "get",
        "Sees whether two copies can share a volume",
    ),
    Right("controller", "karpenter.sh", "nodeclaims", "get", "Reads when a node ends"),
    Right("controller", "policy", "poddisruptionbudgets/status", "patch", "Takes a slot in it"),
    Right(
        "controller",
        "",
        "nodes",
        "get list watch",
        "Counts a DaemonSet's pods, and sees nodes leave",
    ),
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
    Right(
        "uninstall", "policy", "poddisruptionbudgets", "list", "Finishes no eviction against one"
    ),
    Right("uninstall", "", "pods/status", "patch", "Opens readiness gates"),
    Right("uninstall", "podsteward.io", "drains", "write", "Passes the guard on marks"),
)
