"""The cells of one dimension: their signs, packed into rows of 32-bit words, and their facets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

from jaxpoly import _memory
from jaxpoly._bits import Words, columns_of
from jaxpoly._blocks import for_blocks
from jaxpoly._lazy import lazy


class Selector(NamedTuple):
    """A closed set of cells."""

    holds: Callable[[Words, Words], Bool[np.ndarray, " cells"]]  # takes the positive and the zero words
    barred: tuple[tuple[int, int], ...] = ()  # bits, each with a side that none of them has: 0 is -, 1 is +
    is_simple: bool = False  # whether every cell without those sides belongs to it

    @classmethod
    def without(cls, bit: int, side: int) -> "Selector":
        def holds(positive: Words, zero: Words) -> Bool[np.ndarray, " cells"]:
            is_positive, is_zero = (columns_of(words, np.array([bit]))[0] for words in (positive, zero))
            return is_zero | (is_positive != bool(side))

        return cls(holds, ((bit, side),), is_simple=True)

    @classmethod
    def zeros(cls, *bits: int) -> "Selector":
        barred = tuple((bit, side) for bit in bits for side in (0, 1))
        return cls(lambda _, zero: np.all(columns_of(zero, np.array(bits)), axis=0), barred, is_simple=True)

    def within(self, other: "Selector") -> "Selector":
        return Selector(
            lambda positive, zero: self.holds(positive, zero) & other.holds(positive, zero),
            self.barred + other.barred,
            self.is_simple and other.is_simple,
        )


class Signs(NamedTuple):
    """Two bits for each wall and neuron on each cell. A sign with neither bit is negative."""

    positive: Words
    zero: Words

    @property
    def words(self) -> int:
        return self.zero.shape[1]

    def take(self, rows: Int[np.ndarray, " n"]) -> "Signs":
        return Signs(self.positive.take(rows, 0), self.zero.take(rows, 0))


class ReleasedSigns(NamedTuple):
    """Signs that are not written out: each cell has those of one of its facets, with one zero released.

    Counts, volumes and homology read no signs, and rows of words would be most of their time and memory.
    """

    below: "Signs | ReleasedSigns"
    facet: Int[np.ndarray, " cells"]  # a row of `below`
    bit: Int[np.ndarray, " cells"]  # the zero that is released
    is_positive: Bool[np.ndarray, " cells"]  # the side that it is released to

    @property
    def words(self) -> int:
        return self.below.words

    def take(self, rows: Int[np.ndarray, " n"]) -> Signs:
        signs = self.below.take(self.facet.take(rows))
        bit = self.bit.take(rows)
        word = np.arange(len(rows)) * self.words + (bit >> 5)  # in the flattened rows
        mask = np.uint32(1) << (bit & 31).astype(np.uint32)
        signs.positive.reshape(-1)[word] |= mask * self.is_positive.take(rows)
        signs.zero.reshape(-1)[word] ^= mask
        return signs


def written_out(signs: Signs | ReleasedSigns) -> Signs:
    if isinstance(signs, Signs):
        return signs
    count = len(signs.facet)
    _memory.require(8 * count * signs.words, f"The signs of {count:,} cells")
    positive, zero = np.empty((2, count, signs.words), np.uint32)

    def write(block: slice) -> None:
        positive[block], zero[block] = signs.take(np.arange(block.start, block.stop))

    for_blocks(write, count, signs.words)
    return Signs(positive, zero)


@dataclass(frozen=True, eq=False)
class Cells:
    """The true cells of one dimension, for any number of networks."""

    signs: Signs | ReleasedSigns
    member: Int[np.ndarray, " cells"]  # the network that each belongs to
    unbounded: Bool[np.ndarray, " cells"]
    facets: Int[np.ndarray, " incidences"]  # those of cell i run from starts[i] to starts[i + 1]
    starts: Int[np.ndarray, " cells+1"]
    facet_count: int  # the cells of one dimension less

    @classmethod
    def none(cls, like: Signs | ReleasedSigns, facet_count: int) -> "Cells":
        none = np.zeros(0, np.int32)
        return cls(like.take(none), none, none > 0, none, np.zeros(1, np.int32), facet_count)

    def __len__(self) -> int:
        return len(self.member)

    @property
    def positive(self) -> Words:
        return self._written.positive

    @property
    def zero(self) -> Words:
        return self._written.zero

    @lazy
    def owners(self) -> Int[np.ndarray, " incidences"]:
        """The cell that each entry of `facets` bounds."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.starts))

    def ends(self) -> tuple[Int[np.ndarray, " edges"], Int[np.ndarray, " edges"]]:
        """The two vertices of each edge. A ray has the same one twice."""
        return self.facets[self.starts[:-1]], self.facets[self.starts[1:] - 1]

    def boundary_matrix(self) -> sparse.csc_array:
        _memory.require(16 * len(self.facets), f"The boundary matrix of {len(self):,} cells")
        entries = np.ones(len(self.facets), np.int32), self.facets.copy(), self.starts.copy()
        return sparse.csc_array(entries, shape=(self.facet_count, len(self)))

    @lazy
    def _written(self) -> Signs:
        return written_out(self.signs)


def facet_unions(cells: Cells, vertices: sparse.csr_array) -> sparse.csr_array:
    """From a row of vertices for each facet, a row for each cell, with those of all its facets."""
    most = int(np.diff(vertices.indptr).take(cells.facets).sum(dtype=np.int64))
    _memory.require(8 * most, f"The vertices of {len(cells):,} cells")
    return cells.boundary_matrix().T.astype(bool) @ vertices


def inner_facets(regions: Cells) -> tuple[Int[np.ndarray, " inner"], ...]:
    """The facets that are off the walls, and the cell of full dimension on each side of them."""
    _memory.require(48 * len(regions.facets), f"The dual graph of {len(regions):,} cells")
    sides = regions.boundary_matrix().tocsr()  # a row for each facet, with the one or two cells beside it
    inner = np.flatnonzero(np.diff(sides.indptr) == 2)
    return inner, sides.indices[sides.indptr[inner]], sides.indices[sides.indptr[inner] + 1]
