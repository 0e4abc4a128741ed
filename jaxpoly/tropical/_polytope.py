"""Convex polytopes with exact faces, their Minkowski sums, zonotopes, and bounds on their vertices."""

import operator
from collections.abc import Iterable
from functools import reduce
from math import comb
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._arguments import read_dimension
from jaxpoly._errors import InputError
from jaxpoly.tropical._hull import Face, Hull
from jaxpoly.tropical._points import Points, line_of, pairwise_sums, read_points, read_scalar, union
from jaxpoly.tropical._zonotope import sum_of_segments


class Polytope:
    """The convex hull of the rows of `points`, which may be flat, repeated or otherwise degenerate.

    `P + Q` is the Minkowski sum, `P | Q` the hull of the union, and `a * P` a dilation. The faces are exact
    for the numbers given, and coordinates are rounded only when they are read. "Up" is the last axis.

    Args:
        points: finite floats, ints or Fractions, of shape (n, d).

    Raises:
        InputError: if `points` has another shape, or is not finite.
        TooLargeError: on first use of the faces, if the hull has more than 200,000 facets.
    """

    __array_ufunc__ = None

    def __init__(self, points: ArrayLike | Points | Hull) -> None:
        exact = points if isinstance(points, Points | Hull) else read_points(points, "points")
        self._hull: Hull = exact if isinstance(exact, Hull) else Hull(exact.distinct())

    @property
    def vertices(self) -> Float[np.ndarray, "V d"]:
        """The extreme points, of shape (V, d), in the order in which they were given."""
        return self._hull.corners.floats()

    @property
    def dimension(self) -> int:
        """The dimension of its affine hull."""
        return self._hull.dimension

    def faces(self, k: int) -> list[tuple[int, ...]]:
        """The faces of dimension k, each as sorted indices into `vertices`.

        Raises:
            InputError: unless k is an int from 0 to d.
        """
        return self._named(self._hull.faces(read_dimension(k, self._hull.axes)))

    @property
    def f_vector(self) -> tuple[int, ...]:
        """How many faces there are of each dimension 0..d, the polytope itself included."""
        return tuple(len(self._hull.faces(k)) for k in range(self._hull.axes + 1))

    def upper_faces(self, k: int) -> list[tuple[int, ...]]:
        """The faces of dimension k that are seen from above, each as sorted indices into `vertices`.

        Raises:
            InputError: unless k is an int from 0 to d.
        """
        return self._named(self._hull.upper_faces(read_dimension(k, self._hull.axes)))

    @property
    def upper_vertices(self) -> Float[np.ndarray, "U d"]:
        """The vertices that are seen from above, of shape (U, d)."""
        return self._hull.points.take(self._hull.upper_vertices).floats()

    def _named(self, faces: Iterable[Face]) -> list[tuple[int, ...]]:
        return sorted(renumber(faces, self._hull.vertices))

    def __add__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        _read_polytopes([self, other])
        return Polytope(pairwise_sums(self._hull.corners, other._hull.corners))

    def __or__(self, other: "Polytope") -> "Polytope":
        if not isinstance(other, Polytope):
            return NotImplemented
        _read_polytopes([self, other])
        return Polytope(union([self._hull.points, other._hull.points]))

    def __mul__(self, factor: Any) -> "Polytope":
        factor = read_scalar(factor, "A polytope's factor")
        points = self._hull.points.scale(factor)
        # A positive factor changes no face and no normal, so a zonotope keeps those that it has.
        return Polytope(Hull(points, self._hull.given_border) if factor > 0 else points)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Polytope):
            return NotImplemented
        return set(self._hull.corners.fractions()) == set(other._hull.corners.fractions())

    def __hash__(self) -> int:
        return hash(frozenset(self._hull.corners.fractions()))

    def __repr__(self) -> str:
        hull = self._hull
        # Printing must not start a long search for facets.
        if hull.given_border is None and len(hull.whole) > (1000 if hull.axes <= 3 else 20):
            return f"Polytope(hull of {len(hull.whole):,} points in R^{hull.axes})"
        return f"Polytope(dimension {hull.dimension} in R^{hull.axes}, {len(hull.vertices)} vertices)"


def minkowski_sum(polytopes: Iterable[Polytope | ArrayLike]) -> Polytope:
    """The Minkowski sum of polytopes.

    Args:
        polytopes: one or more, each a `Polytope` or an array of points of shape (n, d), all with the same d.

    Raises:
        InputError: if there is none, or they differ in d.
        TooLargeError: if a partial sum takes more than 2,000,000 pairs of vertices or 200,000 facets.
    """
    summands = _read_polytopes(polytopes)
    points = [summand._hull.points for summand in summands]
    if any(len(each.numerators) > 2 for each in points):
        return reduce(operator.add, summands)
    ends = union([each.take([0, -1]) for each in points])
    return Polytope(sum_of_segments(ends.take(np.s_[::2]), ends.take(np.s_[1::2])))


def zonotope(generators: ArrayLike) -> Polytope:
    """The Minkowski sum of the segments from the origin to each generator.

    Args:
        generators: finite floats, ints or Fractions, of shape (n, d). They may be zero or parallel.

    Raises:
        InputError: if `generators` has another shape, or is not finite.
        TooLargeError: at once, if as many directions in general position would make more than 200,000
            facets, or more than 10,000,000 corners of facets.
    """
    ends = read_points(generators, "generators")
    return Polytope(sum_of_segments(Points(0 * ends.numerators, ends.denominator), ends))


class Bound(NamedTuple):
    """A true count, and what a theorem says that it cannot exceed."""

    actual: int
    bound: int


def minkowski_bound(polytopes: Iterable[Polytope | ArrayLike]) -> Bound:
    """The vertices of a Minkowski sum in R^d with m edge directions: at most 2 Σ_{j<d} C(m - 1, j).

    The bound is Gritzmann and Sturmfels'. The argument and the errors are those of `minkowski_sum`.
    """
    summands = _read_polytopes(polytopes)
    total = minkowski_sum(summands)._hull
    directions = set()
    for summand in summands:
        corners = summand._hull.corners.numerators
        for first, second in summand.faces(1):
            directions.add(line_of(corners[first] - corners[second]))
    bound = 2 * most_regions(len(directions) - 1, total.axes - 1) if directions else 1
    return Bound(len(total.vertices), bound)


def zonotope_bound(generators: ArrayLike) -> Bound:
    """The upper vertices of the zonotope of n generators in R^(d+1): at most Σ_{j≤d} C(n, j).

    The argument and the errors are those of `zonotope`.
    """
    count, axes = read_points(generators, "generators").numerators.shape
    return Bound(len(zonotope(generators)._hull.upper_vertices), most_regions(count, axes - 1))


def most_regions(hyperplanes: int, dimension: int) -> int:
    """How many regions an arrangement in general position has."""
    return sum(comb(hyperplanes, j) for j in range(dimension + 1))


def _read_polytopes(polytopes: Iterable[Polytope | ArrayLike]) -> list[Polytope]:
    if not isinstance(polytopes, Iterable):
        raise InputError(f"Expected a list of polytopes, but got a {type(polytopes).__name__}.")
    summands = [each if isinstance(each, Polytope) else Polytope(each) for each in polytopes]
    if not summands:
        raise InputError("Expected at least one polytope, but got none.")
    if len(spaces := sorted({summand._hull.axes for summand in summands})) > 1:
        raise InputError(f"Polytopes with {spaces} coordinates cannot be combined. Give all the same number.")
    return summands


def renumber(faces: Iterable[Face], kept: list[int]) -> list[tuple[int, ...]]:
    """Each face's points that are in `kept`, by their positions there."""
    position = {point: index for index, point in enumerate(kept)}
    return [tuple(position[point] for point in face if point in position) for face in faces]
