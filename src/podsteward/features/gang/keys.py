"""Gang's labels and annotations. Those of Volcano keep their meaning."""

VOLCANO = "volcano"  # The scheduler's name.
DEFAULT_SCHEDULER = "default-scheduler"
GATE = "podsteward.io/gang"

GROUP_NAME = "scheduling.k8s.io/group-name"
VOLCANO_GROUP_NAME = "scheduling.volcano.sh/group-name"
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
TASK = "volcano.sh/task-spec"
MIN_AVAILABLE = "volcano.sh/jdb-min-available"
MAX_UNAVAILABLE = "volcano.sh/jdb-max-unavailable"
PREEMPTABLE = "volcano.sh/preemptable"
COOLDOWN = "volcano.sh/cooldown-time"

NODE_GROUP = "volcano.sh/nodegroup-name"  # On a node.
ROOM_FOR = "podsteward.io/room-for"  # On what asks for nodes: the UID of the PodGroup.
POD_SET = "podsteward.io/pod-set"  # On a placeholder.
QUEUE = "podsteward.io/queue"  # On a namespace: the Queue that it uses.

# On a pod, or on its PodGroup.
TOPOLOGY_REQUIRED = "podsteward.io/topology-required"
TOPOLOGY_PREFERRED = "podsteward.io/topology-preferred"
RECOVERY_SECONDS = "podsteward.io/recovery-seconds"

MAX_RUNTIME = "podsteward.io/max-runtime-seconds"  # On a Queue too.
KUEUE_MAX_RUNTIME = "kueue.x-k8s.io/max-exec-time-seconds"  # A label.
MIN_RUNTIME = "podsteward.io/min-runtime-seconds"  # On a Queue.
STARTS = "podsteward.io/starts"  # On a waiting PodGroup, for `kubectl get`.
USAGE = "podsteward.io/usage"  # On the ConfigMap that has one day's use.
FIT = "podsteward.io/fit"  # On a Queue: "capability" skips the check against nodes.
ROLL_BACK_BARE_PODS = "podsteward.io/roll-back-bare-pods"  # On a PodGroup.

ADMISSION = "podsteward.io/admission"  # Our record on a PodGroup.
WORKLOAD = "podsteward.io/workload"  # On a PodGroup: whose it is, for `kubectl get`.
WOKEN = "podsteward.io/woken"  # On an owner that we refused.
SUSPENDED = "podsteward.io/suspended"  # On a Job that we suspended.
RESUMED = "podsteward.io/resumed"  # On a Job that somebody else resumed. We never suspend it again.

MANAGED_BY = "app.kubernetes.io/managed-by"  # On the CRDs and the groups that we made.
US = "podsteward"
