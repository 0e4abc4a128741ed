"""A network with each float read as the rational that it is."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import prod
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped

from jaxpoly._blocks import in_blocks
from jaxpoly._exact.digits import Digits, integer_matrix
from jaxpoly._exact.integers import as_floats, as_integers, signs_of
from jaxpoly._layers.layer import Layer

_UNDERFLOW = 2.0**-1000

# Gives the sign of each affine map at the point with that index.
Decide = Callable[[Int[np.ndarray, " n"], Shaped[np.ndarray, "n d+1"]], Int8[np.ndarray, " n"]]


class _IntegerLayer(NamedTuple):
    """A layer in homogeneous coordinates, so with a last input and a last unit that hold the constant 1."""

    matrix: Digits | Shaped[np.ndarray, "inputs+1 units+1"]
    slopes: Shaped[np.ndarray, " units+1"]  # each unit's factor where it is negative; the last stands for 1
    scale: int  # the matrix times the slopes, over the true ones


class ExactNetwork:
    """Neurons are numbered through all the layers. The output must have a slope, to count as one."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._starts = np.cumsum([0, *(layer.neurons for layer in layers)])
        self._integers: dict[int, _IntegerLayer] = {}  # by depth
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
        rows = np.empty((len(neurons), len(self._layers[0].kernel) + 1), object)
        depths = np.searchsorted(self._starts, neurons, side="right") - 1
        widest = max(layer.units for layer in self._layers)
        for depth in np.unique(depths).tolist():
            for part in in_blocks(np.flatnonzero(depths == depth), widest):
                units = neurons[part] - self._starts[depth]
                rows[part] = self.unit_maps(active[cells[part]], depth, units)[0]
        return rows

    def unit_maps(
        self, active: Bool[np.ndarray, "cells neurons"], depth: int, unit: int | Int[np.ndarray, " cells"]
    ) -> tuple[Shaped[np.ndarray, "cells d+1"], Fraction]:
        """The affine map of one unit of a layer on each cell, and the factor that makes it the true one."""
        last = self._layers[depth]
        units, places = np.unique(np.broadcast_to(unit, len(active)), return_inverse=True)
        columns = as_integers(np.append(np.vstack([last.kernel[:, units], last.bias[units]]), 1))
        maps = columns[:-1].reshape(len(last.kernel) + 1, -1)[:, places]
        layers = [self._in_integers(below) for below in range(depth)]
        # Backpropagation: each step writes the maps in the inputs of one more layer.
        for below, (matrix, slopes, _) in reversed(list(enumerate(layers))):
            sides = np.ones(maps.shape, bool)
            sides[: self._layers[below].neurons] = active[:, self._starts[below] : self._starts[below + 1]].T
            maps = matrix @ (maps * np.where(sides, slopes[-1:], slopes[:, None]))
        return maps.T, Fraction(1, columns[-1] * prod(layer.scale for layer in layers))

    def signs_at(
        self, points: Shaped[np.ndarray, "points d+1"], zero: Bool[np.ndarray, "points neurons"] | None = None
    ) -> Int8[np.ndarray, "points neurons"]:
        """The signs at points in integer homogeneous coordinates, some of whose zeros may be known."""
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
        return self._signs(homogeneous, np.ones(homogeneous.shape, bool), None, decide)

    @np.errstate(all="ignore")  # an overflow only leaves a sign undecided
    def _signs(
        self,
        points: Float[np.ndarray, "points d+1"],
        live: Bool[np.ndarray, "points d+1"],
        zero: Bool[np.ndarray, "points neurons"] | None,
        decide: Decide,
    ) -> Int8[np.ndarray, "points neurons"]:
        """A forward pass with a running error bound, which leaves to `decide` what it cannot certify."""
        signs = np.zeros((len(points), self._starts[-1]), np.int8)
        values, errors = points, _UNDERFLOW * live
        for layer, start in zip(self._layers, self._starts, strict=False):
            matrix, columns = np.vstack([layer.kernel, layer.bias]), slice(start, start + layer.neurons)
            roundoff = (len(matrix) + 4) * 2.0**-52
            z = values @ matrix
            bound = (errors + roundoff * np.abs(values)) @ np.abs(matrix) * (1 + roundoff) + _UNDERFLOW
            reached = live.astype(np.float32) @ (matrix != 0).astype(np.float32) > 0

            unknown = reached[:, : layer.neurons] & (zero is None or ~zero[:, columns])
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

    def _in_integers(self, depth: int) -> _IntegerLayer:
        if depth not in self._integers:
            kernel, bias, slopes = layer = self._layers[depth]
            matrix = np.zeros((len(kernel) + 1, layer.units + 1))
            matrix[:-1, :-1], matrix[-1, :-1], matrix[-1, -1] = kernel, bias, 1
            integers, scale = integer_matrix(matrix)
            slopes = as_integers(np.append(slopes, np.ones(layer.units - layer.neurons + 1)))
            self._integers[depth] = _IntegerLayer(integers, slopes, scale * slopes[-1])
        return self._integers[depth]
