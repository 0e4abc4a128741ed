"""Spares the kernel the neurons that keep one sign over a box.

Such a neuron is an affine function of the input and of the neurons that do bend. Folding it into later
layers rounds, so the kernel gets a bound on that error too, and its doubts go to the whole network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Int8, UInt32

from jaxpoly._bits import WORD, Words, unpack_in_order
from jaxpoly._exact import ranges
from jaxpoly._extraction.estimates import Boxes
from jaxpoly._kernel import Vertices
from jaxpoly._network import Layer
from jaxpoly._problem import ExactSigns, Problem

BENDS = 2  # in place of a sign
_NARROW = 64  # units in a layer
_LEAST_SIZE = 2.0**-500  # the product of two such cannot underflow
_BLOCK = 2**11  # vertices at once

# Affine maps as columns, with the constant last, and then a bound on the error of each entry.
Maps = Float[np.ndarray, "2 _rows _units"]


def may_fold(problem: Problem) -> bool:
    """Whether it is worth looking for neurons that keep one sign."""
    return problem.domain.is_bounded and max(problem.columns.units[:-1], default=0) > _NARROW


class Folder:
    """For one network. Any number of threads may use it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._ends = np.cumsum([layer.neurons for layer in layers])

    @np.errstate(all="ignore")
    def stable_signs(self, boxes: Boxes) -> Int8[np.ndarray, "boxes neurons"]:
        """The last layer counts as bending. A neuron with no live input and no bias has the sign 0."""
        signs = []
        is_live: np.ndarray = np.ones((boxes.shape[2], len(boxes)), bool)
        every = ranges.ranges(self._steps, ranges.around(boxes, self._steps))
        for layer, kernel, own in zip(self._layers, self._kernels, every, strict=False):
            if layer.bias.all():
                is_live = np.ones(own.radius.shape, bool)
            else:
                is_live = (kernel.sizes.T @ is_live > 0) | (layer.bias != 0)[:, None]
            sides = np.where(own.may_vanish, BENDS, np.sign(own.values.centre))
            signs.append(np.where(is_live, sides, 0)[: layer.neurons].astype(np.int8))
            is_live[: layer.neurons] &= (signs[-1] >= 0) | (layer.slopes != 0)[:, None]
        last = np.full((self._layers[-1].neurons, len(boxes)), BENDS, np.int8)
        return np.concatenate([*signs, last]).T.copy()

    def widths(self, signs: Int8[np.ndarray, "boxes neurons"]) -> Int[np.ndarray, " boxes"]:
        """Of the widest layer of each folded network."""
        counts = np.stack([part.sum(-1) for part in np.split(signs == BENDS, self._ends[:-1], -1)], -1)
        return (counts + np.minimum(*_carried(counts, len(self._layers[0].kernel)))).max(-1)

    @np.errstate(all="ignore")
    def fold(self, problem: Problem, signs: Int8[np.ndarray, " neurons"], width: int) -> "Folded | None":
        """With hidden layers padded to this width. None if the folded weights overflow."""
        of_layers = np.split(signs, self._ends[:-1])
        bent = [np.flatnonzero(own == BENDS) for own in of_layers if len(own)]
        stacked = _as_layers(self._bent_maps(of_layers), problem.columns.dimension)
        # The kernel takes a first weight of 0 for a true zero.
        stacked[0] = stacked[0] + (stacked[0][0] == 0) * stacked[0][1]
        if not all(np.isfinite(maps).all() for maps in stacked):
            return None
        layers = [
            Layer(maps[0, :-1], maps[0, -1], layer.slopes[own])
            for maps, layer, own in zip(
                stacked, (layer for layer in self._layers if layer.neurons), bent, strict=True
            )
        ]
        neurons = tuple(map(len, bent))
        units = (*[width] * (len(layers) - 1), layers[-1].units)
        columns = replace(problem.columns, units=units, neurons=neurons, outputs=1, hidden=sum(neurons[:-1]))
        errors = [maps[1] for maps in stacked]
        return Folded(problem, replace(problem, layers=layers, columns=columns, errors=errors), signs)

    def _bent_maps(self, signs: list[Int8[np.ndarray, " _neurons"]]) -> list[Maps]:
        """Each layer's bending neurons, in terms of the earlier layers' ones, the latest first, and of x."""
        first = self._layers[0]
        values = np.zeros((2, len(first.kernel) + 1, first.units))
        values[0] = np.vstack([first.kernel, first.bias])
        results = []
        for depth, own in enumerate(signs):
            if len(own):  # a linear step is folded away whole
                results.append(values.take(np.flatnonzero(own == BENDS), 2))
            if depth + 1 < len(signs):
                values = self._next_values(values, own, depth)
        return results

    def _next_values(self, values: Maps, signs: Int8[np.ndarray, " neurons"], depth: int) -> Maps:
        """An entry has an error of 0 only if it is a weight itself, or 0 by structure."""
        layer, following = self._layers[depth : depth + 2]
        gates = np.ones(layer.units)
        gates[: layer.neurons] = np.where(signs == -1, layer.slopes, signs == 1)
        passing = np.flatnonzero(gates)
        passed = values.take(passing, 2)
        is_present = passed.any(0)
        if (gates[passing] != 1).any():
            passed[1] = 1.01 * (passed[1] + 2.0**-53 * np.abs(passed[0])) * np.abs(gates[passing])
            passed[0] *= gates[passing]
        passed[1] += _LEAST_SIZE * is_present

        bent = np.flatnonzero(signs == BENDS)
        result = np.zeros((2, len(bent) + passed.shape[1], following.units))
        result[0, : len(bent)] = following.kernel[bent]
        result[:, len(bent) :] = self._kernels[depth + 1].times(passed, passing)
        result[0, -1] += following.bias
        result[1, -1] += 2.0**-53 * np.abs(result[0, -1]) + _LEAST_SIZE**2 * (following.bias != 0)
        return result

    @cached_property
    def _steps(self) -> list[ranges.Step]:
        return ranges.steps_of(self._layers[:-1])

    @cached_property
    def _kernels(self) -> list["_Kernel"]:
        return [_Kernel(layer.kernel) for layer in self._layers]


class _Kernel:
    """Multiplies maps by a layer's weights, and rounds little more than the result.

    The bound for a plain product is a hundred times larger, and every later layer would multiply it. Products
    of numbers on coarse grids add up exactly, so only the small rest of each factor rounds.
    """

    def __init__(self, kernel: Float[np.ndarray, "inputs units"]) -> None:
        self._bits = (53 - len(kernel).bit_length()) // 2
        self._leading = _leading(kernel.T, self._bits).T.copy()
        self._rest = kernel - self._leading
        self._largest_rest = np.abs(self._rest).max(0, initial=0)
        self.sizes = np.abs(kernel) + _LEAST_SIZE * (kernel != 0)

    def times(self, maps: Maps, inputs: Int[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
        """For maps of these inputs alone. The product, and its error."""
        matrix, error = maps
        roundoff = (len(inputs) + 4) * 2.0**-52
        leading = _leading(matrix, self._bits)
        exact, product = np.split(np.vstack([leading, matrix - leading]) @ self._leading.take(inputs, 0), 2)
        product += matrix @ self._rest.take(inputs, 0)
        product += exact
        error = (1.01 * error + roundoff * np.abs(matrix - leading)) @ self.sizes.take(inputs, 0)
        error += np.outer(roundoff * np.abs(matrix).sum(1), self._largest_rest) * (error > 0)
        error += 1.01 * 2.0**-53 * np.abs(product)
        return product, error


def _leading(rows: Float[np.ndarray, "rows n"], bits: int) -> Float[np.ndarray, "rows n"]:
    """Cut down to a grid with so many bits below each row's largest entry. The rest is a float."""
    exponents = np.frexp(np.abs(rows).max(1, keepdims=True, initial=0))[1]
    step = np.ldexp(1.0, np.maximum(exponents - bits, -500))
    return np.trunc(rows / step) * step


def _carried(counts: Int[np.ndarray, "*boxes layers"], d: int) -> tuple[np.ndarray, np.ndarray]:
    """A folded layer must carry either all its inputs, or a partial sum for each later neuron. How many?"""
    through = counts.cumsum(-1)
    return d + through - counts, through[..., -1:] - through


def _as_layers(maps: list[Maps], d: int) -> list[Maps]:
    """The same neurons in layers that each read only the one before. Carrying a value rounds nothing."""
    counts = np.array([own.shape[2] for own in maps])
    inputs, sums = _carried(counts, d)
    turn = int(np.argmax(sums <= inputs))  # the first layer that carries sums

    def identity(rows: int, columns: int) -> Maps:
        return np.stack([np.eye(rows, columns), np.zeros((rows, columns))])

    layers = [np.concatenate([maps[k], identity(inputs[k] + 1, inputs[k])], 2) for k in range(turn)]
    layers.append(np.concatenate([own[:, -inputs[turn] - 1 :] for own in maps[turn:]], 2))
    layers[turn][:, -1, counts[turn] :] = 0  # each neuron gets its bias in its own layer
    for k in range(turn + 1, len(maps)):
        # The rows of the layer before come just ahead of those that it read.
        read = [own[:, -inputs[k] - 1 : -inputs[k - 1] - 1] for own in maps[k:]]
        layers.append(np.concatenate([np.concatenate(read, 2), identity(sums[k - 1] + 1, sums[k - 1])], 1))
        layers[k][:, -1, : counts[k]] = maps[k][:, -1]
    return layers


@dataclass(frozen=True)
class Folded:
    whole: Problem
    problem: Problem
    signs: Int8[np.ndarray, " neurons"]  # of each neuron of the whole network, or BENDS

    def expand(self, vertices: Vertices) -> Vertices:
        """The same vertices in the whole network. A neuron that is zero throughout is perturbed to +."""
        columns = self.whole.columns
        is_zero = self.signs == 0
        fixed = (columns.mask(columns.bits[flags]) for flags in (is_zero | (self.signs == 1), is_zero))
        return self._moved(vertices, self.problem.columns.bits, self._bent_bits, *fixed)

    def contract(self, vertices: Vertices) -> Vertices:
        blank = np.zeros(self.problem.columns.layout.words, np.uint32)
        return self._moved(vertices, self._bent_bits, self.problem.columns.bits, blank, blank)

    def exact(self) -> "_InWhole":
        return _InWhole(self, ExactSigns(self.whole))

    @property
    def _bent_bits(self) -> Int[np.ndarray, " bent"]:
        return self.whole.columns.bits[self.signs == BENDS]

    def _moved(
        self,
        vertices: Vertices,
        old: Int[np.ndarray, " n"],
        new: Int[np.ndarray, " n"],
        *fixed: UInt32[np.ndarray, " words"],
    ) -> Vertices:
        """Rows with each old bit at its new place, the walls as they were, and the fixed bits set."""
        wall_words = self.whole.columns.layout.wall_words
        places = np.arange(WORD * vertices.zero.shape[1], dtype=np.int32)
        places[old] = new
        # A matrix product adds up the bits of each 16-bit field, which float32 does exactly.
        fields, field_of_bit = np.unique(new // 16, return_inverse=True)
        powers = np.zeros((len(old), len(fields)), np.float32)
        powers[np.arange(len(old)), field_of_bit] = 1 << new % 16

        def move(
            rows: Words, base: UInt32[np.ndarray, " new_words"]
        ) -> UInt32[np.ndarray, "cells new_words"]:
            moved = np.empty((len(rows), len(base)), np.uint32)
            moved[:] = base
            moved[:, :wall_words] = rows[:, :wall_words]
            for start in range(0, len(rows), _BLOCK):
                block = slice(start, start + _BLOCK)
                flags = unpack_in_order(rows[block], len(places)).T[old].astype(np.float32)
                moved[block].view(np.uint16).T[fields] |= (powers.T @ flags).astype(np.uint16)
            return moved

        positive, zero = map(move, (vertices.positive, vertices.zero), fixed)
        return vertices._replace(positive=positive, zero=zero, basis=places[vertices.basis])


@dataclass(frozen=True)
class _InWhole:
    """Settles the folded network's doubts in the whole network."""

    folded: Folded
    signs: ExactSigns

    @property
    def exact_signs(self) -> int:
        return self.signs.exact_signs

    def rule(self, vertices: Vertices) -> Vertices:
        return self.folded.contract(self.signs.rule(self.folded.expand(vertices)))
