"""Liveness labels and annotations. Those of Kruise keep their meaning."""

from podsteward.core import traffic

OPT_IN_LABEL = "podsteward.io/liveness"
OPT_IN_ANNOTATION = "apps.kruise.io/using-enhanced-liveness"

OLDER_PROBES, PROBES = PROBE_KEYS = traffic.STORED_PROBES

MAX_RESTARTING = "podsteward.io/max-restarting"
PAUSE = "podsteward.io/pause-restarts"  # On a pod, on its namespace, or on ours for the cluster.
BEFORE_RESTART = "podsteward.io/before-restart"
REPLACE_AFTER = "podsteward.io/replace-after-restarts"

REQUEST_PREFIX = "restart-request.podsteward.io/"  # Followed by the container's name.
GRANT_PREFIX = "restart-grant.podsteward.io/"
ORDER_PREFIX = "restart-order.podsteward.io/"
HISTORY_PREFIX = "restart-history.podsteward.io/"
REPLACED = "podsteward.io/replaced"  # On the owner of a pod that was replaced.

AGENT_LABEL = "podsteward.io/agent"  # On the Lease that each agent keeps.
