"""Drain's labels and annotations. Those of KusionStack keep their meaning."""

from podsteward.core import traffic

OPT_IN, KUSIONSTACK_OPT_IN = OPT_INS = traffic.OPT_INS

SECONDS = "podsteward.io/drain-seconds"
DEADLINE_SECONDS = "podsteward.io/drain-deadline-seconds"
UNTIL = "podsteward.io/drain-until"
CHECK = "podsteward.io/drain-check"
REPLACE_FIRST = "podsteward.io/replace-first"

TO_DELETE = "podopslifecycle.kusionstack.io/to-delete"
COLLASET_TO_DELETE = "collaset.kusionstack.io/to-delete"
DELETION_LABELS = (TO_DELETE, COLLASET_TO_DELETE)
STAY_OFFLINE = "podopslifecycle.kusionstack.io/stay-offline"
FINALIZER_PREFIX = "prot.podopslifecycle.kusionstack.io"

EVICTIONS_LEASE = "podsteward-evictions"  # In our namespace. Webhook replicas take turns on it,
RESERVATIONS = "podsteward.io/reservations"  # and list here the pods that they are about to mark.

TERMINATING = "podsteward.io/terminating"  # On an EndpointSlice, or on Endpoints.
RESYNC = "podsteward.io/resync"  # A label on an EndpointSlice. Its controller takes it off again.

MARK = "podsteward.io/drain-mark"
RETRY = "podsteward.io/drain-retry"
REPLACEMENT = "podsteward.io/drain-replacement"
REPORT = "podsteward.io/drain-report"
RECORDS = (MARK, RETRY, REPLACEMENT, REPORT)  # On a pod. They all go when its drain is cancelled.
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
