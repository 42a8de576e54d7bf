"""What pods inherit from their namespace, in the rules and in `preview`; and the counts by namespace."""

from collections import Counter

import pytest
from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client import Counter as Metric

from podsteward.core.documents import Document
from podsteward.kube.resources import NAMESPACES
from podsteward.manager.config import Config, amend, inheritance
from podsteward.ops.preview import preview
from podsteward.runtime import metrics, tally
from podsteward.sandbox.lab import idle
from tests.support.api import DRAINED, PROBED
from tests.support.objects import NOW, pod
from tests.support.planted import READY, workload

DRAIN, SECONDS, LIMIT = (
    "podsteward.io/drain",
    "podsteward.io/drain-seconds",
    "podsteward.io/max-restarting",
)
KRUISE = "apps.kruise.io/using-enhanced-liveness"


@pytest.mark.parametrize(
    ("given", "own", "labels", "annotations"),
    [
        (DRAINED, {}, DRAINED, {SECONDS: "9"}),
        (PROBED, {}, PROBED, {LIMIT: "2"}),
        ({DRAIN: "True"}, {}, {}, {}),
        ({}, {"labels": DRAINED}, DRAINED, {SECONDS: "9"}),
        ({DRAIN: "false"}, {"labels": DRAINED}, DRAINED, {SECONDS: "9"}),
        (DRAINED, {"labels": {DRAIN: "false"}}, {DRAIN: "false"}, {}),
        (PROBED, {"annotations": {KRUISE: "false"}}, {}, {KRUISE: "false"}),
        (DRAINED, {"annotations": {SECONDS: "1"}}, DRAINED, {SECONDS: "1"}),
        ({"kusionstack.io/control": "true"}, {}, {}, {}),
    ],
)
def test_a_pods_own_word_wins(given, own, labels, annotations):
    namespace = pod("ns", labels=given, annotations={SECONDS: "9", LIMIT: "2"})
    found = inheritance().apply(pod(**own), namespace)
    assert (found.labels, found.annotations) == (labels, annotations)


async def previewed(namespace, *objects, **config):
    documents = [
        Document("test", each)
        for each in (NAMESPACES.manifest({"name": "ns"} | namespace), *objects)
    ]
    return await preview(documents, amend(Config(), config, source=""), namespace="ns")


async def test_preview_moves_the_probe_and_adds_no_gate():
    tuned = workload("a", idle(livenessProbe=READY), pod={"annotations": {SECONDS: "9"}})
    _, shown = await previewed({"labels": DRAINED | PROBED}, tuned)
    template = shown.after["spec"]["template"]
    assert "apps.kruise.io/container-probe-context" in template["metadata"]["annotations"]
    assert "readinessGates" not in template["spec"]
    assert template["metadata"]["labels"] == {"app": "a"} | PROBED
    assert shown.warnings == [] and len(shown.notes) == 2

    _, audited = await previewed({"labels": PROBED}, tuned, liveness={"mode": "audit"})
    assert (
        audited.after == audited.before and "would move the liveness probe" in audited.warnings[-1]
    )


@pytest.mark.parametrize(
    ("metadata", "warning"),
    [
        ({"labels": {DRAIN: "True"}}, 'only "true" opts in'),
        ({"labels": {"podsteward.io/drian": "true"}}, f"did you mean {DRAIN}?"),
        ({"annotations": DRAINED}, "put it in labels"),
        ({"labels": {SECONDS: "9"}}, "put it in annotations"),
        ({"annotations": {SECONDS: "9s"}}, "a whole number of seconds"),
        ({"annotations": {LIMIT: "some"}}, "a number or a percentage"),
        (
            {
                "labels": {DRAIN: "false", "podsteward.io/pause-restarts": "true"},
                "annotations": {SECONDS: "9"},
            },
            "",
        ),
    ],
)
async def test_a_near_miss_on_a_namespace(metadata, warning):
    (shown,) = await previewed(metadata)
    assert [warning in each for each in shown.warnings] == [True] * bool(warning)


def test_series_by_namespace_are_bounded_and_lose_no_object():
    names = [f"n{number}" for number in range(1000)]
    gauge = metrics.GaugeByNamespace("test_by_namespace", "")
    REGISTRY.unregister(gauge)
    with metrics.reporting({gauge: lambda: [*names, "n999"]}):
        found = {each.labels["namespace"]: each.value for each in next(gauge.collect()).samples}
    assert (len(found), found["n999"], sum(found.values())) == (201, 2, 1001)
    assert [each.value for each in next(gauge.collect()).samples] == [0]

    counter = Metric("test", "", ["namespace", "what"], registry=CollectorRegistry())
    bounded = metrics.Bounded(counter)
    for name in names:
        bounded.labels(name, "a").inc()
        bounded.labels("busy", "b").inc()
    totals = {
        s.labels["namespace"]: s.value
        for s in counter.collect()[0].samples
        if s.name == "test_total"
    }
    assert (len(totals), totals["busy"]) == (200, 1000)


def test_the_tally_is_bounded_and_loses_no_count():
    counts = Counter({(f"n{number}", "drains"): 1 + (number == 1999) for number in range(20_000)})
    found = tally.Tally(NOW).plus(counts, now=NOW).plus(counts, now=NOW)
    assert len(found.namespaces) < 10_000
    assert (found.total("drains"), found.total("drains", "n1999")) == (
        40_002,
        4,
    )
