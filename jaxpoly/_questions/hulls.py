"""The cells of a closed set that can be nearest to a point outside it, each as the hull of its generators.

A generator is a vertex or a ray. The cells' bounding boxes are nested in a tree, to pass over the far ones.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._problem import Skeleton
from jaxpoly._questions.solvers import lengths
from jaxpoly._topology import Lattice, facet_unions

_BRANCHES = 8
_MOST_PAIRS = 2**15  # of a point and a box, that are opened at once


class Generators(NamedTuple):
    places: Shaped[np.ndarray, "*shape d"]  # a vertex, or a ray's direction; floats or Fractions
    is_vertex: Bool[np.ndarray, "*shape"]
    errors: Float[np.ndarray, "*shape"]  # of the places

    def take(self, chosen: np.ndarray) -> "Generators":
        return Generators(*(part[chosen] for part in self))


class Nearby(NamedTuple):
    """Pairs of a point and a cell that may be the nearest to it."""

    points: Int[np.ndarray, " pairs"]
    cells: Int[np.ndarray, " pairs"]
    gaps: Float[np.ndarray, " pairs"]  # the distance from the point to the cell's box

    def take(self, chosen: np.ndarray) -> "Nearby":
        return Nearby(*(part[chosen] for part in self))


class Hulls:
    """The lattice must have a vertex."""

    def __init__(self, skeleton: Skeleton, lattice: Lattice) -> None:
        from scipy.spatial import KDTree  # slow to import

        self._skeleton = skeleton
        self._rows = np.concatenate([lattice.vertex_rows, lattice.ray_rows])
        places = skeleton.points(self._rows)
        sizes = lengths(places, 2)
        # `points` has solved again those that were worse than 1e-9.
        errors = np.fmin(skeleton.vertices.error[self._rows], 1e-9 * np.maximum(sizes, 1))
        is_vertex = np.arange(len(places)) < len(lattice.vertex_rows)
        self.generators = Generators(places, is_vertex, errors + 2.0**-52 * sizes)
        self.vertex_tree = KDTree(places[is_vertex])

        members = _members(lattice)
        # A k-d tree's order puts cells that are near each other side by side. A vertex stands for each.
        self._members = members[KDTree(places[members.indices[members.indptr[:-1]]]).indices]
        self.sizes: Int[np.ndarray, " cells"] = np.diff(self._members.indptr)
        self._levels = [self._boxes()]
        while len(boxes := self._levels[-1]) > 1:
            self._levels.append(_around(boxes, np.arange(0, len(boxes), _BRANCHES)))

    def members(self, cells: Int[np.ndarray, " n"]) -> Int[np.ndarray, "n most"]:
        """The generators of each cell, padded by repeats."""
        steps = np.minimum(np.arange(self.sizes[cells].max()), self.sizes[cells, None] - 1)
        return self._members.indices[self._members.indptr[cells, None] + steps]

    def rounded(self, members: Int[np.ndarray, "n most"]) -> Generators:
        """These generators, solved again and correctly rounded."""
        wanted, place = np.unique(members, return_inverse=True)
        places = self._skeleton.rounded_points(self._rows[wanted])
        errors = 2.0**-51 * lengths(places, 2)
        return Generators(places, self.generators.is_vertex[wanted], errors).take(place)

    def exact(self, members: Int[np.ndarray, "n most"]) -> Generators:
        """These generators in Fractions."""
        wanted, place = np.unique(members, return_inverse=True)
        homogeneous = self._skeleton.homogeneous(self._rows[wanted])
        places = homogeneous[:, :-1] * Fraction(1) / np.maximum(homogeneous[:, -1:], 1)
        return Generators(places, self.generators.is_vertex[wanted], np.zeros(len(wanted))).take(place)

    def near(
        self, points: Float[np.ndarray, "points d"], radii: Float[np.ndarray, " points"], norm: float
    ) -> Iterator[Nearby]:
        """The cells whose boxes come within each point's radius. The caller may shrink `radii` meanwhile."""
        count = len(points)
        stack = [(len(self._levels), Nearby(np.arange(count), np.zeros(count, int), np.zeros(count)))]
        while stack:
            level, pairs = stack.pop()
            if level == 0:
                yield pairs
            elif len(pairs.gaps) > _MOST_PAIRS:
                stack += [(level, pairs.take(half)) for half in np.array_split(np.arange(len(pairs.gaps)), 2)]
            else:
                boxes = self._levels[level - 1]
                children = pairs.cells[:, None] * _BRANCHES + np.arange(_BRANCHES)
                owners = pairs.points[np.nonzero(children < len(boxes))[0]]
                children = children[children < len(boxes)]
                outside = np.maximum(boxes[children, 0] - points[owners], points[owners] - boxes[children, 1])
                gaps = lengths(np.maximum(outside, 0), norm)
                stack.append((level - 1, Nearby(owners, children, gaps).take(gaps <= radii[owners])))

    def _boxes(self) -> Float[np.ndarray, "cells 2 d"]:
        places, is_vertex, errors = self.generators
        sides = np.array([[-1], [1]])
        corners = places[:, None] + sides * errors[:, None, None]
        # A ray opens the box on each side that it may head for.
        corners[~is_vertex] = np.where(corners[~is_vertex] * sides > 0, np.inf, -np.inf) * sides
        _memory.require(corners[0].nbytes * self._members.nnz, f"The boxes of {len(self.sizes):,} cells")
        return _around(corners[self._members.indices], self._members.indptr[:-1])


def _around(
    boxes: Float[np.ndarray, "boxes 2 d"], starts: Int[np.ndarray, " groups"]
) -> Float[np.ndarray, "groups 2 d"]:
    return np.stack([np.minimum.reduceat(boxes[:, 0], starts), np.maximum.reduceat(boxes[:, 1], starts)], 1)


def _members(lattice: Lattice) -> sparse.csr_array:
    """A row for each cell of the set's border that is no face of another: its vertices, then its rays."""
    d = lattice.dimension
    vertices = len(lattice[0])
    rays = np.flatnonzero(lattice[1].unbounded)
    members = sparse.eye_array(vertices, vertices + len(rays), dtype=bool, format="csr")
    chosen = []
    for k in range(d):
        if k:
            members = facet_unions(lattice[k], members)
        if k == 1:
            ends = np.ones(len(rays), bool), (rays, vertices + np.arange(len(rays)))
            members = members + sparse.csr_array(ends, shape=members.shape)
        cofaces = np.bincount(lattice[k + 1].facets, minlength=len(lattice[k]))
        chosen.append(members[np.flatnonzero(cofaces < (2 if k == d - 1 else 1))])
    return sparse.vstack(chosen, format="csr").sorted_indices()
