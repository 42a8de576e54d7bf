"""Runs long work in short slices, as reviews and watches share its event loop."""

import asyncio
import time
from collections.abc import Iterable

SLICE_SECONDS = 0.002


async def in_slices(steps: Iterable[None]) -> None:
    """Take every step, and let other tasks run whenever a slice of time is used up."""
    ends = time.perf_counter() + SLICE_SECONDS
    for _ in steps:
        if time.perf_counter() >= ends:
            await asyncio.sleep(0)
            ends = time.perf_counter() + SLICE_SECONDS
