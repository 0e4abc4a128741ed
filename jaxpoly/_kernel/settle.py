"""The slower tiers, for the candidates that the filter left in doubt."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool

from jaxpoly._kernel.arrays import Array, Scalar, read
from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.signs import Verdicts, filter_signs
from jaxpoly._kernel.solve import Solutions, solve
from jaxpoly._kernel.state import Vertices
from jaxpoly._kernel.weights import Weights
from jaxpoly._kernel.zeros import are_zero


def filter_again(plan: Plan, weights: Weights, doubts: Vertices) -> Verdicts:
    """With the sharpest stretches. The doubts must belong to one layer."""
    tile = Candidates.of(*doubts[:3], plan.xp.ones(len(doubts.error), bool))
    return filter_signs(plan, weights, tile, solve(plan, weights, tile), sharply=plan.shape.is_deep)


def prove_zeros(
    plan: Plan, weights: Weights, filtered: Vertices, wanted: Bool[Array, " tile"]
) -> Bool[Array, " tile"]:
    """If all of a candidate's suspects are zero, the forward pass took the right cell, so its signs hold."""
    return are_zero(plan, weights, Candidates.of(*filtered[:3], wanted), wanted)


def settle_in_tile(
    plan: Plan,
    weights: Weights,
    tile: Candidates,
    solutions: Solutions,
    verdicts: Verdicts,
    is_busy: Bool[Array, " tile"],
) -> Verdicts:
    """Both tiers, inside a compiled program. Ellipsoids are dear, so the doubts are first moved together."""
    if not plan.shape.is_deep:
        return _with_proved_zeros(plan, weights, verdicts, is_busy)

    size = min(plan.window, plan.tile)
    in_doubt = is_busy & ~verdicts.is_certain
    (doubts,) = jnp.nonzero(in_doubt, size=plan.tile + size, fill_value=plan.tile)

    def step(index: Scalar, so_far: Verdicts) -> Verdicts:
        lanes = read(doubts, index * size, size)
        is_used = lanes < plan.tile
        own, solved = jax.tree.map(lambda part: part.take(lanes, -1, mode="clip"), (tile, solutions))
        own = own._replace(basis=jnp.where(is_used, own.basis, 0))
        again = _with_proved_zeros(
            plan, weights, filter_signs(plan, weights, own, solved, sharply=True), is_used
        )
        # The places are distinct: see `GpuPlan.put`.
        places = jnp.where(is_used, lanes, plan.tile + lax.iota(np.int32, size))
        return jax.tree.map(
            lambda old, new: old.at[places].set(new, mode="drop", unique_indices=True), so_far, again
        )

    return plan.loop(0, plan.most((in_doubt.sum(dtype=np.int32) + (size - 1)) // size), step, verdicts)


def _with_proved_zeros(
    plan: Plan, weights: Weights, verdicts: Verdicts, is_busy: Bool[Array, " tile"]
) -> Verdicts:
    wanted = is_busy & ~verdicts.is_certain
    proved = partial(prove_zeros, plan, weights, verdicts.vertices, wanted)
    # Even a GPU takes a real branch here, since the proof is so much work.
    is_proved = lax.cond(plan.anywhere(wanted.any()), proved, lambda: wanted)
    return verdicts._replace(is_certain=verdicts.is_certain | is_proved)
