"""From the user's weights to the true vertices and their verdict. Nothing here is differentiable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jaxtyping import Bool, Float, Int, Int8

from jaxpoly._bits import is_finite, unpack
from jaxpoly._float64.carriers import Bits, widened
from jaxpoly._kernel import Vertices, choose_seeds
from jaxpoly._problem.problem import Problem
from jaxpoly._traced.counts import from_vertices
from jaxpoly._traced.groups import NOWHERE, Entries, Names, Span, first_indices, indices, put, take, totals
from jaxpoly._traced.launch import Outcome, launch
from jaxpoly._traced.model import Screened
from jaxpoly._traced.rows import Form, Rows
from jaxpoly._traced.status import Code, Status
from jaxpoly._traced.true_cells import max_rows

# The most that a vertex's error bound may be: relative, beyond norm 1. True errors are far below the bound.
_ACCURACY = 1e-3
_SHARP = 2.0**-36  # the relative error of a normal that `choose_seeds` has room for


class Found(NamedTuple):
    rows: Rows  # none is in use unless `ok`
    points: Bits  # (rows, d)
    errors: Bits  # (rows,)
    is_vertex: Bool[Array, " rows"]  # one row for each of the user's vertices
    ok: Bool[Array, ""]
    status: Status


class Listed(NamedTuple):
    """The user's vertices, then zeros."""

    rows: Rows
    points: Bits  # (size, d)
    signs: Int8[Array, "size N"]


def search(network: Screened, largest: Bits, *, size: int) -> Found:
    """`largest` is the largest float of the user's type."""
    problem = network.packing.pose(widened(network.numbers), network.domain)
    problem = replace(problem, factors=widened(network.factors))
    form = Form(problem.columns, network.packing.lineality)
    lower, upper = problem.domain.bounds
    unusable = [
        (~network.is_finite, Code.NOT_FINITE),
        (~network.is_held, Code.DENORMAL),
        ((lower >= upper).any(), Code.DOMAIN),
        (~_has_seeds(problem), Code.LOW_RANK),
    ]
    outcome = launch(problem, size, skip=_first(unusable) != Code.OK)
    rows = _rows_of(form, outcome)
    # A section's vertices are not the user's.
    is_vertex = jnp.zeros_like(rows.mask) if form.lineality else sequential_vmap(_true_vertices)(rows)
    is_vague = is_vertex & ~_is_accurate(outcome.vertices, widened(largest))
    count, vague = totals(is_vertex, is_vague)
    code = _first(
        [
            *unusable,
            (outcome.cursor.abandoned > 0, Code.UNCERTAIN),
            (outcome.cursor.collided > 0, Code.COLLISION),
            *_past_the_limit(problem, outcome, rows),
            ((outcome.cursor.needed > 0) | (count > size), Code.OVERFLOW),
            (vague > 0, Code.UNCERTAIN),
        ]
    )

    ok = code == Code.OK
    counted = (code <= Code.OVERFLOW) & (outcome.cursor.needed == 0)
    guess = jnp.where(code == Code.OVERFLOW, 4 * jnp.maximum(size, count), 0)
    status = Status(code, jnp.where(counted, count, guess), counted)
    rows = replace(rows, mask=rows.mask & ok)
    points, errors = Bits.of(outcome.vertices.point), Bits.of(outcome.vertices.error)
    return Found(rows, points, errors, is_vertex & ok, ok, status)


def listed(rows: Rows, points: Bits, is_vertex: Bool[Array, " rows"], *, size: int) -> Listed:
    chosen = first_indices(is_vertex, size)

    def gathered(part: Array) -> Array:
        return part.at[chosen].get(mode="fill", fill_value=0)

    rows, points = jax.tree.map(gathered, (rows, points))
    return Listed(rows, points, jnp.where(rows.mask[:, None], _signs(rows), 0))


def _first(causes: Sequence[tuple[Any, Code]]) -> Int[Array, ""]:
    code = jnp.int32(Code.OK)
    for applies, cause in reversed(causes):
        code = jnp.where(applies, np.int32(cause), code)
    return code


def _has_seeds(problem: Problem) -> Bool[Array, ""]:
    """Whether the first layer surely cuts all the domain's lines. Normals that cancelled to noise do not."""
    first, lines = problem.layers[0], problem.domain.lines
    spans = choose_seeds(first, lines, jnp)[1]
    if problem.errors is None or not len(lines):
        return spans
    is_sharp = problem.errors[0][:-1].max(0) <= _SHARP * abs(first.kernel).max(0)
    return spans & is_sharp[problem.seeds].all()


def _rows_of(form: Form, outcome: Outcome) -> Rows:
    """Without the kernel's own notes, and with no sign on the bits of a basis."""
    vertices = outcome.vertices
    signed = form.columns.mask(form.columns.signed_bits)
    in_use = indices(len(vertices.basis)) < outcome.cursor.used
    rows = Rows(form, vertices.positive & signed, vertices.zero & signed, vertices.basis, in_use)
    return replace(rows, positive=rows.positive & ~rows.perturbed_zero())


def _true_vertices(rows: Rows) -> Bool[Array, " rows"]:
    """Each true vertex is the limit of one or more rows, which then have the same true signs."""
    is_vertex = rows.mask & is_finite(rows.zero) & _decides_top(rows)
    is_shared = is_vertex & rows.is_irregular()
    span = Span.covering(is_shared)

    def names(entries: Entries) -> Names:
        zero = take(rows.zero, entries)
        return take(rows.positive, entries) & ~zero, zero

    def keep_first(entries: Entries, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, is_vertex = state
        entries = jnp.where(take(is_shared, entries), entries, NOWHERE)
        table, holders = span.look_up(table, names, entries)
        return table, put(is_vertex, entries, (holders == entries).astype(np.int32))

    return span.reduce_tiles(keep_first, (span.empty_table(), is_vertex.astype(np.int32)))[1] > 0


def _decides_top(rows: Rows) -> Bool[Array, " rows"]:
    """Whether each match in the basis ties two top logits. One between losers makes no vertex."""
    if rows.form.columns.outputs == 1:
        return jnp.ones_like(rows.mask)
    top = rows.form.top_logits(rows.positive, rows.perturbed_zero())
    return top.sum(1) == 1 + rows.form.is_match(rows.basis).sum(1)


def _past_the_limit(problem: Problem, outcome: Outcome, rows: Rows) -> list[tuple[Any, Code]]:
    """With too many rows to build the cells, the vertices alone must give the counts."""
    limit = max_rows(rows.dimension)
    if len(rows.mask) <= limit:
        return []
    is_past = outcome.cursor.used > limit
    counted = partial(from_vertices, problem, rows, outcome.vertices.point, outcome.vertices.error)
    is_counted = counted(hidden=False).is_certain & counted(hidden=True).is_certain
    return [
        (is_past & rows.is_irregular().any(), Code.DEGENERATE),
        (is_past & (outcome.cursor.needed == 0) & ~is_counted, Code.UNCERTAIN),
    ]


def _is_accurate(vertices: Vertices, largest: Float[Array, ""]) -> Bool[Array, " rows"]:
    norms = reduce(jnp.maximum, jnp.unstack(abs(vertices.point), axis=1), jnp.ones(()))
    return (vertices.error <= _ACCURACY * norms) & (norms <= largest)


def _signs(rows: Rows) -> Int8[Array, "size N"]:
    columns = rows.form.columns
    bits = columns.bits if columns.outputs == 1 else columns.bits[: columns.hidden]
    signs = jnp.where(unpack(rows.zero, bits), 0, jnp.where(unpack(rows.positive, bits), 1, -1))  # type: ignore[arg-type]
    if columns.outputs > 1:
        top = rows.form.top_logits(rows.positive, rows.zero)
        signs = jnp.hstack([signs, jnp.where(top, top.sum(1, keepdims=True) == 1, -1)])
    return signs.astype(np.int8)
