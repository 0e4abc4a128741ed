"""Keeping the host and the device busy at once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from threading import Lock
from typing import Any, TypeVar

import jax
from threadpoolctl import ThreadpoolController

from jaxpoly._caches import remembered

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = Lock()
_limits: list[Any] = []  # a stack, so the last thread to leave restores what the first one found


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


@remembered
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
