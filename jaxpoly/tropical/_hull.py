"""The exact faces of a convex hull, which polytopes, subdivisions and hypersurfaces are built on."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly._blocks import blocks
from jaxpoly._domain.cone import integer_cone
from jaxpoly._errors import TooLargeError
from jaxpoly._exact.integers import as_floats, eliminated
from jaxpoly._lazy import lazy, once
from jaxpoly.tropical._points import Points

Face = tuple[int, ...]  # its vertices, and perhaps other points on it, in increasing order
Normal = Shaped[np.ndarray, " _axes"]

MAX_FACETS = 200_000
_ENOUGH_TO_FORECAST = 1000  # simplices
_DIRECTIONS = 2000  # in which to look for vertices


class Border(NamedTuple):
    facets: dict[Face, Normal]  # each with an outer normal
    constants: Shaped[np.ndarray, "constants axes"]  # independent linear forms that are constant on the hull


class Hull:
    """Of distinct points, in any affine dimension. Its border is found on first use, unless it is given.

    "Up" is the last axis.
    """

    def __init__(self, points: Points, border: Border | None = None) -> None:
        self.points = points
        self.given_border = border
        self.axes: int = points.numerators.shape[1]
        self.whole: Face = tuple(range(len(points.numerators)))

    @lazy
    def border(self) -> Border:
        return self.given_border or _border_of(self.points.numerators)

    @property
    def dimension(self) -> int:
        return self.axes - len(self.border.constants)

    @lazy
    def vertices(self) -> list[int]:
        """The points that no other point accompanies on all of their facets."""
        if self.dimension == 0:
            return [0]
        points_of = [set(facet) for facet in self._facets]
        return [
            point
            for point, facets in enumerate(self._facets_of_point)
            if facets and len(set.intersection(*(points_of[index] for index in facets))) == 1
        ]

    @property
    def corners(self) -> Points:
        return self.points.take(self.vertices)

    @lazy
    def roof(self) -> dict[Face, Normal]:
        """The maximal upper faces, each with a normal that points up."""
        facets, constants = self.border
        if self._has_height:
            return {face: normal for face, normal in facets.items() if normal[-1] > 0}
        return {self.whole: constants[-1] if constants[-1, -1] > 0 else -constants[-1]}

    @lazy
    def upper_vertices(self) -> list[int]:
        return sorted(set().union(*self.roof).intersection(self.vertices))

    def faces(self, k: int) -> list[Face]:
        return self._descend([self.whole], self.dimension, k)

    def upper_faces(self, k: int) -> list[Face]:
        return self._descend(self.roof, self.dimension - self._has_height, k)

    @property
    def _has_height(self) -> bool:
        """Whether it holds a vertical segment. If not, it is its own upper face."""
        return not self.border.constants[:, -1].any()

    @lazy
    def _facets(self) -> list[Face]:
        return sorted(self.border.facets)

    @lazy
    def _facets_of_point(self) -> list[set[int]]:
        facets: list[set[int]] = [set() for _ in self.whole]
        for index, facet in enumerate(self._facets):
            for point in facet:
                facets[point].add(index)
        return facets

    def _descend(self, faces: Iterable[Face], dimension: int, target: int) -> list[Face]:
        """The faces of dimension `target` of some faces of dimension `dimension`."""
        for k in range(dimension, target, -1):
            sides = (combinations(face, k) if len(face) == k + 1 else self._sides(face, k) for face in faces)
            faces = set().union(*sides)
        return list(faces) if target <= dimension else []

    @once
    def _sides(self, face: Face, k: int) -> list[Face]:
        """The facets of a k-face: its maximal proper intersections with the hull's facets."""
        if face == self.whole:
            return self._facets
        meets = defaultdict(list)
        for point in face:
            for index in self._facets_of_point[point]:
                meets[index].append(point)
        proper = {tuple(meet) for meet in meets.values() if k <= len(meet) < len(face)}
        sides: list[Face] = []
        for meet in sorted(proper, key=len, reverse=True):
            if not any(len(side) > len(meet) and set(meet).issubset(side) for side in sides):
                sides.append(meet)
        return sides


def _border_of(points: Shaped[np.ndarray, "n axes"]) -> Border:
    """The forms w with w @ (1, x) >= 0 at every point make a cone, whose extreme rays are the facets.

    The bases of that cone's corners are simplices, which triangulate the facets.
    """
    points = points - points[0]
    _, duals, constants = eliminated(points)
    count, dimension = len(points), len(duals)
    if not dimension:
        return Border({}, constants)
    axes = np.flatnonzero((duals != 0).any(0))  # which are coordinates on the points' affine hull
    rng = np.random.default_rng(0)
    vertices = _some_vertices(as_floats(points[:, axes].T).T)
    order = np.concatenate([rng.permutation(vertices), rng.permutation(np.setdiff1d(range(count), vertices))])

    def require(simplices: int, row: int) -> None:
        """In many dimensions a few points make billions of facets, so the first vertices foretell them."""
        extra = row + 1 - dimension  # 1 for a simplex
        if simplices >= _ENOUGH_TO_FORECAST and 1 < extra < len(vertices) - dimension:
            # A low estimate: half of what comes out if the growth goes on at half its power so far.
            power = math.log(simplices / (dimension + 1)) / math.log(extra)
            simplices = max(simplices, simplices * ((len(vertices) - dimension) / extra) ** (power / 2) / 2)
        if simplices > MAX_FACETS * (1 if dimension > 4 else 6):
            raise TooLargeError(
                f"The hull of {count:,} points in dimension {dimension} would pass the limit of "
                f"{MAX_FACETS:,} facets, counting the simplices into which they are cut. Use fewer points or "
                "terms, or fewer dimensions. For a sum of segments, use zonotope()."
            )

    cone = integer_cone(np.insert(points[np.ix_(order, axes)], 0, 1, axis=1), require)
    normals = np.zeros((len(cone.rays.exact), points.shape[1]), object)
    normals[:, axes] = -cone.rays.exact[:, 1:]
    facets: list[set[int]] = [set() for _ in normals]
    for ray, simplex in zip(cone.ray.tolist(), order[cone.basis].tolist(), strict=True):
        facets[ray].update(simplex)
    return Border(
        {tuple(sorted(facet)): normal for facet, normal in zip(facets, normals, strict=True)}, constants
    )


def _some_vertices(points: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " vertices"]:
    """The farthest points in the directions of some others, once the cloud is made round."""
    round_cloud = np.linalg.qr(points - points.mean(axis=0)).Q
    directions = round_cloud[:: len(points) // _DIRECTIONS + 1]
    farthest = [(directions[some] @ round_cloud.T).argmax(1) for some in blocks(len(directions), len(points))]
    return np.unique(np.concatenate(farthest))
