"""Qhull's convex hull, certified in exact arithmetic.

Qhull works in floats, so all that is taken from it is which points lie close to one of its planes. Such a
slab is either exactly flat, and so spans a candidate facet, or merely thin. A thin one is stretched by an
exact affine map and handed to Qhull again. A candidate counts only if every point is exactly on or beneath
it, and the result only if the facets close up. Rounding can so cause a refusal, but not a wrong face.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from jaxpoly._errors import JaxpolyError
from jaxpoly._lazy import lazy
from jaxpoly.tropical._points import Frame, frame_of, quotient
from jaxpoly.tropical._qhull import qhull_planes, require_few_facets

Face = tuple[int, ...]  # every point on it, in increasing order
Normal = Shaped[np.ndarray, " _axes"]

# Qhull's options and the slabs' thickness. Joggling is for input on which its merging of facets breaks down.
_ATTEMPTS = (("Qx Q12", 2.0**-32), ("QJ", 2.0**-20), ("QJ", 2.0**-12))
_TILE = 2**18


class Hull:
    """The faces of the convex hull of distinct integer points, of any affine dimension.

    `facets` has the outer normal of each facet, along `frame.axes`. Qhull is asked unless they are given.
    """

    def __init__(
        self, points: Shaped[np.ndarray, "n axes"], facets: dict[Face, Normal] | None = None
    ) -> None:
        self.frame = frame_of(points)
        self.dimension = len(self.frame.axes)
        self.whole: Face = tuple(range(len(points)))
        self._points = points[:, self.frame.axes]
        if facets is not None:
            self._adopt(facets)
            return
        for options, thickness in _ATTEMPTS:
            self._adopt(_supporting(self._points, _candidates(self._points, options, thickness)))
            if self._is_closed(self.whole, self.dimension, closed=set()):
                return
        raise JaxpolyError(
            f"Qhull's hull of {len(points)} points in dimension {self.dimension} failed its exact check. "
            "The points are very close to degenerate: give them as ints or Fractions, or round them."
        )

    def _adopt(self, facets: dict[Face, Normal]) -> None:
        self.facets = dict(sorted(facets.items()))
        self._facet_list = list(self.facets)
        self._facets_of_point: list[set[int]] = [set() for _ in self.whole]
        for index, facet in enumerate(self._facet_list):
            for point in facet:
                self._facets_of_point[point].add(index)
        # The facets of the faces met so far. An entry is stored only when it is whole, and never changes,
        # so threads can share the table.
        self._sides = {(self.whole, self.dimension): self._facet_list}

    def __getstate__(self) -> dict[str, Any]:
        # Another thread may add to the table while it is being pickled.
        return self.__dict__ | {"_sides": self._sides.copy()}

    @lazy
    def vertices(self) -> list[int]:
        """The points that no other point accompanies on all of their facets."""
        if self.dimension == 0:
            return [0]
        points_of = [set(facet) for facet in self._facet_list]
        return [
            point
            for point, facets in enumerate(self._facets_of_point)
            if facets and len(set.intersection(*(points_of[index] for index in facets))) == 1
        ]

    def facets_through(self, points: Iterable[int]) -> list[Face]:
        shared = set.intersection(*(self._facets_of_point[point] for point in points))
        return [self._facet_list[index] for index in sorted(shared)]

    def descend(self, faces: Iterable[Face], dimension: int, target: int) -> list[Face]:
        """The faces of dimension `target` of some faces of dimension `dimension`."""
        for k in range(dimension, target, -1):
            faces = {side for face in faces for side in self._sides_of(face, k)}
        return list(faces) if target <= dimension else []

    def _sides_of(self, face: Face, k: int) -> list[Face]:
        """The facets of a k-face: its maximal proper intersections with the hull's facets."""
        if len(face) == k + 1:
            return list(combinations(face, k))
        if (face, k) not in self._sides:
            meets = defaultdict(list)
            for point in face:
                for index in self._facets_of_point[point]:
                    meets[index].append(point)
            proper = {tuple(meet) for meet in meets.values() if k <= len(meet) < len(face)}
            sides: list[Face] = []
            for meet in sorted(proper, key=len, reverse=True):
                if not any(len(side) > len(meet) and set(meet).issubset(side) for side in sides):
                    sides.append(meet)
            self._sides[face, k] = sides
        return self._sides[face, k]

    def _is_closed(self, face: Face, k: int, closed: set[tuple[Face, int]]) -> bool:
        """Whether the face has dimension k and none of its facets is missing.

        A polytope's facets are connected through ridges, and each ridge lies in two. So a non-empty set of
        facets that holds each of its ridges twice is all of them. `closed` has the faces that passed so far.
        """
        if (face, k) in closed:
            return True
        if len(face) == k + 1:
            known = k <= 1 or k >= self.dimension - 1
            passes = known or len(frame_of(self._points[list(face)]).axes) == k
        elif k == 0:
            passes = False
        else:
            sides = self._sides_of(face, k)
            passes = all(self._is_closed(side, k - 1, closed) for side in sides)
            ridges = Counter(ridge for side in sides for ridge in self._sides_of(side, k - 1))
            passes = passes and set(ridges.values()) == {2}
        if passes:
            closed.add((face, k))
        return passes


def is_quick_to_hull(count: int, dimension: int) -> bool:
    """Whether so many points have few facets however they lie, by the upper bound theorem."""
    half = dimension // 2
    return count <= 1000 and comb(max(count - half, 0), half) <= 5000


def _candidates(
    points: Shaped[np.ndarray, "n d"], options: str, thickness: float
) -> list[tuple[Normal, int]]:
    """Hyperplanes that may bound the hull, each as a normal and a point on it."""
    found: list[tuple[Normal, int]] = []
    pending: list[Face] = [tuple(range(len(points)))] if points.shape[1] else []
    seen = set(pending)
    while pending:
        slab = pending.pop()
        frame = frame_of(points[list(slab)])
        if len(frame.normals) == 1:
            found.append((frame.normals[0], slab[0]))
        elif len(frame.normals) == 0:
            fresh = {tuple(slab[i] for i in part) for part in _slabs(frame, options, thickness)} - seen
            seen |= fresh
            pending += fresh
            require_few_facets(len(seen), *points.shape)
    return found


def _slabs(frame: Frame, options: str, thickness: float) -> Iterator[Iterable[int]]:
    """For each of Qhull's planes, the points that are near it."""
    count, dimension = frame.coordinates.shape
    if count == dimension + 1:
        yield from combinations(range(count), dimension)
    elif dimension == 1:
        yield from ([int(frame.coordinates.argmin())], [int(frame.coordinates.argmax())])
    else:
        points = quotient(frame.coordinates, np.abs(frame.coordinates).max(axis=0))
        planes = qhull_planes(points, frame.basis, options)
        for _, heights in _heights(planes, points):
            for near in heights > -thickness:
                yield np.flatnonzero(near).tolist()


def _heights(
    planes: Float[np.ndarray, "m columns"], points: Float[np.ndarray, "n d"]
) -> Iterator[tuple[int, Float[np.ndarray, "tile n"]]]:
    """Every point's height over every plane, a tile of planes at a time."""
    columns = np.vstack([points.T, np.ones(len(points))])
    step = max(1, _TILE // len(points))
    for start in range(0, len(planes), step):
        yield start, planes[start : start + step] @ columns


def _supporting(points: Shaped[np.ndarray, "n d"], planes: list[tuple[Normal, int]]) -> dict[Face, Normal]:
    """The planes that have all points on one side, by the points on them, with their outer normals."""
    if not planes:
        return {}
    # The centroid is interior. As the origin, it tells which way is out.
    points = points * len(points) - points.sum(axis=0)
    normals = np.stack([normal for normal, _ in planes])
    offsets = (normals * points[[point for _, point in planes]]).sum(axis=1)
    normals = np.where((offsets < 0)[:, None], -normals, normals)
    offsets = np.abs(offsets)

    extent = np.abs(points).max(axis=0)
    forms = np.column_stack([normals * extent, -offsets])
    forms = quotient(forms, np.abs(forms).max(axis=1, keepdims=True))
    # d + 1 products of correctly rounded factors in [-1, 1], added in any order, err by less than this.
    error = (points.shape[1] + 4) ** 2 * 2.0**-52
    facets = {}
    for start, heights in _heights(forms, quotient(points, extent)):
        for row in np.flatnonzero(heights.max(axis=1) <= error):
            near = np.flatnonzero(heights[row] >= -error)
            exact = points[near] @ normals[start + row] - offsets[start + row]
            if exact.max() == 0:
                facets[tuple(near[exact == 0].tolist())] = normals[start + row]
    return facets
