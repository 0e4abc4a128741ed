"""Finds the segments of a round: the pairs of vertices that release a zero into the same cell."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._kernel import bits
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.state import INDEX_BITS, Plan, Store, put, read, take, write

# A half-segment is (row << 5 | position in the basis << 1 | side), and a table entry is
# (attempt << 60 | fingerprint << 26 | row). The largest entry wins a slot, whatever the order of
# the writes, so the result is the same on every device, and a later attempt needs no clean table.
HALF_BITS = 5
_ATTEMPT_BITS = 4
_ROW_MASK = np.uint64(2**INDEX_BITS - 1)


class Round(NamedTuple):
    """One round of one layer."""

    start: Int[Array, ""]  # the rows of the vertices that release a zero
    stop: Int[Array, ""]
    new_zeros: Int[Array, ""]  # how many of a vertex's zeros belong to this layer, and are kept
    old: UInt32[Array, " words"]  # the walls and neurons that made the complex so far
    new: UInt32[Array, " words"]  # this layer's neurons
    word: Int[Array, ""]  # where a window of `layer_words` that holds them starts
    salt: Int[Array, ""]


class _Search(NamedTuple):
    table: UInt64[Array, " slots"]
    waiting: UInt32[Array, " slots"]
    segments: UInt64[Array, " capacity"]
    attempt: Int[Array, ""]
    unpaired: Int[Array, ""]
    count: Int[Array, ""]  # rows in use, with those promised to new vertices
    balance: Int[Array, ""]  # halves that hold a slot, minus halves that found their partner there


def pair(
    plan: Plan, store: Store, this: Round, count: Int[Array, ""]
) -> tuple[Store, Int[Array, ""], Bool[Array, ""]]:
    """Gives each segment one row after `count` for each neuron that cuts it.

    Returns the new count, and whether hashes collided. Every segment has exactly two halves, so any
    false match shows as more finders than holders: no collision goes unseen.
    """
    word_keys, zero_keys, releases = _hash_keys(plan, this.salt)
    per_vertex = 2 * (plan.layout.dimension - this.new_zeros)
    total = (this.stop - this.start) * per_vertex
    store = _describe(plan, store, this, word_keys, zero_keys, per_vertex)
    lanes = np.arange(plan.pair_tile, dtype=np.int32)

    def halves(at: Array, search: _Search, unpaired: Array) -> tuple[Array, Array, Array, Array]:
        """A tile of half-segments: their names, slots and table entries, and which are real."""
        vertex = ((at + lanes + 0.5) * (1.0 / per_vertex)).astype(np.int32)
        listed = (this.start + vertex << HALF_BITS) + (at + lanes - vertex * per_vertex)
        half = jnp.where(search.attempt == 0, listed.astype(np.uint32), read(search.waiting, at, len(lanes)))
        row, side = (half >> HALF_BITS).astype(np.int32), (half & 1).astype(np.int32)
        released = take(store.vertices.basis, row, (half >> 1 & 15).astype(np.int32))
        key = take(store.keys, row) + take(releases, 2 * released + side)
        attempt = search.attempt.astype(np.uint64)
        spread = (key ^ key >> 32) * (_mix(attempt) | 1)
        slot = ((spread >> 32) * total.astype(np.uint64) >> 32).astype(np.int32)
        entry = attempt << 64 - _ATTEMPT_BITS | key >> _ATTEMPT_BITS & ~_ROW_MASK | row.astype(np.uint64)
        inside = (released >= WORD) | (side == 1)  # a wall has only one side
        return half, slot, entry, inside & (at + lanes < unpaired)

    def attempt(search: _Search) -> _Search:
        def claim(at: Array, table: Array) -> Array:
            _, slot, entry, real = halves(at, search, search.unpaired)
            return table.at[slot].max(jnp.where(real, entry, 0), mode="clip", wrap_negative_indices=False)

        def look_up(at: Array, found: _Search) -> _Search:
            half, slot, entry, real = halves(at, found, search.unpaired)
            return _record(store, found, half, entry, take(found.table, slot), real)

        zero = jnp.zeros_like(search.unpaired)
        table = plan.tiled(zero, search.unpaired, len(lanes), claim, search.table)
        found = search._replace(table=table, unpaired=zero)
        found = plan.tiled(zero, search.unpaired, len(lanes), look_up, found)
        return found._replace(attempt=search.attempt + 1)

    def unfinished(search: _Search) -> Array:
        return (plan.most(search.unpaired) > 0) & (search.attempt < 2**_ATTEMPT_BITS)

    first = _Search(store.table, store.waiting, store.segments, jnp.int32(0), total, count, 0 * count)
    last = lax.while_loop(unfinished, attempt, first)
    store = store._replace(table=last.table, waiting=last.waiting, segments=last.segments)
    return store, last.count, (last.balance != 0) | (last.unpaired != 0)


def _record(
    store: Store,
    search: _Search,
    half: UInt32[Array, " tile"],
    entry: UInt64[Array, " tile"],
    holder: UInt64[Array, " tile"],
    real: Bool[Array, " tile"],
) -> _Search:
    """Files each half by what holds its slot: itself, its partner, or a stranger."""
    holds = real & (holder == entry)
    lost = real & ((holder ^ entry) > _ROW_MASK)
    finds = real & ~holds & ~lost
    row, partner = (entry & _ROW_MASK).astype(np.int32), (holder & _ROW_MASK).astype(np.int32)
    cuts = jnp.where(finds, bits.count(take(store.ahead, row) ^ take(store.ahead, partner)), 0)
    # One scan serves three tallies. The balance is signed, so it goes on top.
    balance = holds.astype(np.int64) - finds
    tallies = jnp.cumsum(cuts.astype(np.int64) + (lost.astype(np.int64) << 26) + (balance << 45))
    cut, losers = (tallies & 2**26 - 1).astype(np.int32), (tallies >> 26 & 2**19 - 1).astype(np.int32)
    ends = half.astype(np.uint64) << 32 | (holder & _ROW_MASK) + 1
    return search._replace(
        waiting=put(search.waiting, search.unpaired + losers - 1, half, lost),
        segments=put(search.segments, search.count + cut - cuts, ends, cuts > 0),
        unpaired=search.unpaired + losers[-1],
        count=jnp.minimum(search.count + cut[-1], 2**30),
        balance=search.balance + (tallies[-1] >> 45).astype(np.int32),
    )


def _describe(
    plan: Plan,
    store: Store,
    this: Round,
    word_keys: UInt64[Array, " words"],
    zero_keys: UInt64[Array, " bits"],
    per_vertex: Int[Array, ""],
) -> Store:
    """Writes each vertex's key and the signs that can still change, and clears its share of the table."""
    layout, vertices = plan.layout, store.vertices

    def step(at: Array, buffers: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        positive, basis = read(vertices.positive, at, plan.tile), read(vertices.basis, at, plan.tile)
        key = ((positive & this.old).astype(np.uint64) * word_keys).sum(1) + take(zero_keys, basis).sum(1)
        # Only neurons after the last in the basis may cut, so each vertex is offered once.
        first = jnp.where(this.new_zeros > 0, basis[:, -1] + 1 - WORD * this.word, 0)
        window = lax.dynamic_slice_in_dim(positive & this.new, this.word, layout.layer_words, 1)
        clean = jnp.zeros(2 * layout.dimension * plan.tile, np.uint64)
        return (
            write(buffers[0], at, key),
            write(buffers[1], at, window & ~bits.below(first, layout.layer_words)),
            write(buffers[2], (at - this.start) * per_vertex, clean),
        )

    keys, ahead, table = plan.tiled(
        this.start, this.stop, plan.tile, step, (store.keys, store.ahead, store.table)
    )
    return store._replace(keys=keys, ahead=ahead, table=table)


def _hash_keys(
    plan: Plan, salt: Int[Array, ""]
) -> tuple[UInt64[Array, " words"], UInt64[Array, " bits"], UInt64[Array, " 2*bits"]]:
    """A random factor for each word, a random term for each zero, and what releasing it to - or + adds.

    They depend on a word's place within its layer, so padding does not change the order of vertices.
    """
    layers = plan.layout.layer_of_word.astype(np.int64) + 1
    places = np.arange(len(layers)) - np.searchsorted(layers, layers)
    word_keys = _mix((layers << 20 | places).astype(np.uint64) | salt.astype(np.uint64) << 48) | 1
    positions = np.arange(WORD, dtype=np.uint64)
    zero_keys = _mix(word_keys[:, None] + positions)
    releases = jnp.stack([0 - zero_keys, (word_keys[:, None] << positions) - zero_keys], -1)
    return word_keys, zero_keys.reshape(-1), releases.reshape(-1)


def _mix(value: UInt64[Array, "*shape"]) -> UInt64[Array, "*shape"]:
    """Scrambles bits, with the constants of Steele, Lea and Flood's SplitMix64."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ value >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> 27) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> 31
