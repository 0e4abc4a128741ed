"""The device's slower tiers, for the candidates that the filter left in doubt."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from jaxpoly._kernel.candidates import Candidates
from jaxpoly._kernel.plan import BATCH_AXIS, Plan
from jaxpoly._kernel.signs import Verdicts, filter_signs
from jaxpoly._kernel.solve import solve
from jaxpoly._kernel.state import Selection
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights
from jaxpoly._kernel.zeros import are_zero


def settle(plan: Plan, tables: Tables, weights: Weights, doubts: Selection) -> Verdicts:
    """Tries a window of doubts again. A batched plan takes `weights` and `doubts` for many networks."""
    one = partial(_settle, plan, tables)
    return (jax.vmap(one, axis_name=BATCH_AXIS) if plan.batched else one)(weights, doubts)


def _settle(plan: Plan, tables: Tables, weights: Weights, doubts: Selection) -> Verdicts:
    is_busy = doubts.rows >= 0
    tile = Candidates.of(doubts.vertices.positive, doubts.vertices.zero, doubts.vertices.basis, is_busy)
    verdicts = filter_signs(
        plan, tables, weights, tile, solve(plan, tables, weights, tile), sharply=plan.shape.is_deep
    )
    return with_proved_zeros(plan, tables, weights, verdicts, is_busy)


def with_proved_zeros(
    plan: Plan, tables: Tables, weights: Weights, verdicts: Verdicts, is_busy: Bool[Array, " tile"]
) -> Verdicts:
    """If all of a candidate's suspects are zero, the forward pass took the right cell, so its signs hold."""
    vertices = verdicts.vertices
    claims = Candidates.of(vertices.positive, vertices.zero, vertices.basis, is_busy)
    is_proved = are_zero(plan, tables, weights, claims, is_busy & ~verdicts.is_certain)
    return verdicts._replace(is_certain=jnp.logical_or(verdicts.is_certain, is_proved))
