"""The device's slower tiers, for the candidates that the filter left in doubt."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.plan import BATCH_AXIS, Plan, Scalar
from jaxpoly._kernel.signs import Verdicts, filter_signs
from jaxpoly._kernel.solve import Solutions, solve
from jaxpoly._kernel.state import Selection, take
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights
from jaxpoly._kernel.zeros import are_zero


class Settled(NamedTuple):
    verdicts: Verdicts
    loop_tests: Scalar  # as in `Cursor`


def settle(plan: Plan, tables: Tables, weights: Weights, doubts: Selection) -> Settled:
    """Tries a window of doubts again. A batched plan takes `weights` and `doubts` for many networks."""
    one = partial(_settle, plan, tables)
    return (jax.vmap(one, axis_name=BATCH_AXIS) if plan.batched else one)(weights, doubts)


def _settle(plan: Plan, tables: Tables, weights: Weights, doubts: Selection) -> Settled:
    is_busy = doubts.rows >= 0
    tile = Candidates.of(doubts.vertices.positive, doubts.vertices.zero, doubts.vertices.basis, is_busy)
    verdicts = filter_signs(plan, tables, weights, tile, solve(plan, tables, weights, tile))
    return _with_proved_zeros(plan, tables, weights, verdicts, is_busy)


def settle_in_tile(
    plan: Plan,
    tables: Tables,
    weights: Weights,
    tile: Candidates,
    solutions: Solutions,
    verdicts: Verdicts,
    is_busy: Bool[Array, " tile"],
) -> Settled:
    """What `settle` does, on the spot. Ellipsoids are dear, so the doubts are first moved together."""
    if not plan.shape.is_deep:
        return _with_proved_zeros(plan, tables, weights, verdicts, is_busy)

    size = min(plan.window, plan.tile)
    in_doubt = is_busy & ~verdicts.is_certain
    (doubts,) = jnp.nonzero(in_doubt, size=plan.tile + size, fill_value=plan.tile)

    def step(index: Scalar, so_far: Settled) -> Settled:
        lanes = lax.dynamic_slice_in_dim(doubts, index * size, size)
        is_used = lanes < plan.tile
        own, solved = jax.tree.map(partial(_of_lanes, lanes), (tile, solutions))
        own = own._replace(basis=jnp.where(is_used, own.basis, 0))
        again = filter_signs(plan, tables, weights, own, solved, sharply=True)
        again, tests = _with_proved_zeros(plan, tables, weights, again, is_used)
        places = jnp.where(is_used, lanes, plan.tile + lax.iota(np.int32, size))  # distinct: see `Plan.put`
        merged = jax.tree.map(
            lambda old, new: old.at[places].set(new, mode="drop", unique_indices=True), so_far.verdicts, again
        )
        return Settled(merged, so_far.loop_tests + tests)

    steps = plan.most((in_doubt.sum(dtype=np.int32) + (size - 1)) // size)
    return lax.fori_loop(jnp.int32(0), steps, step, Settled(verdicts, steps + 1))


def _of_lanes(lanes: Int[Array, " window"], array: Array) -> Array:
    return take(array, ..., jnp.minimum(lanes, array.shape[-1] - 1))


def _with_proved_zeros(
    plan: Plan, tables: Tables, weights: Weights, verdicts: Verdicts, is_busy: Bool[Array, " tile"]
) -> Settled:
    """If all of a candidate's suspects are zero, the forward pass took the right cell, so its signs hold."""
    vertices = verdicts.vertices
    wanted = is_busy & ~verdicts.is_certain

    def proved() -> tuple[Bool[Array, " tile"], Scalar]:
        claims = Candidates.of(vertices.positive, vertices.zero, vertices.basis, is_busy)
        return are_zero(plan, tables, weights, claims, wanted)

    is_proved, primes = lax.cond(plan.anywhere(wanted.any()), proved, lambda: (wanted, jnp.int32(-1)))
    # The branch is one test. The loop in it has one for each prime, and one more.
    return Settled(verdicts._replace(is_certain=verdicts.is_certain | is_proved), primes + 2)
