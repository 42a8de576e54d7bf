"""Liveness's labels and annotations, its Events, and the rights that it needs."""

from podsteward.core.declarations import MetadataKey, Reason, Right
from podsteward.core.lease import LEADER_LEASE
from podsteward.features.liveness import keys
from podsteward.workloads.risks import Risk

KEYS = (
    MetadataKey(
        keys.OPT_IN_LABEL,
        "labels",
        '`"true"` opts the pod in, or a namespace\'s new pods',
        "switch",
        "Pod, Namespace",
    ),
    MetadataKey(keys.OPT_IN_ANNOTATION, "annotations", "The same, by Kruise's name", "switch"),
    MetadataKey(
        keys.MAX_RESTARTING,
        "annotations",
        "How many of the workload restart at once",
        "setting",
        "Pod, Namespace",
    ),
    MetadataKey(
        keys.PAUSE,
        "annotations",
        '`"true"` defers restarts. A label works too',
        on="Pod, Namespace",
    ),
    MetadataKey(
        keys.BEFORE_RESTART,
        "annotations",
        "By container, a command whose output is kept before a restart",
        "setting",
    ),
    MetadataKey(
        keys.REPLACE_AFTER,
        "annotations",
        "The pod is replaced when so many restarts in a row have not mended it",
        "setting",
        "Pod, Namespace",
    ),
    MetadataKey(keys.PROBES, "annotations", "The moved probes, in Kruise's format", "record"),
    MetadataKey(keys.OLDER_PROBES, "annotations", "The same, by Kruise's older name", "record"),
    MetadataKey(
        f"{keys.REQUEST_PREFIX}CONTAINER", "annotations", "The agent asks for a restart", "record"
    ),
    MetadataKey(f"{keys.GRANT_PREFIX}CONTAINER", "annotations", "The leader allows it", "record"),
    MetadataKey(
        f"{keys.ORDER_PREFIX}CONTAINER", "annotations", "`podsteward restart` wants one", "record"
    ),
    MetadataKey(
        f"{keys.HISTORY_PREFIX}CONTAINER", "annotations", "The last one, and why", "record"
    ),
    MetadataKey(
        keys.REPLACED,
        "annotations",
        "Which of its pods was last replaced, for the back-off",
        "record",
        on="ReplicaSet, StatefulSet, DaemonSet",
    ),
    MetadataKey(
        keys.AGENT_LABEL, "labels", "The Lease is an agent's heartbeat", "record", on="Lease"
    ),
)

EVENTS = (
    Reason("Unhealthy", "A probe failed, or could not be carried out"),
    Reason("ProbeWarning", "A probe passed on a redirect that was not followed"),
    Reason("ProbeErroring", "The probe cannot be carried out, so nothing is restarted"),
    Reason("RestartDeferred", "A container waits for its restart, and the note says why"),
    Reason("RestartSpared", "A container recovered while it waited"),
    Reason("RestartingAlone", "No leader answered, so the agent restarts without a grant"),
    Reason("Killing", "The agent is stopping a container"),
    Reason("FailedPreStopHook", "The preStop hook failed or ran out of time"),
    Reason(
        "EvidenceLost", "The output of before-restart could not be added to the container's log"
    ),
    Reason("Replacing", "A pod is evicted, as restarts do not mend it", on="Pod, its owner"),
    Reason("NotReplaced", "Restarts do not mend the pod, and the note says why it stays"),
    Reason("SharedOutage", "Most of its pods fail their probe at once", on="Workload"),
    Reason(
        "FailingPodsShareNode", "Restarts do not mend pods of several workloads here", on="Node"
    ),
    Reason("NoLivenessAgent", "Nothing runs the pod's probes, as its node has no live agent"),
    Reason(
        "BadProbeAnnotation",
        "A stored probe or command is not valid or was changed, and is not run",
    ),
    Reason("BadMaxRestarting", "The annotation is not valid, so the default budget applies"),
)

RESTART_STORM = Risk(
    "RestartStorm", 9, "Several replicas whose liveness probe is also their readiness probe"
)
RESTARTS, SPARED, REPLACEMENTS = ACTIONS = ("restarts", "restarts spared", "replacements")

_LEASES = "coordination.k8s.io"
RIGHTS = (
    Right(
        "webhook", _LEASES, "leases", "list watch", "Sees whether an agent runs", own_namespace=True
    ),
    Right("controller", "", "pods", "list watch patch", "Grants restarts"),
    Right(
        "controller",
        "podsteward.io",
        "restartgrants drains",
        "write",
        "Passes the guards on grants and claims",
    ),
    Right("controller", "policy", "poddisruptionbudgets", "list", "Finds a restarted pod's budget"),
    Right("controller", "policy", "poddisruptionbudgets/status", "patch", "Takes a slot in it"),
    Right("controller", "", "pods/eviction", "create", "Replaces a pod that restarts do not mend"),
    Right(
        "controller",
        "apps",
        "daemonsets replicasets statefulsets",
        "patch",
        "Records a replacement, for the back-off",
    ),
    Right("controller", "", "namespaces", "list watch", "Sees where restarts are paused"),
    Right(
        "controller", _LEASES, "leases", "list watch", "Sees which agents run", own_namespace=True
    ),
    Right(
        "agent", "", "pods", "list watch patch", "Asks for restarts. A policy keeps it to its node"
    ),
    Right("agent", "podsteward.io", "restartrequests", "write", "Passes the guard on requests"),
    Right("agent", "events.k8s.io", "events", "create patch", "Records Events"),
    Right("agent", "", "namespaces", "list watch", "Sees where restarts are paused"),
    Right("agent", "", "nodes", "get", "Reads its kubelet's version"),
    Right("agent", _LEASES, "leases", "create patch", "Keeps its heartbeat", own_namespace=True),
    Right(
        "agent",
        _LEASES,
        "leases",
        "get",
        "Sees whether one leads",
        LEADER_LEASE,
        own_namespace=True,
    ),
)
