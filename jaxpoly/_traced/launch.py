"""The one kernel, run to its end on the device. With no host to rule on a doubt, a doubt ends the run."""

from dataclasses import replace
from functools import cache, partial
from math import comb
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Int

from jaxpoly import _memory
from jaxpoly._errors import JaxpolyError, TooLargeError
from jaxpoly._extraction import device, limits
from jaxpoly._kernel import (
    MAX_CAPACITY,
    Cursor,
    Layout,
    Selection,
    Vertices,
    Weights,
    advance,
    empty_store,
    first_vertices,
)
from jaxpoly._kernel.advance import _receive
from jaxpoly._problem.problem import Problem

_SPARE_ROWS = 768  # enough to count the vertices of a small network, whatever the size
_NO_BUDGET = 2**30


class Outcome(NamedTuple):
    vertices: Vertices
    located: Int[Array, ""]  # the rows that have their points and signs
    doubted: Bool[Array, ""]
    collided: Bool[Array, ""]
    overflowed: Bool[Array, ""]


def launch(problem: Problem, size: int, skip: Bool[Array, ""]) -> Outcome:
    """Finds the vertices, with room for `size` true ones. With `skip`, it stops as after a collision."""
    if not device.has_float64():
        raise JaxpolyError(
            "size= runs on the device of the surrounding program, and this one has no IEEE float64. "
            "Use a CPU or a GPU, or the eager call, which moves to the CPU by itself."
        )
    layout = problem.columns.layout
    plan = limits.plan_for(layout, _capacity(problem, size))
    layers = lax.optimization_barrier(problem.layers)  # a classifier's matches are constants; see `sealed`
    weights = replace(problem, layers=layers).weights(jnp)
    packed, given = first_vertices(problem.domain.corners, problem.seeds, plan, jnp)
    packed = jnp.stack(Cursor(*packed)._replace(collided=skip.astype(np.int32)))
    return _batchable(layout, plan.capacity, False)(weights, packed, given)


def _rows(problem: Problem, size: int) -> int:
    """The rows that `size` true vertices may take, with those at infinity and on matches that decide nothing.

    Each factor is twice what it would be if the neurons were hyperplanes.
    """
    columns, d = problem.columns, problem.columns.dimension
    planes, factor = len(columns.bits) + d, 1.0
    if columns.outputs > 1:
        factor *= 2 * comb(planes, d) / comb(planes - columns.outputs + 2, d)
    if not problem.domain.is_bounded:  # the narrower a layer, the more of the later neurons are parallel
        narrowest = max(min((layer.units for layer in problem.layers[:-1]), default=d), d)
        factor *= 2 * comb(narrowest + 2, d) / comb(narrowest, d)
    return min(int(factor * size), 4 * (size + comb(planes, d))) + _SPARE_ROWS + max(2**d, columns.corners)


def _capacity(problem: Problem, size: int) -> int:
    rows = _rows(problem, size)
    plans = (limits.plan_for(problem.columns.layout, 2**k) for k in range(10, MAX_CAPACITY.bit_length()))
    plan = next((plan for plan in plans if plan.room >= rows), None)
    if plan is None or 2 * device.store_bytes(plan) > device.free_bytes():
        raise TooLargeError(
            f"size={size} needs buffers of {rows:,} rows, which is more than the kernel or the memory at "
            f"hand can hold. Pass a smaller size. {_memory.SMALLER}"
        )
    return plan.capacity


@cache
def _batchable(layout: Layout, capacity: int, batched: bool) -> Any:
    """Under `vmap` the networks share their loops, as in `complexes_of`. Nested axes become one."""
    run = custom_vmap(partial(_run, layout, capacity, batched))

    @run.def_vmap
    def _(count: int, is_mapped: Any, *arguments: Any) -> tuple[Outcome, Any]:
        def spread(mapped: bool, array: Array) -> Array:
            return array if mapped else jnp.broadcast_to(array, (count, *jnp.shape(array)))

        stack = jax.tree.map(spread, tuple(is_mapped), arguments)
        axes = stack[1].shape[:-1]
        flat = jax.tree.map(lambda array: lax.collapse(array, 0, len(axes)), stack)
        outcome = _batchable(layout, capacity, True)(*flat)
        outcome = jax.tree.map(lambda array: array.reshape(*axes, *array.shape[1:]), outcome)
        return outcome, jax.tree.map(lambda _: True, outcome)

    return run


def _run(
    layout: Layout,
    capacity: int,
    batched: bool,
    weights: Weights,
    packed: Int[Array, "*batch fields"],
    given: Selection,
) -> Outcome:
    """One network's doubt halts a whole batch. It is then marked as failed, and the others go on."""
    plan = limits.plan_for(layout, capacity, batched)

    def unfinished(state: tuple[Any, ...]) -> Array:
        cursor = Cursor(*state[1].T)
        complete = (cursor.layer == len(layout.widths)) & (cursor.located == cursor.used)
        return (~complete & (cursor.needed == 0) & (cursor.collided == 0)).any()

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        store, packed, given = state
        store, packed, given = advance(plan, weights, store, packed, given, jnp.int32(_NO_BUDGET))
        cursor = Cursor(*packed.T)
        cursor = cursor._replace(ruled=cursor.doubts, collided=cursor.collided | (cursor.doubts > 0))
        return store, jnp.stack(cursor, -1), given

    store = empty_store(plan, packed.shape[:-1])
    if given.rows.shape[-1] > plan.window:  # more corners than the loop carries
        store = (jax.vmap(_receive) if batched else _receive)(weights, store, given)
        given = jax.tree.map(lambda part: part[:, : plan.window] if batched else part[: plan.window], given)
    first = (store, packed, given)
    store, packed, _ = lax.while_loop(unfinished, step, first)
    cursor = Cursor(*packed.T)
    return Outcome(store.vertices, cursor.located, cursor.doubts > 0, cursor.collided > 0, cursor.needed > 0)
