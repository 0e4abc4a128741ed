"""Piecewise linear functions of one variable, a different one for each element of an array.

Activations are spelled in many ways: with max, abs, select or a mask. Working them out as curves finds
their true kinks whatever the spelling, and finds their jumps. A curve that depends on traced weights is
worked out again in the user's program, so no shape here depends on a value, except in `trimmed`.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._layers.arrays import namespace

Array = np.ndarray | jax.Array

# Pieces that were meant to meet may miss by the rounding of their float64 intercepts.
_ROUNDING = 16 * np.finfo(np.float64).eps


class Curve(NamedTuple):
    """Piece j is `slopes[j] * t + intercepts[j]`, between knots j - 1 and j.

    Each row's knots increase and are padded with infinity. Pieces beyond the padding repeat the last.
    """

    knots: Float[Array, "n k"]
    slopes: Float[Array, "n k+1"]
    intercepts: Float[Array, "n k+1"]


def line(slope: Float[Array, " n"], intercept: Float[Array, " n"]) -> Curve:
    return Curve(np.empty((len(slope), 0)), slope[:, None], intercept[:, None])


def take(f: Curve, index: Int[np.ndarray, " m"]) -> Curve:
    return Curve(*(array[index] for array in f))


def rescaled(f: Curve, scale: Float[Array, " n"], shift: Float[Array, " n"]) -> Curve:
    return Curve(f.knots, scale[:, None] * f.slopes, scale[:, None] * f.intercepts + shift[:, None])


def after(f: Curve, scale: Float[Array, " n"], shift: Float[Array, " n"]) -> Curve:
    """`f(scale * t + shift)`, for a line f."""
    return Curve(f.knots, f.slopes * scale[:, None], f.slopes * shift[:, None] + f.intercepts)


def add(f: Curve, g: Curve) -> Curve:
    f, g = _align(f, g)
    return Curve(f.knots, f.slopes + g.slopes, f.intercepts + g.intercepts)


def multiply(f: Curve, g: Curve) -> Curve | None:
    """The product, or None if it is quadratic on some piece. A traced one gets the slope NaN there."""
    f, g = _align(f, g)
    xp, is_quadratic = _library(f, g), (f.slopes != 0) & (g.slopes != 0)
    if xp is np and is_quadratic.any():
        return None
    slopes = xp.where(is_quadratic, np.nan, f.slopes * g.intercepts + g.slopes * f.intercepts)
    return Curve(f.knots, slopes, f.intercepts * g.intercepts)


def select(condition: Curve, if_false: Curve, if_true: Curve) -> Curve:
    return _chosen(*_align(condition, if_false, if_true))


def compare(rule: Callable[[Any], Any], f: Curve, g: Curve) -> Curve:
    """The step function `rule(sign(f - g))`. Its values at the knots themselves are not kept."""
    xp = _library(f, g)
    f = add(f, Curve(g.knots, -g.slopes, -g.intercepts))
    left, right = _ends(f.knots)
    roots = _roots(f)
    f = _refine(f, _distinct(xp.hstack([f.knots, xp.where((left < roots) & (roots < right), roots, np.inf)])))
    beyond = xp.where(_last_real(_ends(f.knots)[0]) >= _roots(f), 1, -1)
    signs = xp.where(f.slopes == 0, xp.sign(f.intercepts), xp.sign(f.slopes) * beyond)
    return Curve(f.knots, xp.where(xp.isnan(f.slopes), np.nan, 0.0), rule(signs).astype(np.float64))


def extreme(side: int, f: Curve, g: Curve) -> Curve:
    """The maximum if `side` is 1, and the minimum if it is -1."""
    is_above = compare(lambda sign: sign > 0, f, g)
    return _chosen(is_above, *(_refine(own, is_above.knots) for own in (g, f)[::side]))


def jumps(f: Curve) -> Bool[Any, ""]:
    xp = _library(f)
    t = xp.where(xp.isfinite(f.knots), f.knots, 0)
    left, right = (xp.stack([f.slopes[:, s] * t, f.intercepts[:, s]]) for s in (np.s_[:-1], np.s_[1:]))
    size = abs(left).sum(0) + abs(right).sum(0)
    return xp.asarray((abs(right.sum(0) - left.sum(0)) > _ROUNDING * size).any())


def without_false_knots(f: Curve) -> Curve:
    """Drop the knots where a continuous curve does not bend.

    A curve that bends nowhere keeps its first, so that a neuron with slope 1 or weight 0 stays a neuron.
    """
    xp = _library(f)
    bends = xp.diff(f.slopes) != 0
    is_kept = bends | (np.arange(bends.shape[1]) == 0) & ~bends.any(1, keepdims=True)
    return _refine(f, _distinct(xp.where(is_kept, f.knots, np.inf)))


def trimmed(f: Curve) -> Curve:
    """Without the padding that all rows have."""
    count = np.isfinite(f.knots).sum(1).max(initial=0)
    return Curve(f.knots[:, :count], f.slopes[:, : count + 1], f.intercepts[:, : count + 1])


def as_relus(f: Curve) -> Float[Array, "terms 3 n"]:
    """Each term is a scale, a shift and a weight. The curve is the sum of `weight * (scale * t + shift)`,
    with a ReLU around the bracket in all terms but the first. Padding gets a ReLU that is always on.
    """
    xp = _library(f)
    f = without_false_knots(f)
    is_real = xp.isfinite(f.knots)
    # As in a model with concrete weights, a first kink that is flat on the right faces left.
    is_flipped = (np.arange(f.knots.shape[1]) == 0) & (f.slopes[:, 1:] == 0) & (f.slopes[:, :-1] != 0)
    facing = xp.where(is_flipped, -1.0, 1.0) * is_real
    shifts = xp.where(is_real, -facing * xp.where(is_real, f.knots, 0), 1)
    piece = is_flipped.sum(1, keepdims=True)
    slope, intercept = (xp.take_along_axis(part, piece, 1) for part in (f.slopes, f.intercepts))
    weight = xp.full_like(slope, xp.where(jumps(f), np.nan, 1))  # its sample may have had no jump
    parts = (slope, facing), (intercept, shifts), (weight, xp.diff(f.slopes))
    return xp.stack([xp.hstack(part).T for part in parts], 1)


def _library(*curves: Curve) -> ModuleType:
    return namespace(*(array for f in curves for array in f))


def _chosen(condition: Curve, f: Curve, g: Curve) -> Curve:
    """A condition's slopes are 0, or the NaN of `multiply`, which must not be lost."""
    xp, true = _library(condition, f, g), condition.intercepts != 0
    slopes = xp.where(true, g.slopes, f.slopes) + condition.slopes
    return Curve(f.knots, slopes, xp.where(true, g.intercepts, f.intercepts))


def _align(*curves: Curve) -> list[Curve]:
    knots = _distinct(_library(*curves).hstack([curve.knots for curve in curves]))
    return [_refine(curve, knots) for curve in curves]


def _refine(f: Curve, knots: Float[Array, "n m"]) -> Curve:
    xp = namespace(*f, knots)
    piece = (f.knots[:, None, :] <= _last_real(_ends(knots)[0])[:, :, None]).sum(-1)
    return Curve(knots, xp.take_along_axis(f.slopes, piece, 1), xp.take_along_axis(f.intercepts, piece, 1))


def _distinct(knots: Float[Array, "n k"]) -> Float[Array, "n k"]:
    if knots.shape[1] <= 1:
        return knots + 0.0
    xp = namespace(knots)
    knots = xp.sort(knots, 1) + 0.0
    return xp.sort(xp.where(knots == _ends(knots)[0][:, :-1], np.inf, knots), 1)


def _ends(knots: Float[Array, "n k"]) -> tuple[Float[Array, "n k+1"], Float[Array, "n k+1"]]:
    xp, infinity = namespace(knots), np.full((len(knots), 1), np.inf)
    return xp.hstack([-infinity, knots]), xp.hstack([knots, infinity])


def _last_real(left: Float[Array, "n k+1"]) -> Float[Array, "n k+1"]:
    """Left ends of pieces, with those of the padding moved to the last true piece."""
    xp = namespace(left)
    return xp.minimum(left, xp.where(left == np.inf, -np.inf, left).max(1, keepdims=True))


def _roots(f: Curve) -> Float[Array, "n k+1"]:
    xp = _library(f)
    return xp.where(f.slopes == 0, np.nan, -f.intercepts / xp.where(f.slopes == 0, 1, f.slopes))
