"""Workloads of a kind that podsteward has never heard of."""

import pytest

from podsteward.sandbox.lab import idle, template, until
from tests.support.api import DRAINED, as_json, budget, command, evict, gate, hooked, refused
from tests.support.rollouts import rollout


@pytest.fixture(autouse=True)
def running(steward):
    steward.run_as_usual()


@pytest.mark.parametrize("budgeted", [False, True])
async def test_its_only_pod_is_replaced_first(lab, history, budgeted):
    (old,) = await rollout(lab, "web", template(idle(), labels=DRAINED), 1)
    if budgeted:
        await budget(lab, "web", 0, minAvailable=1)
    await history.restart(ready=1)
    await lab.evict(old)
    await lab.ready("web", 1, none_of={old.uid})
    await history.catch_up()
    assert min(history.counts(lambda pod: pod.active and pod.ready)) == 1


async def test_the_cap_on_evictions_goes_by_its_scale_over_all_its_replica_sets(lab, history):
    slow = {"podsteward.io/drain-seconds": "80"}
    pods = await rollout(lab, "web", template(hooked(), labels=DRAINED, annotations=slow), 4, 4)

    async def two_drain_and_the_rest_are_capped():
        answers = [await refused(evict(lab.client, pod)) for pod in pods]
        return sum("Rollout web has no PodDisruptionBudget" in each for each in answers) == 6

    await until("the cap", two_drain_and_the_rest_are_capped)
    await until("the gates", lambda: len(history.ever(lambda pod: gate(pod) == "False")) == 2)


async def test_the_commands_take_it(sandbox, lab):
    (pod,) = await rollout(lab, "web", template(idle()), 1)
    await lab.expose("web")
    here = ("-n", lab.namespace)
    for subject in ("rollout/web", "ro/web", "rollouts.example.com/web"):
        told = await as_json(sandbox, "explain", *here, subject)
        assert told["object"] == "rollout/web" and told["features"][0]["pods"] == [pod.name]
    found = await as_json(sandbox, "scan", *here)
    assert {(each["kind"], each["name"]) for each in found["findings"]} == {("Rollout", "web")}
    assert found["summary"]["workloads"] == 1
    unknown = await command(sandbox, "explain", *here, "rollot/web", exits=2)
    assert 'cannot explain a "rollot"' in unknown.stderr
