"""The (d - 1)-volume of the decision boundary, as a sum over its vertices.

A k-cell is the signed sum of the pyramids over its facets, with their apex at the foot of one fixed
point. Unfolding that down to the vertices gives a product of signed heights for each chain of cells
from a vertex up to a facet of the boundary, and those need only the vertex and its edges.
"""

from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxpoly._problem.problem import Problem
from jaxpoly._traced.carriers import Model
from jaxpoly._traced.implicit import by_tile, corners_of
from jaxpoly._traced.search import Rows
from jaxpoly._traced.stars import is_match, stars_of

MAX_MEASURED_DIMENSION = 6  # a vertex has about 3^d cells


class _Cells(NamedTuple):
    """The k-cells at a vertex, as sets of its edges. Edges 2i and 2i + 1 release bit i of the basis."""

    edges: Int[np.ndarray, "cells k"]
    facets: Int[np.ndarray, "cells k"]  # the (k - 1)-cell that lacks each of those edges


def boundary_measure(
    model: Model, rows: Rows, points: Float[Array, "size d"], ok: Bool[Array, ""]
) -> Float[Array, ""]:
    problem = model.pose()
    mask = rows.mask & is_match(problem.columns, rows.basis).any(1)
    # Any apex gives the same sum, and one amid the boundary loses the fewest digits.
    apex = jnp.where(mask[:, None], points, 0).sum(0, dtype=float) / jnp.maximum(mask.sum(), 1)
    shares = by_tile(partial(_shares, problem, lax.stop_gradient(apex)), rows._replace(mask=mask))
    return jnp.where(ok, shares.sum(), np.nan).astype(points.dtype)


def _shares(problem: Problem, apex: Float[Array, " d"], rows: Rows) -> Float[Array, " vertices"]:
    """Goes up through the cells at each vertex, and keeps every edge's part orthogonal to each cell."""
    columns, corners = problem.columns, corners_of(problem, rows)
    stars = stars_of(columns, rows.positive, rows.basis)
    real, drops = lax.collapse(stars.real, 1), jnp.repeat(stars.is_match, 2, 1)
    spare_logits = stars.is_match.sum(1, keepdims=True) - 1  # two must stay tied
    edges = lax.collapse(corners.edges, 1, 3)
    edges = edges / lax.stop_gradient(jnp.abs(edges).max(-1, keepdims=True))

    volumes, upright = rows.mask[:, None].astype(float), edges[:, None]
    for k, cells in enumerate(_lattice(columns.dimension, columns.outputs > 1), 1):
        opposed = np.diff(cells.edges // 2) == 0
        exists = (
            rows.mask[:, None]
            & real[:, cells.edges].all(-1)
            & (~opposed | drops[:, cells.edges[:, 1:]]).all(-1)
            & (drops[:, cells.edges].sum(-1) <= spare_logits)
        )[..., None, None]
        inward = jnp.where(exists, upright[:, cells.facets, cells.edges], 0)
        inward = inward * lax.rsqrt(jnp.where(exists, (inward**2).sum(-1, keepdims=True), 1))
        heights = (inward * (apex - corners.points)[:, None, None]).sum(-1)
        volumes = (volumes[:, cells.facets] * heights).sum(-1) / k
        upright, normal = upright[:, cells.facets[:, 0]], inward[:, :, :1]
        upright = upright - (upright * normal).sum(-1, keepdims=True) * normal
    return volumes.sum(1)


@cache
def _lattice(d: int, is_classifier: bool) -> list[_Cells]:
    """The cells of dimension 1 to d - 1 that a boundary can have. One output is the last bit, and stays."""
    levels: list[_Cells] = []
    below: dict[tuple[int, ...], int] = {(): 0}
    for k in range(1, d):
        sets = combinations(range(2 * d if is_classifier else 2 * d - 2), k)
        cells = [edges for edges in sets if is_classifier or len({edge // 2 for edge in edges}) == k]
        facets = [[below[edges[:i] + edges[i + 1 :]] for i in range(k)] for edges in cells]
        levels.append(_Cells(np.array(cells), np.array(facets)))
        below = {edges: index for index, edges in enumerate(cells)}
    return levels
