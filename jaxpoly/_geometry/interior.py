"""A point inside each cell, from those of its facets. Every cell must have a vertex."""

import numpy as np
from jaxtyping import Float

from jaxpoly import _memory
from jaxpoly._problem import Skeleton
from jaxpoly._topology import Cells, Lattice

_SHARPNESS = 1e-6  # of a vertex, relative to its shortest edge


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
        size = 16 * len(cells) * lattice.dimension + 24 * len(cells.facets)
        _memory.require(size, f"The interior points of {len(cells):,} cells")
        points = cells.boundary_matrix().T @ points / np.diff(cells.starts)[:, None]
        if j == 1:
            # A ray's point is a step from its vertex, in proportion, since far out a short one rounds away.
            origins = points[cells.unbounded]
            points[cells.unbounded] = origins + directions * np.abs(origins).max(1, keepdims=True, initial=1)
    return points


def sharp_vertices(skeleton: Skeleton, lattice: Lattice) -> Float[np.ndarray, "V d"]:
    """The vertices. One whose error bound is large beside its edges is solved again exactly."""
    rows = lattice.vertex_rows
    points = skeleton.points(rows)
    rough = np.flatnonzero(skeleton.vertices.error[rows] > _SHARPNESS * _shortest_edges(lattice[1], points))
    points[rough] = skeleton.rounded_points(rows[rough])
    return points


def _shortest_edges(edges: Cells, vertices: Float[np.ndarray, "V d"]) -> Float[np.ndarray, " V"]:
    """At each vertex, in the maximum norm. It is infinite where no bounded edge ends."""
    ends = edges.facets[~edges.unbounded[edges.owners]]  # two for each edge
    lengths = np.zeros(len(ends) // 2)
    for coordinates in np.ascontiguousarray(vertices.T):
        lengths = np.maximum(lengths, np.abs(coordinates.take(ends[::2]) - coordinates.take(ends[1::2])))
    shortest = np.full(len(vertices), np.inf)
    np.minimum.at(shortest, ends, np.repeat(lengths, 2))
    return shortest
