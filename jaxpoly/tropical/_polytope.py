"""Convex polytopes with exact faces, their Minkowski sums, and zonotopes."""

import operator
from collections.abc import Iterable
from functools import cached_property, reduce
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jaxpoly._errors import InputError
from jaxpoly.tropical._hull import Face, Hull, Normal
from jaxpoly.tropical._points import Points, pairwise_sums, read_points, read_scalar, union


class Polytope:
    """The convex hull of the rows of `points`, which may be flat, repeated or otherwise degenerate.

    `P + Q` is the Minkowski sum, `P | Q` the hull of the union, and `a * P` a dilation. The faces are exact
    for the numbers given, and coordinates are rounded only when they are read. "Up" is the last axis.
    """

    __array_ufunc__ = None

    def __init__(self, points: ArrayLike | Points) -> None:
        self._points = (points if isinstance(points, Points) else read_points(points, "points")).distinct()

    @cached_property
    def _hull(self) -> Hull:
        return Hull(self._points.numerators)

    @property
    def _corners(self) -> Points:
        return self._points.take(self._hull.vertices)

    @property
    def _axes(self) -> int:
        return self._points.numerators.shape[1]

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The extreme points, in the order in which they were given."""
        return self._corners.floats()

    @property
    def dimension(self) -> int:
        """The dimension of its affine hull."""
        return self._hull.dimension

    def faces(self, k: int) -> list[tuple[int, ...]]:
        """The faces of dimension k, each as sorted indices into `vertices`."""
        k = read_dimension(k, self._axes)
        return self._named(self._hull.descend([self._hull.whole], self.dimension, k))

    @property
    def f_vector(self) -> tuple[int, ...]:
        """How many faces there are of each dimension 0..d, the polytope itself included."""
        return tuple(len(self.faces(k)) for k in range(self._axes + 1))

    def upper_faces(self, k: int) -> list[tuple[int, ...]]:
        """The faces of dimension k that are seen from above, each as sorted indices into `vertices`."""
        return self._named(self._upper(read_dimension(k, self._axes)))

    @property
    def upper_vertices(self) -> Float[np.ndarray, "U d"]:
        return self._points.take(self._upper_points).floats()

    @property
    def _has_height(self) -> bool:
        """Whether it holds a vertical segment. If not, it is its own upper face."""
        return self._axes - 1 in self._hull.frame.axes

    @cached_property
    def _roof(self) -> dict[Face, Normal]:
        """The maximal upper faces, each with a normal that points up."""
        if self._has_height:
            return {face: self._normal(face) for face, normal in self._hull.facets.items() if normal[-1] > 0}
        normal = self._hull.frame.normals[-1]
        return {self._hull.whole: normal if normal[-1] > 0 else -normal}

    @cached_property
    def _upper_points(self) -> list[int]:
        return sorted(set().union(*self._roof).intersection(self._hull.vertices))

    def _upper(self, k: int) -> list[Face]:
        return self._hull.descend(self._roof, self.dimension - self._has_height, k)

    def _normal(self, facet: Face) -> Shaped[np.ndarray, " d"]:
        normal = np.zeros(self._axes, dtype=object)
        normal[self._hull.frame.axes] = self._hull.facets[facet]
        return normal

    def _named(self, faces: Iterable[Face]) -> list[tuple[int, ...]]:
        return sorted(renumber(faces, self._hull.vertices))

    def _same_space(self, other: "Polytope") -> None:
        if self._axes != other._axes:
            raise InputError(
                f"Polytopes in R^{self._axes} and R^{other._axes} cannot be combined. "
                "Give both the same number of coordinates."
            )

    def __add__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        self._same_space(other)
        return Polytope(pairwise_sums(self._corners, other._corners))

    def __or__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        self._same_space(other)
        return Polytope(union([self._points, other._points]))

    def __mul__(self, factor: Any) -> "Polytope":
        return Polytope(self._points.scale(read_scalar(factor, "A polytope's factor")))

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Polytope):
            return NotImplemented
        return set(self._corners.fractions()) == set(other._corners.fractions())

    def __hash__(self) -> int:
        return hash(frozenset(self._corners.fractions()))

    def __repr__(self) -> str:
        return f"Polytope(dimension {self.dimension} in R^{self._axes}, {len(self._hull.vertices)} vertices)"


def minkowski_sum(polytopes: Iterable[Polytope | ArrayLike]) -> Polytope:
    """The Minkowski sum of polytopes, or of the hulls of arrays of points."""
    return reduce(operator.add, read_polytopes(polytopes))


def zonotope(generators: ArrayLike) -> Polytope:
    """The Minkowski sum of the segments from the origin to each row of `generators`."""
    rows, denominator = read_points(generators, "generators")
    return minkowski_sum(Polytope(Points(np.stack([0 * row, row]), denominator)) for row in rows)


def read_polytopes(polytopes: Iterable[Polytope | ArrayLike]) -> list[Polytope]:
    if not isinstance(polytopes, Iterable):
        raise InputError(f"Expected a list of polytopes, but got a {type(polytopes).__name__}.")
    summands = [each if isinstance(each, Polytope) else Polytope(each) for each in polytopes]
    if not summands:
        raise InputError("Expected at least one polytope, but got none.")
    return summands


def read_dimension(k: int, highest: int) -> int:
    if not isinstance(k, int | np.integer) or not 0 <= k <= highest:
        raise InputError(f"The dimension k must be an int from 0 to {highest}, but got {k!r}.")
    return int(k)


def renumber(faces: Iterable[Face], kept: list[int]) -> list[tuple[int, ...]]:
    """Each face's points that are in `kept`, by their positions there."""
    position = {point: index for index, point in enumerate(kept)}
    return [tuple(position[point] for point in face if point in position) for face in faces]
