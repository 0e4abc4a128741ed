"""The paper's bounds on polytopes, each beside the true count."""

from collections.abc import Iterable
from math import comb
from typing import NamedTuple

from numpy.typing import ArrayLike

from jaxpoly.tropical._points import line_of, read_points
from jaxpoly.tropical._polytope import Polytope, minkowski_sum, read_polytopes, zonotope


class Bound(NamedTuple):
    """A true count, and what a theorem says that it cannot exceed."""

    actual: int
    bound: int


def minkowski_bound(polytopes: Iterable[Polytope | ArrayLike]) -> Bound:
    """The vertices of a Minkowski sum in R^d with m edge directions: at most 2 Σ_{j<d} C(m - 1, j).

    The bound is Gritzmann and Sturmfels'. The argument and the errors are those of `minkowski_sum`.
    """
    summands = read_polytopes(polytopes)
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
