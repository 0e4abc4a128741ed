"""The (d - 1)-volume of the decision boundary, as a sum over the vertices of its facets.

A k-cell is the signed sum of the pyramids over its facets, with their apex at the foot of one fixed
point. Unfolding that down to the vertices gives a product of signed heights for each chain of cells
from a vertex up to a facet of the boundary, and those need only the vertex and its edges.

The sum runs over the perturbed complex, whose vertices are all simple, at their true places.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxpoly._extraction import devices
from jaxpoly._traced.carriers import Bits, Model, widened
from jaxpoly._traced.cells import all_choices, first_rows, flags_of, limits_of, place_of, places_of
from jaxpoly._traced.groups import take
from jaxpoly._traced.implicit import corners_of, in_tiles
from jaxpoly._traced.rows import Rows
from jaxpoly._traced.sealed import sealed

MAX_MEASURED_DIMENSION = 6  # a vertex has 3^d cells

Sum = TypeVar("Sum")
Numbers = Float[Array, " numbers"]  # all the weights
Counts = Bool[Array, "rows facets"]  # whether each (d - 1)-cell at each row is counted


class _Surface(NamedTuple):
    """The perturbed facets that make up the boundary."""

    counts: Counts
    is_solid: Bool[Array, ""]  # the boundary fills a region, so its measure is infinite


class _Tile(NamedTuple):
    rows: Rows
    points: Float[Array, "rows d"]
    counts: Counts


class _Level(NamedTuple):
    """The k-cells at a vertex. Edges 2i and 2i + 1 release bit i of the basis, to - and to +."""

    edges: Int[np.ndarray, "cells k"]
    facets: Int[np.ndarray, "cells k"]  # the (k - 1)-cell that lacks each of those edges


def boundary_measure(model: Model, rows: Rows, points: Bits, ok: Bool[Array, ""]) -> Float[Array, ""]:
    """Runs in the user's program, unlike the functions below."""
    surface = sealed(_surface_of, rows, in_turn=True)
    total = _finite_measure(model, rows, points, surface.counts)
    return lax.select(ok & ~surface.is_solid, total, jnp.where(ok, np.inf, np.nan).astype(total.dtype))


@jax.custom_jvp
def _finite_measure(model: Model, rows: Rows, points: Bits, counts: Counts) -> Float[Array, ""]:
    scalar = jax.ShapeDtypeStruct((), model.dtype)
    return sealed(_measure, model, rows, points, counts, like=scalar, in_turn=devices.on_cpu())


@_finite_measure.defjvp
def _(
    primals: tuple[Model, Rows, Bits, Counts], tangents: tuple[Model, Rows, Bits, Counts]
) -> tuple[Array, Array]:
    total, gradient = sealed(_measure_and_gradient, *primals, in_turn=devices.on_cpu())
    return total, (gradient * tangents[0].rounded).sum()


def _surface_of(rows: Rows) -> _Surface:
    """For a generic network, the perturbed boundary. Otherwise, one facet for each true facet.

    The perturbed boundary would miss a facet where F only touches zero from above, and pass twice along one
    where it does so from below. Its collapsed facets stay: they measure nothing, but have derivatives.
    """
    d = rows.dimension
    form = rows.form
    facets = places_of(d, d - 1)
    flags = flags_of(rows, all_choices(d)[facets])
    perturbed = (flags.exists & form.is_boundary(flags.positive, flags.zero)).reshape(len(rows.mask), -1)

    def corrected() -> _Surface:
        limits = limits_of(first_rows(rows))
        is_true = limits.is_true_cell & form.is_boundary(limits.positive, limits.zero)
        holders = limits.holders.reshape(-1, 3**d)[:, facets]
        counts = take(is_true, holders) | (take(limits.has_collapsed, holders) & perturbed[: len(holders)])
        counts = jnp.pad(counts, ((0, len(perturbed) - len(holders)), (0, 0)))
        return _Surface(counts, (is_true & (limits.dimensions == d)).any())

    is_degenerate = (rows.is_irregular() & form.is_boundary(rows.positive, rows.zero)).any()
    return lax.cond(is_degenerate, corrected, lambda: _Surface(perturbed, jnp.array(False)))


def _measure(model: Model, rows: Rows, points: Bits, counts: Counts) -> Float[Array, ""]:
    total = _summed(partial(_share, model), model.numbers(), rows, points, counts)
    return total.astype(model.dtype)


def _measure_and_gradient(
    model: Model, rows: Rows, points: Bits, counts: Counts
) -> tuple[Float[Array, ""], Numbers]:
    """Both in one pass over the tiles, which compiles far sooner than a pass there and a pass back."""
    totals = _summed(jax.value_and_grad(partial(_share, model)), model.numbers(), rows, points, counts)
    return jax.tree.map(lambda part: part.astype(model.dtype), totals)


def _summed(
    function: Callable[[Numbers, _Tile], Sum],
    numbers: Numbers,
    rows: Rows,
    points: Bits,
    counts: Counts,
) -> Sum:
    """Over the tiles of rows that touch the surface."""
    mask = counts.any(1)
    places = jnp.where(mask[:, None], widened(points), 0)
    # Any apex gives the same sum, and one amid the boundary loses the fewest digits.
    apex = places.sum(0) / jnp.maximum(mask.sum(), 1)
    tiles = in_tiles(_Tile(replace(rows, mask=mask), places - apex, counts))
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
        inward = upright[level.facets, level.edges]
        squares = (inward**2).sum(2, keepdims=True)
        inward = inward * lax.rsqrt(jnp.where(squares > 0, squares, 1))
        heights = -(inward * points).sum(2)
        volumes = (volumes[level.facets] * heights).sum(1) / k
        normal = inward[:, :1]
        upright = upright[level.facets[:, 0]]
        upright = upright - (upright * normal).sum(2, keepdims=True) * normal
    return jnp.where(tile.counts.T, volumes, 0).sum()


@cache
def _levels(d: int) -> list[_Level]:
    """The cells of dimension 1 to d - 1, in the order of `all_choices`."""
    levels = []
    for k in range(1, d):
        choices = all_choices(d)[places_of(d, k)]
        released = np.nonzero(choices)[1].reshape(-1, k)
        edges = 2 * released + (np.take_along_axis(choices, released, 1) > 0)
        lesser = choices[:, None] * (np.arange(d) != released[..., None])
        facets = [[place_of(d)[tuple(choice)] for choice in some] for some in lesser.tolist()]
        levels.append(_Level(edges, np.array(facets) - places_of(d, k - 1).start))
    return levels
