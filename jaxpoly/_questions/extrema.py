"""The least and the greatest value of one output.

The output is affine on each cell. So it is unbounded if it rises along some ray, and otherwise is greatest
at a vertex. Where the domain holds whole lines, the helpers' cuts supply the vertices and the rays.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._bits import is_finite
from jaxpoly._morse import VertexValues
from jaxpoly._problem import Skeleton


class Extrema(NamedTuple):
    """The range of an output, and a point where each end is reached. An infinite end has None."""

    minimum: float
    maximum: float
    argmin: Float[np.ndarray, " d"] | None
    argmax: Float[np.ndarray, " d"] | None


class End(NamedTuple):
    value: Fraction
    rounded: float
    point: Float[np.ndarray, " d"]


def as_extrema(least: End | None, most: End | None) -> Extrema:
    values = (least.rounded if least else -np.inf), (most.rounded if most else np.inf)
    return Extrema(*values, least.point if least else None, most.point if most else None)


def ends(
    skeleton: Skeleton, rows: Int[np.ndarray, " vertices"], output: int, sides: Sequence[int]
) -> Iterator[End | None]:
    """The minimum for a side of -1 and the maximum for 1, or None if infinite. `rows` are the vertices."""
    function = VertexValues(skeleton, output)
    slopes = function.slope_signs(np.flatnonzero(~is_finite(skeleton.vertices.zero)))
    values, errors = function.estimates(rows)
    for side in sides:
        if (slopes == side).any():
            yield None
            continue
        contenders = rows[side * values + errors >= (side * values - errors).max()]
        winner = contenders[[np.argmax(side * function.ranks(contenders))]]
        point = skeleton.rounded_points(winner)[0]
        yield End(function.exact(winner)[0], float(function.rounded(winner)[0]), point + 0.0)
