"""One pod, one object or one feature that goes wrong costs only itself."""

import asyncio
import json
import sys

import pytest
from prometheus_client import REGISTRY

from podsteward.core.errors import Problem
from podsteward.core.objects import Metadata
from podsteward.core.review import decode_review
from podsteward.features.drain.webhook.stage import DrainStage
from podsteward.features.gang.stage import GangStage
from podsteward.features.liveness.stage import LivenessStage
from podsteward.features.mesh.stage import MeshStage
from podsteward.kube.errors import Conflict, NotFound
from podsteward.manager.near_misses import near_misses
from podsteward.runtime import stuck
from podsteward.runtime.process import running, supervised
from podsteward.runtime.queue import WorkQueue
from podsteward.runtime.store import Store
from tests.support.objects import admit, pod, review

C = "consul.hashicorp.com/"
MESH = {"consulAddress": "consul", "transparentProxy": False}
ALL = {"podsteward.io/drain": "true", "podsteward.io/liveness": "true"}
PROBED = {"livenessProbe": {"tcpSocket": {"port": 1}}}


def meshed(containers=1, container=PROBED, **annotations):
    notes = {C + key.replace("_", "-"): value for key, value in annotations.items()}
    return {
        "metadata": {"labels": ALL, "annotations": {C + "connect-inject": "true"} | notes},
        "spec": {"containers": [{"name": f"c{n}", **container} for n in range(containers)]},
    }


def upstreams(count):
    return ",".join(f"u{n}:{1000 + n}" for n in range(count))


async def crash(*_):
    raise KeyError("a bug")


@pytest.mark.parametrize("stage", [GangStage, LivenessStage, DrainStage])
async def test_a_crash_in_another_feature_does_not_refuse_a_mesh_pod(monkeypatch, stage):
    monkeypatch.setattr(stage, "mutate", crash)
    after, outcome = await admit(meshed(), mesh=MESH)
    assert outcome.denial is None and after["spec"]["initContainers"]
    assert ("readinessGates" in after["spec"]) == (stage is not DrainStage)
    assert [each.split()[:2] for each in outcome.warnings] == [[stage.name, "failed"]]


async def test_a_crash_in_mesh_fails_only_the_pods_that_need_a_proxy(monkeypatch):
    monkeypatch.setattr(MeshStage, "mutate", crash)
    with pytest.raises(KeyError):
        await admit(meshed(), mesh=MESH)
    for created, mode in ((meshed(connect_inject="false"), "enforce"), (meshed(), "audit")):
        after, _ = await admit(created, mesh=MESH | {"mode": mode})
        assert after["metadata"]["annotations"]["podsteward.io/drain-way"] == "sleep"


async def test_a_patch_has_a_limit_well_above_what_users_bring():
    _, usual = await admit(meshed(20, connect_service_upstreams=upstreams(200)), mesh=MESH)
    assert usual.denial is None and len(usual.patch) > 8000
    _, huge = await admit(meshed(3000, {}, connect_service_upstreams=upstreams(200)), mesh=MESH)
    assert huge.denial.reason == "PatchTooLarge" and "10,000" in huge.denial.message


async def calls_to_admit(created):
    """Python's own count of calls, which no load on the machine can change."""
    count = 0

    def profile(frame, event, _):
        nonlocal count
        count += event == "call" and "podsteward" in frame.f_code.co_filename

    sys.setprofile(profile)
    try:
        await admit(created, mesh=MESH)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "grown",
    [
        lambda n: meshed(n),
        lambda n: meshed(n, connect_inject_mount_volume=",".join(f"c{i}" for i in range(n))),
        lambda n: meshed(n * 10, {}, connect_service_upstreams=upstreams(n)),
        lambda n: meshed(n, {"livenessProbe": {"unknown": 1}}, **{f"x{i}": "" for i in range(n)}),
    ],
    ids=["containers", "mounts", "upstreams", "warnings"],
)
async def test_no_stage_grows_faster_than_its_input(grown):
    assert await calls_to_admit(grown(200)) <= 4.4 * await calls_to_admit(grown(50))


@pytest.mark.parametrize(
    "linkerd",
    [
        {"metadata": {"labels": ALL, "annotations": {"linkerd.io/inject": "enabled"}}},
        {"spec": {"containers": [{"name": "linkerd-proxy"}, {"name": "app", **PROBED}]}},
        {"spec": {"initContainers": [{"name": "linkerd-proxy"}], "containers": [PROBED]}},
    ],
)
async def test_the_probes_of_a_linkerd_pod_stay_with_the_kubelet(linkerd):
    after, outcome = await admit(meshed() | linkerd)
    assert "livenessProbe" in after["spec"]["containers"][-1] and "Linkerd" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("key", "is_miss"),
    [
        ("platform.io/drain", False),
        ("password.io/drain", False),
        ("prometheus.io/liveness", False),
        ("posdteward.io/drain", True),
        ("pidsteward.io/liveness", True),
        ("podstward.io/drain", True),
    ],
)
def test_another_products_key_is_no_near_miss(key, is_miss):
    assert bool(list(near_misses(Metadata(labels={key: "true"}), None))) == is_miss


def test_an_object_that_trips_an_index_or_a_replay_is_left_out_alone():
    def length(each):
        return str(1 // len(each.name.removeprefix("bad")))

    store, seen = Store(), []
    for name in ("bad", "a"):
        store.put(("ns", name), pod(name))
    index = store.index(length)
    store.subscribe(lambda old, new: seen.append(length(new or old)))
    store.swap({("ns", "bad"): pod("bad"), ("ns", "b"): pod("b")})
    assert [each.name for each in index["1"]] == ["b"] and seen == ["1"] * 3


async def test_running_keeps_the_cause_of_every_failure():
    async def fail(text):
        raise Problem(text)

    with pytest.raises(Problem, match="first") as raised:
        async with running(lambda: fail("first"), lambda: fail("second")):
            await asyncio.Future()
    assert "second" in raised.value.__notes__[0]


@pytest.mark.looptime
@pytest.mark.parametrize("error", [NotFound("no such namespace"), Conflict("always")])
async def test_a_lone_key_that_stays_stuck_is_shown_until_it_succeeds(error, caplog):
    def shown():
        return REGISTRY.get_sample_value("podsteward_stuck_keys", {"controller": "lone"})

    async def reconcile(_):
        if failing:
            raise error

    queue, failing = WorkQueue("lone", reconcile), True
    async with running(queue.run):
        queue.add(("ns", "name"))
        await asyncio.sleep(15)
        assert (shown(), caplog.text) == (0, "")
        await asyncio.sleep(200)
        assert shown() == 1 and f"lone ns/name: {error}" in stuck.summary()
        assert caplog.text.count("a key is stuck") == 1
        failing = False
        await asyncio.sleep(20)
        assert shown() == 0 and "lone" not in stuck.summary()


@pytest.mark.looptime
async def test_a_controller_that_cannot_start_ends_no_other():
    async def sound():
        await asyncio.Future()

    async with running(lambda: supervised("broken", crash), sound):
        await asyncio.sleep(100)
        assert "broken-start: 'a bug'" in stuck.summary()


def test_a_large_review_with_a_null_is_refused_and_a_small_one_is_read():
    def body(values):
        return json.dumps(review({"metadata": {"labels": None}, "more": [[]] * values})).encode()

    assert decode_review(body(1000)).request.new_pod.labels == {}
    with pytest.raises(ValueError, match="null"):
        decode_review(body(100_000))


def copied(pod, manager="kubectl", keep=()):
    sent = {"manager": manager, "operation": "Update", "fieldsV1": {"f:spec": {"f:priority": {}}}}
    metadata = {section: pod["metadata"][section] for section in keep}
    return {"metadata": metadata | {"managedFields": [sent]}, "spec": dict(pod["spec"])}


async def test_a_debugging_copy_is_admitted_where_mesh_injects_by_default():
    mesh = {"consulAddress": "consul", "transparentProxy": False, "defaultInject": True}
    original, _ = await admit({"metadata": {}, "spec": {"containers": [{"name": "a"}]}}, mesh=mesh)
    labelled, outcome = await admit(copied(original, keep=["labels"]), mesh=mesh)
    assert outcome.denial is None and labelled["spec"] == original["spec"]

    del (bare := copied(original))["spec"]["initContainers"]
    admitted, outcome = await admit(bare, mesh=mesh)
    assert outcome.denial is None and admitted["spec"] == bare["spec"]


@pytest.mark.parametrize(
    ("manager", "debugs"),
    [("kubectl1.34.3", True), ("kubectl-1.34", True), ("kubectl.1.34", True), ("k", True),
     ("oc.exe", True), ("kubectl-create", False), ("velero", False)],
)  # fmt: skip
async def test_a_debugging_copy_loses_its_probes_whatever_kubectls_version(manager, debugs):
    kruise = {"annotations": {"apps.kruise.io/using-enhanced-liveness": "true"}}
    probed = {"containers": [{"name": "a", "livenessProbe": {"tcpSocket": {"port": 1}}}]}
    original, _ = await admit({"metadata": kruise, "spec": probed})
    copy, _ = await admit(copied(original, manager, keep=["annotations"]))
    assert ("apps.kruise.io/container-probe-context" in copy["metadata"]["annotations"]) != debugs
