"""The kernel in JAX: one program, in which every step has a fixed number of lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int, UInt64

from jaxpoly._kernel.arrays import Array, Scalar, take
from jaxpoly._kernel.plan import Carry, Flag, Plan, Step

_NETWORKS = "networks"  # the axis of a batch
_BLOCK = 16


def running(counts: Float[Array, " tile"]) -> Float[Array, " tile"]:
    """The running sums of whole numbers, exact below 2^53. A product with a triangle beats `cumsum`."""
    if len(counts) <= 8 * _BLOCK or len(counts) % _BLOCK:
        return lax.dot(np.tri(len(counts)), counts)
    within = lax.dot(counts.reshape(-1, _BLOCK), np.tri(_BLOCK).T)
    return (within + (running(within[:, -1]) - within[:, -1])[:, None]).reshape(-1)


class PairSteps(NamedTuple):
    """Steps of the pairing, of one size."""

    lanes: int
    fewest: int = 0  # an attempt with no more halves than this is left to smaller steps
    at_once: int = 1  # the steps between two tests of whether any work is left


@dataclass(frozen=True)
class CpuPlan(Plan):
    sifts: bool = False  # see `Sources`. It takes longer to compile, and pays in a large round.

    xp: ClassVar[ModuleType] = jnp

    @property
    def pair_steps(self) -> tuple[PairSteps, ...]:
        return (PairSteps(self.pair_tile),)

    def lanes(self, start: Scalar, stop: Scalar, most: int) -> Int[Array, " lanes"]:
        return start + lax.iota(np.int32, most)

    def loop(self, start: Scalar, stop: Scalar, step: Step[Carry], carry: Carry) -> Carry:
        start, stop = (np.int32(bound) if isinstance(bound, int) else bound for bound in (start, stop))
        return lax.fori_loop(start, stop, step, carry)

    def repeat(self, goes_on: Callable[[Carry], Flag], step: Callable[[Carry], Carry], carry: Carry) -> Carry:
        return lax.while_loop(goes_on, step, carry)

    def either(self, condition: Flag, yes: Callable[[], Carry], no: Callable[[], Carry]) -> Carry:
        return lax.cond(condition, yes, no)

    def needs(self, flags: Bool[Array, " lanes"]) -> bool:
        return True

    def over_tiles(self, start: Scalar, stop: Scalar, size: int, step: Step[Carry], carry: Carry) -> Carry:
        if size >= self.room:
            return step(start, carry)

        def numbered(index: Scalar, carry: Carry) -> Carry:
            return step(jnp.minimum(start + index * size, stop), carry)

        return self.loop(0, self.most(lax.div(stop - start + (size - 1), np.int32(size))), numbered, carry)

    def over_rows(self, function: Callable[[Array], Carry], rows: Array) -> Carry:
        return lax.map(function, rows)

    def gather(self, buffer: Array, rows: Int[Array, " lanes"]) -> Array:
        return take(buffer, rows)

    def put(self, buffer: Array, rows: Int[Array, " n"], values: Array, wanted: Bool[Array, " n"]) -> Array:
        # The other values go to the last row, which is scratch. That spares a branch.
        places = buffer.at[jnp.where(wanted, rows, len(buffer) - 1)]
        return places.set(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def append(
        self, buffer: Array, used: Scalar, values: Array, wanted: Bool[Array, " lanes"]
    ) -> tuple[Array, Scalar]:
        ends = used + running(wanted.astype(float)).astype(np.int32)
        return self.put(buffer, ends - 1, values, wanted), ends[-1]

    def keep_largest(
        self, table: UInt64[Array, " slots"], slots: Int[Array, " lanes"], entries: UInt64[Array, " lanes"]
    ) -> UInt64[Array, " slots"]:
        """Each slot keeps the largest entry that it is sent. An idle lane sends 0."""
        return table.at[slots].max(entries, mode="promise_in_bounds", wrap_negative_indices=False)

    def most(self, value: Scalar) -> Scalar:
        return lax.pmax(value, _NETWORKS) if self.batched else value

    def anywhere(self, condition: Flag) -> Flag:
        return self.most(condition.astype(np.int32)) > 0

    def over_networks(self, function: Callable[..., Carry], *arguments: Array) -> Carry:
        return (jax.vmap(function, axis_name=_NETWORKS) if self.batched else function)(*arguments)


@dataclass(frozen=True)
class GpuPlan(CpuPlan):
    """The host waits for a GPU at every test of a run-time condition. So this does the work of both sides."""

    small_pair_tile: int = 2**15  # a step of so few lanes takes no longer than its launch

    branches = False

    @property
    def copy_tile(self) -> int:
        return min(4 * self.tile, self.room)

    @property
    def pair_steps(self) -> tuple[PairSteps, ...]:
        """Each attempt has a small share of the halves of the one before, so most need only a small step."""
        small = PairSteps(min(self.small_pair_tile, self.pair_tile), at_once=4)
        if self.pair_tile <= 2 * small.lanes:
            return (small,)
        return PairSteps(self.pair_tile, fewest=max(self.pair_tile // 8, 2 * small.lanes)), small

    def either(self, condition: Flag, yes: Callable[[], Carry], no: Callable[[], Carry]) -> Carry:
        return jax.tree.map(partial(jnp.where, condition), yes(), no())

    def over_layers(self, count: Scalar, most: int, step: Step[Carry], carry: Carry) -> Carry:
        def if_wanted(index: Scalar, carry: Carry) -> Carry:
            return self.either(index < count, partial(step, index, carry), lambda: carry)

        return self.loop(0, most, if_wanted, carry)

    def over_rows(self, function: Callable[[Array], Carry], rows: Array) -> Carry:
        return jax.vmap(function)(rows)

    def put(self, buffer: Array, rows: Int[Array, " n"], values: Array, wanted: Bool[Array, " n"]) -> Array:
        # Rows that are distinct by promise get plain stores. Otherwise floats get compare-and-swap loops.
        beyond = len(buffer) + lax.iota(np.int32, len(rows))
        places = buffer.at[jnp.where(wanted, rows, beyond)]
        return places.set(values, mode="drop", unique_indices=True, wrap_negative_indices=False)

    def keep_largest(
        self, table: UInt64[Array, " slots"], slots: Int[Array, " lanes"], entries: UInt64[Array, " lanes"]
    ) -> UInt64[Array, " slots"]:
        slots = jnp.where(entries == 0, len(table), slots)  # idle lanes would queue for one slot
        return table.at[slots].max(entries, mode="drop", wrap_negative_indices=False)
