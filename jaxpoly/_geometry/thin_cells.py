"""Volumes of cells that are too thin, too small or too far out for their vertices' floats.

Each cell gets affine coordinates of its own, worked out in integers from its exact vertices, in which it
lies in [-1, 1]^k and holds a simplex of volume 1 / k!. Floats measure that shape well, and the determinant
of the coordinates scales the result back.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly import _memory
from jaxpoly._blocks import blocks
from jaxpoly._geometry.pyramids import measure
from jaxpoly._topology import Groups, ranges, starts_of

# Gives these vertices in integer homogeneous coordinates, with the denominator last.
ExactVertices = Callable[[Int[np.ndarray, " n"]], Shaped[np.ndarray, "n d+1"]]

_FIRST_BITS = 192  # after the binary point, in the first try
_SPARE_BITS = 80  # that a cell's thinnest extent must have, for the last bit's rounding not to matter

_bit_lengths = np.frompyfunc(int.bit_length, 1, 1)


class _Copies(NamedTuple):
    """Some cells, each with a copy of its own of all its faces."""

    levels: list[Groups]  # the facets of the copies of each dimension from 1 up
    vertices: Groups  # which vertex each cell's copies are


class _Shapes(NamedTuple):
    """Cells in coordinates of their own. A point is the cell's first vertex plus `coordinates @ basis`."""

    coordinates: Float[np.ndarray, "copies k"]
    directions: Float[np.ndarray, "cells k d"]  # the basis, with each row's largest entry scaled to 1
    extents: Shaped[np.ndarray, "cells k"]  # those largest entries, in size, as integers


def thin_volumes(
    levels: Sequence[Groups], cells: Int[np.ndarray, " n"], exact: ExactVertices, bits: int = _FIRST_BITS
) -> Float[np.ndarray, " n"]:
    """Of these bounded cells of the last level, which must come in rising order."""
    k = len(levels)
    vertices = cells
    for facets in reversed(levels):
        vertices = np.unique(facets.select(vertices).entries)
    points = _fixed_point(exact, vertices, bits)

    volumes = np.empty(len(cells))
    is_sharp = np.empty(len(cells), bool)
    for block in blocks(len(cells), 3**k):
        copies = _copies(levels, cells[block])
        shapes = _shapes(points[np.searchsorted(vertices, copies.vertices.entries)], copies.vertices, k)
        own_volumes = measure(copies.levels, shapes.coordinates, np.zeros(len(shapes.coordinates))).volumes
        triangles = np.linalg.qr(shapes.directions.swapaxes(1, 2), mode="r")
        # Mantissas and exponents go apart, so that only a volume beyond float64's range can leave it.
        exponents = _bit_lengths(shapes.extents)
        mantissas = (shapes.extents / (1 << exponents)).astype(float)
        scaled = own_volumes * np.abs(np.diagonal(triangles, axis1=1, axis2=2) * mantissas).prod(1)
        with np.errstate(over="ignore", under="ignore"):
            volumes[block] = np.ldexp(scaled, (exponents - bits).sum(1).astype(np.int32))
        is_sharp[block] = exponents.min(1) >= _SPARE_BITS
    if not is_sharp.all():
        volumes[~is_sharp] = thin_volumes(levels, cells[~is_sharp], exact, 4 * bits)
    return volumes


def _fixed_point(
    exact: ExactVertices, vertices: Int[np.ndarray, " n"], bits: int
) -> Shaped[np.ndarray, "n d"]:
    """The coordinates times 2^bits, rounded down to integers."""
    parts = []
    for block in blocks(len(vertices), 16):
        rows = exact(vertices[block])
        left = (len(vertices) - block.start) * rows.shape[1]
        _memory.require(left * (48 + bits // 7), f"The exact coordinates of {len(vertices):,} vertices")
        parts.append((rows[:, :-1] << bits) // rows[:, -1:])
    return np.concatenate(parts)


def _copies(levels: Sequence[Groups], cells: Int[np.ndarray, " n"]) -> _Copies:
    """From the top down. A copy is a pair of a face and the cell that owns it."""
    faces = cells
    owners = np.arange(len(cells))
    copied = []
    for facets in reversed(levels):
        begins = facets.starts[faces]
        ends = facets.starts[faces + 1]
        _memory.require(64 * int((ends - begins).sum()), f"The faces of {len(cells):,} thin cells")
        pairs = (np.repeat(owners, ends - begins) << 32) | facets.entries[ranges(begins, ends)]
        pairs, entries = np.unique(pairs, return_inverse=True)
        copied.append(Groups(entries, starts_of(ends - begins)))
        owners, faces = np.divmod(pairs, 2**32)
    return _Copies(copied[::-1], Groups(faces, starts_of(np.bincount(owners))))


def _shapes(points: Shaped[np.ndarray, "copies d"], vertices: Groups, k: int) -> _Shapes:
    """Gaussian elimination with complete pivoting, on the offsets of each cell's vertices from its first.

    The largest offset that is left is the next basis vector, and each offset gives up its share of that.
    """
    firsts = vertices.starts[:-1]
    owners = np.repeat(np.arange(len(firsts)), vertices.sizes)
    offsets = points - points[firsts][owners]
    shapes = _Shapes(
        np.empty((len(points), k)),
        np.empty((len(firsts), k, points.shape[1])),
        np.empty((len(firsts), k), object),
    )
    for step in range(k):
        sizes = np.abs(offsets).max(1)
        winners = np.flatnonzero(sizes == np.maximum.reduceat(sizes, firsts)[owners])
        basis = offsets[winners[np.searchsorted(winners, firsts)]]
        columns = np.abs(basis).argmax(1)
        pivots = basis[np.arange(len(basis)), columns]
        pivots[pivots == 0] = 1  # the cell is thinner than the last bit, and will be taken again
        shares = offsets[np.arange(len(offsets)), columns[owners]]
        shapes.coordinates[:, step] = shares / pivots[owners]
        shapes.directions[:, step] = basis / pivots[:, None]
        shapes.extents[:, step] = np.abs(pivots)
        if step + 1 < k:
            offsets -= shares[:, None] * basis[owners] // pivots[owners, None]
    return shapes
