"""Reduces a network to the neurons that may bend in a box.

Any other neuron keeps one sign there, so it is an affine function of the input and of the neurons that do
bend, and is substituted into the later layers. The result can be reduced again for a part of the box, which
costs by its own size, and not by that of the whole network.

Substituting rounds. So each neuron has a bound on how far its value in the box is from the true one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, Int8

from jaxpoly import _memory
from jaxpoly._exact import ranges
from jaxpoly._exact.rounding import through
from jaxpoly._layers.steps import as_matrix
from jaxpoly._lazy import lazy
from jaxpoly._network import Layer

BENDS = 2  # in place of a sign

_UNDERFLOW = 2.0**-1000

# Affine maps as columns. The rows are the bending neurons so far, the latest layer's first, then x, then 1.
Maps = Float[np.ndarray, "_rows _units"]


@dataclass(frozen=True, eq=False)
class Reduced:
    layers: Sequence[Layer]
    errors: Sequence[Float[np.ndarray, " _units"]]  # A value that is off is as a bias that is.
    signs: Int8[np.ndarray, " neurons"]  # of the whole network's. One that vanishes throughout has 0.
    crossed: Float[np.ndarray, " d"] | None = None  # about how many neurons cross a line along each axis

    @classmethod
    def whole(cls, layers: Sequence[Layer]) -> "Reduced":
        signs = np.full(sum(layer.neurons for layer in layers), BENDS, np.int8)
        return cls(layers, [np.zeros(layer.units) for layer in layers], signs)

    @property
    def bending(self) -> int:
        return sum(layer.neurons for layer in self.layers)

    @property
    def widths(self) -> Int[np.ndarray, " hidden"]:
        return np.array([layer.units for layer in self.layers[:-1]], int)

    @property
    def size(self) -> int:
        """The weights that a reduction of it must read."""
        return sum(layer.kernel.size for layer in self.layers)

    @lazy
    def _steps(self) -> list[ranges.Step]:
        pairs = zip(ranges.steps_of(self.layers, is_precise=True), self.errors, strict=True)
        return [step._replace(slack=step.slack + 1.01 * error) for step, error in pairs]

    @np.errstate(all="ignore")
    def within(self, box: Float[np.ndarray, "2 d"]) -> "Reduced":
        """For a box within the one that this was reduced to. The last layer counts as bending.

        After an overflow a range is infinite or NaN, and its neuron stays.
        """
        d = box.shape[1]
        sizes = np.append(abs(box).max(0), 1)  # at least that of each row of the maps
        passed, signs, kept, crossed = None, [], [], np.zeros(d)
        every = zip(self.layers, self.errors, ranges.ranges(self._steps, box[None]), strict=True)
        for layer, bias_error, (values, (radius,), (may_vanish,)) in every:
            sides = np.where(may_vanish | (layer is self.layers[-1]), BENDS, np.sign(values.centre[0]))
            sides[layer.neurons :] = 1
            gates = np.ones(layer.units)
            gates[: layer.neurons] = np.where(sides[: layer.neurons] < 0, layer.slopes, 1)
            units = np.flatnonzero(gates)
            maps, error = _substituted(layer, units, passed)
            error[-1] += bias_error[units]
            # An error is 0 only where nothing was rounded, so such a unit is zero by structure.
            is_live = maps.any(0) | error.any(0) | (layer is self.layers[-1])
            sides[units[~is_live]] = 0
            signs.append(sides[: layer.neurons])

            bends = sides[units] == BENDS
            bent, slopes = units[bends], layer.slopes[units[bends]]
            if layer.neurons or self.crossed is not None:  # a linear step is gone for good
                of_value = 1.01 * (sizes + _UNDERFLOW) @ error + _UNDERFLOW * error.any(0)
                kept.append((maps[:, bends], of_value[bends], slopes))
            crossed += np.nan_to_num(abs(values.generators[:d, 0, bent]) / radius[bent]).sum(1)
            sizes = np.append((abs(values.centre[0]) + radius)[bent] * np.maximum(abs(slopes), 1), sizes)
            stable = np.flatnonzero(is_live & ~bends)
            passed = bent, units[stable], *_gated(maps[:, stable], error[:, stable], gates[units[stable]])

        all_maps, errors, all_slopes = zip(*kept, strict=True)
        layers = [Layer(m[:-1], m[-1], s) for m, s in zip(_as_layers(all_maps, d), all_slopes, strict=True)]
        padded = [np.append(e, np.zeros(own.units - len(e))) for own, e in zip(layers, errors, strict=True)]
        all_signs = self.signs.copy()
        all_signs[all_signs == BENDS] = np.concatenate(signs)
        return Reduced(layers, padded, all_signs, crossed)


def _substituted(
    layer: Layer, units: Int[np.ndarray, " _units"], passed: tuple[np.ndarray, ...] | None
) -> tuple[Maps, Maps]:
    """These units as maps, and the error of each weight.

    `passed` has the units before them that bend, then those that are stable, with their maps and errors.
    """
    if passed is None:
        return as_matrix(layer)[:, units], np.zeros((len(layer.kernel) + 1, len(units)))
    bent, stable, maps, error = passed
    _memory.require(64 * (len(maps) + len(layer.kernel)) * len(units), "The ranges of the neurons")
    read = Layer(layer.kernel[stable].take(units, 1), layer.bias[units], layer.slopes[:0])
    maps, error = through(maps, error, read)
    copied = layer.kernel[bent].take(units, 1)
    return np.vstack([copied, maps]), np.vstack([np.zeros_like(copied), error])


def _gated(maps: Maps, error: Maps, gates: Float[np.ndarray, " _units"]) -> tuple[Maps, Maps]:
    if (gates == 1).all():
        return maps, error
    is_present = (maps != 0) | (error != 0)
    return maps * gates, 1.01 * abs(gates) * (error + 2.0**-53 * abs(maps)) + _UNDERFLOW * is_present


def _as_layers(maps: Sequence[Maps], d: int) -> list[Maps]:
    """The same neurons in layers that each read only the one before.

    A map reads all the earlier neurons, so the layers must carry something past their own. An early one
    carries all its inputs, which are few. A late one carries, for each of the few neurons still to come, the
    sum of that neuron's terms so far. The first layer for which the sums are no more is the `turn`.
    """
    counts = np.array([own.shape[1] for own in maps])
    inputs, sums = d + counts.cumsum() - counts, counts.sum() - counts.cumsum()
    turn = int(np.argmax(sums <= inputs))
    layers = [np.hstack([maps[k], np.eye(inputs[k] + 1, inputs[k])]) for k in range(turn)]
    # The turn starts every sum, with the last rows of that neuron's map: those of the turn's own inputs.
    layers.append(np.hstack([own[-inputs[turn] - 1 :] for own in maps[turn:]]))
    layers[turn][-1, counts[turn] :] = 0  # each neuron gets its bias in its own layer
    for k in range(turn + 1, len(maps)):
        # Each sum gains the terms of the neurons of layer k - 1, whose rows lie just ahead of its inputs'.
        terms = np.hstack([own[-inputs[k] - 1 : len(own) - inputs[k - 1] - 1] for own in maps[k:]])
        layers.append(np.vstack([terms, np.eye(sums[k - 1] + 1, sums[k - 1])]))
        layers[k][-1, : counts[k]] = maps[k][-1]
    return layers
