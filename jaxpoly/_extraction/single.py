"""The skeleton of one network. The run starts again, with more room, if a buffer overflows.

XLA works on a CPU tile with one core. So a large network runs as two streams, one on each side of a
first-layer neuron: the fence. Both find the first layer's vertices and those on the fence.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import jax
import numpy as np

from jaxpoly._errors import JaxpolyError
from jaxpoly._extraction import device, limits
from jaxpoly._extraction.driver import Attempt, Judge, run
from jaxpoly._extraction.estimates import halving_neuron
from jaxpoly._extraction.limits import Limit
from jaxpoly._extraction.reduction import Reduction, reduce
from jaxpoly._kernel import WORD, Plan, Vertices, Weights
from jaxpoly._problem.exact_signs import ExactSigns
from jaxpoly._problem.problem import Problem
from jaxpoly._problem.skeleton import Skeleton
from jaxpoly._problem.tally import Tally

_SALTS = 8  # a run meets a collision with a chance of about 1 in 10^9 for each vertex


def extract(
    problem: Problem,
    limit: Limit,
    show: Callable[[int], None] = lambda _: None,
    expected: float | None = None,
) -> Skeleton:
    """`expected` is for a caller that knows about how many vertices there are, and has threads of its own."""
    reduction = reduce(problem)
    working = problem if reduction is None else reduction.problem
    streams = limits.streams(working.columns) if expected is None else 1
    weights = _fenced(working, streams)
    plan, salt, tally = limit.start(working, streams, expected), 0, Tally()

    def judge_of(_: int) -> Judge:
        return ExactSigns(problem) if reduction is None else reduction.judge()

    while salt < _SALTS:
        attempts = _side_by_side(plan, weights, working, judge_of, tally, salt, show)
        if any(attempt.cursor.collided for attempt in attempts):
            salt += 1
        elif (cursor := max((attempt.cursor for attempt in attempts), key=lambda c: c.needed)).needed:
            attempts.clear()  # frees their buffers
            plan = limit.grow(plan, working.columns, streams, cursor)
        else:
            limits.remember(plan)
            return _joined(attempts, working, int(weights[0].fence[0]), reduction, tally)
    raise JaxpolyError(
        "The vertices do not pair up into edges, so the device's float64 arithmetic is not what the error "
        "bound assumes. Unset any fast-math XLA_FLAGS, or run on the CPU."
    )


def _fenced(problem: Problem, streams: int) -> list[Weights]:
    """Each stream's weights."""
    weights = problem.weights()
    if streams == 1:
        return [weights]
    bit = problem.columns.bits[halving_neuron(problem)]
    return [weights._replace(fence=np.array([bit, side], np.int32)) for side in (0, 1)]


def _side_by_side(
    plan: Plan,
    weights: list[Weights],
    problem: Problem,
    judge_of: Callable[[int], Judge],
    tally: Tally,
    salt: int,
    show: Callable[[int], None],
) -> list[Attempt]:
    """Runs the first stream in this thread. If one fails or is interrupted, the other stops too."""
    counts, called_off, chosen = [0] * len(weights), Event(), device.default()

    def stream(index: int) -> Attempt:
        def goes_on(count: int) -> bool:
            counts[index] = count
            if index == 0:
                show(sum(counts))
            return not called_off.is_set()

        try:
            with jax.default_device(chosen):
                attempt = run(plan, weights[index], problem, judge_of, tally, salt, goes_on)
        except BaseException:
            called_off.set()
            raise
        if attempt.cursor.needed or attempt.cursor.collided:
            called_off.set()
        return attempt

    if len(weights) == 1:
        return [stream(0)]
    pool = ThreadPoolExecutor(1)
    try:
        other = pool.submit(stream, 1)
        return [stream(0), other.result()]
    finally:
        called_off.set()
        pool.shutdown(wait=False)


def _joined(
    attempts: list[Attempt], problem: Problem, fence: int, reduction: Reduction | None, tally: Tally
) -> Skeleton:
    first, *others = (attempt.members[0] for attempt in attempts)
    rows = [np.flatnonzero(_beyond(other, problem, fence)) for other in others]
    count = len(first.basis) + sum(map(len, rows))
    vertices = Vertices(*(np.empty((count, *part.shape[1:]), part.dtype) for part in first))
    for i, part in enumerate(vertices):
        part[: len(first[i])] = first[i]
        for other, own in zip(others, rows, strict=True):
            other[i].take(own, 0, part[len(first[i]) :], mode="clip")
    for attempt in attempts:
        attempt.workspace.release()
    skeleton = Skeleton.of(
        problem, vertices, np.array([count]), np.sum([attempt.exact_signs for attempt in attempts], 0), tally
    )
    if reduction is None:
        return skeleton
    return replace(skeleton, problem=reduction.whole, vertices=reduction.expand(skeleton.vertices))


def _beyond(vertices: Vertices, problem: Problem, fence: int) -> np.ndarray:
    """Which of the second stream's vertices the first did not find."""
    beyond = vertices.basis[:, -1] >= WORD * problem.columns.layout.first_words[1]
    for bits in vertices.basis.T[:-1]:
        beyond &= bits != fence
    return beyond
