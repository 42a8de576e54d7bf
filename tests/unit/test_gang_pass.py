"""Single admission passes, on one node with 4 GPUs and one with none."""

import pytest

from podsteward.features.gang.rules.group.api import Queue, ResourceQuota
from podsteward.features.gang.rules.group.gang import Gang
from tests.support.objects import NOW, at, condition, merged, view
from tests.support.passes import gang, outcome, rule


def running(members=1, **options):
    return gang("running", members, record={"phase": "Running"}, state="bound", **options)


def capability(gpus):
    return [view(Queue, {"metadata": {"name": "default"}, "spec": {"capability": {"gpu": gpus}}})]


LATE = {"phase": "Inqueue", "attempt": 1, "admitted": at(-301), "released": at(-301)}


@pytest.mark.parametrize(
    "holder",
    [
        gang(
            "slow", 3, record={"phase": "Inqueue", "admitted": at(-60)}, state="absent", kind="Job"
        ),
        gang(
            "late", 3, record=LATE, state="loose", kind="Job"
        ),  # This pass's rollback may be lost.
        gang("leaving", 3, record={"rolling_back": True}, state="loose", kind="Job"),
        running(minResources={"gpu": 3}),  # A driver whose workers do not exist yet.
    ],
    ids=lambda each: each.group.name,
)
def test_room_that_no_pod_occupies_yet_is_not_given_twice(holder):
    assert outcome(holder, gang("next", 2)) == "NotEnoughResources"
    assert outcome(holder, gang("next", 1)) == "Inqueue"
    assert outcome(holder, gang("next", 1), queues=capability(3)) == "QueueFull"


def test_gangs_that_could_take_each_others_nodes_go_one_at_a_time():
    assert outcome(gang("first", 1, age=1), gang("second", 1)) == "WaitingForTurn"
    assert (
        outcome(gang("first", 1, age=1), gang("second", 1), unwritable={("ns", "first")})
        == "Inqueue"
    )


@pytest.mark.parametrize(
    ("holder", "large", "small", "expected"),
    [
        (running(), gang("large", 4, age=600), gang("small", 1), "KeptForAnother"),
        (running(), gang("large", 4, age=599), gang("small", 1), "Inqueue"),
        (running(), gang("large", 4, age=600), gang("small", 1, requests={"cpu": 1}), "Inqueue"),
        (running(kind="ReplicaSet"), gang("large", 4, age=600), gang("small", 1), "Inqueue"),
        (
            running(kind="ReplicaSet", minResources={"gpu": 3}),
            gang("large", 2, age=600),
            gang("small", 1),
            "Inqueue",
        ),
        (running(), gang("large", 5, age=600), gang("small", 1), "Inqueue"),
    ],
)
def test_a_starving_gang_holds_others_back_only_where_that_helps_it(holder, large, small, expected):
    assert outcome(holder, large, small) == expected


def test_a_queue_and_a_quota_are_kept_for_a_starving_gang_too():
    assert (
        outcome(running(), gang("large", 3, age=600), gang("small", 1), queues=capability(3))
        == "KeptForAnother"
    )
    large, small = (
        gang(name, n, age=age, state="absent", kind="Job")
        for name, n, age in (("large", 3, 600), ("small", 1, 0))
    )
    assert (
        outcome(running(), large, small, hold="deny", quotas=full_quota(3, 1)) == "KeptForAnother"
    )


def full_quota(pods, used):
    quota = {
        "metadata": {"namespace": "ns"},
        "spec": {"hard": {"pods": pods}},
        "status": {"used": {"pods": used}},
    }
    return [view(ResourceQuota, quota)]


def test_a_quota_is_not_kept_where_no_ending_gang_would_free_enough():
    large = gang("large", 3, age=600, state="absent", kind="Job")
    small = gang("small", 1, state="absent", kind="Job")
    assert outcome(running(), large, small, hold="deny", quotas=full_quota(10, 9)) == "Inqueue"


@pytest.mark.parametrize(("members", "reason"), [(5, "QuotaExceeded"), (9, "NeverFits")])
@pytest.mark.parametrize(("lasted", "yields"), [(1, False), (5, True)])
def test_a_half_created_gang_gives_its_quota_back(members, reason, lasted, yields):
    whole = gang("a", members, kind="Job")
    said = {"status": {"conditions": [condition("Unschedulable", "True", -lasted, reason)]}}
    half = Gang(merged(whole.group, said), whole.pods[:4], whole.owners)
    decision = rule(half, quotas=full_quota(4, 4))["a"]
    assert (decision.wait.reason, decision.record.refusing) == (reason, yields)


def test_a_suspended_job_with_past_successes_comes_to_rest():
    paused = {
        "spec": {"suspend": True, "parallelism": 2, "completions": 6},
        "status": {"succeeded": 2},
    }
    for phase in ("Running", "Pending"):
        resting = gang("a", 2, record={"phase": phase}, state="absent", kind="Job", workload=paused)
        assert rule(resting)["a"].record.phase == "Pending"


def test_a_record_out_of_all_range_affects_only_its_group():
    broken = gang(
        "broken", 1, record={"phase": "Inqueue", "admitted": NOW.replace(9999, 12, 31, 23, 59, 59)}
    )
    assert (outcome(broken), outcome(broken, gang("fine", 1))) == ("Malformed", "Inqueue")


def test_a_bare_pod_is_not_deleted_by_a_rollback_under_way():
    decision = rule(gang("a", 2, record={"rolling_back": True, "retry_at": at(9)}, state="loose"))[
        "a"
    ]
    assert (decision.delete, decision.record.rolling_back) == ([], False)


def test_new_pods_in_a_finished_group_are_a_new_gang():
    decision = rule(gang("a", 2, record={"phase": "Completed"}, state="loose"))["a"]
    assert (decision.record.phase, decision.notice.reason) == ("Pending", "Requeued")
