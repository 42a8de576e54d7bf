"""podsteward, made to list its pods again and again, as after one 410 upon another."""

import asyncio

from podsteward.cli.main import main
from podsteward.kube.resources import PODS
from podsteward.runtime.informer import Informer

follow = Informer.run


async def run(informer):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow(informer))
        await informer.synced.wait()
        while informer.resource is PODS and len(informer):  # Not an empty selection of them.
            await asyncio.sleep(0.2)
            await informer.refresh()
            print("listed again", flush=True)


Informer.run = run
main()
