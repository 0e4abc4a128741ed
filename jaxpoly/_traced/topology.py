"""The components and the Betti numbers of the decision boundary, from the vertices on it.

The perturbed cells whose true signs put them on the boundary form a thickened copy of it, with the same
homology. So nothing needs merging, and a degenerate network is like any other. Up to three dimensions no
rank is needed either. b_0 counts components, b_2 counts the *sides* into which each of them cuts R^3
(Alexander duality), and the Euler characteristic gives b_1. None of that asks for a manifold.

Walls are released to both sides here. That makes cells beyond the domain, through which sides can meet.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxpoly._bits import is_finite
from jaxpoly._traced.flags import Flags, all_choices, find, places_of
from jaxpoly._traced.groups import (
    NOWHERE,
    Entries,
    Names,
    first_indices,
    indices,
    join,
    lower,
    put,
    roots_of,
    take,
)
from jaxpoly._traced.rows import Rows

MAX_BETTI_DIMENSION = 3


class _Graph(NamedTuple):
    """The boundary's vertices and edges."""

    rows: Rows  # those on the boundary, with the ones at infinity masked out
    # For each row and each of its edges: whether that is no ray of the boundary, then which logits are top on
    # all of it. A cell has the traits that all its edges have.
    traits: Int[Array, "rows 2*d 1+logits"]
    roots: Int[Array, " rows"]  # the first row of each row's component
    bounded: Int[Array, ""]  # components
    unbounded: Int[Array, ""]


class _Cells(NamedTuple):
    """Those that touch the boundary. One that touches several components counts once for each."""

    flags: Flags
    holders: Int[Array, " flags"]
    traits: Int[Array, "flags 1+logits"]  # at each holder


class _Census(NamedTuple):
    euler: Int[Array, ""]  # of the cells on the boundary
    regions: Int[Array, ""]  # the d-cells off it
    parents: Int[Array, " 1+regions"]  # a forest on those, with a tree for each side. Node 0 is infinity.


def boundary_components(rows: Rows, ok: Bool[Array, ""]) -> Int[Array, " 2"]:
    graph = _graph_of(rows)
    counts = [0, graph.bounded + graph.unbounded] if rows.form.lineality else [graph.bounded, graph.unbounded]
    return jnp.where(ok, jnp.array(counts, np.int32), -1)


def boundary_betti(rows: Rows, ok: Bool[Array, ""], *, compactified: bool) -> Int[Array, " d+1"]:
    """With `compactified`, it works with the reduced homology, to which unbounded cells belong too."""
    d = rows.dimension
    graph = _graph_of(rows)
    census = _census_of(_cells_of(graph), compactified)
    components = graph.bounded + graph.unbounded

    betti = [jnp.int32(0)] * (d + 1)
    betti[0] = graph.bounded if compactified else components
    if compactified and d > 1:  # all of R^d becomes a sphere
        betti[d] = ((census.regions == 0) & (components > 0)).astype(np.int32)
    if d == 3:
        # Each component has one side that makes no cycle. Unless `compactified`, no unbounded side does:
        # those of unbounded components have been joined to infinity, and a bounded component has just one.
        sides = census.regions - (census.parents != indices(len(census.parents))).sum(dtype=np.int32)
        betti[2] = sides - components + betti[3] if compactified else sides - graph.bounded
    betti[1] = sum((-1) ** k * number for k, number in enumerate(betti)) - census.euler

    # A product with a line changes no homology, except that it raises the compactification's by one degree.
    lines = rows.form.lineality
    numbers = jnp.pad(jnp.stack(betti), (lines, 0) if compactified else (0, lines))
    return jnp.where(ok, numbers.at[0].add(int(compactified)), -1)


def first_of_component(rows: Rows) -> Int[Array, " rows"]:
    """For each row on the boundary, the first row of its component."""
    on_boundary = rows.mask & rows.form.is_boundary(rows.positive, rows.zero)
    roots = take(_graph_of(rows).roots, jnp.cumsum(on_boundary, dtype=np.int32) - 1)
    return take(first_indices(on_boundary, len(on_boundary)), roots)


def _graph_of(rows: Rows) -> _Graph:
    d = rows.dimension
    count = len(rows.mask)
    chosen = first_indices(rows.mask & rows.form.is_boundary(rows.positive, rows.zero), count)
    rows = replace(jax.tree.map(lambda part: take(part, chosen), rows), mask=chosen != NOWHERE)
    top = rows.form.top_logits(rows.positive, rows.zero)
    is_point = is_finite(rows.zero)
    flags = Flags(rows, all_choices(d)[places_of(d, 1)])

    def pair(entries: Entries, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """An edge is found at its second end. One that leaves the boundary's vertices is never found."""
        table, traits, parents = state
        table, holders = flags.span.look_up(table, flags.names, entries)
        halves = jnp.stack([entries, holders], 1)
        ends = flags.row(halves)
        shared = take(top, ends).all(1)
        is_edge = (holders != entries) & (shared.sum(1) > 1)
        is_segment = take(is_point, ends).all(1)
        places = jnp.where(is_edge[:, None], ends * 2 * d + flags.place(halves), NOWHERE)
        found = jnp.column_stack([is_segment, shared]).astype(np.int32)
        traits = put(traits, places.ravel(), jnp.repeat(found, 2, 0))
        return table, traits, join(parents, jnp.where((is_edge & is_segment)[:, None], ends, 0))

    off_boundary = jnp.tile(np.eye(1, 1 + top.shape[1], dtype=np.int32), (count * 2 * d, 1))
    _, traits, parents = flags.span.reduce_tiles(
        pair, (flags.span.empty_table(), off_boundary, indices(count))
    )
    traits = traits.reshape(count, 2 * d, -1)

    rows = replace(rows, mask=rows.mask & is_point)
    roots = roots_of(parents)
    is_root = rows.mask & (roots == indices(count))
    has_no_ray = lower(jnp.ones(count, np.int32), roots, traits[..., 0].min(1)) == 1
    bounded = (is_root & has_no_ray).sum(dtype=np.int32)
    return _Graph(rows, traits, roots, bounded, is_root.sum(dtype=np.int32) - bounded)


def _cells_of(graph: _Graph) -> _Cells:
    rows = graph.rows
    d = rows.dimension
    flags = Flags(rows, all_choices(d))
    span = flags.span
    edges = all_choices(d)[places_of(d, 1)]
    has_edge = all_choices(d) @ edges.T > 0

    def names(entries: Entries) -> Names:
        return *flags.names(entries), take(graph.roots, flags.row(entries))[:, None].astype(np.uint32)

    def group(entries: Entries, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, holders, traits = state
        row = flags.row(entries)
        table, found = span.look_up(table, names, jnp.where(take(rows.mask, row), entries, NOWHERE))
        is_own = take(has_edge, flags.place(entries))
        own_traits = jnp.where(is_own[..., None], take(graph.traits, row), np.int32(1)).min(1)
        return table, put(holders, entries, found), lower(traits, found, own_traits)

    all_traits = jnp.ones((span.room, graph.traits.shape[-1]), np.int32)
    _, holders, traits = span.reduce_tiles(
        group, (span.empty_table(), jnp.full(span.room, NOWHERE), all_traits)
    )
    return _Cells(flags, holders, traits)


def _census_of(cells: _Cells, compactified: bool) -> _Census:
    flags = cells.flags
    d = flags.rows.dimension
    regions = places_of(d, d)

    def node(holders: Entries) -> Entries:
        return 1 + holders - flags.entry(0, regions[0])

    def count(entries: Entries, census: _Census) -> _Census:
        traits = take(cells.traits, entries)
        dimension = flags.dimension(entries)
        is_cell = (entries != NOWHERE) & (take(cells.holders, entries) == entries)
        is_tied = traits[:, 1:].sum(1) > 1
        has_ray = traits[:, 0] == 0
        is_counted = is_cell & is_tied & (compactified | ~has_ray)
        euler = jnp.where(is_counted, 1 - 2 * (dimension & 1), 0).sum(dtype=np.int32)
        is_region = is_cell & ~is_tied & (dimension == d)
        census = _Census(census.euler + euler, census.regions + is_region.sum(dtype=np.int32), census.parents)
        if d < 3:
            return census

        # A facet off the boundary joins the regions on its two sides.
        beside = flags.entry(flags.row(entries)[:, None], take(_sides(d), flags.place(entries)))
        is_open = is_cell & ~is_tied & (dimension == d - 1)
        links = jnp.where(is_open[:, None], node(take(cells.holders, beside)), 0)
        if not compactified:
            links = links.at[:, 0].set(jnp.where(is_region & has_ray, node(entries), links[:, 0]))
        return census._replace(parents=join(census.parents, links))

    parents = indices(1 + len(regions) * len(flags.rows.mask))
    return flags.span.reduce_tiles(count, _Census(jnp.int32(0), jnp.int32(0), parents))


@cache
def _sides(d: int) -> Int[np.ndarray, "choices 2"]:
    """The places of each choice with all its zeros released to -, and to +."""
    choices = all_choices(d)
    return find(np.stack([np.where(choices, choices, sign) for sign in (-1, 1)], 1))
