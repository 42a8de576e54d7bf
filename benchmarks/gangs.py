"""How soon a waiting gang starts."""

import asyncio
import time

from podsteward.features.gang import keys
from podsteward.features.gang.crds import POD_GROUPS
from podsteward.kube.resources import JOBS, PODS, REPLICA_SETS
from podsteward.sandbox.lab import GPU, idle, template, until
from tests.support.history import History


def _member(group, **spec):
    worker = idle(command=["sleep", "5"], resources={"limits": {GPU: "1"}})
    return template(worker, labels={"app": group}, annotations={keys.GROUP_NAME: group}, **spec)


def _first_time(history, count, matches):
    counts = zip(history.moments, history.counts(matches), strict=True)
    return next((moment for (moment, _), found in counts if found >= count), None)


async def hand_over(lab, steward):
    steward.run()
    await asyncio.gather(lab.set_gpus("node1", 2), lab.set_gpus("node2", 2))
    async with History.of(lab) as history:
        for kind in ("pods", "jobs"):
            names = [f"{kind}-a", f"{kind}-b"]
            for name in names:
                await lab.create(POD_GROUPS, name, spec={"minMember": 3})
                if kind == "jobs":
                    await lab.deploy(
                        name,
                        _member(name, restartPolicy="Never"),
                        JOBS,
                        parallelism=3,
                        completions=3,
                    )
            for number, name in ((n, name) for n in range(3) for name in names if kind == "pods"):
                await lab.create(PODS, f"{name}-{number}", **_member(name, restartPolicy="Never"))

            def ended(pod, names=names):
                return pod.labels["app"] in names and pod.finished

            def placed(pod, names=names):
                return pod.labels["app"] in names and pod.spec.node_name

            await until("both gangs", lambda ended=ended: _first_time(history, 6, ended))
            # With one GPU spare, there is room as soon as two of the first gang have ended.
            delay = _first_time(history, 6, placed) - _first_time(history, 2, ended)
            print(f"  as {kind}: the second gang is placed {delay:.2f} s after there is room")


async def wake_up(lab, steward):
    steward.run(gang={"hold": "deny"})
    async with History.of(lab) as history:
        await lab.create(POD_GROUPS, "a", spec={"minMember": 3})
        await lab.deploy("a", _member("a"), REPLICA_SETS, replicas=3)
        await asyncio.sleep(45)
        assert not history.moments
        room = time.time()
        await lab.set_gpus("node1", 3)
        created = await until("the pods", lambda: _first_time(history, 3, lambda _: True))
        print(
            f"  a ReplicaSet refused for 45 s has its pods {created - room:.2f} s after there is room"
        )
