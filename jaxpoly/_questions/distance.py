"""The distance from points to a closed set of cells.

Whether a point is in the set is decided exactly, from its signs. For the others, the cells whose boxes are
near enough are measured, the nearest boxes first. Each measurement comes with an estimate of its error, from
the vertices' error bounds and the duality gap. One that is too rough, and might be the least, is done again
on correctly rounded vertices, and then in fractions.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly._bits import pack
from jaxpoly._blocks import in_blocks
from jaxpoly._domain.cone import Vectors, product_signs
from jaxpoly._exact import ExactNetwork, as_integers
from jaxpoly._lazy import lazy
from jaxpoly._problem import Skeleton
from jaxpoly._questions.hulls import Generators, Hulls, Nearby
from jaxpoly._questions.solvers import DUAL, Solution, lengths, solve
from jaxpoly._topology import Lattice, Selector

_ACCURACY = 5e-10  # relative to the point and its distance, beyond norm 1
_ROUNDOFF = 2.0**-48


class Distances(NamedTuple):
    distances: Float[np.ndarray, "*points"]
    nearest: Float[np.ndarray, "*points d"]


class Ruler:
    """Measures to one closed set. What it builds serves all points and norms."""

    def __init__(self, skeleton: Skeleton, lattice: Lattice, selector: Selector) -> None:
        self._skeleton = skeleton
        self._lattice = lattice
        self._selector = selector

    @np.errstate(all="ignore")  # an overflow only sends a pair to exact arithmetic
    def __call__(self, points: Float[np.ndarray, "points d"], norm: float) -> Distances:
        if not len(self._lattice[0]):
            return Distances(np.full(len(points), np.inf), np.full(points.shape, np.nan))
        found = Distances(np.zeros(len(points)), points.copy())
        blocks = in_blocks(points, len(self._skeleton.columns.bits))
        outside = np.flatnonzero(~np.concatenate([self._holds(block) for block in blocks]))
        if len(outside):
            search = _Search(self._hulls, points[outside], norm)
            found.distances[outside], found.nearest[outside] = search.run()
        return found

    @lazy
    def _hulls(self) -> Hulls:
        return Hulls(self._skeleton, self._lattice)

    def _holds(self, points: Float[np.ndarray, "points d"]) -> Bool[np.ndarray, " points"]:
        problem = self._skeleton.problem
        columns = problem.columns
        homogeneous = as_integers(np.column_stack([points, np.ones(len(points))]))
        signs = ExactNetwork(problem.true_layers).signs_at(homogeneous)
        walls = product_signs(Vectors.of(homogeneous), Vectors.of(as_integers(problem.domain.walls)))
        bits = np.concatenate([columns.wall_bits, columns.bits])
        signs = np.hstack([walls, signs])
        positive, zero = (pack(signs == sign, bits, columns.layout.words) for sign in (1, 0))
        return self._selector.holds(positive, zero) & (walls >= 0).all(1)


class _Search:
    """Branch and bound, for all the points at once."""

    def __init__(self, hulls: Hulls, points: Float[np.ndarray, "points d"], norm: float) -> None:
        self._hulls = hulls
        self._points = points
        self._norm = norm
        self._best = Distances(np.full(len(points), np.inf), np.full(points.shape, np.nan))
        # A set that is small all over gets a finer tolerance.
        extent = min(np.abs(hulls.vertex_tree.data).max(), 1) or 1
        self._scales = np.maximum(np.abs(points).max(1), extent)
        # The set is within these. At first they reach to the nearest vertex, with room for its error.
        self._radii = hulls.vertex_tree.query(points, p=norm)[0] * 1.001 + 1e-7 * np.maximum(self._scales, 1)

    def run(self) -> Distances:
        for pairs in self._hulls.near(self._points, self._radii, self._norm):
            pairs = pairs.take(np.lexsort((pairs.gaps, pairs.points)))
            ranks = np.arange(len(pairs.points)) - np.searchsorted(pairs.points, pairs.points)
            # Each point's nearest few boxes go first, since what they give rules out most of the others.
            for first, last in ((0, 2), (2, 8), (8, 32), (32, np.inf)):
                is_open = pairs.gaps <= self._radii[pairs.points]
                self._measure_all(pairs.take(is_open & (first <= ranks) & (ranks < last)))
        return self._best

    def _measure_all(self, pairs: Nearby) -> None:
        """In blocks of cells with about as many generators, since each is padded to the most."""
        groups = np.frexp(self._hulls.sizes[pairs.cells] | 7)[1]
        for group in np.unique(groups):
            for block in in_blocks(np.flatnonzero(groups == group), 1 << int(group)):
                self._measure(pairs.points[block], self._hulls.members(pairs.cells[block]))

    def _measure(self, owners: Int[np.ndarray, " pairs"], members: Int[np.ndarray, "pairs most"]) -> None:
        for generators_of in (self._hulls.generators.take, self._hulls.rounded):
            found, errors = _in_floats(generators_of(members), self._points[owners], self._norm)
            is_sharp = errors <= _ACCURACY * np.maximum(self._scales[owners], found.distances)
            self._keep(owners[is_sharp], found.distances[is_sharp], found.nearest[is_sharp])
            again = ~is_sharp & ~(found.distances - errors > self._radii[owners])
            if not again.any():
                return
            owners = owners[again]
            members = members[again]
        self._keep(owners, *_in_fractions(self._hulls.exact(members), self._points[owners], self._norm))

    def _keep(self, owners: np.ndarray, distances: np.ndarray, nearest: np.ndarray) -> None:
        np.minimum.at(self._best.distances, owners, distances)
        np.minimum.at(self._radii, owners, distances)
        wins = (distances == self._best.distances[owners]) & np.isfinite(distances)
        self._best.nearest[owners[wins]] = nearest[wins]


def _in_floats(
    cells: Generators, points: Float[np.ndarray, "pairs d"], norm: float
) -> tuple[Distances, Float[np.ndarray, " pairs"]]:
    """With an estimate of each distance's error."""
    offsets = cells.places - points[:, None] * cells.is_vertex[..., None]
    sizes = lengths(offsets, np.inf)
    # The errors are Euclidean, and no norm exceeds that by more than the root of the dimension.
    errors = np.sqrt(points.shape[1]) * (cells.errors + _ROUNDOFF * sizes)
    solution = _solved(offsets, sizes, cells.is_vertex, norm)
    weights, held = solution.weights, (np.arange(len(points))[:, None], solution.held)
    steps = (weights[..., None] * offsets[held]).sum(1)
    distances = lengths(steps, norm)
    too_little = (weights * errors[held]).sum(1)

    # The distance is too great by as much as a generator falls short of the plane that should support the
    # cell. A far one counts in proportion to the weight that it can have near here.
    normals = -solution.dual[:, :-1] / lengths(solution.dual[:, :-1], DUAL[norm])[:, None]
    shortfalls = distances[:, None] * cells.is_vertex - (offsets @ normals[..., None])[..., 0] + errors
    shares = (weights * sizes[held]).sum(1, keepdims=True) / sizes
    too_much = np.fmin((shortfalls * np.where(cells.is_vertex, np.fmin(shares, 1), shares)).max(1), distances)
    error = np.where(np.isfinite(distances), np.maximum(too_little, too_much), np.nan)
    return Distances(distances, points + steps), error


def _in_fractions(cells: Generators, points: Float[np.ndarray, "pairs d"], norm: float) -> Distances:
    exact_points = np.frompyfunc(Fraction, 1, 1)(points)
    offsets = cells.places - exact_points[:, None] * cells.is_vertex[..., None]
    held, weights, _ = _solved(offsets, np.abs(offsets).max(2), cells.is_vertex, norm)
    steps = (weights[..., None] * offsets[np.arange(len(points))[:, None], held]).sum(1)
    half_steps = (steps / 2).astype(float)  # a whole one may be past float64's range
    return Distances(2 * lengths(half_steps, norm), (exact_points + steps).astype(float))


def _solved(
    offsets: Shaped[np.ndarray, "pairs most d"],
    sizes: Shaped[np.ndarray, "pairs most"],
    is_vertex: Bool[np.ndarray, "pairs most"],
    norm: float,
) -> Solution:
    """The weights of the nearest point's generators. None is negative, and the vertices' add up to 1."""
    # Each cell is a cone, in units of the distance to its nearest vertex, and each column has size 1.
    pairs, first = np.arange(len(sizes)), np.where(is_vertex, sizes, np.inf).argmin(1)
    unit = sizes[pairs, first]
    unit[unit == 0] += 1
    heights = unit[:, None] * is_vertex
    divisors = np.maximum(sizes, heights)
    held, weights, dual = solve(
        np.concatenate([offsets, heights[..., None]], 2) / divisors[..., None], first, norm
    )
    weights = weights * ((held >= 0) & (weights > 0)) / divisors[pairs[:, None], held]
    return Solution(held, weights / (weights * is_vertex[pairs[:, None], held]).sum(1, keepdims=True), dual)
