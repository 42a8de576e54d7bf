"""Builds gangs and makes single admission passes, on one node with GPUs and one with none."""

from collections import Counter

from podsteward.core.node import Node
from podsteward.core.workload import Workload
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Admission, PodGroup
from podsteward.features.gang.rules.group.gang import Gang
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.features.gang.rules.queue.cycle import Snapshot, admission_pass
from podsteward.features.gang.settings import GangSettings
from podsteward.scheduling.requests import effective_requests
from tests.support.objects import NOW, at, condition, kind_named, merge, merged, owner, pod, view


def nodes(gpus):
    def node(name, has):
        room = has | {"cpu": 8, "pods": 99}
        status = {"allocatable": room, "conditions": [condition("Ready", "True")]}
        return view(Node, {"metadata": {"name": name}, "status": status})

    return [node("big", {"gpu": gpus}), node("plain", {})]


def spec(requests):
    return {"containers": [{"resources": {"requests": requests}}], "restartPolicy": "Never"}


def gang(
    name,
    members,
    *,
    requests=None,
    age=0,
    record=None,
    state="gated",
    kind=None,
    workload=None,
    pods=None,
    **group,
):
    """`state` is that of the pods: gated, loose, bound or absent. `pods` is a patch for them."""
    shape, born = spec(requests or {"gpu": 1}), {"creationTimestamp": at(-age)}
    record = Admission(name, **record or {})
    metadata = {
        "name": name,
        "namespace": "ns",
        "uid": name,
        "annotations": {keys.ADMISSION: record.encode()},
    }
    where = {"gated": {"schedulingGates": [{"name": keys.GATE}]}, "bound": {"nodeName": "big"}}.get(
        state, {}
    )
    born_of = born | ({"ownerReferences": owner(kind, name)} if kind else {})
    status = {"phase": "Running"} if state == "bound" else {}
    pods = [
        merged(pod(f"{name}{n}", spec=shape | where, status=status, **born_of), pods or {})
        for n in range(members * (state != "absent"))
    ]
    wants = {"replicas": members, "parallelism": members, "template": {"spec": shape}}
    parent = view(
        Workload,
        merge({"metadata": born | {"name": name, "uid": name}, "spec": wants}, workload or {}),
    )
    stored = {
        "metadata": metadata | born,
        "spec": {"minMember": members} | group,
        "status": {"phase": record.phase},
    }
    return Gang(view(PodGroup, stored), pods, [Owner(kind_named(kind), parent)] if kind else [])


def one_pass(*gangs, hold="gate", gpus=4, settings=(), now=NOW, **facts):
    def usage(some):
        return {
            "big": sum(
                (effective_requests(p) for g in some for p in g.pods if p.spec.node_name), Counter()
            )
        }

    snapshot = Snapshot(
        gangs, nodes(gpus), usage(gangs), usage(g for g in gangs if not g.is_long_running), **facts
    )
    return admission_pass(snapshot, GangSettings(hold=hold, **dict(settings)), now=now)


def rule(*gangs, **facts):
    return {each.gang.group.name: each for each in one_pass(*gangs, **facts).decisions}


def outcome(*gangs, **facts):
    """Of the last gang."""
    decision = rule(*gangs, **facts)[gangs[-1].group.name]
    return decision.wait.reason if decision.wait else decision.record.phase
