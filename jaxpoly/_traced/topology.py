"""The components and the Betti numbers of the decision boundary.

The perturbed cells whose true signs put them on the boundary form a thickened copy of it, with the same
homology. So nothing needs merging, and a degenerate network is like any other. Up to three dimensions no
rank is needed either: b_0 counts components, b_2 counts those of the complement (Alexander duality), and
the Euler characteristic gives b_1. None of that asks for a manifold.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxpoly._traced.cells import all_choices, flags_of, place_of, places_of
from jaxpoly._traced.groups import lower, roots_of, take
from jaxpoly._traced.rows import Rows

MAX_BETTI_DIMENSION = 3


class _Cells(NamedTuple):
    """The perturbed cells, at their holders. One that is truly at infinity is neither inside nor outside."""

    holders: Int[Array, "rows choices"]
    is_inside: Bool[Array, "rows choices"]  # of the boundary
    is_outside: Bool[Array, "rows choices"]
    is_bounded: Bool[Array, "rows choices"]


class _Components(NamedTuple):
    bounded: Int[Array, ""]
    unbounded: Int[Array, ""]


def boundary_components(rows: Rows, ok: Bool[Array, ""]) -> Int[Array, " 2"]:
    d = rows.dimension
    rows = replace(rows, mask=rows.mask & rows.form.is_boundary(rows.positive, rows.zero))
    edges = flags_of(rows, all_choices(d)[places_of(d, 1)])
    found = _components(rows, edges.holders().reshape(-1, 2 * d) // (2 * d))
    if rows.form.lineality:
        found = _Components(jnp.int32(0), found.bounded + found.unbounded)
    return jnp.where(ok, jnp.stack(found), -1)


def boundary_betti(rows: Rows, ok: Bool[Array, ""], *, compactified: bool) -> Int[Array, " d+1"]:
    """With `compactified`, it works with the reduced homology, to which unbounded cells belong too."""
    d = rows.dimension
    choices = all_choices(d)
    cells = _cells_of(rows)
    components = _components(rows, cells.holders[:, places_of(d, 1)] // len(choices))

    betti = [jnp.int32(0)] * (d + 1)
    betti[0] = components.bounded if compactified else components.bounded + components.unbounded
    if d == 3:
        gaps = _complement(rows, cells)
        betti[2] = jnp.maximum(gaps.bounded + gaps.unbounded - 1, 0) if compactified else gaps.bounded
    if compactified and d > 1:  # all of R^d becomes a sphere
        is_finite = rows.mask & rows.form.is_finite(rows.zero)
        has_wall = (is_finite & rows.form.is_wall(rows.basis[:, 0])).any()
        betti[d] = (~has_wall & ~cells.is_outside.any()).astype(np.int32)

    counted = cells.is_inside if compactified else cells.is_inside & cells.is_bounded
    euler = jnp.where(counted, (-1) ** np.count_nonzero(choices, axis=1), 0).sum()
    betti[1] = sum((-1) ** k * number for k, number in enumerate(betti)) - euler

    # A product with a line changes no homology, except that it raises the compactification's by one degree.
    lines = rows.form.lineality
    numbers = jnp.pad(jnp.stack(betti), (lines, 0) if compactified else (0, lines))
    return jnp.where(ok, numbers.at[0].add(int(compactified)), -1).astype(np.int32)


def _cells_of(rows: Rows) -> _Cells:
    """A logit is top on a cell if it is so at all the vertices. The same goes for being finite, or not."""
    choices = all_choices(rows.dimension)
    flags = flags_of(rows, choices)
    holders = flags.holders()
    is_finite = rows.form.is_finite(rows.zero)
    traits = jnp.column_stack([is_finite, ~is_finite, rows.form.top_logits(rows.positive, rows.zero)])
    traits = jnp.repeat(traits.astype(np.uint8), len(choices), 0)
    shared = lower(traits, holders, traits)

    is_cell = flags.exists & (holders == jnp.arange(len(holders), dtype=np.int32)) & (shared[:, 1] == 0)
    is_tied = shared[:, 2:].sum(1) > 1
    parts = holders, is_cell & is_tied, is_cell & ~is_tied, shared[:, 0] == 1
    return _Cells(*(part.reshape(-1, len(choices)) for part in parts))


def _components(rows: Rows, ends: Int[Array, "rows 2*d"]) -> _Components:
    """At one end of each edge, `ends` has the row of the other end. Elsewhere a row has itself."""
    own = jnp.broadcast_to(jnp.arange(len(ends), dtype=np.int32)[:, None], ends.shape)
    links = jnp.stack([own, ends], -1).reshape(-1, 2)
    top = rows.form.top_logits(rows.positive, rows.zero)
    is_finite = rows.form.is_finite(rows.zero)
    is_inside = (take(top, links).all(1).sum(1) > 1) & (own != ends).ravel()
    has_finite_end = take(is_finite, links)
    roots = roots_of(len(ends), links, is_inside & has_finite_end.all(1))

    is_ray = is_inside & (has_finite_end[:, 0] != has_finite_end[:, 1])
    origins = jnp.where(has_finite_end[:, 0], links[:, 0], links[:, 1])
    is_node = rows.mask & is_finite & (top.sum(1) > 1)
    return _count(roots, is_node, jnp.where(is_ray, take(roots, origins), len(roots)))


def _complement(rows: Rows, cells: _Cells) -> _Components:
    """The components of R^d less the boundary.

    The nodes are the regions off the boundary, and for each wall the space beyond it. A facet off the
    boundary joins its two sides. Walls that meet are joined too, which leaves only a slab's two sides apart.
    """
    d = rows.dimension
    form = rows.form
    sides, released = _sides_of_facets(d)
    regions = places_of(d, d)
    per_row = regions.stop - regions.start
    walls = form.columns.layout.first_unit_bit  # the walls are the first nodes

    row, place = jnp.divmod(cells.holders[:, sides], len(all_choices(d)))
    across = walls + row * per_row + place - regions.start
    bits = rows.basis[:, released]
    across = across.at[..., 0].set(jnp.where(form.is_wall(bits), bits, across[..., 0]))
    is_open = cells.is_outside[:, places_of(d, d - 1)]

    is_wall = form.is_wall(rows.basis) & (rows.mask & form.is_finite(rows.zero))[:, None]
    meetings = jnp.stack([rows.basis[:, :-1], rows.basis[:, 1:]], -1)
    links = jnp.concatenate([across, meetings], 1).reshape(-1, 2)
    wanted = jnp.hstack([is_open, is_wall[:, 1:]]).ravel()
    roots = roots_of(walls + len(rows.mask) * per_row, links, wanted)

    is_met = jnp.zeros(walls, bool).at[jnp.where(is_wall, rows.basis, walls)].set(True, mode="drop")
    is_region = cells.is_outside[:, regions]
    is_node = jnp.concatenate([is_met, is_region.ravel()])
    escapes = jnp.concatenate([is_met, (is_region & ~cells.is_bounded[:, regions]).ravel()])
    return _count(roots, is_node, jnp.where(escapes, roots, len(roots)))


def _count(
    roots: Int[Array, " nodes"], is_node: Bool[Array, " nodes"], unbounded_roots: Int[Array, " n"]
) -> _Components:
    """Entries of `unbounded_roots` that are past the last node stand for nothing."""
    is_root = is_node & (roots == jnp.arange(len(roots), dtype=np.int32))
    is_unbounded = jnp.zeros_like(is_root).at[unbounded_roots].set(True, mode="drop")
    return _Components(
        (is_root & ~is_unbounded).sum(dtype=np.int32), (is_root & is_unbounded).sum(dtype=np.int32)
    )


@cache
def _sides_of_facets(d: int) -> tuple[Int[np.ndarray, "facets 2"], Int[np.ndarray, " facets"]]:
    """For each facet at a vertex, the choices on its - and + sides, and its zero's place in the basis."""
    facets = all_choices(d)[places_of(d, d - 1)]
    sides = [[place_of(d)[tuple(np.where(facet, facet, sign))] for sign in (-1, 1)] for facet in facets]
    return np.array(sides), np.abs(facets).argmin(1)
