"""The kernel in NumPy: loops and branches are Python's, no lane is idle, and buffers change in place."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Int

from jaxpoly._kernel.arrays import Array, Scalar, take
from jaxpoly._kernel.plan import Carry, Flag, Plan, Step


@dataclass(frozen=True)
class NumpyPlan(Plan):
    xp: ClassVar[ModuleType] = np

    def lanes(self, start: Scalar, stop: Scalar, most: int) -> Int[Array, " lanes"]:
        return np.arange(start, min(stop, start + most), dtype=np.int32)

    def loop(self, start: Scalar, stop: Scalar, step: Step[Carry], carry: Carry) -> Carry:
        return self.over_tiles(start, stop, 1, step, carry)

    def repeat(self, goes_on: Callable[[Carry], Flag], step: Callable[[Carry], Carry], carry: Carry) -> Carry:
        while goes_on(carry):
            carry = step(carry)
        return carry

    def either(self, condition: Flag, yes: Callable[[], Carry], no: Callable[[], Carry]) -> Carry:
        return yes() if condition else no()

    def needs(self, flags: Bool[Array, " lanes"]) -> bool:
        return bool(np.count_nonzero(flags))

    def over_tiles(self, start: Scalar, stop: Scalar, size: int, step: Step[Carry], carry: Carry) -> Carry:
        for at in range(start, stop, size):
            carry = step(at, carry)
        return carry

    def over_rows(self, function: Callable[[Array], Array], rows: Array) -> Array:
        return tuple(map(np.array, zip(*map(function, rows), strict=True)))

    def gather(self, buffer: Array, rows: Int[Array, " lanes"]) -> Array:
        return buffer[rows[0] : rows[-1] + 1] if _has_no_gap(rows) else take(buffer, rows)

    def put(self, buffer: Array, rows: Int[Array, " n"], values: Array, wanted: Bool[Array, " n"]) -> Array:
        if np.count_nonzero(wanted) < len(wanted):
            lanes = np.flatnonzero(wanted)
            rows, values = rows.take(lanes), take(values, lanes)
        buffer[slice(rows[0], rows[-1] + 1) if _has_no_gap(rows) else rows] = values
        return buffer

    def append(
        self, buffer: Array, used: Scalar, values: Array, wanted: Bool[Array, " lanes"]
    ) -> tuple[Array, Scalar]:
        values = values.compress(wanted)
        buffer[used : used + len(values)] = values
        return buffer, used + np.int32(len(values))


def _has_no_gap(rows: Int[np.ndarray, " n"]) -> bool:
    """A slice then stands for the rows, which is several times quicker."""
    return len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1
