"""How large the kernel's buffers and steps are. Each plan is a compiled program, so there are few.

No result depends on the plan, not even the order of the vertices.
"""

from dataclasses import replace
from math import prod

import jax
import numpy as np

from jaxpoly._caches import remembered
from jaxpoly._extraction import devices
from jaxpoly._kernel import MAX_ROWS, Plan, Shape, store_shapes
from jaxpoly._problem import Problem

SMALL = 2**13  # rows
_ROOMS = (SMALL, 2**16, 2**18, *(k * 2**20 for k in (1, 2, 4, 6, 8, 12, 16, 24, 32, 48)), MAX_ROWS)
_LARGE_BATCHED = 2**17  # on a GPU
_CPU_BATCH = 64  # networks
_PLAIN_LAYERS = 5
_PLAIN_REACH = 2**10
_GPU_BATCH = 1024
_FILLS_STEPS = 1500  # rows
_GPU_WINDOW = 2**12


def rooms(shape: Shape) -> tuple[int, ...]:
    """The sizes that a buffer can have. The many small architectures make do with two up to 2^18."""
    return (SMALL, *_ROOMS[2:]) if _is_small(shape) else _ROOMS


def _is_small(shape: Shape) -> bool:
    return shape.widest <= 16 and shape.dimension <= 3


def room_for(shape: Shape, rows: float) -> int:
    return next((room for room in rooms(shape) if room >= rows), MAX_ROWS)


def plan_for(shape: Shape, room: int, *, batched: bool = False, careful: bool = False) -> Plan:
    """A GPU wants few and full steps. A CPU wants steps that stay in its cache."""
    for_gpu = not devices.on_cpu()
    tile, pair_tile, window = (_gpu_steps if for_gpu else _cpu_steps)(shape, room, batched)
    if shape.is_deep:  # an ellipsoid has a number for each pair of units
        window = min(
            window, max(_floor_power((2**24 if for_gpu and not batched else 2**14) // shape.widest**2), 4)
        )
    return Plan(shape, room, tile, pair_tile, window, for_gpu, batched, careful)


def _cpu_steps(shape: Shape, room: int, batched: bool) -> tuple[int, int, int]:
    """The two tiles and the window. Long rows whose length is a power of two collide in the cache."""
    if batched:
        return 32, 128, 16
    if room <= SMALL:
        return 112, 512, 256
    return 496 if shape.widest <= 64 else 240, 2048, 256


def _gpu_steps(shape: Shape, room: int, batched: bool) -> tuple[int, int, int]:
    if batched:
        return room // 32, room // 4, 64
    most = max(_floor_power(2**25 // (shape.widest * shape.dimension)), 64)
    tile = min(room if room <= 2**16 else room // 4, most)
    return tile, min(2 * shape.dimension * room, 2**21), _GPU_WINDOW


def fitted(plan: Plan, problem: Problem) -> Plan:
    """Plain, for a large and shallow network with no use for the filter's sharper stretches."""
    if plan.settles or _is_small(plan.shape) or (plan.room <= SMALL and problem.errors is None):
        return plan
    is_shallow = len(problem.layers) <= _PLAIN_LAYERS
    has_biases = all(layer.bias[: layer.neurons].all() for layer in problem.layers)
    is_near = np.abs(problem.domain.bounds).max() <= _PLAIN_REACH
    return replace(plan, is_plain=bool(is_shallow and has_biases and is_near))


def without_buffers(plan: Plan) -> Plan:
    """For a program that takes one window at a time, and so serves buffers of any size."""
    return replace(plan, room=0, tile=0, pair_tile=0, is_plain=False)


def batch_room(rows: float) -> int | None:
    """For networks of about so many rows, or None if each of them keeps the device busy alone."""
    if rows <= SMALL:
        return SMALL
    return _LARGE_BATCHED if rows <= _LARGE_BATCHED and not devices.on_cpu() else None


def batch_plan(shape: Shape, room: int, rows: float) -> Plan:
    """Networks that fill a CPU's steps alone go in turn. The small architectures keep to one program."""
    plan = plan_for(shape, room, batched=True)
    if plan.for_gpu or rows < _FILLS_STEPS or _is_small(shape):
        return plan
    return replace(plan_for(shape, room), window=plan.window, batched=True, in_turn=True)


def batch_width(plan: Plan) -> int:
    """How many networks share a launch, over all devices."""
    if not plan.for_gpu:
        return len(devices.local()) * min(_CPU_BATCH, _floor_power(2**27 // store_bytes(plan)))
    # Each thread has a store, and a step takes several times as much again.
    share = devices.free_bytes() // (4 * devices.threads())
    return len(devices.local()) * min(_GPU_BATCH, _floor_power(share // store_bytes(plan)))


def budget(plan: Plan) -> int:
    """The solves of one launch: a fraction of a second's work, so that progress shows."""
    shape = plan.shape
    cost = 2**13 + (shape.dimension + 1) * sum(run.slots * run.inputs * run.width for run in shape.runs)
    cost *= 8 if shape.is_deep else 1  # for the ellipsoids
    return max((2**38 if plan.for_gpu else 2**33) // cost, 4 * plan.tile)


@remembered
def store_bytes(plan: Plan) -> int:
    return sum(prod(part.shape) * part.dtype.itemsize for part in jax.tree.leaves(store_shapes(plan)))


def _floor_power(value: int) -> int:
    return 1 << max(value.bit_length() - 1, 0)
