"""A sum of segments, whose facets are read off its generators with no search for a hull.

If the generators span r dimensions, each hyperplane that r - 1 of them span gives two opposite facets. A
facet is the zonotope of the generators in that hyperplane, moved by the sum of those that point to its side.
So every vertex is the sum of a subset of the generators, and that subset is its name here.
"""

from collections.abc import Iterator
from itertools import combinations
from math import comb

import numpy as np
from jaxtyping import Shaped

from jaxpoly._errors import TooLargeError
from jaxpoly._exact.integers import eliminated
from jaxpoly.tropical._hull import MAX_FACETS, Border, Hull, Normal
from jaxpoly.tropical._points import Points, line_of

MAX_CORNERS = 10_000_000  # the vertices of each facet, added up over the facets

Subset = int  # a bit for each generator


def sum_of_segments(starts: Points, ends: Points) -> Hull:
    """The Minkowski sum of the segments between matching rows. Both have the same denominator."""
    generators = ends.numerators - starts.numerators
    zonotope = _Zonotope(generators)
    moving = tuple(np.flatnonzero(generators.any(axis=1)).tolist())
    spanning, _, constants = eliminated(generators)
    _check_size(len(zonotope.directions(moving)), len(spanning))

    facets = list(zonotope.facets(moving))
    subsets = sorted({0} if not facets else set().union(*(corners for _, corners in facets)))
    row_of = {subset: row for row, subset in enumerate(subsets)}
    origin = starts.numerators.sum(axis=0)
    vertices = np.stack([origin + generators[zonotope.members(subset)].sum(axis=0) for subset in subsets])
    normals = {tuple(sorted(row_of[subset] for subset in corners)): normal for normal, corners in facets}
    return Hull(Points(vertices, starts.denominator), Border(normals, constants))


def _check_size(directions: int, rank: int) -> None:
    """Counts as if the generators were in general position, which is known before any work is done."""
    facets = 2 * comb(directions, rank - 1) if rank else 0
    corners = facets * 2**rank // 2
    if facets > MAX_FACETS or corners > MAX_CORNERS:
        raise TooLargeError(
            f"A zonotope of {directions:,} directions in dimension {rank} has up to {facets:,} facets, with "
            f"{corners:,} corners among them. The limits are {MAX_FACETS:,} facets and {MAX_CORNERS:,} "
            "corners. Use fewer generators or fewer dimensions."
        )


class _Zonotope:
    """Each method is about the zonotope of the `chosen` generators, none of which is zero."""

    def __init__(self, generators: Shaped[np.ndarray, "n axes"]) -> None:
        self._generators = generators
        # The first generator has the highest bit, which orders the vertices as `P + Q` does.
        self._bits = [1 << place for place in reversed(range(len(generators)))]
        self._known: dict[tuple[int, ...], list[Subset]] = {}  # the vertices of faces that facets share

    def members(self, subset: Subset) -> list[int]:
        return [index for index, bit in enumerate(self._bits) if subset & bit]

    def directions(self, chosen: tuple[int, ...]) -> list[int]:
        """One of each set of parallel generators."""
        return list({line_of(self._generators[index]): index for index in chosen}.values())

    def facets(self, chosen: tuple[int, ...]) -> Iterator[tuple[Normal, list[Subset]]]:
        """Each facet's outer normal, and its vertices."""
        if not chosen:
            return
        generators = self._generators[list(chosen)]
        constants = eliminated(generators).lines
        seen = set()
        for spanning in combinations(self.directions(chosen), generators.shape[1] - len(constants) - 1):
            normals = eliminated(np.vstack([constants, self._generators[list(spanning)]])).lines
            if len(normals) > 1 or (line := line_of(normals[0])) in seen:
                continue
            seen.add(line)
            normal = np.array(line, dtype=object)
            heights = list(zip(chosen, generators @ normal, strict=True))
            corners = self._vertices(tuple(index for index, height in heights if height == 0), len(spanning))
            for side in (1, -1):
                shift = sum(self._bits[index] for index, height in heights if side * height > 0)
                yield side * normal, [shift | corner for corner in corners]

    def _vertices(self, chosen: tuple[int, ...], rank: int) -> list[Subset]:
        if len(chosen) > rank:
            if chosen not in self._known:
                self._known[chosen] = list(set().union(*(corners for _, corners in self.facets(chosen))))
            return self._known[chosen]
        # Independent generators make a parallelotope, in which every subset is a vertex.
        subsets = [0]
        for index in chosen:
            subsets += [subset | self._bits[index] for subset in subsets]
        return subsets
