"""The one kernel, run to its end on the device. A doubt that the device cannot settle ends the run."""

from dataclasses import replace
from functools import partial
from math import comb
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Bool, Int

from jaxpoly import _memory
from jaxpoly._caches import remembered
from jaxpoly._errors import JaxpolyError, TooLargeError
from jaxpoly._extraction import choice
from jaxpoly._extraction.strategies import OnCpu, store_bytes
from jaxpoly._kernel import (
    MAX_ROWS,
    Cursor,
    Layout,
    Selection,
    Vertices,
    Weights,
    advance,
    empty_store,
    first_cursor,
    first_vertices,
    hash_terms,
)
from jaxpoly._problem import Problem

_SPARE_ROWS = 768  # enough to count the vertices of a small network, whatever the size
_NO_BUDGET = 2**30


class Outcome(NamedTuple):
    vertices: Vertices
    cursor: Cursor


def launch(problem: Problem, size: int, skip: Bool[Array, ""]) -> Outcome:
    """Finds the vertices, with room for `size` true ones. With `skip`, it stops as after a collision."""
    if not choice.has_float64():
        raise JaxpolyError(
            "size= runs on the device of the surrounding program, and this one has no IEEE float64. "
            "Use a CPU or a GPU, or the eager call, which moves to the CPU by itself."
        )
    layout = problem.columns.layout
    room = _room(problem, size)
    layers = lax.optimization_barrier(problem.layers)  # a classifier's matches are constants; see `sealed`
    weights = replace(problem, layers=layers).weights(layout.shape, jnp)
    corners = problem.domain.corners
    given = first_vertices(
        corners, np.arange(len(corners.basis)), problem.seeds, weights.cutting, layout.shape, jnp
    )
    cursor = Cursor.of(first_cursor(corners, ()))
    cursor = cursor._replace(collided=skip.astype(np.int32), queued=jnp.where(skip, 0, cursor.queued))
    return _batchable(choice.compiled(), layout, room, False)(weights, jnp.stack(cursor), given)


def _rows(problem: Problem, size: int) -> int:
    """The rows that `size` true vertices may take, with those at infinity and on matches that decide nothing.

    Each factor is twice what it would be if the neurons were hyperplanes.
    """
    columns, d = problem.columns, problem.columns.dimension
    planes, factor = len(columns.bits) + d, 1.0
    if columns.outputs > 1:
        factor *= 2 * comb(planes, d) / comb(planes - columns.outputs + 2, d)
    if not problem.domain.is_bounded:  # the narrower a layer, the more of the later neurons are parallel
        narrowest = max(min((layer.units for layer in problem.layers[:-1] if layer.neurons), default=d), d)
        factor *= 2 * comb(narrowest + 2, d) / comb(narrowest, d)
    return min(int(factor * size), 4 * (size + comb(planes, d))) + _SPARE_ROWS + max(2**d, columns.corners)


def _room(problem: Problem, size: int) -> int:
    room = _rows(problem, size)
    strategy = choice.compiled()
    plan = strategy.plan(problem.columns.layout.shape, room)
    if room > MAX_ROWS or 2 * store_bytes(plan) > strategy.free_bytes():
        raise TooLargeError(
            f"size={size} needs buffers of {room:,} rows, which is more than the kernel or the memory at "
            f"hand can hold. Pass a smaller size. {_memory.SMALLER}"
        )
    return 256 * -(-room // 256)


@remembered
def _batchable(strategy: OnCpu, layout: Layout, room: int, batched: bool) -> Any:
    """Under `vmap` the networks share their loops, as in `complexes_of`. Nested axes become one."""
    run = custom_vmap(partial(_run, strategy, layout, room, batched))

    @run.def_vmap
    def _(count: int, is_mapped: Any, *arguments: Any) -> tuple[Outcome, Any]:
        def spread(mapped: bool, array: Array) -> Array:
            return array if mapped else jnp.broadcast_to(array, (count, *jnp.shape(array)))

        weights, cursor, given = jax.tree.map(spread, tuple(is_mapped), arguments)
        axes = cursor.shape[:-1]
        flat = jax.tree.map(lambda array: lax.collapse(array, 0, len(axes)), (weights, cursor, given))
        outcome = _batchable(strategy, layout, room, True)(*flat)
        outcome = jax.tree.map(lambda array: array.reshape(*axes, *array.shape[1:]), outcome)
        return outcome, jax.tree.map(lambda _: True, outcome)

    return run


def _run(
    strategy: OnCpu,
    layout: Layout,
    room: int,
    batched: bool,
    weights: Weights,
    packed: Int[Array, "*batch fields"],
    given: Selection,
) -> Outcome:
    plan = (strategy.plan_in_step if batched else strategy.plan)(layout.shape, room)
    plan = replace(plan, settles=True, without_host=True)
    terms = jax.tree.map(jnp.asarray, hash_terms(layout, 0))
    store = empty_store(plan, packed.shape[:-1])
    store, packed, _ = advance(plan, terms, jnp.int32(_NO_BUDGET), weights, store, packed, given)
    # The rows past the room are scratch, and a batch has another number of them.
    vertices = jax.tree.map(lambda part: lax.slice_in_dim(part, 0, room, axis=int(batched)), store.vertices)
    return Outcome(vertices, Cursor.of(packed))
