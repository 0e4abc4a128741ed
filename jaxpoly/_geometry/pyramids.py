"""Volumes. A polytope is the union of the pyramids from one vertex over the facets without it.

All the terms are positive, so no orientation is needed, and nothing cancels. The numbers are floats, or
Decimals in arrays of objects.

The time goes into fetching scattered rows, so what is fetched together lies together. Once fetched, the
rows are turned into columns, which keeps NumPy's inner loops long.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from jaxpoly import _memory
from jaxpoly._blocks import for_blocks
from jaxpoly._topology import Groups


class _Solids(NamedTuple):
    """What the pyramids of the next dimension need to know of their bases."""

    ends: Int[np.ndarray, "cells 2"]  # each cell's first vertex and its last
    shapes: Shaped[np.ndarray, "cells columns"]  # its volume, then k orthonormal axes along it


@np.errstate(all="ignore")  # an overflow leaves an error that is infinite or NaN
def measure(
    levels: Sequence[Groups], points: Shaped[np.ndarray, "V d"], errors: Shaped[np.ndarray, " V"]
) -> tuple[Shaped[np.ndarray, " cells"], Shaped[np.ndarray, " cells"]]:
    """Takes the facets of the cells of each dimension from 1 up, and measures the last of them.

    Also gives how far the vertices' errors can move each volume, to first order. What it gives for an
    unbounded cell means nothing.
    """
    # In order of error, a cell's first vertex is its best, so the apex, and its last is its worst.
    order = np.argsort(errors)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    points = points.take(order, 0)
    solids = _Solids(np.column_stack([ranks, ranks]), np.ones((len(ranks), 1), points.dtype))
    for k, facets in enumerate(levels, 1):
        bases = solids
        solids = _rise(facets, bases, points, axes=k if k < len(levels) else 0)
    surfaces = np.add.reduceat(bases.shapes[:, 0].take(facets.entries), facets.starts[:-1])
    return solids.shapes[:, 0], surfaces * errors.take(order).take(solids.ends[:, 1])


def _rise(facets: Groups, bases: _Solids, points: Shaped[np.ndarray, "V d"], axes: int) -> _Solids:
    count = len(facets.starts) - 1
    columns = 1 + axes * points.shape[1]
    _memory.require(8 * count * (columns + 1), f"The volumes of {count:,} cells")
    solids = _Solids(np.empty((count, 2), np.int32), np.zeros((count, columns), points.dtype))

    for_blocks(partial(_fill, solids, facets, bases, points), count, len(facets.entries) // count)
    return solids


def _fill(
    solids: _Solids, facets: Groups, bases: _Solids, points: Shaped[np.ndarray, "V d"], block: slice
) -> None:
    """Writes a block of the solids."""
    solids, count = _Solids(solids.ends[block], solids.shapes[block]), block.stop - block.start
    starts = facets.starts[block.start : block.stop + 1]
    entries, owners = facets.entries[starts[0] : starts[-1]], np.repeat(np.arange(count), np.diff(starts))
    feet, base_lasts = _columns(bases.ends, entries)
    apexes = np.full(count, len(points), np.int32)
    lasts = np.zeros(count, np.int32)
    np.minimum.at(apexes, owners, feet)
    np.maximum.at(lasts, owners, base_lasts)
    solids.ends[:, 0] = apexes
    solids.ends[:, 1] = lasts

    # A facet holds the cell's first vertex only if that is its own first vertex too.
    opposite = np.flatnonzero(feet != apexes.take(owners))
    owners = owners.take(opposite)
    shapes = _columns(bases.shapes, entries.take(opposite))
    base_axes = shapes[1:].reshape(-1, points.shape[1], len(opposite)) if len(opposite) else shapes[:0]
    altitudes = points.take(feet.take(opposite), 0) - points.take(apexes.take(owners), 0)
    altitudes = np.ascontiguousarray(altitudes.T)
    for axis in base_axes:
        altitudes -= axis * np.einsum("dn,dn->n", axis, altitudes)
    heights = np.sqrt(np.einsum("dn,dn->n", altitudes, altitudes))
    pyramids = heights * shapes[0] / (len(base_axes) + 1)
    np.add.at(solids.shapes[:, 0], owners, pyramids)

    if solids.shapes.shape[1] > 1 and len(pyramids):
        # The largest pyramid gives the axes, whose error then is small wherever the volume is not.
        largest = np.zeros(count, points.dtype)
        np.maximum.at(largest, owners, pyramids)
        winners = np.flatnonzero(pyramids == largest.take(owners))
        best = np.zeros(count, np.intp)
        best[owners.take(winners)] = winners
        new_axis = altitudes.take(best, 1) * (largest > 0) / np.where(largest > 0, heights.take(best), 1)
        solids.shapes[:, 1:] = np.concatenate([shapes[1:].take(best, 1), new_axis]).T


def _columns(table: Shaped[np.ndarray, "all m"], rows: Int[np.ndarray, " n"]) -> Shaped[np.ndarray, "m n"]:
    return np.ascontiguousarray(table.take(rows, 0).T)
