"""What each program that drains nodes does, and which pods make it leave a node alone."""

import math
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypeAlias

from podsteward.core.details import DetailedPod
from podsteward.core.node import Node, Taint
from podsteward.core.objects import timestamp
from podsteward.features.drain import keys
from podsteward.features.drain.rules.budget.autoscalers import local_volumes
from podsteward.features.drain.rules.pod.node_end import KARPENTER_TAINT
from podsteward.scheduling.nodes import is_untolerated
from podsteward.workloads.kinds import DAEMON_SET, is_controlled_by

DrainerName: TypeAlias = Literal["kubectl", "cluster-autoscaler", "karpenter"]

_OVERDUE = timedelta(minutes=5)
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


class Obstacle(NamedTuple):
    cause: str  # Stable: scripts key on it.
    why: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Drainer:
    """Drainer is a program that drains nodes, with the flags that it is given."""

    name: DrainerName = "kubectl"
    force: bool = False
    delete_emptydir_data: bool = False

    @property
    def is_autoscaler(self) -> bool:
        """Return whether it begins a node only while the budgets of its pods allow a disruption."""
        return self.name != "kubectl"

    @property
    def retry_seconds(self) -> int:
        return 10 if self.is_autoscaler else 5

    @property
    def patience_seconds(self) -> float:
        """Return how long it tries to evict one node's pods."""
        return 120 if self.name == "cluster-autoscaler" else math.inf

    @property
    def longest_grace_seconds(self) -> float:
        return 600 if self.name == "cluster-autoscaler" else math.inf

    def leaves(self, pod: DetailedPod) -> bool:
        """Return whether a pod stays on its node, and does not hold the drain up."""
        if is_controlled_by(pod, DAEMON_SET) or "kubernetes.io/config.mirror" in pod.annotations:
            return True
        taint = Taint(KARPENTER_TAINT, effect="NoSchedule")
        return self.name == "karpenter" and not is_untolerated(taint, pod.spec.tolerations)

    def tries_a_closed_budget(self, pod: DetailedPod) -> bool:
        """Return whether it evicts a pod whose budget allows no disruption, while podsteward runs."""
        if self.name != "cluster-autoscaler":
            return self.name == "kubectl"
        word = pod.annotations.get(keys.SAFE_TO_EVICT)
        return word == "true" or (word is None and not local_volumes(pod.spec))

    def obstacle_on_node(self, node: Node, pods: Iterable[DetailedPod]) -> Obstacle | None:
        silent = any(c.type == "Ready" and c.status == "Unknown" for c in node.status.conditions)
        if silent and not self.is_autoscaler and not all(map(self.leaves, pods)):
            why = "its kubelet does not answer, so its pods would stay Terminating"
            remedy = f"{_draining(node.name)} --skip-wait-for-delete-timeout=60"
            return Obstacle("NodeUnreachable", why, remedy)
        key = {"karpenter": _DO_NOT_DISRUPT, "cluster-autoscaler": _NO_SCALE_DOWN}.get(
            self.name, ""
        )
        if node.annotations.get(key) != "true":
            return None
        remedy = shlex.join(("kubectl", "annotate", f"node/{node.name}", f"{key}-"))
        return Obstacle("DoNotDisrupt", f"the node has the annotation {key}", remedy)

    def obstacles(self, pod: DetailedPod, *, has_budget: bool, now: datetime) -> Iterator[Obstacle]:
        """Yield what keeps it from evicting this pod at all, or from seeing it go."""
        if self.name == "karpenter":  # It heeds this on a DaemonSet's pod too.
            if pod.active and pod.annotations.get(_DO_NOT_DISRUPT) == "true":
                why = f"it has the annotation {_DO_NOT_DISRUPT}"
                yield Obstacle("DoNotDisrupt", why, _annotating(pod, f"{_DO_NOT_DISRUPT}-"))
        elif self.leaves(pod):
            return
        elif self.name == "kubectl":
            yield from self._kubectls_obstacles(pod, now)
        elif pod.active:
            yield from _autoscalers_obstacles(pod, has_budget)

    def _kubectls_obstacles(self, pod: DetailedPod, now: datetime) -> Iterator[Obstacle]:
        drain = _draining(pod.spec.node_name)
        if (due := pod.metadata.deletion_timestamp) and now > due + _OVERDUE:
            describe = shlex.join(("kubectl", "-n", pod.namespace, "describe", f"pod/{pod.name}"))
            yield Obstacle("StuckPod", f"it should have gone at {timestamp(due)}", describe)
        if pod.finished:
            return
        if pod.controller is None and not self.force:
            yield Obstacle(
                "BarePod", "it has no owner that would make it again", f"{drain} --force"
            )
        if any("emptyDir" in each for each in pod.spec.volumes) and not self.delete_emptydir_data:
            why = "it has an emptyDir, whose data would be lost"
            yield Obstacle("LocalStorage", why, f"{drain} --delete-emptydir-data")


def _autoscalers_obstacles(pod: DetailedPod, has_budget: bool) -> Iterator[Obstacle]:
    word, allowing = pod.annotations.get(keys.SAFE_TO_EVICT), f"{keys.SAFE_TO_EVICT}=true"
    if word == "false":
        why = f'it has {keys.SAFE_TO_EVICT}: "false"'
        yield Obstacle("DoNotDisrupt", why, _annotating(pod, f"{keys.SAFE_TO_EVICT}-"))
    if word in ("true", "false"):
        return
    if pod.controller is None:
        yield Obstacle(
            "BarePod", "it has no owner that would make it again", _annotating(pod, allowing)
        )
    if set(local_volumes(pod.spec)) - set(pod.annotations.get(_SAFE_VOLUMES, "").split(",")):
        yield Obstacle("LocalStorage", "it keeps data on its node", _annotating(pod, allowing))
    if pod.namespace == "kube-system" and not has_budget:
        why = "it is in kube-system, and has no disruption budget"
        yield Obstacle("SystemPod", why, _annotating(pod, allowing))


def _draining(node: str) -> str:
    return shlex.join(("kubectl", "drain", node, "--ignore-daemonsets"))


def _annotating(pod: DetailedPod, change: str) -> str:
    return shlex.join(("kubectl", "-n", pod.namespace, "annotate", f"pod/{pod.name}", change))
