"""A closed set of outputs, written exactly as one more layer of neurons, with one for each of its planes."""

import reprlib
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._bits import unpack
from jaxpoly._domain import Box, Polyhedron
from jaxpoly._domain.domain import box_walls
from jaxpoly._domain.polyhedron import walls_of
from jaxpoly._errors import InputError
from jaxpoly._network import Layer
from jaxpoly._problem.columns import Columns
from jaxpoly._topology import Selector


class Target(NamedTuple):
    """A union of convex parts. In each, `row @ (y, 1) <= 0` for all its rows, some of which may repeat."""

    rows: Float[np.ndarray, "parts rows outputs+1"]

    @classmethod
    def read(cls, given: Any, outputs: int) -> "Target":
        parts = [
            _rows_of(own, outputs) for own in (given if given and type(given) in (list, tuple) else [given])
        ]
        shape = max(map(len, parts)), outputs + 1
        return cls(np.stack([np.resize(rows, shape) for rows in parts]))

    def excess(self, outputs: Float[np.ndarray, "n outputs"]) -> Float[np.ndarray, " n"]:
        """About how far outside it each lies. That is negative inside."""
        return (self.rows[..., :-1] @ outputs.T + self.rows[..., -1:]).max(1).min(0)

    def after(self, layers: Sequence[Layer]) -> list[Layer]:
        """The same function, with a last hidden layer whose neurons are the planes. Nothing reads them."""
        planes, outputs = self._planes()[0], layers[-1].units
        matrix = np.hstack([planes.T, np.eye(outputs + 1, outputs)])
        carried = Layer(np.eye(matrix.shape[1], outputs, -len(planes)), np.zeros(outputs), np.zeros(0))
        return [*layers, Layer(matrix[:-1], matrix[-1], np.zeros(len(planes))), carried]

    def holds(self, signs: Int[np.ndarray, "n neurons"]) -> Bool[np.ndarray, " n"]:
        """Takes signs that end with those of the planes."""
        planes, places, sides = self._planes()
        signs = signs[:, -len(planes) :]
        parts = ((signs[:, own] * side <= 0).all(1) for own, side in zip(places, sides, strict=True))
        return reduce(np.logical_or, parts)

    def selector(self, columns: Columns) -> Selector:
        """For a problem that was posed with `silenced(after(layers))`."""
        planes, places, sides = self._planes()
        bits = columns.bits[-1 - len(planes) : -1]
        barred = (
            set(zip(bits[own].tolist(), (side > 0).tolist(), strict=True))
            for own, side in zip(places, sides, strict=True)
        )
        return Selector(
            lambda positive, zero: self.holds(
                (2 * unpack(positive, bits).view(np.int8) - 1) * ~unpack(zero, bits)
            ),
            tuple(sorted((bit, int(side)) for bit, side in set.intersection(*barred))),
            is_simple=len(places) == 1,
        )

    def is_flat(self) -> Bool[np.ndarray, " parts"]:
        """Which parts lie on both sides of a plane."""
        _, places, sides = self._planes()
        return np.array(
            [np.isin(own[side > 0], own[side < 0]).any() for own, side in zip(places, sides, strict=True)]
        )

    def _planes(self) -> tuple[Float[np.ndarray, "planes outputs+1"], np.ndarray, np.ndarray]:
        """In sorted order, with the first weight of each positive. Each row is one of them, times a sign."""
        first = (self.rows != 0).argmax(2, keepdims=True)
        sides = np.sign(np.take_along_axis(self.rows, first, 2)).astype(np.int8)
        planes, places = np.unique(np.concatenate(self.rows * sides + 0.0), axis=0, return_inverse=True)
        return planes[::-1], len(planes) - 1 - places.reshape(sides.shape[:2]), sides[..., 0]


def silenced(layers: Sequence[Layer]) -> list[Layer]:
    """With a constant in place of the outputs, so that only the hidden neurons cut."""
    return [*layers[:-1], Layer(np.zeros((len(layers[-1].kernel), 1)), np.ones(1), np.zeros(0))]


def _rows_of(part: Any, outputs: int) -> Float[np.ndarray, "rows outputs+1"]:
    if not isinstance(part, Box | Polyhedron):
        raise InputError(
            "target must be a jaxpoly.Box(lower, upper) or a jaxpoly.Polyhedron(normals, offsets) of "
            f"outputs, or a list of one or more of them, but got {reprlib.repr(part)}."
        )
    shape = np.broadcast(part.lower, part.upper).shape if isinstance(part, Box) else part.normals.shape[1:]
    if shape not in ((), (outputs,)):
        raise InputError(
            f"The target lies in R^{shape[0]}, but the network has {outputs} outputs. "
            "Give it one coordinate for each output."
        )
    rows = -(box_walls(part.bounds(outputs)) if isinstance(part, Box) else walls_of(part))
    is_met = rows[:, :-1].any(1)
    return rows[is_met] if is_met.any() else -np.eye(outputs + 1)[-1:]
