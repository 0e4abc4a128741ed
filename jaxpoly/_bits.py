"""Rows of flags on the host, packed into 32-bit words as in the kernel. Bit 0 is the first word's lowest."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Int8, UInt32

from jaxpoly._blocks import in_blocks

WORD = 32
Words = UInt32[np.ndarray, "cells words"]

_FLAGS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").view(np.int8)
# For each byte of zero bits and each byte of + bits.
_EIGHT_SIGNS = ((1 - _FLAGS[:, None]) * (2 * _FLAGS - 1)).view(np.uint64).ravel()


def words_for(bits: int) -> int:
    return -(-bits // WORD)


def pack(flags: Bool[np.ndarray, "cells n"], bits: Int[np.ndarray, " n"] | slice, words: int) -> Words:
    """Rows of so many words, with each column of `flags` at its place in `bits`, and zeros elsewhere."""
    spread = np.zeros((len(flags), WORD * words), bool)
    spread[:, bits] = flags
    return np.packbits(spread, axis=1, bitorder="little").view(np.uint32)


def unpack(words: UInt32[Any, "cells words"], bits: Int[np.ndarray, " n"]) -> Bool[Any, "cells n"]:
    """This also takes the arrays of JAX."""
    masks = np.uint32(1) << (bits % WORD).astype(np.uint32)
    return (words.take(bits // WORD, 1) & masks) != 0


def moved(rows: Words, old: Int[np.ndarray, " n"], new: Int[np.ndarray, " n"], words: int) -> np.ndarray:
    """Rows of so many words, which have at the `new` bits what these have at the `old` ones."""
    return np.vstack([pack(unpack(part, old), new, words) for part in in_blocks(rows, 4 * words)])


def columns_of(words: Words, bits: Int[np.ndarray, " n"]) -> Bool[np.ndarray, "n cells"]:
    """The transpose of `unpack`, which is quicker for a few bits of many rows."""
    flags = np.empty((len(bits), len(words)), bool)
    for row, bit in zip(flags, bits.tolist(), strict=True):
        row[:] = words[:, bit // WORD] & np.uint32(1 << bit % WORD)
    return flags


def pack_in_order(flags: Bool[np.ndarray, "cells n"]) -> Words:
    """Column i becomes bit i."""
    count = flags.shape[1]
    return pack(flags, slice(count), words_for(count))


def unpack_in_order(words: Words, count: int) -> Bool[np.ndarray, "cells count"]:
    """The inverse of `pack_in_order`."""
    as_bytes = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(as_bytes, axis=1, count=count, bitorder="little").view(bool)


def unpack_signs(positive: Words, zero: Words) -> Int8[np.ndarray, "cells bits"]:
    """The sign of every bit, looked up eight at a time."""
    pairs = np.ascontiguousarray(zero).view(np.uint8).astype(np.uint16)
    pairs <<= 8
    pairs |= np.ascontiguousarray(positive).view(np.uint8)
    return _EIGHT_SIGNS.take(pairs, mode="clip").view(np.int8)


def bit_counts(words: UInt32[Any, "cells words"]) -> Int[Any, " cells"]:
    """This and the two below also take the arrays of JAX."""
    if isinstance(words, np.ndarray):  # this is quicker than a sum over short rows
        return np.einsum("nw->n", np.bitwise_count(words), dtype=np.int32)
    return jnp.bitwise_count(words).sum(-1, dtype=np.int32)


def is_finite(zero: UInt32[Any, "*cells words"]) -> Bool[Any, "*cells"]:
    """Which cells with these true zeros are off the wall at infinity, which has bit 0."""
    return zero[..., 0] & 1 == 0


def has_surplus(d: int, zero: UInt32[Any, "cells words"], mask: Any) -> Bool[Any, " cells"]:
    """Which finite vertices have more than d zeros within the mask, against Lemma 16."""
    return is_finite(zero) & (bit_counts(zero & mask) > d)
