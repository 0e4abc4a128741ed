"""A network with each float read as the rational that it is."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped

from jaxpoly._exact.integers import as_floats, as_integers, signs_of, split
from jaxpoly._exact.residues import Residues
from jaxpoly._layers.layer import Layer

_UNDERFLOW = 2.0**-1000
_BLOCK = 2**21  # floats in one block of work

# Gives the sign of each affine map at the point with that index.
Decide = Callable[[Int[np.ndarray, " n"], Shaped[np.ndarray, "n d+1"]], Int8[np.ndarray, " n"]]


class _IntegerLayer(NamedTuple):
    """Copies of an input have no column. In a model with skips, they would be nearly all of the matrix."""

    matrix: Float[np.ndarray, "primes inputs+1 others"]
    sources: Int[np.ndarray, " units"]  # the input that each unit copies, or -1
    one: Float[np.ndarray, "primes 1 1"]  # the weight with which it does
    gates: Float[np.ndarray, "primes 2 units"]  # each unit's factor where it is negative, and positive
    exponent: int  # its pre-activations are the true ones times 2 to this power

    def times(self, units: Float[np.ndarray, "primes units n"]) -> Float[np.ndarray, "primes rows n"]:
        if not (is_copy := self.sources >= 0).any():
            return self.matrix @ units
        product = self.matrix @ units[:, ~is_copy]
        product[:, self.sources[is_copy]] += self.one * units[:, is_copy]
        return product

    def columns(self, units: Int[np.ndarray, " n"]) -> Float[np.ndarray, "primes rows n"]:
        is_copy = self.sources[units] >= 0
        columns = self.matrix[:, :, np.cumsum(self.sources < 0)[units] - 1] * ~is_copy
        columns[:, self.sources[units[is_copy]], is_copy] = self.one[:, 0]
        return columns


class ExactNetwork:
    """Neurons are numbered through all the layers. The output must have a slope, to count as one."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._starts = np.cumsum([0, *(layer.neurons for layer in layers)])
        self.exact_signs = 0  # how many signs needed integers so far

    def sharing(self) -> "ExactNetwork":
        """Another with the same integer weights, which are slow to make, and with a count of its own."""
        other = ExactNetwork(self._layers)
        other._integers = self._integers
        return other

    def rows(
        self,
        active: Bool[np.ndarray, "cells neurons"],
        cells: Int[np.ndarray, " n"],
        neurons: Int[np.ndarray, " n"],
    ) -> Shaped[np.ndarray, "n d+1"]:
        """The affine map of each neuron on its cell, up to a positive factor, with the constant last."""
        residues, layers = self._integers
        rows = np.empty((len(neurons), layers[0].matrix.shape[1]), object)
        depths = np.searchsorted(self._starts, neurons, side="right") - 1
        block = max(_BLOCK // max(layer.matrix[:, :, 0].size for layer in layers), 1)
        for depth in np.unique(depths):
            chosen = np.flatnonzero(depths == depth)
            for part in np.split(chosen, range(block, len(chosen), block)):
                rows[part] = residues.integers(self._pull_back(active[cells[part]], depth, neurons[part])).T
        return rows

    def unit_maps(
        self, active: Bool[np.ndarray, "cells neurons"], depth: int, unit: int | Int[np.ndarray, " cells"]
    ) -> tuple[Shaped[np.ndarray, "cells d+1"], Fraction]:
        """The affine map of one unit of a layer on each cell, and the factor that makes it the true one."""
        residues, layers = self._integers
        neurons = np.full(len(active), self._starts[depth] + unit)
        maps = residues.integers(self._pull_back(active, depth, neurons)).T
        return maps, Fraction(2) ** -layers[depth].exponent

    def signs_at(
        self, points: Shaped[np.ndarray, "points d+1"], zero: Bool[np.ndarray, "points neurons"]
    ) -> Int8[np.ndarray, "points neurons"]:
        """The signs at points in integer homogeneous coordinates, some of whose zeros are known."""
        return self._signs(
            as_floats(points), points != 0, zero, lambda i, rows: signs_of((rows * points[i]).sum(1))
        )

    def signs_beside(
        self,
        points: Float[np.ndarray, "points d"],
        aim: Shaped[np.ndarray, " d+1"],
        steps: Int8[np.ndarray, "points d"],
    ) -> Int8[np.ndarray, "points neurons"]:
        """The signs of a region at each point: the one entered by ever smaller steps.

        The first is toward `aim`, in integer homogeneous coordinates. The others are along each axis.
        """

        def decide(i: np.ndarray, rows: np.ndarray) -> np.ndarray:
            value = (rows * as_integers(homogeneous[i])).sum(1, keepdims=True)
            terms = np.hstack(
                [signs_of(value), signs_of(rows @ aim[:, None]), signs_of(rows[:, :-1]) * steps[i]]
            )
            return terms[np.arange(len(i)), (terms != 0).argmax(1)]

        homogeneous = np.hstack([points, np.ones((len(points), 1))])
        unknown = np.zeros((len(points), self._starts[-1]), bool)
        return self._signs(homogeneous, np.ones(homogeneous.shape, bool), unknown, decide)

    @np.errstate(all="ignore")  # an overflow only leaves a sign undecided
    def _signs(
        self,
        points: Float[np.ndarray, "points d+1"],
        live: Bool[np.ndarray, "points d+1"],
        zero: Bool[np.ndarray, "points neurons"],
        decide: Decide,
    ) -> Int8[np.ndarray, "points neurons"]:
        """A forward pass with a running error bound, which leaves to `decide` what it cannot certify."""
        signs = np.zeros(zero.shape, np.int8)
        values, errors = points, _UNDERFLOW * live
        for layer, start in zip(self._layers, self._starts, strict=False):
            matrix, columns = np.vstack([layer.kernel, layer.bias]), slice(start, start + layer.neurons)
            roundoff = (len(matrix) + 4) * 2.0**-52
            z = values @ matrix
            bound = (errors + roundoff * np.abs(values)) @ np.abs(matrix) * (1 + roundoff) + _UNDERFLOW
            reached = live.astype(np.float32) @ (matrix != 0).astype(np.float32) > 0

            unknown = reached[:, : layer.neurons] & ~zero[:, columns]
            signs[:, columns] = np.where(unknown, np.where(z[:, : layer.neurons] > 0, 1, -1), 0)
            certain = (np.abs(z) > bound) & np.isfinite(z)
            i, j = np.nonzero(unknown & ~certain[:, : layer.neurons])
            if len(i):
                signs[i, start + j] = decide(i, self.rows(signs > 0, i, start + j))
                self.exact_signs += len(i)

            gates = np.ones(z.shape)
            gates[:, : layer.neurons] = np.where(signs[:, columns] < 0, layer.slopes, signs[:, columns])
            passes = reached & (gates != 0)
            values = np.hstack([np.where(passes, z * gates, 0), points[:, -1:]])
            live = np.hstack([passes, live[:, -1:]])
            errors = (
                np.hstack([np.where(passes, bound * np.abs(gates), 0), errors[:, -1:]]) + _UNDERFLOW * live
            )
        return signs

    def _pull_back(
        self, active: Bool[np.ndarray, "n neurons"], depth: int, neurons: Int[np.ndarray, " n"]
    ) -> Float[np.ndarray, "primes d+1 n"]:
        residues, layers = self._integers
        adjoint = layers[depth].columns(neurons - self._starts[depth])
        for below in reversed(range(depth)):
            gates = layers[below].gates
            sides = np.ones((gates.shape[2], len(neurons)), bool)
            sides[: self._layers[below].neurons] = active[:, self._starts[below] : self._starts[below + 1]].T
            gated = residues.reduce(
                adjoint[:, :-1] * np.where(sides, gates[:, 1, :, None], gates[:, 0, :, None])
            )
            constant, adjoint = adjoint[:, -1], layers[below].times(gated)
            adjoint[:, -1] += constant
            adjoint = residues.reduce(adjoint)
        return adjoint

    @cached_property
    def _integers(self) -> tuple[Residues, list[_IntegerLayer]]:
        """The same network in integers: each layer's values are multiplied by a power of two."""
        parts, scale, bits = [], 0, 1
        for layer in self._layers:
            sources = _sources(layer)
            has_one = bool((sources >= 0).any())
            odd, exponents = split(np.vstack([layer.kernel, layer.bias])[:, sources < 0])
            exponents[-1] += scale
            matrix, lowest, matrix_bits = _aligned(odd, exponents, has_one=has_one)
            slopes = np.concatenate([layer.slopes, np.ones(layer.units - layer.neurons)])
            gates, lowest_gate, gate_bits = _aligned(*split(np.stack([slopes, np.ones(layer.units)])))
            scale -= lowest + lowest_gate
            bits = (
                max(bits + matrix_bits[:-1].max(initial=(1 - lowest) * has_one), matrix_bits[-1].max())
                + len(odd).bit_length()
                + gate_bits.max()
            )
            one = np.ones((1, 1), int), np.full((1, 1), -lowest * has_one)
            parts.append((matrix, sources, one, gates, scale + lowest_gate))
        residues = Residues(int(bits), max(layer.units for layer in self._layers) + 1)
        return residues, [
            _IntegerLayer(residues.of(*matrix), sources, residues.of(*one), residues.of(*gates), power)
            for matrix, sources, one, gates, power in parts
        ]


def _sources(layer: Layer) -> Int[np.ndarray, " units"]:
    """The input that each carried unit copies, or -1. No input has two copies, and unit 0 is never one."""
    is_copy = (np.count_nonzero(layer.kernel, 0) == 1) & (layer.kernel.sum(0) == 1) & (layer.bias == 0)
    is_copy[: max(layer.neurons, 1)] = False
    inputs, firsts = np.unique(layer.kernel[:, is_copy].argmax(0), return_index=True)
    sources = np.full(layer.units, -1)
    sources[np.flatnonzero(is_copy)[firsts]] = inputs
    return sources


def _aligned(
    odd: Int[np.ndarray, "*shape"], exponents: Int[np.ndarray, "*shape"], *, has_one: bool = False
) -> tuple[tuple[Int[np.ndarray, "*shape"], Int[np.ndarray, "*shape"]], int, Int[np.ndarray, "*shape"]]:
    """The integers (odd, shift) left once the lowest exponent is out, that exponent, and their sizes."""
    lowest = int(exponents[odd != 0].min()) if odd.any() else 0
    lowest = min(lowest, 0) if has_one else lowest
    shifts = np.where(odd != 0, exponents - lowest, 0)
    return (odd, shifts), lowest, shifts + np.frexp(odd.astype(float))[1]
