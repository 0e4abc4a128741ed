"""Keeping the host and the device busy at once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from itertools import islice
from threading import Lock
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

from jaxpoly._caches import remembered

Item = TypeVar("Item")
Result = TypeVar("Result")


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


class _SerialBlas:
    """Holds NumPy's matrix products to one core each, for as long as any thread asks it.

    Their own threads spin while they wait, which takes the cores from ours.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._users = 0
        self._restore = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()


@remembered
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


serial_blas = _SerialBlas()
