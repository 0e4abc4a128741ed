"""The f-vector and the number of linear regions: from the vertices as in the eager call, or cell by cell."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxpoly._extraction import choice
from jaxpoly._float64.carriers import Bits, widened
from jaxpoly._kernel import Vertices, count, hash_terms
from jaxpoly._problem import Problem
from jaxpoly._problem.counting import question_for
from jaxpoly._traced.flags import Flags
from jaxpoly._traced.groups import NOWHERE, Entries, Names, Span, indices, totals
from jaxpoly._traced.model import Model
from jaxpoly._traced.rows import Rows
from jaxpoly._traced.true_cells import TrueCells, max_rows, true_cells


class Known(NamedTuple):
    """Counts that need no cells."""

    cells: Int[Array, " d+1"]  # of each dimension
    is_certain: Bool[Array, ""]  # never for a degenerate network


def known(model: Model, rows: Rows, points: Bits, errors: Bits, *, hidden: bool) -> Known:
    """Of the user's complex, or with `hidden` of that of the hidden neurons alone."""
    if rows.dimension == 2 and model.domain.is_bounded and len(rows.mask) <= max_rows(2):
        return _in_a_polygon(rows.without_output() if hidden else rows, hidden)
    problem = model.pose(widened(model.numbers.exact))
    return from_vertices(problem, rows, widened(points), widened(errors), hidden)


def _in_a_polygon(rows: Rows, hidden: bool) -> Known:
    """By Euler's formula for a disc, which compiles far sooner. A vertex has four edges, less its walls."""
    on_first, on_second = rows.mask & rows.form.is_wall(rows.basis.T)
    vertices, first, second, irregular = totals(rows.mask, on_first, on_second, rows.is_irregular())
    edges = (4 * vertices - first - second) // 2
    cells = jnp.stack([vertices, edges, 1 - vertices + edges])
    return Known(cells, (irregular == 0) & (hidden or rows.form.columns.outputs == 1))


def from_vertices(
    problem: Problem, rows: Rows, points: Float[Array, "rows d"], errors: Float[Array, " rows"], hidden: bool
) -> Known:
    shape = problem.columns.layout.shape
    room = len(rows.mask)
    plan = choice.compiled().plan(shape, room)
    terms = jax.tree.map(jnp.asarray, hash_terms(shape.layout, 0))
    question = jax.tree.map(jnp.asarray, question_for(problem, hidden=hidden, xp=jnp))
    vertices = Vertices(rows.positive, rows.zero, rows.basis, points, errors)
    counts = count(plan, terms, question, vertices, jnp.zeros(room, np.int32), Span.covering(rows.mask).stop)
    is_degenerate = (rows.without_output() if hidden else rows).is_irregular()
    cells = counts.cells[0].astype(np.int32)
    is_certain = (
        ~counts.collided & ~(counts.is_unsure | is_degenerate).any() & (cells == counts.cells[0]).all()
    )
    return Known(cells, is_certain)


def f_vector(rows: Rows, known: Known, ok: Bool[Array, ""]) -> Int[Array, " d+1"]:
    def counted() -> Array:
        cells = true_cells(rows)
        return _count(cells) if rows.form.columns.outputs == 1 else _count_without_matches(cells)

    counts = lax.cond(ok & ~known.is_certain, counted, lambda: known.cells)
    return jnp.where(ok, jnp.pad(counts, (rows.form.lineality, 0)), -1)


def num_regions(rows: Rows, known: Known, ok: Bool[Array, ""]) -> Int[Array, ""]:
    """`known` is of the hidden neurons."""

    def counted() -> Array:
        return _count(true_cells(rows.without_output()))[-1]

    if rows.form.columns.hidden == 0:  # on R^d, that complex has no vertex
        return jnp.where(ok, np.int32(1), -1)
    regions = lax.cond(ok & ~known.is_certain, counted, lambda: known.cells[-1])
    return jnp.where(ok, regions, -1)


def _count(cells: TrueCells) -> Int[Array, " d+1"]:
    def add(entries: Entries, counts: Array) -> Array:
        return counts + _by_dimension(cells.flags, entries, cells.is_first(entries))

    return cells.flags.span.reduce_tiles(add, jnp.zeros(cells.flags.rows.dimension + 1, np.int32))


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

    none = jnp.zeros(cells.flags.rows.dimension + 1, np.int32)
    return span.reduce_tiles(add, (span.empty_table(), none))[1]


def _by_dimension(flags: Flags, entries: Entries, counts: Bool[Array, " tile"]) -> Int[Array, " d+1"]:
    has_dimension = flags.dimension(entries) == indices(flags.rows.dimension + 1)[:, None]
    return (counts & has_dimension).sum(1, dtype=np.int32)
