"""Settles in exact arithmetic the vertices that the kernel doubts."""

from functools import cached_property

import numpy as np
from jaxtyping import Float, Shaped

from jaxpoly._bits import is_finite, pack, unpack
from jaxpoly._exact import ExactNetwork, as_integers, as_point, null_vectors, signs_of
from jaxpoly._kernel import COORDINATES, Vertices
from jaxpoly._problem.problem import Problem

_FEW = 16  # vertices


class ExactSigns:
    """For one network. It starts again from the weights and each vertex's basis, and trusts no float."""

    def __init__(self, problem: Problem, network: ExactNetwork | None = None) -> None:
        self._problem = problem
        self._network = network or ExactNetwork(problem.true_layers)

    @property
    def exact_signs(self) -> int:
        return self._network.exact_signs

    def settle_exactly(self, vertices: Vertices) -> Vertices:
        """The same vertices with all their signs. A true zero keeps the perturbed sign that it came with."""
        if len(vertices.basis) <= _FEW:
            return self._each(vertices)
        # Where many planes meet, most vertices are one point. A basis has only one solution on its cell, so
        # the first vertex serves all whose bases vanish there, and whose cells have it in their closure.
        columns = self._problem.columns
        first = self._each(vertices.map(lambda part: part[:1]))
        is_met = unpack(first.zero, np.arange(len(columns.column_of_bit)))[0, vertices.basis].all(1)
        is_apart = ((vertices.positive ^ first.positive) & ~first.zero & columns.mask(columns.bits)).any(1)
        settled = vertices.map(np.array)
        settled.zero[:], settled.point[:], settled.error[:] = vertices.zero | first.zero, first.point, 0
        if len(others := np.flatnonzero(is_apart | ~is_met)):
            for part, own in zip(settled, self._each(vertices.map(lambda part: part[others])), strict=True):
                part[others] = own
        return settled

    def _each(self, vertices: Vertices) -> Vertices:
        columns = self._problem.columns
        points = self.homogeneous(vertices)
        signs = self._network.signs_at(points, unpack(vertices.zero, columns.bits))
        negative, positive, zero = (pack(signs == s, columns.bits, columns.layout.words) for s in (-1, 1, 0))
        zero |= vertices.zero & ~columns.mask(columns.bits)
        zero[:, :1] |= pack(points[:, :-1] == 0, COORDINATES + np.arange(columns.dimension), 1)
        positive |= vertices.positive & ~negative
        return Vertices(positive, zero, vertices.basis, as_point(points), np.zeros(len(points)))

    def points(self, vertices: Vertices) -> Float[np.ndarray, "vertices d"]:
        """Correctly rounded."""
        return as_point(self.homogeneous(vertices))

    def values(self, vertices: Vertices, depth: int, unit: int) -> Shaped[np.ndarray, " vertices"]:
        """One unit of a true layer at each vertex, as Fractions. At infinity, its slope times some c > 0."""
        active = unpack(vertices.positive, self._problem.columns.bits)
        maps, factor = self._network.unit_maps(active, depth, unit)
        # Where the map is constant, only the last homogeneous coordinate matters: 1, or 0 at infinity.
        points = np.zeros(maps.shape, object)
        points[:, -1] = is_finite(vertices.zero).astype(int)
        if len(sloped := np.flatnonzero((maps[:, :-1] != 0).any(1))):
            points[sloped] = self.homogeneous(vertices.map(lambda part: part[sloped]))
        return (maps * points).sum(1) * factor / np.maximum(points[:, -1], 1)

    def homogeneous(self, vertices: Vertices) -> Shaped[np.ndarray, "vertices d+1"]:
        """Integers (x, w) with each vertex at x / w. At infinity w is 0, and x is the direction."""
        problem, columns = self._problem, self._problem.columns
        d, active = columns.dimension, unpack(vertices.positive, columns.bits)
        basis = columns.column_of_bit[vertices.basis]
        is_wall = basis < len(self._walls)
        systems = np.empty((*basis.shape, d + 1), object)
        systems[is_wall] = self._walls[basis[is_wall]]
        neurons = basis[~is_wall] - len(self._walls)
        systems[~is_wall] = self._network.rows(active, np.nonzero(~is_wall)[0], neurons)
        points = null_vectors(systems)

        # Of the two rays through a solution, take the one in the domain and in the seeds' orthant.
        heights = points[:, d].copy()
        if len(far := np.flatnonzero(heights == 0)):
            normals = self._network.rows(active, np.zeros_like(problem.seeds), problem.seeds)[:, :d]
            sides = np.where(active[far][:, problem.seeds], 1, -1)
            heights[far] = (points[far, :d] @ normals.T * sides).sum(1) + points[far] @ self._walls.sum(0)
        return points * signs_of(heights)[:, None].astype(object)

    @cached_property
    def _walls(self) -> Shaped[np.ndarray, "1+walls d+1"]:
        """The wall at infinity, then the domain's, as integers."""
        walls = self._problem.domain.walls
        return as_integers(np.vstack([np.eye(walls.shape[1])[-1], walls]))
