"""Ranges that surely hold each unit's values over a box, by affine arithmetic with outward rounding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._network import Layer

_UNDERFLOW = 2.0**-1000


class Zonotope(NamedTuple):
    """The values `centre + t @ generators ± slack`, for one t with entries in [-1, 1]."""

    centre: Float[np.ndarray, "boxes units"]
    generators: Float[np.ndarray, "boxes symbols units"]
    slack: Float[np.ndarray, "boxes units"]

    @classmethod
    def around(cls, boxes: Float[np.ndarray, "boxes 2 d"]) -> "Zonotope":
        low, high = boxes[:, 0] / 2, boxes[:, 1] / 2
        slack = 2.0**-50 * (np.abs(low) + np.abs(high)) + _UNDERFLOW
        return cls(low + high, (high - low)[:, None] * np.eye(boxes.shape[2]), slack)

    def radius(self) -> Float[np.ndarray, "boxes units"]:
        """NaN after an overflow, so that no comparison with it holds."""
        spread = np.abs(self.generators).sum(1) + self.slack
        radius = spread + _roundoff(self.generators.shape[1]) * (spread + np.abs(self.centre))
        return np.where(np.isfinite(radius), radius, np.nan)

    def mapped(
        self,
        kernel: Float[np.ndarray, "units outputs"],
        bias: Float[np.ndarray, " outputs"],
        size: Float[np.ndarray, "boxes units"],
    ) -> "Zonotope":
        """`size` bounds the size of the centre plus the radius."""
        boxes, symbols, units = self.generators.shape
        roundoff = _roundoff(units)
        slack = ((self.slack + roundoff * size) @ np.abs(kernel) + roundoff * np.abs(bias)) * (1 + roundoff)
        generators = (self.generators.reshape(-1, units) @ kernel).reshape(boxes, symbols, -1)
        return Zonotope(self.centre @ kernel + bias, generators, slack + _UNDERFLOW)


def preactivations(
    layers: Sequence[Layer], boxes: Float[np.ndarray, "boxes 2 d"]
) -> Iterator[tuple[Zonotope, Float[np.ndarray, "boxes units"]]]:
    """Each layer's values before its activation, and their radius. Ignore NumPy's warnings around it."""
    values = Zonotope.around(boxes)
    size = np.abs(values.centre) + values.radius()
    for index, layer in enumerate(layers):
        values = values.mapped(layer.kernel, layer.bias, size)
        yield values, (radius := values.radius())
        if index + 1 < len(layers):
            values, size = _activated(values, radius, layer)


def _activated(
    values: Zonotope, radius: Float[np.ndarray, "boxes units"], layer: Layer
) -> tuple[Zonotope, Float[np.ndarray, "boxes units"]]:
    """A neuron that may change sign is its chord, minus a gap that gets a symbol of its own."""
    slopes = np.concatenate([layer.slopes, np.ones(layer.units - layer.neurons)])
    low, high = values.centre - radius, values.centre + radius
    share = np.clip(high / (2 * radius), 0, 1)
    gains = slopes + (1 - slopes) * share
    # relu(z) - share * z lies between 0 and the larger of its values at the ends, whatever the share.
    gaps = (1 - slopes) * np.maximum(np.maximum(-share * low, (1 - share) * high), 0) / 2
    size = (np.abs(values.centre) + radius) * np.maximum(np.abs(slopes), 1)
    slack = np.abs(gains) * values.slack + _roundoff(16) * size * ((share != 0) | (slopes != 0)) + _UNDERFLOW

    boxes, units = np.nonzero(gaps)
    old, symbols = values.generators.shape[1], (np.cumsum(gaps != 0, 1) - 1)[boxes, units]
    generators = np.zeros((len(gaps), old + symbols.max(initial=-1) + 1, layer.units))
    np.multiply(values.generators, gains[:, None], out=generators[:, :old])
    generators[boxes, old + symbols, units] = gaps[boxes, units]
    return Zonotope(gains * values.centre + gaps, generators, slack), 1.01 * (size + 2 * np.abs(gaps)) + slack


def _roundoff(terms: int) -> float:
    return (terms + 4) * 2.0**-52
