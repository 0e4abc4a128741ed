"""What lies on each side of a mesh's face, in exact arithmetic."""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxpoly._bits import Words, pack, unpack
from jaxpoly._exact import signs_of
from jaxpoly._kernel import Vertices
from jaxpoly._problem.columns import Columns
from jaxpoly._problem.exact_signs import ExactSigns


class Sides(ExactSigns):
    """It needs no cell but the face itself, so it serves a boundary that was found alone."""

    def normals(self, corners: Vertices) -> Shaped[np.ndarray, "faces d"]:
        """Of the faces whose d corners come in turn, as integers."""
        d = self._problem.columns.dimension
        edges = self.steps(corners, d)
        return edges[:, 0, ::-1] * [1, -1] if d == 2 else np.cross(edges[:, 0], edges[:, 1])

    def steps(self, corners: Vertices, size: int) -> Shaped[np.ndarray, "groups others d"]:
        """From the first of each `size` corners toward each of the others, as integers."""
        d = self._problem.columns.dimension
        points = self.homogeneous(corners).reshape(-1, size, d + 1)
        first = points[:, :1]
        rest = points[:, 1:]
        return rest[..., :d] * first[..., d:] - first[..., :d] * rest[..., d:]

    def beside(
        self, positive: Words, zero: Words, steps: Shaped[np.ndarray, "faces d"]
    ) -> tuple[Words, Words, Bool[np.ndarray, " faces"]]:
        """The signs of the regions that small steps off these cells enter, and which leave the domain."""
        columns = self._problem.columns
        active, open_signs = unpack(positive, columns.bits), unpack(zero, columns.bits)
        ends = np.cumsum([0, *columns.neurons])
        # A neuron's map depends on the signs of the layers before it, so they are settled in order.
        for first, last in pairwise(ends):
            cells, neurons = np.nonzero(open_signs[:, first:last])
            gradients = self._network.rows(active, cells, first + neurons)[:, :-1]
            signs = signs_of((gradients * steps[cells]).sum(1))
            active[cells, first + neurons], open_signs[cells, first + neurons] = signs > 0, signs == 0
        cells, walls = np.nonzero(unpack(zero, columns.wall_bits))
        inward = (self._walls[1 + walls, :-1] * steps[cells]).sum(1)
        leaves = np.zeros(len(steps), bool)
        leaves[cells[inward < 0]] = True
        positive, zero = (pack(flags, columns.bits, columns.layout.words) for flags in (active, open_signs))
        return positive, zero, leaves


def outcome(
    columns: Columns, column: int | None, positive: Words, zero: Words
) -> Float[np.ndarray, " cells"]:
    """The sign in a column, or else the outputs', or the mean index of the top logits.

    Normals point to where this is greater.
    """
    bits = columns.public_bits[columns.hidden :] if column is None else columns.public_bits[[column]]
    positive, zero = (unpack(words, bits) for words in columns.relabel(positive, zero))
    if len(bits) <= 1:
        return (2.0 * positive + zero - 1).sum(1)
    top = positive | zero
    return top @ np.arange(columns.outputs) / top.sum(1)
