"""Properties of every patch, held against an independent JSON Patch library."""

import asyncio
import copy
import json

import jsonpatch
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core.patch import Append, SetKey, apply_patch, build_patch
from podsteward.core.pod import Pod
from tests.support.objects import admit, view

PROBES = "apps.kruise.io/container-probe-context"
WAY = "podsteward.io/drain-way"
OURS = ("podsteward.io/drain-mark", "podopslifecycle.kusionstack.io/to-delete", PROBES, WAY)
SLEEP = {"sleep": {"seconds": 5}}

awkward = st.text('a/~01-<é\u2028"', min_size=1, max_size=5)
unknown = st.dictionaries(
    st.sampled_from(["future", "x/y"]),
    st.recursive(st.integers() | awkward, st.lists, max_leaves=3),
)
probes = st.one_of(
    st.builds(lambda words: {"exec": {"command": words}}, st.lists(awkward, max_size=2)),
    st.builds(
        lambda port, more: {"httpGet": {"port": port}} | more,
        st.sampled_from([0, 80, "http"]),
        unknown,
    ),
)


def optional(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def union(*parts):
    return st.tuples(*parts).map(
        lambda maps: {key: value for each in maps for key, value in each.items()}
    )


hooks = st.sampled_from(
    [{"exec": {"command": ["x"]}}, *({"sleep": {"seconds": n}} for n in (2, 9))]
)
lifecycles = optional(preStop=hooks, postStart=hooks)


def containers(prefix):
    one = union(
        unknown,
        optional(livenessProbe=probes, restartPolicy=st.just("Always"), lifecycle=lifecycles),
    )
    return st.lists(one, max_size=3).map(
        lambda some: [c | {"name": f"{prefix}{n}"} for n, c in enumerate(some)]
    )


labels = {
    "podsteward.io/drain": st.just("true"),
    "podsteward.io/liveness": st.just("true"),
    OURS[1]: st.just("1"),
}
annotations = {"scheduling.k8s.io/group-name": st.just("g"), OURS[0]: awkward, PROBES: awkward}
others = st.dictionaries(awkward, awkward, max_size=2)
pods = union(
    unknown,
    st.fixed_dictionaries(
        {
            "metadata": optional(
                labels=union(others, optional(**labels)),
                annotations=union(others, optional(**annotations)),
            ),
            "spec": union(
                unknown,
                st.fixed_dictionaries({"containers": containers("c")}),
                optional(
                    initContainers=containers("i"),
                    readinessGates=st.lists(st.just({"conditionType": "other"}), max_size=1),
                    schedulingGates=st.lists(st.just({"name": "other"}), max_size=1),
                ),
            ),
        }
    ),
)


def without_what_is_ours(pod):
    pod = copy.deepcopy(pod)
    for section in ("labels", "annotations"):
        pod["metadata"][section] = {
            k: v for k, v in pod["metadata"].get(section, {}).items() if k not in OURS
        }
    for gates in ("readinessGates", "schedulingGates"):
        pod["spec"][gates] = [
            gate for gate in pod["spec"].get(gates, []) if "other" in gate.values()
        ]
    for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
        container.pop("livenessProbe", None)
        hooks = container.get("lifecycle", {}).items()
        container["lifecycle"] = {when: hook for when, hook in hooks if hook != SLEEP}
    pod["spec"].pop("terminationGracePeriodSeconds", None)
    return pod


def probed(pod):
    return {
        c["name"]
        for c in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        if "livenessProbe" in c
    }


@given(pods)
def test_a_patch_applies_keeps_what_is_not_ours_loses_no_probe_and_a_second_pass_is_empty(before):
    after, outcome = asyncio.run(admit(before))
    assert without_what_is_ours(after) == without_what_is_ours(before)
    grace = after["spec"].get("terminationGracePeriodSeconds")
    assert grace == (35 if after["metadata"].get("annotations", {}).get(WAY) == "sleep" else None)
    if moved := probed(before) - probed(after):
        assert {
            entry["name"] for entry in json.loads(after["metadata"]["annotations"][PROBES])
        } == moved
    assert asyncio.run(admit(after))[1].patch == []
    apply_patch(own := copy.deepcopy(before), outcome.patch)
    assert own == after


@given(pods)
def test_audit_and_off_never_patch(before):
    for mode in ("audit", "off"):
        config = {feature: {"mode": mode} for feature in ("gang", "liveness", "drain")}
        outcome = asyncio.run(admit(before, **config))[1]
        assert (outcome.patch, outcome.denial) == ([], None)
        assert bool(outcome.audit) == (
            mode == "audit" and bool(asyncio.run(admit(before))[1].patch)
        )


@given(others, st.lists(st.tuples(awkward, st.none() | awkward)), st.integers(0, 3))
def test_the_builder_does_what_the_edits_say(start, changes, appends):
    before = {"metadata": {"labels": start} if start else {}, "spec": {}}
    edits = [SetKey("labels", *change) for change in changes] + [
        Append("/spec/x", n, True) for n in range(appends)
    ]
    after = jsonpatch.apply_patch(before, build_patch(view(Pod, before), edits))
    expected = {key: value for key, value in (start | dict(changes)).items() if value is not None}
    assert after["metadata"].get("labels", {}) == expected
    assert after["spec"].get("x", []) == list(range(appends))
