"""How many pods each feature covers, what it has done for them, and which it has missed."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from podsteward.core.lease import LEADER_LEASE, Lease
from podsteward.core.objects import Object
from podsteward.core.pod import Pod
from podsteward.core.status import FeatureStatus
from podsteward.core.text import counted, some_of
from podsteward.kube.errors import Forbidden
from podsteward.kube.resources import LEASES
from podsteward.manager.features import FEATURES
from podsteward.ops.feature_status import StatusReader
from podsteward.runtime.tally import TALLY_LEASE, Tally, tally_on
from podsteward.workloads.kinds import ROLLING, is_like, workload_of

_CAUSES = {
    "Missed": "made before the opt-in worked, as while podsteward was down or switched off",
    "AwaitsRestart": "waiting for a restart, as a namespace's label covers only new pods",
    "SwitchedOff": "podsteward is switched off",
    "Audit": "in audit mode",
    "Open": "made with its ports open, so that anybody can dial the app past its proxy",
    "OpenOnPurpose": "open on purpose, so that anybody can dial the app past its proxy",
}
_MAX_COMMANDS, _MAX_GAINERS = 3, 5


@dataclass(frozen=True, slots=True)
class Gap:
    """Gap is the pods that opt in to a feature and are not covered, for one cause."""

    state: str
    pods: list[str]
    why: str
    remedy: str

    def __str__(self) -> str:
        verb = "is" if len(self.pods) == 1 else "are"
        pods, names = counted(len(self.pods), "pod"), some_of(self.pods, 3)
        return f"{pods} opted in and {verb} not covered: {self.why} ({names})"


@dataclass(slots=True)
class Coverage:
    feature: str
    pods: int = 0
    gaps: list[Gap] = field(default_factory=list)
    actions: dict[str, int] = field(default_factory=dict)
    last_day: dict[str, int] = field(default_factory=dict)
    last_week: dict[str, int] = field(default_factory=dict)


async def read_tally(reader: StatusReader, now: datetime) -> Tally | None:
    """Read what has been done. None if this user may not."""
    with suppress(Forbidden):
        path = LEASES.at(reader.config.namespace, TALLY_LEASE)
        return tally_on(await reader.cluster.client.find(path, Object)) or Tally(now)
    return None


async def has_no_leader(reader: StatusReader, now: datetime) -> bool:
    """Return whether it is known that no controller leads."""
    with suppress(Forbidden):
        lease = await reader.cluster.client.find(
            LEASES.at(reader.config.namespace, LEADER_LEASE), Lease
        )
        return not (lease and lease.holder(now))
    return False


def coverage(
    reader: StatusReader, tally: Tally | None, namespace: str, now: datetime
) -> list[Coverage]:
    found = {
        each.name: Coverage(
            each.name, actions={a: tally.total(a, namespace) for a in each.actions} if tally else {}
        )
        for each in FEATURES
    }
    if tally:
        day, week = (tally.lately(days, namespace, now=now) for days in (1, 7))
        for each in found.values():
            each.last_day, each.last_week = (
                {
                    a: sum(n for (_, action), n in counts.items() if action == a)
                    for a in each.actions
                }
                for counts in (day, week)
            )
    gaps = defaultdict(list)
    told: dict[tuple[str, str], FeatureStatus] = {}
    for pod in sorted((each for each in reader.pods if each.active), key=lambda each: each.key):
        for status in reader.statuses(pod, now):
            explainer = reader.explainers[status.feature]
            found[status.feature].pods += status.state in explainer.covered_states
            left_out = status.state in ("Exempt", "Off") and reader.opts_in(pod, status.feature)
            if left_out or status.state in _CAUSES or explainer.leaves_uncovered(status):
                cause = status.reason if status.reason in _CAUSES else status.state
                gaps[status.feature, cause].append(pod)
                told.setdefault((status.feature, cause), status)
    for (feature, state), pods in gaps.items():
        status = told[feature, state]
        remedy = _replacing(pods) if state in ("Missed", "AwaitsRestart", "Open") else status.advice
        names = ["/".join(pod.key) for pod in pods]
        why = _CAUSES.get(state, status.summary)
        found[feature].gaps.append(Gap(state, names, why, remedy or "see `podsteward explain`"))
    return [each for each in found.values() if reader.config.features[each.feature].on or each.gaps]


def gained_most(tally: Tally | None, namespace: str, now: datetime) -> dict[str, dict[str, int]]:
    """Return the workloads for which the most was done in the last week."""
    by_workload: dict[str, dict[str, int]] = defaultdict(dict)
    for (workload, action), number in (
        tally.lately(7, namespace, now=now) if tally else {}
    ).items():
        by_workload[workload][action] = number
    by_workload.pop("", None)
    return dict(sorted(by_workload.items(), key=lambda each: -sum(each[1].values()))[:_MAX_GAINERS])


def _replacing(pods: Sequence[Pod]) -> str:
    """Write the commands that replace these pods. One that has no such owner must be made again."""
    by_namespace: dict[str, dict[str, None]] = defaultdict(dict)
    others = 0
    for pod in pods:
        if (owner := workload_of(pod)) and is_like(owner, *ROLLING):
            by_namespace[pod.namespace][f"{owner.kind.lower()}/{owner.name}"] = None
        else:
            others += 1
    commands = [
        shlex.join(("kubectl", "-n", name, "rollout", "restart", *each))
        for name, each in by_namespace.items()
    ]
    rest = []
    if more := len(commands[_MAX_COMMANDS:]):
        rest.append(f"see {counted(more, 'more namespace')} with -n")
    if others:
        rest.append(f"replace by hand {counted(others, 'pod')} that no rollout replaces")
    return "  # And ".join(filter(None, (" && ".join(commands[:_MAX_COMMANDS]), "; ".join(rest))))
