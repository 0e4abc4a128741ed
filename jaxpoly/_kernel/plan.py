"""How the kernel's loops and buffers are run. The rest of the kernel is written once, against a `Plan`.

`Plan` itself runs each step at once in NumPy, with no idle lane, so a debugger can step through it. `CpuPlan`
and `GpuPlan` have JAX trace the same steps into one program, with every array padded to a fixed size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, TypeVar

import numpy as np
from jaxtyping import Bool, Int

from jaxpoly._kernel.arrays import Array, Scalar, take
from jaxpoly._kernel.layout import Shape

ROW_BITS = 26
MAX_ROWS = 2**ROW_BITS

Carry = TypeVar("Carry")
Step = Callable[[Scalar, Carry], Carry]
Flag = Bool[Array, ""]


@dataclass(frozen=True)
class Plan:
    """It is all that a compiled program depends on. No result depends on it."""

    shape: Shape
    room: int  # the most vertices that a network can have
    tile: int  # the most candidates in one solve
    pair_tile: int  # the most halves of segments in one step
    window: int  # the most vertices that pass to and from the runner in one launch
    batched: bool = False  # every argument has a leading axis over networks, which go in step ...
    in_turn: bool = False  # ... or one after another
    settles: bool = False  # the slower tiers run inside the loop
    without_host: bool = False  # a doubt that they leave ends the run
    shares_stretches: bool = False  # see `signs`
    threads: int = 1  # that share a round's solves, in NumPy

    xp: ClassVar[ModuleType] = np
    branches: ClassVar[bool] = True  # whether a test of a run-time condition is cheap

    @property
    def copy_tile(self) -> int:
        """The most vertices in a step that only moves their bits."""
        return self.tile

    @property
    def rows(self) -> int:
        """The length of a buffer. A padded step may run on for a whole tile past the last vertex."""
        return self.room + max(self.tile, self.copy_tile) + 1

    def lanes(self, start: Scalar, stop: Scalar, most: int) -> Int[Array, " lanes"]:
        """Counts up from `start`, for one step of at most so many lanes. Any from `stop` on are idle."""
        return np.arange(start, min(stop, start + most), dtype=np.int32)

    def loop(self, start: Scalar, stop: Scalar, step: Step[Carry], carry: Carry) -> Carry:
        """Calls `step` with `start` to `stop` - 1. The networks of a batch must share both."""
        return self.over_tiles(start, stop, 1, step, carry)

    def repeat(self, goes_on: Callable[[Carry], Flag], step: Callable[[Carry], Carry], carry: Carry) -> Carry:
        """A while loop."""
        while goes_on(carry):
            carry = step(carry)
        return carry

    def either(self, condition: Flag, yes: Callable[[], Carry], no: Callable[[], Carry]) -> Carry:
        """The networks of a batch must share the condition."""
        return yes() if condition else no()

    def needs(self, flags: Bool[Array, " lanes"]) -> bool:
        """False only if no lane has the flag, so that work which is for those lanes alone can be left out."""
        return bool(np.count_nonzero(flags))

    def over_tiles(self, start: Scalar, stop: Scalar, size: int, step: Step[Carry], carry: Carry) -> Carry:
        """Calls `step` at start, start + size, and so on. A network that is done early idles at `stop`."""
        for at in range(start, stop, size):
            carry = step(at, carry)
        return carry

    def over_rows(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """The function's results for each row, stacked."""
        return tuple(map(np.array, zip(*map(function, rows), strict=True)))

    def gather(self, buffer: Array, rows: Int[Array, " lanes"]) -> Array:
        """`buffer[rows]`, for rows that rise. It may be a view."""
        return buffer[rows[0] : rows[-1] + 1] if _has_no_gap(rows) else take(buffer, rows)

    def put(self, buffer: Array, rows: Int[Array, " n"], values: Array, wanted: Bool[Array, " n"]) -> Array:
        """Writes the wanted values, whose rows must rise."""
        if np.count_nonzero(wanted) < len(wanted):
            lanes = np.flatnonzero(wanted)
            rows, values = rows.take(lanes), take(values, lanes)
        buffer[slice(rows[0], rows[-1] + 1) if _has_no_gap(rows) else rows] = values
        return buffer

    def append(
        self, buffer: Array, used: Scalar, values: Array, wanted: Bool[Array, " lanes"]
    ) -> tuple[Array, Scalar]:
        """Writes the wanted values after the entries in use, and returns how many are then in use."""
        values = values.compress(wanted)
        buffer[used : used + len(values)] = values
        return buffer, used + np.int32(len(values))

    def most(self, value: Scalar) -> Scalar:
        """The maximum over a batch. Loops whose bounds the networks share update their buffers in place."""
        return value

    def anywhere(self, condition: Flag) -> Flag:
        """Whether it holds for some network of the batch."""
        return condition

    def over_layers(self, count: Scalar, most: int, step: Step[Carry], carry: Carry) -> Carry:
        """Calls `step` with 0 to `count` - 1, where `count` is at most `most`."""
        return self.loop(0, count, step, carry)

    def over_run(self, layers: int, step: Step[Carry], carry: Carry) -> Carry:
        """Calls `step` for each layer of a run. A run of one may change the carry's shape."""
        return step(0, carry) if layers == 1 else self.loop(0, layers, step, carry)

    def over_networks(self, function: Callable[..., Carry], *arguments: Array) -> Carry:
        return function(*arguments)


def _has_no_gap(rows: Int[np.ndarray, " n"]) -> bool:
    """A slice then stands for the rows, which is several times quicker."""
    return len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1
