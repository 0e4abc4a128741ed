"""Finding the region that holds a point."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxpoly import _memory
from jaxpoly._bits import pack
from jaxpoly._blocks import blocks
from jaxpoly._errors import InputError
from jaxpoly._exact import ExactNetwork
from jaxpoly._layers.arrays import as_numpy
from jaxpoly._problem.problem import Problem
from jaxpoly._topology import Cells, Index


class Locator:
    """Works out the signs beside a point exactly, and looks them up among the regions' signs."""

    def __init__(self, problem: Problem, regions: Cells) -> None:
        self._problem = problem
        self._network = ExactNetwork(problem.true_layers)
        _memory.require(
            len(regions) * (16 * regions.signs.words + 64), f"An index of {len(regions):,} regions"
        )
        self._index = Index(problem.columns.names(regions.positive, regions.zero, walls=False))

    def __call__(self, points: ArrayLike) -> Int[np.ndarray, " *points"]:
        array = read_points(points, self._problem.columns.dimension)
        flat = array.reshape(-1, array.shape[-1])
        inside = self._problem.domain.contains(flat)
        found = np.full(len(flat), -1)
        found[inside] = self._find(flat[inside])
        return found.reshape(array.shape[:-1])

    def _find(self, points: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
        """The region that is entered from each point by ever smaller steps into the domain."""
        columns = self._problem.columns
        found = np.empty(len(points), np.int64)
        for block in blocks(len(points), len(columns.bits) // 4):
            signs = self._network.signs_beside(points[block], *self._problem.domain.ways_in(points[block]))
            positive = pack(signs > 0, columns.bits, columns.layout.words)
            zero = pack(signs == 0, columns.bits, columns.layout.words)
            found[block] = self._index.find(np.hstack(columns.relabel(positive, zero)))
        return found


def read_points(points: ArrayLike, d: int) -> Float[np.ndarray, "*points d"]:
    array = as_numpy(points, "points").astype(np.float64)
    if array.shape[-1:] != (d,):
        raise InputError(f"Got points of shape {array.shape}, but expected (..., {d}): one point a row.")
    if not np.isfinite(array).all():
        raise InputError("Some points hold NaN or infinity, which lie in no region. Leave them out.")
    return array
