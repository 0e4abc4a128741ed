"""The f-vector and the number of linear regions: as the search counted them, or else cell by cell."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxpoly._traced.flags import Flags
from jaxpoly._traced.groups import NOWHERE, Entries, Names, indices
from jaxpoly._traced.rows import Rows
from jaxpoly._traced.true_cells import TrueCells, true_cells


class Known(NamedTuple):
    """Counts that need no cells. They are the true ones only for a generic network."""

    f_vector: Int[Array, " d+1"]
    has_f_vector: Bool[Array, ""]
    regions: Int[Array, ""]
    has_regions: Bool[Array, ""]


def f_vector(rows: Rows, known: Known, ok: Bool[Array, ""]) -> Int[Array, " d+1"]:
    def counted() -> Array:
        cells = true_cells(rows)
        return _count(cells) if rows.form.columns.outputs == 1 else _count_without_matches(cells)

    counts = lax.cond(ok & ~known.has_f_vector, counted, lambda: known.f_vector)
    return jnp.where(ok, jnp.pad(counts, (rows.form.lineality, 0)), -1)


def num_regions(rows: Rows, known: Known, ok: Bool[Array, ""]) -> Int[Array, ""]:
    def counted() -> Array:
        if rows.form.columns.hidden == 0:  # on R^d, that complex has no vertex
            return jnp.int32(1)
        return _count(true_cells(rows.without_output()))[-1]

    return jnp.where(ok, lax.cond(ok & ~known.has_regions, counted, lambda: known.regions), -1)


def _count(cells: TrueCells) -> Int[Array, " d+1"]:
    def add(entries: Entries, counts: Array) -> Array:
        return counts + _by_dimension(cells.flags, entries, cells.is_first(entries))

    return cells.flags.span.fold(add, jnp.zeros(cells.flags.rows.dimension + 1, np.int32))


def _count_without_matches(cells: TrueCells) -> Int[Array, " d+1"]:
    """Cells that only matches between losers keep apart are parts of one, with the most of their dimensions.

    So this goes backward through the flags, and counts the first part that it meets.
    """
    span = cells.flags.span
    form = cells.flags.rows.form
    kept = ~form.columns.mask(form.columns.head_bits)

    def backward(steps: Entries) -> Entries:
        return jnp.where(steps == NOWHERE, NOWHERE, span.stop - 1 - steps)

    def names(steps: Entries) -> Names:
        positive, zero = cells.signs(backward(steps))
        return positive & kept, zero & kept, form.top_logits(positive, zero)

    def add(steps: Entries, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, counts = state
        is_part = cells.is_first(backward(steps))
        table, holders = span.look_up(table, names, jnp.where(is_part, steps, NOWHERE))
        return table, counts + _by_dimension(cells.flags, backward(steps), is_part & (holders == steps))

    return span.fold(add, (span.empty_table(), jnp.zeros(cells.flags.rows.dimension + 1, np.int32)))[1]


def _by_dimension(flags: Flags, entries: Entries, counts: Bool[Array, " tile"]) -> Int[Array, " d+1"]:
    has_dimension = flags.dimension(entries) == indices(flags.rows.dimension + 1)[:, None]
    return (counts & has_dimension).sum(1, dtype=np.int32)
