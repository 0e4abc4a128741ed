"""Bounded cells as matplotlib's polygons and segments. On a line, they span the height of the axes."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._complex.cellular import Cellular, rims_of
from jaxpoly.plot._style import library

Polygons = list[Float[np.ndarray, "corners d"]]


def segments(cells: Cellular) -> Float[np.ndarray, "f_1 2 d"]:
    return cells.vertices[cells.boundary_matrix(1).indices.reshape(-1, 2)]


def polygons(cells: Cellular) -> Polygons:
    """The corners of each 2-cell in cyclic order."""
    rims = rims_of(cells)
    return np.split(cells.vertices[rims.entries], rims.starts[1:])[:-1]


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


def normals(cells: Cellular) -> Float[np.ndarray, "f_2 3"]:
    """Of each 2-cell in space, from three of its corners. One that is too thin for floats gets zeros."""
    rims = rims_of(cells)
    spread = rims.entries[rims.starts[:-1] + np.arange(3)[:, None] * rims.sizes // 3]
    a, b, c = cells.vertices[spread] / np.abs(cells.vertices).max(initial=1e-300)
    across = np.cross(b - a, c - a)
    return across / np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-300)


def around(
    corners: Float[np.ndarray, "n d"], offsets: Float[np.ndarray, "n 2"], starts: Int[np.ndarray, " starts"]
) -> Polygons:
    """Each group of corners, sorted by the angle of their offsets from a point inside."""
    groups = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return np.split(corners[np.lexsort((np.arctan2(*offsets.T), groups))], starts[1:])[:-1]


def lone(cells: Cellular, k: int) -> Int[np.ndarray, " n"]:
    """The k-cells that bound no other."""
    return np.flatnonzero(cells.boundary_matrix(k + 1).sum(1) == 0)


def fill(ax: Any, cells: Cellular, **style: Any) -> Any:
    """Draws the d-cells, for d = 1 or 2."""
    if cells.dimension == 2:
        return add(ax, "PolyCollection", polygons(cells), **style)
    ends = segments(cells)[:, [0, 1, 1, 0]]
    bands = np.concatenate([ends, np.broadcast_to([[0], [0], [1], [1]], ends.shape)], 2)
    return add(ax, "PolyCollection", bands, transform=ax.get_xaxis_transform(), **style)


def stroke(ax: Any, cells: Cellular, chosen: Any, **style: Any) -> Any:
    """Draws the chosen (d - 1)-cells, for d = 1 or 2."""
    if cells.dimension == 2:
        return add(ax, "LineCollection", segments(cells)[chosen], capstyle="round", **style)
    ends = cells.vertices[chosen][:, None, [0, 0]] * [1, 0] + [[0, 0], [0, 1]]
    return add(ax, "LineCollection", ends, transform=ax.get_xaxis_transform(), **style)


def add(ax: Any, kind: str, shapes: Any, **style: Any) -> Any:
    """Draws a matplotlib collection of this kind, and leaves the axes' limits alone."""
    module = library("mpl_toolkits.mplot3d.art3d" if "3D" in kind else "matplotlib.collections")
    return ax.add_collection(getattr(module, kind)(shapes, **style), autolim=False)


def confine(ax: Any, artist: Any, shown: Cellular) -> None:
    """Hides the part of an artist that lies outside the domain of a bounded complex in the plane."""
    rim = shown.vertices[~shown.wall_signs(0).all(1)]
    (outline,) = around(rim, rim - rim.mean(0), np.array([0, len(rim)]))
    artist.set_clip_path(library("matplotlib.patches").Polygon(outline, transform=ax.transData))
