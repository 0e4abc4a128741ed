"""The extreme rays of a cone `rows @ X >= 0`, exactly, by cutting with one row at a time.

Each row is moved outward by an infinitesimal that dwarfs those of the rows before it. That keeps the cone
simple, and needs only a rule for ties: a ray that truly lies on the new row is kept. A ray of the moved cone
is called a corner here. Several corners can be the same true ray.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped

from jaxpoly._errors import TooLargeError
from jaxpoly._exact.integers import as_floats, as_integers, signs_of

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
    neighbours: Int[np.ndarray, "corners rank-1"]  # the corner that is reached by leaving each of those
    # The moved rows no longer all meet along the lines. These are the sets that do, if there are lines.
    apexes: Int[np.ndarray, "apexes rank"]


def cone_of(rows: Float[np.ndarray, "rows n"]) -> Cone:
    """No row may be zero. Raises `TooLargeError` as soon as the corners would pass their limit."""
    planes = Vectors.of(as_integers(rows))
    cone = _simplex(planes)
    waiting = np.setdiff1d(np.arange(len(rows)), cone.apexes[0])
    while len(waiting) and len(cone.ray):
        # Rows that cut nothing now never will, so they are passed over many at a time.
        block, waiting = np.split(waiting, [min(_BLOCK // len(cone.ray) + 1, 256)])
        values, errors = _products(cone.rays, planes.take(block))
        for row in block[(values <= errors).any(0)]:
            cone = _cut(cone, planes.take(np.array([row])), row)
    return cone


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


def primitive(vectors: Shaped[np.ndarray, "count n"]) -> Shaped[np.ndarray, "count n"]:
    """Each divided by the common factor of its entries, without which they would double in length."""
    return vectors // np.array([math.gcd(*vector) for vector in vectors.tolist()], object)[:, None]


def require_few(corners: int) -> None:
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


def _simplex(planes: Vectors) -> Cone:
    """The cone of the first independent rows, by elimination: each turns one line into a ray.

    A row that is passed over depends only on rows before it. So it never ties with a later one of these,
    and may cut after them.
    """
    lines = np.eye(planes.exact.shape[1], dtype=int).astype(object)
    rays = lines[:0]
    chosen = []
    for index, row in enumerate(planes.exact):
        crossing = np.flatnonzero(lines @ row)
        if len(crossing):
            line = lines[crossing[0]]
            new = line if line @ row > 0 else -line
            # All the others slide along the new ray until they lie on this row.
            others = np.vstack([rays, np.delete(lines, crossing[0], 0)])
            others = primitive(others * (new @ row) - np.outer(others @ row, new))
            lines = others[len(rays) :]
            rays = np.vstack([others[: len(rays)], new])
            chosen.append(index)
        if not len(lines):
            break
    rank = len(chosen)
    other_corners = np.nonzero(~np.eye(rank, dtype=bool))[1].reshape(rank, rank - 1)
    rows = np.array(chosen)
    return Cone(lines, Vectors.of(rays), np.arange(rank), rows[other_corners], other_corners, rows[None])


def _cut(cone: Cone, plane: Vectors, row: int) -> Cone:
    """Drops the corners on the negative side, and puts a new one on each edge that crosses."""
    signs = product_signs(cone.rays, plane)[:, 0]
    is_dropped = signs[cone.ray] < 0
    if not is_dropped.any():
        return cone
    kept = np.flatnonzero(~is_dropped)
    high, left_behind = np.nonzero(~is_dropped[:, None] & is_dropped[cone.neighbours])
    low = cone.neighbours[high, left_behind]
    apexes = cone.apexes
    if len(cone.lines):
        apexes = np.vstack([apexes, np.insert(cone.basis[is_dropped], cone.basis.shape[1], row, 1)])
    require_few(len(kept) + len(high) + 2 * len(cone.lines) * len(apexes))

    # An edge whose kept end is truly on the plane gives a copy of that end.
    is_fresh = signs[cone.ray[high]] > 0
    fresh = _crossings(cone.rays, cone.ray[high[is_fresh]], cone.ray[low[is_fresh]], plane)
    survivors = cone.rays.take(signs >= 0)
    rays = Vectors(np.vstack([survivors.exact, fresh.exact]), np.vstack([survivors.rounded, fresh.rounded]))
    ray = (np.cumsum(signs >= 0) - 1)[cone.ray]
    new_ray = np.where(is_fresh, len(survivors.exact) + np.cumsum(is_fresh) - 1, ray[high])

    width = cone.basis.shape[1]
    edges = cone.basis[high][np.arange(width) != left_behind[:, None]].reshape(len(high), width - 1)
    new_basis = np.insert(edges, width - 1, row, 1)
    renumbered = np.cumsum(~is_dropped) - 1
    neighbours = renumbered[cone.neighbours]
    neighbours[high, left_behind] = len(kept) + np.arange(len(high))
    new_neighbours = np.column_stack([len(kept) + _neighbours(edges), renumbered[high]])
    return Cone(
        lines=cone.lines,
        rays=rays,
        ray=np.concatenate([ray[kept], new_ray]),
        basis=np.vstack([cone.basis[kept], new_basis]),
        neighbours=np.vstack([neighbours[kept], new_neighbours]),
        apexes=apexes,
    )


def _crossings(
    rays: Vectors, high: Int[np.ndarray, " edges"], low: Int[np.ndarray, " edges"], plane: Vectors
) -> Vectors:
    """Where the plane crosses from each ray `high`, on its positive side, to the ray `low`."""
    ends = np.union1d(high, low)
    values = np.zeros((len(rays.exact), 1), object)
    values[ends] = rays.exact[ends] @ plane.exact.T
    return Vectors.of(primitive(rays.exact[low] * values[high] - rays.exact[high] * values[low]))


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
