"""From the walls of a polyhedron to its corners, its lines and the box around it, all exactly."""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxpoly import _caches, _memory
from jaxpoly._domain.cone import Cone, Vectors, cone_of, product_signs
from jaxpoly._errors import InputError
from jaxpoly._exact.integers import as_integers, primitive, unit

_LEAST_SIZE = 2**16  # what an outline counts for on its shelf, which keeps the entries few
EMPTY = (
    "The polyhedron is empty: no point satisfies all of its half-spaces. They are read as "
    "normals @ x <= offsets, so check their signs."
)


class Corners(NamedTuple):
    """The vertices that a domain has before any neuron cuts it.

    A domain is closed by a wall at infinity, so the end of an unbounded edge is a vertex too. A domain that
    holds whole lines has no vertex at all. It gets one two-sided plane, a seed, for each dimension of such
    lines. The columns are the wall at infinity, then the domain's walls, then the seeds.

    Where more than d walls meet, they are moved outward by infinitesimals, each of which dwarfs the last,
    beginning with the wall at infinity. That splits the corner into several that lie on exactly d, and can
    take one that is truly at infinity off that wall. Seeds are never moved. An absent wall is always +.
    """

    positive: Bool[np.ndarray, "corners columns"]  # the sign after the move is +
    zero: Bool[np.ndarray, "corners columns"]  # the true sign is 0
    basis: Int[np.ndarray, "corners d"]  # the d columns that are zero after the move, in rising order


class NoInterior(InputError):
    """The polyhedron is empty or flat."""


class Flat(NoInterior):
    """It can be a target, but not a domain."""


class Outline(NamedTuple):
    bounds: Float[np.ndarray, "2 d"]  # of the least box of floats that holds it
    lines: Float[np.ndarray, "seeds d"]  # orthonormal, up to rounding
    corners: Corners
    inside: Shaped[np.ndarray, " d+1"]  # a point on no wall, in integer homogeneous coordinates


def outline_of(walls: Float[np.ndarray, "walls d+1"]) -> Outline:
    """Of the set `walls @ (x, 1) >= 0`, less the walls with no normal. Refuses an empty or a flat one."""
    key = walls.shape, walls.tobytes()
    outline = _caches.outlines.get(key)
    if outline is None:
        outline = _work_out(walls)
        _caches.outlines.put(key, outline, _LEAST_SIZE + sum(part.nbytes for part in outline.corners))
    return outline


def round_up(value: Fraction) -> float:
    """The least float that is no smaller."""
    if abs(value) > sys.float_info.max:
        raise InputError("The polyhedron reaches beyond 1e308, where float64 ends. Rescale the inputs.")
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def _work_out(walls: Float[np.ndarray, "walls d+1"]) -> Outline:
    d = walls.shape[1] - 1
    present = np.flatnonzero(walls[:, :-1].any(1))
    present = present[_cutting_order(walls[present])]
    # In homogeneous coordinates (x, t) the polyhedron is a cone, and the wall at infinity is t >= 0.
    rows = np.vstack([np.eye(d + 1)[d], walls[present]])
    columns = np.concatenate([[0], 1 + present])
    cone = cone_of(rows)
    if not (cone.rays.exact[:, d] > 0).any():
        raise NoInterior(EMPTY)

    count = len(cone.ray) + 2 * len(cone.lines) * len(cone.apexes)
    _memory.require(5 * count * len(walls), f"The {count:,} corners of the polyhedron")
    in_basis = np.zeros((len(cone.rays.exact), len(rows)), bool)
    in_basis[cone.ray[:, None], cone.basis] = True
    is_met = product_signs(cone.rays, Vectors.of(as_integers(rows)), in_basis) == 0
    if is_met.all(0).any():
        tight = np.sort(columns[is_met.all(0)]) - 1
        raise Flat(
            f"The polyhedron is flat: it has no interior, since rows {tight[:8].tolist()} hold with equality "
            "on all of it. To analyse a network on a plane, use slice_through, or pin inputs of a Box."
        )
    return Outline(
        bounds=_bounds(cone),
        lines=_orthonormal(cone.lines[:, :d]),
        corners=_corners(cone, is_met, columns, len(walls)),
        inside=cone.rays.exact.sum(0),
    )


def _cutting_order(walls: Float[np.ndarray, "walls d+1"]) -> Int[np.ndarray, " walls"]:
    """Any order is right. In many dimensions, redundant walls that cut first make a great many corners.

    So the walls nearest to the centre of the largest ball inside go first.
    """
    count = len(walls)
    d = walls.shape[1] - 1
    if d <= 3 or count <= 2 * d:
        return np.arange(count)
    from scipy.optimize import linprog  # slow to import

    with np.errstate(all="ignore"):
        unit = np.nan_to_num(walls / np.hypot.reduce(walls[:, :-1], 1, keepdims=True))
        normals = unit[:, :-1]
        offsets = np.clip(unit[:, -1] / (np.median(np.abs(unit[:, -1])) or 1), -1e12, 1e12)
    ranges = [(None, None)] * d + [(None, 1)]
    ball = linprog(-np.eye(d + 1)[d], np.column_stack([-normals, np.ones(count)]), offsets, bounds=ranges)
    return np.argsort(normals @ ball.x[:d] + offsets, kind="stable") if ball.success else np.arange(count)


def _corners(
    cone: Cone, is_met: Bool[np.ndarray, "rays rows"], columns: Int[np.ndarray, " rows"], walls: int
) -> Corners:
    """The cone's corners, which lie on all the seeds, then both ends of the line that leaves each seed."""
    seeds = 1 + walls + np.arange(len(cone.lines))

    def on(basis: np.ndarray, planes: np.ndarray) -> np.ndarray:
        return np.hstack([np.sort(columns[basis], 1), np.tile(planes, (len(basis), 1))])

    ends = [on(cone.apexes, seeds[seeds != seed]) for seed in seeds]
    basis = np.vstack([on(cone.basis, seeds), *ends, *ends])
    in_basis = np.zeros((len(basis), 1 + walls + len(seeds)), bool)
    np.put_along_axis(in_basis, basis, True, 1)

    positive = ~in_basis
    positive[len(cone.ray) + len(seeds) * len(cone.apexes) :, seeds] = False  # the lines' negative ends
    zero = in_basis
    zero[: len(cone.ray), columns] = is_met[cone.ray]
    zero[len(cone.ray) :, columns] = True  # every wall runs along the lines
    return Corners(positive, zero, basis)


def _bounds(cone: Cone) -> Float[np.ndarray, "2 d"]:
    is_finite = cone.rays.exact[:, -1] > 0
    points = cone.rays.exact[is_finite]
    directions = np.vstack([cone.rays.exact[~is_finite], cone.lines, -cone.lines])

    def reach(axis: int, side: int) -> float:
        if (side * directions[:, axis] > 0).any():
            return math.inf
        return round_up(max(Fraction(side * point[axis], point[-1]) for point in points))

    axes = range(points.shape[1] - 1)
    return np.array([[side * reach(axis, side) for axis in axes] for side in (-1, 1)]) + 0.0


def _orthonormal(lines: Shaped[np.ndarray, "lines d"]) -> Float[np.ndarray, "lines d"]:
    """Gram-Schmidt in integers, so that only the last step rounds."""
    lines = lines.copy()
    for index, line in enumerate(lines):
        later = lines[index + 1 :]
        later[:] = primitive(later * (line @ line) - np.outer(later @ line, line))
    return unit(lines)
