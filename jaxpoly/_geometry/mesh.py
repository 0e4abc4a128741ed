"""Segments and triangles for the surface of a bounded set. Nothing here reads a coordinate.

A face's normal is (b - a) × (c - a) for a triangle, and points to the right of a segment from a to b.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32
from scipy import sparse

from jaxpoly._topology import Coarsening

Faces = Int[np.ndarray, "faces d"]


class Mesh(NamedTuple):
    vertices: Float[np.ndarray, "vertices d"]
    faces: Faces  # rows of the vertices


def surface_cells(cells: Coarsening, lids: bool) -> Int[np.ndarray, " n"]:
    """The (d - 1)-cells that are not inside the set. `lids` keeps those where a wall cuts off a solid."""
    d = cells.fine.dimension
    covered = np.bincount(cells[d].facets, minlength=len(cells[d - 1]))
    if not lids:
        covered += cells[d - 1].zero[:, 0] != 0
    return np.flatnonzero(covered < 2)


def simplices(cells: Coarsening, chosen: Int[np.ndarray, " n"]) -> tuple[Faces, Int[np.ndarray, " faces"]]:
    """The chosen edges, or fans over the chosen polygons, and the cell that each face is a part of."""
    ends = cells[1].facets.reshape(-1, 2).astype(np.int64)
    if cells.fine.dimension == 2:
        return ends[chosen], chosen
    rims = cells[2].boundary_matrix()[:, chosen]
    sides, owners = ends[rims.indices], np.repeat(np.arange(len(chosen)), np.diff(rims.indptr))
    lowest = np.minimum(*sides.T)
    apexes = np.minimum.reduceat(lowest, rims.indptr[:-1])[owners]
    opposite = lowest != apexes
    return np.column_stack([apexes, sides])[opposite], chosen[owners[opposite]]


def oriented(
    faces: Faces,
    walls: UInt32[np.ndarray, " vertices"],
    is_backward: Callable[[Int[np.ndarray, " n"]], Bool[np.ndarray, " n"]],
) -> Faces:
    """Winds each sheet consistently, and then asks `is_backward` about one face of each.

    A sheet goes on where just two faces meet, away from the walls, as both then have the same two sides.
    """
    from scipy.sparse.csgraph import connected_components

    count = len(faces)
    one, other, clash = _hinges(faces, walls)
    # Node i is face i as it stands, and node count + i is its reverse.
    links = np.r_[one, one + count], np.r_[other + count * clash, other + count * ~clash]
    graph = sparse.coo_array((np.ones(len(links[0]), bool), links), shape=(2 * count, 2 * count))
    kept, turned = connected_components(graph, directed=False)[1].reshape(2, count)
    _, samples, sheets = np.unique(np.minimum(kept, turned), return_index=True, return_inverse=True)
    flipped = (kept != kept[samples][sheets]) ^ is_backward(samples)[sheets]
    return np.where(flipped[:, None], faces[:, ::-1], faces)


def surface_mesh(cells: Coarsening, vertices: Float[np.ndarray, "V d"], faces: Faces) -> Mesh:
    """Leaves out the vertices that a solid hides. Those of lone points and curves stay, with no face."""
    d = cells.fine.dimension
    hidden = np.ones(len(cells[d]), bool)
    for k in range(d, 0, -1):
        hidden = np.bincount(cells[k].facets[hidden[cells[k].owners]], minlength=len(cells[k - 1])) > 0
    hidden[faces] = False
    return Mesh(vertices[~hidden], (np.cumsum(~hidden) - 1)[faces])


def _hinges(
    faces: Faces, walls: UInt32[np.ndarray, " vertices"]
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """The pairs of faces that a sheet joins, and whether their windings clash."""
    d = faces.shape[1]
    if d == 2:
        tails, heads, forward = faces.ravel(), faces.ravel(), np.tile([False, True], len(faces))
    else:
        tails, heads = faces.ravel(), np.roll(faces, -1, 1).ravel()
        forward = tails < heads
    keys = np.minimum(tails, heads) * len(walls) + np.maximum(tails, heads)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    pairs = starts[:-1][np.diff(starts) == 2]
    one, other = order[pairs], order[pairs + 1]
    # At a wall, the outer sides of two faces are cut off from each other, unless both lie in that wall.
    in_walls = np.bitwise_and.reduce(walls[faces.T])
    joined = walls[tails[one]] & walls[heads[one]] == in_walls[one // d] & in_walls[other // d]
    one, other = one[joined], other[joined]
    return one // d, other // d, forward[one] == forward[other]
