"""What is fixed when a program is compiled, and the loops whose form depends on it.

On a GPU the host waits for the device at every test of a run-time condition. So a GPU's plan goes through
all of a run's slots, and discards the work of the unused ones. A CPU's plan skips them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxpoly._kernel.layout import Shape

ROW_BITS = 26
MAX_ROWS = 2**ROW_BITS
BATCH_AXIS = "networks"

Carry = TypeVar("Carry")
Scalar = Int[Array, ""]


@dataclass(frozen=True)
class Plan:
    shape: Shape
    room: int  # the most vertices that a network can have
    tile: int  # the vertices in one step
    pair_tile: int  # the halves of segments in one step
    window: int  # the vertices that pass to and from the host in one launch
    for_gpu: bool = False
    batched: bool = False  # the code runs under a vmap over BATCH_AXIS, with all networks in step
    careful: bool = False  # there is no host, so a doubt that the device cannot settle ends the run
    in_turn: bool = False  # `advance` takes a batch's networks one after another, not in step
    is_plain: bool = False  # see `signs`

    @property
    def rows(self) -> int:
        """The length of a buffer. A step may run on for a whole tile past the last vertex."""
        return self.room + self.tile + 1

    @property
    def settles(self) -> bool:
        """Whether the slower tiers run inside the loop. A deep network has doubts in most of its rounds."""
        return self.careful or self.shape.is_deep

    def most(self, value: Scalar) -> Scalar:
        """The maximum over a batch. Loops whose bounds the networks share update their buffers in place."""
        return lax.pmax(value, BATCH_AXIS) if self.batched else value

    def anywhere(self, condition: Bool[Array, ""]) -> Bool[Array, ""]:
        """Whether it holds for some network of the batch."""
        return self.most(condition.astype(np.int32)) > 0

    def over_tiles(
        self, start: Scalar, stop: Scalar, step: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry:
        """Calls `step` at start, start + tile, and so on. A network that is done early idles at `stop`."""
        if self.tile >= self.room:
            return step(start, carry)

        def numbered(index: Scalar, carry: Carry) -> Carry:
            return step(jnp.minimum(start + index * self.tile, stop), carry)

        return lax.fori_loop(jnp.int32(0), self._steps(start, stop), numbered, carry)

    def loop_tests(self, start: Scalar, stop: Scalar) -> Scalar:
        """How often `over_tiles` tests whether it is done."""
        return jnp.int32(0) if self.tile >= self.room else self._steps(start, stop) + 1

    def over_slots(
        self, used: Scalar, slots: int, step: Callable[[Scalar, Carry], Carry], carry: Carry
    ) -> Carry:
        """Calls `step` with 0 to `used` - 1. The networks of a batch must share `used`."""
        if not self.for_gpu:
            return lax.fori_loop(jnp.int32(0), used, step, carry)

        def if_used(index: Scalar, carry: Carry) -> Carry:
            return _chosen(index < used, step(index, carry), carry)

        return lax.fori_loop(np.int32(0), np.int32(slots), if_used, carry)

    def over_run(
        self,
        run_starts: Int[Array, " runs+1"],
        run: int,
        step: Callable[[Scalar, Carry], Carry],
        carry: Carry,
    ) -> Carry:
        """Calls `step` with each slot of the run that holds a layer."""
        slots = self.shape.runs[run].slots
        if slots == 1:
            return step(jnp.int32(0), carry)
        return self.over_slots(run_starts[run + 1] - run_starts[run], slots, step, carry)

    def either(self, condition: Bool[Array, ""], yes: Callable[[], Carry], no: Callable[[], Carry]) -> Carry:
        """The networks of a batch must share the condition."""
        return _chosen(condition, yes(), no()) if self.for_gpu else lax.cond(condition, yes, no)

    def put(
        self, buffer: Array, rows: Int[Array, " tile"], values: Array, wanted: Bool[Array, " tile"]
    ) -> Array:
        """Writes the wanted values, whose rows must differ."""
        if self.for_gpu:
            # Rows that are distinct by promise get plain stores. Otherwise floats get compare-and-swap loops.
            beyond = len(buffer) + lax.iota(np.int32, len(rows))
            places = buffer.at[jnp.where(wanted, rows, beyond)]
            return places.set(values, mode="drop", unique_indices=True, wrap_negative_indices=False)
        # The other values go to the last row, which is scratch. That spares a CPU a branch.
        places = buffer.at[jnp.where(wanted, rows, len(buffer) - 1)]
        return places.set(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def _steps(self, start: Scalar, stop: Scalar) -> Scalar:
        return self.most(lax.div(stop - start + (self.tile - 1), np.int32(self.tile)))


def _chosen(condition: Bool[Array, ""], yes: Carry, no: Carry) -> Carry:
    return jax.tree.map(partial(jnp.where, condition), yes, no)
