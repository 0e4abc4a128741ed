"""Tropical hypersurfaces, and the subdivision of a Newton polytope that is dual to a polynomial's."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._arguments import read_dimension
from jaxpoly._lazy import lazy
from jaxpoly.tropical._points import Points, directions_of, length_of, quotient
from jaxpoly.tropical._polytope import Polytope, renumber, shape_of
from jaxpoly.tropical._shape import Shape


class Subdivision:
    """The upper faces of the lifted polytope, seen from above. Made by `Polynomial.dual_subdivision`."""

    def __init__(self, lifted: Polytope) -> None:
        self._lifted = shape_of(lifted)
        self._exponents = self._lifted.points.take(np.s_[self._lifted.upper_vertices, :-1])
        self._dimension = self._lifted.axes - 1

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The exponents of the essential terms, of shape (V, d), in the order of `essential()`."""
        return self._exponents.floats()

    def cells(self, k: int) -> list[tuple[int, ...]]:
        """The cells of dimension k, each as sorted indices into `vertices`.

        Raises:
            InputError: unless k is an int from 0 to d.
        """
        faces = self._lifted.upper_faces(read_dimension(k, self._dimension))
        return sorted(renumber(faces, self._lifted.upper_vertices))

    @property
    def f_vector(self) -> tuple[int, ...]:
        """How many cells there are of each dimension 0..d."""
        return tuple(len(self._lifted.upper_faces(k)) for k in range(self._dimension + 1))

    def __repr__(self) -> str:
        return f"Subdivision(in R^{self._dimension}, f_vector={self.f_vector})"


class Cell(NamedTuple):
    """A cell of a hypersurface: the hull of `points`, plus the cone of `rays`, plus the span of `lines`."""

    points: Float[np.ndarray, "points d"]
    rays: Float[np.ndarray, "rays d"]
    lines: Float[np.ndarray, "lines d"]
    dual: tuple[int, ...]  # a polynomial's terms that tie on it, as indices into the subdivision's vertices
    weight: float | None  # on cells of dimension d - 1


class IndexedCell(NamedTuple):
    """A `Cell` that names its points by their rows, so that cells can be seen to share them."""

    rows: list[int]
    rays: Float[np.ndarray, "rays d"]
    lines: Float[np.ndarray, "lines d"]
    dual: tuple[int, ...]
    weight: float | None


class CellSource(ABC):
    """Where a hypersurface's cells come from: a polynomial's subdivision, or a network's regions."""

    points: Float[np.ndarray, "n d"]  # the vertices, then a point on each minimal cell that is no vertex
    lines: Float[np.ndarray, "lines d"]  # along which every cell runs
    on_lattice: bool  # whether all the exponents are integers

    @abstractmethod
    def count(self, k: int) -> int:
        """How many cells of dimension k < d there are."""

    @abstractmethod
    def cells(self, k: int) -> list[IndexedCell]:
        """Those of dimension k < d."""


class Hypersurface:
    """Where a function bends. Made by `Polynomial.hypersurface` and `NetworkRational.hypersurface`.

    A facet's weight is the length of the jump that the gradient makes across it. With integer exponents,
    weights are lattice lengths and directions are primitive integer vectors. With other exponents, they are
    Euclidean lengths and unit vectors.

    Attributes:
        dual: a polynomial's `Subdivision`, in which `cells(d - k)[i]` is dual to this one's `cells(k)[i]`.
            It is None for a network, whose weights are negative where it is concave.
    """

    def __init__(self, dual: Subdivision) -> None:
        self.dual: Subdivision | None = dual
        self._source: CellSource = _DualCells(dual)

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The cells of dimension 0, of shape (V, d). There are none if `lines` is not empty."""
        return self._source.points[: self._source.count(0)].copy()

    @property
    def lines(self) -> Float[np.ndarray, "lines d"]:
        """A basis of the directions along which nothing changes, of shape (lines, d)."""
        return self._source.lines.copy()

    @property
    def edges(self) -> Int[np.ndarray, "E 2"]:
        """The bounded cells of dimension 1, of shape (E, 2), as indices into `vertices`."""
        ends = [edge.rows for edge in self._edges if len(edge.rows) == 2]
        return np.array(ends, dtype=int).reshape(-1, 2)

    @property
    def rays(self) -> Float[np.ndarray, "R d"]:
        """The directions of the cells of dimension 1 that leave a vertex for infinity, of shape (R, d)."""
        return np.concatenate([np.empty((0, self._dimension)), *(edge.rays for edge in self._edges)])

    @property
    def ray_origins(self) -> Int[np.ndarray, " R"]:
        """The vertex at which each of `rays` starts, of shape (R,)."""
        return np.array([edge.rows[0] for edge in self._edges if len(edge.rays)], dtype=int)

    @property
    def weights(self) -> Float[np.ndarray, " facets"]:
        """The weight of each of `cells(d - 1)`."""
        return np.array([facet.weight for facet in self._facets], dtype=float)

    @property
    def f_vector(self) -> tuple[int, ...]:
        """How many cells there are of each dimension 0..d. The last entry is 0."""
        return (*map(self._source.count, range(self._dimension)), 0)

    def cells(self, k: int) -> list[Cell]:
        """The cells of dimension k, each with its `points`, `rays`, `lines`, `dual` and `weight`.

        Raises:
            InputError: unless k is an int from 0 to d.
        """
        k = read_dimension(k, self._dimension)
        return [
            Cell(self._source.points[cell.rows], cell.rays.copy(), cell.lines.copy(), cell.dual, cell.weight)
            for cell in (self._source.cells(k) if k < self._dimension else [])
        ]

    @property
    def _dimension(self) -> int:
        return self._source.points.shape[1]

    @lazy
    def _facets(self) -> list[IndexedCell]:
        return self._source.cells(self._dimension - 1)

    @lazy
    def _edges(self) -> list[IndexedCell]:
        return self._source.cells(1) if self._dimension > 1 and self._source.count(0) else []

    def __repr__(self) -> str:
        return f"Hypersurface(in R^{self._dimension}, f_vector={self.f_vector})"


def hypersurface_of(source: CellSource) -> Hypersurface:
    """One that has no dual subdivision."""
    surface = Hypersurface.__new__(Hypersurface)
    surface.dual = None
    surface._source = source
    return surface


def source_of(surface: Hypersurface) -> CellSource:
    """For the other modules of this package."""
    return surface._source


class _DualCells(CellSource):
    """The cells of T(f), each from the cell of the subdivision that is dual to it."""

    def __init__(self, dual: Subdivision) -> None:
        self._dual = dual
        self._exponents: Points = dual._exponents
        self._newton = Shape(self._exponents)
        self.on_lattice = self._exponents.are_integers()
        self.lines = directions_of(self._newton.hull.frame.normals, self.on_lattice)

        lifted = dual._lifted
        roof = sorted(zip(renumber(lifted.roof, lifted.upper_vertices), lifted.roof.values(), strict=True))
        normals = np.stack([normal for _, normal in roof])
        # The terms of an upper face with normal (u, w) tie at x = u / w.
        self.points = quotient(normals[:, :-1], normals[:, -1:])
        points_of_term = defaultdict(set)
        for row, (face, _) in enumerate(roof):
            for term in face:
                points_of_term[term].add(row)
        self._points_of_term = dict(points_of_term)

    def count(self, k: int) -> int:
        return len(self._dual._lifted.upper_faces(self._newton.axes - k))

    def cells(self, k: int) -> list[IndexedCell]:
        return [self._cell(terms, k) for terms in self._dual.cells(self._newton.axes - k)]

    def _cell(self, terms: tuple[int, ...], k: int) -> IndexedCell:
        rows = sorted(set.intersection(*(self._points_of_term[term] for term in terms)))
        # It runs to infinity along the normal of each facet of the Newton polytope that holds its terms.
        normals = [self._newton.normal(facet) for facet in self._newton.hull.facets_through(terms)]
        rays = directions_of(np.array(normals, dtype=object).reshape(-1, self._newton.axes), self.on_lattice)
        weight = None
        if k == self._newton.axes - 1:
            first, second = self._exponents.numerators[list(terms)]
            weight = length_of(first - second, self._exponents.denominator, self.on_lattice)
        return IndexedCell(rows, rays, self.lines, terms, weight)
