"""Ranges that surely hold each unit's values over a box, by affine arithmetic with outward rounding.

The boxes are the last axis of every array, so that NumPy's loops are long. Ignore its warnings around these
calls: after an overflow a radius is infinite or NaN, and no sign follows from it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._network import Layer

# Generators are most of the work, and their rounding is small beside the radius, so they are float32. That
# rounding grows by a factor in each layer, which deeper networks cannot afford.
_SHALLOW = 10  # layers
_UNDERFLOW = 2.0**-80  # far above what float32 can lose in any sum here


class Zonotope(NamedTuple):
    """The values `centre + generators @ t ± slack`, for one t with entries in [-1, 1].

    The first d entries of t are the point's place in its box, and each of the others belongs to a neuron.
    """

    centre: Float[np.ndarray, "units boxes"]
    generators: Float[np.ndarray, "units symbols boxes"]
    slack: Float[np.ndarray, "units boxes"]
    symbols: Int[np.ndarray, " boxes"]  # how many each box uses. Its other generators are zero.

    def radius(self) -> Float[np.ndarray, "units boxes"]:
        """The values are within this of the centre. It is infinite if the centre is."""
        radius = self.slack + np.abs(self.generators).sum(1)
        radius *= 1 + _roundoff(self.generators.shape[1], self.generators.dtype)
        radius += 2.0**-50 * np.abs(self.centre)
        return radius


class Ranges(NamedTuple):
    """One layer's values before their activation."""

    values: Zonotope
    radius: Float[np.ndarray, "units boxes"]
    may_vanish: Bool[np.ndarray, "units boxes"]  # the others have the sign of their centre throughout


class Encloser:
    """For one network."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._type = np.dtype(np.float32 if len(layers) <= _SHALLOW else np.float64)
        with np.errstate(over="ignore"):
            self._matrices = [np.ascontiguousarray(layer.kernel.T, self._type) for layer in layers]
        self._magnitudes = [1.01 * np.abs(layer.kernel.T) + _UNDERFLOW for layer in layers]

    def around(self, boxes: Float[np.ndarray, "boxes 2 d"]) -> Zonotope:
        """One that holds each box, with no slack."""
        low, high = np.ascontiguousarray(boxes.transpose(1, 2, 0))
        centre = low / 2 + high / 2
        half = np.maximum(high - centre, centre - low) * (1 + 2.0**-20) + _UNDERFLOW
        generators = np.where(np.eye(len(half), dtype=bool)[..., None], half, 0).astype(self._type)
        return Zonotope(centre, generators, np.zeros_like(centre), np.full(len(boxes), len(half)))

    def ranges(self, inputs: Zonotope) -> Iterator[Ranges]:
        """Of each layer in turn. `inputs` comes from `around`."""
        inputs = inputs._replace(slack=self._with_rounding(inputs, inputs.radius()))
        for depth, layer in enumerate(self._layers):
            values = self._mapped(inputs, depth)
            radius = values.radius()
            ranges = Ranges(values, radius, ~(np.abs(values.centre) > radius))
            yield ranges
            if depth + 1 < len(self._layers):
                values = values._replace(slack=self._with_rounding(values, radius))
                inputs = _activated(ranges._replace(values=values), layer)

    def _with_rounding(
        self, values: Zonotope, radius: Float[np.ndarray, "units boxes"]
    ) -> Float[np.ndarray, "units boxes"]:
        """A slack that already covers the rounding of the activation and of the next layer's sums."""
        units = len(radius)
        slack = _roundoff(units, np.dtype(float)) * np.abs(values.centre)
        slack += (_roundoff(units, self._type) + _UNDERFLOW) * radius
        slack += values.slack
        return slack

    def _mapped(self, inputs: Zonotope, depth: int) -> Zonotope:
        layer = self._layers[depth]
        units, symbols, boxes = inputs.generators.shape
        slack = self._magnitudes[depth] @ inputs.slack
        underflow = _UNDERFLOW * (1 + self._magnitudes[depth].sum(1))
        slack += (_roundoff(units, np.dtype(float)) * np.abs(layer.bias) + underflow)[:, None]
        centre = layer.kernel.T @ inputs.centre
        centre += layer.bias[:, None]
        generators = self._matrices[depth] @ inputs.generators.reshape(units, -1)
        return Zonotope(centre, generators.reshape(-1, symbols, boxes), slack, inputs.symbols)


def _activated(ranges: Ranges, layer: Layer) -> Zonotope:
    """A neuron that may change sign is its chord, minus a gap that gets a symbol of its own."""
    values = ranges.values
    slopes = np.concatenate([layer.slopes, np.ones(layer.units - layer.neurons)])
    gains = (values.centre > 0).astype(float)
    if slopes.any():
        gains += slopes[:, None] * (1 - gains)
    # Slopes too small for float32 are covered by the slack.
    slack = values.slack * (np.abs(gains) + _UNDERFLOW * (gains != 0) if slopes.any() else gains)

    boxes, units = np.divmod(np.flatnonzero(ranges.may_vanish.T), layer.units)
    bent = units * len(values.symbols) + boxes  # places in the flattened arrays
    middle = values.centre.take(bent)
    radius = ranges.radius.take(bent)
    slope = slopes.take(units)
    share = np.clip((middle + radius) / (2 * radius), 0, 1)
    # relu(z) - share * z lies between 0 and the larger of its values at the ends, whatever the share.
    gaps = np.maximum(share * (radius - middle), (1 - share) * (radius + middle)) * ((1 - slope) / 2)
    gains.put(bent, share + slope * (1 - share))
    rounding = 4 * (1 + np.abs(slope)) * _roundoff(layer.units, values.generators.dtype) * radius
    slack.put(bent, np.abs(gains.take(bent)) * values.slack.take(bent) + rounding)
    centre = gains * values.centre
    centre.put(bent, centre.take(bent) + gaps)

    added = np.bincount(boxes, minlength=len(values.symbols))
    symbols = values.symbols + added
    old = values.generators.shape[1]
    generators = np.empty((layer.units, symbols.max(), len(symbols)), values.generators.dtype)
    np.multiply(values.generators, gains.astype(generators.dtype)[:, None], out=generators[:, :old])
    generators[:, old:] = 0
    generators[units, (symbols - added.cumsum()).take(boxes) + np.arange(len(boxes)), boxes] = gaps
    return Zonotope(centre, generators, slack, symbols)


def _roundoff(terms: int, kind: np.dtype) -> float:
    """Of a sum of so many products, with room for 8 roundings more."""
    return (terms + 8) * float(np.finfo(kind).eps)
