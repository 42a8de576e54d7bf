"""Drain's writes to a pod. The controller and `uninstall` both make them."""

from podsteward.core.pod import Pod
from podsteward.features.drain.rules.plan import Annotate, Delete, Plan, SetGate
from podsteward.kube.client import Client
from podsteward.kube.resources import PODS


async def take_step(client: Client, pod: Pod, plan: Plan) -> None:
    match plan.step:
        case Annotate(patch):
            await client.patch(PODS.at(*pod.key), patch)
        case SetGate(_, patch):
            await client.patch(PODS.at(*pod.key, "status"), patch, "strategic-merge")
        case Delete(options):
            await client.delete(PODS.at(*pod.key), options)
