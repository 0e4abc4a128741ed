"""How a curve or a surface bends at each vertex. Incidence alone decides where that is defined.

An *end* is an edge together with one of its vertices. Ends are numbered as the entries of `cells[1].facets`.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._bits import unpack
from jaxpoly._exact.integers import as_floats, as_integers, unit
from jaxpoly._geometry.mesh import SHORTEST, oriented
from jaxpoly._geometry.surface import Surface, exact_sides
from jaxpoly._topology import node_labels


def curvature_of(
    surface: Surface, rays: Int[np.ndarray, " rays"], ray_directions: Float[np.ndarray, "rays d"]
) -> Float[np.ndarray, " V"]:
    """Takes the unbounded edges and their directions. It is NaN where it is not defined."""
    edges, vertices = surface.cells[1], surface.vertices
    bounded = np.flatnonzero(~edges.unbounded)
    pairs = edges.facets[edges.starts[bounded, None] + [0, 1]]
    steps = vertices[pairs[:, 1]] / 2 - vertices[pairs[:, 0]] / 2  # halved, so that it cannot overflow
    # Rounding hides the direction of a very short edge.
    short = np.abs(steps).max(1) < SHORTEST * np.abs(vertices[pairs]).max((1, 2), initial=1)
    steps[short] = as_floats(exact_sides(surface.skeleton, surface.cells.vertex_rows[pairs[short]])[:, 0])
    directions = np.zeros((len(edges), vertices.shape[1]))  # away from each edge's first vertex
    directions[bounded], directions[rays] = unit(steps), ray_directions

    allowed = ~unpack(surface.cells[0].zero, surface.skeleton.columns.wall_bits).any(1)
    if surface.solid is None:
        allowed &= ~surface.touches_regions()
    return (_turning_angles if vertices.shape[1] == 2 else _angle_defects)(surface, directions, allowed)


def _turning_angles(
    surface: Surface, directions: Float[np.ndarray, "f_1 2"], allowed: Bool[np.ndarray, " V"]
) -> Float[np.ndarray, " V"]:
    """Positive to the left, at the `allowed` vertices where just two edges of the curve meet."""
    edges, count = surface.cells[1], len(allowed)
    ends = np.flatnonzero(np.isin(edges.owners, surface.outer_cells()))
    defined = allowed & (np.bincount(edges.facets[ends], minlength=count) == 2)
    ends = ends[defined[edges.facets[ends]]]
    angles = np.full(count, np.nan)
    if not len(ends):
        return angles

    # Every other end of a segment gets a vertex of its own, so that the curve stops there.
    used, segment = np.unique(edges.owners[ends], return_inverse=True)
    segments = count + np.arange(2 * len(used)).reshape(-1, 2)
    segments[segment, ends - edges.starts[edges.owners[ends]]] = edges.facets[ends]
    to_the_right = directions[used, ::-1] * [1, -1]
    no_walls = np.zeros((count + segments.size, 1), np.uint32)
    wound = oriented(
        segments, no_walls, lambda some: surface.is_backward(as_integers(to_the_right[some]), used[some])
    )
    tangents = directions[used] @ [1, 1j] * np.where(wound[:, 0] == segments[:, 0], 1, -1)

    leaving, arriving = np.ones((2, len(no_walls)), complex)
    leaving[wound[:, 0]] = tangents
    arriving[wound[:, 1]] = tangents
    angles[defined] = np.angle(leaving * arriving.conj())[:count][defined]
    return angles


def _angle_defects(
    surface: Surface, directions: Float[np.ndarray, "f_1 3"], allowed: Bool[np.ndarray, " V"]
) -> Float[np.ndarray, " V"]:
    """2π less the polygons' angles, at the `allowed` vertices around which the surface is a disc."""
    edges = surface.cells[1]
    count = len(allowed)
    vertex_of_end = edges.facets.astype(np.int64)
    is_first = np.arange(len(vertex_of_end)) == edges.starts[edges.owners]
    outward = directions[edges.owners] * np.where(is_first, 1, -1)[:, None]

    # At each of its corners, a polygon has just two ends.
    polygons = surface.cells[2].boundary_matrix().tocsr()
    ends, polygon = polygons[:, surface.outer_cells()][edges.owners].nonzero()
    one, other = ends[np.lexsort((polygon, vertex_of_end[ends]))].reshape(-1, 2).T
    sines = np.linalg.norm(np.cross(outward[one], outward[other]), axis=1)
    angles = np.arctan2(sines, (outward[one] * outward[other]).sum(1))
    defects = 2 * np.pi - np.bincount(vertex_of_end[one], angles, minlength=count)

    # Around a disc, each end is in two polygons, and the corners join all the ends into one ring.
    sides = np.bincount(ends, minlength=len(vertex_of_end))
    is_inside_a_solid = (sides == 0) & (np.diff(polygons.indptr)[edges.owners] > 0)
    flaws = np.bincount(vertex_of_end[(sides != 2) & ~is_inside_a_solid], minlength=count)
    ring = node_labels(len(sides), one, other)
    one_corner_a_ring = one[np.unique(ring[one], return_index=True)[1]]
    rings = np.bincount(vertex_of_end[one_corner_a_ring], minlength=count)
    return np.where(allowed & (flaws == 0) & (rings == 1), defects, np.nan)
