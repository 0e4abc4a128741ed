"""Grouping in buffers of a fixed size: by equal names, and by the links of a graph.

The buffers are sized for the worst case and are mostly unused, so the work goes a tile of entries at a time,
and stops at the last entry in use. Each step writes to a buffer before it reads from it, which lets XLA
update it in place.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._extraction import choice

Carry = TypeVar("Carry")
Entries = Int[Array, " tile"]
Words = UInt32[Array, "tile words"]
Names = tuple[Words, ...]  # in parts, since XLA is slow to join arrays

NOWHERE = np.int32(2**31 - 1)  # an index that every write drops
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class Span(NamedTuple):
    """The entries 0 to `stop`, of buffers that have `room` for more."""

    stop: Int[Array, ""]
    room: int

    @classmethod
    def covering(cls, wanted: Bool[Array, " room"]) -> "Span":
        return cls(jnp.where(wanted, indices(len(wanted)) + 1, 0).max(), len(wanted))

    def reduce_tiles(self, step: Callable[[Entries, Any], Carry], carry: Carry) -> Carry:
        """Calls `step` on each tile, in rising order. The last one is filled up with NOWHERE."""
        size = min(choice.compiled().step_floats // 2**7, self.room)

        def next_tile(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
            start, carry = state
            entries = start + indices(size)
            return start + size, step(jnp.where(entries < self.stop, entries, NOWHERE), carry)

        return lax.while_loop(lambda state: state[0] < self.stop, next_tile, (jnp.int32(0), carry))[1]

    def empty_table(self) -> Int[Array, " slots"]:
        return jnp.full(2 * self.room, NOWHERE)

    def look_up(
        self, table: Int[Array, " slots"], names_of: Callable[[Entries], Names], entries: Entries
    ) -> tuple[Int[Array, " slots"], Entries]:
        """Adds a tile to a hash table, and gives each entry's *holder*: the first entry with its name.

        The entries must be higher than those of earlier tiles, or NOWHERE, which is then their holder too.
        Names are compared in full, so a collision only costs time.
        """
        slots_in_use = 8 * jnp.minimum(self.stop, self.room // 4 + 1)  # a small table stays in the cache
        slots_in_use = jnp.minimum(slots_in_use, len(table))
        names = names_of(entries)

        def probe(table: Array, slots: Array, _: Array) -> tuple[Array, ...]:
            # The lowest entry gets a slot, and those with other names go on to the next.
            table = lower(table, slots, entries)
            holders = jnp.where(entries == NOWHERE, NOWHERE, take(table, slots))
            pairs = zip(names_of(holders), names, strict=True)
            moves = reduce(operator.or_, ((one != other).any(1) for one, other in pairs))
            slots = jnp.where(moves, jnp.where(slots + 1 < slots_in_use, slots + 1, 0), slots)
            return table, slots, holders, moves.any()

        slots = (_hash(names) * slots_in_use.astype(np.uint64) >> 32).astype(np.int32)
        table, _, holders = _repeated(probe, table, slots, entries)
        return table, holders


def indices(count: int) -> Int[Array, " count"]:
    return jnp.arange(count, dtype=np.int32)


def take(buffer: Array | np.ndarray, index: Int[Array, "*index"]) -> Array:
    """`buffer[index]`. NOWHERE reads the last entry."""
    return jnp.asarray(buffer).at[index].get(mode="clip", wrap_negative_indices=False)


def put(buffer: Array, index: Int[Array, " n"], values: Array) -> Array:
    """Keep flags in 32 bits here and in `lower`. A GPU scatters bytes by compare-and-swap."""
    return buffer.at[index].set(values, mode="drop", wrap_negative_indices=False)


def lower(buffer: Array, index: Int[Array, " n"], values: Array) -> Array:
    """Each indexed entry becomes the least of itself and the values sent to it."""
    return buffer.at[index].min(values, mode="drop", wrap_negative_indices=False)


def totals(*flags: Bool[Array, " n"]) -> tuple[Int[Array, ""], ...]:
    """How many of each are set. XLA compiles several sums at once sooner than it does one."""
    numbers = tuple(part.astype(np.int32) for part in flags)
    return lax.reduce(numbers, (np.int32(0),) * len(flags), partial(jax.tree.map, lax.add), (0,))


def first_indices(wanted: Bool[Array, " n"], count: int) -> Int[Array, " count"]:
    """Where the first `count` wanted entries are, and NOWHERE once there are no more."""
    places = jnp.where(wanted, jnp.cumsum(wanted, dtype=np.int32) - 1, NOWHERE)
    return put(jnp.full(count, NOWHERE), places, indices(len(wanted)))


def narrow(
    common: UInt32[Array, "room words"], holders: Entries, words: Words
) -> UInt32[Array, "room words"]:
    """Each holder keeps only the bits that all its entries have.

    XLA cannot scatter with AND. So each entry offers the holder's bits less those that it lacks itself, and
    the least offer wins, until no entry has anything to take away.
    """
    lacks = jnp.where(holders[:, None] == NOWHERE, np.uint32(0), ~words)

    def accept(common: Array, offers: Array) -> tuple[Array, ...]:
        common = lower(common, holders, offers)
        held = take(common, holders)
        return common, held & ~lacks, (held & lacks != 0).any()

    return _repeated(accept, common, take(common, holders) & words)[0]


def join(parents: Int[Array, " nodes"], links: Int[Array, "tile 2"]) -> Int[Array, " nodes"]:
    """Merges the trees of a forest along these links. Each tree's root is its lowest node."""

    def hook(parents: Array, ends: Array) -> tuple[Array, ...]:
        parents, roots = _hung_from_roots(parents, ends)
        return lower(parents, roots.max(1), roots.min(1)), roots, (roots[:, 0] != roots[:, 1]).any()

    return _repeated(hook, parents, links)[0]


def roots_of(parents: Int[Array, " nodes"]) -> Int[Array, " nodes"]:
    return lax.while_loop(lambda up: (take(up, up) != up).any(), lambda up: take(up, up), parents)


def _hung_from_roots(parents: Int[Array, " nodes"], nodes: Int[Array, "tile 2"]) -> tuple[Array, ...]:
    """The forest with these nodes as children of their roots, and those roots."""

    def jump(parents: Array, higher: Array) -> tuple[Array, ...]:
        parents = lower(parents, nodes.ravel(), higher.ravel())
        above = take(parents, nodes)
        higher = take(parents, above)
        return parents, higher, (higher != above).any()

    return _repeated(jump, parents, nodes)


def _repeated(step: Callable[..., tuple[Array, ...]], *state: Array) -> tuple[Array, ...]:
    """`step` takes the state, and gives the next one, followed by whether to go on."""
    first = (*state, jnp.array(True))
    return lax.while_loop(lambda last: last[-1], lambda last: step(*last[:-1]), first)[:-1]


def _hash(names: Names) -> UInt64[Array, " tile"]:
    """32 bits."""
    keys = jnp.uint64(0)
    for words in names:
        keys = (keys ^ keys >> 29) * _ODD + (words * np.cumprod(np.full(words.shape[1], _ODD))).sum(1)
    return (keys ^ keys >> 29) * _ODD >> 32
