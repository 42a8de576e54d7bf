"""The table of kinds."""

import pytest

from podsteward.core.workload import Workload
from podsteward.workloads.kinds import JOB, KINDS, STATEFUL_SET, kind_of, workload_of
from tests.support.objects import owner, pod, view


@pytest.mark.parametrize(
    ("api_version", "kind", "row"),
    [
        ("apps/v1", "StatefulSet", STATEFUL_SET),
        ("apps.kruise.io/v1beta1", "StatefulSet", None),
        ("batch/v1", "Job", JOB),
        ("batch.volcano.sh/v1alpha1", "Job", None),
    ],
)
def test_a_kind_is_known_by_its_group_too(api_version, kind, row):
    assert kind_of(pod(ownerReferences=owner(kind, api_version=api_version)).controller) is row


@pytest.mark.parametrize(
    ("kind", "fields", "size"),
    [
        (("apps", "Deployment"), {}, 1),
        (("apps", "StatefulSet"), {"spec": {"replicas": 0}}, 0),
        (("apps", "DaemonSet"), {"status": {"desiredNumberScheduled": 7}}, 7),
        (
            ("batch", "Job"),
            {"spec": {"parallelism": 4, "completions": 5}, "status": {"succeeded": 3}},
            2,
        ),
        (("batch", "Job"), {"spec": {"parallelism": 4}, "status": {"succeeded": 1}}, 0),
    ],
)
def test_a_workloads_size(kind, fields, size):
    assert KINDS[kind].size(view(Workload, fields)) == size


def test_a_deployment_is_told_by_its_replica_sets_name():
    child = pod(labels={"pod-template-hash": "x1"}, ownerReferences=owner("ReplicaSet", "web-x1"))
    assert workload_of(child) == ("ns", "Deployment", "web")
