"""The cells of the perturbed complex, and the step from one dimension to the next.

That complex is simple: a k-cell has exactly d - k zeros, its basis, and its cofaces come from releasing one
of them to + or to - (Lemma 21). One cell with one such choice is a *move*. Moves that lead to the same
signs have found the same coface, and their cells are its facets. So one grouping gives the whole incidence.

Moves are sorted by a key of those signs. Comparing the signs themselves would cost more than all the rest,
so most runs of one key are proved to be one cell by counting. An edge has two ends. A larger cell is reached
from its lowest vertex along rising edges, by releasing zeros in the order of the basis. Call a move that may
be the last step of such a path a *leader*. Every cell has one, so a run with only one is one cell. This holds
for any heights of the vertices, and with linear ones a bounded cell has no second leader.

Near an irregular vertex some cells are dropped, so paths can be missing. There every move counts as a leader.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32, UInt64

from jaxpoly._blocks import for_blocks
from jaxpoly._errors import TooLargeError
from jaxpoly._memory import SMALLER
from jaxpoly._topology.cells import ReleasedSigns, Signs
from jaxpoly._topology.groups import Groups
from jaxpoly._topology.keys import Keys, bit_keys, member_keys, row_keys, sort_by_key, zero_keys

ALL_LEAD = -1
MOST_CELLS = 2**30  # of one dimension. Rows are numbered in int32, and persistence may double them.


class Perturbed(NamedTuple):
    """Perturbed cells of one dimension."""

    signs: Signs | ReleasedSigns  # where the perturbed sign is +, and where the true sign is 0
    basis: Int[np.ndarray, "cells codimension"]  # the bits where the perturbed sign is 0, in rising order
    member: Int[np.ndarray, " cells"]
    irregular: Bool[np.ndarray, " cells"]  # it has true zeros beside its basis
    leaders: Int[np.ndarray, " cells"]  # a bit for each of its moves. A vertex has none, or ALL_LEAD.
    keys: UInt64[np.ndarray, " cells"] | None  # of the perturbed signs; None until they are needed

    def take(self, rows: Int[np.ndarray, " n"]) -> "Perturbed":
        """The rows must be distinct, and in rising order."""
        if len(rows) == len(self.member):
            return self
        return Perturbed(
            self.signs.take(rows),
            self.basis.take(rows, 0),
            self.member.take(rows),
            self.irregular.take(rows),
            self.leaders.take(rows),
            None if self.keys is None else self.keys.take(rows),
        )


def require_numbers(count: int) -> None:
    if count > MOST_CELLS:
        raise TooLargeError(
            f"There are {count:,} cells of one dimension, and at most {MOST_CELLS:,} can be listed. {SMALLER}"
        )


def cofaces(
    below: Perturbed,
    allowed: Bool[np.ndarray, "cells codimension 2"],
    heights: Float[np.ndarray, " cells"] | None,
) -> tuple[Perturbed, Groups]:
    """The cells one dimension up, and the facets of each. `allowed` says which moves may be taken.

    Vertices come with `heights`, which are infinite just at infinity.
    Each coface takes its true zeros and `irregular` from its first facet, which is right if that is regular.
    """
    codimension = below.basis.shape[1]
    all_moves = _Moves(below)
    moves, is_doubted = all_moves.grouped(allowed, are_ends=heights is not None)
    count = len(moves.starts) - 1
    require_numbers(count)
    facets = np.empty(len(moves.entries), np.int32)
    np.floor_divide(moves.entries, 2 * codimension, out=facets, casting="unsafe")

    # Each coface is described by the first move that led to it, which is its leader.
    firsts, onward = moves.entries.take(moves.starts[:-1]), below.leaders
    if heights is not None and codimension > 1:
        firsts, onward = _upward(below, moves, facets, heights)
    first_facets, bits, member, leaders = (np.empty(count, np.int32) for _ in range(4))
    is_positive, irregular = np.empty((2, count), bool)
    basis = np.empty((count, codimension - 1), np.int32)
    keys = np.empty(count, np.uint64) if codimension > 1 else None

    def describe(block: slice) -> None:
        move = firsts[block]
        facet, bits[block] = all_moves.release(move, basis[block])
        first_facets[block] = facet
        is_positive[block] = move & 1
        member[block] = below.member.take(facet)
        irregular[block] = below.irregular.take(facet)
        if keys is not None:
            keys[block] = all_moves.keys(move)
            # The path goes on only by later zeros of the basis, which shift by one place.
            own = onward.take(facet)
            shift = (move - 2 * codimension * facet) & ~1
            leaders[block] = np.where(is_doubted[block] | (own < 0), ALL_LEAD, own >> shift + 2 << shift)

    for_blocks(describe, count, 2)
    signs = ReleasedSigns(below.signs, first_facets, bits, is_positive)
    return Perturbed(signs, basis, member, irregular, leaders, keys), Groups(facets, moves.starts)


def _upward(
    vertices: Perturbed, ends: Groups, rows: Int[np.ndarray, " ends"], heights: Float[np.ndarray, " vertices"]
) -> tuple[Int[np.ndarray, " edges"], Int[np.ndarray, " vertices"]]:
    """The move at which each edge starts to rise, and for each vertex a bit for each such move of its own."""
    starts = np.empty(len(ends.starts) - 1, np.int64)
    rises = np.zeros((len(heights), 2 * vertices.basis.shape[1]), bool)

    def orient(block: slice) -> None:
        one = ends.starts[block]
        other = ends.starts[block.start + 1 : block.stop + 1] - 1
        # A tie goes to the lower row. An end at which all moves lead comes first, and passes that on.
        first = rows.take(one)
        turns = (heights.take(rows.take(other)) < heights.take(first)) & (vertices.leaders.take(first) == 0)
        starts[block] = ends.entries.take(one + turns)
        rises.reshape(-1)[starts[block]] = True

    for_blocks(orient, len(starts), 2)
    masks = np.einsum("vf,f->v", rises, 1 << np.arange(rises.shape[1], dtype=np.int32))
    return starts, masks | vertices.leaders


class _Moves:
    """A move's index is 2 * (cell * codimension + the zero's place in the basis) + (1 if it goes to +).

    The key of the coface that it leads to is its cell's key, plus the change for that bit and side.
    """

    def __init__(self, cells: Perturbed) -> None:
        self._cells = cells
        self._per_cell = 2 * cells.basis.shape[1]
        self._flat_bases = cells.basis.reshape(-1)
        self._keys = _vertex_keys(cells) if cells.keys is None else cells.keys
        to_negative = -zero_keys(cells.signs.words)
        self._changes = np.stack([to_negative, to_negative + bit_keys(cells.signs.words)], 1)

    def grouped(
        self, allowed: Bool[np.ndarray, "cells codimension 2"], are_ends: bool
    ) -> tuple[Groups, Bool[np.ndarray, " cofaces"]]:
        """The moves of each coface, and whether it took their signs to show that."""
        runs = sort_by_key(allowed.size, self._keys_and_followers, allowed.reshape(-1), self._per_cell)
        is_later = ~runs.is_start
        is_extra = is_later[:-1] & ~runs.is_marked  # a leader that is not the first
        if are_ends:
            is_extra |= is_later[:-1] & is_later[1:]  # three ends
        starts = np.flatnonzero(runs.is_start)
        is_doubted = np.append(is_extra, False).take(starts[:-1] + 1)
        places = np.repeat(is_doubted, np.diff(starts))
        moves = runs.split(self._names, self.keys, np.flatnonzero(places))
        return moves, places.take(moves.starts[:-1])

    def release(
        self, moves: Int[np.ndarray, " n"], basis: Int[np.ndarray, "n kept"]
    ) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """The cell of each move, and the bit that it releases. The other bits are written to `basis`."""
        cells = moves // self._per_cell
        released = moves >> 1
        for place in range(basis.shape[1]):
            kept = cells * (self._per_cell // 2) + place
            basis[:, place] = self._flat_bases.take(kept + (kept >= released))  # steps over the released one
        return cells, self._flat_bases.take(released)

    def keys(self, moves: Int[np.ndarray, " n"]) -> Keys:
        changes = self._changes.take(2 * self._flat_bases.take(moves >> 1) + (moves & 1))
        return self._keys.take(moves // self._per_cell) + changes

    def _keys_and_followers(self, moves: slice) -> tuple[Keys, Bool[np.ndarray, " n"]]:
        """Of all the moves of some cells."""
        cells = slice(moves.start // self._per_cell, moves.stop // self._per_cell)
        changes = self._changes.take(self._flat_bases[moves.start // 2 : moves.stop // 2], 0).reshape(-1)
        masks = (~self._cells.leaders[cells]).view(np.uint8).reshape(-1, 4)
        follows = np.unpackbits(masks, 1, self._per_cell, bitorder="little").view(bool)
        return np.repeat(self._keys[cells], self._per_cell) + changes, follows.reshape(-1)

    def _names(self, moves: Int[np.ndarray, " n"]) -> UInt32[np.ndarray, "n width"]:
        """The + bits, the basis and the network of each move's coface."""
        words = self._cells.signs.words
        names = np.empty((len(moves), words + self._per_cell // 2), np.uint32)
        cells, bits = self.release(moves, names.view(np.int32)[:, words:-1])
        signs = self._cells.signs
        names[:, :words] = signs.positive.take(cells, 0) if isinstance(signs, Signs) else signs.take(cells)[0]
        names[:, -1] = self._cells.member.take(cells)
        word = np.arange(len(moves)) * names.shape[1] + (bits >> 5)  # in the flattened rows
        names.reshape(-1)[word] |= (moves.astype(np.uint32) & 1) << (bits & 31).view(np.uint32)
        return names


def _vertex_keys(vertices: Perturbed) -> UInt64[np.ndarray, " vertices"]:
    assert isinstance(vertices.signs, Signs)
    row_bytes = np.ascontiguousarray(vertices.signs.positive).view(np.uint8)
    keys = row_keys(row_bytes) + member_keys(vertices.member)
    for bits in vertices.basis.T:
        keys += zero_keys(vertices.signs.words).take(bits)
    return keys
