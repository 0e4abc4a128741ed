"""The kernel's loop: propose, solve, filter."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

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
        return (
            ~complete
            & ~stuck(plan, cursor)
            & all_of((cursor.doubts == cursor.ruled) & (cursor.located < limit))
        )

    def step(state: tuple[Store, Cursor]) -> tuple[Store, Cursor]:
        store, cursor = state
        store, cursor = propose(plan, weights, store, cursor, ready=all_of(cursor.located == cursor.used))
        return _solve_and_filter(plan, weights, store, cursor, jnp.minimum(cursor.used, limit))

    vertices = jax.tree.map(
        lambda buffer, rows: buffer.at[given.rows].set(rows), store.vertices, given.vertices
    )
    store, cursor = lax.while_loop(unfinished, step, (store._replace(vertices=vertices), cursor))

    queue = cursor.ruled + np.arange(plan.window, dtype=np.int32)
    rows = jnp.where(queue < cursor.doubts, take(store.doubts, queue), plan.capacity - 1)
    return store, jnp.stack(cursor), Selection(rows, Vertices(*(take(part, rows) for part in store.vertices)))


def _solve_and_filter(
    plan: Plan, weights: Weights, store: Store, cursor: Cursor, stop: Int[Array, ""]
) -> tuple[Store, Cursor]:
    """Gives the candidates before row `stop` their points and their signs, a tile at a time."""
    layout, lanes = plan.layout, np.arange(plan.tile, dtype=np.int32)
    # The cursor moves on to the next layer as soon as the last round of this one is proposed.
    layer = jnp.maximum(cursor.layer - (cursor.round == 0), 0)
    listed = equations(weights)
    proposed = (cursor.layer > 0) | (cursor.round > 0)

    def fetch(at: Array, carry: tuple[Store, Array]) -> list[Array]:
        return [read(part, at, plan.tile).T for part in carry[0].vertices[:3]]

    def step(at: Array, candidates: list[Array], carry: tuple[Store, Array]) -> tuple[Store, Array]:
        (positive, zero, basis), (store, doubts) = candidates, carry

        rows, exposure = assemble(plan, weights, listed, positive, jnp.where(at + lanes < stop, basis, 0))
        solution = solve(rows, guesses(layout, weights, positive))

        structural = zero.at[0].set(zero[0] | zero_coordinates(layout, weights, basis))
        signs = evaluate(plan, weights, solution.point, positive, structural, layer)
        radius = error_radius(weights, solution, exposure, signs.norms)
        lacking = (at + lanes < stop) & ~(proposed & read(store.copied, at, plan.tile))
        passes = lacking & (signs.margin > 1.01 * (radius + weights.drift))

        point, error = coordinates(weights, solution.point, radius, structural[0])

        doubted = lacking & ~passes
        queue = doubts + running(doubted.astype(float)).astype(np.int32)
        vertices = store.vertices._replace(
            positive=write(
                store.vertices.positive, at, jnp.where(passes, signs.positive, positive).T & weights.signed
            ),
            zero=write(store.vertices.zero, at, jnp.where(passes, signs.zero, zero).T),
            point=write(store.vertices.point, at, point.T),
            error=write(store.vertices.error, at, error),
        )
        return store._replace(
            vertices=vertices,
            doubts=put(store.doubts, queue - 1, at + lanes, doubted),
            segments=write(store.segments, at, jnp.zeros(plan.tile, np.uint64)),
        ), queue[-1]

    store, doubts = plan.rewriting(cursor.located, stop, plan.tile, fetch, step, (store, cursor.doubts))
    return store, cursor._replace(located=stop, doubts=doubts)
