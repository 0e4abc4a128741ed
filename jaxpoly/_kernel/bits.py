"""Moving between flags and packed words, on the device."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, Int8, UInt32

from jaxpoly._kernel.lanes import fold
from jaxpoly._kernel.layout import WORD, words_for

NONE, ONE, ALL = np.uint32(0), np.uint32(1), np.uint32(0xFFFFFFFF)


def pack(flags: Bool[Array, "width tile"]) -> UInt32[Array, "words tile"]:
    grouped = flags.reshape(words_for(len(flags)), -1, flags.shape[1])
    values = ONE << np.arange(grouped.shape[1], dtype=np.uint32)[:, None]
    return fold(lax.bitwise_or, jnp.where(grouped, values, NONE).swapaxes(0, 1))


def unpack(words: UInt32[Array, "words tile"], width: int) -> Bool[Array, "width tile"]:
    values = ONE << np.arange(width // len(words), dtype=np.uint32)[:, None]
    return (words[:, None] & values != 0).reshape(width, -1)


def below(bit: Int[Array, "*tile"], words: int) -> UInt32[Array, "*tile words"]:
    """The rows in which exactly the bits before `bit` are set."""
    count = bit[..., None] - WORD * np.arange(words, dtype=np.int32)
    return jnp.where(count >= WORD, ALL, (ONE << jnp.clip(count, 0, WORD - 1).astype(np.uint32)) - ONE)


def count(words: UInt32[Array, "tile words"]) -> Int[Array, " tile"]:
    return fold(lax.add, lax.population_count(words).astype(np.int32).T)


def nth(words: UInt32[Array, "tile words"], rank: Int[Array, " tile"]) -> Int[Array, " tile"]:
    """The set bit that has `rank` set bits before it, by bisection."""

    def refine(_: Array, search: tuple[Array, Array]) -> tuple[Array, Array]:
        bit, step = search
        return jnp.where(count(words & below(bit + step, size)) <= rank, bit + step, bit), step >> 1

    size = words.shape[1]
    steps = (WORD * size - 1).bit_length()
    return lax.fori_loop(0, steps, refine, (jnp.zeros_like(rank), jnp.int32(1 << steps - 1)))[0]


@partial(jax.jit, static_argnums=2)
def sign_matrix(
    positive: UInt32[Array, "rows words"], zero: UInt32[Array, "rows words"], spans: tuple[range, ...]
) -> Int8[Array, "rows N"]:
    """The true signs at these spans of bits."""

    def spread(words: Array) -> Array:
        """One product moves each of four bits to a byte of its own."""
        nibbles = words[..., None] >> np.arange(0, WORD, 4, dtype=np.uint32) & np.uint32(15)
        return nibbles * np.uint32(0x00204081) & np.uint32(0x01010101)

    fours = spread(~positive & ~zero) * np.uint32(0xFF) | spread(positive & ~zero)
    signs = lax.bitcast_convert_type(fours, np.int8).reshape(len(zero), -1)
    return jnp.concatenate([signs[:, :0], *(signs[:, span.start : span.stop] for span in spans)], 1)
