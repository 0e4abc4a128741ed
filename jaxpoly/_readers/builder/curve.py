"""Piecewise linear functions of one variable, a different one for each element of an array.

Activations are spelled in many ways: with max, abs, select or a mask. Working them out as curves finds
their true kinks whatever the spelling, and finds their jumps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

# Pieces that were meant to meet may miss by the rounding of their float64 intercepts.
_ROUNDING = 16 * np.finfo(np.float64).eps


class Curve(NamedTuple):
    """Piece j is `slopes[j] * t + intercepts[j]`, between knots j - 1 and j.

    Each row's knots increase and are padded with infinity. Pieces beyond the padding repeat the last.
    """

    knots: Float[np.ndarray, "n k"]
    slopes: Float[np.ndarray, "n k+1"]
    intercepts: Float[np.ndarray, "n k+1"]


def line(slope: Float[np.ndarray, " n"] | float, intercept: Float[np.ndarray, " n"]) -> Curve:
    column = intercept[:, None]
    return Curve(np.empty((len(column), 0)), np.broadcast_to(slope, intercept.shape)[:, None], column)


def add(f: Curve, g: Curve) -> Curve:
    f, g = _align(f, g)
    return Curve(f.knots, f.slopes + g.slopes, f.intercepts + g.intercepts)


def multiply(f: Curve, g: Curve) -> Curve | None:
    """The product, or None if it is quadratic on some piece."""
    f, g = _align(f, g)
    if ((f.slopes != 0) & (g.slopes != 0)).any():
        return None
    return Curve(f.knots, f.slopes * g.intercepts + g.slopes * f.intercepts, f.intercepts * g.intercepts)


def select(condition: Curve, if_false: Curve, if_true: Curve) -> Curve:
    condition, f, g = _align(condition, if_false, if_true)
    true = condition.intercepts != 0
    return Curve(f.knots, np.where(true, g.slopes, f.slopes), np.where(true, g.intercepts, f.intercepts))


def of_sign(f: Curve, rule: Callable[[np.ndarray], np.ndarray]) -> Curve:
    """The step function `rule(sign(f))`. Its values at the knots themselves are not kept."""
    left, right = _ends(f.knots)
    roots = _roots(f)
    f = _refine(f, _distinct(np.hstack([f.knots, np.where((left < roots) & (roots < right), roots, np.inf)])))
    beyond = np.where(_last_real(_ends(f.knots)[0]) >= _roots(f), 1, -1)
    signs = np.where(f.slopes == 0, np.sign(f.intercepts), np.sign(f.slopes) * beyond)
    return Curve(f.knots, np.zeros_like(signs), rule(signs).astype(np.float64))


def jumps(f: Curve) -> bool:
    t = np.where(np.isfinite(f.knots), f.knots, 0)
    before, after = (np.stack([f.slopes[:, s] * t, f.intercepts[:, s]]) for s in (np.s_[:-1], np.s_[1:]))
    size = np.abs(before).sum(0) + np.abs(after).sum(0)
    return bool((np.abs(after.sum(0) - before.sum(0)) > _ROUNDING * size).any())


def without_false_knots(f: Curve) -> Curve:
    """Drop the knots where a continuous curve does not bend.

    A curve that bends nowhere keeps its first, so that a neuron with slope 1 or weight 0 stays a neuron.
    """
    keep: Bool[np.ndarray, "n k"] = np.diff(f.slopes) != 0
    keep[:, :1] |= ~keep.any(1, keepdims=True)
    return _refine(f, _distinct(np.where(keep, f.knots, np.inf)))


def _align(*curves: Curve) -> list[Curve]:
    knots = _distinct(np.hstack([curve.knots for curve in curves]))
    return [_refine(curve, knots) for curve in curves]


def _refine(f: Curve, knots: Float[np.ndarray, "n m"]) -> Curve:
    piece = (f.knots[:, None, :] <= _last_real(_ends(knots)[0])[:, :, None]).sum(-1)
    return Curve(knots, np.take_along_axis(f.slopes, piece, 1), np.take_along_axis(f.intercepts, piece, 1))


def _distinct(knots: Float[np.ndarray, "n m"]) -> Float[np.ndarray, "n k"]:
    knots = np.sort(knots, 1) + 0.0
    knots[:, 1:][knots[:, 1:] == knots[:, :-1]] = np.inf
    return np.sort(knots, 1)[:, : np.isfinite(knots).sum(1).max(initial=0)]


def _ends(knots: Float[np.ndarray, "n k"]) -> tuple[Float[np.ndarray, "n k+1"], Float[np.ndarray, "n k+1"]]:
    infinity = np.full((len(knots), 1), np.inf)
    return np.hstack([-infinity, knots]), np.hstack([knots, infinity])


def _last_real(left: Float[np.ndarray, "n k+1"]) -> Float[np.ndarray, "n k+1"]:
    """Left ends of pieces, with those of the padding moved to the last true piece."""
    return np.maximum.accumulate(np.where(left == np.inf, -np.inf, left), 1)


def _roots(f: Curve) -> Float[np.ndarray, "n k+1"]:
    return np.divide(-f.intercepts, f.slopes, out=np.full(f.slopes.shape, np.nan), where=f.slopes != 0)
