"""The kernel's loop: propose, solve, filter."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Int

from jaxpoly._blocks import in_threads
from jaxpoly._kernel.arrays import Array, Scalar, entry, read, take, write
from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.halves import HashTerms
from jaxpoly._kernel.plan import Flag, Plan
from jaxpoly._kernel.propose import propose
from jaxpoly._kernel.settle import settle_in_tile
from jaxpoly._kernel.signs import Verdicts, filter_signs
from jaxpoly._kernel.solve import solve
from jaxpoly._kernel.state import Cursor, Selection, Store, empty_store
from jaxpoly._kernel.weights import Weights

Packed = Int[Array, "*batch fields"]  # a Cursor, as one array


def advance(
    plan: Plan,
    terms: HashTerms,
    budget: Scalar,
    weights: Weights,
    store: Store,
    cursor: Packed,
    given: Selection,
) -> tuple[Store, Packed, Selection]:
    """Writes the given vertices, then works until it is done, in doubt, or `budget` solves further.

    `given` holds the domain's corners, or doubts that have been settled. The next doubts come back. With a
    batched plan, every argument after the budget has a leading axis over networks. JAX needs x64 enabled.
    """
    if plan.in_turn:
        return _in_turn(replace(plan, batched=False), terms, budget, weights, store, cursor, given)
    return plan.over_networks(partial(_advance, plan, terms, budget), weights, store, cursor, given)


def _advance(
    plan: Plan,
    terms: HashTerms,
    budget: Scalar,
    weights: Weights,
    store: Store,
    packed: Packed,
    given: Selection,
) -> tuple[Store, Packed, Selection]:
    xp = plan.xp
    cursor = Cursor.of(packed)
    cursor = cursor._replace(layer=plan.most(cursor.layer), round=plan.most(cursor.round))
    limit = cursor.solved + budget

    def goes_on(state: tuple[Store, Cursor]) -> Flag:
        _, cursor = state
        has_work = ~cursor.has_failed & ((cursor.layer < plan.shape.layers) | (cursor.solved < cursor.queued))
        needs_host = (cursor.settled < cursor.doubts) | (cursor.solved >= limit)
        return plan.anywhere(has_work) & ~plan.anywhere(needs_host)

    def one_round(state: tuple[Store, Cursor]) -> tuple[Store, Cursor]:
        """Of Lemma 23, or the rest of one that the last launch left."""
        store, cursor = propose(plan, terms, weights, *state)
        return _solve_and_filter(plan, weights, store, cursor, xp.minimum(cursor.queued, limit))

    store = _receive(plan, store, given, is_first=plan.most(cursor.solved) == 0)
    store, cursor = plan.repeat(goes_on, one_round, (store, cursor))

    places = plan.lanes(cursor.settled, cursor.doubts, plan.window)
    rows = xp.where(places < cursor.doubts, take(store.doubts, places), -1)
    doubts = Selection(rows, store.vertices.map(lambda buffer: take(buffer, rows)))
    return store, xp.stack(cursor).astype(np.int32), doubts


def _receive(plan: Plan, store: Store, given: Selection, is_first: Flag) -> Store:
    """The corners are the first rows, and all are queued."""
    is_used = given.rows >= 0
    store = store._replace(
        vertices=store.vertices.map(lambda old, new: plan.put(old, given.rows, new, is_used), given.vertices),
        queue=plan.put(store.queue, given.rows, given.rows, is_used & is_first),
    )
    if plan.xp is np or plan.without_host:
        return store  # it is new

    def cleared(_: Scalar, segments: Array) -> Array:
        """An earlier run may have left some."""
        return plan.xp.zeros_like(segments)

    # A loop of one step or none writes in place, where a branch would copy.
    return store._replace(segments=plan.over_layers(is_first.astype(np.int32), 1, cleared, store.segments))


class _Tile(NamedTuple):
    rows: Int[Array, " tile"]  # -1 in an idle lane
    candidates: Candidates


def _solve_and_filter(
    plan: Plan, weights: Weights, store: Store, cursor: Cursor, stop: Scalar
) -> tuple[Store, Cursor]:
    """Takes the queue up to `stop`, a tile at a time. What is not certified is listed as in doubt."""

    def gathered(store: Store, at: Scalar, size: int = plan.tile) -> _Tile:
        is_busy = plan.lanes(at, stop, size) < stop
        rows = plan.xp.where(is_busy, read(store.queue, at, len(is_busy)), -1)
        positive, zero, basis = (plan.gather(part, rows) for part in store.vertices[:3])
        return _Tile(rows, Candidates.of(positive, zero, basis, is_busy))

    def step(at: Scalar, state: tuple[_Tile, Store, Scalar]) -> tuple[_Tile, Store, Scalar]:
        tile, store, doubted = state
        store, doubted = _stored(plan, store, doubted, *_judged(plan, weights, tile))
        # The next tile is gathered only now. XLA can then see that no write to a buffer comes between a read
        # and its use, and need not copy the whole buffer.
        return gathered(store, plan.xp.minimum(at + plan.tile, stop)), store, doubted

    doubted = cursor.doubts
    if plan.threads > 1 and (count := int(stop - cursor.solved)) > plan.tile // 2:
        size = ceil(count / (plan.threads * ceil(count / (plan.threads * plan.tile))))  # as many for each
        tiles = map(partial(gathered, store, size=size), range(cursor.solved, stop, size))
        for judged in in_threads(partial(_judged, plan, weights), tiles, plan.threads):
            store, doubted = _stored(plan, store, doubted, *judged)
    else:
        first = gathered(store, cursor.solved), store, doubted
        _, store, doubted = plan.over_tiles(cursor.solved, stop, plan.tile, step, first)
    cursor = cursor._replace(solved=stop, doubts=doubted)
    if plan.without_host:  # nobody else will settle them
        cursor = cursor._replace(settled=doubted, abandoned=(doubted > 0).astype(np.int32))
    return store, cursor


def _judged(plan: Plan, weights: Weights, tile: _Tile) -> tuple[Int[Array, " tile"], Verdicts]:
    rows, candidates = tile
    solutions = solve(plan, weights, candidates)
    verdicts = filter_signs(plan, weights, candidates, solutions)
    if plan.settles:
        verdicts = settle_in_tile(plan, weights, candidates, solutions, verdicts, rows >= 0)
    return rows, verdicts


def _stored(
    plan: Plan, store: Store, doubted: Scalar, rows: Int[Array, " tile"], verdicts: Verdicts
) -> tuple[Store, Scalar]:
    """Writes the certain vertices, and lists the others after the `doubted` so far."""
    is_busy = rows >= 0

    def written(buffer: Array, part: Array) -> Array:
        is_known = buffer is store.vertices.basis
        return buffer if is_known else plan.put(buffer, rows, part, is_busy & verdicts.is_certain)

    doubts, doubted = plan.append(store.doubts, doubted, rows, is_busy & ~verdicts.is_certain)
    return store._replace(vertices=store.vertices.map(written, verdicts.vertices), doubts=doubts), doubted


def _in_turn(
    plan: Plan,
    terms: HashTerms,
    budget: Scalar,
    weights: Weights,
    stores: Store,
    packed: Packed,
    given: Selection,
) -> tuple[Store, Packed, Selection]:
    """Advances one network of a batch after another. Their scratch stays in the cache, and none waits."""

    def step(lasting: tuple, own: tuple) -> tuple[tuple, tuple[Packed, Selection]]:
        index, weights, packed, given = own
        vertices, queue, doubts = jax.tree.map(lambda part: entry(part, index), lasting)
        store = empty_store(plan)._replace(vertices=vertices, queue=queue, doubts=doubts)
        store, packed, given = _advance(plan, terms, budget, weights, store, packed, given)
        lasting = jax.tree.map(lambda old, new: write(old, index, new[None]), lasting, store[:3])
        return lasting, (packed, given)

    indices = lax.iota(np.int32, len(packed))
    lasting, (packed, given) = lax.scan(step, stores[:3], (indices, weights, packed, given))
    return Store._make((*lasting, *stores[3:])), packed, given
