"""Affine functions that surely lie below a network over each of many boxes, found by backward passes.

Over a box, each activation lies between two lines. A weighted sum of one layer is bounded by taking, for
each unit, the line that its weight's sign calls for, and so on back to the input. The same pass gives each
neuron's range, which fixes its lines. A part of a box starts from the whole box's ranges, so only the neurons
that may still bend need a pass.

Ignore NumPy's warnings around it: after an overflow a bound is -inf.
"""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly import _memory
from jaxpoly._extraction.estimates import Boxes
from jaxpoly._network import Layer

_UNDERFLOW = 2.0**-500  # the product of two such cannot underflow
_HUGE = 2.0**1000
_STEPS = 6  # that improve a bound
_OVERSHOOT = 1.5  # each aims so many times as far as the bound falls short
_BLOCK = 2**14  # weights in one step, which stay in the cache

Ranges = Float[np.ndarray, "boxes 2 units"]  # of all the layers' units, before their activations


class Minorants(NamedTuple):
    """Each is `value + steps @ t`, where t runs from -1 to 1 across its box. There is room to round that."""

    value: Float[np.ndarray, "*rows"]
    steps: Float[np.ndarray, "*rows d"]

    def least(self) -> Float[np.ndarray, "*rows"]:
        return self.value - np.einsum("...d->...", abs(self.steps))


class Relaxation:
    """Of one network over some boxes. It tightens the `ranges` in place, which may start as infinite."""

    def __init__(self, layers: Sequence[Layer], boxes: Boxes, ranges: Ranges) -> None:
        self._layers = layers
        self.centre = boxes[:, 0] / 2 + boxes[:, 1] / 2
        self.half = np.nextafter(np.maximum(boxes[:, 1] - self.centre, self.centre - boxes[:, 0]), np.inf)
        self._lines: list[Float[np.ndarray, "5 boxes _units"]] = []
        self._shares: list[Float[np.ndarray, "boxes _units d"]] = []  # of each axis in a neuron's range
        self._floor = np.zeros(len(boxes))  # what underflow can take from a bound
        roundoff = (max(max(layer.kernel.shape) for layer in layers) + len(layers) + _STEPS + 16) * 2.0**-50
        low, high = boxes[:, 0], boxes[:, 1]
        ends = np.cumsum([layer.units for layer in layers])
        for layer, own in zip(layers, np.split(ranges, ends[:-1], 2), strict=True):
            # Plain intervals cost little, and bound the size of every term that a pass will round.
            magnitudes = abs(layer.kernel)
            largest = np.maximum(-low, high) + _UNDERFLOW
            sizes = largest @ magnitudes + abs(layer.bias) + _UNDERFLOW
            sizes[sizes > _HUGE] = np.inf
            self._floor += _UNDERFLOW**2 * (1 + largest.sum(1) + sizes.sum(1))
            middle = (low / 2 + high / 2) @ layer.kernel + layer.bias
            radius = (high / 2 - low / 2) @ magnitudes + roundoff * sizes
            own[:, 0], own[:, 1] = np.fmax(own[:, 0], middle - radius), np.fmin(own[:, 1], middle + radius)
            self._tighten(layer, own)
            low, high = self._add_lines(layer, own, roundoff * sizes)
        self._largest = np.maximum(-low, high)  # of each output

    def below(
        self,
        weights: Float[np.ndarray, "rows units"],
        constants: Float[np.ndarray, " rows"],
        owners: Int[np.ndarray, " rows"],
    ) -> Minorants:
        """For each `weights @ outputs + constant`, over the box that owns it.

        While the lines are being found, the outputs are those of the last layer that has them.
        """
        slopes = np.empty((len(owners), self.centre.shape[1]))
        value = constants - 2.0**-40 * abs(constants) - self._floor[owners]
        size = max(_BLOCK // max(layer.units for layer in self._layers), 128)
        for start in range(0, len(owners), size):
            rows = slice(start, start + size)
            own = weights[rows]
            for layer, lines in list(zip(self._layers, self._lines, strict=False))[::-1]:
                gain, offset, more_gain, more_offset = lines[:4].take(owners[rows], 1)
                negative = np.minimum(own, 0)
                value[rows] += np.vecdot(own, offset) + np.vecdot(negative, more_offset)
                gain *= own
                more_gain *= negative
                gain += more_gain
                value[rows] += gain @ layer.bias
                own = gain @ layer.kernel.T
            slopes[rows] = own
        centre, steps = self.centre.take(owners, 0), slopes * self.half.take(owners, 0)
        sizes = abs(value) + np.einsum("nd->n", abs(slopes * centre) + abs(steps))
        value += np.einsum("nd,nd->n", slopes, centre) - 2.0**-44 * sizes
        is_finite = sizes < _HUGE
        return Minorants(np.where(is_finite, value, -np.inf), np.where(is_finite[:, None], steps, 0))

    def blame(self, weights: Float[np.ndarray, "boxes outputs"]) -> Float[np.ndarray, "boxes d"]:
        """About how much of the gap below one sum for each box is due to the length of each axis."""
        parts = zip(self._adjoints(weights)[1:], self._lines, self._shares, strict=True)
        return np.sum([(abs(own) * lines[3])[:, None] @ shares for own, lines, shares in parts], (0, 2))

    def may_hold(
        self,
        rows: Float[np.ndarray, "n rows outputs+1"],
        mix: Float[np.ndarray, "n rows"],
        owners: Int[np.ndarray, " n"],
        level: float,
    ) -> Int[np.ndarray, " open"]:
        """The boxes of `owners` in which all their rows may be at most `level`, at once.

        A mean of the rows that stays above it rules a box out. Any `mix` is sound, and so is any lower line
        between a neuron's two slopes. A few of Polyak's subgradient steps improve both.
        """
        relaxed = self._of(owners)
        largest = np.insert(self._largest, self._largest.shape[1], 1, 1)
        for step in range(_STEPS + 1):
            mean = np.einsum("nr,nro->no", mix, rows)
            # The mean rounds, and its weights add up to 1 only nearly.
            slack = 2.0**-36 * (np.vecdot(abs(rows).max(1) + _UNDERFLOW, largest[owners]) + abs(level))
            gap = level - relaxed.below(mean[:, :-1], mean[:, -1] - slack, np.arange(len(owners))).least()
            kept = np.flatnonzero(~(gap < 0))
            relaxed, rows, mix, owners = relaxed._of(kept), rows[kept], mix[kept], owners[kept]
            if step == _STEPS or not len(kept):
                break
            mix = relaxed._improve(rows, mix, mean[kept, :-1], gap[kept, None], level)
        return owners

    def _improve(
        self,
        rows: Float[np.ndarray, "n rows outputs+1"],
        mix: Float[np.ndarray, "n rows"],
        weights: Float[np.ndarray, "n outputs"],
        gap: Float[np.ndarray, "n 1"],
        level: float,
    ) -> Float[np.ndarray, "n rows"]:
        """Turns the lower lines, and gives a new mix. The gradients are taken where the bound is least."""
        slopes, *adjoints = self._adjoints(weights)
        x = self.centre - np.sign(slopes) * self.half
        gradients = []
        for layer, own, (gain, offset, more_gain, more_offset, leeway) in zip(
            self._layers, adjoints, self._lines, strict=True
        ):
            z = x @ layer.kernel + layer.bias
            x = z * gain + offset + (own < 0) * (z * more_gain + more_offset)
            can_turn = (leeway > 0) & np.where(z > 0, gain < 1, gain > 1 - leeway)
            gradients.append(np.maximum(own, 0) * z * can_turn)
        lead = np.vecdot(rows[..., :-1], x[:, None]) + rows[..., -1] - (level - gap)
        lead *= (lead > 0) | (mix > 0)
        rate = _OVERSHOOT * gap / np.sum([np.vecdot(own, own) for own in (*gradients, lead)], 0)[:, None]
        for gradient, (gain, _, more_gain, _, leeway) in zip(gradients, self._lines, strict=True):
            turn = np.fmin(np.fmax(gain + rate * gradient, 1 - leeway), 1) - gain
            turn *= leeway > 0
            gain += turn
            more_gain -= turn
        mix = np.maximum(mix + rate * lead, 0)
        return mix / mix.sum(1, keepdims=True)

    def _of(self, boxes: Int[np.ndarray, " n"]) -> "Relaxation":
        """With lines of its own."""
        part = copy(self)
        part.centre, part.half, part._floor = self.centre[boxes], self.half[boxes], self._floor[boxes]
        part._lines = [lines.take(boxes, 1) for lines in self._lines]
        return part

    def _adjoints(
        self, weights: Float[np.ndarray, "boxes outputs"]
    ) -> list[Float[np.ndarray, "boxes _units"]]:
        """What a pass with one sum for each box puts on the inputs, and on each layer's activations."""
        adjoints = [weights]
        for layer, lines in zip(self._layers[::-1], self._lines[::-1], strict=True):
            adjoints.append(
                (adjoints[-1] * lines[0] + np.minimum(adjoints[-1], 0) * lines[2]) @ layer.kernel.T
            )
        return adjoints[::-1]

    def _tighten(self, layer: Layer, ranges: Ranges) -> None:
        boxes, units = np.nonzero((ranges[:, 0, : layer.neurons] < 0) & (ranges[:, 1, : layer.neurons] > 0))
        _memory.require(16 * len(units) * len(layer.kernel), "The ranges of the neurons")
        weights, bias = layer.kernel.T.take(units, 0), layer.bias[units]
        lower, upper = (self.below(side * weights, side * bias, boxes) for side in (1, -1))
        ranges[boxes, 0, units] = np.fmax(ranges[boxes, 0, units], lower.least())
        ranges[boxes, 1, units] = np.fmin(ranges[boxes, 1, units], -upper.least())
        steps = abs(lower.steps) + abs(upper.steps)
        self._shares.append(np.zeros((len(ranges), layer.units, steps.shape[1])))
        self._shares[-1][boxes, units] = steps / (steps.sum(1, keepdims=True) + _UNDERFLOW)

    def _add_lines(
        self, layer: Layer, ranges: Ranges, slack: Float[np.ndarray, "boxes units"]
    ) -> tuple[Float[np.ndarray, "boxes units"], Float[np.ndarray, "boxes units"]]:
        """Keeps the lower line, what the upper one adds, and how far the lower may turn.

        An activation is `slope * z + (1 - slope) * relu(z)`. The lines are moved apart by all the rounding of
        a pass through this layer, which is in proportion to the weight on each unit. It gives the
        activations' ranges.
        """
        low, high = ranges[:, 0], ranges[:, 1]
        slopes = np.concatenate([layer.slopes, np.ones(layer.units - layer.neurons)])
        kinks = 1 - slopes
        slack = slack * (1 + abs(slopes))
        # relu(z) lies above z and 0. Whatever the share, relu(z) - share * z is greatest at an end.
        fall, rise = np.maximum(-low, 0), np.maximum(high, 0)
        share = rise / (rise + fall + _UNDERFLOW)
        gap = kinks * np.maximum(share * fall, (1 - share) * rise)
        chord, tangent = slopes + kinks * share, slopes + kinks * (share > 0.5)
        gain = np.where(kinks < 0, chord, tangent)
        offset = np.minimum(gap, 0) - slack
        leeway = np.maximum(kinks, 0) * (fall * rise > 0)
        self._lines.append(
            np.stack([gain, offset, (chord - tangent) * np.sign(kinks), abs(gap) + 2 * slack, leeway])
        )
        values = layer.activate(np.stack([low, high, np.clip(0, low, high)]))
        return values.min(0) - slack, values.max(0) + slack
