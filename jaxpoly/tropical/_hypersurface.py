"""Tropical hypersurfaces, and the subdivision of a Newton polytope that is dual to a polynomial's."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._arguments import read_dimension
from jaxpoly._domain.cone import Vectors, product_signs
from jaxpoly._lazy import once
from jaxpoly.tropical._hull import Hull
from jaxpoly.tropical._points import directions_of, length_of, quotient
from jaxpoly.tropical._polytope import renumber


class Subdivision:
    """The upper faces of the lifted polytope, seen from above. Made by `Polynomial.dual_subdivision`."""

    def __init__(self, lifted: Hull) -> None:
        self._lifted = lifted
        self._exponents = self._lifted.points.take(np.s_[self._lifted.upper_vertices, :-1])
        self._dimension = self._lifted.axes - 1
        self._on_lattice = self._exponents.are_integers()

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


class Hypersurface(ABC):
    """Where a function bends. Made by `Polynomial.hypersurface` and `NetworkRational.hypersurface`.

    A facet's weight is the length of the jump that the gradient makes across it. With integer exponents,
    weights are lattice lengths and directions are primitive integer vectors. With other exponents, they are
    Euclidean lengths and unit vectors.

    Attributes:
        dual: a polynomial's `Subdivision`, in which `cells(d - k)[i]` is dual to this one's `cells(k)[i]`.
            It is None for a network, whose weights are negative where it is concave.
    """

    dual: Subdivision | None = None
    _points: Float[np.ndarray, "n d"]  # the vertices, then a point on each minimal cell that is no vertex
    _lines: Float[np.ndarray, "lines d"]  # along which every cell runs

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The cells of dimension 0, of shape (V, d). There are none if `lines` is not empty."""
        return self._points[: self._count(0)].copy()

    @property
    def lines(self) -> Float[np.ndarray, "lines d"]:
        """A basis of the directions along which nothing changes, of shape (lines, d)."""
        return self._lines.copy()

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
        return np.array([facet.weight for facet in self._cells(self._dimension - 1)], dtype=float)

    @property
    def f_vector(self) -> tuple[int, ...]:
        """How many cells there are of each dimension 0..d. The last entry is 0."""
        return (*map(self._count, range(self._dimension)), 0)

    def cells(self, k: int) -> list[Cell]:
        """The cells of dimension k, each with its `points`, `rays`, `lines`, `dual` and `weight`.

        Raises:
            InputError: unless k is an int from 0 to d.
        """
        k = read_dimension(k, self._dimension)
        return [
            Cell(self._points[cell.rows], cell.rays.copy(), cell.lines.copy(), cell.dual, cell.weight)
            for cell in (self._cells(k) if k < self._dimension else [])
        ]

    @abstractmethod
    def _count(self, k: int) -> int:
        """How many cells of dimension k < d there are."""

    @abstractmethod
    def _cells(self, k: int) -> list[IndexedCell]:
        """Those of dimension k < d."""

    @property
    def _dimension(self) -> int:
        return self._points.shape[1]

    @property
    def _edges(self) -> list[IndexedCell]:
        return self._cells(1) if self._dimension > 1 and self._count(0) else []

    def __repr__(self) -> str:
        return f"Hypersurface(in R^{self._dimension}, f_vector={self.f_vector})"


class DualHypersurface(Hypersurface):
    """T(f), with each cell from the cell of the subdivision that is dual to it."""

    dual: Subdivision

    def __init__(self, dual: Subdivision) -> None:
        self.dual = dual
        exponents = dual._exponents.numerators
        facets, constants = Hull(dual._exponents).border  # of the Newton polytope
        self._lines = directions_of(constants, dual._on_lattice)
        outward = np.array([*facets.values()], dtype=object).reshape(-1, exponents.shape[1])
        planes = np.column_stack([outward, (outward * exponents[[facet[0] for facet in facets]]).sum(1)])
        points = np.insert(exponents, exponents.shape[1], -1, 1)
        self._is_on = product_signs(Vectors.of(points), Vectors.of(planes)) == 0  # each term, on each facet
        self._outward = directions_of(outward, dual._on_lattice)

        lifted = dual._lifted
        roof = sorted(zip(renumber(lifted.roof, lifted.upper_vertices), lifted.roof.values(), strict=True))
        normals = np.stack([normal for _, normal in roof])
        # The terms of an upper face with normal (u, w) tie at x = u / w.
        self._points = quotient(normals[:, :-1], normals[:, -1:])
        self._points_of_term: list[set[int]] = [set() for _ in lifted.upper_vertices]
        for row, (face, _) in enumerate(roof):
            for term in face:
                self._points_of_term[term].add(row)

    def _count(self, k: int) -> int:
        return len(self.dual._lifted.upper_faces(self._dimension - k))

    @once
    def _cells(self, k: int) -> list[IndexedCell]:
        return [self._cell(terms, k) for terms in self.dual.cells(self._dimension - k)]

    def _cell(self, terms: tuple[int, ...], k: int) -> IndexedCell:
        rows = sorted(set.intersection(*(self._points_of_term[term] for term in terms)))
        # It runs to infinity along the normal of each facet of the Newton polytope that holds its terms.
        exponents = self.dual._exponents
        rays = self._outward[self._is_on[list(terms)].all(0)]
        weight = None
        if k == self._dimension - 1:
            first, second = exponents.numerators[list(terms)]
            weight = length_of(first - second, exponents.denominator, self.dual._on_lattice)
        return IndexedCell(rows, rays, self._lines, terms, weight)
