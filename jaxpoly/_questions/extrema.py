"""The least and the greatest value of one output.

The output is affine on each cell. So it is unbounded if it rises along some ray, and otherwise is greatest
at a vertex. Where the domain holds whole lines, the helpers' cuts supply the vertices and the rays.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._morse import VertexValues
from jaxpoly._problem import ExactSigns, Skeleton
from jaxpoly._problem.skeleton import take


class Extrema(NamedTuple):
    """The range of an output, and a point where each end is reached. An infinite end has None."""

    minimum: float
    maximum: float
    argmin: Float[np.ndarray, " d"] | None
    argmax: Float[np.ndarray, " d"] | None


def extrema(skeleton: Skeleton, rows: Int[np.ndarray, " vertices"], output: int) -> Extrema:
    """`rows` are the skeleton's finite vertices, of which copies may be left out."""
    function = VertexValues(skeleton, output)
    slopes = function.slope_signs(np.flatnonzero(~skeleton.problem.is_finite(skeleton.vertices.zero)))
    values, errors = function.estimates(rows)

    def end(side: int) -> tuple[float, np.ndarray | None]:
        if (slopes == side).any():
            return side * np.inf, None
        contenders = rows[side * values + errors >= (side * values - errors).max()]
        winner = contenders[[np.argmax(side * function.order(contenders).ranks)]]
        point = ExactSigns(skeleton.problem).points(take(skeleton.vertices, winner))[0]
        return float(function.rounded(winner)[0]), point + 0.0

    minimum, argmin = end(-1)
    maximum, argmax = end(1)
    return Extrema(minimum, maximum, argmin, argmax)
