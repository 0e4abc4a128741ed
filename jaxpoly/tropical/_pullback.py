"""The essential terms of F and G, read off the network's regions.

Let M = max(H, G + t). A unit of slope a has F' = a₊H + (1 - a)₊M and G' = G + a₋H + (1 - a)₋M, and the next
layer has H = A₊F' + A₋G' + b and G = A₋F' + A₊G'. So each polynomial is a combination of earlier convex
functions with weights >= 0. On one region every M is one of its arguments, and pulling the weights back to
the input gives the term. A neuron is *live* there if its M gets a positive weight.

Two regions have the same term exactly when they agree on the signs of the live neurons. For where a term is
the maximum, the polynomial is affine, and then so is every convex summand with positive weight. If such an
M meets H at an interior point, H - M is convex with an interior maximum, so M = H throughout; and likewise
for G + t. Going down the layers, each live neuron so keeps one sign on the term's whole region. Terms are
thus told apart by bits alone. No two numbers are compared, and no weight can cancel to zero.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from jaxpoly._bits import pack_in_order, unpack_in_order
from jaxpoly._blocks import blocks
from jaxpoly._exact.digits import integer_matmul
from jaxpoly._topology import distinct
from jaxpoly.tropical._points import Points
from jaxpoly.tropical._regions import Signs
from jaxpoly.tropical._stages import Stage
from jaxpoly.tropical._terms import Terms

TermOfRegion = Int[np.ndarray, " regions"]


def read_off_terms(stages: Sequence[Stage], signs: Signs, numerator: bool) -> tuple[Terms, TermOfRegion]:
    """F or G of a network with one output, and the term that is the maximum on each region."""
    start = np.array([[1, 0, 0] if numerator else [0, 1, 0]])  # weights on F, G and 1
    with np.errstate(all="ignore"):
        steps = [_step(stage, first=depth == 0) for depth, stage in enumerate(stages)]
        rounded, groups = _pull_back(steps, signs, start.astype(np.float64))
    if np.isfinite(rounded).all() and not _may_underflow(stages):
        return Terms(partial(_exact_terms, stages, signs, start), rounded, essential=True), groups
    points, groups = _pull_back_exactly(stages, signs, start)
    return Terms(points, essential=True), groups


def _exact_terms(stages: Sequence[Stage], signs: Signs, start: Int[np.ndarray, "1 3"]) -> Points:
    return _pull_back_exactly(stages, signs, start)[0]


def _pull_back_exactly(
    stages: Sequence[Stage], signs: Signs, start: Int[np.ndarray, "1 3"]
) -> tuple[Points, TermOfRegion]:
    """Each step is multiplied by an integer that clears its denominators."""
    steps = []
    scale = 1
    for depth, stage in enumerate(stages):
        rows, below = Points.of(np.vstack([stage.kernel, stage.bias, stage.thresholds]))
        slopes, one = Points.of(stage.slopes)
        steps.append(_step(Stage(rows[:-2], rows[-2], slopes, rows[-1], stage.bent), depth == 0, below, one))
        scale *= below * one
    rows, groups = _pull_back(steps, signs, start.astype(object))
    return Points(rows, scale), groups


class _Step(NamedTuple):
    """Takes weights on one stage's (F', G', 1) to weights on the last one's, or on the input's (x, 1)."""

    bend: Shaped[np.ndarray, "2 units"]  # what M gets from F' and from G'
    straight: Shaped[np.ndarray, "rows columns"]  # all that does not pass through M
    on: Shaped[np.ndarray, "units columns"]  # H
    off: Shaped[np.ndarray, "units columns"]  # G + t


def _step(stage: Stage, first: bool, below: int = 1, one: int = 1) -> _Step:
    """In the stage's own number type. Its slopes have the denominator `one`, and the rest `below`."""
    plus = np.maximum(stage.kernel.T, 0)
    minus = np.maximum(-stage.kernel.T, 0)
    width = len(stage.kernel) * (1 if first else 2)  # at the input, G = 0
    h = np.column_stack([np.hstack([plus, minus])[:, :width], stage.bias])
    g = np.column_stack([np.hstack([minus, plus])[:, :width], 0 * stage.bias])
    a = stage.slopes[:, None]
    constant = np.eye(1, width + 1, width, dtype=h.dtype) * below * one
    straight = np.vstack([np.maximum(a, 0) * h, one * g + np.maximum(-a, 0) * h, constant])
    bend = np.maximum([one - stage.slopes, stage.slopes - one], 0)
    return _Step(bend, straight, h, np.column_stack([g[:, :-1], stage.thresholds]))


def _may_underflow(stages: Sequence[Stage]) -> bool:
    """Whether the product along some path could be too small to be seen as positive in float64."""
    factors = (
        np.abs(array) for stage in stages for array in (stage.kernel, [stage.slopes, 1 - stage.slopes])
    )
    return sum(np.log2(array.min(where=array > 0, initial=1)) for array in factors) < -1000


def _pull_back(
    steps: Sequence[_Step], signs: Signs, weights: Shaped[np.ndarray, "1 3"]
) -> tuple[Shaped[np.ndarray, "terms columns"], TermOfRegion]:
    """Regions share a row of weights for as long as their live neurons have agreed."""
    product = integer_matmul if weights.dtype == object else np.matmul
    # A slice starts with a wide linear step. Multiplying it out spares each region a row of that width.
    while len(steps) > 1 and not steps[0].bend.any():
        bend, *maps = steps[1]
        steps = [_Step(bend, *(product(own, steps[0].straight) for own in maps)), *steps[2:]]
        signs = signs[1:]
    groups = np.zeros(len(signs[0]), dtype=np.int64)
    for depth, step in reversed(list(enumerate(steps))):
        units = len(step.on)
        bends = weights[:, :units] * step.bend[0]
        if step.bend[1].any():
            bends += weights[:, units:-1] * step.bend[1]
        # Each group splits by the signs of its live neurons. A new group is known by its first region.
        first = distinct(signs[depth] & pack_in_order(bends > 0).take(groups, 0), groups)
        is_first = first == np.arange(len(first))
        member = np.flatnonzero(is_first)
        parents = groups[member]
        active = unpack_in_order(signs[depth].take(member, 0), units)
        weights = product(weights, step.straight).take(parents, 0)
        for tile in blocks(len(member), 2 * units):
            bend = bends.take(parents[tile], 0)
            on = bend * active[tile]
            weights[tile] += product(on, step.on) + product(bend - on, step.off)
        groups = (np.cumsum(is_first) - 1).take(first)
    return weights, groups
