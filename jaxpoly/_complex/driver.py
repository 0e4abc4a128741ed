"""Runs the kernel to the end. It rules on doubts as they come, and starts again if a buffer overflows."""

from collections.abc import Callable
from functools import cache
from math import prod

import jax
import numpy as np
from jaxtyping import Int

from jaxpoly._complex import device, limits
from jaxpoly._complex.device import Tally, Workspace
from jaxpoly._complex.limits import Limit
from jaxpoly._complex.problem import Problem
from jaxpoly._complex.progress import Progress
from jaxpoly._complex.referee import Referee
from jaxpoly._complex.skeleton import Skeleton
from jaxpoly._errors import JaxpolyError
from jaxpoly._kernel import Cursor, Plan, Selection, Vertices, first_vertices, prepare

_SALTS = 8  # a run meets a collision with a chance of about 1 in 10^9 for each vertex


def extract(problem: Problem, limit: Limit, progress: Progress) -> Skeleton:
    """The skeleton of one network."""
    plan, salt, tally = limit.start(problem.columns), 0, Tally()
    while salt < _SALTS:
        skeleton, cursor = run(plan, problem, tally, progress.show, salt)
        if cursor.collided:
            salt += 1
        elif cursor.needed:
            plan = limit.grow(plan, problem.columns, cursor)
        else:
            limits.remember(plan)
            return skeleton
    raise JaxpolyError(
        "The vertices do not pair up into edges, so the device's float64 arithmetic is not what the error "
        "bound assumes. Unset any fast-math XLA_FLAGS, or run on the CPU."
    )


def run(plan: Plan, problem: Problem, tally: Tally, show: Callable[[int], None], salt: int = 0) -> tuple[Skeleton, Cursor]:
    """One attempt, on one network or a stack. A member that overflowed or collided gets no vertices."""
    referee = cache(lambda member: Referee(problem[member] if problem.batch else problem, tally))
    with np.errstate(all="ignore"):
        weights = prepare(problem.layers, problem.bounds, problem.seeds, plan.layout, np)
    packed, given = first_vertices(problem.seeds, problem.batch, plan, np, salt)
    with device.eagerly():
        workspace = Workspace(plan, problem.batch, tally)
        budget = max(limits.budget(plan) // prod(problem.batch), plan.tile)
        if budget < plan.capacity:
            weights = workspace.put(weights)
        while True:
            packed, given = workspace.advance(weights, packed, given, budget)
            cursor = Cursor(*np.moveaxis(packed[..., None], -2, 0))  # views, through which `ruled` is moved on
            failed = (cursor.needed > 0) | (cursor.collided > 0)
            show(int(cursor.located.sum()))
            if failed.all():
                return Skeleton.of(problem, [_rows(given.vertices, 0, 0, plan)], tally), Cursor(*packed.T)
            if (pending := np.minimum(cursor.doubts - cursor.ruled, plan.window)).any():
                given = _rule(jax.tree.map(np.array, workspace.fetch(given)), pending.reshape(-1), referee, plan)
                cursor.ruled[...] += pending
            elif ((cursor.layer == len(problem.layers)) & (cursor.located == cursor.count)).all():
                break
        found, counts = workspace.fetch(workspace.store.vertices), np.where(failed, 0, cursor.count).reshape(-1)
        skeleton = Skeleton.of(problem, [_rows(found, *member, plan) for member in enumerate(counts)], tally)
        if not failed.any():
            workspace.release()
    return skeleton, Cursor(*packed.T)


def _rule(doubts: Selection, pending: Int[np.ndarray, " members"], referee: Callable[[int], Referee], plan: Plan) -> Selection:
    for member in np.flatnonzero(pending).tolist():
        vertices = _rows(doubts.vertices, member, pending[member], plan)
        for part, ruled in zip(vertices, referee(member).rule(vertices), strict=True):
            part[...] = ruled
    return doubts


def _rows(vertices: Vertices, member: int, count: int, plan: Plan) -> Vertices:
    """A view of one member's first rows."""
    return Vertices(*(np.asarray(part)[(member, slice(count)) if plan.batched else slice(count)] for part in vertices))
