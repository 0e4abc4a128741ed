"""The (d - 1)-volume of the decision boundary, as a sum over the vertices of its facets.

A k-cell is the signed sum of the pyramids over its facets, with their apex at the foot of one fixed
point. Unfolding that down to the vertices gives a product of signed heights for each chain of cells
from a vertex up to a facet of the boundary, and those need only the vertex and its edges.

The sum runs over the perturbed complex, whose vertices are all simple, at their true places.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxpoly._extraction import choice
from jaxpoly._traced.carriers import Bits, Model, widened
from jaxpoly._traced.flags import all_choices, find, places_of
from jaxpoly._traced.groups import NOWHERE, Entries, Span, indices, take
from jaxpoly._traced.implicit import corners_of, in_tiles
from jaxpoly._traced.rows import Rows
from jaxpoly._traced.sealed import sealed
from jaxpoly._traced.true_cells import true_cells

MAX_MEASURED_DIMENSION = 6  # a vertex has 3^d cells

Sum = TypeVar("Sum")
Numbers = Float[Array, " numbers"]  # all the weights
Extras = Int[Array, "rows facets"]  # for each (d - 1)-cell at each row


class _Surface(NamedTuple):
    """How the true boundary differs from the perturbed one."""

    extras: Extras  # how many more times each facet counts
    is_solid: Bool[Array, ""]  # the boundary fills a region, so its measure is infinite


class _Tile(NamedTuple):
    rows: Rows
    points: Float[Array, "rows d"]  # from the apex
    extras: Extras


class _Level(NamedTuple):
    """The k-cells at a vertex. Edges 2i and 2i + 1 release bit i of the basis, to - and to +."""

    edges: Int[np.ndarray, "cells k"]
    facets: Int[np.ndarray, "cells k"]  # the (k - 1)-cell that lacks each of those edges


def boundary_measure(model: Model, rows: Rows, points: Bits, ok: Bool[Array, ""]) -> Float[Array, ""]:
    """Runs in the user's program, unlike the functions below."""
    surface = sealed(_surface_of, rows, in_turn=True)
    total = _finite_measure(model, rows, points, surface.extras)
    return lax.select(ok & ~surface.is_solid, total, jnp.where(ok, np.inf, np.nan).astype(total.dtype))


@jax.custom_jvp
def _finite_measure(model: Model, rows: Rows, points: Bits, extras: Extras) -> Float[Array, ""]:
    scalar = jax.ShapeDtypeStruct((), model.dtype)
    return sealed(_measure, model, rows, points, extras, like=scalar, in_turn=not choice.compiled().is_remote)


@_finite_measure.defjvp
def _(
    primals: tuple[Model, Rows, Bits, Extras], tangents: tuple[Model, Rows, Bits, Extras]
) -> tuple[Array, Array]:
    total, gradient = sealed(_measure_and_gradient, *primals, in_turn=not choice.compiled().is_remote)
    return total, (gradient * tangents[0].rounded).sum()


def _surface_of(rows: Rows) -> _Surface:
    """Each true facet must count once.

    The perturbed boundary misses one where F only touches zero from above, and passes twice along one where
    it does so from below. Its collapsed facets stay: they measure nothing, but have derivatives.
    """
    d = rows.dimension
    form = rows.form
    facets = places_of(d, d - 1)
    no_extras = jnp.zeros((len(rows.mask), len(facets)), np.int32)

    def corrected() -> _Surface:
        cells = true_cells(rows)
        flags = cells.flags

        def tally(entries: Entries, state: tuple[Array, Array]) -> tuple[Array, Array]:
            extras, is_solid = state
            is_true = cells.is_first(entries) & form.is_boundary(*cells.signs(entries))
            is_perturbed = form.is_boundary(flags.positive(entries), flags.zero(entries))
            dimension = flags.dimension(entries)
            # A collapsed facet's goes to a cell of fewer dimensions, and is never read.
            firsts = jnp.where(
                (entries != NOWHERE) & (dimension == d - 1), take(cells.firsts, entries), NOWHERE
            )
            extras = extras.at[firsts].add(is_true.astype(np.int32) - is_perturbed, mode="drop")
            return extras, is_solid | (is_true & (dimension == d)).any()

        extras, is_solid = flags.span.fold(tally, (jnp.zeros(flags.span.room, np.int32), jnp.array(False)))
        holders = take(cells.holders, flags.entry(indices(len(rows.mask))[:, None], facets))
        exists = rows.mask[:, None] & (holders != NOWHERE)
        return _Surface(jnp.where(exists, take(extras, holders), 0), is_solid)

    is_degenerate = Span.covering(rows.is_irregular() & form.is_boundary(rows.positive, rows.zero)).stop > 0
    return lax.cond(is_degenerate, corrected, lambda: _Surface(no_extras, jnp.array(False)))


def _measure(model: Model, rows: Rows, points: Bits, extras: Extras) -> Float[Array, ""]:
    total = _summed(partial(_share, model), model.numbers(), rows, points, extras)
    return total.astype(model.dtype)


def _measure_and_gradient(
    model: Model, rows: Rows, points: Bits, extras: Extras
) -> tuple[Float[Array, ""], Numbers]:
    """Both in one pass over the tiles, which compiles far sooner than a pass there and a pass back."""
    totals = _summed(jax.value_and_grad(partial(_share, model)), model.numbers(), rows, points, extras)
    return jax.tree.map(lambda part: part.astype(model.dtype), totals)


def _summed(
    function: Callable[[Numbers, _Tile], Sum],
    numbers: Numbers,
    rows: Rows,
    points: Bits,
    extras: Extras,
) -> Sum:
    """Over the tiles of rows on the boundary."""
    mask = rows.mask & rows.form.is_boundary(rows.positive, rows.zero)
    places = widened(points)
    # Any apex gives the same sum, and one on the boundary loses the fewest digits.
    apex = take(places, Span.covering(mask).stop - 1)
    tiles = in_tiles(_Tile(replace(rows, mask=mask), jnp.where(mask[:, None], places - apex, 0), extras))
    traced = jax.jit(function)

    @partial(jax.checkpoint, prevent_cse=False)
    def add(total: Any, tile: _Tile) -> tuple[Any, None]:
        def added() -> Any:
            return jax.tree.map(jnp.add, total, traced(numbers, tile))

        return lax.cond(tile.rows.mask.any(), added, lambda: total), None

    shapes = traced.eval_shape(numbers, jax.tree.map(lambda part: part[0], tiles))
    return lax.scan(add, jax.tree.map(lambda shaped: jnp.zeros(shaped.shape), shapes), tiles)[0]


def _share(model: Model, numbers: Numbers, tile: _Tile) -> Float[Array, ""]:
    """Goes up through the cells at each vertex, and keeps every edge's part orthogonal to each cell."""
    corners = corners_of(model.pose(numbers), tile.rows)
    # The kernel's points have certified errors. Those just solved for only lend their derivatives.
    points = tile.points.T + (corners.points - lax.stop_gradient(corners.points))
    edges = corners.edges / lax.stop_gradient(jnp.abs(corners.edges).max(1, keepdims=True))

    volumes = jnp.ones((1, len(tile.points)))  # (cells, vertices)
    upright = edges[None]  # (cells, edges, d, vertices)
    for k, level in enumerate(_levels(tile.rows.dimension), 1):
        inward = _picked(lax.collapse(upright, 0, 2), level.facets * len(edges) + level.edges)
        squares = (inward**2).sum(2, keepdims=True)
        inward = inward * lax.rsqrt(jnp.where(squares > 0, squares, 1))
        heights = -(inward * points).sum(2)
        volumes = (_picked(volumes, level.facets) * heights).sum(1) / k
        normal = inward[:, :1]
        upright = _picked(upright, level.facets[:, 0])
        upright = upright - (upright * normal).sum(2, keepdims=True) * normal
    counts = _on_perturbed_boundary(tile.rows) + tile.extras
    return jnp.where(tile.rows.mask & (counts.T != 0), counts.T * volumes, 0).sum()


def _picked(array: Array, index: Int[np.ndarray, "*index"]) -> Array:
    """`array[index]`. The derivative of a lookup is dear to compile, and the edges need none."""
    if len(array) == 1:
        return jnp.broadcast_to(array[0], (*index.shape, *array.shape[1:]))
    if np.array_equal(index.ravel(), np.arange(len(array))):
        return array.reshape(*index.shape, *array.shape[1:])
    return array[index]


def _on_perturbed_boundary(rows: Rows) -> Bool[Array, "rows facets"]:
    """For each (d - 1)-cell at each row."""
    d = rows.dimension
    choices = all_choices(d)[places_of(d, d - 1)]
    leaves = (rows.form.is_wall(rows.basis)[:, None] & (choices < 0)).any(-1)
    own = rows.basis_words()[:, None]
    rising, zero = (
        reduce(operator.or_, jnp.unstack(jnp.where(choices[..., None] == sign, own, np.uint32(0)), axis=2))
        for sign in (1, 0)
    )
    return ~leaves & rows.form.is_boundary(rows.positive[:, None] | rising, zero)


@cache
def _levels(d: int) -> list[_Level]:
    """The cells of dimension 1 to d - 1, in the order of `all_choices`."""
    levels = []
    for k in range(1, d):
        choices = all_choices(d)[places_of(d, k)]
        released = np.nonzero(choices)[1].reshape(-1, k)
        edges = 2 * released + (np.take_along_axis(choices, released, 1) > 0)
        lesser = choices[:, None] * (np.arange(d) != released[..., None])
        levels.append(_Level(edges, find(lesser) - places_of(d, k - 1)[0]))
    return levels
