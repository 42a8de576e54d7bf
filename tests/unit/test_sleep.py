"""Which new pods get a preStop sleep, and how a sleep counts towards a drain."""

import pytest

from podsteward.core import traffic
from podsteward.core.review import Request
from podsteward.features.drain import keys
from podsteward.features.drain.rules.admission.other_webhooks import (
    WebhookConfiguration,
    is_contested,
)
from podsteward.features.drain.rules.pod.sleep import seconds_before_deletion, sleeps_enough
from podsteward.features.drain.rules.pod.tuning import timing
from podsteward.features.drain.settings import DrainSettings
from tests.support.objects import admit, owner, pod, view


def sleeping(seconds, name="a"):
    return {"name": name, "lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}


def new(*containers, annotations=None, **spec):
    metadata = {"labels": {keys.OPT_IN: "true"}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": [*containers], **spec}}


def way(after):
    spec = after["spec"]
    hooks = (each.get("lifecycle", {}).get("preStop", {}) for each in spec["containers"])
    seconds = [hook.get("sleep", {}).get("seconds", 0) for hook in hooks]
    return seconds, spec.get("terminationGracePeriodSeconds", 30), "readinessGates" in spec


BARE, OTHER = {"name": "a"}, {"name": "b"}
APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
OWN_GRACE = {"exec": {"command": ["x"]}, "terminationGracePeriodSeconds": 3}


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (new(BARE, OTHER), ([5, 5], 35, False)),
        (new(BARE, terminationGracePeriodSeconds=0), ([5], 5, False)),
        (new(BARE, annotations={keys.SECONDS: "200"}), ([90], 120, False)),  # The deadline.
        (new(sleeping(10)), ([10], 30, False)),
        (new(sleeping(10), OTHER), ([10, 5], 35, False)),
        (new(sleeping(2), OTHER), ([2, 0], 30, True)),
        (new(BARE | {"lifecycle": {"preStop": {"exec": {"command": ["x"]}}}}), ([0], 30, True)),
        (new(BARE | {"livenessProbe": OWN_GRACE}), ([0], 30, True)),
        (new(BARE, annotations={APPLIED: '"terminationGracePeriodSeconds":30'}), ([0], 30, True)),
        (new(BARE, annotations={keys.SECONDS: "0"}), ([0], 30, True)),
        (new(BARE, readinessGates=[{"conditionType": traffic.GATE}]), ([0], 30, True)),
    ],
)
async def test_a_new_pods_way_out(before, expected):
    assert way((await admit(before))[0]) == expected


async def test_a_container_that_comes_later_and_a_copy_add_no_more_grace():
    first, _ = await admit(new(BARE))
    first["spec"]["containers"].append(OTHER)
    assert way((await admit(first))[0]) == ([5, 5], 35, False)
    copier = [{"manager": "kubectl", "fieldsV1": {"f:spec": {"f:priority": {}}}}]
    first["metadata"] |= {"annotations": {}, "managedFields": copier}
    assert way((await admit(first))[0]) == ([5, 5], 35, False)


async def test_the_setting_a_job_and_audit_mode():
    assert way((await admit(new(BARE), drain={"preStopSleep": False}))[0]) == ([0], 30, True)
    _, audited = await admit(new(BARE), drain={"mode": "audit"})
    assert audited.warnings == ["audit: drain would add a preStop sleep of 5 s"]
    (member := new(BARE))["metadata"]["ownerReferences"] = owner("Job", api_version="batch/v1")
    assert (await admit(member))[1].patch == []


@pytest.mark.parametrize(
    ("containers", "grace", "left", "enough"),
    [
        ([sleeping(5)], 35, 0, True),
        ([sleeping(2)], 35, 3, False),
        ([sleeping(5)], 1, 4, False),
        ([sleeping(5), OTHER], 35, 5, False),
    ],
)
def test_a_sleep_is_not_waited_for_twice(containers, grace, left, enough):
    subject = pod(spec={"containers": containers, "terminationGracePeriodSeconds": grace})
    times = timing(subject, DrainSettings())
    assert (seconds_before_deletion(subject, times), sleeps_enough(subject, times)) == (
        left,
        enough,
    )


@pytest.mark.parametrize(
    ("operation", "resource", "more", "deletes", "evictions"),
    [
        ("DELETE", "pods", {}, True, False),
        ("CREATE", "pods", {}, False, False),
        ("CREATE", "pods/eviction", {}, False, True),
        ("*", "*", {}, True, False),
        ("*", "*/*", {}, True, True),
        ("*", "pods/*", {}, True, True),
        ("*", "*/*", {"name": "drain.podsteward.io"}, False, False),
        ("*", "*/*", {"namespaceSelector": {"matchLabels": {"x": "y"}}}, False, False),
        ("*", "*/*", {"objectSelector": {"matchLabels": {"app": "a"}}}, True, False),
    ],
)
def test_which_webhooks_could_refuse(operation, resource, more, deletes, evictions):
    rules = [{"operations": [operation], "apiGroups": [""], "resources": [resource]}]
    others = [view(WebhookConfiguration, {"webhooks": [{"name": "x", "rules": rules} | more]})]
    requests = ({"operation": "DELETE"}, {"operation": "CREATE", "subResource": "eviction"})
    found = (
        is_contested(pod(labels={"app": "a"}), view(Request, each | {"uid": "u"}), pod(), others)
        for each in requests
    )
    assert tuple(found) == (deletes, evictions)
