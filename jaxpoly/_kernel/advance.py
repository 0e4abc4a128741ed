"""The kernel's loop: propose, solve, filter."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt32

from jaxpoly._kernel.assemble import assemble, equations
from jaxpoly._kernel.lanes import running
from jaxpoly._kernel.propose import propose, stuck
from jaxpoly._kernel.signs import error_radius, evaluate, zero_coordinates
from jaxpoly._kernel.solve import coordinates, guesses, solve
from jaxpoly._kernel.state import BATCH_AXIS, Cursor, Plan, Selection, Store, Vertices, put, read, take, write
from jaxpoly._kernel.weights import Weights

Packed = Int[Array, " fields"]  # a Cursor, as one array


def advance(
    plan: Plan, weights: Weights, store: Store, cursor: Packed, given: Selection, budget: Int[Array, ""]
) -> tuple[Store, Packed, Selection]:
    """Writes the given vertices, then works until it is done, in doubt, or `budget` vertices further.

    `given` holds the first vertices, or the host's rulings. The next doubts come back. With a batched plan,
    every argument but the budget has a leading axis over networks. Call it with x64 enabled.
    """
    one = partial(_advance, plan, budget)
    return (jax.vmap(one, axis_name=BATCH_AXIS) if plan.batched else one)(weights, store, cursor, given)


def _advance(
    plan: Plan, budget: Int[Array, ""], weights: Weights, store: Store, packed: Packed, given: Selection
) -> tuple[Store, Packed, Selection]:
    cursor = Cursor(*packed)
    cursor = cursor._replace(layer=plan.most(cursor.layer), round=plan.most(cursor.round))
    limit = cursor.located + budget

    def all_of(condition: Array) -> Array:
        return plan.most((~condition).astype(np.int32)) == 0

    def unfinished(state: tuple[Store, Cursor]) -> Array:
        cursor = state[1]
        complete = (cursor.layer == len(plan.layout.widths)) & all_of(cursor.located == cursor.used)
        free = all_of((cursor.doubts == cursor.ruled) & (cursor.located < limit))
        return free & ~complete & ~stuck(plan, cursor)

    def step(state: tuple[Store, Cursor]) -> tuple[Store, Cursor]:
        store, cursor = state
        store, cursor = propose(plan, weights, store, cursor, ready=all_of(cursor.located == cursor.used))
        return _solve_and_filter(plan, weights, store, cursor, jnp.minimum(cursor.used, limit))

    store, cursor = lax.while_loop(unfinished, step, (_receive(weights, store, given), cursor))

    queue = cursor.ruled + np.arange(plan.window, dtype=np.int32)
    rows = jnp.where(queue < cursor.doubts, take(store.doubts, queue), plan.capacity - 1)
    return store, jnp.stack(cursor), Selection(rows, Vertices(*(take(part, rows) for part in store.vertices)))


def _receive(weights: Weights, store: Store, given: Selection) -> Store:
    new = given.vertices._replace(positive=given.vertices.positive & weights.signed)
    vertices = jax.tree.map(lambda buffer, rows: buffer.at[given.rows].set(rows), store.vertices, new)
    return store._replace(vertices=vertices, copied=store.copied.at[given.rows].set(False))


class _Tile(NamedTuple):
    """The next candidates that are not copies. Idle lanes have the last row."""

    start: Int[Array, ""]  # they are all those from this row ...
    stop: Int[Array, ""]  # ... up to this one
    rows: Int[Array, " tile"]
    positive: UInt32[Array, "words tile"]
    zero: UInt32[Array, "words tile"]
    basis: Int[Array, "d tile"]


def _solve_and_filter(
    plan: Plan, weights: Weights, store: Store, cursor: Cursor, stop: Int[Array, ""]
) -> tuple[Store, Cursor]:
    """Gives the candidates before row `stop` their points and their signs, a tile at a time."""
    # The cursor moves on to the next layer as soon as the last round of this one is proposed.
    layer, listed = jnp.maximum(cursor.layer - (cursor.round == 0), 0), equations(weights)

    # Each tile is gathered at the end of the step before, for the reason that `Plan.rewriting` gives.
    def step(state: tuple[_Tile, Store, Array]) -> tuple[_Tile, Store, Array]:
        tile, store, doubts = state
        busy = tile.rows < plan.capacity - 1

        rows, exposure = assemble(plan, weights, listed, tile.positive, jnp.where(busy, tile.basis, 0))
        solution = solve(rows, guesses(plan.layout, weights, tile.positive))

        structural = tile.zero.at[0].set(tile.zero[0] | zero_coordinates(plan.layout, weights, tile.basis))
        signs = evaluate(plan, weights, solution.point, tile.positive, structural, layer)
        radius = error_radius(weights, solution, exposure, signs.norms)
        passes = signs.margin > 1.01 * (radius + weights.drift)

        point, error = coordinates(weights, solution.point, radius, structural[0])
        found = {"positive": signs.positive.T, "zero": signs.zero.T, "point": point.T, "error": error}
        vertices = {
            name: put(getattr(store.vertices, name), tile.rows, found[name], passes) for name in found
        }
        queue = doubts + running((busy & ~passes).astype(float)).astype(np.int32)
        store = store._replace(
            vertices=store.vertices._replace(**vertices),
            doubts=put(store.doubts, queue - 1, tile.rows, busy & ~passes),
            segments=write(store.segments, tile.start, jnp.zeros(plan.span, np.uint64)),
        )
        return _gather(plan, store, tile.stop, stop), store, queue[-1]

    first = _gather(plan, store, cursor.located, stop), store, cursor.doubts
    _, store, doubts = lax.while_loop(lambda state: plan.most(stop - state[0].start) > 0, step, first)
    return store, cursor._replace(located=stop, doubts=doubts)


def _gather(plan: Plan, store: Store, start: Int[Array, ""], stop: Int[Array, ""]) -> _Tile:
    span = start + np.arange(plan.span, dtype=np.int32)
    lacking = (span < stop) & ~read(store.copied, start, plan.span)
    places = running(lacking.astype(float)).astype(np.int32) - 1
    # One lane more than a tile shows where the next starts, and another takes the rest.
    rows = put(jnp.full(plan.tile + 2, plan.capacity - 1, np.int32), places, span, lacking)
    end = jnp.minimum(jnp.minimum(start + plan.span, stop), rows[plan.tile])
    rows = rows[: plan.tile]
    return _Tile(start, end, rows, *(take(part, rows).T for part in store.vertices[:3]))
