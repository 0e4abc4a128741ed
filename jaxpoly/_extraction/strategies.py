"""All that differs between the ways to run the kernel: in NumPy, or compiled for a CPU or for a GPU.

No result depends on the strategy, apart from the last bits of coordinates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar

import jax
import numpy as np

from jaxpoly import _caches, _memory
from jaxpoly._blocks import cores
from jaxpoly._extraction import programs
from jaxpoly._kernel import (
    MAX_ROWS,
    CpuPlan,
    GpuPlan,
    Plan,
    Shape,
    Store,
    empty_store,
    store_of,
)
from jaxpoly._problem import Problem

SMALL = 2**13  # rows
_FREE_LANES = 2**15  # a GPU's step with no more takes as long as its launch, so its idle lanes cost nothing
# The sizes that a store can have. Each is a compiled program, so there are few.
ROOMS = (SMALL, 2**16, 2**18, *(k * 2**20 for k in (1, 2, 4, 6, 8, 12, 16, 24, 32, 48)), MAX_ROWS)


def room_for(rows: float) -> int:
    return next((room for room in ROOMS if room >= rows), MAX_ROWS)


@_caches.remembered
def store_bytes(plan: Plan) -> int:
    return sum(jax.tree.leaves(store_of(plan, lambda shape, dtype: prod(shape) * np.dtype(dtype).itemsize)))


def tight_shape(problem: Problem) -> Shape:
    """With no padding."""
    sizes = problem.columns.dimension, *(max(layer.units, 1) for layer in problem.layers)
    return _shape_of(problem.columns.layout, sizes)


_shape_of = _caches.remembered(Shape.of)  # a shape caches what it works out


@dataclass(frozen=True)
class InNumpy:
    """Compiles nothing. The other strategies start from this one, and change what they must."""

    devices: tuple[Any, ...] = ()  # work goes to the first
    few_doubts: float = 24  # so few are quicker to settle in integers than in the kernel's slower tiers
    piece_scale: float = 1  # how large the pieces of a network should be, beside a CPU's

    way: ClassVar[str] = "numpy"
    is_remote: ClassVar[bool] = False  # its rows are in a memory of their own, and should stay there
    step_floats: ClassVar[int] = 2**17  # in one step of other work than the kernel's
    largest_in_stack: ClassVar[int] = 2**14  # rows. A larger network keeps it busy alone.

    def shape(self, problem: Problem) -> Shape:
        return tight_shape(problem)

    def plan(self, shape: Shape, room: int) -> Plan:
        """Steps are long, so that Python's share is small, and yet stay in the processor's last cache."""
        numbers = max(shape.widest, (shape.dimension + 1) ** 2 // 2)  # for each lane, in the largest array
        tile = int(np.clip(2**19 // numbers, 2**9, 2**15))
        return Plan(shape, room, tile, pair_tile=2**15, window=2**14)

    def stack_plan(self, shape: Shape, rows: float) -> Plan:
        """For many networks of about so many rows each."""
        return self.plan(shape, 4 * room_for(rows))

    def width(self, plan: Plan, networks: int) -> int:
        """How many of a stack's networks make one job."""
        return 32

    def budget(self, plan: Plan) -> int:
        """The solves of one launch: a fraction of a second's work, so that progress shows."""
        shape = plan.shape
        cost = 2**13 + (shape.dimension + 1) * sum(run.layers * run.inputs * run.width for run in shape.runs)
        cost *= 8 if shape.is_deep else 1  # for the ellipsoids
        return max(int(2**33 * self.piece_scale) // cost, 4 * plan.tile)

    def run_cost(self, rounds: int, layers: int, vertex_cost: float) -> float:
        """What a piece costs besides its vertices. Like a vertex's cost, it is counted in multiply-adds."""
        return 2**27 + rounds * (layers + 5) * 2**21

    def fewest_rows_to_cut(self) -> float:
        """In smaller pieces the steps are so short that threads mostly wait for the interpreter's lock."""
        return 2**18

    def threads(self) -> int:
        """How many runs may be under way at once."""
        return min(cores(), 4)  # more would only wait for the interpreter's lock

    def free_bytes(self) -> int:
        return _memory.available()

    def turn(self, number: int) -> "InNumpy":
        """The same strategy, on the device whose turn it is."""
        first = number % max(len(self.devices), 1)
        return replace(self, devices=self.devices[first:] + self.devices[:first])

    def call(
        self, function: Callable[..., Any], static: Any, *arguments: Any, donated: int | None = None
    ) -> Any:
        """`function(static, *arguments)`. The argument at `donated` is used up."""
        with np.errstate(all="ignore"):  # an overflow or a NaN only leaves a sign in doubt
            return function(static, *arguments)

    def placed(self, arrays: Any) -> Any:
        """Where `call` wants them."""
        return arrays

    def store(self, plan: Plan, batch: tuple[int, ...]) -> Store:
        _memory.keep_freed_blocks()
        return empty_store(plan)

    def release(self, store: Store, plan: Plan, batch: tuple[int, ...]) -> None:
        """Takes a store whose rows have been copied."""


Strategy = InNumpy


@dataclass(frozen=True)
class OnCpu(InNumpy):
    """Steps stay in the processor's first caches. Long rows whose length is a power of two would collide."""

    way = "compiled"
    largest_in_stack = SMALL

    def shape(self, problem: Problem) -> Shape:
        return problem.columns.layout.shape

    def plan(self, shape: Shape, room: int) -> Plan:
        tile, pair_tile = (112, 512) if room <= SMALL else (496 if shape.widest <= 64 else 240, 2048)
        window = _window(shape, 256, 2**14)
        return CpuPlan(shape, room, tile, pair_tile, window, settles=shape.is_deep, sifts=room > SMALL)

    def plan_in_step(self, shape: Shape, room: int) -> CpuPlan:
        """For networks that share their loops."""
        return CpuPlan(shape, room, 32, 128, _window(shape, 16, 2**14), batched=True, settles=shape.is_deep)

    def stack_plan(self, shape: Shape, rows: float) -> Plan:
        """Networks that fill the steps alone go in turn."""
        in_step = self.plan_in_step(shape, _snug_room(rows))
        if rows < 1500:
            return in_step
        return replace(in_step, tile=112, pair_tile=512, in_turn=True, sifts=True)

    def width(self, plan: Plan, networks: int) -> int:
        return min(64, _floor_power(2**27 // store_bytes(plan)))

    def run_cost(self, rounds: int, layers: int, vertex_cost: float) -> float:
        """The host reduces and prepares each piece, and half of each round's last tile is idle."""
        return (5 * 2**27 + rounds * 56 * vertex_cost) * self.piece_scale**2

    def fewest_rows_to_cut(self) -> float:
        return 0

    def threads(self) -> int:
        """A spare one keeps the cores busy while another is in Python."""
        return max(cores() + 1, len(self.devices))

    def call(
        self, function: Callable[..., Any], static: Any, *arguments: Any, donated: int | None = None
    ) -> Any:
        return programs.call(function, static, arguments, self.devices[0], donated)

    def placed(self, arrays: Any) -> Any:
        return programs.placed(arrays, self.devices[0])

    def store(self, plan: Plan, batch: tuple[int, ...]) -> Store:
        wanted = self._store_key(plan, batch)
        spare = _caches.buffers.take(lambda key: key[0] == wanted)
        return spare or self.call(_empty_store, (wanted[0], batch))

    def release(self, store: Store, plan: Plan, batch: tuple[int, ...]) -> None:
        """Keeps it for another call, since fresh memory is slow to touch."""
        _caches.buffers.put((self._store_key(plan, batch), id(store)), store, store_bytes(plan) * prod(batch))

    def _store_key(self, plan: Plan, batch: tuple[int, ...]) -> tuple[Any, ...]:
        return replace(plan, shares_stretches=False, settles=False), batch, self.devices[0]


@dataclass(frozen=True)
class OnGpu(OnCpu):
    """The host waits for each step, so steps are few. Those that cost more than a launch are nearly full."""

    piece_scale: float = 32
    most_lanes: int = 2**21  # in a step
    most_networks: int = 1024  # in a launch

    is_remote = True
    step_floats = 2**24
    largest_in_stack = 2**17

    def plan(self, shape: Shape, room: int) -> Plan:
        most = max(_floor_power(16 * self.most_lanes // (shape.widest * shape.dimension)), 64)
        tile = min(max(room // 16, _FREE_LANES), room, most)
        pair_tile = min(max(room, _FREE_LANES), 2 * shape.dimension * room, self.most_lanes)
        window = _window(shape, self.most_lanes // 512, 8 * self.most_lanes)
        return GpuPlan(shape, room, tile, pair_tile, window, settles=shape.is_deep)

    def plan_in_step(self, shape: Shape, room: int) -> CpuPlan:
        window = _window(shape, 64, 2**14)
        plan = GpuPlan(
            shape, room, max(room // 32, 32), room // 4, window, batched=True, settles=shape.is_deep
        )
        return replace(plan, small_pair_tile=max(room // 32, 32))

    def stack_plan(self, shape: Shape, rows: float) -> Plan:
        return self.plan_in_step(shape, _snug_room(rows))

    def width(self, plan: Plan, networks: int) -> int:
        # Each thread has a store, and a step takes several times as much again.
        share = self.free_bytes() * len(self.devices) // (4 * self.threads())
        # Each width is a program of its own, so they are a factor of four apart.
        fitting = next((width for width in (64, 256) if width * len(self.devices) >= networks), 1024)
        return min(self.most_networks, fitting, _floor_power(share // store_bytes(plan)))

    def fewest_rows_to_cut(self) -> float:
        """It needs no second piece to keep busy, and each piece brings its own waits."""
        return 2**19 * self.piece_scale

    def threads(self) -> int:
        return 3 * len(self.devices)

    def free_bytes(self) -> int:
        stats = self.devices[0].memory_stats() or {}
        return stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else _memory.available()


NUMPY = InNumpy()


def _empty_store(static: tuple[Plan, tuple[int, ...]]) -> Store:
    return empty_store(*static)


def _snug_room(rows: float) -> int:
    """For a stack, whose program fits it. The few networks that overflow go again, alone."""
    return 2 * _floor_power(max(int(1.5 * rows), 128))


def _window(shape: Shape, most: int, numbers: int) -> int:
    """A deep network's doubts get ellipsoids, which have a number for each pair of units."""
    return min(most, max(_floor_power(numbers // shape.widest**2), 4)) if shape.is_deep else most


def _floor_power(value: int) -> int:
    return 1 << max(value.bit_length() - 1, 0)
