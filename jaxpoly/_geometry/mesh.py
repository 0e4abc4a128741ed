"""Segments and triangles for the surface of a bounded set. Their winding reads no coordinate.

A face's normal is (b - a) × (c - a) for a triangle, and points to the right of a segment from a to b.
"""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt32

from jaxpoly._errors import InputError
from jaxpoly._exact.integers import as_floats, unit
from jaxpoly._geometry.surface import Surface, exact_sides
from jaxpoly._topology import Coarsening, node_labels

Faces = Int[np.ndarray, "faces d"]

# Relative to its coordinates, the least length whose direction is taken from rounded vertices.
SHORTEST = 1e-6
Points = Float[np.ndarray, "vertices 3"]
_LINES = 2**16  # formatted at once


class _Pair(NamedTuple):
    vertices: Float[np.ndarray, "vertices d"]
    faces: Faces


class Mesh(_Pair):
    """Triangles in space, or segments in the plane. It is the tuple `(vertices, faces)`.

    Attributes:
        vertices: of shape (vertices, d).
        faces: of shape (faces, d), as rows of `vertices`.
        normals: of shape (faces, d) and length 1, on the side that the winding gives.
        cells: of shape (faces,): the row of the set's `cells(d - 1)` that each face is a part of.

    A mesh that is made from other arrays, as by `_replace`, has None for the last two.
    """

    normals: Float[np.ndarray, "faces d"] | None = None
    cells: Int[np.ndarray, " faces"] | None = None


def mesh_of(surface: Surface) -> Mesh:
    """Leaves out the vertices that a solid hides. Those of lone points and curves stay, with no face."""
    faces, owners = _simplices(surface.cells, surface.outer_cells())
    walls = surface.skeleton.columns.wall_words(surface.cells[0].zero)
    wound = oriented(
        faces, walls, lambda some: surface.is_backward(_exact_normals(surface, faces[some]), owners[some])
    )
    hidden = surface.touches_regions()
    hidden[wound] = False
    mesh = Mesh(surface.vertices[~hidden], (np.cumsum(~hidden) - 1)[wound])
    mesh.normals = _unit_normals(surface, wound, owners)
    mesh.cells = owners
    return mesh


def _simplices(cells: Coarsening, chosen: Int[np.ndarray, " n"]) -> tuple[Faces, Int[np.ndarray, " faces"]]:
    """The chosen edges, or fans over the chosen polygons, and the cell that each face is a part of."""
    ends = cells[1].facets.reshape(-1, 2).astype(np.int64)
    if cells.fine.dimension == 2:
        return ends[chosen], chosen
    rims = cells[2].boundary_matrix()[:, chosen]
    sides = ends[rims.indices]
    owners = np.repeat(np.arange(len(chosen)), np.diff(rims.indptr))
    lowest = np.minimum(*sides.T)
    apexes = np.minimum.reduceat(lowest, rims.indptr[:-1])[owners]
    opposite = lowest != apexes
    return np.column_stack([apexes, sides])[opposite], chosen[owners[opposite]]


def oriented(
    faces: Faces,
    walls: UInt32[np.ndarray, "vertices words"],
    is_backward: Callable[[Int[np.ndarray, " n"]], Bool[np.ndarray, " n"]],
) -> Faces:
    """Winds each sheet consistently, and then asks `is_backward` about one face of each.

    A sheet goes on where just two faces meet, away from the walls, as both then have the same two sides.
    """
    count = len(faces)
    one, other, clash = _hinges(faces, walls)
    # Node i is face i as it stands, and node count + i is its reverse.
    links = np.r_[one, one + count], np.r_[other + count * clash, other + count * ~clash]
    kept, turned = node_labels(2 * count, *links).reshape(2, count)
    _, samples, sheets = np.unique(np.minimum(kept, turned), return_index=True, return_inverse=True)
    flipped = (kept != kept[samples][sheets]) ^ is_backward(samples)[sheets]
    return np.where(flipped[:, None], faces[:, ::-1], faces)


def _unit_normals(
    surface: Surface, faces: Faces, owners: Int[np.ndarray, " faces"]
) -> Float[np.ndarray, "faces d"]:
    """Each face gets that of the thickest face in its cell. If rounding hides even that, integers give it."""
    corners = surface.vertices[faces]
    corners /= np.abs(corners).max((1, 2), initial=1, keepdims=True)
    sides = corners[:, 1:] - corners[:, :1]
    normals = _normals(sides)
    heights = np.linalg.norm(normals, axis=1)
    if faces.shape[1] == 3:
        heights /= np.abs(sides).max((1, 2), initial=SHORTEST)
    order = np.argsort(-heights)
    thickest = order[np.unique(owners[order], return_index=True)[1]]
    thin = thickest[heights[thickest] < SHORTEST]
    normals[thin] = as_floats(_exact_normals(surface, faces[thin]))
    return unit(normals[thickest])[np.searchsorted(owners[thickest], owners)]


def _normals(sides: Shaped[np.ndarray, "faces sides d"]) -> Shaped[np.ndarray, "faces d"]:
    return sides[:, 0, ::-1] * [1, -1] if sides.shape[2] == 2 else np.cross(sides[:, 0], sides[:, 1])


def _exact_normals(surface: Surface, faces: Faces) -> Shaped[np.ndarray, "faces d"]:
    return _normals(exact_sides(surface.skeleton, surface.cells.vertex_rows[faces]))


def _hinges(
    faces: Faces, walls: UInt32[np.ndarray, "vertices words"]
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """The pairs of faces that a sheet joins, and whether their windings clash."""
    d = faces.shape[1]
    if d == 2:
        tails = heads = faces.ravel()
        forward = np.tile([False, True], len(faces))
    else:
        tails = faces.ravel()
        heads = np.roll(faces, -1, 1).ravel()
        forward = tails < heads
    keys = np.minimum(tails, heads) * len(walls) + np.maximum(tails, heads)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    pairs = starts[:-1][np.diff(starts) == 2]
    one = order[pairs]
    other = order[pairs + 1]
    # At a wall, the outer sides of two faces are cut off from each other, unless both lie in that wall.
    in_walls = np.bitwise_and.reduce(walls[faces.T])
    joined = (walls[tails[one]] & walls[heads[one]] == in_walls[one // d] & in_walls[other // d]).all(1)
    one = one[joined]
    other = other[joined]
    return one // d, other // d, forward[one] == forward[other]


def mesh_writer(path: Path) -> Callable[[BinaryIO, Points, Faces], None]:
    """For a PLY or an OBJ file, with every digit of the coordinates."""
    writers = {".ply": _write_ply, ".obj": _write_obj}
    if path.suffix.lower() not in writers:
        raise InputError(f"A mesh needs a file name that ends in .ply or .obj, but got '{path}'.")
    return writers[path.suffix.lower()]


def _write_ply(stream: BinaryIO, vertices: Points, faces: Faces) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property double {axis}" for axis in "xyz"]
    if faces.shape[1] == 2:
        header += [f"element edge {len(faces)}", "property int vertex1", "property int vertex2"]
        records = faces.astype("<i4")
    else:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        records = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
        records["count"] = 3
        records["corners"] = faces
    stream.write("\n".join([*header, "end_header\n"]).encode())
    stream.write(vertices.astype("<f8").tobytes())
    stream.write(records.tobytes())


def _write_obj(stream: BinaryIO, vertices: Points, faces: Faces) -> None:
    face = "l %d %d\n" if faces.shape[1] == 2 else "f %d %d %d\n"
    for line, rows in ("v %r %r %r\n", vertices), (face, faces + 1):
        for block in np.split(rows, range(_LINES, len(rows), _LINES)):
            stream.write((line * len(block) % tuple(block.ravel().tolist())).encode())
