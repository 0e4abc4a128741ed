"""Finds the segments of a round: the pairs of vertices that release a zero into the same cell."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._kernel import bits
from jaxpoly._kernel.lanes import fold, running
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.state import INDEX_BITS, AnyArray, Plan, Store, put, read, take, write

# A half-segment is (row << 5 | position in the basis << 1 | side), and a table entry is
# (attempt << 60 | fingerprint << 26 | row). The largest entry wins a slot, whatever the order of
# the writes, so the result is the same on every device, and a later attempt needs no clean table.
HALF_BITS = 5
_ATTEMPT_BITS = 4
_ROW_MASK = np.uint64(2**INDEX_BITS - 1)
_STRANGER = 2**INDEX_BITS
_FENCED_OUT = np.uint64(0)  # in place of a key


class Round(NamedTuple):
    """One round of one layer."""

    start: Int[Array, ""]  # the rows of the vertices that release a zero
    stop: Int[Array, ""]
    new_zeros: Int[Array, ""]  # how many of a vertex's zeros belong to this layer, and are kept
    old: UInt32[Array, " words"]  # the walls and neurons that made the complex so far
    new: UInt32[Array, " words"]  # this layer's neurons
    word: Int[Array, ""]  # where a window of `layer_words` that holds them starts
    fence: Int[Array, " 2"]  # see `Weights`
    salt: Int[Array, ""]


class _Search(NamedTuple):
    halves: UInt32[Array, " slots"]
    half_keys: UInt64[Array, " slots"]
    segments: UInt64[Array, " capacity"]
    slots: Int[Array, ""]  # how much of the table has been cleared
    unpaired: Int[Array, ""]
    used: Int[Array, ""]  # rows in use, with those promised to new vertices
    balance: Int[Array, ""]  # halves that hold a slot, minus halves that found their partner there


class _Tile(NamedTuple):
    halves: UInt32[Array, " tile"]
    keys: UInt64[Array, " tile"]
    apart: Int[Array, " tile"]  # its row xor the holder's, or _STRANGER, or twice that in an idle lane


def pair(
    plan: Plan, store: Store, this: Round, count: Int[Array, ""]
) -> tuple[Store, Int[Array, ""], Bool[Array, ""]]:
    """Gives each segment one row after `count` for each neuron that cuts it.

    Returns the new count, and whether hashes collided. Every segment has exactly two halves, so any
    false match shows as more finders than holders: no collision goes unseen.
    """
    word_keys, zero_keys, releases = _hash_keys(plan, this.salt)
    store = _describe(plan, store, this, word_keys, zero_keys)
    store, total = _release(plan, store, this, releases)

    def attempt(state: tuple[Array, Array, _Search]) -> tuple[Array, Array, _Search]:
        return state[0] + 1, *_attempt(plan, store.ahead, *state)

    def unfinished(state: tuple[Array, Array, _Search]) -> Array:
        return (plan.most(state[2].unpaired) > 0) & (state[0] < 2**_ATTEMPT_BITS)

    first = _Search(store.halves, store.half_keys, store.segments, total, total, count, 0 * count)
    _, table, last = lax.while_loop(unfinished, attempt, (jnp.uint64(0), store.table, first))
    store = store._replace(table=table, halves=last.halves, half_keys=last.half_keys, segments=last.segments)
    return store, last.used, (last.balance != 0) | (last.unpaired != 0)


def _attempt(
    plan: Plan,
    ahead: UInt32[Array, "capacity layer_words"],
    attempt: UInt64[Array, ""],
    table: UInt64[Array, " slots"],
    search: _Search,
) -> tuple[UInt64[Array, " slots"], _Search]:
    """Every unpaired half claims a slot, then sees who holds it."""
    lanes, waiting = np.arange(plan.pair_tile, dtype=np.int32), search.unpaired
    multiplier = _mix(attempt) | 1
    slots = jnp.minimum(8 * waiting.astype(np.uint64), search.slots.astype(np.uint64))

    def hashed(at: Array, search: _Search) -> tuple[Array, Array, Array, Array]:
        """A tile of halves, their keys, slots and table entries. An idle lane's entry is 0."""
        halves, keys = read(search.halves, at, len(lanes)), read(search.half_keys, at, len(lanes))
        slot = ((keys * multiplier >> 32) * slots >> 32).astype(np.int32)
        entry = attempt << 64 - _ATTEMPT_BITS | keys >> _ATTEMPT_BITS & ~_ROW_MASK | halves >> HALF_BITS
        return halves, keys, slot, jnp.where((halves != bits.ALL) & (at + lanes < waiting), entry, 0)

    def claim(at: Array, table: Array) -> Array:
        *_, slot, entry = hashed(at, search)
        return table.at[slot].max(entry, mode="clip", wrap_negative_indices=False)

    def look_up(at: Array, found: _Search) -> _Tile:
        halves, keys, slot, entry = hashed(at, found)
        idle = (entry == 0).astype(np.int32)
        apart = jnp.minimum(take(table, slot) ^ entry, _STRANGER).astype(np.int32)
        return _Tile(halves, keys, (apart & idle - 1) + 2 * _STRANGER * idle)

    def record(_: Array, tile: _Tile, found: _Search) -> _Search:
        return _record(ahead, found, tile)

    zero = jnp.zeros_like(waiting)
    table = plan.tiled(zero, waiting, len(lanes), claim, table)
    return table, plan.rewriting(zero, waiting, len(lanes), look_up, record, search._replace(unpaired=zero))


def _record(ahead: UInt32[Array, "capacity layer_words"], search: _Search, tile: _Tile) -> _Search:
    """Files each half by what holds its slot: itself, its partner, or a stranger."""
    holds, lost, finds = tile.apart == 0, tile.apart == _STRANGER, (tile.apart > 0) & (tile.apart < _STRANGER)
    row = (tile.halves >> HALF_BITS).astype(np.int32) & _STRANGER - 1
    partner = row ^ tile.apart & _STRANGER - 1
    cuts = bits.count(take(ahead, row) ^ take(ahead, partner))
    # One scan serves both tallies, as whole number and fraction.
    size = len(row)
    tallies = running(cuts + jnp.where(lost, 0.5 / size, 0))
    cut = tallies.astype(np.int32)
    losers = ((tallies - cut) * (2 * size)).astype(np.int32)
    ends = tile.halves.astype(np.uint64) << 32 | (partner + 1).astype(np.uint64)
    return search._replace(
        halves=put(search.halves, search.unpaired + losers - 1, tile.halves, lost),
        half_keys=put(search.half_keys, search.unpaired + losers - 1, tile.keys, lost),
        segments=put(search.segments, search.used + cut - cuts, ends, cuts > 0),
        unpaired=search.unpaired + losers[-1],
        used=jnp.minimum(search.used + cut[-1], 2**30),
        balance=search.balance + (holds.astype(np.int32) - finds).sum(dtype=np.int32),
    )


def _describe(
    plan: Plan,
    store: Store,
    this: Round,
    word_keys: UInt64[Array, " words"],
    zero_keys: UInt64[Array, " bits"],
) -> Store:
    """Writes each vertex's key, and the signs that can still change."""
    layout, vertices = plan.layout, store.vertices

    def step(at: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
        positive, basis = read(vertices.positive, at, plan.tile), read(vertices.basis, at, plan.tile)
        key = ((positive & this.old).astype(np.uint64) * word_keys).sum(1) + take(zero_keys, basis).sum(1)
        bit, side = this.fence
        sides = (
            lax.dynamic_index_in_dim(positive, bit // WORD, 1, False) >> (bit % WORD).astype(np.uint32) & 1
        )
        key = jnp.where((bit < 0) | (sides == side) | fold(lax.bitwise_or, bit == basis.T), key, _FENCED_OUT)
        # Only neurons after the last in the basis may cut, so each vertex is offered once.
        first = jnp.where(this.new_zeros > 0, basis[:, -1] + 1 - WORD * this.word, 0)
        window = lax.dynamic_slice_in_dim(positive & this.new, this.word, layout.layer_words, 1)
        return write(buffers[0], at, key), write(
            buffers[1], at, window & ~bits.below(first, layout.layer_words)
        )

    keys, ahead = plan.tiled(this.start, this.stop, plan.tile, step, (store.keys, store.ahead))
    return store._replace(keys=keys, ahead=ahead)


def _release(
    plan: Plan, store: Store, this: Round, releases: UInt64[Array, " 2*bits"]
) -> tuple[Store, Int[Array, ""]]:
    """Lists the half-segments, one old zero and side after another, and clears as much of the table."""
    lanes, count = np.arange(plan.pair_tile, dtype=np.int32), this.stop - this.start
    ways = 2 * (plan.layout.dimension - this.new_zeros)

    def list_way(way: Array, buffers: tuple[Array, ...]) -> tuple[Array, ...]:
        def step(at: Array, buffers: tuple[Array, ...]) -> tuple[Array, ...]:
            released = lax.dynamic_slice(store.vertices.basis, (at, way // 2), (len(lanes), 1))[:, 0]
            key, side = read(store.keys, at, len(lanes)), way % 2
            # A wall has only one side, and so has the fence.
            inside = (released >= plan.layout.first_unit_bit) | (side == 1)
            inside &= (key != _FENCED_OUT) & ((released != this.fence[0]) | (side == this.fence[1]))
            key += take(releases, 2 * released + side)
            half = jnp.where(inside, ((at + lanes << HALF_BITS) + way).astype(np.uint32), bits.ALL)
            values = half, key ^ key >> 32, jnp.zeros_like(key)
            return tuple(
                write(b, way * count + at - this.start, v) for b, v in zip(buffers, values, strict=True)
            )

        return plan.tiled(this.start, this.stop, len(lanes), step, buffers)

    halves, half_keys, table = lax.fori_loop(
        jnp.int32(0), ways, list_way, (store.halves, store.half_keys, store.table)
    )
    return store._replace(halves=halves, half_keys=half_keys, table=table), ways * count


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


def _mix(value: UInt64[AnyArray, "*shape"]) -> UInt64[Array, "*shape"]:
    """Scrambles bits, with the constants of Steele, Lea and Flood's SplitMix64."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ value >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> 27) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> 31
