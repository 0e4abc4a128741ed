"""Moving between flags and packed bits, on the device.

The store keeps a row of 32-bit words for each vertex. A tile is turned on its side and cut into 16-bit
fields, so that a layer is a slice of whole fields, and every operation runs along the tile.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32

from jaxpoly._kernel.lanes import reduced
from jaxpoly._kernel.layout import FIELD, WORD, fields_for

NONE = np.uint32(0)
ONE = np.uint32(1)
ALL = np.uint32(0xFFFFFFFF)
LOW_FIELD = np.uint32(0xFFFF)


def as_fields(words: UInt32[Array, "tile words"]) -> UInt32[Array, "2*words tile"]:
    shifts = np.array([[0], [FIELD]], np.uint32)
    return (words.T[:, None] >> shifts & LOW_FIELD).reshape(-1, len(words))


def as_words(fields: UInt32[Array, "fields tile"]) -> UInt32[Array, "tile words"]:
    pairs = fields.reshape(-1, 2, fields.shape[1])
    return (pairs[:, 0] | pairs[:, 1] << FIELD).T


def pack(low: Bool[Array, "width tile"], high: Bool[Array, "width tile"]) -> UInt32[Array, "fields tile"]:
    """Two sets of flags in one pass. The second goes in the upper half of each result."""
    width, tile = low.shape
    values = ONE << np.arange(width, dtype=np.uint32)[:, None] % FIELD
    spread = jnp.where(low, values, NONE) | jnp.where(high, values << FIELD, NONE)
    if width > FIELD and width % FIELD:
        spread = jnp.pad(spread, ((0, -width % FIELD), (0, 0)))
    return reduced(lax.bitwise_or, spread.reshape(fields_for(width), -1, tile).swapaxes(0, 1))


def unpack(fields: UInt32[Array, "fields tile"], width: int) -> Bool[Array, "width tile"]:
    values = ONE << np.arange(min(width, FIELD), dtype=np.uint32)[:, None]
    return (fields[:, None] & values != 0).reshape(-1, fields.shape[1])[:width]


def below(bit: Int[Array, "*tile"], words: int) -> UInt32[Array, "*tile words"]:
    """The rows in which exactly the bits before `bit` are set."""
    count = jnp.maximum(bit[..., None] - WORD * np.arange(words, dtype=np.int32), 0)
    return ~(ALL << count.astype(np.uint32))  # XLA defines a shift by 32 or more to give 0


def count(words: UInt32[Array, "tile words"]) -> Int[Array, " tile"]:
    return reduced(lax.add, lax.population_count(words).astype(np.int32).T)


def nth(words: UInt32[Array, "tile words"], rank: Int[Array, " tile"]) -> Int[Array, " tile"]:
    """The set bit that has `rank` set bits before it, by bisection."""
    size = words.shape[1]
    steps = (WORD * size - 1).bit_length()

    def refine(done: Int[Array, ""], bit: Int[Array, " tile"]) -> Int[Array, " tile"]:
        further = bit + (np.int32(1 << steps - 1) >> done)
        return jnp.where(count(words & below(further, size)) <= rank, further, bit)

    return lax.fori_loop(np.int32(0), np.int32(steps), refine, jnp.zeros_like(rank))
