"""Our CPU while one large Deployment is scaled down or rolled, through a real API server."""

import asyncio
import time
from contextlib import asynccontextmanager

from benchmarks.measuring import cpu_seconds
from podsteward.core.pod import Pod
from podsteward.kube.resources import DEPLOYMENTS, PODS
from podsteward.runtime.informer import Informer
from podsteward.runtime.process import running
from podsteward.sandbox import control_plane, stewards
from podsteward.sandbox.lab import template, until
from tests.support.api import DRAINED, LISTED, hooked, metric, scale
from tests.support.steward import free_port

SIZES, ENDPOINTS = (500, 5000), 1000
# As in a large cluster. With no limits, two cores would be too few for the API server.
_THEIR_RATE, _OUR_RATE = ("--kube-api-qps=50", "--kube-api-burst=50"), "--kube-api-qps=200"


@asynccontextmanager
async def _installed(lab, steward):
    """Give the block the pods."""
    sandbox = steward.sandbox
    sandbox.daemons.kill("controller-manager")
    manager = control_plane.controller_manager(sandbox.layout)
    sandbox.spawn("controller-manager", [*manager, *_THEIR_RATE])
    pods = Informer(lab.client, PODS, Pod, namespace=lab.namespace)
    async with steward.webhook_alone(lab.client), running(pods.run):
        flags = (_OUR_RATE, "--metrics-listen", f"127.0.0.1:{free_port()}")
        stewards.start_role(
            sandbox, "podsteward-controller", "controller", *flags, config={}, until="leading"
        )
        yield pods


def _cpu(steward):
    names = ("podsteward-webhook", "podsteward-controller")
    return [cpu_seconds(steward.sandbox.daemons.pid(name)) for name in names]


async def _all_ready(pods, count, none_of=frozenset()):
    async def so():
        await asyncio.sleep(0.5)
        return len(pods) == count and all(p.ready and p.uid not in none_of for p in pods)

    await until(f"{count} Ready pods", so, 900)


def _decisions(steward, **labels):
    address = steward.metrics["podsteward-webhook"]
    return metric(address, "podsteward_admission_decisions_total", feature="drain", **labels)


async def scale_down(lab, steward):
    costs = []
    async with _installed(lab, steward) as pods:
        for size in SIZES:
            pod = template(hooked(), labels=DRAINED, nodeName="node1")
            await lab.deploy(f"app-{size}", pod, replicas=size)
            await _all_ready(pods, size)
            before, started = sum(_cpu(steward)), time.monotonic()
            refusals = await _decisions(steward, decision="deny")
            await scale(lab, DEPLOYMENTS, f"app-{size}", 0)
            await _all_ready(pods, 0)
            costs.append(sum(_cpu(steward)) - before)
            refusals = await _decisions(steward, decision="deny") - refusals
            took = time.monotonic() - started
            print(
                f"  {size:,} pods: {costs[-1]:.1f} s of CPU in {took:.0f} s; {refusals:.0f} refusals"
            )
        undrained = await _decisions(steward, reason="MarkFailed")
    print(f"  {undrained:.0f} pods were let go with no drain")
    print(f"  ten times the pods: {costs[1] / costs[0]:.1f} times the CPU")


async def _roll(lab, steward, pods):
    """Return the CPU that the webhook and the controller spend on one rollout."""
    before = _cpu(steward)
    await lab.roll("web")
    await _all_ready(pods, ENDPOINTS, {pod.uid for pod in pods})
    return [now - then for now, then in zip(_cpu(steward), before, strict=True)]


async def rollout(lab, steward):
    async with _installed(lab, steward) as pods:
        pod = template(hooked(), labels=DRAINED, annotations=LISTED, nodeName="node1")
        await lab.deploy("web", pod, replicas=ENDPOINTS)
        await _all_ready(pods, ENDPOINTS)
        alone = await _roll(lab, steward, pods)
        await lab.expose("web")
        exposed = await _roll(lab, steward, pods)
        reviews = await _decisions(steward, reason="Terminating")
    print(f"  {ENDPOINTS:,} endpoints rolled, with {reviews:.0f} reviews of slices and Endpoints")
    for role, without, whole in zip(("webhook", "controller"), alone, exposed, strict=True):
        print(
            f"  {role}: {whole:.1f} s of CPU, and {without:.1f} s with no Service; "
            f"the difference is {1e3 * (whole - without) / reviews:.1f} ms a review"
        )
