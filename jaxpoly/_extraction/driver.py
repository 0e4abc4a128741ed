"""One run of the kernel, launch after launch, to its end."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpoly._extraction import plans
from jaxpoly._extraction.doubts import Doubts, Exact
from jaxpoly._extraction.programs import refusing_when_full
from jaxpoly._extraction.settings import eagerly
from jaxpoly._extraction.workspace import Workspace
from jaxpoly._kernel import (
    Cursor,
    Plan,
    Selection,
    Vertices,
    Weights,
    first_cursor,
    first_vertices,
    tables_for,
)
from jaxpoly._problem import Problem
from jaxpoly._problem.tally import Tally


class Attempt(NamedTuple):
    """The vertices may be views of the workspace's buffers. Copy them before it is released."""

    parts: list[Vertices]  # all the members' rows, in order
    counts: Int[np.ndarray, " members"]  # 0 for a member that failed, and for all if the run was called off
    exact_signs: Int[np.ndarray, " members"]
    ruled: Int[np.ndarray, " members"]
    cursor: Cursor
    workspace: Workspace


def run(
    plan: Plan,
    problem: Problem,
    weights: Weights,
    exact_for: Callable[[int], Exact],
    tally: Tally,
    *,
    salt: int = 0,
    members: int | None = None,
    fetches: bool = True,
    goes_on: Callable[[int], bool] = lambda _: True,
) -> Attempt:
    """For one network or a stack, of which only the first `members` may be wanted.

    `goes_on` hears the count of vertices after each launch, and can call the run off. Without `fetches`,
    the vertices stay in the workspace, and there are no parts.
    """
    layout = problem.columns.layout
    tables = tables_for(layout, plan.shape, salt)
    width = prod(problem.batch)
    budget = max(plans.budget(plan) // width, plan.tile)
    packed = first_cursor(problem.domain.corners, problem.batch)
    if members is not None:
        idle = Cursor.of(packed[members:])
        idle.queued[...] = 0
        idle.abandoned[...] = 1

    with eagerly(), refusing_when_full():
        workspace = Workspace(plan, tables, weights, tally)
        device_can_help = problem.errors is None and not plan.settles
        doubts = Doubts(workspace, width, exact_for, layout.words, device_can_help)
        *earlier, given = _corners(plan, problem, weights)
        for window in earlier:
            workspace.advance(packed, window, budget=0)

        counts = np.zeros(width, int)
        while True:
            packed, given = workspace.advance(packed, given, budget)
            cursor = Cursor.of(packed)
            if cursor.has_failed.all() or not goes_on(int(cursor.used.sum())):
                break
            pending = np.minimum(cursor.doubts - cursor.settled, plan.window)
            is_done = (cursor.layer == tables.layers) & (cursor.solved == cursor.queued)
            if pending.any():
                given = doubts.settled(given, int(cursor.doubts.sum()), int(cursor.used.sum()))
                cursor.settled[...] += pending  # the fields are views of `packed`
            elif (is_done | cursor.has_failed).all():
                counts = np.where(cursor.has_failed, 0, cursor.used).reshape(width)
                break
        parts = [part.with_words(layout.words) for part in workspace.vertices(counts)] if fetches else []
    return Attempt(parts, counts, doubts.exact_signs, doubts.ruled, cursor, workspace)


def _corners(plan: Plan, problem: Problem, weights: Weights) -> list[Selection]:
    """A window at a time."""
    corners = problem.domain.corners
    return [
        first_vertices(
            corners, start + np.arange(plan.window), problem.seeds, weights.cutting, plan.shape, np
        )
        for start in range(0, len(corners.basis), plan.window)
    ]
