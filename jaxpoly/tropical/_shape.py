"""The exact geometry behind a `Polytope`, which subdivisions and hypersurfaces are built on."""

import numpy as np

from jaxpoly._lazy import lazy
from jaxpoly.tropical._hull import Face, Hull, Normal
from jaxpoly.tropical._points import Points


class Shape:
    """The hull of distinct points. It is found on first use, unless it is given. "Up" is the last axis."""

    def __init__(self, points: Points, hull: Hull | None = None) -> None:
        self.points = points
        self.given_hull = hull
        self.axes: int = points.numerators.shape[1]

    @lazy
    def hull(self) -> Hull:
        return self.given_hull or Hull(self.points.numerators)

    @property
    def corners(self) -> Points:
        return self.points.take(self.hull.vertices)

    @lazy
    def roof(self) -> dict[Face, Normal]:
        """The maximal upper faces, each with a normal that points up."""
        if self._has_height:
            return {face: self.normal(face) for face, normal in self.hull.facets.items() if normal[-1] > 0}
        normal = self.hull.frame.normals[-1]
        return {self.hull.whole: normal if normal[-1] > 0 else -normal}

    @lazy
    def upper_vertices(self) -> list[int]:
        """As rows of `points`."""
        return sorted(set().union(*self.roof).intersection(self.hull.vertices))

    def faces(self, k: int) -> list[Face]:
        return self.hull.descend([self.hull.whole], self.hull.dimension, k)

    def upper_faces(self, k: int) -> list[Face]:
        return self.hull.descend(self.roof, self.hull.dimension - self._has_height, k)

    def normal(self, facet: Face) -> Normal:
        """A facet's outer normal, with an entry for every axis."""
        normal = np.zeros(self.axes, dtype=object)
        normal[self.hull.frame.axes] = self.hull.facets[facet]
        return normal

    @property
    def _has_height(self) -> bool:
        """Whether it holds a vertical segment. If not, it is its own upper face."""
        return self.axes - 1 in self.hull.frame.axes
