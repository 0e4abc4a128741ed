"""Settles in exact arithmetic the vertices that the kernel doubts."""

import numpy as np
from jaxtyping import Float, Shaped

from jaxpoly._exact import ExactNetwork, as_integers, as_point, null_vectors, signs_of
from jaxpoly._kernel import COORDINATES, Vertices
from jaxpoly._problem.columns import pack, unpack
from jaxpoly._problem.problem import Problem


class ExactSigns:
    """For one network. It starts again from the weights and each vertex's basis, and trusts no float."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._network = problem, ExactNetwork(problem.layers)

    @property
    def exact_signs(self) -> int:
        return self._network.exact_signs

    def rule(self, vertices: Vertices) -> Vertices:
        """The same vertices with all their signs. A true zero keeps the perturbed sign that it came with."""
        columns = self._problem.columns
        points = self._intersect(vertices)
        signs = self._network.signs_at(points, unpack(vertices.zero, columns.bits))
        negative, positive, zero = (pack(signs == s, columns.bits, columns.layout.words) for s in (-1, 1, 0))
        zero[:, :1] = vertices.zero[:, :1] | pack(points == 0, COORDINATES + np.arange(points.shape[1]), 1)
        positive |= vertices.positive & ~negative
        return Vertices(positive, zero, vertices.basis, as_point(points), np.zeros(len(points)))

    def points(self, vertices: Vertices) -> Float[np.ndarray, "vertices d"]:
        """Correctly rounded."""
        return as_point(self._intersect(vertices))

    def values(self, vertices: Vertices, depth: int, unit: int) -> Shaped[np.ndarray, " vertices"]:
        """One unit of a layer at each vertex, as Fractions. At infinity, a positive multiple of its slope."""
        active = unpack(vertices.positive, self._problem.columns.bits)
        maps, factor = self._network.unit_maps(active, depth, unit)
        # Where the map is constant, only the last homogeneous coordinate matters: 1, or 0 at infinity.
        points = np.zeros(maps.shape, object)
        points[:, -1] = self._problem.is_finite(vertices.zero).astype(int)
        if len(sloped := np.flatnonzero((maps[:, :-1] != 0).any(1))):
            points[sloped] = self._intersect(Vertices(*(part[sloped] for part in vertices)))
        return (maps * points).sum(1) * factor / np.maximum(points[:, -1], 1)

    def _intersect(self, vertices: Vertices) -> Shaped[np.ndarray, "vertices d+1"]:
        problem, columns = self._problem, self._problem.columns
        d, active = columns.dimension, unpack(vertices.positive, columns.bits)
        basis = columns.column_of_bit[vertices.basis]
        systems, is_wall = np.empty((*basis.shape, d + 1), object), basis < 2 * d
        systems[is_wall] = as_integers(self._walls())[basis[is_wall]]
        systems[~is_wall] = self._network.rows(active, np.nonzero(~is_wall)[0], basis[~is_wall] - 2 * d)
        points = null_vectors(systems)

        # Of the two rays through a solution, take the one in the domain and in the seeds' orthant.
        heights = points[:, d].copy()
        if problem.seeds is not None and len(far := np.flatnonzero(heights == 0)):
            normals = as_integers(problem.layers[0].kernel.T[problem.seeds])
            sides = np.where(active[far][:, problem.seeds], 1, -1)
            heights[far] = (points[far, :d] @ normals.T * sides).sum(1)
        return points * signs_of(heights)[:, None].astype(object)

    def _walls(self) -> Float[np.ndarray, "walls d+1"]:
        d, bounds = self._problem.columns.dimension, self._problem.bounds
        if bounds is None:
            return np.eye(d + 1)[d:]
        return np.hstack([np.repeat(np.eye(d), 2, 0), -bounds.T.reshape(-1, 1)])
