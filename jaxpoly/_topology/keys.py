"""Telling rows of packed signs apart by a 128-bit hash, which is linear in their bits.

Each half multiplies every byte by a random word. docs/exactness.md bounds the chance of a collision.
"""

import numpy as np
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._caches import remembered

Keys = UInt64[np.ndarray, "2 n"]


@remembered
def factors(stream: int, count: int) -> UInt64[np.ndarray, "2 count"]:
    return np.random.default_rng(stream).integers(2**64, size=(count, 2), dtype=np.uint64).T.copy()


def bit_keys(words: int) -> UInt64[np.ndarray, "2 bits"]:
    """What each bit adds to the keys of a row."""
    return (factors(0, 4 * words)[..., None] << np.arange(8, dtype=np.uint64)).reshape(2, -1)


def row_keys(rows: UInt32[np.ndarray, "n words"]) -> Keys:
    lanes = np.ascontiguousarray(rows).view(np.uint8)
    return np.einsum("kb,nb->kn", factors(0, lanes.shape[1]), lanes, order="C")


def member_keys(member: Int[np.ndarray, " n"]) -> Keys:
    return factors(1, 1 << int(member.max(initial=0)).bit_length()).take(member, 1)


def group(
    keys: Keys, wanted: Bool[np.ndarray, " n"] | None = None
) -> tuple[Int[np.ndarray, " m"], Int[np.ndarray, " groups+1"]]:
    """The wanted indices with equal keys side by side and in rising order, and where each group starts.

    The index takes the low bits of the first key's place, since a plain sort is far quicker than argsort.
    """
    low = np.uint64(2 ** keys.shape[1].bit_length() - 1)
    packed = keys[0] & ~low
    packed |= np.arange(len(packed), dtype=np.uint64)
    if wanted is not None:
        packed = packed[wanted]
    packed.sort()
    order = (packed & low).view(np.int64)
    second = keys[1].take(order)
    apart = (packed[1:] ^ packed[:-1]) > low
    if len(clashes := np.flatnonzero((second[1:] != second[:-1]) & ~apart)):
        runs = np.unique(packed[clashes] & ~low)
        mixed = ranges(np.searchsorted(packed, runs), np.searchsorted(packed, runs | low, side="right"))
        resorted = mixed[np.lexsort((second[mixed], packed[mixed] & ~low))]
        order[mixed], second[mixed] = order[resorted], second[resorted]
        apart |= second[1:] != second[:-1]
    return order, np.flatnonzero(np.concatenate([[True], apart, [True]])[: len(order) + 1])


def distinct(
    rows: UInt32[np.ndarray, "n words"], member: Int[np.ndarray, " n"] | None = None
) -> Int[np.ndarray, " n"]:
    """For each row, the first that equals it and belongs to the same network."""
    order, starts = group(row_keys(rows) if member is None else row_keys(rows) + member_keys(member))
    first = np.empty(len(rows), np.int64)
    first[order] = np.repeat(order[starts[:-1]], np.diff(starts))
    return first


def ranges(starts: Int[np.ndarray, " n"], stops: Int[np.ndarray, " n"]) -> Int[np.ndarray, " total"]:
    """The ranges from each start to its stop, end to end."""
    sizes = stops - starts
    return np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


class Index:
    """Finds rows in a table of distinct ones."""

    def __init__(self, rows: UInt32[np.ndarray, "n words"]) -> None:
        keys = self._joined(rows)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def find(self, rows: UInt32[np.ndarray, "m words"]) -> Int[np.ndarray, " m"]:
        """Each row's place in the table, or -1."""
        if not len(self._keys):
            return np.full(len(rows), -1)
        keys = self._joined(rows)
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._order[places], -1)

    @staticmethod
    def _joined(rows: UInt32[np.ndarray, "n words"]) -> np.ndarray:
        return np.ascontiguousarray(row_keys(rows).T).view("S16")[:, 0]
