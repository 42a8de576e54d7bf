"""Helm, and the chart as it runs on real nodes."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from podsteward.core.lease import LEADER_LEASE, Lease
from podsteward.core.pod import Pod
from podsteward.core.trust import Webhooks
from podsteward.kube.resources import LEASES, PODS, VALIDATING_WEBHOOKS
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.lab import until
from podsteward.sandbox.processes import run
from tests.support.api import command, kubectl
from tests.support.fixtures import real_sandbox
from tests.support.programs import program
from tests.support.steward import HOME

CHART = Path(__file__).parents[2] / "charts/podsteward"


@contextmanager
def sandbox_for_the_chart():
    program("helm"), program("prometheus")
    with real_sandbox() as sandbox:
        image = os.environ.get("IMAGE")  # As in `make image test IMAGE=dist/podsteward.oci.tar`.
        sandbox.load_mesh_images(own=Path(image) if image else None)
        yield sandbox


def helm(*argv, values=None, env=None):
    """`values` may be YAML text."""
    text = values if isinstance(values, str | None) else json.dumps(values)
    argv = [program("helm"), *map(str, argv), *(() if text is None else ("--values", "-"))]
    return subprocess.run(argv, input=text, env=env, capture_output=True, text=True, timeout=400)


def render(values=None, namespace=HOME):
    done = helm(
        "template", "podsteward", CHART, "-n", namespace, "--kube-version=1.30", values=values
    )
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]


class Release:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.config = {
            "mesh": mesh_config(sandbox.layout) | {"sweepSeconds": 5},
            "drain": {"seconds": 1},
        }

    def helm(self, *argv, values=None):
        home = {
            f"HELM_{each}_HOME": str(self.sandbox.layout.state)
            for each in ("CACHE", "CONFIG", "DATA")
        }
        return helm(*argv, "-n", HOME, values=values, env=self.sandbox.environment() | home)

    def apply(self, chart=CHART, values=None, **config):
        argv = ("upgrade", "--install", "--create-namespace", "podsteward", chart)
        done = self.helm(*argv, values={"config": self.config | config} | (values or {}))
        assert done.returncode == 0, done.stderr

    async def healthy(self, *only):
        for name in (
            "deploy/podsteward-webhook",
            "deploy/podsteward-controller",
            "ds/podsteward-agent",
        ):
            await kubectl(self.sandbox, "-n", HOME, "rollout", "status", name)
        await command(self.sandbox, "check", "--wait", *(f"--only={each}" for each in only))

    async def pods(self, client, role):
        selector = {"labelSelector": f"app.kubernetes.io/component={role}"}
        return [pod for pod in await client.list_all(PODS.at(HOME), Pod, selector) if pod.active]

    async def leader(self, client):
        return (await client.get(LEASES.at(HOME, LEADER_LEASE), Lease)).spec.holder_identity

    async def secret_path(self, client):
        found = await client.get(VALIDATING_WEBHOOKS.at(name="podsteward"), Webhooks)
        return found.writers(HOME)[0].client_config.path

    async def kill(self, client, pod):
        """SIGKILL, through the node's own runtime. A pod that has crashed before is then replaced,
        or the kubelet's back-off would soon keep it down for minutes."""
        (status,) = pod.status.container_statuses
        if status.state.running:
            kill = (
                "ctr",
                "-n",
                "k8s.io",
                "tasks",
                "kill",
                "-s",
                "KILL",
                status.container_id.split("/")[-1],
            )
            await asyncio.to_thread(
                subprocess.run,
                self.sandbox.command(kill, on=pod.spec.node_name),
                capture_output=True,
            )
        if status.restart_count:
            await client.delete(PODS.at(*pod.key), {"gracePeriodSeconds": 0})

    async def scale(self, client, role, replicas):
        await kubectl(
            self.sandbox, "-n", HOME, "scale", f"deploy/podsteward-{role}", f"--replicas={replicas}"
        )

        async def done():
            return len(await self.pods(client, role)) == replicas

        await until(f"{replicas} of {role}", done)

    def link(self, node, state):
        run(*self.sandbox.command(["ip", "link", "set", node, state]))
