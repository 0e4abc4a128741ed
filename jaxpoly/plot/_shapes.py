"""Bounded cells as matplotlib's polygons and segments. On a line, they span the height of the axes."""

from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._complex.cellular import Cellular, rims_of
from jaxpoly._topology import Groups
from jaxpoly.plot._style import library

Polygons = list[Float[np.ndarray, "corners d"]]


def segments(cells: Cellular) -> Float[np.ndarray, "f_1 2 d"]:
    return cells.vertices[cells.boundary_matrix(1).indices.reshape(-1, 2)]


def polygons(cells: Cellular) -> tuple[Polygons, Float[np.ndarray, "f_2 d"]]:
    """The corners of each 2-cell in cyclic order, and in space its unit normal."""
    rims = rims_of(cells)
    corners = cells.vertices[rims.entries]
    return [corners[first:last] for first, last in pairwise(rims.starts.tolist())], _normals(cells, rims)


def corner_patches(
    cells: Cellular,
) -> tuple[Float[np.ndarray, "corners 4 d"], Int[np.ndarray, " corners"], Int[np.ndarray, " corners"]]:
    """Each 2-cell, cut from its centre to the middles of its sides. Each patch's vertex and cell come too."""
    rims = rims_of(cells)
    sizes = rims.sizes
    owners = np.repeat(np.arange(len(sizes)), sizes)
    firsts = rims.starts[owners]
    corners = cells.vertices[rims.entries]
    after, before = (
        (corners + corners[firsts + (np.arange(len(owners)) - firsts + step) % sizes[owners]]) / 2
        for step in (1, -1)
    )
    return np.stack([corners, after, cells.interior_points(2)[owners], before], 1), rims.entries, owners


def _normals(cells: Cellular, rims: Groups) -> Float[np.ndarray, "f_2 d"]:
    """In space, from the triangles of a fan. A polygon that is too thin for floats gets zeros."""
    if cells.dimension < 3:
        return np.zeros((len(rims.sizes), cells.dimension))
    corners = cells.vertices[rims.entries] / np.abs(cells.vertices).max(initial=1e-300)
    spokes = corners - np.repeat(corners[rims.starts[:-1]], rims.sizes, 0)
    normals = np.add.reduceat(np.cross(spokes, np.roll(spokes, -1, 0)), rims.starts[:-1])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)


def around(
    corners: Float[np.ndarray, "n d"], offsets: Float[np.ndarray, "n 2"], starts: Int[np.ndarray, " starts"]
) -> Polygons:
    """Each group of corners, sorted by the angle of their offsets from a point inside."""
    groups = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    ordered = corners[np.lexsort((np.arctan2(*offsets.T), groups))]
    return [ordered[first:last] for first, last in pairwise(starts.tolist())]


def lone(cells: Cellular, k: int) -> Int[np.ndarray, " n"]:
    """The k-cells that bound no other."""
    return np.flatnonzero(cells.boundary_matrix(k + 1).sum(1) == 0)


def fill(ax: Any, cells: Cellular, **style: Any) -> Any:
    """Draws the d-cells, for d = 1 or 2."""
    if cells.dimension == 1:
        ends = segments(cells)[:, [0, 1, 1, 0]]
        shapes: Any = np.concatenate([ends, np.broadcast_to([[0], [0], [1], [1]], ends.shape)], 2)
    else:
        shapes = polygons(cells)[0]
    collection = library("matplotlib.collections").PolyCollection(shapes, **style)
    return add(ax, collection, cells.dimension)


def stroke(ax: Any, cells: Cellular, chosen: Any, **style: Any) -> Any:
    """Draws the chosen (d - 1)-cells, for d = 1 or 2."""
    if cells.dimension == 1:
        ends = cells.vertices[chosen][:, None, [0, 0]] * [1, 0] + [[0, 0], [0, 1]]
    else:
        ends = segments(cells)[chosen]
    collection = library("matplotlib.collections").LineCollection(ends, capstyle="round", **style)
    return add(ax, collection, cells.dimension)


def add(ax: Any, collection: Any, dimension: int) -> Any:
    if dimension == 1:
        collection.set_transform(ax.get_xaxis_transform())
    return ax.add_collection(collection, autolim=False)


def confine(ax: Any, artist: Any, shown: Cellular) -> None:
    """Hides the part of an artist that lies outside the domain of a bounded complex in the plane."""
    rim = shown.vertices[~shown.wall_signs(0).all(1)]
    (outline,) = around(rim, rim - rim.mean(0), np.array([0, len(rim)]))
    artist.set_clip_path(library("matplotlib.patches").Polygon(outline, transform=ax.transData))
