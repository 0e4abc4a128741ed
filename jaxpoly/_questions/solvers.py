"""The point of a cone's cross-section that is nearest to the origin, for many small cones at once.

A cone is given by its columns: (v, 1) for a vertex and (r, 0) for a ray, each times any positive number.
A solver holds at most d + 1 of them, with weights, and takes in one more at each step. Both solvers only
add, multiply and divide, so they run on floats and on Fractions alike.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxpoly._errors import InputError

Columns = Shaped[np.ndarray, "cones columns d+1"]
# The simplex method's state: the inverse of the basis, whose last column is the weights, and then one more
# column with infinitesimal parts of the weights, which keep it from cycling.
Tableau = Shaped[np.ndarray, "cones d+1 d+2"]
_ROUNDING = 2.0**-46  # a gain below this, relative to the dual vector, is no gain in floats
_MOST_STEPS = 30  # for each dimension, in floats
DUAL = {1.0: np.inf, 2.0: 2.0, np.inf: 1.0}


def read_norm(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value not in DUAL:
        raise InputError(f"ord must be 1, 2 or numpy.inf, but got {value!r}.")
    return float(value)


def lengths(vectors: Float[np.ndarray, "*shape d"], norm: float) -> Float[np.ndarray, "*shape"]:
    """Unlike `numpy.linalg.norm`, this squares nothing, so it serves the whole range of float64."""
    combine = {1.0: np.add, 2.0: np.hypot, np.inf: np.maximum}[norm]
    total = np.abs(vectors[..., 0])
    for axis in range(1, vectors.shape[-1]):
        total = combine(total, np.abs(vectors[..., axis]))
    return total


class Solution(NamedTuple):
    held: Int[np.ndarray, "cones d+1"]  # which column each weight is on; -1 for a corner of the unit ball
    weights: Shaped[np.ndarray, "cones d+1"]
    dual: Shaped[np.ndarray, "cones d+1"]  # a column would bring the point nearer if `column @ dual > 0`


def solve(columns: Columns, first: Int[np.ndarray, " cones"], norm: float) -> Solution:
    """Starts from the vertex `first`. Fractions run to the end. Floats may stop short, so check them."""
    count, _, size = columns.shape
    is_exact = columns.dtype == object
    start = columns[np.arange(count), first]
    state, tableau = (_start_squares(start, first), None) if norm == 2 else _start_simplex(start, first, norm)
    result = Solution(*(part.copy() for part in state))
    live = np.arange(count)
    steps = 0
    while len(live) and (is_exact or steps < _MOST_STEPS * size):
        gains = (columns @ state.dual[:, :, None])[:, :, 0]
        noise = 0 if is_exact else _ROUNDING * np.abs(state.dual).sum(1)
        entering = gains.argmax(1)
        gain = gains[np.arange(len(live)), entering]
        column = columns[np.arange(len(live)), entering]
        if tableau is not None:
            corner = _best_corner(state.dual, norm)
            corner_gain = (corner * state.dual).sum(1) - 1
            entering[corner_gain > gain] = -1
            column = np.where(entering[:, None] < 0, corner, column)
            gain = np.maximum(gain, corner_gain)
        going = np.flatnonzero(gain > noise)
        live = live[going]
        columns = columns[going]
        state = Solution(*(part[going] for part in state))
        if tableau is None:
            state = _step_squares(state, columns, entering[going])
        else:
            state, tableau = _step_simplex(state, tableau[going], column[going], entering[going])
        for whole, part in zip(result, state, strict=True):
            whole[live] = part
        steps += 1
    return result


# The 2-norm. The point of the cone that is nearest to (0, 1) lies over the nearest point of its
# cross-section. Lawson and Hanson's non-negative least squares finds it.


def _start_squares(start: Shaped[np.ndarray, "cones d+1"], first: Int[np.ndarray, " cones"]) -> Solution:
    weights = 0 * start
    weights[:, 0] = start[:, -1] / (start * start).sum(1)
    dual = -weights[:, :1] * start
    dual[:, -1] = (start[:, :-1] ** 2).sum(1) / (start * start).sum(1)
    return Solution(np.repeat(first[:, None], start.shape[1], 1), weights, dual)


def _step_squares(state: Solution, columns: Columns, entering: Int[np.ndarray, " cones"]) -> Solution:
    held, weights, dual = state
    pending = np.arange(len(held))
    is_used = weights > 0
    free = is_used.argmin(1)
    held[pending, free] = entering
    is_used[pending, free] = True
    while len(pending):
        chosen = columns[pending[:, None], held[pending]] * is_used[pending, :, None]
        aims, dual[pending] = _least_squares(chosen)
        # Go toward the best weights until one of them reaches zero. That column then leaves.
        now = weights[pending]
        is_blocking = is_used[pending] & (aims <= 0)
        shares = np.where(is_blocking, now / np.where(now > aims, now - aims, 1), 1)
        share = shares.min(1, keepdims=True)
        is_used[pending] &= ~(is_blocking & (shares <= share))
        weights[pending] = (now + share * (aims - now)) * is_used[pending]
        pending = pending[(is_blocking & ~is_used[pending]).any(1)]
    dual[is_used.all(1)] *= 0  # the origin is inside
    return Solution(held, weights, dual)


def _least_squares(
    columns: Shaped[np.ndarray, "cones n n"],
) -> tuple[Shaped[np.ndarray, "cones n"], Shaped[np.ndarray, "cones n"]]:
    """The weights whose sum is nearest to (0, 1), and what it misses by. A column of zeros gets weight 0."""
    size = columns.shape[1]
    # Modified Gram-Schmidt, with the target as one more column, and the cones along the last axis.
    vectors = np.concatenate([columns, 0 * columns[:, :1]], 1).transpose(1, 2, 0).copy()
    vectors[size, -1] += 1
    overlaps = []
    squares = []
    for index, axis in enumerate(vectors[:size]):
        square = (axis * axis).sum(0)
        squares.append(np.where(square > 0, square, 1))
        overlaps.append((vectors[index + 1 :] * axis).sum(1) / squares[-1])
        vectors[index + 1 :] -= overlaps[-1][:, None] * axis
    residual = vectors[size]
    weights = 0 * residual
    for index in reversed(range(size)):
        weights[index] = overlaps[index][-1] - (overlaps[index][:-1] * weights[index + 1 :]).sum(0)
        # A second projection gives even a tiny residual an accurate direction.
        residual -= (residual * vectors[index]).sum(0) / squares[index] * vectors[index]
    return weights.T, residual.T


# The 1- and ∞-norms. The point is a sum of corners of the unit ball, whose weights add up to its norm. The
# simplex method makes that least. A corner b is the column (-b, 0), and the columns add up to (0, 1).


def _start_simplex(
    start: Shaped[np.ndarray, "cones d+1"], first: Int[np.ndarray, " cones"], norm: float
) -> tuple[Solution, Tableau]:
    """The vertex, and d corners of the face of the ball that lies toward it."""
    count, size = start.shape
    point = start[:, :-1] / start[:, -1:]
    # Row i of `spread` takes a vector to its weight on corner i.
    spread = np.eye(size - 1, dtype=int) * np.where(point < 0, -1, 1)[:, None] + 0 * point[:, None]
    if norm == np.inf:
        # Corner i agrees with the point in the signs of its i + 1 largest entries, and in no others.
        spread = np.take_along_axis(spread, np.argsort(-np.abs(point), 1)[:, :, None], 1)
        spread = (spread - np.concatenate([spread[:, 1:], -spread[:, :1]], 1)) / 2
    inverse = 0 * start[:, None] * start[:, :, None]
    inverse[:, :-1, :-1] = -spread
    inverse[:, :-1, -1] = (spread * point[:, None]).sum(2)
    inverse[:, -1, -1] = 1 / start[:, -1]
    held = np.column_stack([np.full((count, size - 1), -1), first])
    nudges = 0 * start + np.random.default_rng(0).integers(2**29, 2**30, size)
    return _read_off(held, inverse), np.concatenate([inverse, nudges[:, :, None]], 2)


def _best_corner(dual: Shaped[np.ndarray, "cones d+1"], norm: float) -> Int[np.ndarray, "cones d+1"]:
    corner = np.where(dual < 0, -1, 1)
    corner[:, -1] = 0
    if norm == 1:
        corner *= np.arange(dual.shape[1]) == np.abs(dual[:, :-1]).argmax(1)[:, None]
    return corner


def _step_simplex(
    state: Solution,
    tableau: Tableau,
    column: Shaped[np.ndarray, "cones d+1"],
    entering: Int[np.ndarray, " cones"],
) -> tuple[Solution, Tableau]:
    cones = np.arange(len(column))
    rates = (tableau[:, :, :-1] @ column[:, :, None])[:, :, 0]  # how fast each weight falls
    least = 0 if rates.dtype == object else 2.0**-40 * np.abs(rates).max(1, keepdims=True)
    is_falling = rates > least
    safe_rates = np.where(is_falling, rates, 1)
    times = np.where(is_falling, np.maximum(state.weights, 0) / safe_rates, np.inf)
    is_first = times == times.min(1, keepdims=True)
    leaving = np.where(is_first, tableau[:, :, -1] / safe_rates, np.inf).argmin(1)

    pivot = tableau[cones, leaving] / rates[cones, leaving, None]
    tableau -= rates[:, :, None] * pivot[:, None]
    tableau[cones, leaving] = pivot
    state.held[cones, leaving] = entering
    return _read_off(state.held, tableau[:, :, :-1]), tableau


def _read_off(held: Int[np.ndarray, "cones d+1"], inverse: Shaped[np.ndarray, "cones d+1 d+1"]) -> Solution:
    return Solution(held, inverse[:, :, -1], (inverse * (held < 0)[:, :, None]).sum(1))
