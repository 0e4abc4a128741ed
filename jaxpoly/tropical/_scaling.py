"""A network with integer kernels, and so integer exponents, that computes a multiple of a given one."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from jaxpoly._domain import read_domain
from jaxpoly._errors import InputError
from jaxpoly.tropical._algebra import Rational
from jaxpoly.tropical._map import RationalMap
from jaxpoly.tropical._points import Points
from jaxpoly.tropical._regions import Regions, Scope
from jaxpoly.tropical._stages import Stage, difference_of, evaluate, to_fractions

_nearest_integers = np.frompyfunc(round, 1, 1)


class IntegerScaling(NamedTuple):
    """A network with integer kernels that computes `scale` times the original, to within `scale * error`."""

    function: Rational | RationalMap  # with integer exponents
    scale: int  # the product of `layer_scales`
    layer_scales: list[int]  # the factor of each layer's kernel
    kernels: list[Shaped[np.ndarray, "inputs units"]]  # Python ints
    biases: list[Shaped[np.ndarray, " units"]]  # Fractions
    thresholds: list[Shaped[np.ndarray, " units"]]  # Fractions, or -inf where a unit is not bent
    # The largest difference between `function / scale` and the original on the domain. It is 0 if nothing
    # was rounded. Otherwise it is inf on an unbounded domain, where no bound is known.
    error: float
    weight_error: float  # the largest change that rounding made to a weight, a bias, a threshold or a slope


class ScaledStage(NamedTuple):
    """A stage in exact numbers. Its values are the original's times the product of the scales so far."""

    scale: int
    kernel: Shaped[np.ndarray, "inputs units"]
    bias: Shaped[np.ndarray, " units"]
    slopes: Shaped[np.ndarray, " units"]
    thresholds: Shaped[np.ndarray, " units"]  # -inf where a unit is not bent


def scale_stages(stages: Sequence[Stage], denominator: int | None) -> list[ScaledStage]:
    """With no denominator, each kernel gets the least factor that makes it integer, and nothing rounds."""
    scaled = []
    total = 1
    owed = 1
    for stage in stages:
        slopes = to_fractions(stage.slopes)
        if denominator is None:
            kernel, factor = Points.of(stage.kernel)
        else:
            kernel = _nearest_integers(to_fractions(stage.kernel) * denominator)
            factor = denominator
            slopes = to_fractions(_nearest_integers(slopes * denominator)) / denominator
        total *= factor * owed
        bias = to_fractions(stage.bias) * total
        thresholds = to_fractions(stage.thresholds) * total
        if denominator is not None:
            bias = to_fractions(_as_floats(_nearest_integers(bias), exactly=False))
            thresholds = to_fractions(_as_floats(_nearest_integers(thresholds), exactly=False))
        thresholds = np.where(stage.bent, thresholds, -np.inf)
        scaled.append(ScaledStage(factor * owed, kernel * owed, bias, slopes, thresholds))
        # A leaky slope is a factor of the exponents too, and the next kernel must clear its denominator.
        owed = Points.of(slopes).denominator
    return scaled


def scaling_of(
    function: Rational | RationalMap, scaled: Sequence[ScaledStage], error: float, weight_error: float
) -> IntegerScaling:
    scales, kernels, biases, _, thresholds = map(list, zip(*scaled, strict=True))
    return IntegerScaling(
        function, math.prod(scales), scales, kernels, biases, thresholds, error, weight_error
    )


def as_float_stages(scaled: Sequence[ScaledStage]) -> list[Stage]:
    """Exactly the same function, for stages that were rounded.

    A slope a such as 1/10 is no float. Such a unit becomes a ReLU and an affine copy, to which the next
    kernel gives 1 - a and a times its weights. Those products are integers.
    """
    stages = []
    rows = np.arange(len(scaled[0].kernel))  # the unit of the last stage that each float unit stands for
    shares = np.ones(len(rows), dtype=object)
    for stage in scaled:
        kernel = stage.kernel[rows] * shares[:, None]
        split = np.array([float(slope) != slope for slope in stage.slopes])
        rows = np.concatenate([np.arange(len(split)), np.flatnonzero(split)])
        shares = np.concatenate([np.where(split, 1 - stage.slopes, 1), stage.slopes[split]])
        bent = np.concatenate([stage.thresholds != -np.inf, np.zeros(split.sum(), dtype=bool)])
        stages.append(
            Stage(
                kernel=_as_floats(kernel[:, rows], exactly=True),
                bias=stage.bias[rows].astype(float),
                slopes=np.where(bent, np.where(split, 0, stage.slopes)[rows], 1).astype(float),
                thresholds=np.where(bent, stage.thresholds[rows], 0).astype(float),
                bent=bent,
            )
        )
    return stages


def largest_change(stages: Sequence[Stage], scaled: Sequence[ScaledStage]) -> Fraction:
    """Of any parameter, in the units of the original."""
    changes = []
    total = 1
    for stage, rounded in zip(stages, scaled, strict=True):
        total *= rounded.scale
        for before, after, factor in (
            (stage.kernel, rounded.kernel, rounded.scale),
            (stage.bias, rounded.bias, total),
            (stage.thresholds[stage.bent], rounded.thresholds[stage.bent], total),
            (stage.slopes, rounded.slopes, 1),
        ):
            changes.append(np.abs(after * Fraction(1, factor) - to_fractions(before)).max(initial=0))
    return max(changes)


def largest_difference(stages: Sequence[Stage], rounded: Sequence[Stage], scale: int, scope: Scope) -> float:
    """The difference is affine where both networks are, so it is largest at a vertex of their overlay."""
    if not read_domain(scope.domain, len(stages[0].kernel)).is_bounded:
        return math.inf
    overlay = Regions(difference_of(stages, rounded), scope).linear.complex
    values = evaluate(rounded, overlay.vertices) / float(scale)
    return float(np.abs(values - evaluate(stages, overlay.vertices)).max())


def _as_floats(integers: Shaped[np.ndarray, "*shape"], exactly: bool) -> Shaped[np.ndarray, "*shape"]:
    limit = 2**53 if exactly else 2**1000
    if (largest := int(np.abs(integers).max(initial=0))) > limit:
        raise InputError(
            f"This denominator makes integers of {largest.bit_length()} bits, which float64 cannot hold. "
            "Give a smaller one, or none to scale without rounding."
        )
    return integers.astype(float)
