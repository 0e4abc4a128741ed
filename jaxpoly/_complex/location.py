"""Finding the region that holds a point."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxpoly._bits import pack
from jaxpoly._blocks import in_blocks
from jaxpoly._errors import InputError
from jaxpoly._exact import ExactNetwork
from jaxpoly._layers.arrays import as_numpy
from jaxpoly._problem.problem import Problem
from jaxpoly._topology import Index


def regions_at(problem: Problem, regions: Index, points: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """The region that is entered from each point by ever smaller steps into the domain, or -1 off it.

    `regions` holds the `Columns.names` of the regions.
    """
    columns, network = problem.columns, ExactNetwork(problem.true_layers)
    found = np.full(len(points), -1)
    for some in in_blocks(np.flatnonzero(problem.domain.contains(points)), len(columns.bits) // 4):
        signs = network.signs_beside(points[some], *problem.domain.ways_in(points[some]))
        positive, zero = (pack(signs == sign, columns.bits, columns.layout.words) for sign in (1, 0))
        found[some] = regions.find(np.hstack(columns.relabel(positive, zero)))
    return found


def read_points(points: ArrayLike, d: int) -> Float[np.ndarray, "*points d"]:
    array = as_numpy(points, "points").astype(np.float64)
    if array.shape[-1:] != (d,):
        raise InputError(f"Got points of shape {array.shape}, but expected (..., {d}): one point a row.")
    if not np.isfinite(array).all():
        raise InputError("Some points hold NaN or infinity, which lie in no region. Leave them out.")
    return array
