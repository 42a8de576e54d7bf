from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core.node import Node
from podsteward.core.quantity import BadQuantity, amount, parse_quantity, spell_amount
from podsteward.features.gang import keys
from podsteward.features.gang.rules.group.api import Admission, PodGroup
from podsteward.scheduling.pool import Eligibility, Pool
from podsteward.scheduling.requests import (
    Placement,
    Shape,
    effective_requests,
    equal_shares,
    shape_of,
    total,
)
from tests.support.objects import admit, condition, owner, pod, view


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1E", 10**18),
        ("1E3", 1000),
        ("1e-3", Fraction(1, 1000)),
        (".5", Fraction(1, 2)),
        ("5.", 5),
        ("+1k", 1000),
        ("100m", Fraction(1, 10)),
        ("1n", Fraction(1, 10**9)),
        ("1.5Gi", 3 << 29),
        (7, 7),
        (0.1, Fraction(1, 10)),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "1K", "1ki", "Gi", "1 Gi", "1e", "1_0", "\u0661", "1\n", "nan"]
)
def test_what_is_no_quantity(text):
    with pytest.raises(BadQuantity):
        parse_quantity(text)


@given(st.sampled_from(["cpu", "memory", "example.com/gpu"]), st.integers(0, 2**63 - 1))
def test_an_amount_reads_back_as_it_is_spelled(resource, number):
    assert amount(resource, spell_amount(resource, number)) == number


def test_amounts_round_up():
    assert (amount("cpu", "1u"), amount("memory", "100m")) == (1, 1)
    assert (amount("memory", "1e1002"), amount("memory", "1e-999999999999")) == (2**63 - 1, 1)


def cpu(quantity, kind="requests", **fields):
    return {"name": "c", "resources": {kind: {"cpu": quantity}}, **fields}


SIDECAR = cpu(1, restartPolicy="Always")
RESIZING = [{"name": "c", "resources": {"requests": {"cpu": 2}}, "allocatedResources": {"cpu": 3}}]
INFEASIBLE = [condition("PodResizePending", "True", reason="Infeasible")]


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        ({"initContainers": [cpu(2)], "containers": [cpu(1), cpu("500m")]}, {}, 2000),
        ({"initContainers": [SIDECAR, cpu(2)], "containers": [cpu("500m")]}, {}, 3000),
        ({"initContainers": [cpu(2), SIDECAR], "containers": [cpu("500m")]}, {}, 2000),
        (
            {
                "containers": [cpu(1)],
                "resources": {"requests": {"cpu": 4}},
                "overhead": {"cpu": "250m"},
            },
            {},
            4250,
        ),
        ({"containers": [cpu(2, "limits")]}, {}, 2000),
        ({"containers": [cpu(1)]}, {"containerStatuses": RESIZING}, 3000),
        ({"containers": [cpu(9)]}, {"containerStatuses": RESIZING}, 9000),
        ({"containers": [cpu(9)]}, {"containerStatuses": RESIZING, "conditions": INFEASIBLE}, 3000),
    ],
)
def test_effective_requests(spec, status, millicores):
    assert effective_requests(pod(spec=spec, status=status)) == {"cpu": millicores, "pods": 1}


@given(st.dictionaries(st.sampled_from("abc"), st.integers(1, 99), min_size=1), st.integers(1, 9))
def test_equal_shares_add_up(usage, members):
    assert total(equal_shares(usage, among=members)) == usage | {"pods": members}


NODES = [
    view(Node, {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}})
    for name, labels, taints in [
        ("a", {"zone": "x", "gen": "3"}, []),
        ("b", {"zone": "y", "gen": "5"}, [{"key": "soft", "effect": "PreferNoSchedule"}]),
        ("c", {}, []),
        ("t", {"zone": "x"}, [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]),
    ]
]


def affinity(*terms):
    return {
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
        }
    }


def term(key, operator, *values, kind="matchExpressions"):
    return {kind: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({}, "abc"),
        ({"nodeSelector": {"zone": "x"}}, "a"),
        ({"nodeSelector": {"zone": "x"}, "tolerations": [{"key": "gpu", "value": "yes"}]}, "at"),
        (
            {
                "tolerations": [
                    {"key": "gpu", "value": "no"},
                    {"operator": "Exists", "effect": "NoExecute"},
                ]
            },
            "abc",
        ),
        ({"tolerations": [{"operator": "Exists"}]}, "abct"),
        (affinity(term("zone", "NotIn", "x")), "bc"),
        (affinity(term("zone", "DoesNotExist"), term("gen", "Gt", "4")), "bc"),
        (
            affinity(
                term("zone", "Exists") | term("metadata.name", "NotIn", "b", kind="matchFields")
            ),
            "a",
        ),
        (affinity(term("gen", "Lt", "4"), {}), "a"),
    ],
)
def test_eligible_nodes(spec, names):
    nodes = Eligibility(NODES).of(shape_of(pod(spec=spec)).placement)
    assert "".join(node.name for n, node in enumerate(NODES) if nodes >> n & 1) == names


@given(st.lists(st.integers(-3, 70), max_size=12), st.integers(1, 80), st.integers(1, 9))
def test_a_pool_agrees_with_plain_arithmetic(room, size, count):
    pool, shape = (
        Pool(Eligibility([Node()] * len(room)), [{"x": n} for n in room]),
        Shape((("x", size),)),
    )
    assert pool.candidates(shape) == sum(1 << n for n, free in enumerate(room) if free >= size)
    assert pool.free("x") == sum(max(0, free) for free in room)
    assert pool.pack({shape: count}).placed == min(
        count, sum(max(0, free) // size for free in room)
    )


def test_a_picky_small_pod_is_not_crowded_out_by_the_packing_order():
    pool = Pool(Eligibility(NODES[:2]), [{"x": 2}, {"x": 2}])
    assert pool.pack(
        Counter([Shape((("x", 2),)), Shape((("x", 1),), placement=Placement((("zone", "x"),)))])
    ).complete


def member(scheduler="default-scheduler", owned=None, annotations=None, **metadata):
    metadata |= {"annotations": {keys.GROUP_NAME: "g"} if annotations is None else annotations}
    metadata |= {"ownerReferences": owner(owned)} if owned else {}
    return {"metadata": metadata, "spec": {"schedulerName": scheduler}}


def group(phase, *, ours=True, name="g"):
    record = {keys.ADMISSION: Admission("u", phase or "Pending").encode()} if ours else {}
    metadata = {"namespace": "ns", "name": name, "uid": "u", "annotations": record}
    return view(PodGroup, {"metadata": metadata, "status": {"phase": phase}})


async def verdict(created, *groups, hold="gate"):
    _, outcome = await admit(
        created,
        groups=groups,
        gang={"hold": hold},
        phase="validate" if hold == "strict" else "mutate",
    )
    return "deny" if outcome.denial else "gate" if outcome.patch else "allow"


@pytest.mark.parametrize(
    ("created", "groups", "gate", "deny", "strict"),
    [
        (member("other"), [group("Pending")], "allow", "allow", "allow"),
        (member(annotations={}), [], "allow", "allow", "allow"),
        (member(), [], "gate", "gate", "allow"),
        (member(annotations={keys.VOLCANO_GROUP_NAME: "g"}), [group("")], "gate", "gate", "allow"),
        (member(owned="ReplicaSet"), [group("")], "gate", "deny", "allow"),
        (member(owned="DaemonSet"), [group("Pending")], "gate", "gate", "allow"),
        (member(owned="ReplicaSet"), [group("Inqueue")], "gate", "gate", "allow"),
        (member(), [group("Inqueue", ours=False)], "allow", "allow", "allow"),
        (member(), [group("Running")], "gate", "gate", "allow"),
        (member(), [group("Completed")], "gate", "gate", "allow"),
        (member(), [group("Running", ours=False)], "allow", "allow", "allow"),
        (member(labels={"kueue.x-k8s.io/queue-name": "q"}), [], "allow", "allow", "allow"),
        (member(annotations={keys.GROUP_NAME: "../x"}), [], "deny", "deny", "allow"),
        (member("volcano"), [], "allow", "allow", "deny"),
        (member("volcano"), [group("Pending")], "allow", "allow", "deny"),
        (member("volcano", "ReplicaSet"), [group("Pending")], "deny", "deny", "deny"),
        (member("volcano", "ReplicaSet"), [group("")], "deny", "deny", "allow"),
        (
            member("volcano", "ReplicaSet"),
            [group("Unknown", ours=False)],
            "allow",
            "allow",
            "allow",
        ),
        (member("volcano", "ReplicaSet", {}), [], "allow", "allow", "allow"),
        (
            member("volcano", "ReplicaSet", {keys.GROUP_NAME: ""}),
            [group("Pending", name="podgroup-owner")],
            "deny",
            "deny",
            "deny",
        ),
    ],
)
async def test_holding(created, groups, gate, deny, strict):
    assert [await verdict(created, *groups, hold=hold) for hold in ("gate", "deny", "strict")] == [
        gate,
        deny,
        strict,
    ]


@pytest.mark.parametrize("hold", ["gate", "strict"])
async def test_job_budget_annotations(hold):
    async def passes(**annotations):
        return await verdict(member("volcano", annotations=annotations), hold=hold) == "allow"

    values = ["1", "150", "99%", "%5", "0", "-1", "100%", "1.5", "", "4294967296"]
    assert [value for value in values if await passes(**{keys.MIN_AVAILABLE: value})] == values[:4]
    assert not await passes(**{keys.MIN_AVAILABLE: "1", keys.MAX_UNAVAILABLE: "1"})
