"""Flat arrays that are affine in the units of one layer, and the layers as they grow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly._errors import TooLargeError

MAX_WEIGHTS = 2**27  # 1 GiB of dense float64 kernels.
MAX_ENTRIES = 2**25  # Of one sparse matrix on the way there.


class Units(NamedTuple):
    """Units of one layer, affine in the layer before. A slope of NaN marks a carried unit."""

    matrix: sparse.csr_array
    offset: Float[np.ndarray, " units"]
    slopes: Float[np.ndarray, " units"]


class Draft:
    """A network under construction. Depth 0 is the input, and units are only ever appended."""

    def __init__(self, inputs: int) -> None:
        self.widths = [inputs]
        self.blocks: list[list[Units]] = [[]]
        self._copies: list[dict[int, int]] = [{}]

    def append(self, depth: int, units: Units) -> Int[np.ndarray, " units"]:
        if depth == len(self.widths):
            self.widths.append(0)
            self.blocks.append([])
            self._copies.append({})
        self.blocks[depth].append(units)
        self.widths[depth] += len(units.offset)
        require_room(sum(a * b for a, b in pairwise(self.widths)), MAX_WEIGHTS, "weights as dense layers")
        return np.arange(self.widths[depth] - len(units.offset), self.widths[depth])

    def carry(self, depth: int, matrix: sparse.csr_array) -> sparse.csr_array:
        """The same values one layer on, by carrying them or the units that they read, whichever are fewer."""
        copies = self._copies[depth]
        sources, position = np.unique(matrix.indices, return_inverse=True)
        new = [source for source in sources.tolist() if source not in copies]
        rows = np.flatnonzero(np.diff(matrix.indptr))
        if len(rows) < len(new):
            units = self._append_carried(depth + 1, matrix[rows])
            return placement(rows, units, (matrix.shape[0], self.widths[depth + 1]))
        units = self._append_carried(depth + 1, selection(np.array(new, int), self.widths[depth]))
        copies.update(zip(new, units.tolist(), strict=True))
        columns = np.array([copies[source] for source in sources.tolist()], int)[position]
        shape = (matrix.shape[0], self.widths[depth + 1])
        return sparse.csr_array((matrix.data.copy(), columns, matrix.indptr), shape=shape)

    def _append_carried(self, depth: int, matrix: sparse.csr_array) -> Int[np.ndarray, " units"]:
        count = matrix.shape[0]
        return self.append(depth, Units(matrix, np.zeros(count), np.full(count, np.nan)))


@dataclass(eq=False)
class Affine:
    """`matrix @ units + offset`, where the units are those of the draft at this depth.

    Depth follows the operations and not the weights, so a pruned neuron stays in its layer.
    `parent` is set when this is `scale * other + shift`, so that `x` is recognised in `0.1 * x`.
    `kinks` remembers the neurons made from it, by their knots, so that none is made twice.
    """

    draft: Draft
    depth: int
    stored: sparse.csr_array
    offset: Float[np.ndarray, " n"]
    parent: "tuple[Affine, np.ndarray, np.ndarray] | None" = None
    kinks: dict[bytes, Any] = field(default_factory=dict, init=False)
    _carried: "Affine | None" = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def matrix(self) -> sparse.csr_array:
        return widened(self.stored, self.draft.widths[self.depth])

    def at_depth(self, depth: int) -> "Affine":
        value = self
        while value.depth < depth:
            if value._carried is None:
                matrix = value.draft.carry(value.depth, value.matrix)
                value._carried = Affine(value.draft, value.depth + 1, matrix, value.offset)
            value = value._carried
        return value

    def rescaled(self, scale: Float[np.ndarray, " n"], shift: Float[np.ndarray, " n"]) -> "Affine":
        matrix = self.stored if (scale == 1).all() else sparse.diags_array(scale, format="csr") @ self.stored
        return Affine(self.draft, self.depth, matrix, scale * self.offset + shift, (self, scale, shift))

    def mapped(self, operator: sparse.csr_array) -> "Affine":
        terms = int(np.diff(self.stored.indptr)[operator.indices].sum())
        require_room(min(terms, operator.shape[0] * self.stored.shape[1]))
        return Affine(self.draft, self.depth, operator @ self.stored, operator @ self.offset)

    def take(self, index: Int[np.ndarray, " m"]) -> "Affine":
        return self.mapped(selection(index, len(self)))

    def __add__(self, other: "Affine") -> "Affine":
        a, b = at_one_depth([self, other])
        return Affine(a.draft, a.depth, a.matrix + b.matrix, a.offset + b.offset)

    def __neg__(self) -> "Affine":
        return self.rescaled(np.full(len(self), -1.0), np.zeros(len(self)))


def constant(draft: Draft, values: Float[np.ndarray, " n"]) -> Affine:
    return Affine(draft, 0, sparse.csr_array((len(values), draft.widths[0])), values)


def neurons(z: Affine, slopes: Float[np.ndarray, " n"]) -> Affine:
    """Add a neuron for each element, to the first layer that can hold it, and return their values."""
    units = z.draft.append(z.depth + 1, Units(z.stored, z.offset, slopes))
    return Affine(z.draft, z.depth + 1, selection(units, z.draft.widths[z.depth + 1]), np.zeros(len(z)))


def at_one_depth(values: Sequence[Affine]) -> list[Affine]:
    depth = max(value.depth for value in values)
    return [value.at_depth(depth) for value in values]


def concatenate(values: Sequence[Affine]) -> Affine:
    values = at_one_depth(values)
    matrix = sparse.vstack([value.matrix for value in values], format="csr")
    return Affine(
        values[0].draft, values[0].depth, matrix, np.concatenate([value.offset for value in values])
    )


def selection(columns: Int[np.ndarray, " m"], width: int) -> sparse.csr_array:
    return placement(np.arange(len(columns)), columns, (len(columns), width))


def placement(
    rows: Int[np.ndarray, " m"], columns: Int[np.ndarray, " m"], shape: tuple[int, int]
) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def widened(matrix: sparse.csr_array, width: int) -> sparse.csr_array:
    if matrix.shape[1] == width:
        return matrix
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], width))


def require_room(count: int, limit: int = MAX_ENTRIES, what: str = "coefficients in one operation") -> None:
    if count > limit:
        raise TooLargeError(
            f"The function needs {count:,} or more {what}, and the limit is {limit:,}. Use a model with "
            "fewer channels or a smaller input, or restrict it with slice_through if you have not."
        )
