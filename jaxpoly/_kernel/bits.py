"""Moving between flags and packed bits.

The store keeps a row of 32-bit words for each vertex. A tile is turned on its side and cut into 16-bit
fields, so that a layer is a slice of whole fields, and every operation runs along the tile.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, UInt32

from jaxpoly._kernel.arrays import Array, Scalar, is_numpy, kept, namespace, reduced
from jaxpoly._kernel.layout import FIELD, WORD, fields_for
from jaxpoly._kernel.plan import Plan

NONE = np.uint32(0)
ONE = np.uint32(1)
ALL = np.uint32(0xFFFFFFFF)
LOW_FIELD = np.uint32(0xFFFF)

_FIELD_SHIFTS = np.array([[0], [FIELD]], np.uint32)
_BIT_VALUES = ONE << np.arange(FIELD, dtype=np.uint32)[:, None]
_SHORT_VALUES = _BIT_VALUES.astype(np.uint16)  # NumPy's time goes by the bytes that it moves


def as_fields(words: UInt32[Array, "tile words"]) -> UInt32[Array, "2*words tile"]:
    return (words.T[:, None] >> _FIELD_SHIFTS & LOW_FIELD).reshape(2 * words.shape[1], len(words))


def as_words(fields: UInt32[Array, "fields tile"]) -> UInt32[Array, "tile words"]:
    pairs = fields.reshape(-1, 2, fields.shape[1])
    return (pairs[:, 0] | pairs[:, 1] << FIELD).T


def pack(
    one: Bool[Array, "width tile"], other: Bool[Array, "width tile"]
) -> tuple[UInt32[Array, "fields tile"], UInt32[Array, "fields tile"]]:
    """Two sets of flags. XLA takes both in one pass, with the second in the upper half of each word."""
    if is_numpy(one):
        return _packed(one), _packed(other)
    width, tile = one.shape
    values = _BIT_VALUES[np.arange(width) % FIELD]
    spread = jnp.where(one, values, NONE) | jnp.where(other, values << FIELD, NONE)
    if width > FIELD and width % FIELD:
        spread = jnp.pad(spread, ((0, -width % FIELD), (0, 0)))
    both = reduced(np.bitwise_or, spread.reshape(fields_for(width), -1, tile).swapaxes(0, 1))
    return both & LOW_FIELD, both >> FIELD


def _packed(flags: Bool[np.ndarray, "width tile"]) -> UInt32[np.ndarray, "fields tile"]:
    width, tile = flags.shape
    spread = np.zeros((fields_for(width), min(width, FIELD), tile), np.uint16)
    spread.reshape(-1, tile)[:width] = flags
    spread *= _SHORT_VALUES[:width]
    return np.bitwise_or.reduce(spread, 1).astype(np.uint32)


def unpack(fields: UInt32[Array, "fields tile"], width: int) -> Bool[Array, "width tile"]:
    values = _BIT_VALUES
    if is_numpy(fields):
        fields, values = fields.astype(np.uint16), _SHORT_VALUES
    return (fields[:, None] & values[:width] != 0).reshape(-1, fields.shape[1])[:width]


def below(bit: Int[Array, "*tile"], words: int) -> UInt32[Array, "*tile words"]:
    """The rows in which exactly the bits before `bit` are set. A shift by 32 or more gives 0."""
    return ~(ALL << namespace(bit).maximum(_in_each_word(bit, words), 0).astype(np.uint32))


def only(bit: Int[Array, "*tile"], words: int) -> UInt32[Array, "*tile words"]:
    """The rows in which this bit alone is set. A shift that is negative, or 32 or more, gives 0."""
    return ONE << _in_each_word(bit, words).astype(np.uint32)


def _in_each_word(bit: Int[Array, "*tile"], words: int) -> Int[Array, "*tile words"]:
    starts = np.arange(0, WORD * words, WORD, dtype=np.int32)
    return np.subtract(bit[..., None], starts, order="F") if is_numpy(bit) else bit[..., None] - starts


def count(words: UInt32[Array, "tile words"]) -> Int[Array, " tile"]:
    return reduced(np.add, namespace(words).bitwise_count(words).astype(np.int32).T)


def any_set(words: UInt32[Array, "tile words"]) -> Bool[Array, " tile"]:
    return reduced(np.bitwise_or, words.T) != 0


def nth(plan: Plan, words: UInt32[Array, "tile words"], rank: Int[Array, " tile"]) -> Int[Array, " tile"]:
    """The set bit that has `rank` set bits before it, by bisection."""
    size = words.shape[1]
    steps = (WORD * size - 1).bit_length()

    def refine(done: Scalar, bit: Int[Array, " tile"]) -> Int[Array, " tile"]:
        stride = np.int32(1 << steps - 1) >> done
        return bit + kept(stride, count(words & below(bit + stride, size)) <= rank)

    return plan.loop(0, steps, refine, plan.xp.zeros_like(rank))
