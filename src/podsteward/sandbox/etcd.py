"""A real three-member etcd in a lab: the one of examples/etcd.yaml."""

import asyncio
from dataclasses import dataclass
from importlib.resources import files

import aiohttp
import yaml

from podsteward.core.objects import Json
from podsteward.core.pod import Pod
from podsteward.kube.resources import SERVICES, STATEFUL_SETS
from podsteward.runtime.process import running
from podsteward.sandbox.lab import Lab, until


@dataclass(slots=True)
class Update:
    """Update is what a rolling update did to an etcd."""

    elections: int = 0
    fewest_up: int = 3


async def deploy(lab: Lab, *, opted_in: bool) -> list[Pod]:
    *services, members = yaml.safe_load_all(files(__package__).joinpath("etcd.yaml").read_text())
    if not opted_in:
        members["spec"]["template"]["metadata"] = {"labels": {"app": "etcd"}}
    for each in services:
        await lab.client.create(SERVICES.at(lab.namespace), each)
    await lab.client.create(STATEFUL_SETS.at(lab.namespace), members)
    return await lab.ready("etcd", 3)


async def ask(pod: Pod, path: str, body: Json | None = None) -> Json | None:
    """Call a member's API. None if it does not answer."""
    url, timeout = f"http://{pod.status.pod_ip}:2379/v3/{path}", aiohttp.ClientTimeout(total=10)
    try:
        async with aiohttp.request("POST", url, json=body or {}, timeout=timeout) as reply:
            return dict(await reply.json()) if reply.status == 200 else None
    except (aiohttp.ClientError, TimeoutError):
        return None


async def _status(pod: Pod) -> Json:
    return await until(f"{pod.name} to answer", lambda: ask(pod, "maintenance/status"))


async def make_leader(members: list[Pod], leader: Pod) -> None:
    wanted = (await _status(leader))["header"]["member_id"]

    async def leads() -> bool:
        for each in members:  # Only the leader accepts this.
            await ask(each, "maintenance/transfer-leadership", {"targetID": wanted})
        return bool((await _status(leader)).get("leader") == wanted)

    await until(f"{leader.name} to lead", leads)


async def roll(lab: Lab, old: list[Pod]) -> Update:
    """Restart all members. Each election, or transfer of the leadership, is one term in Raft."""
    update, before = Update(), int((await _status(old[0]))["raftTerm"])

    async def count_members() -> None:
        while True:
            pods = await lab.pods("etcd")
            update.fewest_up = min(update.fewest_up, sum(each.ready for each in pods))
            await asyncio.sleep(0.2)

    async with running(count_members):
        await lab.roll("etcd", STATEFUL_SETS)
        new = await lab.ready("etcd", 3, none_of={pod.uid for pod in old})
    update.elections = max([int((await _status(each))["raftTerm"]) for each in new]) - before
    return update
