"""Large arrays, a block of rows at a time. Temporaries then stay in the cache, and touch no fresh memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np

_ENTRIES = 2**16  # in a block
_BLOCKS_PER_THREAD = 3  # fewer are not worth starting one
_MOST_THREADS = 4  # more would only wait for the interpreter's lock


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def blocks(count: int, width: int = 1) -> list[slice]:
    """Slices that cover `count` rows of `width` entries each."""
    size = max(_ENTRIES // max(width, 1), 64)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_blocks(rows: np.ndarray, width: int = 1) -> list[np.ndarray]:
    """There is always one, so that their results can be joined."""
    return [rows[block] for block in blocks(len(rows), width)] or [rows]


def for_blocks(work: Callable[[slice], None], count: int, width: int = 1) -> None:
    """Calls `work` on each of `blocks(count, width)`, on several cores. No two may write to one place."""
    slices = blocks(count, width)
    threads = min(len(slices) // _BLOCKS_PER_THREAD, cores(), _MOST_THREADS)
    if threads < 2:
        for block in slices:
            work(block)
        return
    # NumPy keeps its error settings in the context, which a new thread does not inherit.
    context = copy_context()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda block: context.copy().run(work, block), slices))
