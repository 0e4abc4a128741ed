"""The cells of the perturbed complex, and the step from one dimension to the next.

That complex is simple: a k-cell has exactly d - k zeros, its basis, and its cofaces come from releasing one
of them to + or to - (Lemma 21). One cell with one such choice is a *flag*. Flags that lead to the same
signs have found the same coface, and their cells are its facets. So one grouping gives the whole incidence.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jaxpoly._blocks import for_blocks
from jaxpoly._topology.cells import ReleasedSigns, Signs
from jaxpoly._topology.groups import Groups
from jaxpoly._topology.keys import Keys, KeyWords, bit_keys, group_by, member_keys, row_keys, zero_keys


class Perturbed(NamedTuple):
    """Perturbed cells of one dimension."""

    signs: Signs | ReleasedSigns  # where the perturbed sign is +, and where the true sign is 0
    basis: Int[np.ndarray, "cells codimension"]  # the bits where the perturbed sign is 0, in rising order
    member: Int[np.ndarray, " cells"]
    irregular: Bool[np.ndarray, " cells"]  # it has true zeros beside its basis
    keys: UInt64[np.ndarray, "2 cells"] | None  # of the perturbed signs; None until they are needed

    def take(self, rows: Int[np.ndarray, " n"]) -> "Perturbed":
        """The rows must be distinct, and in rising order."""
        if len(rows) == len(self.member):
            return self
        return Perturbed(
            self.signs.take(rows),
            self.basis.take(rows, 0),
            self.member.take(rows),
            self.irregular.take(rows),
            None if self.keys is None else self.keys.take(rows, 1),
        )


def cofaces(below: Perturbed, allowed: Bool[np.ndarray, "cells codimension 2"]) -> tuple[Perturbed, Groups]:
    """The cells one dimension up, and the facets of each. `allowed` says which flags may be taken.

    Each coface takes its true zeros and `irregular` from its first facet, which is right if that is regular.
    """
    codimension = below.basis.shape[1]
    flag_keys = _FlagKeys(below)
    flags = group_by(
        allowed.size, flag_keys.first_words, flag_keys.second_words, allowed.reshape(-1), 2 * codimension
    )
    facets = np.empty(len(flags.entries), np.int32)
    np.floor_divide(flags.entries, 2 * codimension, out=facets, casting="unsafe")

    # Each coface is described by the first flag that led to it.
    count = len(flags.starts) - 1
    first_facets, bits, member = (np.empty(count, np.int32) for _ in range(3))
    is_positive, irregular = np.empty((2, count), bool)
    basis = np.empty((count, codimension - 1), np.int32)
    keys = np.empty((2, count), np.uint64) if codimension > 1 else None
    flat_bases = below.basis.reshape(-1)

    def describe(block: slice) -> None:
        flag = flags.entries.take(flags.starts[block])
        facet = flag // (2 * codimension)
        released = flag >> 1
        first_facets[block] = facet
        bits[block] = flat_bases.take(released)
        is_positive[block] = flag & 1
        member[block] = below.member.take(facet)
        irregular[block] = below.irregular.take(facet)
        for place in range(codimension - 1):
            kept = facet * codimension + place
            basis[block, place] = flat_bases.take(kept + (kept >= released))  # steps over the released one
        if keys is not None:
            keys[:, block] = flag_keys.keys(facet, 2 * bits[block] + (flag & 1))

    for_blocks(describe, count, 2)
    signs = ReleasedSigns(below.signs, first_facets, bits, is_positive)
    return Perturbed(signs, basis, member, irregular, keys), Groups(facets, flags.starts)


class _FlagKeys:
    """The key of the coface that each flag leads to: its cell's key, plus the change for that bit and side.

    A flag's index is 2 * (cell * codimension + the zero's place in the basis) + (1 if it goes to +).
    """

    def __init__(self, cells: Perturbed) -> None:
        self._flags_per_cell = 2 * cells.basis.shape[1]
        self._flat_bases = cells.basis.reshape(-1)
        self._keys = _vertex_keys(cells) if cells.keys is None else cells.keys
        to_negative = -zero_keys(cells.signs.words)
        to_positive = to_negative + bit_keys(cells.signs.words)
        self._changes = np.stack([to_negative, to_positive], -1).reshape(2, -1)  # at 2 * bit + side

    def first_words(self, flags: slice) -> KeyWords:
        """Of all the flags of some cells."""
        cells = slice(flags.start // self._flags_per_cell, flags.stop // self._flags_per_cell)
        bits = self._flat_bases[flags.start // 2 : flags.stop // 2]
        changes = self._changes[0].reshape(-1, 2).take(bits, 0).reshape(-1)
        return np.repeat(self._keys[0, cells], self._flags_per_cell) + changes

    def second_words(self, flags: Int[np.ndarray, " n"]) -> KeyWords:
        changes = self._changes[1].take(2 * self._flat_bases.take(flags >> 1) + (flags & 1))
        return self._keys[1].take(flags // self._flags_per_cell) + changes

    def keys(self, cells: Int[np.ndarray, " n"], changes: Int[np.ndarray, " n"]) -> Keys:
        return self._keys.take(cells, 1) + self._changes.take(changes, 1)


def _vertex_keys(vertices: Perturbed) -> UInt64[np.ndarray, "2 vertices"]:
    assert isinstance(vertices.signs, Signs)
    keys = row_keys(vertices.signs.positive) + member_keys(vertices.member)
    for bits in vertices.basis.T:
        keys += zero_keys(vertices.signs.words).take(bits, 1)
    return keys
