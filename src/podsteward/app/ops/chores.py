"""What `uninstall` must do to pods and Jobs, so that none is left waiting for us."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from podsteward.app.config import Config
from podsteward.core.pod import Pod
from podsteward.core.workload import Workload
from podsteward.features.drain.effects import carry_out
from podsteward.features.drain.kusionstack import operator_runs
from podsteward.features.drain.rules.creation import left_to_kusionstack
from podsteward.features.drain.rules.farewell import farewell, plan_farewell
from podsteward.features.gang import keys as gang_keys
from podsteward.features.gang.rules.membership import gated, releasing, suspending
from podsteward.kube.client import Client
from podsteward.kube.resources import JOBS, PODS
from podsteward.runtime import clock


@dataclass(frozen=True, slots=True)
class Chore:
    task: str
    subject: str
    advance: Callable[[], Awaitable[None]]  # One step. A drain takes several.

    def __str__(self) -> str:
        return f"{self.task} {self.subject}"


async def find_chores(
    client: Client, config: Config, pods: Iterable[Pod], *, tended: bool, hurry: bool = False
) -> list[Chore]:
    kusionstack_runs = await operator_runs(client)

    async def drain(pod: Pod, task: str) -> None:
        plan = plan_farewell(pod, task, config.drain, hurry=hurry, now=clock.now())
        await carry_out(client, pod, plan)

    def of_pod(pod: Pod) -> Iterator[Chore]:
        subject = f"{pod.namespace}/pod/{pod.name}"
        if gated(pod) and pod.active:
            release = partial(client.patch, PODS.at(*pod.key), releasing(pod))
            yield Chore("remove the scheduling gate of", subject, release)
        theirs = left_to_kusionstack(pod, kusionstack_runs=kusionstack_runs)
        if not theirs and (task := farewell(pod, tended=tended)):
            yield Chore(task, subject, partial(drain, pod, task))

    chores = [chore for pod in pods for chore in of_pod(pod)]
    for job in await client.list_all(JOBS.at(), Workload):
        if job.annotations.get(gang_keys.SUSPENDED) == job.uid:
            resume = partial(client.patch, JOBS.at(*job.key), suspending(job, False))
            chores.append(Chore("resume", f"{job.namespace}/job/{job.name}", resume))
    return chores
