"""Keeps each queue's unused guarantee free, on the nodes that this queue may use."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from podsteward.scheduling.nodes import NodeSet, numbers_in
from podsteward.scheduling.pool import Pool
from podsteward.scheduling.requests import Usage


class Allowance(NamedTuple):
    """Allowance is the room that one queue may take."""

    pool: Pool  # With no room on the `closed` nodes.
    owed: Usage  # What must stay free in it, in all.
    closed: NodeSet = 0  # Its pods must be steered away from these.


def allowance(
    queue: str,
    usage: Usage,
    pool: Pool,
    guaranteed: Mapping[str, Usage],
    confined: Mapping[str, NodeSet],
) -> Allowance:
    """Where a queue has no node but another's, totals are enough. Else the scheduler could choose the
    other's nodes over the rest, so as many of them are closed as its guarantee takes.
    """
    if not confined:
        return Allowance(pool, sum(guaranteed.values(), Counter()))
    every, by_nodes = pool.eligibility.all, defaultdict[NodeSet, Usage](Counter)
    for name, unused in guaranteed.items():
        by_nodes[confined.get(name, every)] += unused
    own, owed, closed = confined.get(queue, every), Counter[str](), 0
    for nodes, unused in sorted(by_nodes.items(), key=lambda each: each[0].bit_count()):
        for name in (each for each in unused if usage[each]):
            both = nodes & own & ~closed
            due = min(unused[name] - pool.free(name, nodes & ~own), pool.free(name, both))
            if due <= 0:
                continue
            if not pool.free(name, own & ~nodes) or pool.free(name, both) - due >= usage[name]:
                owed[name] += due
                continue
            for node in sorted(numbers_in(both), key=lambda n: -pool.room[n].get(name, 0)):
                closed |= (due > 0) << node
                due -= pool.room[node].get(name, 0)
    pool = pool.closing(closed)
    elsewhere = Counter({name: pool.free(name, every & ~own) for name in owed})
    return Allowance(pool, owed + elsewhere, closed)
