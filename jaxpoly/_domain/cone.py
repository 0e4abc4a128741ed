"""The extreme rays of a cone `rows @ X >= 0`, exactly, by cutting with one row at a time.

Each row is moved outward by an infinitesimal that dwarfs those of the rows before it. That keeps the cone
simple, and needs only a rule for ties: a ray that truly lies on the new row is kept. A ray of the moved cone
is called a corner here. Several corners can be the same true ray.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped

from jaxpoly._errors import TooLargeError
from jaxpoly._exact.integers import as_floats, as_integers, eliminated, primitive, signs_of

MAX_CORNERS = 25_000
_UNDERFLOW = 2.0**-1000
_BLOCK = 2**18  # products of a row and a ray that are held at once


class Vectors(NamedTuple):
    """Non-zero integer vectors, each with the nearest floats to a positive multiple of it."""

    exact: Shaped[np.ndarray, "count n"]
    rounded: Float[np.ndarray, "count n"]

    @classmethod
    def of(cls, exact: Shaped[np.ndarray, "count n"]) -> "Vectors":
        return cls(exact, as_floats(exact))

    def take(self, chosen: np.ndarray | slice) -> "Vectors":
        return Vectors(self.exact[chosen], self.rounded[chosen])


class Cone(NamedTuple):
    """Where the cone holds lines, its rays are given up to those. A cone of lines alone has no corners."""

    lines: Shaped[np.ndarray, "lines n"]  # a basis of the directions on which every row is zero
    rays: Vectors
    ray: Int[np.ndarray, " corners"]  # the true ray that each corner is
    basis: Int[np.ndarray, "corners rank-1"]  # the rows that it lies on, in the order in which they cut
    # The moved rows no longer all meet along the lines. These are the sets that do, if there are lines.
    apexes: Int[np.ndarray, "apexes rank"]


def cone_of(rows: Float[np.ndarray, "rows n"]) -> Cone:
    """No row may be zero. Raises `TooLargeError` as soon as the corners would pass `MAX_CORNERS`."""
    return integer_cone(as_integers(rows), _require_few)


def integer_cone(rows: Shaped[np.ndarray, "rows n"], require: Callable[[int, int], None]) -> Cone:
    """Before each cut, `require` is told how many corners it would leave, and the index of its row."""
    planes = Vectors.of(rows)
    cutter = _Cutter(rows)
    # A row that the first cone passed over depends only on rows before it. So it never ties with a later one
    # of that cone's, and may cut after them.
    waiting = np.setdiff1d(np.arange(len(rows)), cutter.apexes[0])
    while len(waiting):
        # Rows that cut nothing now never will, so they are passed over many at a time.
        block, waiting = np.split(waiting, [min(_BLOCK // len(cutter.ray) + 1, 256)])
        values, errors = _products(cutter.rays, planes.take(block))
        for row in block[(values <= errors).any(0)].tolist():
            cutter.cut(planes.take(slice(row, row + 1)), row, require)
    kept = np.flatnonzero(cutter.ray >= 0)
    _, first, ray = np.unique(cutter.ray[kept], return_index=True, return_inverse=True)
    return Cone(cutter.lines, cutter.rays.take(kept[first]), ray, cutter.basis[kept], cutter.apexes)


def product_signs(
    left: Vectors, right: Vectors, known_zero: Bool[np.ndarray, "left right"] | None = None
) -> Int8[np.ndarray, "left right"]:
    """The exact sign of each dot product: from floats where they clear their error bound."""
    signs = np.empty((len(left.exact), len(right.exact)), np.int8)
    step = _BLOCK // max(len(right.exact), 1) + 1
    for start in range(0, len(signs), step):
        part = slice(start, start + step)
        values, errors = _products(left.take(part), right)
        unsure = np.abs(values) <= errors
        signs[part] = np.where(unsure, 0, np.sign(values))
        i, j = np.nonzero(unsure if known_zero is None else unsure & ~known_zero[part])
        signs[start + i, j] = signs_of((left.exact[start + i] * right.exact[j]).sum(1))
    return signs


def _require_few(corners: int, _row: int) -> None:
    if corners > MAX_CORNERS:
        raise TooLargeError(
            f"Working out the polyhedron takes more than {MAX_CORNERS:,} corners or facets, which is the "
            "limit. Use fewer half-spaces or points, fewer dimensions, or a Box around it."
        )


def _products(
    left: Vectors, right: Vectors
) -> tuple[Float[np.ndarray, "left right"], Float[np.ndarray, "left right"]]:
    """Dot products, and bounds on their errors, from the rounding of both sides and of the sum."""
    roundoff = (left.rounded.shape[1] + 4) * 2.0**-52
    sizes = np.abs(left.rounded) @ np.abs(right.rounded).T
    return left.rounded @ right.rounded.T, roundoff * sizes + _UNDERFLOW


class _Cutter:
    """A cone that is cut in place. Its arrays have a slot for each corner, and some that are free."""

    def __init__(self, rows: Shaped[np.ndarray, "rows n"]) -> None:
        """Starts as the cone of the first independent rows."""
        chosen, duals, lines = eliminated(rows)
        rank = len(chosen)
        self.lines = primitive(lines)
        self.apexes = np.array([chosen])
        self.rays = Vectors.of(primitive(duals))  # rounded to NaN in a free slot, so that no row reaches it
        self.ray = np.arange(rank)  # a number for each true ray, and -1 in a free slot
        # The corner that is reached by leaving each row of the basis.
        self.neighbours = np.nonzero(~np.eye(rank, dtype=bool))[1].reshape(rank, rank - 1)
        self.basis = np.array(chosen)[self.neighbours]

    def cut(self, plane: Vectors, row: int, require: Callable[[int, int], None]) -> None:
        """Drops the corners on the negative side, and puts a new one on each edge that crosses."""
        reached = np.flatnonzero(np.less_equal(*_products(self.rays, plane)))
        _, first, copies = np.unique(self.ray[reached], return_index=True, return_inverse=True)
        is_dropped = np.zeros(len(self.ray), bool)
        is_dropped[reached] = (self.rays.exact[reached[first]] @ plane.exact[0] < 0)[copies]
        dropped = np.flatnonzero(is_dropped)
        if not len(dropped):
            return
        low, left_behind = np.nonzero(~is_dropped[self.neighbours[dropped]])
        low = dropped[low]
        high = self.neighbours[low, left_behind]
        width = self.basis.shape[1]
        if len(self.lines):
            self.apexes = np.vstack([self.apexes, np.insert(self.basis[dropped], width, row, 1)])
        kept = np.count_nonzero(self.ray >= 0) - len(dropped)
        require(int(kept) + len(high) + 2 * len(self.lines) * len(self.apexes), row)

        # Edges between the same two true rays cross in one true ray. It is their kept end, if that is on the
        # plane.
        pairs = self.ray[high] << 32 | self.ray[low]
        _, first, crossing = np.unique(pairs, return_index=True, return_inverse=True)
        kept_ends, lost_ends = self.rays.exact[high[first]], self.rays.exact[low[first]]
        above, below = kept_ends @ plane.exact.T, lost_ends @ plane.exact.T
        rays = Vectors.of(primitive(lost_ends * above - kept_ends * below))
        ray = np.where(above[:, 0] > 0, self.ray.max() + 1 + np.arange(len(first)), self.ray[high[first]])

        edges = self.basis[low][np.arange(width) != left_behind[:, None]].reshape(len(low), width - 1)
        ways_back = (self.neighbours[high] == low[:, None]).argmax(1)
        self.ray[dropped], self.rays.rounded[dropped] = -1, np.nan
        new = self._free_slots(len(high))
        self.ray[new] = ray[crossing]
        self.rays.exact[new], self.rays.rounded[new] = rays.take(crossing)
        self.basis[new, :-1], self.basis[new, -1] = edges, row
        self.neighbours[high, ways_back] = new
        self.neighbours[new] = np.column_stack([new[_neighbours(edges)], high])

    def _free_slots(self, count: int) -> Int[np.ndarray, " slots"]:
        if (missing := count - np.count_nonzero(self.ray < 0)) > 0:
            size = len(self.ray)
            more = np.arange(size + missing + size // 8) % size
            self.rays, self.ray = self.rays.take(more), self.ray[more]
            self.basis, self.neighbours = self.basis[more], self.neighbours[more]
            self.ray[size:], self.rays.rounded[size:] = -1, np.nan
        return np.flatnonzero(self.ray < 0)[:count]


def _neighbours(basis: Int[np.ndarray, "corners k"]) -> Int[np.ndarray, "corners k"]:
    """In a simple polytope, a basis less one row is an edge, which exactly two corners share."""
    count, k = basis.shape
    if k == 0:
        return basis
    edges = basis[:, np.nonzero(~np.eye(k, dtype=bool))[1]].reshape(count * k, k - 1)
    ends = (np.lexsort(edges.T) if k > 1 else np.arange(count)).reshape(-1, 2)
    other_end = np.empty(count * k, int)
    other_end[ends] = ends[:, ::-1]
    return other_end.reshape(count, k) // k
