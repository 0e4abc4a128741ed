"""The kernel's buffers, and how far it has come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32, UInt64

from jaxpoly._kernel.layout import Layout

INDEX_BITS = 26
MAX_CAPACITY = 2**INDEX_BITS
BATCH_AXIS = "networks"

Carry = TypeVar("Carry")
Fetched = TypeVar("Fetched")
AnyArray = Any  # of JAX on the device, and of NumPy on the host


@dataclass(frozen=True)
class Plan:
    """Everything that is fixed at compile time."""

    layout: Layout
    capacity: int  # rows of each buffer, the last `pair_tile` of which is scratch
    tile: int  # vertices in one step
    pair_tile: int  # half-segments in one step, which is no fewer
    batched: bool = False  # the code runs under a vmap over BATCH_AXIS

    @property
    def room(self) -> int:
        return self.capacity - self.pair_tile

    @property
    def span(self) -> int:
        """The rows that one step searches for candidates. In a degenerate network most are copies."""
        return min(self.pair_tile, 4 << (self.tile - 1).bit_length())

    @property
    def window(self) -> int:
        """The vertices that pass to and from the host in one launch. A box's corners must fit."""
        return max(min(self.capacity // 32, 512), 64, 2**self.layout.dimension)

    def most(self, value: Int[Array, ""]) -> Int[Array, ""]:
        """The maximum over a batch. Loops that share their bounds update their buffers in place."""
        return lax.pmax(value, BATCH_AXIS) if self.batched else value

    def tiled(
        self,
        start: Int[Array, ""],
        stop: Int[Array, ""],
        tile: int,
        step: Callable[[Array, Carry], Carry],
        carry: Carry,
    ) -> Carry:
        """Calls `step` at start, start + tile, ... A network that is done early idles at `stop`."""
        steps = self.most((stop - start + (tile - 1)) // tile)
        return lax.fori_loop(
            jnp.int32(0), steps, lambda i, carry: step(jnp.minimum(start + i * tile, stop), carry), carry
        )

    def rewriting(
        self,
        start: Int[Array, ""],
        stop: Int[Array, ""],
        tile: int,
        fetch: Callable[[Array, Carry], Fetched],
        step: Callable[[Array, Fetched, Carry], Carry],
        carry: Carry,
    ) -> Carry:
        """`tiled`, for a step that reads a buffer and writes to it.

        Each tile is fetched at the end of the step before. XLA can then see that no read follows a write
        to the same buffer, which it would otherwise copy whole.
        """

        def ahead(at: Array, state: tuple[Fetched, Carry]) -> tuple[Fetched, Carry]:
            carry = step(at, *state)
            return fetch(jnp.minimum(at + tile, stop), carry), carry

        return self.tiled(start, stop, tile, ahead, (fetch(start, carry), carry))[1]


class Vertices(NamedTuple):
    """Vertices of the perturbed complex, each with its true signs as well. See `propose`."""

    positive: UInt32[AnyArray, "vertices words"]  # the perturbed sign is +
    zero: UInt32[AnyArray, "vertices words"]  # the true sign is 0; elsewhere the two signs agree
    basis: Int[AnyArray, "vertices d"]  # the d bits whose perturbed sign is 0, oldest first
    point: Float[AnyArray, "vertices d"]  # the coordinates, or at infinity the unit direction
    error: Float[AnyArray, " vertices"]  # a bound on the distance to the true point


class Selection(NamedTuple):
    """Some vertices and their rows in the store. Unused entries have the last row."""

    rows: Int[AnyArray, " window"]
    vertices: Vertices


class Store(NamedTuple):
    vertices: Vertices
    copied: Bool[Array, " capacity"]  # truly at an earlier vertex, whose signs and point it took
    doubts: Int[Array, " capacity"]  # the rows with a sign that floats could not certify
    # Scratch for one round:
    keys: UInt64[Array, " capacity"]  # a hash of the vertex's old signs and its basis
    ahead: UInt32[Array, "capacity layer_words"]  # its signs on the neurons that may yet cut
    table: UInt64[Array, " slots"]
    halves: UInt32[Array, " slots"]  # the half-segments that still lack a partner ...
    half_keys: UInt64[Array, " slots"]  # ... and the hashes of their cells
    segments: UInt64[Array, " capacity"]  # the two ends, at the row of a segment's first new vertex


class Cursor(NamedTuple):
    """int32 scalars, which travel as one array."""

    layer: Array  # the next round to propose belongs to this layer ...
    round: Array  # ... and follows this many rounds of it
    sources: Array  # the first row of the last round's vertices
    located: Array  # the rows before this one have their points and signs
    used: Array  # the rows in use
    doubts: Array  # entries in Store.doubts
    ruled: Array  # of which the host has settled this many
    needed: Array  # 0, or the rows that were needed when the store overflowed
    collided: Array  # 1 if two hashes met, which a new salt mends
    salt: Array


def store_shapes(plan: Plan) -> Store:
    layout, rows = plan.layout, plan.capacity
    d, slots = layout.dimension, 2 * layout.dimension * rows + 2 * plan.pair_tile
    shaped: Any = jax.ShapeDtypeStruct
    words = shaped((rows, layout.words), np.uint32)
    vertices = (words, words, shaped((rows, d), np.int32), shaped((rows, d), float), shaped((rows,), float))
    return Store(
        Vertices(*vertices),
        shaped((rows,), np.bool_),
        shaped((rows,), np.int32),
        shaped((rows,), np.uint64),
        shaped((rows, layout.layer_words), np.uint32),
        shaped((slots,), np.uint64),
        shaped((slots,), np.uint32),
        shaped((slots,), np.uint64),
        shaped((rows,), np.uint64),
    )


def empty_store(plan: Plan, batch: tuple[int, ...] = ()) -> Store:
    return jax.tree.map(lambda s: jnp.zeros(batch + s.shape, s.dtype), store_shapes(plan))


def read(buffer: Array, start: Int[Array, ""], size: int) -> Array:
    return lax.dynamic_slice_in_dim(buffer, start, size, allow_negative_indices=False)


def write(buffer: Array, start: Int[Array, ""], values: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(buffer, values, start, 0, allow_negative_indices=False)


def take(buffer: Array, *index: AnyArray) -> Array:
    """`buffer[index]`. Idle lanes may hold any index, so it is clipped."""
    return buffer.at[index].get(mode="clip", wrap_negative_indices=False)


def put(buffer: Array, rows: Int[Array, " tile"], values: Array, wanted: Bool[Array, " tile"]) -> Array:
    """Writes the wanted values, and the rest to the last row, which spares a branch."""
    rows = jnp.where(wanted, rows, len(buffer) - 1)
    return buffer.at[rows].set(values, mode="clip", wrap_negative_indices=False)
