"""Drains on paper, of clusters that are written out here."""

import json
import math
from html.parser import HTMLParser

import msgspec
import pytest

from podsteward.cli.drain_forecast import write
from podsteward.core.documents import Document
from podsteward.features import drain
from podsteward.features.drain.forecaster import Forecaster
from podsteward.features.drain.rules.forecast.drainers import Drainer
from podsteward.features.drain.rules.forecast.play import Upgrade
from podsteward.kube import resources
from podsteward.kube.resources import DEPLOYMENTS, NODES, PODS, REPLICA_SETS, STATEFUL_SETS
from podsteward.manager.config import Config
from podsteward.ops.files import cluster_of, items_of
from podsteward.sandbox.lab import idle
from tests.support.api import DRAINED
from tests.support.objects import NOW, condition, owner
from tests.support.planted import budget, workload

HOST, SAFE = "kubernetes.io/hostname", "cluster-autoscaler.kubernetes.io/safe-to-evict"
EMPTY_DIR = {"volumes": [{"name": "v", "emptyDir": {}}]}
APART = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "a"}}}
ANTI = {
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
}


def node(name, zone="z", **metadata):
    status = {
        "allocatable": {"cpu": "4", "pods": "110"},
        "conditions": [condition("Ready", "True")],
    }
    return NODES.manifest(
        {"name": name, "labels": {HOST: name, "zone": zone}, **metadata}, status=status
    )


def app(name, *places, kind=DEPLOYMENTS, cpu="100m", starts=20, pod=None, labels=None, **spec):
    """A workload with a pod on each of these nodes. With no `starts`, they are not Ready."""
    container = idle(resources={"requests": {"cpu": cpu}})
    pod = {"terminationGracePeriodSeconds": 30} | (pod or {})
    made = workload(
        name, container, kind or DEPLOYMENTS, labels=labels, pod=pod, replicas=len(places), **spec
    )
    made["metadata"]["uid"], objects, above = name, [made], owner((kind or PODS).kind, name)
    if kind is DEPLOYMENTS:
        identity = {"name": f"{name}-h", "uid": f"{name}-h", "ownerReferences": above}
        objects.append(REPLICA_SETS.manifest(identity, spec=made["spec"]))
        above = owner("ReplicaSet", f"{name}-h")
    ready = condition("Ready", str(starts is not None), -100 + (starts or 0))
    status = {"phase": "Running", "conditions": [condition("PodScheduled", "True"), ready]}
    template = made["spec"]["template"]
    for n, place in enumerate(places):
        identity = {
            "name": f"{name}-{n}",
            "uid": f"{name}-{n}",
            "ownerReferences": above if kind else [],
        }
        spec = template["spec"] | {"nodeName": place}
        objects.append(PODS.manifest(template["metadata"] | identity, spec=spec, status=status))
    return objects if kind else objects[1:]


def volume(zone):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return [
        resources.PERSISTENT_VOLUMES.manifest({"name": "v"}, spec=affinity),
        resources.PERSISTENT_VOLUME_CLAIMS.manifest({"name": "data"}, spec={"volumeName": "v"}),
    ]


def played(objects, drained=("n1",), *, by="kubectl", surge=0, at_once=1, nodes=None, **flags):
    nodes = nodes or [node("n1", "east"), node("n2"), node("n3")]
    text = json.loads(msgspec.json.encode([*nodes, *objects]))
    cluster = cluster_of(items_of([Document("test", text)]), "ns")
    forecaster = Forecaster(Config().context(drain.FEATURE, cluster))
    return forecaster.forecast(drained, Upgrade(Drainer(by, **flags), surge, at_once), NOW)


def causes(side):
    return [each.cause for each in side.blockers]


MOUNTS = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
ONE, ALL = budget("a", maxUnavailable=1), budget("a", minAvailable="100%")
CASES = {  # For kubectl, cluster-autoscaler and Karpenter on stock, and then the same with podsteward.
    "sound": ("- - -", "- - -", [*app("a", "n1", "n1", labels=DRAINED), ONE]),
    "a closed budget": (
        "Budget Budget Budget",
        "- - Budget",
        [*app("a", "n1", labels=DRAINED), ALL],
    ),
    "one that nothing opens": (
        "Budget Budget Budget",
        "",
        [*app("a", "n1", labels=DRAINED), budget("a", maxUnavailable=0)],
    ),
    "a bare pod": ("BarePod BarePod -", "", app("a", "n1", kind=None)),
    "an emptyDir": ("LocalStorage LocalStorage -", "", app("a", "n1", pod=EMPTY_DIR)),
    "one that may go": (
        "LocalStorage - -",
        "",
        app("a", "n1", pod=EMPTY_DIR | {"annotations": {SAFE: "true"}}),
    ),
    "not safe to evict": (
        "- DoNotDisrupt -",
        "",
        app("a", "n1", pod={"annotations": {SAFE: "false"}}),
    ),
    "do not disrupt": (
        "- - DoNotDisrupt",
        "",
        app("a", "n1", pod={"annotations": {"karpenter.sh/do-not-disrupt": "true"}}),
    ),
    "two budgets": (
        "SeveralBudgets " * 3,
        "",
        [*app("a", "n1", "n2"), ONE, budget("b", "a", minAvailable=1)],
    ),
    "never Ready": ("NotReady " * 3, "", [*app("a", "n1", "n2", starts=None), ONE]),
    "no room": (
        "NoRoom " * 3,
        "",
        [*app("a", "n1", "n1", cpu="2"), *app("b", "n2", "n3", cpu="3"), ONE],
    ),
    "no zone": (
        "- NoZone -",
        "",
        [*app("a", "n1", kind=STATEFUL_SETS, pod=MOUNTS), *volume("east")],
    ),
    "slow turns": ("- TooSlow -", "", [*app("a", "n1", "n1", "n1", starts=70), ONE]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_blocks_whom(name):
    stock, ours, objects = CASES[name]
    found = [played(objects, by=each) for each in ("kubectl", "cluster-autoscaler", "karpenter")]
    assert ["".join(causes(each.stock)) or "-" for each in found] == stock.split()
    assert ["".join(causes(each.podsteward)) or "-" for each in found] == (ours or stock).split()


@pytest.mark.parametrize(
    ("objects", "verb"),
    [
        ([*app("a", "n1"), ALL], "label"),
        ([*app("a", "n1"), budget("a", maxUnavailable=0)], "patch"),
        ([*app("a", "n1", kind=STATEFUL_SETS), ALL], "patch"),
        ([*app("a", "n1", strategy={"type": "Recreate"}), ALL], "patch"),
        ([*app("a", "n1", labels={"podsteward.io/drain": "false"}), ALL], "patch"),
        ([*app("a", "n1", cpu="2"), *app("b", "n2", "n3", cpu="3"), ALL], "patch"),
    ],
)
def test_the_label_is_advised_in_place_of_a_looser_budget_just_where_it_frees_the_node(
    objects, verb
):
    found = played(objects)
    (ours,), (stock,) = found.actual.blockers, found.stock.blockers
    assert verb in ours.remedy.split() and "patch" in stock.remedy.split()


def test_kubectls_flags_and_a_surge_free_a_node():
    assert played(
        app("a", "n1", kind=None, pod=EMPTY_DIR), force=True, delete_emptydir_data=True
    ).stock.finishes
    assert played(CASES["no room"][2], surge=1).stock.finishes
    assert not played(CASES["no zone"][2], surge=1).stock.pending


def test_anti_affinity_needs_a_node_more_and_without_one_the_second_node_is_blocked():
    objects = [*app("a", "n1", "n2", "n3", pod=ANTI), ONE]
    (blocker,) = played(objects, ("n1", "n2")).stock.blockers
    assert (blocker.node, blocker.cause, blocker.pods) == ("n2", "NoRoom", ["a-1"])
    assert played(objects, ("n1", "n2", "n3"), surge=1).stock.finishes


def test_the_time_follows_the_turns_under_a_budget_and_a_busy_workers_deadline():
    turns = played([*app("a", "n1", "n1", "n1"), ONE]).stock.seconds
    assert 40 <= turns.least <= 45 and 90 < turns.most < 110
    busy = {"podsteward.io/drain-check": ":1/", "podsteward.io/drain-deadline-seconds": "3600"}
    workers = played(app("a", "n1", "n1", "n2", labels=DRAINED, pod={"annotations": busy}))
    assert workers.stock.seconds.most < 60 and workers.podsteward.seconds.most > 7200
    assert "ns/deployment/a: when these let themselves be stopped" in workers.unknown[0]


def test_what_goes_down_on_each_side():
    members = app("db", "n1", "n1", "n2", kind=STATEFUL_SETS, podManagementPolicy="Parallel")
    found = played([*app("a", "n1", labels=DRAINED), *members, *app("b", "n1", "n2")])
    stock = {(each.workload.name, each.loses): each.seconds for each in found.stock.downtime}
    assert stock.keys() == {("a", "all"), ("db", "quorum")} and stock["a", "all"] == (19, 24)
    assert [each.workload.name for each in found.podsteward.downtime] == ["db"]
    (lost,) = played(CASES["no zone"][2]).stock.downtime
    assert lost.seconds.least == math.inf


def test_a_pod_that_lands_on_a_node_that_is_still_to_be_drained_is_moved_twice():
    nodes = [node("n1"), node("n2")]
    assert played(app("a", "n1"), ("n1", "n2"), nodes=nodes).stock.moved_twice.total() == 1
    surging = played([*app("a", "n1"), *app("b", "n2")], ("n1", "n2"), nodes=nodes, surge=1)
    assert surging.stock.moved_twice.total() == 0


def test_every_form_keeps_names_as_text_and_the_table_fits_80_columns(capsys):
    name, tags = "<script>\x1b[2J\n", set()
    objects = [
        *app(name, "n1"),
        budget(name, minAvailable=1),
        *app("b", "n1", pod=EMPTY_DIR),
        *app("c", "n1"),
    ]
    found = played(objects, ("n1", "n2"))
    write(found, "table")
    table = capsys.readouterr().out
    assert "\x1b" not in table and max(map(len, table.splitlines())) <= 80
    write(found, "json")
    assert json.loads(capsys.readouterr().out).keys() >= {
        "finishes",
        "seconds",
        "blockers",
        "downtime",
    }

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

    write(found, "html")
    Page().feed(capsys.readouterr().out)
    assert "table" in tags and "script" not in tags


def test_kubectl_never_sees_the_pods_of_a_silent_node_go_nor_one_that_is_stuck():
    silent = node("n1")
    silent["status"]["conditions"] = [condition("Ready", "Unknown")]
    assert causes(played(app("a", "n1"), nodes=[silent, node("n2")]).stock) == ["NodeUnreachable"]
    *owners, pod = app("a", "n1")
    pod["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    assert causes(played([*owners, pod]).stock) == ["StuckPod"]


def test_karpenter_heeds_do_not_disrupt_on_a_daemon_sets_pod():
    stays = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    objects = app("a", "n1", kind=resources.DAEMON_SETS, pod=stays)
    assert causes(played(objects, by="karpenter").stock) == ["DoNotDisrupt"]
