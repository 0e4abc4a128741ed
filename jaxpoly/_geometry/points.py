"""Points of cells: one inside each, and the vertices of each bounded 2-cell in turn."""

import numpy as np
from jaxtyping import Float, Int

from jaxpoly import _memory
from jaxpoly._blocks import for_blocks
from jaxpoly._geometry.surface import exact_sides
from jaxpoly._problem import Skeleton
from jaxpoly._topology import Cells, Groups, Lattice, ranges

_SHARPNESS = 1e-6  # of a vertex, relative to its shortest edge


def interior_points(
    lattice: Lattice,
    k: int,
    vertices: Float[np.ndarray, "V d"],
    directions: Float[np.ndarray, "unbounded_edges d"],
) -> Float[np.ndarray, "f_k d"]:
    """The mean of the facets' points, so it lies in no facet. Every cell must have a vertex."""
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


def rims(edges: Cells, polygons: Cells) -> Groups:
    """Walks around all the polygons at once, an edge at a time. The order reads no coordinate."""
    _memory.require(8 * len(polygons.facets) + 128 * len(polygons), f"{len(polygons):,} polygons")
    corners = np.empty(len(polygons.facets), np.int64)

    def walk(block: slice) -> None:
        starts = polygons.starts[block.start : block.stop + 1]
        sizes = np.diff(starts)
        firsts = edges.starts.take(polygons.facets[starts[0] : starts[-1]])
        # Side i has the ends 2i and 2i + 1. Just two ends of a polygon's sides meet at each of its vertices.
        ends = edges.facets.take(np.column_stack([firsts, firsts + 1]).ravel())
        meeting = np.argsort(np.repeat(np.arange(len(sizes)) << 32, 2 * sizes) | ends)
        onward = np.empty_like(meeting)
        onward[meeting[::2] ^ 1] = meeting[1::2]
        onward[meeting[1::2] ^ 1] = meeting[::2]
        places, stops, at = starts[:-1], starts[1:], 2 * (starts[:-1] - starts[0])
        while len(places):
            corners[places] = ends.take(at)
            going = np.flatnonzero(places + 1 < stops)
            places, stops, at = places.take(going) + 1, stops.take(going), onward.take(at.take(going))

    for_blocks(walk, len(polygons), 8)
    return Groups(corners, polygons.starts)


@np.errstate(all="ignore")  # an overflow only sends a polygon to exact arithmetic
def counterclockwise(
    rims: Groups, skeleton: Skeleton, rows: Int[np.ndarray, " V"], points: Float[np.ndarray, "V 2"]
) -> Groups:
    """A cell is strictly convex, so its first corner decides. The vertices are these rows of the skeleton."""
    errors = skeleton.vertices.error.take(rows)
    corners = rims.entries.take(rims.starts[:-1] + np.arange(3)[:, None])
    x, y = (coordinate.take(corners[1:]) - coordinate.take(corners[0]) for coordinate in points.T)
    area = x[0] * y[1] - x[1] * y[0]
    error = (errors + 2.0**-50 * (np.abs(points[:, 0]) + np.abs(points[:, 1]))).take(corners).sum(0)
    is_sure = np.abs(area) > 2 * error * ((np.abs(x) + np.abs(y)).sum(0) + error) + 2.0**-1000
    is_backward = area < 0
    sides = exact_sides(skeleton, rows[corners.T[~is_sure]])
    is_backward[~is_sure] = sides[:, 0, 0] * sides[:, 1, 1] < sides[:, 0, 1] * sides[:, 1, 0]
    starts, stops = rims.starts[:-1][is_backward], rims.starts[1:][is_backward]
    places = ranges(starts, stops)
    rims.entries[places] = rims.entries.take(np.repeat(starts + stops - 1, stops - starts) - places)
    return rims
