"""Sends the networks of a stack through the kernel a chunk at a time, and tabulates each chunk at once."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

from jaxpoly._complex.members import Stack
from jaxpoly._complex.request import Request
from jaxpoly._errors import named
from jaxpoly._extraction import choice, estimates, rows
from jaxpoly._extraction.counts import cell_counts
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._extraction.runner import Runner
from jaxpoly._extraction.strategies import Strategy
from jaxpoly._geometry import measures
from jaxpoly._kernel import Plan
from jaxpoly._pieces import has_many_logits, may_reduce
from jaxpoly._problem import Skeleton
from jaxpoly._problem.problem import needs_axes
from jaxpoly._topology import betti_numbers, components

ON_BOUNDARY = ("betti", "compactified", "components")
NAMES = ("f_vectors", "num_regions", "measures", *ON_BOUNDARY)
Tables = dict[str, Shaped[np.ndarray, "members _"]]


@dataclass
class Chunk:
    """Networks that went through the kernel together."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    found: Skeleton  # its rows are in no particular order, and may be on a GPU

    @property
    def skeleton(self) -> Skeleton:
        """On the host. Fetching it frees the device's copy."""
        self.found = rows.fetched(self.found)
        return self.found

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, (self.members, self.skeleton)  # a copy needs no device


@dataclass(frozen=True)
class Job:
    """Some networks of one stack, which fill one launch or less."""

    request: Request
    stack: Stack
    places: Int[np.ndarray, " members"]  # in the stack
    strategy: Strategy | None = None  # None if these are so large that each goes alone
    plan: Plan | None = None
    width: int = 1  # of a launch

    @property
    def threads(self) -> int:
        """How many jobs like this may be under way. Small networks in NumPy hold the interpreter's lock."""
        if self.strategy is None:
            return 2  # each may take several cores itself
        return min(self.strategy.threads(), 8 * len(self.strategy.devices)) or 1

    def chunks(self) -> list[Chunk]:
        """Members that overflow the shared buffers go again, alone."""
        together = self._together()
        done = [member for chunk in together for member in chunk.members]
        alone = self.places[~np.isin(self.stack.members[self.places], done)]
        return together + [self._alone(place) for place in alone.tolist()]

    def _together(self) -> list[Chunk]:
        """A launch that the device has no memory for is halved."""
        if self.strategy is None or self.plan is None or not self.width:
            return []
        problem = self.request.pose(*self.stack.take(self.places))
        try:
            found = Runner(self.strategy, self.request.limit, self.plan.room).find_stack(
                problem, self.plan, self.width
            )
        except DeviceFull:
            halves = filter(len, np.split(self.places, [self.width // 2]))
            return [
                chunk
                for own in halves
                for chunk in replace(self, places=own, width=self.width // 2)._together()
            ]
        chunk = Chunk(self.stack.members[self.places[found.counts > 0]], found.without_empty_members())
        for place in np.flatnonzero(~self.request.limit.allows(found.counts[found.counts > 0])).tolist():
            with named(chunk.members[place]):
                self.request.check(chunk.skeleton.member(place))
        return [chunk] if len(chunk.members) else []

    def _alone(self, place: int) -> Chunk:
        with named(self.stack.members[place]):
            return Chunk(self.stack.members[[place]], self.request.extract(*self.stack.take(place)))


def jobs(request: Request, stack: Stack, wanted: Int[np.ndarray, " places"]) -> Iterator[Job]:
    """Splits up some networks of a stack."""
    if has_many_logits(stack.layers, stack.domain):  # each network has its own that are never top
        yield from (Job(request, stack, own) for own in wanted[:, None])
        return
    axes = needs_axes(stack.layers, stack.domain)[wanted]
    for places in filter(len, (wanted[~axes], wanted[axes])):
        typical = request.pose(*stack.take(places[0]))
        size = estimates.likely_rows(typical)
        strategy = None if may_reduce(typical) else choice.strategy_for(typical.columns, size, len(places))
        if strategy is None or size > strategy.largest_in_stack:
            yield from (Job(request, stack, own) for own in places[:, None])
            continue
        plan = strategy.stack_plan(strategy.shape(typical), size)
        width = strategy.width(plan, len(places))
        for turn, own in enumerate(np.split(places, range(width, len(places), width))):
            yield Job(request, stack, own, strategy.turn(turn), plan, width)


def blank_tables(members: int, dimension: int) -> Tables:
    """For networks of up to this many inputs. A row is -1 until it is known."""
    widths = {"num_regions": 1, "measures": 1, "components": 2}
    shapes = {name: (members, widths.get(name, dimension + 1)) for name in NAMES}
    return {name: np.full(shapes[name], -1.0 if name == "measures" else -1) for name in NAMES}


def tables_of(skeleton: Skeleton, names: Collection[str]) -> Tables:
    """The tables with some of the NAMES, and any others that come with them for nothing."""
    tables = {}
    if "f_vectors" in names:
        tables["f_vectors"] = cell_counts(skeleton)
    if "num_regions" in names:
        tables["num_regions"] = cell_counts(skeleton, hidden=True)[:, -1:]
    if not {"measures", *ON_BOUNDARY} & set(names):
        return tables

    skeleton, count = rows.near_boundary(skeleton), len(skeleton.counts)
    boundary = skeleton.cells(skeleton.columns.boundary())
    tables["components"] = components(boundary.fine, count)
    if "measures" in names:
        tables["measures"] = measures(skeleton, boundary, skeleton.columns.dimension - 1)[:, None]
    for name in {"betti", "compactified"} & set(names):
        tables[name] = betti_numbers(boundary.fine, count, compactified=name == "compactified")
    return tables
