"""The view of a Node."""

import msgspec

from podsteward.core.objects import Condition, Object, View
from podsteward.core.pod import Amounts


class Taint(View, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(View, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeInfo(View, frozen=True):
    kubelet_version: str = ""


class NodeStatus(View, frozen=True):
    allocatable: Amounts = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def ready(self) -> bool:
        return any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)
