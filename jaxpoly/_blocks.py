"""Large arrays a block of rows at a time, and work on several threads.

In blocks, temporaries stay in the cache and touch no fresh memory.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from threading import Lock
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxpoly._caches import remembered

Item = TypeVar("Item")
Result = TypeVar("Result")

_libraries = remembered(ThreadpoolController)
_lock = Lock()
_limits: list[Any] = []  # a stack, so the last thread to leave restores what the first one found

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
    list(in_threads(work, slices, min(len(slices) // _BLOCKS_PER_THREAD, cores(), _MOST_THREADS)))


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """The results in order. Only a few items are under way, and the rest are dropped after an error."""
    if threads <= 1:
        yield from map(work, items)
        return
    # A new thread inherits neither of these.
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    context = copy_context()
    waiting = iter(items)

    def as_caller(item: Item) -> Result:
        with jax.default_device(device):
            return context.copy().run(work, item)

    pool = ThreadPoolExecutor(threads)
    try:
        running = [pool.submit(as_caller, item) for item in islice(waiting, 4 * threads)]
        while running:
            result = running.pop(0).result()
            running += [pool.submit(as_caller, item) for item in islice(waiting, 1)]
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Holds NumPy's matrix products to one core each, for as long as any thread asks it.

    Their own threads spin while they wait, which takes the cores from ours.
    """
    with _lock:
        _limits.append(_libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
