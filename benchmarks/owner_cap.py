"""CPU for the owner's cap while a ReplicaSet is scaled to 0, for several sizes."""

import statistics
import time
from itertools import pairwise

from podsteward.core.workload import Workload
from podsteward.features.drain import keys
from podsteward.features.drain.controller.owner_caps import OwnerCaps
from podsteward.features.drain.rules.pod.records import Mark
from podsteward.kube.resources import REPLICA_SETS
from podsteward.runtime.cluster import Cluster
from podsteward.runtime.store import Store
from podsteward.runtime.workloads import Workloads
from tests.support.objects import NOW, at, condition, merged, owner, pod, view

SIZES, ROUNDS = (500, 1000, 10_000), 5


def marked_pod(name):
    return pod(
        name,
        ownerReferences=owner("ReplicaSet"),
        labels={keys.TO_DELETE: "1"},
        annotations={keys.MARK: Mark(name, NOW, at(90), "delete", by_owner=True).encode()},
        status={"phase": "Running", "conditions": [condition("Ready", "True")]},
    )


def seconds_for(size):
    """Each pod is marked, is asked about, changes once, is asked about again, and goes."""
    cluster, pods = Cluster(), Store()
    caps = OwnerCaps(pods, Store(), Workloads(cluster), lambda _: None)
    metadata = {"namespace": "ns", "name": "owner", "uid": "owner"}
    replica_set = view(Workload, {"metadata": metadata, "spec": {"replicas": 0}})
    cluster.store(REPLICA_SETS, Workload).put(replica_set.key, replica_set)
    marked = [marked_pod(f"p{number}") for number in range(size)]
    changed = [merged(each, {"metadata": {"resourceVersion": "2"}}) for each in marked]
    started = time.process_time()
    for each in (*marked, *changed):
        pods.put(each.key, each)
        assert caps.allows(each, now=NOW)
    for each in changed:
        pods.put(each.key, None)
    return time.process_time() - started


def scale_down():
    costs = {n: statistics.median(seconds_for(n) for _ in range(ROUNDS)) for n in SIZES}
    print("  " + "; ".join(f"{size:,} pods: {1e3 * each:.0f} ms" for size, each in costs.items()))
    print("  ratios: " + ", ".join(f"{b / a:.1f}" for a, b in pairwise(costs.values())))
