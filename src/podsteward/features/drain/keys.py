"""Drain's labels and annotations. Those of KusionStack keep their meaning."""

OPT_IN = "podsteward.io/drain"
KUSIONSTACK_OPT_IN = "kusionstack.io/control"
OPT_INS = (OPT_IN, KUSIONSTACK_OPT_IN)

SECONDS = "podsteward.io/drain-seconds"
DEADLINE_SECONDS = "podsteward.io/drain-deadline-seconds"

TO_DELETE = "podopslifecycle.kusionstack.io/to-delete"
COLLASET_TO_DELETE = "collaset.kusionstack.io/to-delete"
DELETION_LABELS = (TO_DELETE, COLLASET_TO_DELETE)
STAY_OFFLINE = "podopslifecycle.kusionstack.io/stay-offline"
FINALIZER_PREFIX = "prot.podopslifecycle.kusionstack.io"

EVICTIONS_LEASE = "podsteward-evictions"  # In our namespace. Webhook replicas take turns on it,
RESERVATIONS = "podsteward.io/reservations"  # and list here the pods that they are about to mark.

MARK = "podsteward.io/drain-mark"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
