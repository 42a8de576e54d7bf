"""Shares, the order of the line, preemption and estimates, in single passes and in many."""

from collections import Counter
from dataclasses import replace
from random import Random

import msgspec
import pytest

from podsteward.cli.gang_queues import bar
from podsteward.features.gang.rules.group.api import Queue
from podsteward.features.gang.rules.group.owner import Owner
from podsteward.features.gang.rules.queue.estimates import Allotment, places
from podsteward.features.gang.rules.queue.shares import divide
from podsteward.features.gang.rules.queue.tree import Terms
from tests.support.objects import NOW, at, merged, owner, view
from tests.support.passes import gang, one_pass, outcome, rule

PREEMPTING = {"gpus": 8, "settings": {"preemption": True}, "priorities": {"high": 9, "mid": 5}}


def queues(**specs):
    return [view(Queue, {"metadata": {"name": n}, "spec": spec}) for n, spec in specs.items()]


def deserving(gpus, **spec):
    return {"deserved": {"gpu": gpus}} | spec


HALVES = queues(a=deserving(4), b=deserving(4))


def running(name, members, queue, *, since=100, kind="Job", **options):
    record = {"phase": "Running", "attempt": 1, "admitted": at(-since)}
    return gang(name, members, queue=queue, record=record, state="bound", kind=kind, **options)


def waiting(name, members, queue, **options):
    return gang(name, members, queue=queue, kind="Job", **options)


@pytest.mark.parametrize(
    ("terms", "wanted", "shares"),
    [
        ([Terms(), Terms()], [12, 12], [6, 6]),
        ([Terms(weight=2), Terms()], [12, 12], [8, 4]),
        ([Terms(), Terms()], [12, 0], [12, 0]),
        ([Terms(), Terms()], [12, 2], [10, 6]),
        ([Terms(deserved={"gpu": 9}), Terms()], [0, 12], [9, 3]),
        ([Terms(capability={"gpu": 2}), Terms()], [12, 12], [2, 10]),
        ([Terms(guarantee={"gpu": 9}), Terms()], [12, 12], [9, 3]),
        ([Terms(deserved={"gpu": 20}), Terms()], [12, 12], [20, 0]),
    ],
)
def test_twelve_gpus_are_shared_by_what_is_deserved_and_then_by_weight(terms, wanted, shares):
    asked = {name: Counter(gpu=number) for name, number in zip("ab", wanted, strict=True)}
    found = divide(dict(zip("ab", terms, strict=True)), {"gpu": 12}, asked)
    assert [found[name]["gpu"] for name in "ab"] == shares


def admitted(*gangs, **facts):
    return [n for n, each in rule(*gangs, **facts).items() if each.record.phase == "Inqueue"]


def test_the_queue_furthest_below_its_share_goes_next_however_young_its_gang():
    line = (waiting("old", 2, "a", age=99), waiting("young", 2, "b"))
    held = (running("a", 3, "a"), running("b", 2, "b"))
    assert admitted(*held, *line, gpus=8, queues=HALVES) == ["young"]
    assert admitted(*held, *line, gpus=8, queues=queues(a=deserving(7), b=deserving(1))) == ["old"]


def test_a_queue_is_judged_by_its_dominant_resource():
    held = (running("a", 1, "a", requests={"gpu": 1, "cpu": 7}), running("b", 1, "b"))
    line = (waiting("old", 2, "a", age=99), waiting("young", 2, "b"))
    assert admitted(*held, *line, gpus=8, queues=queues(a={}, b={})) == ["young"]


def test_idle_room_is_borrowed_unless_it_is_guaranteed():
    assert outcome(waiting("all", 8, "a"), gpus=8, queues=HALVES) == "Inqueue"
    guarded = queues(a={}, b={"guarantee": {"resource": {"gpu": 2}}})
    kept = rule(running("a", 3, "a"), waiting("more", 4, "a"), gpus=8, queues=guarded)["more"]
    assert kept.wait.message == "fits, but the room is guaranteed: 2 gpu to Queue b"
    (never,) = rule(waiting("most", 7, "a"), gpus=8, queues=guarded).values()
    assert (never.wait.reason, never.wait.needs_a_person) == ("NeverFits", True)
    assert "needs 7 gpu, 6 not guaranteed to other queues" in never.wait.message
    assert (
        outcome(running("b", 1, "b"), waiting("rest", 6, "a"), gpus=8, queues=guarded) == "Inqueue"
    )
    assert outcome(waiting("own", 8, "b"), gpus=8, queues=guarded) == "Inqueue"


def victims(*gangs, queues=HALVES, **facts):
    """Of the last gang."""
    decisions = rule(*gangs, queues=queues, **PREEMPTING | facts)
    return sorted(decisions[gangs[-1].group.name].record.victims)


def borrowed(*sizes, **options):
    """Gangs of queue a, the oldest first."""
    return [running(f"a{n}", size, "a", since=99 - n, **options) for n, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("sizes", "claim", "expected"),
    [
        ((4, 4), 4, ["a1"]),
        ((2, 2, 2, 2), 4, ["a2", "a3"]),
        ((4, 2, 1, 1), 2, ["a2", "a3"]),  # They have run for less.
        ((4, 2, 1, 1), 1, ["a3"]),
        ((4, 4), 5, []),  # It would be above its own share.
        ((4,), 5, []),
        ((8,), 1, ["a0"]),
    ],
)
def test_the_victims_are_those_that_lose_the_least_work(sizes, claim, expected):
    assert victims(*borrowed(*sizes), waiting("claim", claim, "b")) == expected


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {}},
        {"queues": queues(a=deserving(4, reclaimable=False), b=deserving(4))},
        {"queues": queues(a=deserving(4, guarantee={"resource": {"gpu": 5}}), b=deserving(4))},
        {"queues": queues(a=deserving(8), b=deserving(4))},
        {"queues": queues(a=deserving(4), b=deserving(4, capability={"gpu": 3}))},
    ],
    ids=["off", "not reclaimable", "guaranteed", "not borrowed", "over capability"],
)
def test_no_room_is_taken_without_a_right_to_it(change):
    assert victims(*borrowed(4, 4), waiting("claim", 4, "b"), **change) == []


def test_nobody_gives_way_in_vain_or_who_could_not_come_back():
    elsewhere = {"spec": {"nodeSelector": {"no": "such"}}}
    assert victims(*borrowed(4, 4), waiting("claim", 4, "b", pods=elsewhere)) == []
    for kind in (None, "DaemonSet"):
        assert victims(*borrowed(4, 4, kind=kind), waiting("claim", 4, "b")) == []


def test_priority_displaces_only_a_lower_one_and_only_in_its_own_queue():
    mid, low = running("mid", 2, "a", priorityClassName="mid", since=1), running("low", 2, "a")
    held = (mid, low, running("other", 4, "b", since=0))
    assert victims(*held, waiting("claim", 2, "a", priorityClassName="high")) == ["low"]
    assert victims(*held, waiting("claim", 4, "a", priorityClassName="high")) == ["low", "mid"]
    assert victims(*held, waiting("claim", 4, "a", priorityClassName="mid")) == []
    assert victims(*held, waiting("claim", 6, "a", priorityClassName="high")) == []


def test_a_claimant_is_judged_by_its_minimum_as_the_rest_come_one_by_one():
    assert victims(*borrowed(4, 4), waiting("claim", 8, "b", minMember=2)) == ["a1"]


def test_a_queue_has_not_borrowed_what_its_pods_still_wait_for():
    held = running("a0", 4, "a")
    extra = gang("extra", 4, state="loose").pods
    elastic, other = replace(held, pods=[*held.pods, *extra]), running("c", 4, "c")
    terms = queues(a=deserving(4), b=deserving(4), c=deserving(4))
    assert victims(elastic, other, waiting("claim", 4, "b"), queues=terms) == []


def test_a_group_whose_pods_never_came_preempts_only_once():
    def podless(**record):
        room = {"gpu": 4}
        return gang("claim", 1, state="absent", queue="b", age=99, record=record, minResources=room)

    assert victims(*borrowed(4, 4), podless()) == ["a1"]
    assert victims(*borrowed(4, 4), podless(attempt=1)) == []


def rolling(made, *, superseded):
    parent = {"metadata": {"ownerReferences": owner("Deployment", "web")}}
    (each,) = made.owners
    return replace(
        made, owners=[Owner(each.kind, merged(each.workload, parent), None, True, superseded)]
    )


def test_both_replica_sets_of_a_stuck_rollout_give_way_together():
    old = rolling(running("old", 8, "a", kind="ReplicaSet"), superseded=True)
    record = {"phase": "Running", "attempt": 1}
    new = gang("new", 1, queue="a", kind="ReplicaSet", state="loose", record=record, minMember=8)
    claim = waiting("claim", 4, "b")
    assert victims(old, rolling(new, superseded=False), claim) == ["new", "old"]
    assert victims(old, claim) == []  # The other ReplicaSet is no gang.


@pytest.mark.parametrize(
    ("queue", "expected"), [("a", "Running"), ("small", "NeverFits"), ("absent", "QueueNotFound")]
)
def test_a_rollout_is_no_way_into_a_queue(queue, expected):
    new = rolling(gang("new", 1, queue=queue, kind="ReplicaSet", minMember=4), superseded=False)
    assert outcome(new, queues=queues(a={}, small={"capability": {"gpu": 3}})) == expected


@pytest.mark.parametrize(("succeeded", "expected"), [(2, "NotEnoughResources"), (39, "Inqueue")])
def test_a_victim_with_successes_needs_room_for_the_work_that_it_has_left(succeeded, expected):
    job = {"spec": {"completions": 40}, "status": {"succeeded": succeeded}}
    left = min(4, 40 - succeeded)
    again = waiting("again", left, "a", minMember=4, workload=job, record={"attempt": 1})
    assert outcome(running("b", 6, "b"), again, gpus=8, queues=HALVES) == expected


def test_successes_that_fill_no_place_are_not_told_as_members_that_exist():
    job = {"spec": {"parallelism": 4, "completions": 40}, "status": {"succeeded": 2}}
    again = waiting("again", 2, "a", minMember=4, workload=job, record={"attempt": 1})
    assert rule(again, queues=HALVES)["again"].wait.message == "needs 4 members, 2 exist"


def test_a_preemption_lengthens_no_back_off():
    late = {"phase": "Inqueue", "attempt": 7, "preemptions": 6, "admitted": at(-301)}
    (decision,) = rule(gang("a", 2, kind="Job", state="loose", record=late)).values()
    assert decision.record.retry_at == at(60) and decision.record.preemptions == 6


def claimant(**record):
    return waiting("claim", 4, "b", record={"claimed": NOW, "victims": {"a1": 1}} | record)


def test_a_victim_is_touched_only_for_a_stored_claim_and_each_side_hears_of_the_other():
    first = rule(*borrowed(4, 4), waiting("claim", 4, "b"), queues=HALVES, **PREEMPTING)
    assert first["a1"].record.phase == "Running" and "job/a1" in first["claim"].notice.note
    second = rule(*borrowed(4, 4), claimant(), queues=HALVES, **PREEMPTING)
    assert second["a1"].record.rolling_back and "job/claim" in second["a1"].notice.note
    assert second["a0"].record.phase == "Running"


def test_a_claim_names_one_run_of_its_victim_and_runs_out():
    for stale in (claimant(victims={"a1": 0}), claimant(claimed=at(-301))):
        found = rule(*borrowed(4, 4), stale, queues=HALVES, **PREEMPTING)
        assert found["a1"].record.phase == "Running" and not found["claim"].record.victims


def test_freed_room_is_kept_for_the_claimant_by_its_stored_claim_alone():
    half_gone = gang(
        "a1", 2, queue="a", kind="Job", state="bound", record={"attempt": 1, "rolling_back": True}
    )
    gangs = (running("a0", 4, "a"), half_gone, claimant(), waiting("small", 1, "b", age=99))
    assert outcome(*gangs, queues=HALVES, **PREEMPTING) == "KeptForAnother"


def settle(gangs, terms):
    """Make passes until nothing changes, as pods come and go at once. Count who gave way."""
    gave_way = Counter()
    for step in range(200):
        found = one_pass(*gangs.values(), queues=terms, now=at(step * 7), **PREEMPTING).decisions
        changed = False
        for each in found:
            old, record, name = each.gang, each.record, each.gang.group.name
            gave_way[name] += record.rolling_back and not old.record.rolling_back
            bound = bool(each.release or old.on_nodes) and not each.suspend
            fields = msgspec.structs.asdict(record)
            del fields["uid"]
            spec = old.group.spec
            gangs[name] = gang(
                name,
                spec.min_member,
                queue=spec.queue,
                priorityClassName=spec.priority_class_name,
                kind="Job",
                record=fields,
                state="bound" if bound else "gated",
            )
            changed |= record != old.record or bound != bool(old.on_nodes)
        assert sum(len(each.on_nodes) for each in gangs.values()) <= 8
        if not changed:
            return +gave_way
    raise AssertionError(f"it never settles: {gave_way}")


@pytest.mark.parametrize("seed", range(40))
def test_there_is_no_ping_pong_and_nobody_gives_way_for_nothing(seed):
    chance, gangs = Random(seed), {}
    kinds = (deserving(2), deserving(3), {}, {"weight": 3})
    terms = queues(**{name: chance.choice(kinds) for name in "abc"})
    for number in range(8):
        rank = chance.choice(["", "", "mid", "high"])
        size, queue = chance.randint(1, 5), chance.choice("abc")
        gangs[f"g{number}"] = waiting(f"g{number}", size, queue, priorityClassName=rank)
        before = {name for name, each in gangs.items() if each.on_nodes}
        gave_way = settle(gangs, terms)
        after = {name for name, each in gangs.items() if each.on_nodes}
        assert max(gave_way.values(), default=0) <= 1
        assert not gave_way or after - before


def deadline(seconds, started=0):
    status = {"startTime": at(started)}
    return {"spec": {"activeDeadlineSeconds": seconds}, "status": status}


def line(*gangs):
    found = places(one_pass(*gangs))
    return [(each.decision.gang.group.name, each.number, each.starts_by) for each in found]


def test_a_start_is_estimated_from_the_deadlines_of_all_that_is_ahead():
    assert line(
        running("soon", 2, "default", workload=deadline(100, -40)),
        running("later", 2, "default", workload=deadline(500)),
        waiting("first", 4, "default", age=3, workload=deadline(900)),
        waiting("second", 4, "default", age=2),
        waiting("third", 4, "default", age=1),
        waiting("huge", 5, "default", age=9),
    ) == [("first", 1, at(530)), ("second", 2, at(1460)), ("third", 3, None), ("huge", None, None)]


def test_there_is_no_estimate_behind_a_gang_with_no_deadline():
    assert line(running("endless", 4, "default"), waiting("a", 1, "default")) == [("a", 1, None)]


@pytest.mark.parametrize(
    ("share", "use", "drawn"),
    [
        (4, 8, "##########++++++++++"),
        (4, 2, "#####-----.........."),
        (0, 0, "...................."),
        (16, 8, "##########----------"),
    ],
)
def test_a_bar_shows_use_borrowing_and_the_unused_share(share, use, drawn):
    assert bar(Allotment("q", "gpu", share, use, 8)) == f"[{drawn}]"


def test_of_two_gangs_that_have_just_started_the_younger_gives_way():
    both = (running("older", 4, "a", since=0.6), running("younger", 4, "a", since=0.3))
    assert victims(*both, waiting("claim", 4, "b")) == ["younger"]
