"""Which refusal each caller gets, and how the annotations that tune a drain are read."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.core.review import Request
from podsteward.features.drain import keys
from podsteward.features.drain.rules.admission.removal import Circumstances, admit_removal, refusal
from podsteward.features.drain.rules.plan.drain import Facts, plan_drain
from podsteward.features.drain.rules.plan.steps import Annotate, Delete
from podsteward.features.drain.rules.pod.mark import marking
from podsteward.features.drain.rules.pod.records import Mark, mark_of
from podsteward.features.drain.rules.pod.retries import expecting, retry_after
from podsteward.features.drain.rules.pod.tuning import Check, Timing, timing
from podsteward.features.drain.webhook.recently_evicted import RecentlyEvicted
from podsteward.runtime import clock
from tests.support.objects import NOW, at, merged, owner, pod, view
from tests.unit.test_drain_rules import (
    BEGINS,
    OVER,
    PASSES,
    SETTINGS,
    WAITS,
    answer,
    gated,
    kind_of,
)

SYSTEM, MANAGER = "system:serviceaccount:kube-system:", "system:kube-controller-manager"
CI = "system:serviceaccount:tools:ci"
CUSTOM = owner("CloneSet", api_version="apps.kruise.io/v1alpha1")


@pytest.mark.parametrize(
    ("user", "owners", "options", "code", "waits"),
    [
        ("alice", owner("ReplicaSet"), {}, 429, True),
        (CI, owner("ReplicaSet"), {}, 429, True),
        (SYSTEM + "admin", [], {}, 429, True),
        (SYSTEM + "replicaset-controller", owner("ReplicaSet"), {}, 404, False),
        (MANAGER, owner("ReplicaSet"), {}, 404, False),
        (MANAGER, owner("ReplicaSet"), {"preconditions": {"uid": "p"}}, 429, False),
        (MANAGER, owner("StatefulSet"), {}, 429, False),
        (SYSTEM + "statefulset-controller", owner("StatefulSet"), {}, 429, False),
        (SYSTEM + "daemon-set-controller", owner("DaemonSet"), {}, 429, False),
        (SYSTEM + "replication-controller", owner("ReplicationController"), {}, 429, False),
        (SYSTEM + "generic-garbage-collector", owner("ReplicaSet"), {}, 429, False),
        (CI, CUSTOM, {}, 429, False),
        (CI, CUSTOM, {"propagationPolicy": "Background"}, 429, True),
    ],
)
def test_only_a_replicaset_hears_404_and_no_controller_is_told_to_wait(
    user, owners, options, code, waits
):
    fields = {"uid": "u", "operation": "DELETE", "userInfo": {"username": user}, "options": options}
    subject, request = gated(ownerReferences=owners), view(Request, fields)
    mark = admit_removal(subject, request, SETTINGS, Circumstances(), now=NOW).mark
    assert refusal(subject, mark, request, SETTINGS, replacing=False, now=NOW).code == 429
    # Only now would the pod end without us.
    subject = merged(subject, marking(subject, mark) | {"spec": {"activeDeadlineSeconds": 1}})
    answer = refusal(subject, mark, request, SETTINGS, replacing=False, now=NOW)
    assert (answer.code, answer.retry_after > 0) == (code, waits)


@pytest.mark.parametrize(
    ("held", "drained", "after", "spared"),
    [
        (False, False, 9, False),
        (False, False, 12.8, True),  # Its Retry-After was rounded down once more.
        (False, False, 16, True),
        (True, False, 0.1, True),  # The API server repeats a held review.
        (True, False, 4, False),
        (True, True, 0.1, False),  # That review itself ended the pod, so this one is new.
    ],
)
async def test_a_delete_that_was_meant_for_a_pod_that_is_gone_spares_its_successor(
    monkeypatch, held, drained, after, spared
):
    old, mark = gated(), Mark("p", NOW, at(90), "delete", "alice")
    old = merged(old, marking(old, mark, expecting(old, 14, held=held, now=NOW)))
    successor = merged(gated(), {"metadata": {"uid": "next"}})
    again = view(Request, {"uid": "u", "operation": "DELETE", "userInfo": {"username": "alice"}})
    monkeypatch.setattr(clock, "now", lambda: NOW)
    (gone := RecentlyEvicted(lambda *_: drained)).observe(old, None)
    monkeypatch.setattr(clock, "now", lambda: at(after))
    gone.note_end(old)  # As each review does while the watch is behind. That prolongs nothing.
    assert gone.is_retry_for_predecessor(successor, again) == spared


async def test_a_successor_is_spared_from_each_caller_that_was_held():
    gone, successor = (
        RecentlyEvicted(lambda *_: False),
        merged(gated(), {"metadata": {"uid": "next"}}),
    )
    for name in ("alice", "bob"):
        gone.expect_retry(gated(), name, clock.now())
    for name, spared in (("alice", True), ("bob", True), ("carol", False)):
        again = view(Request, {"uid": "u", "operation": "DELETE", "userInfo": {"username": name}})
        assert gone.is_retry_for_predecessor(successor, again) == spared


def test_two_held_deletes_do_not_take_the_mark_from_each_other():
    subject, mark = gated(), Mark("p", NOW, at(90), "delete", "alice", tentative=True)
    subject = merged(subject, marking(subject, mark, expecting(subject, 27, held=True, now=NOW)))
    assert answer(subject).mark == mark


def test_a_drained_pod_is_left_to_the_caller_that_waits_for_it():
    subject = gated(marked=-20, closed=-20, unready=-20)
    subject = merged(subject, {"metadata": {"annotations": expecting(subject, 8, now=NOW)}})
    assert (kind_of(answer(subject)), kind_of(answer(subject, evicts=True))) == (OVER, WAITS)


@pytest.mark.parametrize(("state", "kind"), [({"running": {}}, BEGINS), ({}, PASSES)])
def test_an_unready_pod_is_asked_its_check_while_its_containers_run(state, kind):
    changes = {
        "metadata": {"annotations": {keys.CHECK: ":80"}},
        "status": {"containerStatuses": [{"state": state}]},
    }
    assert kind_of(answer(merged(gated(unready=-60), changes))) == kind


@given(st.integers(0, 90), st.none() | st.integers(0, 90))
def test_ten_retries_reach_the_default_deadline_and_do_not_pass_it_by_much(seconds, unready):
    elapsed = 0
    for _ in range(10):
        known = unready if unready is not None and unready <= elapsed else None
        subject = gated(marked=0, closed=0, unready=known)
        elapsed += retry_after(subject, mark_of(subject), Timing(seconds, 90, ()), now=at(elapsed))
        if elapsed >= 90:
            break
    assert elapsed == 90


@pytest.mark.parametrize(("marked", "wait", "due"), [(-20, 8, 11), (-89, 30, 4), (-92, 30, 1)])
def test_a_pod_is_kept_for_its_callers_retry_but_not_long_past_its_deadline(marked, wait, due):
    subject = gated(marked=marked, closed=marked, unready=marked)
    subject = merged(subject, {"metadata": {"annotations": expecting(subject, wait, now=NOW)}})
    assert plan_drain(subject, SETTINGS, Facts(), now=NOW).wake_at == at(due)
    assert type(plan_drain(subject, SETTINGS, Facts(), now=at(due)).step) is Delete
    assert expecting(subject, wait, now=NOW + timedelta(seconds=0.1)) == {}


@pytest.mark.parametrize("is_new", [True, False])
def test_a_label_on_a_pod_with_no_gate_drains_it_only_if_we_saw_it_arrive(is_new):
    subject = pod(labels={keys.OPT_IN: "true", keys.TO_DELETE: "true"})
    step = plan_drain(subject, SETTINGS, Facts(label_is_new=is_new), now=NOW).step
    assert type(step) is Annotate and bool(mark_of(merged(subject, step.patch))) == is_new


@pytest.mark.parametrize(
    ("text", "check"),
    [
        (":8080/may-stop", Check(8080, "/may-stop")),
        (":1", Check(1, "/")),
        (":80//h/@x", Check(80, "//h/@x")),
        ("", None),
    ],
)
def test_a_check_is_a_port_and_a_path(text, check):
    times = timing(pod(annotations={keys.CHECK: text}), SETTINGS)
    assert (times.check, times.faults) == (check, ())


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *(
            (keys.CHECK, each)
            for each in ("host:80/", "8080/x", ":0/", ":65536/", ":80@host/", ":80/a b", ":80/\n")
        ),
        (keys.UNTIL, "Quiet"),
        (keys.REPLACE_FIRST, "yes"),
    ],
)
def test_a_bad_value_is_named_and_changes_nothing(key, text):
    times = timing(pod(annotations={key: text}), SETTINGS)
    (fault,) = times.faults
    assert key in fault and "expected" in fault and times == Timing(5, 90, (fault,))
