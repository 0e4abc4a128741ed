"""Grouping in arrays of a fixed size: by equal names, and by the links of a graph.

The arrays are sized for the worst case and are mostly padding, so the loops here visit only the tiles
that are in use. Each step writes to a buffer before it reads from it, which lets XLA update it in place.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._extraction import devices

Carry = TypeVar("Carry")

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class _Tile(NamedTuple):
    start: Int[Array, ""]
    size: int

    @property
    def entries(self) -> Int[Array, " tile"]:
        return self.start + jnp.arange(self.size, dtype=np.int32)

    def read(self, array: Array) -> Array:
        return lax.dynamic_slice_in_dim(array, self.start, self.size, allow_negative_indices=False)


class _Probing(NamedTuple):
    table: Int[Array, " slots"]  # the time at which each slot was claimed, then the entry that claimed it
    time: Int[Array, ""]
    slots: Int[Array, " tile"]
    holders: Int[Array, " tile"]  # -1 for the entries that still look for their name


def take(array: Array, index: Int[Array, "*index"]) -> Array:
    """`array[index]`, with no code for negative indices."""
    return array.at[index].get(mode="clip", wrap_negative_indices=False)


def lower(array: Array, index: Int[Array, " n"], values: Array) -> Array:
    """Each indexed entry becomes the least of itself and the values sent to it."""
    return array.at[index].min(values, mode="drop", wrap_negative_indices=False)


def holders_of(names: UInt32[Array, "n words"], wanted: Bool[Array, " n"]) -> Int[Array, " n"]:
    """For each wanted entry, the one entry that stands for all those with its name. Others get themselves.

    It is a hash table with linear probing. Names are compared in full, so a collision only costs time.
    """
    count = len(wanted)
    stop = _end_of(wanted)
    slots_in_use = jnp.minimum(8 * stop.astype(np.int64), 2 * count)  # a small table stays in the cache

    def insert(tile: _Tile, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, time, holders = carry
        own_names = tile.read(names)

        def probe(state: _Probing) -> _Probing:
            # The least claim wins, so a slot stays with the first entry that got it.
            is_waiting = state.holders < 0
            claims = state.time << 32 | tile.entries
            table = lower(state.table, jnp.where(is_waiting, state.slots, 2 * count), claims)
            owners = take(table, state.slots).astype(np.int32)
            has_found = is_waiting & (take(names, owners) == own_names).all(1)
            slots = jnp.where(state.slots + 1 < slots_in_use, state.slots + 1, 0)
            return _Probing(table, state.time + 1, slots, jnp.where(has_found, owners, state.holders))

        slots = (_hash(own_names) * slots_in_use.astype(np.uint64) >> 32).astype(np.int32)
        first = _Probing(table, time, slots, jnp.where(tile.read(wanted), -1, tile.entries))
        last = lax.while_loop(lambda state: (state.holders < 0).any(), probe, first)
        holders = lax.dynamic_update_slice(holders, last.holders, [tile.start], allow_negative_indices=False)
        return last.table, last.time, holders

    empty = jnp.full(2 * count, np.iinfo(np.int64).max)
    return _for_tiles(stop, count, insert, (empty, jnp.int64(0), jnp.arange(count, dtype=np.int32)))[2]


def common_bits(
    words: UInt32[Array, "n words"], holders: Int[Array, " n"], wanted: Bool[Array, " n"]
) -> UInt32[Array, "n words"]:
    """At each holder, the bits that all its entries have.

    XLA cannot scatter with AND. So each entry offers the holder's bits less those that it lacks itself, and
    the least offer wins, until nobody has anything to take away.
    """

    def narrow(tile: _Tile, common: Array) -> Array:
        own_words = tile.read(words)
        own_holders = tile.read(holders)

        def offers_to(common: Array) -> tuple[Array, Array, Array]:
            held = take(common, own_holders)
            return common, held & own_words, (held & ~own_words != 0).any()

        def accept(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            common, offers, _ = state
            return offers_to(lower(common, own_holders, offers))

        return lax.while_loop(lambda state: state[2], accept, offers_to(common))[0]

    return _for_tiles(_end_of(wanted), len(wanted), narrow, words)


def roots_of(nodes: int, links: Int[Array, "n 2"], wanted: Bool[Array, " n"]) -> Int[Array, " nodes"]:
    """The lowest node of each node's component, in the graph of the wanted links."""
    count = len(wanted)
    places = jnp.where(wanted, jnp.cumsum(wanted, dtype=np.int32) - 1, count)
    links = jnp.zeros_like(links).at[places].set(links, mode="drop")  # the rest link node 0 to itself

    def join(tile: _Tile, parents: Array) -> Array:
        def hook(state: tuple[Array, Array]) -> tuple[Array, Array]:
            parents, ends = state
            parents, roots = _flattened(parents, ends)
            return lower(parents, roots.max(1), roots.min(1)), roots

        def is_apart(state: tuple[Array, Array]) -> Array:
            return (state[1][:, 0] != state[1][:, 1]).any()

        return lax.while_loop(is_apart, hook, (parents, tile.read(links)))[0]

    parents = _for_tiles(wanted.sum(dtype=np.int32), count, join, jnp.arange(nodes, dtype=np.int32))
    return lax.while_loop(lambda up: (take(up, up) != up).any(), lambda up: take(up, up), parents)


def _flattened(parents: Int[Array, " nodes"], nodes: Int[Array, "tile 2"]) -> tuple[Array, Array]:
    """The forest with these nodes hung straight from their roots, and those roots."""

    def look_up(parents: Array) -> tuple[Array, Array, Array]:
        above = take(parents, nodes)
        higher = take(parents, above)
        return parents, higher, (higher != above).any()

    def jump(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        parents, higher, _ = state
        return look_up(lower(parents, nodes.ravel(), higher.ravel()))

    return lax.while_loop(lambda state: state[2], jump, look_up(parents))[:2]


def _for_tiles(
    stop: Int[Array, ""], count: int, step: Callable[[_Tile, Carry], Carry], carry: Carry
) -> Carry:
    """Covers the first `stop` of `count` entries. The last tile may overlap the one before it."""
    size = min(2**10 if devices.on_cpu() else 2**17, count)

    def body(index: Array, carry: Carry) -> Carry:
        return step(_Tile(jnp.minimum(index * size, count - size), size), carry)

    return lax.fori_loop(np.int32(0), lax.div(stop + (size - 1), np.int32(size)), body, carry)


def _end_of(wanted: Bool[Array, " n"]) -> Int[Array, ""]:
    return jnp.where(wanted, jnp.arange(1, len(wanted) + 1, dtype=np.int32), 0).max()


def _hash(names: UInt32[Array, "tile words"]) -> UInt64[Array, " tile"]:
    """32 bits."""
    keys = (names * np.cumprod(np.full(names.shape[1], _ODD))).sum(1)
    return (keys ^ keys >> 29) * _ODD >> 32
