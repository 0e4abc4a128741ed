"""Finding the region that holds a point."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError
from jaxpoly._exact import ExactNetwork
from jaxpoly._layers.arrays import as_numpy
from jaxpoly._problem.columns import pack
from jaxpoly._problem.problem import Problem
from jaxpoly._topology import Cells, Index

_BLOCK = 2**18  # signs at once


class Locator:
    def __init__(self, problem: Problem, regions: Cells) -> None:
        self._problem, self._network = problem, ExactNetwork(problem.layers)
        self._kept = pack(
            np.ones((1, len(bits := problem.columns.public_bits)), bool), bits, regions.zero.shape[1]
        )
        self._index = Index(np.hstack([regions.positive & self._kept, regions.zero & self._kept]))

    def __call__(self, points: ArrayLike) -> Int[np.ndarray, " *points"]:
        d = self._problem.columns.dimension
        array = read_points(points, d)
        flat, bounds = array.reshape(-1, d), self._problem.bounds
        low, high = (-np.inf, np.inf) if bounds is None else bounds
        inside = np.flatnonzero(((low <= flat) & (flat <= high)).all(1))
        found, block = np.full(len(flat), -1), max(_BLOCK // len(self._problem.columns.bits), 1)
        for start in range(0, len(inside), block):
            rows = inside[start : start + block]
            found[rows] = self._find(flat[rows], np.where(flat[rows] < high, 1, -1).astype(np.int8))
        return found.reshape(array.shape[:-1])

    def _find(
        self, points: Float[np.ndarray, "n d"], inward: Int[np.ndarray, "n d"]
    ) -> Int[np.ndarray, " n"]:
        columns, signs = self._problem.columns, self._network.signs_beside(points, inward)
        labels = columns.relabel(*(pack(signs == s, columns.bits, columns.layout.words) for s in (1, 0)))
        return self._index.find(np.hstack(labels))


def read_points(points: ArrayLike, d: int) -> Float[np.ndarray, "*points d"]:
    array = as_numpy(points, "points").astype(np.float64)
    if array.shape[-1:] != (d,):
        raise InputError(f"Got points of shape {array.shape}, but expected (..., {d}): one point a row.")
    if not np.isfinite(array).all():
        raise InputError("Some points hold NaN or infinity, which lie in no region. Leave them out.")
    return array
