"""Bounded cells as matplotlib's polygons and segments. On a line, they span the height of the axes."""

from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly._complex.cellular import Cellular
from jaxpoly.plot._style import library

Polygons = list[Float[np.ndarray, "corners d"]]


def segments(cells: Cellular) -> Float[np.ndarray, "f_1 2 d"]:
    return cells.vertices[cells.boundary_matrix(1).indices.reshape(-1, 2)]


def polygons(cells: Cellular) -> tuple[Polygons, Float[np.ndarray, "f_2 d"]]:
    """The corners of each 2-cell in cyclic order, and in space its unit normal."""
    incidence = sparse.csc_array(cells.boundary_matrix(1) @ cells.boundary_matrix(2))
    corners, starts = cells.vertices[incidence.indices], incidence.indptr
    centres = np.add.reduceat(corners, starts[:-1]) / np.diff(starts)[:, None]
    offsets = corners - np.repeat(centres, np.diff(starts), 0)
    frames = np.zeros((len(starts) - 1, cells.dimension, cells.dimension))
    if cells.dimension == 3:
        frames = np.linalg.eigh(np.add.reduceat(offsets[:, :, None] * offsets[:, None], starts[:-1]))[1]
        offsets = np.einsum("nd,ndk->nk", offsets, np.repeat(frames[..., 1:], np.diff(starts), 0))
    return around(corners, offsets, starts), frames[..., 0]


def around(
    corners: Float[np.ndarray, "n d"], offsets: Float[np.ndarray, "n 2"], starts: Int[np.ndarray, " groups+1"]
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
