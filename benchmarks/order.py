"""Who is stopped, on stock Kubernetes and under stop-last."""

import asyncio

from podsteward.sandbox.demo.order import ASKING, BUSY, etcd_update, tasks_interrupted

RUNS = 4


async def workers_and_etcd(lab, steward):
    steward.run()
    for side, metadata in (("stock", {}), ("podsteward", ASKING)):
        lost = [await tasks_interrupted(lab, f"{side}-{n}", metadata) for n in range(RUNS)]
        print(f"  {side}: {sum(lost)} of {RUNS * BUSY} tasks interrupted {lost}")
    for leader in range(3):
        both = (etcd_update(lab, opted_in=each, leader=leader) for each in (False, True))
        stock, ours = await asyncio.gather(*both)
        print(f"  etcd-{leader} leads: stock {stock}; podsteward {ours}")
