"""Arrays of Python integers. A row stands for all of its positive multiples."""

from itertools import combinations

import numpy as np
from jaxtyping import Float, Int, Int8, Shaped

from jaxpoly._errors import JaxpolyError


def split(values: Float[np.ndarray, "*shape"]) -> tuple[Int[np.ndarray, "*shape"], Int[np.ndarray, "*shape"]]:
    """Odd integers m and exponents e with values = m * 2^e. Zero has m = 0."""
    fractions, exponents = np.frexp(values)
    whole = np.ldexp(fractions, 53).astype(np.int64)
    trailing = np.maximum(np.frexp((whole & -whole).astype(float))[1] - 1, 0)
    return whole >> trailing, (exponents - 53 + trailing).astype(np.int64)


def as_integers(rows: Float[np.ndarray, "*rows n"]) -> Shaped[np.ndarray, "*rows n"]:
    odd, exponents = split(rows)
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
    directions = as_floats(rows[~finite, :-1])
    points[~finite] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return points


def signs_of(values: Shaped[np.ndarray, "*shape"]) -> Int8[np.ndarray, "*shape"]:
    return (values > 0).astype(np.int8) - (values < 0)


def null_vectors(systems: Shaped[np.ndarray, "systems d d+1"]) -> Shaped[np.ndarray, "systems d+1"]:
    """The cofactors of each system, by Laplace expansion with shared minors, which needs no pivots."""
    count, d, size = systems.shape
    minors: dict[tuple[int, ...], np.ndarray] = {(): np.ones(count, object)}
    for row in range(d):
        minors = {
            columns: _alternating(
                [systems[:, row, c] * minors[columns[:i] + columns[i + 1 :]] for i, c in enumerate(columns)]
            )
            for columns in combinations(range(size), row + 1)
        }
    return np.stack([(-1) ** i * minor for i, minor in enumerate(reversed(minors.values()))], 1)


def rank(rows: Shaped[np.ndarray, "rows n"]) -> int:
    """By elimination. The last pivot divides each new entry (Bareiss), which keeps the integers short."""
    found = 0
    last_pivot = 1
    while len(entries := np.argwhere(rows != 0)):
        i, j = entries[0]
        pivot = rows[i, j]
        rows = (rows * pivot - np.outer(rows[:, j], rows[i])) // last_pivot
        last_pivot = pivot
        found += 1
    return found


def _alternating(terms: list[np.ndarray]) -> np.ndarray:
    total = terms[0]
    for i, term in enumerate(terms[1:]):
        total = total + term if i % 2 else total - term
    return total
