"""Ranges that surely hold each unit's values over a box, by affine arithmetic with outward rounding.

Ignore NumPy's warnings around it: after an overflow a radius is infinite or NaN, and no sign follows from it.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._layers.layer import Layer

# Generators are most of the work, and their rounding is small beside the radius, so they are float32. That
# rounding grows by a factor in each layer, which deeper networks cannot afford.
_SHALLOW = 10  # layers
_UNDERFLOW = 2.0**-80  # far above what float32 can lose in any sum here


class Zonotope(NamedTuple):
    """The values `centre + t @ generators ± slack`, for one t with entries in [-1, 1].

    The first d entries of t are the point's place in its box, and each of the others belongs to a neuron.
    """

    centre: Float[np.ndarray, "boxes units"]
    generators: Float[np.ndarray, "symbols boxes units"]
    slack: Float[np.ndarray, "boxes units"]
    symbols: Int[np.ndarray, " boxes"]  # how many each box has. Its other generators are zero.

    def ranges(self) -> "Ranges":
        margin = 1 + roundoff(len(self.generators), self.generators.dtype)
        radius = (self.slack + abs(self.generators).sum(0)) * margin + 2.0**-50 * abs(self.centre)
        return Ranges(self, radius, ~(abs(self.centre) > radius))


class Ranges(NamedTuple):
    """One layer's values before their activation."""

    values: Zonotope
    radius: Float[np.ndarray, "boxes units"]  # around the centre. It is infinite if the centre is.
    may_vanish: Bool[np.ndarray, "boxes units"]  # the others have the sign of their centre throughout


class Step(NamedTuple):
    """A layer, in the form that `ranges` reads."""

    layer: Layer
    rounded: Float[np.ndarray, "inputs units"]  # its kernel, in the generators' type
    magnitudes: Float[np.ndarray, "inputs units"]
    slack: Float[np.ndarray, " units"]  # for the rounding of the bias, and for underflow


@np.errstate(over="ignore")
def steps_of(layers: Sequence[Layer], *, is_precise: bool = False) -> list[Step]:
    kind = np.float64 if is_precise or len(layers) > _SHALLOW else np.float32
    steps = []
    for layer in layers:
        magnitudes = 1.01 * abs(layer.kernel) + _UNDERFLOW
        slack = roundoff(len(layer.kernel), float) * abs(layer.bias) + _UNDERFLOW * (1 + magnitudes.sum(0))
        steps.append(Step(layer, layer.kernel.astype(kind), magnitudes, slack))
    return steps


def around(boxes: Float[np.ndarray, "boxes 2 d"], kind: Any = float) -> Zonotope:
    """A zonotope that holds each box, with no slack."""
    low, high = boxes[:, 0], boxes[:, 1]
    centre = low / 2 + high / 2
    half = np.maximum(high - centre, centre - low) * (1 + 2.0**-20) + _UNDERFLOW
    generators = np.where(np.eye(boxes.shape[2], dtype=bool)[:, None], half, 0).astype(kind)
    return Zonotope(centre, generators, np.zeros_like(centre), np.full(len(boxes), len(generators)))


def ranges(steps: Sequence[Step], boxes: Float[np.ndarray, "boxes 2 d"]) -> Iterator[Ranges]:
    """Of each layer in turn."""
    inputs = around(boxes, steps[0].rounded.dtype)
    inputs = inputs._replace(slack=_with_rounding(inputs.ranges()))
    for step in steps:
        generators = inputs.generators.reshape(-1, len(step.rounded)) @ step.rounded
        own = Zonotope(
            centre=inputs.centre @ step.layer.kernel + step.layer.bias,
            generators=generators.reshape(-1, len(boxes), step.layer.units),
            slack=inputs.slack @ step.magnitudes + step.slack,
            symbols=inputs.symbols,
        ).ranges()
        yield own
        if step is not steps[-1]:
            inputs = activated(own, step.layer.slopes)


def chords(
    centre: Float[np.ndarray, "*units"], radius: Float[np.ndarray, "*units"]
) -> tuple[Float[np.ndarray, "*units"], Float[np.ndarray, "*units"]]:
    """A share and a gap, with relu(z) = share * z + gap * (1 + symbol) for some symbol in [-1, 1].

    Whatever the share, relu(z) - share * z lies between 0 and the larger of its values at the range's ends.
    """
    high = centre + radius
    share = np.maximum(np.minimum(high / (2 * radius), 1), 0)
    return share, np.maximum(share * (radius - centre), (1 - share) * high) * (0.5 + 2.0**-48)


def activated(own: Ranges, slopes: Float[np.ndarray, " neurons"]) -> Zonotope:
    """Each neuron that may vanish gets the next symbol of its box: that of its chord."""
    values, radius, may_vanish = own
    old, count, units = values.generators.shape
    kind = values.generators.dtype
    kinks = np.append(1 - slopes, np.zeros(units - len(slopes)))
    share, gaps = chords(values.centre, radius)
    gains = share + np.append(slopes, np.ones(units - len(slopes))) * (1 - share)
    gaps *= kinks
    rounding = may_vanish * (4 * (2 + abs(kinks)) * roundoff(units, kind)) + _UNDERFLOW
    slack = abs(gains) * _with_rounding(own) + rounding * radius

    boxes, bent, places = new_symbols(own, len(slopes))
    symbols = values.symbols + np.bincount(boxes, minlength=count)
    shape = max(symbols.max(), old), count, units
    _memory.require(3 * prod(shape) * kind.itemsize, "The ranges of the neurons")
    generators = np.empty(shape, kind)
    np.multiply(values.generators, gains.astype(kind), out=generators[:old])
    generators[old:] = 0
    generators[places, boxes, bent] = gaps[boxes, bent]
    return Zonotope(gains * values.centre + gaps, generators, slack, symbols)


def new_symbols(own: Ranges, neurons: int) -> tuple[Int[np.ndarray, " new"], ...]:
    """The box, the unit and the symbol of each neuron that may vanish."""
    boxes, units = np.divmod(np.flatnonzero(own.may_vanish[:, :neurons]), neurons)
    firsts = np.searchsorted(boxes, np.arange(len(own.radius)))
    return boxes, units, np.arange(len(boxes)) + (own.values.symbols - firsts)[boxes]


def _with_rounding(own: Ranges) -> Float[np.ndarray, "boxes units"]:
    """A slack that already covers the rounding of a gain and of the next layer's sums."""
    centre, generators, slack, _ = own.values
    units = centre.shape[1]
    return slack + roundoff(units, float) * abs(centre) + roundoff(units, generators.dtype) * own.radius


def roundoff(terms: int, kind: Any) -> float:
    """Of a sum of so many products, with room for 8 roundings more."""
    return (terms + 8) * float(np.finfo(kind).eps)
