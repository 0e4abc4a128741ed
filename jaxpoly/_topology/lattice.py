"""Every cell, from the vertices of the perturbed complex, one dimension at a time.

That complex is simple, so a cell's cofaces come from releasing one of its zeros to + or - (Lemma 21).
The true complex is its limit. A neuron is truly zero on a cell if it is so on all the facets. A cell with
the same true zeros as a facet has collapsed, and cells with the same true signs are one.

Rows of words follow the kernel's layout: word 0 holds the walls, and on R^d bit 0 is the wall at infinity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32, UInt64
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._lazy import lazy, once
from jaxpoly._topology.keys import bit_keys, distinct, factors, group, member_keys, ranges, row_keys

Words = UInt32[np.ndarray, "cells words"]


class Selector(NamedTuple):
    """A closed set of cells."""

    holds: Callable[[Words, Words], Bool[np.ndarray, " cells"]]  # takes the true positive and zero signs
    pinned: int | None = None  # a bit that is zero on all of them


@dataclass(frozen=True)
class Cells:
    """The true cells of one dimension, for any number of networks."""

    positive: Words
    zero: Words
    member: Int[np.ndarray, " cells"]  # the network that each belongs to
    unbounded: Bool[np.ndarray, " cells"]
    facets: Int[np.ndarray, " incidences"]  # those of cell i run from starts[i] to starts[i + 1]
    starts: Int[np.ndarray, " cells+1"]
    facet_count: int  # the cells of one dimension less

    def __len__(self) -> int:
        return len(self.member)

    @lazy
    def owners(self) -> Int[np.ndarray, " incidences"]:
        """The cell that each entry of `facets` bounds."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.starts))

    def boundary_matrix(self) -> sparse.csc_array:
        entries = np.ones(len(self.facets), np.int32), self.facets.copy(), self.starts.copy()
        return sparse.csc_array(entries, shape=(self.facet_count, len(self)))


class _Perturbed(NamedTuple):
    """The perturbed cells of one dimension that have not collapsed."""

    positive: Words
    zero: Words
    basis: Int[np.ndarray, "cells codimension"]
    member: Int[np.ndarray, " cells"]
    irregular: Bool[np.ndarray, " cells"]  # it has true zeros beside its basis


class _Front(NamedTuple):
    """What the cells of the next dimension are built from."""

    cells: _Perturbed
    places: Int[np.ndarray, " cells"]  # the true cell that each is, or -1 at infinity
    keys: UInt64[np.ndarray, "2 cells"] | None  # the vertices' are worked out when they are needed


class Lattice:
    """`lattice[k]` is the true k-cells of the domain, or of a closed set in it. It is built on demand."""

    def __init__(
        self,
        positive: Words,
        zero: Words,
        basis: Int[np.ndarray, "vertices d"],
        member: Int[np.ndarray, " vertices"],
        boxed: bool,
        selector: Selector | None = None,
    ) -> None:
        self.dimension = d = basis.shape[1]
        self._boxed, self._selector = boxed, selector
        rows = np.arange(len(basis))
        if selector is not None:
            rows = np.flatnonzero(selector.holds(positive, zero))
            positive, zero, basis, member = (part.take(rows, 0) for part in (positive, zero, basis, member))
        vertices = _Perturbed(positive, zero, basis, member, _count(zero, d) != d)
        first = _representatives(vertices)
        chosen, index = _number(first, self._finite(zero))
        self.vertex_rows: Int[np.ndarray, " vertices"] = rows if len(chosen) == len(rows) else rows[chosen]
        self._originals = rows[first]
        none = np.zeros(len(chosen) + 1, np.int32)
        self._vertices = Cells(*_labels(vertices, chosen), np.zeros(len(chosen), bool), none[:0], none, 0)
        self._first_front = _Front(vertices, index, None)

    def __getitem__(self, k: int) -> Cells:
        if k == 0:
            return self._vertices
        cells = self._rise(k)
        self._fronts.pop(k - 1, None)  # only now, so that an interrupted step can be taken again
        return cells

    @property
    def ray_rows(self) -> Int[np.ndarray, " unbounded_edges"]:
        """The row of the vertex at infinity that ends each unbounded edge."""
        self[1]
        return self._ray_rows

    @lazy
    def _fronts(self) -> dict[int, _Front]:
        """By dimension. Each is dropped once the next dimension is built."""
        return {0: self._first_front}

    @once
    def _rise(self, k: int) -> Cells:
        lower = self[k - 1]
        below, index, keys = self._fronts[k - 1]
        _memory.require(below.basis.size * (100 + 8 * below.zero.shape[1]), f"The cells of dimension {k}")
        cells, keys, facets, starts = self._cofaces(below, _vertex_keys(below) if keys is None else keys)
        chosen, own_index = _number(_representatives(cells), None)
        facets, starts = _select(facets, starts, chosen)
        ends, facets = facets, index.take(facets)
        if k == 1:
            unbounded = np.zeros(len(chosen), bool)
            unbounded[np.flatnonzero(facets < 0) // 2] = True
            self._ray_rows = self._originals[ends[facets < 0]]
            facets, starts = facets[facets >= 0], np.concatenate([[0], np.cumsum(2 - unbounded)])
        elif lower.unbounded.any():
            unbounded = np.diff(np.concatenate([[0], np.cumsum(lower.unbounded.take(facets))])[starts]) > 0
        else:
            unbounded = np.zeros(len(chosen), bool)
        self._fronts[k] = _Front(cells, own_index, keys)
        return Cells(*_labels(cells, chosen), unbounded, facets, starts, len(lower))

    def _cofaces(
        self, below: _Perturbed, keys: UInt64[np.ndarray, "2 facets"]
    ) -> tuple[
        _Perturbed, UInt64[np.ndarray, "2 cells"], Int[np.ndarray, " incidences"], Int[np.ndarray, " cells+1"]
    ]:
        """The perturbed cells one dimension up, their keys, and their facets as in `Cells`."""
        words, codimension = below.zero.shape[1], below.basis.shape[1]
        zero_keys = factors(2, 32 * words)
        changes = np.stack([-zero_keys, bit_keys(words) - zero_keys], -1)
        half_keys = changes.take(below.basis, 1).reshape(2, -1)
        half_keys += np.repeat(keys, 2 * codimension, 1)
        halves, starts = group(half_keys, self._releasable(below).reshape(-1))
        facets = (halves // (2 * codimension)).astype(np.int32)

        first, source = halves.take(starts[:-1]), facets.take(starts[:-1])
        zero, irregular = below.zero.take(source, 0), below.irregular.take(source)
        released = below.basis.reshape(-1).take(first >> 1)
        word = np.arange(len(first)) * words + (released >> 5)
        bit = np.uint32(1) << (released & 31).astype(np.uint32)
        positive = below.positive.take(source, 0)
        positive.reshape(-1)[word] |= bit * (first & 1).astype(np.uint32)
        zero.reshape(-1)[word] ^= bit
        # A coface of a regular cell is regular, so only the others need their facets' zeros.
        kept = np.ones(len(first), bool)
        if len(suspects := np.flatnonzero(irregular)):
            own, own_starts = _select(facets, starts, suspects)
            zero[suspects] = common = _intersect(below.zero, own, own_starts)
            zeros = _count(common)
            kept[suspects] = (zeros < _count(below.zero.take(source[suspects], 0))) & self._finite(common)
            irregular[suspects] = zeros >= codimension
        if self._selector is not None:
            kept &= self._selector.holds(positive, zero)

        chosen = np.flatnonzero(kept)
        if len(chosen) < len(kept):
            first, source, positive, zero, irregular = (
                a.take(chosen, 0) for a in (first, source, positive, zero, irregular)
            )
        others = np.array([np.delete(np.arange(codimension), i) - i for i in range(codimension)])
        basis = below.basis.reshape(-1).take(
            (first >> 1)[:, None] + others.take((first >> 1) - source * codimension, 0)
        )
        cells = _Perturbed(positive, zero, basis, below.member.take(source), irregular)
        return cells, half_keys.take(first, 1), *_select(facets, starts, chosen)

    def _releasable(self, cells: _Perturbed) -> Bool[np.ndarray, "cells codimension 2"]:
        sides = np.ones((32 * cells.zero.shape[1], 2), bool)
        sides[:32, 0] = False  # a wall has only its inside
        if self._selector is not None and self._selector.pinned is not None:
            sides[self._selector.pinned] = False
        releasable = sides.take(cells.basis, 0)
        if not self._boxed:
            releasable[cells.basis[:, 0] == 0, 1:] = False  # these would stay at infinity
        return releasable

    def _finite(self, zero: Words) -> Bool[np.ndarray, " cells"]:
        return np.ones(len(zero), bool) if self._boxed else zero[:, 0] & 1 == 0


def _count(words: Words, least: int | None = None) -> Int[np.ndarray, " cells"]:
    """The set bits of each row. If none has more than the `least` that it can, one pass shows that."""
    counts = np.bitwise_count(words)
    if least is not None and counts.sum(dtype=np.int64) == least * len(words):
        return np.full(len(words), least, np.int32)
    return np.einsum("nw->n", counts, dtype=np.int32)


def _intersect(words: Words, rows: Int[np.ndarray, " n"], starts: Int[np.ndarray, " groups+1"]) -> Words:
    """The bits that each group of rows has in common. This is several times quicker than `reduceat`."""
    common = words.take(rows.take(starts[:-1]), 0) & words.take(rows.take(starts[1:] - 1), 0)
    if len(large := np.flatnonzero(np.diff(starts) > 2)):
        rest, rest_starts = _select(rows, starts, large)
        common[large] = np.bitwise_and.reduceat(words.take(rest, 0), rest_starts[:-1])
    return common


def _vertex_keys(vertices: _Perturbed) -> UInt64[np.ndarray, "2 vertices"]:
    zero_keys = factors(2, 32 * vertices.zero.shape[1])
    keys = row_keys(vertices.positive) + member_keys(vertices.member)
    for column in vertices.basis.T:
        keys += zero_keys.take(column, 1)
    return keys


def _representatives(cells: _Perturbed) -> Int[np.ndarray, " cells"]:
    """For each perturbed cell, the first with the same true signs."""
    first = np.arange(len(cells.member))
    if len(rows := np.flatnonzero(cells.irregular)):
        positive, zero = cells.positive.take(rows, 0), cells.zero.take(rows, 0)
        labels, member = np.hstack([positive & ~zero, zero]), cells.member[rows]
        # Where many planes meet in a point, long runs of rows are equal. Only their heads need sorting.
        heads = np.concatenate([[True], member[1:] != member[:-1]])
        heads[np.flatnonzero(labels[1:] != labels[:-1]) // labels.shape[1] + 1] = True
        first[rows] = rows[heads][distinct(labels[heads], member[heads])][np.cumsum(heads) - 1]
    return first


def _number(
    first: Int[np.ndarray, " cells"], wanted: Bool[np.ndarray, " cells"] | None
) -> tuple[Int[np.ndarray, " chosen"], Int[np.ndarray, " cells"]]:
    """The wanted cells that represent themselves, and the place of each cell's representative, or -1."""
    stands = first == np.arange(len(first))
    chosen = np.flatnonzero(stands if wanted is None else stands & wanted)
    if len(chosen) == len(first):
        return chosen, chosen.astype(np.int32)
    places = np.full(len(first), -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    return chosen, places.take(first)


def _labels(
    cells: _Perturbed, chosen: Int[np.ndarray, " chosen"]
) -> tuple[Words, Words, Int[np.ndarray, " chosen"]]:
    positive, zero, member = cells.positive, cells.zero, cells.member
    if len(chosen) < len(member):
        positive, zero, member = positive.take(chosen, 0), zero.take(chosen, 0), member.take(chosen)
    return positive & ~zero if cells.irregular.any() else positive, zero, member


def _select(
    entries: Int[np.ndarray, " n"], starts: Int[np.ndarray, " groups+1"], chosen: Int[np.ndarray, " chosen"]
) -> tuple[Int[np.ndarray, " m"], Int[np.ndarray, " chosen+1"]]:
    if len(chosen) == len(starts) - 1:
        return entries, starts
    begins, ends = starts.take(chosen), starts.take(chosen + 1)
    return entries.take(ranges(begins, ends)), np.concatenate([[0], np.cumsum(ends - begins)])
