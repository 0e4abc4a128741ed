"""Sends the networks of a stack through the kernel a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Int, Shaped

from jaxpoly._complex.members import Stack
from jaxpoly._complex.request import Request
from jaxpoly._complex.tables import Tables, tables_of
from jaxpoly._errors import named
from jaxpoly._extraction.resident import Resident
from jaxpoly._extraction.together import Launch, extract_together, launch_for
from jaxpoly._pieces import may_fold
from jaxpoly._problem import Skeleton
from jaxpoly._problem.problem import needs_axes


@dataclass
class Chunk:
    """Networks that went through the kernel together. What was found may be dropped once it is summarised."""

    members: Int[np.ndarray, " members"]  # their places in the batch
    found: Skeleton | Resident | None
    summaries: Tables = field(default_factory=dict)

    @property
    def skeleton(self) -> Skeleton | None:
        """On the host. Fetching it frees the device's copy."""
        found = self.found
        if isinstance(found, Resident):
            self.found = found = found.fetched()
        return found

    def summary(self, name: str) -> Shaped[np.ndarray, "members columns"]:
        """Takes one of `tables.NAMES`."""
        if name not in self.summaries:
            assert self.found is not None
            self.summaries.update(tables_of(self.found, name))
        return self.summaries[name]


@dataclass(frozen=True)
class Job:
    """Some networks of one stack, which fill one launch or less."""

    request: Request
    members: Int[np.ndarray, " members"]  # their places in the batch
    stack: Stack
    rows: Int[np.ndarray, " members"]  # their places in the stack
    launch: Launch | None  # None if these are so large that each goes alone

    def chunks(self) -> list[Chunk]:
        """Members that overflow the shared buffers go again, alone."""
        together = [] if self.launch is None else self._together(self.launch)
        done = np.concatenate([self.members[:0], *(chunk.members for chunk in together)])
        alone = np.flatnonzero(~np.isin(self.members, done))
        return together + [self._alone(member) for member in alone.tolist()]

    def _together(self, launch: Launch) -> list[Chunk]:
        chunks = []
        for done, found in extract_together(self.request.pose(*self.stack.take(self.rows)), launch):
            chunk = Chunk(self.members[done], found)
            for place in np.flatnonzero(~self.request.limit.allows(found.counts)).tolist():
                assert chunk.skeleton is not None
                with named(chunk.members[place]):
                    self.request.check(chunk.skeleton.member(place))
            chunks.append(chunk)
        return chunks

    def _alone(self, member: int) -> Chunk:
        with named(self.members[member]):
            return Chunk(self.members[[member]], self.request.extract(*self.stack.take(self.rows[member])))


def jobs(request: Request, stack: Stack, share: Int[np.ndarray, " rows"]) -> Iterator[Job]:
    """Splits up some rows of a stack."""
    axes = needs_axes(stack.layers, stack.domain)[share]
    for rows in filter(len, (share[~axes], share[axes])):
        typical = request.pose(*stack.take(rows[0]))
        launch = None if may_fold(typical) else launch_for(typical)
        width = 1 if launch is None else launch.width
        for part in np.split(rows, range(width, len(rows), width)):
            yield Job(request, stack.members[part], stack, part, launch)
