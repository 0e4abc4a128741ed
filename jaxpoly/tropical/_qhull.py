"""Qhull's planes in floats, and the limit on how many there may be.

Qhull cannot be interrupted, and in high dimensions a few points make billions of facets. So there the hull
is approached through growing subsets of the points, whose facets foretell those of the whole.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._errors import TooLargeError

MAX_FACETS = 200_000
_SAFE_DIMENSION = 3  # up to which the facets are in proportion to the points
_ENOUGH_TO_FORECAST = 1000  # facets
_MARGIN = 2  # by which a forecast must pass the limit
_DIRECTIONS = 2000  # in which to look for vertices
_TILE = 2**20


class _Trial(NamedTuple):
    extra: int  # how many points it had beyond the dimension
    facets: int


def qhull_planes(
    points: Float[np.ndarray, "n d"], basis: list[int], options: str
) -> Float[np.ndarray, "m columns"]:
    """The distinct planes, or none if Qhull gives up. `basis` is d + 1 points that span the space."""
    count, dimension = points.shape
    if dimension <= _SAFE_DIMENSION:
        planes = np.unique(_simplices(points, options), axis=0)
        require_few_facets(len(planes), count, dimension)
        return planes

    vertices = _some_vertices(points)
    rng = np.random.default_rng(0)
    others = np.setdiff1d(np.arange(count), basis)
    is_vertex = np.isin(others, vertices)
    order = np.concatenate([basis, rng.permutation(others[is_vertex]), rng.permutation(others[~is_vertex])])
    last = _Trial(extra=1, facets=dimension + 1)
    while True:
        extra = min(last.extra + 1 + 3 * last.extra // dimension, count - dimension)
        planes = _simplices(points[order[: dimension + extra]], options)
        if dimension == 4:  # where the simplices of one facet are few enough to cost nothing
            planes = np.unique(planes, axis=0)
        require_few_facets(len(planes), count, dimension)
        if dimension + extra == count or not len(planes):
            return np.unique(planes, axis=0)
        trial = _Trial(extra, len(planes))
        if trial.facets >= _ENOUGH_TO_FORECAST and len(vertices) - dimension > extra:
            require_few_facets(_forecast(last, trial, len(vertices) - dimension) // _MARGIN, count, dimension)
        last = trial


def require_few_facets(facets: int, count: int, dimension: int) -> None:
    if facets > MAX_FACETS:
        how = ", counting each simplex into which a facet is cut" if dimension > 4 else ""
        raise TooLargeError(
            f"The hull of {count:,} points in dimension {dimension} would pass the limit of "
            f"{MAX_FACETS:,} facets{how}. Use fewer points or terms, or fewer dimensions. "
            "For a sum of segments, use zonotope()."
        )


def _simplices(points: Float[np.ndarray, "n d"], options: str) -> Float[np.ndarray, "m columns"]:
    """A plane for each simplex into which Qhull cuts the facets."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        return ConvexHull(points, qhull_options=options).equations
    except QhullError:
        return np.empty((0, points.shape[1] + 1))


def _some_vertices(points: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " vertices"]:
    """The farthest points in the directions of some others, once the cloud is made round."""
    round_cloud = np.linalg.qr(points - points.mean(axis=0)).Q
    directions = round_cloud[:: len(points) // _DIRECTIONS + 1]
    tiles = np.array_split(directions, len(directions) * len(points) // _TILE + 1)
    return np.unique(np.concatenate([(tile @ round_cloud.T).argmax(axis=1) for tile in tiles]))


def _forecast(before: _Trial, now: _Trial, extra: int) -> int:
    """A low estimate of the facets of more vertices: their growth goes on at half its present power."""
    power = math.log(now.facets / before.facets) / math.log(now.extra / before.extra)
    return int(now.facets * (extra / now.extra) ** (power / 2))
