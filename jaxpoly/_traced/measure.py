"""The (d - 1)-volume of the decision boundary, as a sum over the vertices of its facets.

A k-cell is the signed sum of the pyramids over its facets, with their apex at the foot of one fixed
point. Unfolding that down to the vertices gives a product of signed heights for each chain of cells
from a vertex up to a facet of the boundary, and those need only the vertex and its edges.

The sum runs over the perturbed complex, whose vertices are all simple, at their true places. Its terms
cancel, and for a long thin boundary they would cancel down to their rounding errors. So for d > 2 it
is taken in coordinates in which the boundary is round, and each facet's part is then stretched back.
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
from jaxpoly._float64.carriers import Bits, widened
from jaxpoly._float64.sealed import sealed
from jaxpoly._traced.flags import all_choices, find, places_of
from jaxpoly._traced.groups import NOWHERE, Entries, Span, indices, take
from jaxpoly._traced.implicit import in_tiles, solved_rows
from jaxpoly._traced.model import Model
from jaxpoly._traced.rows import Rows
from jaxpoly._traced.topology import first_of_component
from jaxpoly._traced.true_cells import true_cells

MAX_MEASURED_DIMENSION = 6  # a vertex has 3^d cells
_FLATTEST = 1e-6  # relative to its coordinates, a boundary that is thinner than this is not made rounder

Sum = TypeVar("Sum")
Numbers = Float[Array, " numbers"]  # all the weights
Points = tuple[Bits, Bits]  # the kernel's, and the bounds on their errors
Extras = Int[Array, "rows facets"]  # for each (d - 1)-cell at each row


class _Surface(NamedTuple):
    """How the true boundary differs from the perturbed one, and where its pyramids have their apexes."""

    extras: Extras  # how many more times each facet counts
    is_solid: Bool[Array, ""]  # the boundary fills a region, so its measure is infinite
    apexes: Int[Array, " rows"]  # for each row


class _Axes(NamedTuple):
    """The point with the coordinates y is at `y @ matrix` from the apex. The matrix is triangular."""

    matrix: Float[Array, "d d"]
    inverse: Float[Array, "d d"]


class _Tile(NamedTuple):
    rows: Rows
    points: Float[Array, "rows d"]  # in those coordinates
    apexes: Float[Array, "rows d"]  # likewise, but from the origin
    errors: Float[Array, " rows"]
    extras: Extras


class _Level(NamedTuple):
    """The k-cells at a vertex. Edges 2i and 2i + 1 release bit i of the basis, to - and to +."""

    edges: Int[np.ndarray, "cells k"]
    facets: Int[np.ndarray, "cells k"]  # the (k - 1)-cell that lacks each of those edges


def boundary_measure(model: Model, rows: Rows, points: Points, ok: Bool[Array, ""]) -> Float[Array, ""]:
    """Runs in the user's program, unlike the functions below."""
    surface = sealed(_surface_of, rows, in_turn=True)
    total = _finite_measure(model, rows, points, surface)
    return lax.select(ok & ~surface.is_solid, total, jnp.where(ok, np.inf, np.nan).astype(total.dtype))


@jax.custom_jvp
def _finite_measure(model: Model, rows: Rows, points: Points, surface: _Surface) -> Float[Array, ""]:
    scalar = jax.ShapeDtypeStruct((), model.dtype)
    in_turn = not choice.compiled().is_remote
    return sealed(_measure, model, rows, points, surface, like=scalar, in_turn=in_turn)


@_finite_measure.defjvp
def _(
    primals: tuple[Model, Rows, Points, _Surface], tangents: tuple[Model, Rows, Points, _Surface]
) -> tuple[Array, Array]:
    total, gradient = sealed(_measure_and_gradient, *primals, in_turn=not choice.compiled().is_remote)
    return total, (gradient * tangents[0].numbers.rounded).sum()


def _surface_of(rows: Rows) -> _Surface:
    """Each true facet must count once.

    The perturbed boundary misses one where F only touches zero from above, and passes twice along one where
    it does so from below. Its collapsed facets stay: they measure nothing, but have derivatives.
    """
    d = rows.dimension
    form = rows.form
    facets = places_of(d, d - 1)
    no_extras = jnp.zeros((len(rows.mask), len(facets)), np.int32)

    def corrected() -> tuple[Extras, Array]:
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

        extras, is_solid = flags.span.reduce_tiles(
            tally, (jnp.zeros(flags.span.room, np.int32), jnp.array(False))
        )
        holders = take(cells.holders, flags.entry(indices(len(rows.mask))[:, None], facets))
        exists = rows.mask[:, None] & (holders != NOWHERE)
        return jnp.where(exists, take(extras, holders), 0), is_solid

    is_degenerate = Span.covering(rows.is_irregular() & form.is_boundary(rows.positive, rows.zero)).stop > 0
    # Any apex gives a component the same sum. For d > 2, a distant one would lose digits.
    last = Span.covering(rows.mask & form.is_boundary(rows.positive, rows.zero)).stop - 1
    apexes = first_of_component(rows) if d > 2 else jnp.full(len(rows.mask), last)
    extras, is_solid = lax.cond(is_degenerate, corrected, lambda: (no_extras, jnp.array(False)))
    return _Surface(extras, is_solid, apexes)


def _measure(model: Model, rows: Rows, points: Points, surface: _Surface) -> Float[Array, ""]:
    numbers = model.numbers.widened()
    return _summed(partial(_share, model, numbers), numbers, rows, points, surface).astype(model.dtype)


def _measure_and_gradient(
    model: Model, rows: Rows, points: Points, surface: _Surface
) -> tuple[Float[Array, ""], Numbers]:
    """Both in one pass over the tiles, which compiles far sooner than a pass there and a pass back."""
    numbers = model.numbers.widened()
    totals = _summed(jax.value_and_grad(partial(_share, model, numbers)), numbers, rows, points, surface)
    return jax.tree.map(lambda part: part.astype(model.dtype), totals)


def _summed(
    function: Callable[[Numbers, _Axes | None, _Tile], Sum],
    numbers: Numbers,
    rows: Rows,
    points: Points,
    surface: _Surface,
) -> Sum:
    """Over the tiles of rows on the boundary."""
    mask = rows.mask & rows.form.is_boundary(rows.positive, rows.zero)
    places, errors = widened(points)
    apexes = take(places, surface.apexes)
    coordinates, shifts, axes = jnp.where(mask[:, None], places - apexes, 0), apexes, None
    if rows.dimension > 2:
        of_domain, of_boundary = (jnp.where(own[:, None], abs(places), 0).max(0) for own in (rows.mask, mask))
        sizes = jnp.minimum(of_domain, of_boundary.max())
        coordinates, axes = _rounded_out(coordinates, _FLATTEST * jnp.where(sizes > 0, sizes, 1))
        shifts = jnp.where(mask[:, None], apexes, 0) @ axes.inverse
    tiles = in_tiles(_Tile(replace(rows, mask=mask), coordinates, shifts, errors, surface.extras))
    traced = jax.jit(function)

    @partial(jax.checkpoint, prevent_cse=False)
    def add(total: Any, tile: _Tile) -> tuple[Any, None]:
        def added() -> Any:
            return jax.tree.map(jnp.add, total, traced(numbers, axes, tile))

        return lax.cond(tile.rows.mask.any(), added, lambda: total), None

    shapes = traced.eval_shape(numbers, axes, jax.tree.map(lambda part: part[0], tiles))
    return lax.scan(add, jax.tree.map(lambda shaped: jnp.zeros(shaped.shape), shapes), tiles)[0]


def _rounded_out(
    points: Float[Array, "rows d"], least: Float[Array, " d"]
) -> tuple[Float[Array, "rows d"], _Axes]:
    """By Gram-Schmidt on the columns. One more point along each input keeps a flat boundary's axes apart."""
    d = len(least)

    def project(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        columns, matrix = state
        unit = columns[i] * lax.rsqrt((columns[i] ** 2).sum())
        overlaps = jnp.where(indices(d) >= i, (columns * unit).sum(1), 0)
        return (columns - overlaps[:, None] * unit).at[i].set(unit), matrix.at[i].set(overlaps)

    start = jnp.concatenate([points.T / least[:, None], jnp.eye(d)], 1)
    columns, matrix = lax.fori_loop(0, d, project, (start, jnp.zeros((d, d))))
    inverse = columns[:, -d:].T / least[:, None]
    return columns[:, :-d].T, _Axes(matrix * least, inverse)


def _share(
    model: Model, held: Numbers, numbers: Numbers, axes: _Axes | None, tile: _Tile
) -> Float[Array, ""]:
    """Goes up through the cells at each vertex, and keeps every edge's part orthogonal to each cell.

    `held` equals `numbers`, but the first derivative is not taken in it.
    """
    points, edges = solved_rows(model.pose(numbers), tile.rows, axes and axes.matrix)
    solved = lax.stop_gradient(points)
    points = tile.points.T + (points - solved)
    if axes is None:  # to first order, turning a segment does not change its length
        edges = solved_rows(model.pose(held), tile.rows).edges
    else:
        # A point that is solved in these coordinates is the sharper, but only the kernel's is certified.
        moves = solved - tile.apexes.T - tile.points.T
        is_within = jnp.abs((axes.matrix[:, :, None] * moves[:, None]).sum(0)).max(0) <= tile.errors
        points += jnp.where(is_within & tile.rows.mask, moves, 0)
    edges /= lax.stop_gradient(jnp.abs(edges).max(1, keepdims=True))

    volumes = jnp.ones((1, len(tile.points)))  # (cells, vertices)
    upright = edges[None]  # (cells, edges, d, vertices)
    for k, level in enumerate(_levels(tile.rows.dimension), 1):
        inward = _units(_picked(lax.collapse(upright, 0, 2), level.facets * len(edges) + level.edges))
        heights = -(inward * points).sum(2)
        volumes = (_picked(volumes, level.facets) * heights).sum(1) / k
        normal = inward[:, :1]
        upright = _picked(upright, level.facets[:, 0])
        upright = upright - (upright * normal).sum(2, keepdims=True) * normal
    if axes is not None:
        # What is left of an edge that leaves a facet is its normal.
        d = tile.rows.dimension
        leaving = 2 * np.nonzero(all_choices(d)[places_of(d, d - 1)] == 0)[1]
        normals = _picked(lax.collapse(upright, 0, 2), np.arange(len(leaving)) * len(edges) + leaving)
        cofactors = axes.inverse * jnp.diagonal(axes.matrix).prod()
        squares = ((cofactors[:, :, None] * _units(normals)[:, None]).sum(2) ** 2).sum(1)
        volumes = volumes * jnp.sqrt(jnp.where(squares > 0, squares, 1))
    counts = _on_perturbed_boundary(tile.rows) + tile.extras
    return jnp.where(tile.rows.mask & (counts.T != 0), counts.T * volumes, 0).sum()


def _units(vectors: Float[Array, "*shape d vertices"]) -> Float[Array, "*shape d vertices"]:
    squares = (vectors**2).sum(-2, keepdims=True)
    return vectors * lax.rsqrt(jnp.where(squares > 0, squares, 1))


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
