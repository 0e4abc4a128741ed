"""The volume of each cell: in floats where their errors allow it, and else in as many digits as it takes."""

from decimal import Context, Decimal, localcontext

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly import _memory
from jaxpoly._geometry.pyramids import measure
from jaxpoly._kernel import Vertices
from jaxpoly._problem import ExactSigns, Skeleton
from jaxpoly._topology import Coarsening, Groups, Lattice

_ACCURACY = 1e-5  # of a volume, if every vertex were as far off as its bound allows
_VERTEX_ACCURACY = 4e-9  # which every vertex has, relative to its largest coordinate if that is over 1
# A correctly rounded vertex may have a bound of 0. This stands in for it, and is as cautious as the others.
_ROUNDING = 2.0**-40
_UNDERFLOW = 1e-35  # a cell that is thicker than this over _ACCURACY has a volume in float64's range
_FIRST_DIGITS = 38
_SPARE_DIGITS = 18  # that a volume must keep

_decimals = np.frompyfunc(Decimal, 1, 1)


def measures(skeleton: Skeleton, cells: Coarsening, k: int) -> Float[np.ndarray, " members"]:
    """The k-volume of each network's cells. It is infinite if they are unbounded in it, or fill a region."""
    d = skeleton.columns.dimension
    is_infinite = np.zeros(len(skeleton.counts), bool)
    if k < d:
        is_infinite[cells[d].member] = True
    is_infinite[cells[k].member[cells[k].unbounded]] = True
    if is_infinite.all() or cells.fine.lines:  # with lines, every cell is unbounded
        return np.where(is_infinite, np.inf, 0)
    sizes = cells.summed(k, volumes(skeleton, cells.fine, k, summed=True))
    return np.where(is_infinite, np.inf, np.bincount(cells[k].member, sizes, len(is_infinite)))


def volumes(skeleton: Skeleton, lattice: Lattice, k: int, summed: bool = False) -> Float[np.ndarray, " f_k"]:
    """Infinite for an unbounded cell, and 1 for a vertex. Every cell must have a vertex.

    If they are only to be `summed`, an error may also be small beside the mean volume in its network.
    """
    if k == 0 or not len(lattice[k]):
        return np.ones(len(lattice[k]))
    rows, member, unbounded = lattice.vertex_rows, lattice[k].member, lattice[k].unbounded
    levels = [Groups(lattice[j].facets, lattice[j].starts) for j in range(1, k + 1)]
    points = skeleton.points(rows)
    sizes = np.maximum.reduce(np.abs(np.ascontiguousarray(points.T)))
    errors = np.fmin(skeleton.vertices.error.take(rows), _VERTEX_ACCURACY * np.maximum(sizes, 1))
    found, errors = measure(levels, points, np.maximum(errors, _ROUNDING * sizes + _UNDERFLOW))
    is_finite = np.isfinite(found) & ~unbounded
    is_sharp = is_finite & (errors < _ACCURACY * found)
    if summed:
        means = np.bincount(member, np.where(is_sharp, found, 0))[member] / np.bincount(member)[member]
        is_sharp |= is_finite & (errors < _ACCURACY * means)

    thin, digits = np.flatnonzero(~is_sharp & ~unbounded), _FIRST_DIGITS
    while len(thin):
        found[thin], is_sharp = _in_decimals(skeleton, rows, levels, thin, digits)
        thin, digits = thin[~is_sharp], 3 * digits
    found[unbounded] = np.inf
    return found


def _in_decimals(
    skeleton: Skeleton,
    rows: Int[np.ndarray, " V"],
    levels: list[Groups],
    cells: Int[np.ndarray, " n"],
    digits: int,
) -> tuple[Float[np.ndarray, " n"], np.ndarray]:
    """Measures some cells of the last level from their exact vertices, and says which had digits enough."""

    def coordinates(exact: ExactSigns, vertices: Vertices) -> Shaped[np.ndarray, "vertices d"]:
        homogeneous = _decimals(exact.homogeneous(vertices))
        return homogeneous[:, :-1] / homogeneous[:, -1:]

    # The cells and all their faces, numbered anew.
    faces, own_levels = cells, []
    for facets in reversed(levels):
        entries, starts = facets.select(faces)
        faces, entries = np.unique(entries, return_inverse=True)
        own_levels.append(Groups(entries, starts))
    d = skeleton.columns.dimension
    numbers = d * len(levels) * max(len(faces), *(len(own.starts) for own in own_levels))
    _memory.require(2 * numbers * (112 + digits // 2), f"The volumes of {len(cells):,} thin cells")
    with localcontext(Context(prec=digits)):
        points = skeleton.exactly(rows[faces], coordinates, np.empty((len(faces), d), object))
        found, errors = measure(own_levels[::-1], points, np.abs(points).max(1) / 10**digits)
        return found.astype(float), errors * 10**_SPARE_DIGITS < found
