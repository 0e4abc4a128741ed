"""The volume of each cell: from floats where their errors allow it, and else from the exact vertices."""

import numpy as np
from jaxtyping import Float

from jaxpoly._geometry.pyramids import measure
from jaxpoly._geometry.thin_cells import thin_volumes
from jaxpoly._problem import ExactSigns, Skeleton
from jaxpoly._problem.skeleton import take
from jaxpoly._topology import Groups, Lattice

_ACCURACY = 1e-5  # of a volume, if every vertex were as far off as its bound allows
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
    points = skeleton.points(rows)
    sizes = np.maximum.reduce(np.abs(np.ascontiguousarray(points.T)))
    errors = np.fmin(skeleton.vertices.error.take(rows), _VERTEX_ACCURACY * np.maximum(sizes, 1))
    errors = np.maximum(errors, _ROUNDING * sizes + _UNDERFLOW)

    levels = [Groups(lattice[j].facets, lattice[j].starts) for j in range(1, k + 1)]
    found = measure(levels, points, errors)
    unbounded = lattice[k].unbounded
    is_finite = np.isfinite(found.volumes)
    is_sharp = is_finite & (found.errors < _ACCURACY * found.volumes)
    if summed:
        is_sharp |= is_finite & (found.errors < _ACCURACY * found.volumes[is_sharp].sum() / len(is_sharp))
    thin = np.flatnonzero(~is_sharp & ~unbounded)
    if len(thin):
        solver = ExactSigns(skeleton.problem)
        found.volumes[thin] = thin_volumes(
            levels, thin, lambda vertices: solver._intersect(take(skeleton.vertices, rows[vertices]))
        )
    found.volumes[unbounded] = np.inf
    return found.volumes
