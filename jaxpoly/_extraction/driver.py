"""One run of the kernel to its end, with the host ruling on doubts as they come."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._extraction import device, limits
from jaxpoly._extraction.device import Workspace
from jaxpoly._kernel import Cursor, Plan, Selection, Vertices, Weights, first_vertices
from jaxpoly._problem.problem import Problem
from jaxpoly._problem.tally import Tally


class Judge(Protocol):
    """A `ExactSigns`, or whatever stands in for one."""

    @property
    def exact_signs(self) -> int: ...

    def rule(self, vertices: Vertices) -> Vertices: ...


class Attempt(NamedTuple):
    """The vertices are views of the workspace's buffers. Copy them before it is released."""

    members: list[Vertices]  # none for a member that failed
    exact_signs: Int[np.ndarray, " members"]
    cursor: Cursor
    workspace: Workspace


def run(
    plan: Plan,
    weights: Weights,
    problem: Problem,
    judge_of: Callable[[int], Judge],
    tally: Tally,
    salt: int = 0,
    goes_on: Callable[[int], bool] = lambda _: True,
) -> Attempt:
    """For one network or a stack. `goes_on` hears the count of vertices, and can call the run off."""
    batch, judges = weights.drift.shape, _Judges(judge_of, plan.batched)
    packed, given = first_vertices(problem.domain.corners, problem.seeds, plan, np, salt)
    found, counts = given.vertices, np.zeros(prod(batch), int)
    with device.eagerly():
        workspace = Workspace(plan, batch, tally)
        budget = max(limits.budget(plan) // prod(batch), plan.tile)
        if budget < plan.capacity:
            weights = workspace.put(weights)
        while True:
            packed, given = workspace.advance(weights, packed, given, budget)
            cursor = Cursor(*np.moveaxis(packed[..., None], -2, 0))  # views, so that `ruled` can be moved on
            failed = (cursor.needed > 0) | (cursor.collided > 0)
            if failed.all() or not goes_on(int(cursor.located.sum())):
                break
            if (pending := np.minimum(cursor.doubts - cursor.ruled, plan.window)).any():
                given = judges.rule(jax.tree.map(np.array, workspace.fetch(given)), pending.reshape(-1))
                cursor.ruled[...] += pending
            elif ((cursor.layer == len(plan.layout.widths)) & (cursor.located == cursor.used)).all():
                found, counts = (
                    workspace.fetch(workspace.store.vertices),
                    np.where(failed, 0, cursor.used).ravel(),
                )
                break
    members = [_rows(found, plan.batched, *member) for member in enumerate(counts)]
    exact_signs = np.array([judges[i].exact_signs if i in judges else 0 for i in range(len(counts))])
    return Attempt(members, exact_signs, Cursor(*packed.T), workspace)


class _Judges(dict[int, Judge]):
    """One for each member that has had a doubt."""

    def __init__(self, judge_of: Callable[[int], Judge], batched: bool) -> None:
        self._judge_of, self._batched = judge_of, batched

    def __missing__(self, member: int) -> Judge:
        return self.setdefault(member, self._judge_of(member))

    def rule(self, doubts: Selection, pending: Int[np.ndarray, " members"]) -> Selection:
        for member in np.flatnonzero(pending).tolist():
            vertices = _rows(doubts.vertices, self._batched, member, pending[member])
            for part, ruled in zip(vertices, self[member].rule(vertices), strict=True):
                part[...] = ruled
        return doubts


def _rows(vertices: Vertices, batched: bool, member: int, count: int) -> Vertices:
    """A view of one member's first rows."""
    return Vertices(*(part[member, :count] if batched else part[:count] for part in vertices))
