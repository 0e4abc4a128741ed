"""Flat arrays that are affine in the units of one layer, and the layers as they grow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxpoly._errors import TooLargeError
from jaxpoly._layers.labels import Labels
from jaxpoly._layers.steps import fineness, is_exact_product, is_exact_sum, spans
from jaxpoly._readers.builder.unknowns import Unknown

Fixed = np.ndarray | Unknown  # A flat array that does not depend on the input.

MAX_WEIGHTS = 2**27  # 1 GiB of dense float64 kernels.
MAX_ENTRIES = 2**25  # Of one sparse matrix on the way there.
_SMALL = 64  # Rows and columns, up to which dense arrays are quicker.
FAR = 2.0**20  # A constant beyond this is never added only to be taken off again.


class Units(NamedTuple):
    """Units of one layer, affine in the layer before. A slope of NaN marks a carried unit."""

    matrix: sparse.csr_array
    offset: Float[np.ndarray, " units"]
    slopes: Float[np.ndarray, " units"]


class Steps(NamedTuple):
    """All the units at one depth. Row i is unit i itself, and `rows[i]` gives it from units of lower rank."""

    matrix: sparse.csr_array
    rows: Int[np.ndarray, " units"]
    offset: Float[np.ndarray, " units"]
    ranks: Int[np.ndarray, " units"]  # 0 for a unit of the layer


class Draft:
    """A network under construction. Depth 0 is the input, and units are only ever appended.

    Each depth has the units of its layer, and *steps*: affine functions of earlier units at the same depth.
    """

    is_exact = True  # Whether its values may never round.
    folds = True  # Whether it may add and multiply numbers where that rounds nothing.

    def __init__(self, inputs: int, room: float = MAX_WEIGHTS) -> None:
        self._most_weights = room
        self.widths = [inputs]
        self.blocks: list[list[Units]] = [[]]
        self.without_steps = [inputs]
        self._steps: list[list[tuple[np.ndarray, sparse.csr_array, np.ndarray]]] = [[]]
        self._copies: list[dict[int, int]] = [{}]
        self.labels: dict[int, list[Labels]] = {}  # of the neurons at each depth
        self.module = ""  # whose operation is being read

    def numbers(self, values: Any) -> Float[np.ndarray, " n"]:
        """What stands in its matrices for an array that does not depend on the input."""
        return np.asarray(values)

    def adds_exactly(self, a: Float[np.ndarray, " n"], b: Float[np.ndarray, " n"]) -> bool:
        a, b = _finite(a), _finite(b)
        return bool((is_exact_sum(a, b) if self.folds else (a == 0) | (b == 0)).all())

    def multiplies_exactly(self, left: sparse.csr_array, right: sparse.csr_array, vector: np.ndarray) -> bool:
        """Whether `left @ right` and `left @ vector` are sure to round nothing."""
        is_shuffle = _only_picks(right) and np.bincount(right.indices).max(initial=0) <= 1
        if _only_picks(left) or (is_shuffle and not vector.any()):
            return True
        if not self.folds:
            return False
        if max(*left.shape, right.shape[1]) <= _SMALL:
            return is_exact_product(spans(left.toarray(), np.column_stack([right.toarray(), vector])))
        sizes, grids = abs(left), _fineness(left)
        if not is_exact_product((sizes @ abs(vector)) * (grids @ fineness(vector))):
            return False
        return is_shuffle or is_exact_product((sizes @ abs(right)).multiply(grids @ _fineness(right)).data)

    def append(self, depth: int, units: Units) -> Int[np.ndarray, " units"]:
        if depth == len(self.widths):
            self.widths.append(0)
            self.blocks.append([])
            self.without_steps.append(0)
            self._steps.append([])
            self._copies.append({})
        self.blocks[depth].append(units)
        self.without_steps[depth] += len(units.offset)
        weights = sum(a * b for a, b in pairwise(self.without_steps))
        require_room(weights, self._most_weights, "weights as dense layers")
        return self._new_columns(depth, len(units.offset))

    def neurons(self, z: "Affine", slopes: Float[np.ndarray, " n"], labels: Labels) -> "Affine":
        """Add a neuron for each element, to the first layer that can hold it, and return their values."""
        units = self.append(z.depth + 1, Units(z.stored, z.offset, slopes))
        self.labels.setdefault(z.depth + 1, []).append(labels)
        return Affine(self, z.depth + 1, selection(units, self.widths[z.depth + 1]), np.zeros(len(z)))

    def matches(self, leads: "Affine", labels: Labels) -> "Affine":
        """The ReLUs of one round of a maximum's tournament."""
        return self.neurons(leads, np.zeros(len(leads)), labels)

    def add_step(self, depth: int, matrix: sparse.csr_array, offset: np.ndarray) -> sparse.csr_array:
        """Makes units of these values, and gives the matrix that picks them."""
        columns = self._new_columns(depth, len(offset))
        self._steps[depth].append((columns, matrix, offset))
        return selection(columns, self.widths[depth])

    def steps(self, depth: int) -> Steps:
        width = self.widths[depth]
        matrices = [selection(np.arange(width), width)]
        rows, offsets, ranks = np.arange(width), np.zeros(width), np.zeros(width, int)
        for columns, matrix, offset in self._steps[depth]:
            matrices.append(widened(matrix, width))
            offsets[columns] = offset
            ranks[columns] = 1 + ranks[matrix.indices].max(initial=0)
        rows[ranks > 0] = width + np.arange(np.count_nonzero(ranks))
        return Steps(sparse.vstack(matrices, format="csr"), rows, offsets, ranks)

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

    def _new_columns(self, depth: int, count: int) -> Int[np.ndarray, " count"]:
        self.widths[depth] += count
        return np.arange(self.widths[depth] - count, self.widths[depth])

    def _append_carried(self, depth: int, matrix: sparse.csr_array) -> Int[np.ndarray, " units"]:
        count = matrix.shape[0]
        return self.append(depth, Units(matrix, np.zeros(count), np.full(count, np.nan)))


@dataclass(eq=False)
class Affine:
    """`matrix @ units + offset`, where the units are those of the draft at this depth.

    Depth follows the operations and not the weights, so a pruned neuron stays in its layer.
    In an exact draft no operation rounds. One that would reads its operand `as_step` instead.
    `parent` is set when this is `scale * other + shift`, so that `x` is recognised in `0.1 * x`.
    `kinks` remembers the neurons made from it, by their knots, so that none is made twice.
    """

    draft: Draft
    depth: int
    stored: sparse.csr_array
    offset: Float[np.ndarray, " n"]
    parent: "tuple[Affine, Any, Any] | None" = None
    kinks: dict[bytes, Any] = field(default_factory=dict, init=False)
    _carried: "Affine | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.module = self.draft.module

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def matrix(self) -> sparse.csr_array:
        return widened(self.stored, self.draft.widths[self.depth])

    @cached_property
    def as_step(self) -> "Affine":
        """The same values, as units of their own. An infinite offset is a mask, and stays in sight."""
        finite = _finite(self.offset)
        picked = self.draft.add_step(self.depth, self.stored, finite)
        return Affine(self.draft, self.depth, picked, self.offset - finite)

    def rounded(self) -> "Affine":
        """With the steps multiplied out. It serves to compare values, and never enters the network."""
        if not self.draft.is_exact:
            return self
        steps = self.draft.steps(self.depth)
        matrix, offset = self.matrix, self.offset
        while steps.ranks[matrix.indices].any():
            matrix, offset = matrix @ steps.matrix[steps.rows], offset + matrix @ steps.offset
        return Affine(self.draft, self.depth, matrix, offset)

    def at_depth(self, depth: int) -> "Affine":
        value = self
        while value.depth < depth:
            if value._carried is None:
                matrix = value.draft.carry(value.depth, value.matrix)
                value._carried = Affine(value.draft, value.depth + 1, matrix, value.offset)
            value = value._carried
        return value

    def rescaled(self, scale: Fixed, shift: Fixed) -> "Affine":
        factors, terms = self.draft.numbers(scale), self.draft.numbers(shift)
        count = len(self)
        value = self if (factors == 1).all() else self.mapped(selection(np.arange(count), count, factors))
        if self.draft.is_exact and not self.draft.adds_exactly(value.offset, terms):
            value = value.as_step
        return Affine(self.draft, self.depth, value.stored, value.offset + terms, (self, scale, shift))

    def mapped(self, operator: sparse.csr_array) -> "Affine":
        terms = int(np.diff(self.stored.indptr)[operator.indices].sum())
        require_room(min(terms, operator.shape[0] * self.stored.shape[1]))
        draft = self.draft
        rounds = draft.is_exact and not draft.multiplies_exactly(operator, self.stored, _finite(self.offset))
        value = self.as_step if rounds else self
        return Affine(self.draft, self.depth, operator @ value.stored, operator @ value.offset)

    def take(self, index: Int[np.ndarray, " m"]) -> "Affine":
        return self.mapped(selection(index, len(self)))

    def __add__(self, other: "Affine") -> "Affine":
        a, b = at_one_depth([self, other])
        if a.draft.is_exact and not _add_exactly(a, b) and not _add_exactly(a, b := b.as_step):
            a = a.as_step
        return Affine(a.draft, a.depth, a.matrix + b.matrix, a.offset + b.offset)

    def __neg__(self) -> "Affine":
        return self.rescaled(np.full(len(self), -1.0), np.zeros(len(self)))


def constant(draft: Draft, values: Fixed) -> Affine:
    return Affine(draft, 0, sparse.csr_array((len(values), draft.widths[0])), draft.numbers(values))


def at_one_depth(values: Sequence[Affine]) -> list[Affine]:
    depth = max(value.depth for value in values)
    return [value.at_depth(depth) for value in values]


def concatenate(values: Sequence[Affine]) -> Affine:
    values = at_one_depth(values)
    matrix = sparse.vstack([value.matrix for value in values], format="csr")
    return Affine(
        values[0].draft, values[0].depth, matrix, np.concatenate([value.offset for value in values])
    )


def _only_picks(matrix: sparse.csr_array) -> bool:
    return bool(np.diff(matrix.indptr).max(initial=0) <= 1 and (abs(matrix.data) == 1).all())


def _fineness(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((fineness(matrix.data), matrix.indices, matrix.indptr), matrix.shape, copy=True)


def _add_exactly(a: Affine, b: Affine) -> bool:
    if not a.draft.adds_exactly(a.offset, b.offset):
        return False
    if not np.isin(a.stored.indices, b.stored.indices).any():
        return True
    total = a.matrix + b.matrix
    return a.draft.folds and not ((total - a.matrix != b.matrix).nnz or (total - b.matrix != a.matrix).nnz)


def _finite(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return np.where(np.isfinite(values), values, 0)


def selection(columns: Int[np.ndarray, " m"], width: int, factors: Any = 1) -> sparse.csr_array:
    count = len(columns)
    return sparse.csr_array(
        (np.ones(count) * factors, columns, np.arange(count + 1)), (count, width), copy=True
    )


def placement(
    rows: Int[np.ndarray, " m"], columns: Int[np.ndarray, " m"], shape: tuple[int, int], factors: Any = 1
) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)) * factors, (rows, columns)), shape=shape)


def widened(matrix: sparse.csr_array, width: int) -> sparse.csr_array:
    if matrix.shape[1] == width:
        return matrix
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], width))


def require_room(count: int, limit: float = MAX_ENTRIES, what: str = "coefficients in one operation") -> None:
    if count > limit:
        raise TooLargeError(
            f"The function needs {count:,} or more {what}, and the limit is {limit:,}. Take a small part "
            "of its inputs with slice_around, or with slice_through and a bounded domain."
        )
