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
from jaxpoly.tropical._regions import Regions
from jaxpoly.tropical._stages import Stage, difference_of, evaluate

_to_fractions = np.frompyfunc(Fraction, 1, 1)
_to_integers = np.frompyfunc(round, 1, 1)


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


def scale_stages(stages: Sequence[Stage], denominator: int | None) -> tuple[list[Stage], list[int], float]:
    """The stages in exact numbers, the factor of each kernel, and the largest change that rounding made.

    A stage's values are the original's times the product of the factors so far.
    """
    scaled: list[Stage] = []
    scales = []
    change = Fraction(0)
    for stage in stages:
        # A leaky slope is a factor of the exponents too, so the next kernel must clear its denominator.
        owed = Points.of(scaled[-1].slopes).denominator if scaled else 1
        scales.append(owed * (denominator or Points.of(stage.kernel).denominator))
        total = math.prod(scales)
        arrays = [_to_fractions(array) for array in stage[:4]]
        if denominator:
            for i, grid in enumerate([denominator, total, denominator, total]):
                rounded = _to_fractions(_as_floats(_to_integers(arrays[i] * grid), limit=2**1000)) / grid
                change = max(change, np.abs(rounded - arrays[i]).max())
                arrays[i] = rounded
        kernel, bias, slopes, limits = arrays
        kernel = _to_integers(kernel * scales[-1])
        scaled.append(Stage(kernel, bias * total, slopes, limits * total, stage.bent))
    return scaled, scales, float(change)


def as_float_stages(scaled: Sequence[Stage]) -> list[Stage]:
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
        floats = Stage.affine(_as_floats(kernel[:, rows], limit=2**53), stage.bias[rows].astype(float))
        stages.append(floats.bending(stage.bent, np.where(split, 0, stage.slopes), stage.thresholds))
    return stages


def largest_difference(regions: Regions, rounded: Sequence[Stage], scale: int) -> float:
    """The difference is affine where both networks are, so it is largest at a vertex of their overlay."""
    if not read_domain(regions.domain, len(rounded[0].kernel)).is_bounded:
        return math.inf
    points = Regions.of(difference_of(regions.stages, rounded), regions.keywords).linear.complex.vertices
    return float(np.abs(evaluate(rounded, points) / float(scale) - evaluate(regions.stages, points)).max())


def _as_floats(integers: Shaped[np.ndarray, "*shape"], limit: int) -> Shaped[np.ndarray, "*shape"]:
    if (largest := int(np.abs(integers).max(initial=0))) > limit:
        raise InputError(
            f"This denominator makes integers of {largest.bit_length()} bits, which float64 cannot hold. "
            "Give a smaller one, or none to scale without rounding."
        )
    return integers.astype(float)
