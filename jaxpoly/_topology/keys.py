"""Grouping equal rows of packed signs. A 64-bit key brings them together, and never decides that they are.

A key is a sum of the row's entries, each times a random factor. So setting one bit adds a known amount, and a
neighbour's key needs no row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt, UInt64

from jaxpoly._blocks import for_blocks
from jaxpoly._caches import remembered
from jaxpoly._topology.groups import Groups, ranges

Keys = UInt64[np.ndarray, " n"]
Rows = UInt[np.ndarray, "n width"]
Names = Callable[[Int[np.ndarray, " n"]], Rows]  # the rows that some indices stand for

# Independent streams of random factors.
_ROWS, _MEMBERS, _ZEROS = range(3)


def row_keys(rows: Rows) -> Keys:
    """Takes rows of bytes or of 32-bit words."""
    return np.einsum("w,nw->n", _factors(_ROWS, rows.shape[1]), rows)


def bit_keys(words: int) -> UInt64[np.ndarray, " bits"]:
    """What each bit adds to the key of a row of bytes."""
    return (_factors(_ROWS, 4 * words)[:, None] << np.arange(8, dtype=np.uint64)).ravel()


def zero_keys(words: int) -> UInt64[np.ndarray, " bits"]:
    """What each bit adds to the key of a cell that has it in its basis."""
    return _factors(_ZEROS, 32 * words)


def member_keys(member: Int[np.ndarray, " n"]) -> Keys:
    """What keeps the cells of different networks apart."""
    return _factors(_MEMBERS, 1 << int(member.max(initial=0)).bit_length()).take(member)


class Runs(NamedTuple):
    """Indices in the order of their keys. Equal rows share a run, but a run may hold several rows."""

    entries: Int[np.ndarray, " entries"]
    is_start: Bool[np.ndarray, " entries+1"]
    is_marked: Bool[np.ndarray, " entries"]  # these come last in their run

    def split(
        self, names: Names, keys: Callable[[Int[np.ndarray, " n"]], Keys], doubts: Int[np.ndarray, " doubts"]
    ) -> Groups:
        """Compares the rows at these places, which rise and fill whole runs, and parts those that differ.

        The groups come in the order of their whole keys, so a subset of the rows keeps its order.
        """
        differs = np.zeros(len(doubts), bool)

        def compare(block: slice) -> None:
            rows = names(self.entries.take(doubts[block.start : block.stop + 1]))
            differs[block.start + 1 : block.stop + 1] = np.einsum("nw->n", rows[1:] != rows[:-1])

        for_blocks(compare, len(doubts) - 1, 8)
        is_first = self.is_start.take(doubts)
        if (differs & ~is_first).any():
            starts = np.flatnonzero(np.append(is_first, True))
            mixed = np.unique(np.searchsorted(starts, np.flatnonzero(differs & ~is_first))) - 1
            places = doubts[ranges(starts[mixed], starts[mixed + 1])]
            rows = names(self.entries[places])
            order = np.lexsort((*rows.T, keys(self.entries[places])))
            self.entries[places] = self.entries[places[order]]
            self.is_start[places[1:]] |= (rows[order[1:]] != rows[order[:-1]]).any(1)
        return Groups(self.entries, np.flatnonzero(self.is_start))


def sort_by_key(
    count: int,
    keys_of: Callable[[slice], tuple[Keys, Bool[np.ndarray, " n"] | None]],
    wanted: Bool[np.ndarray, " count"] | None = None,
    block_width: int = 1,
) -> Runs:
    """Sorts the wanted ones of `count` keys that are never held all at once.

    `keys_of` takes a slice of the indices, whose ends are multiples of `block_width`, and may mark some.
    A plain sort is far quicker than argsort. So each mark and index is written over its key's low bits.
    """
    mark = np.uint64(2 ** count.bit_length())
    low = 2 * mark - np.uint64(1)
    parts = [np.zeros(0, np.uint64)]

    def tag(some: slice) -> None:
        span = slice(some.start * block_width, some.stop * block_width)
        keys, is_marked = keys_of(span)
        part = (keys & ~low) | np.arange(span.start, span.stop, dtype=np.uint64)
        if is_marked is not None:
            part |= is_marked * mark
        parts.append(part if wanted is None else part[wanted[span]])

    for_blocks(tag, count // block_width, block_width)
    tagged = np.concatenate(parts)
    parts.clear()
    tagged.sort()
    runs = Runs(tagged.view(np.int64), np.ones(len(tagged) + 1, bool), np.empty(len(tagged), bool))

    def read(block: slice) -> None:
        run = tagged[block.start : block.stop + 1]
        runs.is_start[block.start + 1 : block.start + len(run)] = (run[1:] ^ run[:-1]) > low
        runs.is_marked[block] = tagged[block] & mark

    for_blocks(read, len(tagged))
    tagged &= mark - np.uint64(1)
    return runs


def group(keys: Keys, names: Names) -> Groups:
    """The indices, in a group for each distinct row. Each group is in rising order."""
    runs = sort_by_key(len(keys), lambda block: (keys[block], None))
    return runs.split(names, keys.take, np.flatnonzero(~(runs.is_start[:-1] & runs.is_start[1:])))


def distinct(rows: Rows, member: Int[np.ndarray, " n"] | None = None) -> Int[np.ndarray, " n"]:
    """For each row, the first that equals it and belongs to the same network."""
    if member is not None and member.any():
        rows = np.column_stack([rows, member.astype(np.uint32)])
    equal = group(row_keys(rows), lambda some: rows.take(some, 0))
    first = np.empty(len(rows), np.int64)
    first[equal.entries] = np.repeat(equal.entries[equal.starts[:-1]], equal.sizes)
    return first


class Index:
    """Finds rows in a table of distinct ones."""

    def __init__(self, rows: Rows) -> None:
        keys = row_keys(rows)
        self._rows = rows
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def find(self, rows: Rows) -> Int[np.ndarray, " n"]:
        """Each row's place in the table, or -1."""
        keys = row_keys(rows)
        found = np.full(len(rows), -1)
        asked = np.argsort(keys)  # a search in order stays in the cache
        places = np.searchsorted(self._keys, keys[asked])
        # Each round tries one more of the table's rows with the same key.
        while len(asked := asked[is_left := places < len(self._keys)]):
            places = places[is_left]
            has_key = self._keys[places] == keys[asked]
            asked, places = asked[has_key], places[has_key]
            differs = np.einsum("nw->n", self._rows.take(self._order[places], 0) != rows.take(asked, 0))
            found[asked[~differs]] = self._order[places[~differs]]
            asked, places = asked[differs], places[differs] + 1
        return found


@remembered
def _factors(stream: int, count: int) -> UInt64[np.ndarray, " count"]:
    """The order of the cells follows from these, so users would notice other ones."""
    return np.random.default_rng(stream).integers(2**64, size=2 * count, dtype=np.uint64)[::2].copy()
