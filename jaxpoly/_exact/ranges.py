"""Ranges that surely hold each unit's values over a box, by affine arithmetic with outward rounding.

This works on NumPy arrays and on tracers. The boxes are the last axis of every array, so that loops are long.
Ignore NumPy's warnings around it: after an overflow a radius is infinite or NaN, and no sign follows from it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._layers.layer import Layer

Array = Any  # of NumPy or of JAX

# Generators are most of the work, and their rounding is small beside the radius, so they are float32. That
# rounding grows by a factor in each layer, which deeper networks cannot afford.
_SHALLOW = 10  # layers
_UNDERFLOW = 2.0**-80  # far above what float32 can lose in any sum here


class Zonotope(NamedTuple):
    """The values `centre + generators @ t ± slack`, for one t with entries in [-1, 1].

    The first d entries of t are the point's place in its box, and each of the others belongs to a neuron.
    """

    centre: Float[Array, "units boxes"]
    generators: Float[Array, "units symbols boxes"]
    slack: Float[Array, "units boxes"]
    symbols: Int[Array, " boxes"]  # how many each box has asked for. Its other generators are zero.

    def radius(self) -> Float[Array, "units boxes"]:
        """The values are within this of the centre. It is infinite if the centre is."""
        margin = 1 + _roundoff(self.generators.shape[1], self.generators.dtype)
        return (self.slack + abs(self.generators).sum(1)) * margin + 2.0**-50 * abs(self.centre)


class Ranges(NamedTuple):
    """One layer's values before their activation."""

    values: Zonotope
    radius: Float[Array, "units boxes"]
    may_vanish: Bool[Array, "units boxes"]  # the others have the sign of their centre throughout


class Step(NamedTuple):
    """A layer, in the form that `ranges` reads."""

    matrix: Float[Array, "units inputs"]
    rounded: Float[Array, "units inputs"]  # to the generators' type
    magnitudes: Float[Array, "units inputs"]
    bias: Float[Array, "units 1"]
    slack: Float[Array, "units 1"]  # for the rounding of the bias, and for underflow
    slopes: Float[Array, "units 1"]


@np.errstate(over="ignore")
def steps_of(layers: Sequence[Layer]) -> list[Step]:
    kind = np.float32 if len(layers) <= _SHALLOW else np.float64
    steps = []
    for layer in layers:
        matrix = layer.kernel.T.copy()
        magnitudes = 1.01 * np.abs(matrix) + _UNDERFLOW
        slack = _roundoff(len(layer.kernel), float) * np.abs(layer.bias) + _UNDERFLOW * (
            1 + magnitudes.sum(1)
        )
        slopes = np.concatenate([layer.slopes, np.ones(layer.units - layer.neurons)])
        steps.append(
            Step(matrix, matrix.astype(kind), magnitudes, *np.stack([layer.bias, slack, slopes])[..., None])
        )
    return steps


def around(boxes: Float[Array, "boxes 2 d"], steps: Sequence[Step], xp: ModuleType = np) -> Zonotope:
    """A zonotope that holds each box, with no slack."""
    low, high = boxes[:, 0].T, boxes[:, 1].T
    centre = low / 2 + high / 2
    half = xp.maximum(high - centre, centre - low) * (1 + 2.0**-20) + _UNDERFLOW
    kind = steps[0].rounded.dtype if steps else np.float64
    generators = xp.where(np.eye(len(half), dtype=bool)[..., None], half, 0).astype(kind)
    return Zonotope(centre, generators, xp.zeros_like(centre), xp.full(len(boxes), np.int32(len(half))))


def ranges(
    steps: Sequence[Step], inputs: Zonotope, rooms: Sequence[int] | None = None, xp: ModuleType = np
) -> Iterator[Ranges]:
    """Of each layer in turn. `inputs` comes from `around`.

    Tracers need `rooms`: the most symbols after each layer. What finds no room goes to the slack.
    """
    inputs = inputs._replace(slack=_with_rounding(inputs, inputs.radius()))
    for depth, step in enumerate(steps):
        units, symbols, boxes = inputs.generators.shape
        values = Zonotope(
            centre=step.matrix @ inputs.centre + step.bias,
            generators=(step.rounded @ inputs.generators.reshape(units, -1)).reshape(-1, symbols, boxes),
            slack=step.magnitudes @ inputs.slack + step.slack,
            symbols=inputs.symbols,
        )
        radius = values.radius()
        own = Ranges(values, radius, ~(abs(values.centre) > radius))
        yield own
        if depth + 1 < len(steps):
            inputs = activated(own, step.slopes, None if rooms is None else rooms[depth], xp)


def _with_rounding(values: Zonotope, radius: Float[Array, "units boxes"]) -> Float[Array, "units boxes"]:
    """A slack that already covers the rounding of a gain and of the next layer's sums."""
    of_generators = _roundoff(len(radius), values.generators.dtype)
    return values.slack + _roundoff(len(radius), float) * abs(values.centre) + of_generators * radius


def activated(own: Ranges, slopes: Float[Array, "units 1"], room: int | None, xp: ModuleType) -> Zonotope:
    """A neuron that may change sign is its chord, minus a gap that gets a symbol of its own."""
    values, radius, may_vanish = own
    kind = values.generators.dtype
    bends = may_vanish & (slopes != 1)
    high = values.centre + radius
    share = xp.where(bends, xp.clip(high / (2 * radius), 0, 1), values.centre > 0)
    gains = share + slopes * (1 - share)
    # relu(z) - share * z lies between 0 and the larger of its values at the ends, whatever the share.
    gaps = xp.maximum(share * (radius - values.centre), (1 - share) * high) * ((1 - slopes) / 2)
    gaps = xp.where(bends, gaps, 0)
    rounding = xp.where(bends, 4 * (1 + abs(slopes)) * _roundoff(len(radius), kind), _UNDERFLOW) * radius
    slack = abs(gains) * _with_rounding(values, radius) + rounding

    old = values.generators.shape[1]
    if room is None:
        places = values.symbols - 1 + np.cumsum(bends, 0, dtype=np.int32)
        shape = len(gains), max(int(places[-1].max()) + 1, old), gains.shape[1]
        _memory.require(3 * prod(shape) * kind.itemsize, "The ranges of the neurons")
        generators = np.zeros(shape, kind)
        np.multiply(values.generators, gains.astype(kind)[:, None], out=generators[:, :old])
        units, boxes = np.nonzero(bends)
        generators[units, places[units, boxes], boxes] = gaps[units, boxes]
    else:
        # A product with a triangle is the quickest running sum. The slack has the gaps that find no room.
        earlier = (np.tri(len(bends), dtype=np.float32) @ bends.astype(np.float32)).astype(np.int32)
        places = xp.minimum(values.symbols, old) - 1 + earlier
        factors = gains.astype(kind), gaps.astype(kind), xp.where(bends, places, -1)
        # The branch is always taken. It keeps XLA from working the factors out again for each symbol.
        scaled = partial(_with_new_symbols, values.generators, room, *factors)
        generators = lax.cond(
            places[0, 0] >= 0, scaled, lambda: xp.zeros((len(gains), room, gains.shape[1]), kind)
        )
        slack += xp.where(places < room, 0, abs(gaps))
    return Zonotope(gains * values.centre + gaps, generators, slack, places[-1] + 1)


def _with_new_symbols(
    generators: Float[Array, "units symbols boxes"],
    room: int,
    gains: Float[Array, "units boxes"],
    gaps: Float[Array, "units boxes"],
    places: Int[Array, "units boxes"],
) -> Float[Array, "units room boxes"]:
    padded = jnp.pad(generators, ((0, 0), (0, room - generators.shape[1]), (0, 0)))
    is_new = places[:, None] == np.arange(room, dtype=np.int32)[:, None]
    return jnp.where(is_new, gaps[:, None], padded * gains[:, None])


def _roundoff(terms: int, kind: Any) -> float:
    """Of a sum of so many products, with room for 8 roundings more."""
    return (terms + 8) * float(np.finfo(kind).eps)
