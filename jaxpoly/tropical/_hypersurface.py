"""A polynomial's hypersurface and the subdivision of its Newton polytope that is dual to it."""

import math
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly.tropical._points import primitive, quotient
from jaxpoly.tropical._polytope import Polytope, read_dimension, renumber


class Subdivision:
    """The upper faces of the lifted polytope, seen from above. Made by `Polynomial.dual_subdivision`."""

    def __init__(self, lifted: Polytope) -> None:
        self._lifted = lifted
        self._exponents = lifted._points.take(np.s_[lifted._upper_points, :-1])
        self._d = lifted._axes - 1

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The exponents of the essential terms, in the order of `essential()`."""
        return self._exponents.floats()

    def cells(self, k: int) -> list[tuple[int, ...]]:
        """The cells of dimension k, each as sorted indices into `vertices`."""
        faces = self._lifted._upper(read_dimension(k, self._d))
        return sorted(renumber(faces, self._lifted._upper_points))

    @property
    def f_vector(self) -> tuple[int, ...]:
        return tuple(len(self.cells(k)) for k in range(self._d + 1))

    def __repr__(self) -> str:
        return f"Subdivision(in R^{self._d}, f_vector={self.f_vector})"


class Cell(NamedTuple):
    """A cell of a hypersurface: the hull of `points`, plus the cone of `rays`, plus the span of `lines`."""

    points: Float[np.ndarray, "points d"]
    rays: Float[np.ndarray, "rays d"]
    lines: Float[np.ndarray, "lines d"]
    dual: tuple[int, ...]  # the terms that tie on it, as indices into the subdivision's vertices
    weight: float | None  # the length of the dual edge, on cells of dimension d - 1


class Hypersurface:
    """Where two or more terms attain the maximum. Made by `Polynomial.hypersurface`.

    `cells(k)[i]` is dual to `dual.cells(d - k)[i]`. With integer exponents, directions are primitive integer
    vectors and weights are lattice lengths. With others, they are unit vectors and Euclidean lengths.
    """

    def __init__(self, dual: Subdivision) -> None:
        self.dual = dual
        self._d = dual._d
        self._newton = Polytope(dual._exponents)
        self._on_lattice = dual._exponents.are_integers()
        lifted = dual._lifted
        roof = sorted(zip(renumber(lifted._roof, lifted._upper_points), lifted._roof.values(), strict=True))
        normals = np.stack([normal for _, normal in roof])
        # The terms of an upper face with normal (u, w) tie at x = u / w.
        self._points = quotient(normals[:, :-1], normals[:, -1:])
        self._points_of_term: dict[int, set[int]] = defaultdict(set)
        for index, (face, _) in enumerate(roof):
            for term in face:
                self._points_of_term[term].add(index)

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The cells of dimension 0. There are none if the Newton polytope is flat."""
        return self._points[: 0 if len(self.lines) else None].copy()

    @cached_property
    def lines(self) -> Float[np.ndarray, "lines d"]:
        """A basis of the directions along which nothing changes: those normal to a flat Newton polytope."""
        return self._directions(list(self._newton._hull.frame.normals))

    @property
    def edges(self) -> Int[np.ndarray, "E 2"]:
        """The bounded cells of dimension 1, as indices into `vertices`."""
        ends = [self._ends(dual) for dual in self._edge_duals]
        return np.array([pair for pair in ends if len(pair) == 2], dtype=int).reshape(-1, 2)

    @property
    def rays(self) -> Float[np.ndarray, "R d"]:
        """The directions of the cells of dimension 1 that leave a vertex for infinity."""
        return np.concatenate([np.empty((0, self._d)), *map(self._rays, self._edge_duals)])

    @property
    def ray_origins(self) -> Int[np.ndarray, " R"]:
        """The vertex at which each of `rays` starts."""
        ends = [self._ends(dual) for dual in self._edge_duals]
        return np.array([single[0] for single in ends if len(single) == 1], dtype=int)

    @property
    def weights(self) -> Float[np.ndarray, " facets"]:
        """The weight of each of `cells(d - 1)`."""
        return np.array([self._length(*edge) for edge in self.dual.cells(1)])

    @property
    def f_vector(self) -> tuple[int, ...]:
        """How many cells there are of each dimension 0..d. The last entry is 0."""
        return (*self.dual.f_vector[:0:-1], 0)

    def cells(self, k: int) -> list[Cell]:
        """The cells of dimension k."""
        k = read_dimension(k, self._d)
        return [
            Cell(
                self._points[self._ends(dual)],
                self._rays(dual),
                self.lines.copy(),
                dual,
                self._length(*dual) if k == self._d - 1 else None,
            )
            for dual in (self.dual.cells(self._d - k) if k < self._d else [])
        ]

    @cached_property
    def _edge_duals(self) -> list[tuple[int, ...]]:
        return self.dual.cells(self._d - 1) if self._d > 1 and not len(self.lines) else []

    def _ends(self, dual: tuple[int, ...]) -> list[int]:
        return sorted(set.intersection(*(self._points_of_term[term] for term in dual)))

    def _rays(self, dual: tuple[int, ...]) -> Float[np.ndarray, "rays d"]:
        return self._directions([self._newton._normal(f) for f in self._newton._hull.facets_through(dual)])

    def _directions(self, vectors: list[Shaped[np.ndarray, " d"]]) -> Float[np.ndarray, "n d"]:
        if not vectors:
            return np.empty((0, self._d))
        if self._on_lattice:
            return quotient(np.stack([primitive(vector) for vector in vectors]), 1)
        scaled = np.stack([quotient(vector, np.abs(vector).max()) for vector in vectors])
        return scaled / np.linalg.norm(scaled, axis=1, keepdims=True)

    def _length(self, first: int, second: int) -> float:
        exponents, denominator = self.dual._exponents
        step = exponents[first] - exponents[second]
        if self._on_lattice:
            return float(quotient(math.gcd(*step), denominator))
        return math.hypot(*quotient(step, denominator))

    def __repr__(self) -> str:
        return f"Hypersurface(in R^{self._d}, f_vector={self.f_vector})"
