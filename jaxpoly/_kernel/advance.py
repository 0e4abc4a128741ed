"""The kernel's loop: propose, solve, filter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.lanes import running
from jaxpoly._kernel.plan import BATCH_AXIS, Plan, Scalar
from jaxpoly._kernel.propose import propose
from jaxpoly._kernel.settle import Settled, settle_in_tile
from jaxpoly._kernel.signs import filter_signs
from jaxpoly._kernel.solve import solve
from jaxpoly._kernel.state import Cursor, Selection, Store, Vertices, empty_store, entry, read, take, write
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights

Packed = Int[Array, " fields"]  # a Cursor, as one array
Judge = Callable[[Candidates, Bool[Array, " tile"]], Settled]  # it is told which lanes are busy


def advance(
    plan: Plan,
    tables: Tables,
    budget: Scalar,
    weights: Weights,
    store: Store,
    cursor: Packed,
    given: Selection,
) -> tuple[Store, Packed, Selection]:
    """Writes the given vertices, then works until it is done, in doubt, or `budget` solves further.

    `given` holds the domain's corners, or doubts that have been settled. The next doubts come back. With a
    batched plan, every argument after the budget has a leading axis over networks. Call it with x64 enabled.
    """
    if plan.in_turn:
        return _in_turn(replace(plan, batched=False), tables, budget, weights, store, cursor, given)
    one = partial(_advance, plan, tables, budget)
    return (jax.vmap(one, axis_name=BATCH_AXIS) if plan.batched else one)(weights, store, cursor, given)


def _round(
    plan: Plan, tables: Tables, weights: Weights, limit: Scalar, state: tuple[Store, Cursor]
) -> tuple[Store, Cursor]:
    """One round of Lemma 23, or the rest of one that the last launch left."""
    store, cursor = state

    def solve_and_filter(tile: Candidates, is_busy: Bool[Array, " tile"]) -> Settled:
        solutions = solve(plan, tables, weights, tile)
        verdicts = filter_signs(plan, tables, weights, tile, solutions)
        if not plan.settles:
            return Settled(verdicts, jnp.int32(0))
        return settle_in_tile(plan, tables, weights, tile, solutions, verdicts, is_busy)

    store, cursor = propose(plan, tables, weights, store, cursor)
    return _for_each_tile(plan, solve_and_filter, store, cursor, jnp.minimum(cursor.queued, limit))


def _advance(
    plan: Plan,
    tables: Tables,
    budget: Scalar,
    weights: Weights,
    store: Store,
    packed: Packed,
    given: Selection,
) -> tuple[Store, Packed, Selection]:
    cursor = Cursor.of(packed)
    cursor = cursor._replace(layer=plan.most(cursor.layer), round=plan.most(cursor.round))
    limit = cursor.solved + budget

    def goes_on(state: tuple[Store, Cursor]) -> Bool[Array, ""]:
        _, cursor = state
        has_work = ~cursor.has_failed & ((cursor.layer < tables.layers) | (cursor.solved < cursor.queued))
        needs_host = (cursor.settled < cursor.doubts) | (cursor.solved >= limit)
        return plan.anywhere(has_work) & ~plan.anywhere(needs_host)

    store = _receive(plan, store, given, is_first=plan.most(cursor.solved) == 0)
    store, cursor = lax.while_loop(goes_on, partial(_round, plan, tables, weights, limit), (store, cursor))

    places = cursor.settled + lax.iota(np.int32, plan.window)
    rows = jnp.where(places < cursor.doubts, take(store.doubts, places), -1)
    return store, jnp.stack(cursor), Selection(rows, Vertices(*(take(part, rows) for part in store.vertices)))


def _in_turn(
    plan: Plan,
    tables: Tables,
    budget: Scalar,
    weights: Weights,
    stores: Store,
    packed: Int[Array, "networks fields"],
    given: Selection,
) -> tuple[Store, Int[Array, "networks fields"], Selection]:
    """Advances one network of a batch after another. Their scratch stays in the cache, and none waits."""

    def step(lasting: tuple, own: tuple) -> tuple[tuple, tuple[Packed, Selection]]:
        index, weights, packed, given = own
        vertices, queue, doubts = jax.tree.map(lambda part: entry(part, index), lasting)
        store = empty_store(plan)._replace(vertices=vertices, queue=queue, doubts=doubts)
        store, packed, given = _advance(plan, tables, budget, weights, store, packed, given)
        lasting = jax.tree.map(lambda old, new: write(old, index, new[None]), lasting, store[:3])
        return lasting, (packed, given)

    indices = lax.iota(np.int32, len(packed))
    lasting, (packed, given) = lax.scan(step, stores[:3], (indices, weights, packed, given))
    return Store._make((*lasting, *stores[3:])), packed, given


def _receive(plan: Plan, store: Store, given: Selection, is_first: Bool[Array, ""]) -> Store:
    def cleared(_: Scalar, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
        """The corners are the first rows, and all are queued. An earlier run may have left segments."""
        return lax.iota(np.int32, plan.rows), jnp.zeros_like(buffers[1])

    # A loop of one step or none writes in place, where a branch would copy.
    queue, segments = plan.over_slots(is_first.astype(np.int32), 1, cleared, (store.queue, store.segments))
    vertices = jax.tree.map(
        lambda buffer, part: plan.put(buffer, given.rows, part, given.rows >= 0),
        store.vertices,
        given.vertices,
    )
    return store._replace(vertices=vertices, queue=queue, segments=segments)


class _Tile(NamedTuple):
    rows: Int[Array, " tile"]  # -1 in an idle lane
    candidates: Candidates


def _for_each_tile(
    plan: Plan, judge: Judge, store: Store, cursor: Cursor, stop: Scalar
) -> tuple[Store, Cursor]:
    """Takes the queue up to `stop` through `judge`. What it certifies is stored, and the rest is in doubt."""

    def gathered(store: Store, at: Scalar) -> _Tile:
        is_busy = at + lax.iota(np.int32, plan.tile) < stop
        rows = jnp.where(is_busy, read(store.queue, at, plan.tile), -1)
        vertices = Vertices(*(take(part, rows) for part in store.vertices))
        return _Tile(rows, Candidates.of(vertices.positive, vertices.zero, vertices.basis, is_busy))

    def step(at: Scalar, state: tuple[_Tile, Store, Scalar, Scalar]) -> tuple[_Tile, Store, Scalar, Scalar]:
        tile, store, doubts, tests = state
        is_busy = tile.rows >= 0
        (found, is_certain), own_tests = judge(tile.candidates, is_busy)
        in_doubt = is_busy & ~is_certain
        doubts += running(in_doubt.astype(float)).astype(np.int32)
        stored = jax.tree.map(
            lambda old, new: plan.put(old, tile.rows, new, is_busy & is_certain), store.vertices, found
        )
        store = store._replace(
            vertices=stored._replace(basis=store.vertices.basis),
            doubts=plan.put(store.doubts, doubts - 1, tile.rows, in_doubt),
        )
        # The next tile is gathered only now. XLA can then see that no write to a buffer comes between a read
        # and its use, and need not copy the whole buffer.
        return gathered(store, jnp.minimum(at + plan.tile, stop)), store, doubts[-1], tests + own_tests

    first = gathered(store, cursor.solved), store, cursor.doubts, cursor.loop_tests
    _, store, doubts, tests = plan.over_tiles(cursor.solved, stop, step, first)
    tests += plan.loop_tests(cursor.solved, stop) + 1
    cursor = cursor._replace(solved=stop, doubts=doubts, loop_tests=tests)
    if plan.careful:  # nobody else will settle them
        cursor = cursor._replace(settled=doubts, abandoned=(doubts > 0).astype(np.int32))
    return store, cursor
