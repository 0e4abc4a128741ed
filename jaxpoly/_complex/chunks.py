"""Sends the networks of a stack through the kernel a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._complex import device, limits
from jaxpoly._complex.driver import run
from jaxpoly._complex.problem import needs_axes, read_domain, select
from jaxpoly._complex.request import Request
from jaxpoly._complex.skeleton import Skeleton
from jaxpoly._errors import JaxpolyError
from jaxpoly._network import Layer
from jaxpoly._topology import betti_numbers, components

SUMMARIES = ("f_vectors", "betti", "compactified", "components")
Item, Result = TypeVar("Item"), TypeVar("Result")


@dataclass
class Chunk:
    """Networks that went through the kernel together. Its skeleton may be dropped once it is summarised."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    skeleton: Skeleton | None
    summaries: dict[str, Int[np.ndarray, "members columns"]] = field(default_factory=dict)

    def summarise(self, names: Sequence[str]) -> None:
        if not (names := [name for name in names if name not in self.summaries]):
            return
        assert self.skeleton is not None
        count, columns = len(self.members), self.skeleton.columns
        if "f_vectors" in names:
            cells = self.skeleton.cells()
            counts = [np.bincount(cells[k].member, minlength=count) for k in range(columns.dimension + 1)]
            self.summaries["f_vectors"] = np.stack(counts, 1)
        if names != ["f_vectors"]:
            boundary = self.skeleton.cells(columns.boundary()).fine
            self.summaries["components"] = components(boundary, count)
            for name in {"betti", "compactified"} & set(names):
                self.summaries[name] = betti_numbers(boundary, count, name == "compactified")


@dataclass(frozen=True)
class Job:
    """Some networks of one stack, which fill one launch or less."""

    request: Request
    members: Int[np.ndarray, " members"]  # their places in the batch
    layers: Sequence[Layer]  # the whole stack, folded
    rows: Int[np.ndarray, " members"]  # their places in the stack
    width: int  # the networks in a launch, or 0 if these are so large that each goes alone

    def chunks(self) -> list[Chunk]:
        """Members that overflow the shared buffers go again, alone."""
        together, alone = [], np.arange(len(self.rows))
        if self.width:
            problem = self.request.pose(select(self.layers, np.resize(self.rows, self.width)))
            plan = limits.batch_plan(problem.columns)
            skeleton, cursor = run(plan, problem, members=len(self.rows))
            failed = (cursor.needed + cursor.collided)[: len(self.rows)] > 0
            if failed.mean() > 1 / 4:
                limits.outgrow(plan)
            alone, done = np.flatnonzero(failed), np.flatnonzero(~failed)
            for member in done[~self.request.limit.allows(skeleton.counts[done])]:
                with named(self.members[member]):
                    self.request.check(skeleton.member(member))
            if len(done):
                part = replace(skeleton, problem=problem[done], counts=skeleton.counts[done])
                together = [Chunk(self.members[done], replace(part, exact_signs=skeleton.exact_signs[done]))]
        return together + [self._alone(member) for member in alone]

    def _alone(self, member: int) -> Chunk:
        with named(self.members[member]):
            return Chunk(self.members[[member]], self.request.extract(select(self.layers, self.rows[member])))


def jobs(request: Request, members: Int[np.ndarray, " members"], layers: Sequence[Layer]) -> Iterator[Job]:
    """This host's share of a stack."""
    share = np.flatnonzero(members % jax.process_count() == jax.process_index())
    axes = needs_axes(layers, read_domain(request.domain, layers))[share]
    for rows in filter(len, (share[~axes], share[axes])):
        width = limits.batch_width(request.pose(select(layers, rows[0])).columns, len(rows))
        for part in np.split(rows, range(max(width, 1), len(rows), max(width, 1))):
            yield Job(request, members[part], layers, part, width)


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order, with only a few under way, so that the host works while the device does."""
    threads, chosen, waiting = device.threads(), device.default(), iter(items)

    def on_chosen_device(item: Item) -> Result:
        with jax.default_device(chosen):
            return work(item)

    # The first compiles what the others need, so it goes alone.
    yield from map(work, islice(waiting, 1))
    pool = ThreadPoolExecutor(threads)
    try:
        running = [pool.submit(on_chosen_device, item) for item in islice(waiting, 2 * threads)]
        while running:
            result = running.pop(0).result()
            running += [pool.submit(on_chosen_device, item) for item in islice(waiting, 1)]
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def named(index: int) -> Iterator[None]:
    try:
        yield
    except JaxpolyError as error:
        raise type(error)(f"Network {index}: {error}") from error
