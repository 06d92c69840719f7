"""Tunes the garbage collector for bursts of reconciles, and returns freed memory to the operating system."""

import asyncio
import gc

from sparkish.util.process import trim_heap

GC_INTERVAL_SECONDS = 30
_ALLOCATIONS_PER_COLLECTION = 20_000


async def run_periodic_gc() -> None:
    """Make automatic collections rare, then collect and trim the heap every `GC_INTERVAL_SECONDS`."""
    # Objects from imports are never freed, and each full collection would traverse them again.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    while True:
        await asyncio.sleep(GC_INTERVAL_SECONDS)
        gc.collect()
        trim_heap()
