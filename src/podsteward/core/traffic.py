"""The contract between drain and the other features.

Drain alone writes the readiness gate's condition. A pod with no gate has that condition only while
it is out of traffic, and stays Ready.

Another feature asks drain to take a pod out of traffic, or to wait, by a claim in an annotation.
Claims expire, so a dead claimant strands nothing.
"""

from datetime import datetime

from podsteward.core.objects import Record, Time
from podsteward.core.pod import Pod

OPT_IN, KUSIONSTACK_OPT_IN = OPT_INS = ("podsteward.io/drain", "kusionstack.io/control")
# Liveness moves probes into one of these. Where both name a container, the later key wins.
STORED_PROBES = ("apps.kruise.io/livenessprobe-context", "apps.kruise.io/container-probe-context")

# Mesh gives this label to each pod that it injects, and later holds that pod's drain.
MESH_LABEL = "consul.hashicorp.com/connect-inject-status"
# Mesh leaves a way into a closed pod for these.
CHECK, STOP_LAST_CHECK = CHECKS = ("podsteward.io/drain-check", "podsteward.io/stop-last-check")
GATE = "pod.kusionstack.io/service-ready"

TO_DELETE = "podopslifecycle.kusionstack.io/to-delete"  # Taking it off cancels a drain.
MARK = "podsteward.io/drain-mark"
WITHDRAW_PREFIX = "withdraw.podsteward.io/"  # Keep this pod out of traffic; it is not leaving.
HOLD_PREFIX = "hold.podsteward.io/"  # Do not count this pod as drained yet.

# The cause in the Status of a refusal after which drain deletes the pod itself.
DELETION_UNDER_WAY = "PodstewardDeletionUnderWay"
# The query of a request whose review must not be held open, as its caller has other work to do.
NO_HOLD = {"timeout": "9s"}

# Reasons on the gate's condition. They also tell our False from anybody else's.
SERVING = "PodstewardServing"
DRAINING = "PodstewardDraining"
WITHDRAWN = "PodstewardWithdrawn"  # Drained for a claim: the claimant may go ahead.
OFFLINE = "PodstewardStayOffline"
DRAINED = "PodstewardDrained"  # On a True: only a Ready pod would be deleted by its caller.
OUR_FALSE = frozenset({DRAINING, WITHDRAWN, OFFLINE})


class Claim(Record, frozen=True):
    until: Time


def live_claims(pod: Pod, prefix: str, *, now: datetime) -> dict[str, Claim]:
    return {name: claim for name, claim in Claim.read_all(pod, prefix).items() if now < claim.until}


def opted_in(pod: Pod) -> bool:
    return "true" in (pod.labels.get(OPT_IN), pod.labels.get(KUSIONSTACK_OPT_IN))


def is_marked(pod: Pod) -> bool:
    """Return whether drain has taken on the pod's deletion."""
    return Record.read(pod, MARK) is not None


def has_gate(pod: Pod) -> bool:
    return any(gate.condition_type == GATE for gate in pod.spec.readiness_gates)


def closed_by_us(pod: Pod) -> bool:
    gate = pod.condition(GATE)
    return gate is not None and gate.status == "False" and gate.reason in OUR_FALSE


def is_out(pod: Pod) -> bool:
    """Return whether the pod is out of traffic for a deletion or a restart."""
    gate = pod.condition(GATE)
    return gate is not None and gate.reason in (DRAINING, WITHDRAWN, DRAINED)


def can_withdraw(pod: Pod) -> bool:
    """Return whether drain would answer a claim on this pod."""
    gate = pod.condition(GATE)
    if gate is None:
        return opted_in(pod) and not has_gate(pod)
    return closed_by_us(pod) or (gate.status, gate.reason) == ("True", SERVING)


def withdrawn(pod: Pod) -> bool:
    gate = pod.condition(GATE)
    return gate is not None and (gate.status, gate.reason) == ("False", WITHDRAWN)
