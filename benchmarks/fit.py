"""The differential test of the fit, on many more random clusters than the tests take."""

from collections import Counter

from podsteward.sandbox.lab import Lab
from tests.support.differential import PARTIAL, TURNED_DOWN, run_cases
from tests.support.fleet import Fleet

CASES, AT_ONCE = 500, 50


async def random_clusters(lab, steward):
    steward.run(gang={"placementSeconds": 30})
    fates = {}
    for first in range(0, CASES, AT_ONCE):
        batch = await Lab.open(lab.client, f"fit-{first:04}")
        async with Fleet.of(batch) as fleet:
            fates |= await run_cases(fleet, range(first, first + AT_ONCE))
        await batch.close()
    for fate, count in Counter(fates.values()).most_common():
        print(f"  {fate}: {count}")
    for fate in (TURNED_DOWN, PARTIAL):
        print(f"  seeds that are {fate!r}: {[seed for seed in fates if fates[seed] == fate]}")
