"""The differential test of the fit, on many more random clusters than the tests take."""

from collections import Counter

from podsteward.sandbox.lab import Lab
from tests.support.differential import PARTIAL, TURNED_DOWN, run_cases
from tests.support.fleet import Fleet

CASES, AT_ONCE = 500, 50  # Every second one has device claims, volumes and node groups.


async def random_clusters(lab, steward):
    steward.run(gang={"placementSeconds": 30})
    fates = {}
    for first in range(0, CASES, AT_ONCE):
        batch, seeds = await Lab.open(lab.client, f"fit-{first:04}"), range(first, first + AT_ONCE)
        async with Fleet.of(batch) as fleet:
            fates |= (found := await run_cases(fleet, seeds[::2], claims=seeds[1::2]))
        await batch.close()
        for seed in (each for each in found if found[each] in (TURNED_DOWN, PARTIAL)):
            print(f"  seed {seed}: {found[seed]}")
    for name, rest in (("plain", 0), ("with claims", 1)):
        counts = Counter(fate for seed, fate in fates.items() if seed % 2 == rest)
        print(f"  {name}: " + "; ".join(f"{count} {fate}" for fate, count in counts.most_common()))
