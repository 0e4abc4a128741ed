"""The volume of each cell: from floats where their errors allow it, and else from the exact vertices."""

import numpy as np
from jaxtyping import Float

from jaxpoly._geometry.pyramids import Measured, measure
from jaxpoly._geometry.thin_cells import thin_volumes
from jaxpoly._problem import ExactSigns, Skeleton
from jaxpoly._problem.skeleton import take
from jaxpoly._topology import Groups, Lattice

_ACCURACY = 1e-5  # of a volume, if every vertex were as far off as its bound allows
_TOTAL_ACCURACY = 1e-7  # likewise, of a sum whose vertices have not been refined
_VERTEX_ACCURACY = 4e-9  # which every vertex has, relative to its largest coordinate if that is over 1
# A correctly rounded vertex may have a bound of 0. This stands in for it, and is as cautious as the others.
_ROUNDING = 2.0**-40
_UNDERFLOW = 1e-35  # a cell that is thicker than this over _ACCURACY has a volume in float64's range


def volumes(skeleton: Skeleton, lattice: Lattice, k: int, summed: bool = False) -> Float[np.ndarray, " f_k"]:
    """Infinite for an unbounded cell, and 1 for a vertex. Every cell must have a vertex.

    If they are only to be `summed`, a cell whose error is small beside the mean volume is left as it is.
    """
    if k == 0 or not len(lattice[k]):
        return np.ones(len(lattice[k]))
    rows = lattice.vertex_rows
    levels = _levels(lattice, k)
    found = _in_floats(levels, skeleton.points(rows), skeleton.vertices.error.take(rows), _VERTEX_ACCURACY)
    unbounded = lattice[k].unbounded
    is_finite = np.isfinite(found.volumes)
    is_sharp = is_finite & (found.errors < _ACCURACY * found.volumes)
    if summed:
        is_sharp |= is_finite & (found.errors < _ACCURACY * found.volumes[is_sharp].sum() / len(is_sharp))
    thin = np.flatnonzero(~is_sharp & ~unbounded)
    if len(thin):
        solver = ExactSigns(skeleton.problem)
        found.volumes[thin] = thin_volumes(
            levels, thin, lambda vertices: solver.homogeneous(take(skeleton.vertices, rows[vertices]))
        )
    found.volumes[unbounded] = np.inf
    return found.volumes


def total_volumes(skeleton: Skeleton, lattice: Lattice, k: int) -> Float[np.ndarray, " members"]:
    """Of the k-cells of each network of a stack, which must be bounded. NaN where floats are too rough."""
    members = lattice[k].member
    count = len(skeleton.counts)
    if k == 0 or not len(members):
        return np.bincount(members, minlength=count).astype(float)
    vertices = take(skeleton.vertices, lattice.vertex_rows)
    found = _in_floats(_levels(lattice, k), vertices.point, vertices.error, np.inf)
    totals = np.bincount(members, found.volumes, count)
    is_sharp = np.isfinite(totals) & (np.bincount(members, found.errors, count) <= _TOTAL_ACCURACY * totals)
    return np.where(is_sharp, totals, np.nan)


def _levels(lattice: Lattice, k: int) -> list[Groups]:
    return [Groups(lattice[j].facets, lattice[j].starts) for j in range(1, k + 1)]


def _in_floats(
    levels: list[Groups], points: Float[np.ndarray, "V d"], errors: Float[np.ndarray, " V"], accuracy: float
) -> Measured:
    """`errors` are the kernel's bounds, and `accuracy` is what is known of the points besides."""
    sizes = np.maximum.reduce(np.abs(np.ascontiguousarray(points.T)))
    errors = np.fmin(errors, accuracy * np.maximum(sizes, 1))
    return measure(levels, points, np.maximum(errors, _ROUNDING * sizes + _UNDERFLOW))
