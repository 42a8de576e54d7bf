"""Drain's labels and annotations. Those of KusionStack keep their meaning."""

from podsteward.core import traffic

OPT_IN, KUSIONSTACK_OPT_IN = OPT_INS = traffic.OPT_INS

SECONDS = "podsteward.io/drain-seconds"
DEADLINE_SECONDS = "podsteward.io/drain-deadline-seconds"
UNTIL = "podsteward.io/drain-until"
CHECK = traffic.CHECK
STOP_LAST, STOP_LAST_CHECK = "podsteward.io/stop-last", traffic.STOP_LAST_CHECK
REPLACE_FIRST = "podsteward.io/replace-first"

TO_DELETE = traffic.TO_DELETE
COLLASET_TO_DELETE = "collaset.kusionstack.io/to-delete"
DELETION_LABELS = (TO_DELETE, COLLASET_TO_DELETE)
STAY_OFFLINE = "podopslifecycle.kusionstack.io/stay-offline"
FINALIZER_PREFIX = "prot.podopslifecycle.kusionstack.io"

EVICTIONS_LEASE = "podsteward-evictions"  # In our namespace. Webhook replicas take turns on it,
RESERVATIONS = "podsteward.io/reservations"  # and list here the pods that they are about to mark.

TERMINATING = "podsteward.io/terminating"  # On an EndpointSlice, or on Endpoints.
RESYNC = "podsteward.io/resync"  # A label on an EndpointSlice. Its controller takes it off again.

WAY = "podsteward.io/drain-way"  # What admission added to a new pod: "sleep" or "gate".
REPLACES = "podsteward.io/replaces"  # On a pod that we created: the name of the pod that it is for.
LAPSE = "podsteward.io/drain-lapse"
MARK = traffic.MARK
RETRY = "podsteward.io/drain-retry"
REPLACEMENT = "podsteward.io/drain-replacement"
REPORT = "podsteward.io/drain-report"
TURN = "podsteward.io/drain-turn"
SPARED = "podsteward.io/spared"  # A label, on the leader of a `Parallel` StatefulSet.
RECORDS = (MARK, RETRY, REPLACEMENT, REPORT, LAPSE, TURN)  # They go when a drain is cancelled.
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
VOUCHED = "podsteward.io/safe-to-evict"  # The pod's UID, if that annotation is ours.
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
