"""The caches that say how much there is to give away, and where."""

from dataclasses import dataclass, field
from typing import Self

from podsteward.core.node import Node
from podsteward.core.objects import Object
from podsteward.features.gang.crds import QUEUES
from podsteward.features.gang.rules.group.api import PriorityClass, Queue, ResourceQuota
from podsteward.kube import resources
from podsteward.runtime.claims import ClaimStores
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store
from podsteward.workloads.budgets import DisruptionBudget


@dataclass(frozen=True, slots=True)
class Capacity:
    nodes: Store[Node]
    queues: Store[Queue]
    quotas: Store[ResourceQuota]
    priorities: Store[PriorityClass]
    namespaces: Store[Object] = field(default_factory=Store)
    claims: ClaimStores = field(default_factory=ClaimStores)
    budgets: Store[DisruptionBudget] = field(default_factory=Store)

    @classmethod
    def of(cls, cluster: Cluster, *, preempts: bool = False) -> Self:
        return cls(
            cluster.store(resources.NODES, Node),
            cluster.store(QUEUES, Queue, optional=True),
            cluster.store(resources.RESOURCE_QUOTAS, ResourceQuota),
            cluster.store(resources.PRIORITY_CLASSES, PriorityClass),
            cluster.store(resources.NAMESPACES, Object),
            ClaimStores.of(cluster),
            cluster.store(resources.DISRUPTION_BUDGETS, DisruptionBudget) if preempts else Store(),
        )
