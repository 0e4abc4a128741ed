"""Telling rows of packed signs apart by a 128-bit key, which is linear in their bits.

Each of a key's two words is a sum of the row's bytes, each times a random factor. So setting one bit adds a
known amount, and a neighbour's key needs no row. docs/exactness.md bounds the chance of a collision.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np
from jaxtyping import Bool, Int, Integer, Shaped, UInt64

from jaxpoly._blocks import blocks, for_blocks
from jaxpoly._caches import remembered
from jaxpoly._topology.groups import Groups, ranges

Keys = UInt64[np.ndarray, "2 n"]
KeyWords = UInt64[np.ndarray, " n"]
Rows = Integer[np.ndarray, "n width"]

# Independent streams of random factors.
_BYTES, _MEMBERS, _ZEROS = range(3)


def row_keys(rows: Rows) -> Keys:
    row_bytes = np.ascontiguousarray(rows).view(np.uint8)
    return np.einsum("kb,nb->kn", _factors(_BYTES, row_bytes.shape[1]), row_bytes, order="C")


def bit_keys(words: int) -> UInt64[np.ndarray, "2 bits"]:
    """What each bit adds to the key of a row."""
    return (_factors(_BYTES, 4 * words)[..., None] << np.arange(8, dtype=np.uint64)).reshape(2, -1)


def zero_keys(words: int) -> UInt64[np.ndarray, "2 bits"]:
    """What each bit adds to the key of a cell that has it in its basis."""
    return _factors(_ZEROS, 32 * words)


def member_keys(member: Int[np.ndarray, " n"]) -> Keys:
    """What keeps the cells of different networks apart."""
    return _factors(_MEMBERS, 1 << int(member.max(initial=0)).bit_length()).take(member, 1)


def group(keys: Keys) -> Groups:
    """The indices, in a group for each distinct key. Each group is in rising order."""
    return group_by(keys.shape[1], lambda block: keys[0, block], keys[1].take)


def group_by(
    count: int,
    first_words: Callable[[slice], KeyWords],
    second_words: Callable[[Int[np.ndarray, " n"]], KeyWords],
    wanted: Bool[np.ndarray, " count"] | None = None,
    block_width: int = 1,
) -> Groups:
    """`group` for the wanted ones of `count` keys that are never held all at once.

    `first_words` takes a slice of the indices, whose ends are multiples of `block_width`.

    A plain sort is far quicker than argsort. So each index is written over the low bits of its key's first
    word, and those words are sorted. The second word then checks that neighbours in that order are equal.
    """
    low = np.uint64(2 ** count.bit_length() - 1)
    rows = count // block_width
    spans = {
        some.start: slice(some.start * block_width, some.stop * block_width)
        for some in blocks(rows, block_width)
    }
    sizes = [
        span.stop - span.start if wanted is None else np.count_nonzero(wanted[span])
        for span in spans.values()
    ]
    places = dict(zip(spans, accumulate(sizes, initial=0), strict=False))
    tagged = np.empty(sum(sizes), np.uint64)

    def tag(some: slice) -> None:
        span = spans[some.start]
        part = (first_words(span) & ~low) | np.arange(span.start, span.stop, dtype=np.uint64)
        if wanted is not None:
            part = part[wanted[span]]
        tagged[places[some.start] :][: len(part)] = part

    for_blocks(tag, rows, block_width)
    tagged.sort()

    is_start = np.ones(len(tagged) + 1, bool)
    clashes: list[int] = []

    def compare_neighbours(block: slice) -> None:
        run = tagged[block.start : block.stop + 1]
        second = second_words((run & low).view(np.int64))
        apart = (run[1:] ^ run[:-1]) > low
        is_start[block.start + 1 : block.stop + 1] = apart
        clashes.extend((run[1:][(second[1:] != second[:-1]) & ~apart] & ~low).tolist())

    for_blocks(compare_neighbours, len(tagged) - 1)
    if clashes:
        # Different keys share these high bits, so their runs are sorted again, by the second word.
        heads = np.unique(np.array(clashes, np.uint64))
        mixed = ranges(np.searchsorted(tagged, heads), np.searchsorted(tagged, heads | low, side="right"))
        second = second_words((tagged[mixed] & low).view(np.int64))
        order = np.lexsort((second, tagged[mixed] & ~low))
        tagged[mixed] = tagged[mixed[order]]
        is_start[mixed[1:]] |= np.diff(second[order]) != 0
    tagged &= low
    return Groups(tagged.view(np.int64), np.flatnonzero(is_start))


def distinct(rows: Rows, member: Int[np.ndarray, " n"] | None = None) -> Int[np.ndarray, " n"]:
    """For each row, the first that equals it and belongs to the same network."""
    equal = group(row_keys(rows) if member is None else row_keys(rows) + member_keys(member))
    first = np.empty(len(rows), np.int64)
    first[equal.entries] = np.repeat(equal.entries[equal.starts[:-1]], equal.sizes)
    return first


class Index:
    """Finds rows in a table of distinct ones."""

    def __init__(self, rows: Rows) -> None:
        keys = _as_strings(rows)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def find(self, rows: Rows) -> Int[np.ndarray, " n"]:
        """Each row's place in the table, or -1."""
        if not len(self._keys):
            return np.full(len(rows), -1)
        keys = _as_strings(rows)
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._order[places], -1)


@remembered
def _factors(stream: int, count: int) -> UInt64[np.ndarray, "2 count"]:
    return np.random.default_rng(stream).integers(2**64, size=(count, 2), dtype=np.uint64).T.copy()


def _as_strings(rows: Rows) -> Shaped[np.ndarray, " n"]:
    """Each row's key as one 16-byte string, which NumPy can sort and search."""
    return np.ascontiguousarray(row_keys(rows).T).view("S16")[:, 0]
