"""Arrays of Python integers. A row stands for all of its positive multiples."""

import math
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int8, Shaped

from jaxpoly._errors import JaxpolyError


def as_integers(rows: Float[np.ndarray, "*rows n"]) -> Shaped[np.ndarray, "*rows n"]:
    """Each row times the least power of two that makes it whole."""
    fractions, exponents = np.frexp(rows)
    whole = np.ldexp(fractions, 53).astype(np.int64)
    trailing = np.maximum(np.frexp((whole & -whole).astype(float))[1] - 1, 0)
    odd, exponents = whole >> trailing, exponents - 53 + trailing
    lowest = np.where(odd != 0, exponents, 1024).min(-1, keepdims=True)
    return odd.astype(object) << np.where(odd != 0, exponents - lowest, 0).astype(object)


def as_floats(rows: Shaped[np.ndarray, "rows n"]) -> Float[np.ndarray, "rows n"]:
    """Scaled so that the largest entry is 1 in size, and correctly rounded."""
    return (rows / np.abs(rows).max(1, keepdims=True)).astype(float)


def as_point(rows: Shaped[np.ndarray, "rows d+1"]) -> Float[np.ndarray, "rows d"]:
    """The point with these homogeneous coordinates, or at infinity its unit direction."""
    finite = rows[:, -1] != 0
    points = np.empty((len(rows), rows.shape[1] - 1))
    try:
        points[finite] = rows[finite, :-1] / rows[finite, -1:]
    except OverflowError:
        raise JaxpolyError(
            "A vertex lies beyond 1e308, where float64 ends. Rescale the inputs, or pass domain=Box(...)."
        ) from None
    points[~finite] = unit(rows[~finite, :-1])
    return points


def signs_of(values: Shaped[np.ndarray, "*shape"]) -> Int8[np.ndarray, "*shape"]:
    return (values > 0).astype(np.int8) - (values < 0)


def null_vectors(systems: Shaped[np.ndarray, "systems d d+1"]) -> Shaped[np.ndarray, "systems d+1"]:
    """The cofactors of each system, by Laplace expansion with shared minors, which needs no pivots."""
    count, d, size = systems.shape
    minors: dict[tuple[int, ...], np.ndarray] = {(): np.ones(count, object)}
    for row in range(d):
        entries = systems[:, row], -systems[:, row]
        minors = {
            own: reduce(
                np.add, (entries[i % 2][:, c] * minors[own[:i] + own[i + 1 :]] for i, c in enumerate(own))
            )
            for own in combinations(range(size), row + 1)
        }
    return np.stack([(-1) ** i * minor for i, minor in enumerate(reversed(minors.values()))], 1)


class Elimination(NamedTuple):
    chosen: list[int]  # the first rows that span all of them
    # Each is positive on one chosen row and zero on the others. They use only the first independent columns.
    duals: Shaped[np.ndarray, "rank n"]
    lines: Shaped[np.ndarray, "lines n"]  # a basis of the directions on which every row is zero


def eliminated(rows: Shaped[np.ndarray, "rows n"]) -> Elimination:
    """Each row that crosses a line turns it into a dual, and the other vectors slide along that to the row.

    The last pivot divides every new entry (Bareiss), which keeps the integers short.
    """
    vectors = np.eye(rows.shape[1], dtype=object)  # the duals, then the lines
    chosen: list[int] = []
    last_pivot = 1
    for index, row in enumerate(rows):
        rank = len(chosen)
        if rank == len(vectors):
            break
        values = vectors @ row
        if len(crossing := rank + np.flatnonzero(values[rank:])):
            pivot = abs(values[crossing[0]])
            dual = vectors[crossing[0]] * (pivot // values[crossing[0]])
            vectors = (vectors * pivot - values[:, None] * dual) // last_pivot
            vectors[rank + 1 : crossing[0] + 1] = vectors[rank : crossing[0]]
            vectors[rank] = dual
            chosen.append(index)
            last_pivot = pivot
    return Elimination(chosen, vectors[: len(chosen)], vectors[len(chosen) :])


def primitive(vectors: Shaped[np.ndarray, "count n"]) -> Shaped[np.ndarray, "count n"]:
    """Each non-zero vector, divided by the common factor of its entries."""
    return vectors // np.array([math.gcd(*vector) for vector in vectors.tolist()], object)[:, None]


def unit(vectors: Shaped[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Floats or integers, as floats of length 1."""
    scaled = as_floats(vectors)  # so that no square overflows
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True) + 0.0
