"""Groups with no pods, tasks, lost members and odd endings, in single passes."""

from dataclasses import replace

import pytest

from podsteward.features.gang import keys
from podsteward.scheduling.requests import effective_requests
from tests.support.objects import admit, at, condition, merged, pod
from tests.support.passes import gang, outcome, rule

UNPULLABLE = {
    "status": {
        "phase": "Pending",
        "containerStatuses": [{"name": "c", "state": {"waiting": {"reason": "ErrImagePull"}}}],
    }
}


@pytest.mark.parametrize(
    ("age", "needs", "expected"),
    [
        (0, {"gpu": 4}, "NotEnoughTasks"),  # Its pods may be about to come.
        (3, {"gpu": 4}, "Inqueue"),
        (3, {"gpu": 4, "cpu": 16}, "Inqueue"),  # No node has half of that.
        (3, {"gpu": 5}, "NeverFits"),
        (3, {"a.io/claimed": 1}, "NotEnoughResources"),
    ],
)
def test_a_group_with_no_pods_is_judged_on_its_totals(age, needs, expected):
    assert outcome(gang("g", 2, state="absent", age=age, minResources=needs)) == expected


def test_a_template_that_admission_has_not_seen_is_not_said_never_to_fit():
    assert outcome(gang("g", 5, state="absent", kind="Job"), hold="deny") == "NotEnoughResources"


def with_tasks(*tasks, **needed):
    whole = gang("g", len(tasks), minMember=2, minTaskMember=needed)
    named = ({"metadata": {"annotations": {keys.TASK: task}}} for task in tasks)
    return replace(whole, pods=list(map(merged, whole.pods, named)))


def test_every_task_needs_its_members_and_they_go_first():
    (short,) = rule(with_tasks("worker", "worker", "worker", chief=1)).values()
    assert '1 more of task "chief"' in short.wait.message
    whole = with_tasks("worker", "worker", "chief", chief=1)
    assert [each.annotations[keys.TASK] for each in whole.core] == ["worker", "chief"]
    assert outcome(whole) == "Inqueue"
    assert outcome(with_tasks("worker", "chief", chief=1, worker=2)) == "NotEnoughTasks"


def short(seconds, kind="Job"):
    record = {"phase": "Running", "attempt": 1, "short_since": at(-seconds)}
    return gang("short", 4, record=record, state="bound", kind=kind, pods=UNPULLABLE)


@pytest.mark.parametrize(
    ("holder", "waiters", "recovery", "gives_up"),
    [
        (short(60), [gang("next", 1)], 60, True),
        (short(59), [gang("next", 1)], 60, False),
        (short(60), [gang("next", 1)], 0, False),
        (short(60), [], 60, False),
        (short(60), [gang("next", 5)], 60, False),  # It would not help.
        (short(60), [gang("next", 1, requests={"cpu": 9})], 60, False),
        (short(60, "ReplicaSet"), [gang("next", 1)], 60, False),
    ],
)
def test_a_short_job_gives_up_its_room_only_when_due_and_of_use(
    holder, waiters, recovery, gives_up
):
    decision = rule(holder, *waiters, settings={"recovery_seconds": recovery})["short"]
    assert decision.record.rolling_back == gives_up
    assert gives_up or "ImagePullBackOff" in decision.wait.message


def test_a_gang_that_has_recovered_starts_its_time_anew():
    record = {"phase": "Running", "short_since": at(-999)}
    whole = gang("g", 4, record=record, state="bound", kind="Job")
    decision = rule(whole, gang("next", 1), settings={"recovery_seconds": 60})["g"]
    assert (decision.record.short_since, decision.wait) == (None, None)


def test_a_group_that_ended_as_it_waited_holds_the_pods_of_a_rerun():
    failed = {"status": {"conditions": [condition("Failed", "True", 0)]}}
    (ended,) = rule(gang("g", 2, state="absent", kind="Job", workload=failed)).values()
    assert (ended.record.phase, ended.record.never_started) == ("Completed", True)
    (again,) = rule(gang("g", 2, record={"phase": "Completed", "never_started": True})).values()
    assert again.record.phase == "Pending" and not again.release


@pytest.mark.parametrize(
    ("status", "millicores"),
    [
        ({}, 1000),
        ({"resources": {"requests": {"cpu": 3}}}, 3000),  # It is still shrinking.
        ({"resources": {"requests": {"cpu": "500m"}}}, 1000),
        (
            {
                "resources": {"requests": {"cpu": "500m"}},
                "conditions": [condition("PodResizePending", "True", reason="Infeasible")],
            },
            500,
        ),
    ],
)
def test_a_pod_that_is_resized_as_a_whole_counts_as_the_scheduler_counts_it(status, millicores):
    spec = {"resources": {"requests": {"cpu": 1}}, "containers": [{"name": "c"}]}
    assert effective_requests(pod(spec=spec, status=status))["cpu"] == millicores


@pytest.mark.parametrize(
    ("standing_in", "scheduler"), [(True, "default-scheduler"), (False, "volcano")]
)
async def test_a_pod_that_names_volcano_is_sent_on_and_held_only_when_we_stand_in(
    standing_in, scheduler
):
    metadata = {"name": "p", "annotations": {keys.GROUP_NAME: "g"}}
    created = {"metadata": metadata, "spec": {"schedulerName": "volcano", "containers": []}}
    after, _ = await admit(created, gang={"standInForVolcano": standing_in})
    assert after["spec"]["schedulerName"] == scheduler
    assert ("schedulingGates" in after["spec"]) == standing_in
