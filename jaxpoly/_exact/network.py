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

# For the points with these indices, integer vectors. A sign is that on the first where it is not zero.
Probes = Callable[[Int[np.ndarray, " n"]], Shaped[np.ndarray, "n probes d+1"]]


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
        self._widest = max(layer.units for layer in layers)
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
        for depth in np.unique(depths).tolist():
            for part in in_blocks(np.flatnonzero(depths == depth), self._widest):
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
        # Backpropagation: each step writes the maps in the inputs of one more layer.
        for below in reversed(range(depth)):
            gates = self._gates(active[:, self._starts[below] : self._starts[below + 1]].T, below)
            maps = self._in_integers(below).matrix @ (maps * gates)
        scale = prod(self._in_integers(below).scale for below in range(depth))
        return maps.T, Fraction(1, columns[-1] * scale)

    def signs_at(
        self, points: Shaped[np.ndarray, "points d+1"], zero: Bool[np.ndarray, "points neurons"] | None = None
    ) -> Int8[np.ndarray, "points neurons"]:
        """The signs at points in integer homogeneous coordinates, some of whose zeros may be known."""
        return self._signs(as_floats(points), points != 0, zero, lambda some: points[some, None])

    def signs_beside(
        self,
        points: Float[np.ndarray, "points d"],
        aim: Shaped[np.ndarray, " d+1"],
        steps: Int8[np.ndarray, "points d"],
    ) -> Int8[np.ndarray, "points neurons"]:
        """The signs of a region at each point: the one entered by ever smaller steps.

        The first is toward `aim`, in integer homogeneous coordinates. The others are along each axis.
        """

        def probes(some: np.ndarray) -> np.ndarray:
            axes = steps[some, :, None] * np.eye(len(aim), dtype=object)[:-1]
            return np.hstack([as_integers(homogeneous[some, None]), np.tile(aim, (len(some), 1, 1)), axes])

        homogeneous = np.hstack([points, np.ones((len(points), 1))])
        return self._signs(homogeneous, np.ones(homogeneous.shape, bool), None, probes)

    @np.errstate(all="ignore")  # an overflow only leaves a sign undecided
    def _signs(
        self,
        points: Float[np.ndarray, "points d+1"],
        live: Bool[np.ndarray, "points d+1"],
        zero: Bool[np.ndarray, "points neurons"] | None,
        probes: Probes,
    ) -> Int8[np.ndarray, "points neurons"]:
        """A forward pass with a running error bound, and one in integers for the points that it doubts."""
        signs = np.zeros((len(points), self._starts[-1]), np.int8)
        doubts = np.zeros(len(points), int)
        values, errors = points, _UNDERFLOW * live
        for depth, layer in enumerate(self._layers):
            matrix, columns = np.vstack([layer.kernel, layer.bias]), slice(*self._starts[depth : depth + 2])
            roundoff = (len(matrix) + 4) * 2.0**-52
            z = values @ matrix
            bound = (errors + roundoff * np.abs(values)) @ np.abs(matrix) * (1 + roundoff) + _UNDERFLOW
            reached = live.astype(np.float32) @ (matrix != 0).astype(np.float32) > 0

            wanted = reached[:, : layer.neurons] & (zero is None or ~zero[:, columns])
            certain = ((np.abs(z) > bound) & np.isfinite(z))[:, : layer.neurons]
            signs[:, columns] = np.where(wanted & certain, np.sign(z[:, : layer.neurons]), 0)
            doubts += (wanted & ~certain).sum(1)

            gates = np.ones(z.shape)
            gates[:, : layer.neurons] = np.where(signs[:, columns] < 0, layer.slopes, signs[:, columns])
            passes = reached & (gates != 0)
            values = np.hstack([np.where(passes, z * gates, 0), points[:, -1:]])
            live = np.hstack([passes, live[:, -1:]])
            errors = (
                np.hstack([np.where(passes, bound * np.abs(gates), 0), errors[:, -1:]]) + _UNDERFLOW * live
            )
        for some in filter(len, in_blocks(np.flatnonzero(doubts), self._widest)):
            signs[some] = self._integer_signs(probes(some))
        self.exact_signs += int(doubts.sum())
        return signs

    def _integer_signs(self, probes: Shaped[np.ndarray, "n probes d+1"]) -> Int8[np.ndarray, "n neurons"]:
        values, found = np.concatenate(probes).T, []
        for depth, layer in enumerate(self._layers):
            values = self._in_integers(depth).matrix.T @ values
            signs = signs_of(values[: layer.neurons]).reshape(layer.neurons, *probes.shape[:2])
            found.append(np.take_along_axis(signs, (signs != 0).argmax(2, keepdims=True), 2)[..., 0])
            values = values * self._gates(np.repeat(found[-1] > 0, probes.shape[1], 1), depth)
        return np.vstack(found).T

    def _gates(self, active: Bool[np.ndarray, "neurons n"], depth: int) -> Shaped[np.ndarray, "units n"]:
        """What each unit of a layer is multiplied by, given which of its neurons are positive."""
        slopes = self._in_integers(depth).slopes
        sides = np.vstack([active, np.ones((len(slopes) - len(active), active.shape[1]), bool)])
        return np.where(sides, slopes[-1:], slopes[:, None])

    def _in_integers(self, depth: int) -> _IntegerLayer:
        if depth not in self._integers:
            kernel, bias, slopes = layer = self._layers[depth]
            matrix = np.zeros((len(kernel) + 1, layer.units + 1))
            matrix[:-1, :-1], matrix[-1, :-1], matrix[-1, -1] = kernel, bias, 1
            integers, scale = integer_matrix(matrix)
            slopes = as_integers(np.append(slopes, np.ones(layer.units - layer.neurons + 1)))
            self._integers[depth] = _IntegerLayer(integers, slopes, scale * slopes[-1])
        return self._integers[depth]
