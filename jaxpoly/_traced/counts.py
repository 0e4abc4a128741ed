"""The f-vector and the number of linear regions: as the search counted them, or else cell by cell."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxpoly._traced.cells import Limits, first_rows, limits_of, without_output
from jaxpoly._traced.groups import holders_of, lower
from jaxpoly._traced.rows import Form, Rows


class Known(NamedTuple):
    """Counts that need no cells. They are the true ones only for a generic network."""

    f_vector: Int[Array, " d+1"]
    has_f_vector: Bool[Array, ""]
    regions: Int[Array, ""]
    has_regions: Bool[Array, ""]


def f_vector(rows: Rows, known: Known, ok: Bool[Array, ""]) -> Int[Array, " d+1"]:
    def counted() -> Array:
        limits = limits_of(first_rows(rows))
        if rows.form.columns.outputs > 1:
            limits = _without_matches(rows.form, limits)
        has_dimension = limits.dimensions == np.arange(rows.dimension + 1, dtype=np.int32)[:, None]
        return (limits.is_true_cell & has_dimension).sum(1, dtype=np.int32)

    counts = lax.cond(ok & ~known.has_f_vector, counted, lambda: known.f_vector)
    return jnp.where(ok, jnp.pad(counts, (rows.form.lineality, 0)), -1)


def num_regions(rows: Rows, known: Known, ok: Bool[Array, ""]) -> Int[Array, ""]:
    def counted() -> Array:
        if rows.form.columns.hidden == 0:  # on R^d, that complex has no vertex
            return jnp.int32(1)
        limits = limits_of(without_output(first_rows(rows)))
        return (limits.is_true_cell & (limits.dimensions == rows.dimension)).sum(dtype=np.int32)

    return jnp.where(ok, lax.cond(ok & ~known.has_regions, counted, lambda: known.regions), -1)


def _without_matches(form: Form, limits: Limits) -> Limits:
    """Merges the cells that only matches between losers keep apart. The largest part gives the dimension."""
    kept = ~form.columns.mask(form.columns.head_bits)
    top = jnp.packbits(form.top_logits(limits.positive, limits.zero), 1)
    names = jnp.hstack([limits.positive & kept, limits.zero & kept, top])
    holders = holders_of(names, limits.is_true_cell)
    is_holder = holders == jnp.arange(len(holders), dtype=np.int32)
    dimensions = -lower(-limits.dimensions, holders, -limits.dimensions)
    return limits._replace(dimensions=dimensions, is_true_cell=limits.is_true_cell & is_holder)
