"""Adding pods to a picture of the cluster, and removing them."""

from podsteward.core.node import Node
from podsteward.scheduling.affinity import Surroundings
from podsteward.scheduling.capacity import NodeCapacity
from podsteward.scheduling.requests import effective_requests
from podsteward.scheduling.simulation import Simulation
from tests.support.objects import condition, pod, view

TERM = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "host"}
APART = {
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}
}


def asking(name, cpu, labels=(), **spec):
    containers = [{"resources": {"requests": {"cpu": cpu}}}]
    return pod(name, labels=dict(labels), spec={"containers": containers} | spec)


def picture(*pods):
    status = {"allocatable": {"cpu": 4, "pods": 9}, "conditions": [condition("Ready", "True")]}
    nodes = [
        view(Node, {"metadata": {"name": n, "labels": {"host": n}}, "status": status}) for n in "ab"
    ]
    used = {each.spec.node_name: effective_requests(each) for each in pods}
    return Simulation(
        NodeCapacity(nodes, used, {}).free, Surroundings(lambda _: pods, lambda: pods)
    )


def test_an_added_pod_takes_room_and_a_removed_one_gives_it_back():
    old, one, two = asking("old", 3, nodeName="a"), asking("one", 3), asking("two", 3)
    start = picture(old)
    assert start.places([one]) == {"one": "b"}
    full = start.adding(one, "b")
    assert "cpu" in full.places([two]).resources and start.places([two]) == {"two": "b"}
    assert full.removing([old]).places([two]) == {"two": "a"}
    assert full.removing([one]).places([two]) == {"two": "b"}
    assert full.adding(one, "b").pool.free("cpu") == 2000
    assert start.removing([old, old]).removing([old]).pool.free("cpu") == 8000
    assert start.removing([old]).places([one, two]) == {"one": "a", "two": "b"}


def test_an_added_pod_keeps_others_away_and_a_removed_one_no_longer_does():
    old = asking("old", 1, {"app": "db"}, nodeName="a", **APART)
    new, plain = asking("new", 1, {"app": "db"}, **APART), asking("plain", 1, {"app": "db"})
    assert picture(old).places([new]) == {"new": "b"}
    both = picture(old).adding(new, "b")
    assert not isinstance(both.places([plain]), dict)
    assert both.removing([old]).places([plain]) == {"plain": "a"}
