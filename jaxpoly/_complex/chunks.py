"""Sends the networks of a stack through the kernel a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int, Shaped

from jaxpoly._complex.members import Stack
from jaxpoly._complex.request import Request
from jaxpoly._complex.tables import Tables, tables_of
from jaxpoly._errors import named
from jaxpoly._extraction import limits
from jaxpoly._extraction.driver import run
from jaxpoly._kernel import Vertices
from jaxpoly._problem.exact_signs import ExactSigns
from jaxpoly._problem.problem import needs_axes
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._problem.tally import Tally


@dataclass
class Chunk:
    """Networks that went through the kernel together. Its skeleton may be dropped once it is summarised."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    skeleton: Skeleton | None
    summaries: Tables = field(default_factory=dict)

    def summary(self, name: str) -> Shaped[np.ndarray, "members columns"]:
        """Takes one of `tables.NAMES`."""
        if name not in self.summaries:
            assert self.skeleton is not None
            self.summaries.update(tables_of(self.skeleton, name))
        return self.summaries[name]


@dataclass(frozen=True)
class Job:
    """Some networks of one stack, which fill one launch or less."""

    request: Request
    members: Int[np.ndarray, " members"]  # their places in the batch
    stack: Stack
    rows: Int[np.ndarray, " members"]  # their places in the stack
    width: int  # the networks in a launch, or 0 if these are so large that each goes alone

    def chunks(self) -> list[Chunk]:
        """Members that overflow the shared buffers go again, alone."""
        together = self._together() if self.width else []
        alone = np.flatnonzero(~np.isin(self.members, [chunk.members for chunk in together]))
        return together + [self._alone(member) for member in alone.tolist()]

    def _together(self) -> list[Chunk]:
        problem = self.request.pose(*self.stack.take(np.resize(self.rows, self.width)))
        plan, tally = limits.batch_plan(problem.columns), Tally()
        attempt = run(plan, problem.weights(), problem, lambda member: ExactSigns(problem[member]), tally)
        counts = np.array([len(member.basis) for member in attempt.members[: len(self.rows)]])
        done = np.flatnonzero(counts)
        if len(done) < 7 / 8 * len(counts):
            limits.outgrow(plan)
        vertices = Vertices(*map(np.concatenate, zip(*attempt.members[: len(counts)], strict=True)))
        attempt.workspace.release()
        skeleton = Skeleton.of(problem[done], vertices, counts[done], attempt.exact_signs[done], tally)
        for place in np.flatnonzero(~self.request.limit.allows(counts[done])).tolist():
            with named(self.members[done[place]]):
                self.request.check(skeleton.member(place))
        return [Chunk(self.members[done], skeleton)] if len(done) else []

    def _alone(self, member: int) -> Chunk:
        with named(self.members[member]):
            return Chunk(self.members[[member]], self.request.extract(*self.stack.take(self.rows[member])))


def jobs(request: Request, stack: Stack, share: Int[np.ndarray, " rows"]) -> Iterator[Job]:
    """Splits up some rows of a stack."""
    axes = needs_axes(stack.layers, stack.domain)[share]
    for rows in filter(len, (share[~axes], share[axes])):
        width = limits.batch_width(request.pose(*stack.take(rows[0])), len(rows))
        for part in np.split(rows, range(max(width, 1), len(rows), max(width, 1))):
            yield Job(request, stack.members[part], stack, part, width)
