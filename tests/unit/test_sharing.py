import copy
import json

from podsteward.core import sharing
from podsteward.core.pod import Pod
from podsteward.core.sharing import Sharing
from tests.support.objects import DATA, condition, view

POD = json.loads((DATA / "http-probe.request.json").read_text())["request"]["object"]


def replica(node, cpu="100m", **labels):
    pod = copy.deepcopy(POD) | {"status": {"conditions": [condition("Ready", "True")]}}
    pod["spec"]["nodeName"] = node
    pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    pod["metadata"]["labels"] = {"team": "long enough not to be shared by chance"} | labels
    return pod


def test_equal_parts_become_one_and_no_pod_changes(monkeypatch):
    written = [replica("a"), replica("b"), replica("a", "200m", index="2")]
    one, two, odd = pods = [view(Pod, each) for each in written]
    table = Sharing()
    for pod in pods:
        table.compact(pod)
    assert pods == [view(Pod, each) for each in written]
    assert one.spec.containers is two.spec.containers and one.labels is two.labels
    assert one.labels["team"] is odd.labels["team"]
    assert one.spec.tolerations is odd.spec.tolerations != ()
    assert one.status.conditions is odd.status.conditions

    monkeypatch.setattr(sharing, "hash", lambda _: 0, raising=False)  # Every key collides.
    table = Sharing()
    for each in written:
        table.compact(pod := view(Pod, each))
        assert pod == view(Pod, each)


def test_a_pod_that_changes_goes_on_sharing_and_the_table_stays_small():
    table, old, other = Sharing(), view(Pod, replica("a")), view(Pod, replica("b"))
    table.compact(old)
    table.compact(other)
    first, *rest = (
        view(Pod, {"metadata": {"annotations": {"a": str(n) * 20_000}}}) for n in range(99)
    )
    for each in (first, *rest):
        table.compact(each)
    table.compact(new := view(Pod, replica("a")), old)
    table.compact(twin := view(Pod, {"metadata": {"annotations": dict(first.annotations)}}))
    assert new.spec.containers is other.spec.containers and new.labels is other.labels
    assert twin.annotations is not first.annotations
