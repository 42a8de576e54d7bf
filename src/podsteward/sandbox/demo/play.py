"""Runs the scenes on a sandbox of their own."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from podsteward.core.errors import Problem
from podsteward.kube.client import Client
from podsteward.kube.errors import ApiError
from podsteward.sandbox import stewards
from podsteward.sandbox.cluster import Sandbox, temporary_sandbox
from podsteward.sandbox.consul import mesh_config
from podsteward.sandbox.demo import drain, gang, liveness, mesh, order, queues
from podsteward.sandbox.demo.scene import Finding, Scene
from podsteward.sandbox.lab import Lab

SCENES = (gang.SCENE, queues.SCENE, mesh.SCENE, liveness.SCENE, drain.SCENE, order.SCENE)


def play(
    scenes: Sequence[Scene],
    *,
    simulate: bool,
    bin_dir: Path | None,
    say: Callable[[str], None],
    announce: Callable[[Scene], None],
    show: Callable[[Finding], None],
) -> bool:
    """Play the scenes, and return whether all passed."""
    with temporary_sandbox(simulate=simulate, bin_dir=bin_dir, say=say) as sandbox:
        config = {"gang": {"preemption": True}, "mesh": mesh_config(sandbox.layout)}
        stewards.start_run(sandbox, config)
        for node in sandbox.layout.node_names:
            stewards.start_agent(sandbox, node, {})
        say("podsteward is running, with its defaults, gang.preemption and the sandbox's Consul")
        if mesh.SCENE in scenes:
            sandbox.load_mesh_images()
        return asyncio.run(_play_all(scenes, sandbox, announce, show))


async def _play_all(
    scenes: Sequence[Scene],
    sandbox: Sandbox,
    announce: Callable[[Scene], None],
    show: Callable[[Finding], None],
) -> bool:
    """Show the scenes in order. Two mostly wait, so they play beside the first."""
    passed = True
    async with asyncio.TaskGroup() as tasks:
        early = {
            each: tasks.create_task(_play_one(each, sandbox))
            for each in scenes
            if each in (queues.SCENE, drain.SCENE)
        }
        for scene in scenes:
            announce(scene)
            show(finding := await (early.get(scene) or _play_one(scene, sandbox)))
            passed &= finding.passed
    return passed


async def _play_one(scene: Scene, sandbox: Sandbox) -> Finding:
    async with Client(sandbox.connection(), rate=200, burst=200) as client:
        try:
            lab = await Lab.open(client, scene.name)
            finding = await scene.play(lab, sandbox.layout)
            await lab.close()
        except (ApiError, Problem) as error:
            log = sandbox.daemons.log("podsteward").read_text().splitlines()[-5:]
            return Finding("not measured", str(error), passed=False, remarks=tuple(log))
        return finding
