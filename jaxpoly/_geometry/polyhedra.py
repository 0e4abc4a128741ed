"""Interior points and volumes, each from those of the facets. Every cell must have a vertex."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly import _memory
from jaxpoly._topology import Cells, Lattice

_BLOCK = 2**14  # cells at once


def interior_points(
    lattice: Lattice,
    k: int,
    vertices: Float[np.ndarray, "V d"],
    directions: Float[np.ndarray, "unbounded_edges d"],
) -> Float[np.ndarray, "f_k d"]:
    """The mean of the facets' points. No facet holds all of them, so it lies in none."""
    points = vertices
    for j in range(1, k + 1):
        cells = lattice[j]
        points = cells.boundary_matrix().T @ points / np.diff(cells.starts)[:, None]
        if j == 1:
            # A step in proportion to the vertex, since rounding would swallow a short one far out.
            origins = points[cells.unbounded]
            points[cells.unbounded] = origins + directions * np.abs(origins).max(1, keepdims=True, initial=1)
    return points


def shortest_edges(edges: Cells, vertices: Float[np.ndarray, "V d"]) -> Float[np.ndarray, " V"]:
    """At each vertex, in the maximum norm. It is infinite where no bounded edge ends."""
    ends = edges.facets[~edges.unbounded[edges.owners]]
    lengths = np.zeros(len(ends) // 2)
    for coordinates in np.ascontiguousarray(vertices.T):
        lengths = np.maximum(lengths, np.abs(coordinates.take(ends[::2]) - coordinates.take(ends[1::2])))
    shortest = np.full(len(vertices), np.inf)
    np.minimum.at(shortest, ends, np.repeat(lengths, 2))
    return shortest


class _Solids(NamedTuple):
    apexes: Int[np.ndarray, " cells"]  # each cell's lowest vertex
    volumes: Float[np.ndarray, " cells"]
    frames: Float[np.ndarray, "k cells d"]  # orthonormal, along the cell


def volumes(lattice: Lattice, k: int, vertices: Float[np.ndarray, "V d"]) -> Float[np.ndarray, " f_k"]:
    """A polytope is the union of the pyramids from one vertex over the facets without it.

    All the terms are positive, so no orientation is needed. A vertex has volume 1.
    """
    count, d = vertices.shape
    # The vertex nearest the origin has the smallest rounding error, so it makes the best apex.
    order = np.argsort(np.abs(vertices).max(1))
    points, ranks = vertices[order], np.empty(count, np.int32)
    ranks[order] = np.arange(count)
    solids = _Solids(ranks, np.ones(count), np.zeros((0, count, d)))
    for j in range(1, k + 1):
        solids = _rise(lattice[j], solids, points)
    return np.where(lattice[k].unbounded, np.inf, solids.volumes)


def _rise(cells: Cells, below: _Solids, points: Float[np.ndarray, "V d"]) -> _Solids:
    k, d = len(below.frames) + 1, points.shape[1]
    _memory.require(8 * len(cells) * (k * d + 2), f"The volumes of {len(cells):,} cells")
    apexes = np.minimum.reduceat(below.apexes.take(cells.facets), cells.starts[:-1])
    solids = _Solids(apexes, np.zeros(len(cells)), np.zeros((k, len(cells), d)))
    for start in range(0, len(cells), _BLOCK):
        span = slice(cells.starts[start], cells.starts[min(start + _BLOCK, len(cells))])
        owners, bases = cells.owners[span], cells.facets[span]
        opposite = (below.apexes.take(bases) != apexes.take(owners)) & ~cells.unbounded.take(owners)
        owners, bases = owners[opposite], bases[opposite]

        altitudes = points.take(below.apexes.take(bases), 0) - points.take(apexes.take(owners), 0)
        frames = below.frames.take(bases, 1)
        for axis in frames:
            altitudes -= axis * np.einsum("nd,nd->n", axis, altitudes)[:, None]
        heights = np.hypot.reduce(altitudes.T, initial=0)
        pyramids = heights * below.volumes.take(bases) / k
        np.add.at(solids.volumes, owners, pyramids)

        # The largest pyramid gives the frame, whose error then is small wherever the volume is not.
        largest = np.zeros(_BLOCK)
        np.maximum.at(largest, owners - start, pyramids)
        best = np.flatnonzero((pyramids == largest.take(owners - start)) & (pyramids > 0))
        best = best[np.diff(owners[best], prepend=-1) > 0]
        solids.frames[:-1, owners[best]] = frames.take(best, 1)
        solids.frames[-1, owners[best]] = altitudes[best] / heights[best, None]
    return solids
