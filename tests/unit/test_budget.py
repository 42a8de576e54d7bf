import pytest

from podsteward.core import traffic
from podsteward.features.liveness import keys
from podsteward.features.liveness.rules.budget import WITHDRAWAL, limit, plan_budget
from podsteward.features.liveness.rules.restart import RestartGrant, RestartRequest
from podsteward.features.liveness.settings import LivenessSettings
from tests.support.objects import NOW, at, condition, pod

REQUEST, GRANT = keys.REQUEST_PREFIX + "c", keys.GRANT_PREFIX + "c"


def failing(
    name, since=-1, *, asks="old", runs="old", grant=None, uid=None, conditions=(), **request
):
    annotations = {REQUEST: RestartRequest(uid or name, asks, at(since), 30, **request).encode()}
    if grant:
        annotations[GRANT] = RestartGrant(name, "old", *map(at, grant)).encode()
    status = {"name": "c", "containerID": runs, "state": {"running": {}}}
    return pod(
        name,
        annotations=annotations,
        status={"containerStatuses": [status], "conditions": conditions},
    )


def plan(*pods, allowed=1, obstacle=lambda _: None):
    settings = LivenessSettings(max_restarting=allowed)
    return plan_budget(
        pods, settings, replicas=10, drain_seconds=15, obstacle=obstacle, refusals={}, now=NOW
    )


def granted(result):
    return [ledger.pod.name for ledger in result.ledgers if ledger.changes.get(GRANT)]


@pytest.mark.parametrize(
    ("default", "asked", "replicas", "expected"),
    [("20%", [], 10, 2), ("20%", [], 11, 3), ("20%", [], 1, 1), (0, [], 10, 1), (1, ["50%"], 10, 5),
     (9, ["3", "2"], 10, 2), (2, ["lots"], 10, 2), (2, ["0%"], 10, 1), (2, ["101%"], 10, 2)],
)  # fmt: skip
def test_the_limit(default, asked, replicas, expected):
    pods = [pod(annotations={keys.MAX_RESTARTING: each}) for each in asked]
    assert limit(pods, LivenessSettings(max_restarting=default), replicas=replicas) == expected


def test_the_longest_waiting_go_first_for_120_seconds_beyond_their_own_needs():
    result = plan(failing("a", -1), failing("b", -9), failing("c", -5), allowed=2)
    assert (granted(result), result.deferred, result.wake_at) == (["b", "c"], 1, at(150))


@pytest.mark.parametrize(
    "holder",
    [
        failing("a", grant=[60]),
        failing("a", grant=[60], runs="new"),  # Its replacement has not passed yet.
        failing("a", grant=[60], runs="new", asks="new"),  # Or has failed in its turn.
        failing("a", runs="new", stopping_until=at(60)),  # An agent restarted it alone.
    ],
)
def test_a_slot_is_held(holder):
    assert granted(plan(holder, failing("b", -99))) == []


@pytest.mark.parametrize(
    "other",
    [
        failing("a", -99, grant=[0], runs="new"),
        failing("a", -99, grant=[0]),  # It did not use its turn, and goes to the back.
        failing("a", -99, runs="new"),  # It crashed by itself meanwhile.
        failing("a", -99, uid="copied-from-another-pod"),
    ],
)
def test_a_slot_goes_to_the_next(other):
    assert granted(plan(other, failing("b"))) == ["b"]


def test_a_container_that_fails_again_is_restarted_again_unless_others_fail_too():
    def again(name):
        return failing(name, grant=[60], runs="new", asks="new")

    assert granted(plan(again("a"))) == ["a"]
    assert granted(plan(again("a"), failing("b", -9, ordered=True))) == ["b"]
    assert granted(plan(*map(again, "abcdef"), allowed=10)) == []  # A shared outage.


def test_a_pod_with_an_obstacle_blocks_nobody():
    result = plan(
        failing("a", -9),
        failing("b"),
        obstacle=lambda each: "it is paused" if each.name == "a" else None,
    )
    assert granted(result) == ["b"] and "it is paused" in result.ledgers[0].notices[0].note


@pytest.mark.parametrize(("reason", "withdraws"), [(traffic.SERVING, True), ("KusionStack", False)])
def test_a_grant_withdraws_only_a_pod_whose_gate_is_ours(reason, withdraws):
    (ledger,) = plan(
        failing("a", conditions=[condition(traffic.GATE, "True", reason=reason)])
    ).ledgers
    assert (WITHDRAWAL in ledger.changes, ledger.grants["c"].drain_until) == (
        withdraws,
        at(15) if withdraws else None,
    )
