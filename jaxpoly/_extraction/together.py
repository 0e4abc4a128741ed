"""The skeletons of many small networks, from one run in which they go in step."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxpoly._extraction import estimates, plans, reduction
from jaxpoly._extraction.driver import run
from jaxpoly._extraction.programs import DeviceFull
from jaxpoly._kernel import Plan, Vertices
from jaxpoly._problem import ExactSigns, Problem, Skeleton
from jaxpoly._problem.tally import Tally


class Launch(NamedTuple):
    plan: Plan
    width: int  # the networks in it


def launch_for(typical: Problem) -> Launch | None:
    """For networks like this one, or None if each should go alone."""
    rows = estimates.likely_rows(typical)
    room = plans.batch_room(rows)
    if room is None or reduction.may_reduce(typical):
        return None
    plan = plans.batch_plan(typical.columns.layout.shared_shape, room, rows)
    return Launch(plan, plans.batch_width(plan))


def extract_together(problem: Problem, launch: Launch) -> tuple[Int[np.ndarray, " done"], Skeleton | None]:
    """Which members of a stack fitted the launch's buffers, and their skeleton. The others must go alone."""
    (count,) = problem.batch
    padded = problem if count == launch.width else problem[np.arange(launch.width) % count]
    weights = padded.weights(launch.plan.shape)
    tally = Tally()
    try:
        attempt = run(
            launch.plan, padded, weights, lambda member: ExactSigns(problem[member]), tally, members=count
        )
    except DeviceFull:
        return np.zeros(0, int), None
    done = np.flatnonzero(attempt.counts)
    skeleton = None
    if len(done):
        vertices = Vertices(*map(np.concatenate, zip(*attempt.parts, strict=True)))
        skeleton = Skeleton.of(
            problem[done],
            vertices,
            attempt.counts[done],
            attempt.exact_signs[done],
            tally,
            attempt.ruled[done],
        )
    attempt.workspace.release()
    return done, skeleton
