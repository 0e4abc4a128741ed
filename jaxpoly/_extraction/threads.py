"""Keeping the host and the device busy at once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import jax

from jaxpoly._extraction import devices

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in order. Only a few items are under way, and the rest are dropped after an error."""
    threads, chosen, waiting = devices.threads(), devices.default(), iter(items)

    def on_chosen_device(item: Item) -> Result:
        with jax.default_device(chosen):
            return work(item)

    pool = ThreadPoolExecutor(threads)
    try:
        running = [pool.submit(on_chosen_device, item) for item in islice(waiting, 2 * threads)]
        while running:
            result = running.pop(0).result()
            running += [pool.submit(on_chosen_device, item) for item in islice(waiting, 1)]
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
