"""Whether a forecast comes true, and how long one takes."""

import asyncio
import os
import statistics

from benchmarks.population import populate
from benchmarks.scanning import run_command
from tests.support.fixtures import opened_lab
from tests.support.random_drains import trial

CLUSTERS, AT_ONCE = 50, 10


async def against_kubectl(lab, steward):
    steward.run()
    room, first = asyncio.Semaphore(AT_ONCE), int(os.environ.get("SEED", 0))

    async def one(seed):
        async with room, opened_lab(lab.client, f"case{seed}") as own:
            found = await trial(steward.sandbox, own, seed)
        if not found.is_right or not (found.blockers or found.is_in_time):
            print(f"  missed: {found}")
        return found

    trials = await asyncio.gather(*map(one, range(first, first + CLUSTERS)))
    timed = [each for each in trials if not each.blockers and each.forecast["seconds"]]
    widths = [each.forecast["seconds"]["max"] / each.seconds for each in timed]
    print(
        f"  verdict and blockers right in {sum(each.is_right for each in trials)} of {CLUSTERS}; "
        f"{len(timed)} finished, {sum(each.is_in_time for each in timed)} of them within the range, "
        f"whose upper end was {statistics.median(widths):.1f} times the real time at the median"
    )


async def small_cluster(lab, steward):
    """A tenth of the cluster of `BENCH=scan`, which times a forecast too."""
    for name in ("controller-manager", "scheduler", "simulator"):
        steward.sandbox.daemons.kill(name)
    await populate(lab, 1_000)
    flags = ("--delete-emptydir-data", "-o", "json")
    await asyncio.to_thread(run_command, steward.sandbox, "forecast", *flags)
