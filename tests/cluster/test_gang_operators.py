"""What four operators write and wait for, replayed from their sources. No Volcano runs."""

import pytest

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.resources import JOBS, PODS
from tests.support.api import event, events
from tests.support.gangs import finish, gang_job, placed, says, state

pytestmark = pytest.mark.alone


@pytest.fixture(autouse=True)
def standing_in(steward):
    steward.run(gang={"standInForVolcano": True})


class Operator:
    """Makes a PodGroup and pods, with its own object as their controller."""

    def __init__(self, fleet, api_version, kind):
        self.fleet, self.lab = fleet, fleet.lab
        owner = {"apiVersion": api_version, "kind": kind, "name": "run", "uid": kind}
        self.owned = {"ownerReferences": [owner | {"controller": True}]}

    async def group(self, size, gpus, *, status=None, **spec):
        spec |= {"minMember": size, "minResources": {self.fleet.gpu: str(gpus)}}
        fields = {"status": status} if status else {}
        await self.lab.create(POD_GROUPS, "g", metadata=self.owned, spec=spec, **fields)

    def template(self, task, gpus):
        annotations = {keys.GROUP_NAME: "g", keys.TASK: task}
        return self.fleet.member(task, gpus, annotations=annotations, schedulerName="volcano")

    async def pods(self, task, *sizes):
        for number, gpus in enumerate(sizes):
            pod = self.template(task, gpus)
            pod["metadata"] |= self.owned
            await self.lab.create(PODS, f"{task}-{number}", **pod)


async def test_training_operator_makes_no_pod_until_its_group_is_admitted(lab, fleet):
    await fleet.add(4, 1)  # Equal shares of the total would fit on no such nodes.
    await gang_job(fleet, "before", 1)
    await lab.ready("before", 1)
    operator = Operator(fleet, "kubeflow.org/v1", "PyTorchJob")
    await operator.group(2, 5)
    await says(lab, "pytorchjob/run", "NotEnoughResources", f"needs 5 {fleet.gpu}, 4 free")
    await finish(lab, "before")
    await state(lab, "g", "Inqueue")
    await operator.pods("master", 1)
    await operator.pods("worker", 4)
    await state(lab, "g", "Running")
    assert not await events(lab, "NeverFits")


async def test_pods_that_fit_only_in_their_totals_are_held_when_they_come(lab, fleet, history):
    await fleet.add(3, 3)
    operator = Operator(fleet, "kubeflow.org/v1", "TFJob")
    await operator.group(3, 6)
    await state(lab, "g", "Inqueue")
    await operator.pods("worker", 2, 2, 2)
    await says(lab, "g", "NeverFits", "only 2 of its 3 pods fit")
    assert not history.ever(placed("worker"))


async def test_kuberay_makes_a_pending_group_and_all_its_pods_at_once(lab, fleet, history):
    await fleet.add(2)
    operator = Operator(fleet, "ray.io/v1", "RayCluster")
    await operator.group(4, 3, status={"phase": "Pending"})
    await operator.pods("headgroup", 0)
    await operator.pods("workers", 1, 1, 1)
    assert (await event(lab, "NeverFits", "run"))["regarding"]["kind"] == "RayCluster"
    assert not history.ever(lambda pod: pod.spec.node_name)
    await fleet.add(2)
    pods = await lab.ready("workers", 3)
    assert {pod.spec.scheduler_name for pod in pods} == {"default-scheduler"}


async def test_sparks_driver_starts_alone_and_its_executors_room_is_kept(lab, fleet):
    await fleet.add(4)
    operator = Operator(fleet, "sparkoperator.k8s.io/v1beta2", "SparkApplication")
    await operator.group(1, 3, status={"phase": "Pending"})
    await operator.pods("driver", 0)
    await state(lab, "g", "Running")
    await gang_job(fleet, "next", 2)
    await says(lab, "job/next", "NotEnoughResources", "reserved by sparkapplication/run")
    await operator.pods("executor", 1, 1, 1)
    await lab.ready("executor", 3)


async def test_mpi_makes_its_workers_itself_and_its_launcher_through_a_job(lab, fleet, history):
    await fleet.add(4)
    operator = Operator(fleet, "kubeflow.org/v2beta1", "MPIJob")
    await operator.group(3, 2, minTaskMember={"launcher": 1, "worker": 2})
    await operator.pods("worker", 1, 1, 1)
    await says(lab, "g", "NotEnoughTasks", "1 more of task")
    assert not history.ever(placed("worker"))
    launcher = operator.template("launcher", 0)
    launcher["spec"]["restartPolicy"] = "OnFailure"
    await lab.create(JOBS, "launcher", metadata=operator.owned, spec={"template": launcher})
    await lab.ready("launcher", 1)
    await lab.ready("worker", 3)
