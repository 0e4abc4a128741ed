"""The kernel's buffers, and how far it has come."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32, UInt64

from jaxpoly._kernel.plan import Plan

AnyArray = Any  # of JAX on the device, and of NumPy on the host


class Vertices(NamedTuple):
    """Vertices of the perturbed complex, each with its true signs as well. See `propose`."""

    positive: UInt32[AnyArray, "vertices words"]  # the perturbed sign is +
    zero: UInt32[AnyArray, "vertices words"]  # the true sign is 0; elsewhere the two signs agree
    basis: Int[AnyArray, "vertices d"]  # the d bits whose perturbed sign is 0, in rising order
    point: Float[AnyArray, "vertices d"]  # the coordinates, or at infinity the unit direction
    error: Float[AnyArray, " vertices"]  # at least the distance to the true point, or 0 if correctly rounded

    def copy(self) -> "Vertices":
        return Vertices(*map(np.array, self))

    def with_words(self, words: int) -> "Vertices":
        """A view without the words of a program's spare slots."""
        return self._replace(positive=self.positive[..., :words], zero=self.zero[..., :words])


class Selection(NamedTuple):
    """Some vertices, and their rows in the store. Unused entries have the row -1."""

    rows: Int[AnyArray, " window"]
    vertices: Vertices


class Store(NamedTuple):
    vertices: Vertices
    queue: Int[Array, " rows"]  # the candidates that need a solve, which are those that are no copies
    doubts: Int[Array, " rows"]  # the candidates with a sign that the filter could not certify
    # Scratch for one round:
    keys: UInt64[Array, " rows"]  # a hash of each vertex's old signs and its basis
    ahead: UInt32[Array, "rows layer_words"]  # its signs on the neurons that may yet cut its segments
    table: UInt64[Array, " slots"]
    retries: Int[Array, " halves"]
    segments: UInt64[Array, " rows"]  # both halves of a segment, at the row of its first candidate; else 0


class Cursor(NamedTuple):
    """int32 scalars, which travel as one array."""

    layer: AnyArray  # the next round to propose belongs to this layer ...
    round: AnyArray  # ... and follows this many rounds of it
    sources: AnyArray  # the first row of the vertices that it starts from
    used: AnyArray  # the rows in use
    queued: AnyArray  # the entries in Store.queue ...
    solved: AnyArray  # ... and how many of them have been through the filter
    doubts: AnyArray  # the entries in Store.doubts ...
    settled: AnyArray  # ... and how many of them have been settled
    needed: AnyArray  # 0, or the rows that were needed when the store overflowed
    collided: AnyArray  # 1 if two hashes met or the pairing ran out of attempts, which another salt mends
    abandoned: AnyArray  # 1 if a careful plan could not settle a doubt
    loop_tests: AnyArray  # how often a loop has tested a run-time condition

    @classmethod
    def of(cls, packed: Int[AnyArray, "*batch fields"]) -> "Cursor":
        return cls(*(packed[..., index] for index in range(len(cls._fields))))

    @property
    def has_failed(self) -> AnyArray:
        return (self.needed > 0) | (self.collided > 0) | (self.abandoned > 0)


def store_shapes(plan: Plan) -> Store:
    rows = plan.rows
    d = plan.shape.dimension
    shaped: Any = jax.ShapeDtypeStruct
    words = shaped((rows, plan.shape.words), np.uint32)
    return Store(
        Vertices(words, words, shaped((rows, d), np.int32), shaped((rows, d), float), shaped((rows,), float)),
        queue=shaped((rows,), np.int32),
        doubts=shaped((rows,), np.int32),
        keys=shaped((rows,), np.uint64),
        ahead=shaped((rows, plan.shape.layer_words), np.uint32),
        table=shaped((2 * d * rows,), np.uint64),
        retries=shaped((2 * d * plan.room + plan.pair_tile + 1,), np.int32),
        segments=shaped((rows,), np.uint64),
    )


def empty_store(plan: Plan, batch: tuple[int, ...] = ()) -> Store:
    return jax.tree.map(lambda part: jnp.zeros(batch + part.shape, part.dtype), store_shapes(plan))


def read(buffer: Array, start: Int[AnyArray, ""], size: int) -> Array:
    return lax.dynamic_slice_in_dim(buffer, start, size, allow_negative_indices=False)


def write(buffer: Array, start: Int[AnyArray, ""], values: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(buffer, values, start, 0, allow_negative_indices=False)


def entry(buffer: Array, index: Int[AnyArray, ""]) -> Array:
    return lax.dynamic_index_in_dim(buffer, index, keepdims=False, allow_negative_indices=False)


def take(buffer: Array, *index: AnyArray) -> Array:
    """`buffer[index]`. Idle lanes may hold any index, which the device clips."""
    return buffer.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
