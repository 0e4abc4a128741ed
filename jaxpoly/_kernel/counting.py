"""Counts the cells of a generic complex from its vertices, with no list of the cells.

Take a height that is affine on each cell and grows along every ray. Then each cell has one lowest vertex, at
which all its edges rise. So the sets of rising edges at the vertices count every cell once.

The edges at a vertex are the bits of one number. Releasing the zero at some position of the basis to - has
the bit 2 * position, and releasing it to + has the next.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32, UInt64

from jaxpoly._kernel import arrays, bits, halves
from jaxpoly._kernel.arrays import Array, Scalar, kept, namespace, read, reduced, take, total, write
from jaxpoly._kernel.halves import LEFT_OUT, HashTerms, Segments, Sources
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.pair_by_table import LEAST_SLOTS
from jaxpoly._kernel.pairing import pair
from jaxpoly._kernel.plan import ROW_BITS, Flag, Plan
from jaxpoly._kernel.state import Vertices

_UNSURE = 2**24  # added to a vertex's edges for each one that may rise or fall. A vertex has at most 20.
_MEMBER_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # odd: 2^64 over the golden ratio


class Question(NamedTuple):
    """Which complex to count, and by which height."""

    end_bit: Int[Array, ""]  # the neurons from this bit on are ignored
    # A class is beaten if a match in its first mask is -, or one in its second is +. One output has none.
    beaten_by: UInt32[Array, "2 classes words"]
    terms: Float[Array, "members d d+1"]  # the height is the sum of the sizes of these affine functions
    slopes: Float[Array, " members"]  # a Lipschitz constant of it
    rounding: Float[Array, "members d+1"]  # it rounds by at most this times (|x|, 1)
    # For a box within a larger domain, the walls that are its lower cuts, then its upper ones. A cell on an
    # upper cut does not count. One on a lower cut counts as minus one cell of one dimension more.
    cuts: UInt32[Array, "2 words"] | None = None


class Counts(NamedTuple):
    cells: Int[Array, "members d+1"]  # of each dimension
    is_unsure: Bool[Array, " rows"]  # the vertex has an edge that may rise or fall, which voids its count
    collided: Bool[Array, ""]  # two hashes met, which voids all the counts


class _Marks(NamedTuple):
    keys: UInt64[Array, " rows"]
    height: Float[Array, " rows"]
    error: Float[Array, " rows"]  # of the height


def count(
    plan: Plan,
    terms: HashTerms,
    question: Question,
    vertices: Vertices,
    member: Int[Array, " rows"],
    used: Scalar,
) -> Counts:
    """Takes the perturbed vertices of some networks in the first `used` rows, and whose each is.

    A count is right if no finite vertex of that network has more than d zeros before `end_bit`. Those whose
    basis has the wall at infinity only end rays. The plan's room is the number of rows.
    """
    xp = plan.xp
    rows, d = vertices.basis.shape
    size = min(plan.pair_tile, rows)

    def tile_at(at: Scalar) -> tuple[Scalar, Vertices, Int[Array, " tile"], Array, Array]:
        """The last tile may overlap the one before. So this also says which rows count, and which are new."""
        start = xp.minimum(at, rows - size)
        own = vertices.map(lambda part: arrays.by_columns(read(part, start, size)))
        places = start + xp.arange(size, dtype=np.int32)
        is_present = (places < used) & (own.basis[:, -1] < question.end_bit)
        return start, own, read(member, start, size), is_present, places >= at

    def mark(at: Scalar, state: tuple[_Marks, Scalar]) -> tuple[_Marks, Scalar]:
        marks, rays = state
        start, own, members, is_present, is_new = tile_at(at)
        ends_ray = own.basis[:, 0] == 0
        positive = own.positive & bits.below(question.end_bit, plan.shape.words)
        keys = halves.vertex_keys(terms, positive, own.basis) + members.astype(np.uint64) * _MEMBER_FACTOR
        height, error = _heights(question, own, members)
        new = _Marks(
            xp.where(is_present & ~ends_ray, keys, LEFT_OUT),
            xp.where(own.zero[:, 0] & 1 == 0, height, np.inf),
            error,
        )
        rays = rays + (is_present & ends_ray & is_new).sum(dtype=np.int32)
        return _Marks(*(write(buffer, start, part) for buffer, part in zip(marks, new, strict=True))), rays

    def add(at: Scalar, totals: Int[Array, "members d+1"]) -> Int[Array, "members d+1"]:
        start, own, members, is_present, is_new = tile_at(at)
        stars = _stars(question, own)
        rising = _inside(plan, own.basis) & stars.edges & ~read(falling, start, size)
        counts = is_present & is_new & (own.zero[:, 0] & 1 == 0) & stars.is_vertex
        cells = _cells_above(rising, stars.matches, _on_cuts(question, own.basis)) * counts
        if len(totals) == 1:
            return totals + cells.sum(1, dtype=np.int64)
        return arrays.added(totals, members, cells.T)

    none = xp.zeros_like(used)
    blank = _Marks(xp.zeros(rows, np.uint64), xp.zeros(rows), xp.zeros(rows))
    marks, rays = plan.over_tiles(none, used, size, mark, (blank, none))
    edges, collided = _edges(
        plan, Sources(none, used, none + d, marks.keys, vertices.basis, terms.releases, rays)
    )
    falling = _falling(plan, edges, marks)
    totals = plan.over_tiles(none, used, size, add, xp.zeros((len(question.slopes), d + 1), np.int64))
    return Counts(totals, falling >= _UNSURE, collided)


def _edges(plan: Plan, sources: Sources) -> tuple[Segments, Flag]:
    xp = plan.xp
    rows, d = sources.basis.shape
    scratch = 0 if xp is np else max(2 * d * rows, LEAST_SLOTS)
    segments = Segments(
        ends=xp.zeros(d * rows + plan.pair_tile + 1, np.uint64),
        taken=sources.start,
        table=xp.zeros(scratch, np.uint64),
        retries=xp.zeros(scratch + plan.pair_tile + 1, np.int32),
    )
    return pair(plan, sources, segments, lambda one, _: xp.ones_like(one))


def _heights(
    question: Question, vertices: Vertices, member: Int[Array, " rows"]
) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
    """With a bound on the error of each."""

    def own(table: Array) -> Array:
        return table[0][..., None] if len(table) == 1 else xp.moveaxis(take(table, member), 0, -1)

    xp = namespace(member)
    point = xp.concatenate([vertices.point.T, xp.ones((1, len(member)))])
    height = total(abs(arrays.dots(own(question.terms), point)))
    error = own(question.slopes) * vertices.error + total(own(question.rounding) * abs(point))
    # A height that overflows must not pass for one at infinity.
    return xp.where(xp.isfinite(height), height, np.nan), error


def _falling(plan: Plan, edges: Segments, marks: _Marks) -> Int[Array, " rows"]:
    """The edges that fall from each vertex. A ray never does."""
    xp = plan.xp
    size = plan.pair_tile

    def step(index: Scalar, falling: Int[Array, " rows"]) -> Int[Array, " rows"]:
        is_edge = plan.lanes(index * size, edges.taken, size) < edges.taken
        ends = xp.stack(halves.halves_of(read(edges.ends, index * size, len(is_edge))))
        rows = halves.row_of(ends)
        heights, errors = take(marks.height, rows), take(marks.error, rows)
        is_ray = xp.isinf(heights[0]) | xp.isinf(heights[1])
        is_sure = is_ray | (abs(heights[0] - heights[1]) > errors[0] + errors[1])
        falls = (heights > heights[::-1]).astype(np.int32) << (ends >> ROW_BITS)
        owners = xp.where(is_edge, rows, len(falling))
        return arrays.added(falling, owners.ravel(), xp.where(is_sure, falls, _UNSURE).ravel())

    return plan.loop(0, (edges.taken + (size - 1)) // size, step, xp.zeros(len(marks.height), np.int32))


def _inside(plan: Plan, basis: Int[Array, "rows d"]) -> Int[Array, " rows"]:
    """The edges that stay in the domain: a wall is never released to -."""
    sides = (plan.shape.first_bits[0] <= basis.T).astype(np.int32) | 2
    return reduced(np.bitwise_or, sides << 2 * np.arange(len(sides), dtype=np.int32)[:, None])


def _on_cuts(question: Question, basis: Int[Array, "rows d"]) -> Int[Array, "2 d #rows"]:
    """1 where the zero at each position of the basis is a lower cut, and where it is an upper one."""
    if question.cuts is None:
        return np.zeros((2, basis.shape[1], 1), np.int32)
    words = namespace(basis).stack([take(own, basis.T >> 5) for own in question.cuts])
    return (words >> (basis.T & WORD - 1).astype(np.uint32) & 1).astype(np.int32)


class _Stars(NamedTuple):
    """What is left of each vertex and its edges once the matches that decide nothing are merged away."""

    is_vertex: Bool[Array, "#rows"]
    edges: Int[Array, "#rows"]
    matches: Int[Array, "#rows"]  # how many of its zeros are matches. They are the last.


def _stars(question: Question, vertices: Vertices) -> _Stars:
    """Where m top logits tie, m - 1 matches are zero, and an edge that releases one drops one logit."""
    xp = namespace(vertices.basis)
    d = vertices.basis.shape[1]
    if not question.beaten_by.shape[1]:
        return _Stars(np.True_, np.int32(4**d - 1), np.int32(0))
    signs = xp.stack([~vertices.positive, vertices.positive]) & ~vertices.zero
    is_top = ~(signs[:, :, None] & question.beaten_by[:, None]).any((0, 3))
    masks = xp.moveaxis(take(xp.moveaxis(question.beaten_by, 2, 0), vertices.basis >> 5), 3, 0)
    # Its axes are the classes, the rows, the positions and the sides.
    is_player = masks >> (vertices.basis[..., None] & WORD - 1).astype(np.uint32) & 1 == 1
    is_match = is_player.any((0, 3))
    dropped = (is_player & is_top.T[..., None, None]).sum(0, dtype=np.int32)
    is_edge = (~is_match[..., None] | (dropped == 1)).reshape(-1, 2 * d)
    matches = is_match.sum(1, dtype=np.int32)
    edges = (is_edge.astype(np.int32) << np.arange(2 * d, dtype=np.int32)).sum(1, dtype=np.int32)
    return _Stars(is_top.sum(1) == matches + 1, edges, matches)


def _cells_above(
    edges: Int[Array, " rows"], matches: Int[Array, "#rows"], on_cuts: Int[Array, "2 d #rows"]
) -> Int[Array, "d+1 rows"]:
    """How many k-cells each vertex's edges span: the coefficients of a product over the basis's positions.

    A cell has neither of a position's two edges, or one. It can have both only if they drop two logits. So a
    position's factor is `stays + leaves * t + both * t^2`, where t counts the cell's dimensions.

    A cell that takes no edge off a cut lies in that cut. On an upper cut it does not count, so `stays` is 0.
    On a lower cut it counts as minus one cell of one dimension more, so the 1 in `stays` becomes a -t.
    That is because it only splits a cell of the whole domain, which the boxes on both its sides have counted.
    """
    xp = namespace(edges)
    d = on_cuts.shape[1]
    cells = xp.ones_like(edges)[None]
    for position in range(d):
        to_minus = edges >> 2 * position & 1
        to_plus = edges >> 2 * position + 1 & 1
        on_lower, on_upper = on_cuts[:, position]
        stays = 1 - on_lower - on_upper
        leaves = to_minus + to_plus - on_lower
        both = kept(to_minus & to_plus, position >= d - matches)
        none = xp.zeros_like(cells[:1])
        neither = xp.concatenate([stays * cells, none, none])
        one = xp.concatenate([none, leaves * cells, none])
        two = xp.concatenate([none, none, both * cells])
        cells = (neither + one + two)[: d + 1]
    return cells
