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
    Layout,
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


class Start(NamedTuple):
    """What the device is given for a run, of one network or of a stack."""

    weights: Weights
    cursor: Int[np.ndarray, "*batch fields"]
    corners: list[Selection]  # a window at a time

    @classmethod
    def of(cls, problem: Problem, plan: Plan, windows: int = 1) -> "Start":
        """With at least so many windows."""
        weights = problem.weights(plan.shape)
        corners = problem.domain.corners
        firsts = range(0, max(len(corners.basis), windows * plan.window), plan.window)
        rows = np.arange(plan.window)
        given = [
            first_vertices(corners, i + rows, problem.seeds, weights.cutting, plan.shape, np) for i in firsts
        ]
        return cls(weights, first_cursor(corners, problem.batch), given)

    def idle_after(self, members: int) -> "Start":
        """For a stack whose later members only fill the launch."""
        cursor = self.cursor.copy()
        idle = Cursor.of(cursor[members:])
        idle.queued[...] = 0
        idle.abandoned[...] = 1
        return self._replace(cursor=cursor)


def run(
    plan: Plan,
    layout: Layout,
    start: Start,
    exact_for: Callable[[int], Exact],
    tally: Tally,
    *,
    salt: int = 0,
    fetches: bool = True,
    goes_on: Callable[[int], bool] = lambda _: True,
) -> Attempt:
    """`goes_on` hears the count of vertices after each launch, and can call the run off.

    Without `fetches`, the vertices stay in the workspace, and there are no parts.
    """
    weights, packed, corners = start
    tables = tables_for(layout, plan.shape, salt)
    width = prod(packed.shape[:-1])
    budget = max(plans.budget(plan) // (width if plan.batched else 1), plan.tile)

    with eagerly(), refusing_when_full():
        workspace = Workspace(plan, tables, weights, tally)
        device_can_help = bool(np.any(weights.is_exact)) and not plan.settles
        doubts = Doubts(workspace, width, exact_for, layout.words, device_can_help)
        *earlier, given = corners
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
