"""Runs the kernel to the end. It rules on doubts as they come, and starts again if a buffer overflows."""

from collections.abc import Callable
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
        skeleton, cursor = run(plan, problem, tally=tally, show=progress.show, salt=salt)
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


def run(
    plan: Plan,
    problem: Problem,
    *,
    members: int = 1,
    tally: Tally | None = None,
    show: Callable[[int], None] = lambda _: None,
    salt: int = 0,
) -> tuple[Skeleton, Cursor]:
    """One attempt, on one network or the first `members` of a stack. One that fails gets no vertices."""
    tally, referees = tally or Tally(), _Referees(problem)
    with np.errstate(all="ignore"):
        weights = prepare(problem.layers, problem.bounds, problem.seeds, plan.layout, np)
    packed, given = first_vertices(problem.seeds, problem.batch, plan, np, salt)
    found = given.vertices
    with device.eagerly():
        workspace = Workspace(plan, problem.batch, tally)
        budget = max(limits.budget(plan) // prod(problem.batch), plan.tile)
        if budget < plan.capacity:
            weights = workspace.put(weights)
        while True:
            packed, given = workspace.advance(weights, packed, given, budget)
            cursor = Cursor(*np.moveaxis(packed[..., None], -2, 0))  # views, so that `ruled` can be moved on
            failed = (cursor.needed > 0) | (cursor.collided > 0)
            show(int(cursor.located.sum()))
            if failed.all():
                break
            if (pending := np.minimum(cursor.doubts - cursor.ruled, plan.window)).any():
                given = referees.rule(jax.tree.map(np.array, workspace.fetch(given)), pending.reshape(-1))
                cursor.ruled[...] += pending
            elif ((cursor.layer == len(problem.layers)) & (cursor.located == cursor.count)).all():
                found = workspace.fetch(workspace.store.vertices)
                break
        counts = np.where(failed, 0, cursor.count).reshape(-1)[:members]
        parts = [_rows(found, problem, *member) for member in enumerate(counts)]
        skeleton = Skeleton.of(problem, parts, referees.exact_signs(members), tally)
        if not failed.any():
            workspace.release()
    return skeleton, Cursor(*packed.T)


class _Referees(dict[int, Referee]):
    """One for each member that has had a doubt."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def __missing__(self, member: int) -> Referee:
        return self.setdefault(
            member, Referee(self._problem[member] if self._problem.batch else self._problem)
        )

    def rule(self, doubts: Selection, pending: Int[np.ndarray, " members"]) -> Selection:
        for member in np.flatnonzero(pending).tolist():
            vertices = _rows(doubts.vertices, self._problem, member, pending[member])
            for part, ruled in zip(vertices, self[member].rule(vertices), strict=True):
                part[...] = ruled
        return doubts

    def exact_signs(self, members: int) -> Int[np.ndarray, " members"]:
        return np.array([self[member].exact_signs if member in self else 0 for member in range(members)])


def _rows(vertices: Vertices, problem: Problem, member: int, count: int) -> Vertices:
    """A view of one member's first rows."""
    return Vertices(*(part[member, :count] if problem.batch else part[:count] for part in vertices))
