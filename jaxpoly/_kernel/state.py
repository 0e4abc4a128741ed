"""The kernel's buffers, and how far it has come."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt32, UInt64

from jaxpoly._kernel.arrays import Array, Scalar
from jaxpoly._kernel.plan import Plan


class Vertices(NamedTuple):
    """Vertices of the perturbed complex, each with its true signs as well. See `propose`."""

    positive: UInt32[Array, "vertices words"]  # the perturbed sign is +
    zero: UInt32[Array, "vertices words"]  # the true sign is 0; elsewhere the two signs agree
    basis: Int[Array, "vertices d"]  # the d bits whose perturbed sign is 0, in rising order
    point: Float[Array, "vertices d"]  # the coordinates, or at infinity the unit direction
    error: Float[Array, " vertices"]  # at least the distance to the true point, or 0 if correctly rounded

    def map(self, function: Callable[..., Array], *others: "Vertices") -> "Vertices":
        return Vertices(*map(function, self, *others))


class Selection(NamedTuple):
    """Some vertices, and their rows in the store, which rise. Unused entries have the row -1."""

    rows: Int[Array, " window"]
    vertices: Vertices


class Store(NamedTuple):
    vertices: Vertices
    queue: Int[Array, " rows"]  # the candidates that need a solve, which are those that are no copies
    doubts: Int[Array, " rows"]  # the candidates with a sign that the filter could not certify
    # Scratch for one round:
    keys: UInt64[Array, " rows"]  # a hash of each vertex's old signs and its basis
    ahead: UInt32[Array, "rows layer_words"]  # its signs on the neurons that may yet cut its segments
    segments: UInt64[Array, " rows"]  # both halves of a segment, at the row of its first candidate; else 0
    table: UInt64[Array, " slots"]  # these two are empty in NumPy, which pairs by sorting
    retries: Int[Array, " halves"]


class Cursor(NamedTuple):
    """How far a run has come, in int32 scalars that travel as one array."""

    layer: Scalar  # the next round to propose belongs to this layer ...
    round: Scalar  # ... and follows this many rounds of it
    sources: Scalar  # the first row of the vertices that it starts from
    used: Scalar  # the rows in use
    queued: Scalar  # the entries in Store.queue ...
    solved: Scalar  # ... and how many of them have been through the filter
    doubts: Scalar  # the entries in Store.doubts ...
    settled: Scalar  # ... and how many of them have been settled
    needed: Scalar  # 0, or the rows that were needed when the store overflowed
    collided: Scalar  # 1 if two hashes met or the pairing ran out of attempts, which another salt mends
    abandoned: Scalar  # 1 if a plan without the host could not settle a doubt

    @classmethod
    def of(cls, packed: Int[Array, "*batch fields"]) -> "Cursor":
        return cls(*(packed[..., index] for index in range(len(cls._fields))))

    @property
    def has_failed(self) -> Array:
        return (self.needed > 0) | (self.collided > 0) | (self.abandoned > 0)


def store_of(plan: Plan, make: Callable[[tuple[int, ...], Any], Array]) -> Store:
    """With `make(shape, dtype)` for each buffer."""
    rows = plan.rows
    d = plan.shape.dimension
    halves = 0 if plan.xp is np else 2 * d
    return Store(
        Vertices(
            positive=make((rows, plan.shape.words), np.uint32),
            zero=make((rows, plan.shape.words), np.uint32),
            basis=make((rows, d), np.int32),
            point=make((rows, d), float),
            error=make((rows,), float),
        ),
        queue=make((rows,), np.int32),
        doubts=make((rows,), np.int32),
        keys=make((rows,), np.uint64),
        ahead=make((rows, plan.shape.layer_words), np.uint32),
        segments=make((rows,), np.uint64),
        table=make((halves * rows,), np.uint64),
        retries=make((halves and halves * plan.room + plan.pair_tile + 1,), np.int32),
    )


def empty_store(plan: Plan, batch: tuple[int, ...] = ()) -> Store:
    if plan.xp is np:  # only the rows that come to be used take memory
        store = store_of(plan, lambda shape, dtype: np.empty(shape, dtype, order="F"))
        return store._replace(segments=np.zeros(plan.rows, np.uint64))
    return store_of(plan, lambda shape, dtype: plan.xp.zeros(batch + shape, dtype))
