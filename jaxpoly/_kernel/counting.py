"""Counts the cells of a generic complex from its vertices, with no list of the cells.

Take a height that is affine on each cell and grows along every ray. Then each cell has one lowest vertex, at
which all its edges rise. So the sets of rising edges at the vertices count every cell once.

The edges at a vertex are the bits of one number. Releasing the zero at some position of the basis to - has
the bit 2 * position, and releasing it to + has the next.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32, UInt64

from jaxpoly._kernel import bits, lanes, pairing
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.pairing import LEFT_OUT, Pairs, Sources
from jaxpoly._kernel.plan import ROW_BITS, Carry, Plan, Scalar
from jaxpoly._kernel.state import AnyArray, Vertices, read, take, write
from jaxpoly._kernel.tables import HashTerms

_UNSURE = 2**24  # added to a vertex's edges for each one that may rise or fall. A vertex has at most 20.
_MEMBER_FACTOR = np.uint64(0x9E3779B97F4A7C15)  # odd: 2^64 over the golden ratio


class Question(NamedTuple):
    """Which complex to count, and by which height."""

    end_bit: Int[AnyArray, ""]  # the neurons from this bit on are ignored
    # A class is beaten if a match in its first mask is -, or one in its second is +. One output has none.
    beaten_by: UInt32[AnyArray, "2 classes words"]
    terms: Float[AnyArray, "members d d+1"]  # the height is the sum of the sizes of these affine functions
    slopes: Float[AnyArray, " members"]  # a Lipschitz constant of it
    rounding: Float[AnyArray, "members d+1"]  # it rounds by at most this times (|x|, 1)
    # For a box within a larger domain, the walls that are its lower cuts, then its upper ones. A cell on an
    # upper cut does not count. One on a lower cut counts as minus one cell of one dimension more.
    cuts: UInt32[AnyArray, "2 words"] | None = None


class Counts(NamedTuple):
    cells: Int[AnyArray, "members d+1"]  # of each dimension
    is_unsure: Bool[AnyArray, " rows"]  # the vertex has an edge that may rise or fall, which voids its count
    collided: Bool[AnyArray, ""]  # two hashes met, which voids all the counts
    loop_tests: Int[AnyArray, ""]  # as in `Cursor`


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
    omitted: Scalar | int = 0,
) -> Counts:
    """Takes the perturbed vertices of some networks in the first `used` rows, and whose each is.

    A count is right if no finite vertex of that network has more than d zeros before `end_bit`. Those whose
    basis has the wall at infinity only end rays. They may be `omitted`, if their number is given.
    """
    rows, d = vertices.basis.shape
    size = min(plan.pair_tile, rows)
    steps = _steps(plan, used, size)

    def tile_at(index: Scalar) -> tuple[Scalar, Vertices, Int[Array, " tile"], Bool[Array, " tile"]]:
        """The last tile may overlap the one before."""
        start = jnp.minimum(index * size, rows - size)
        own, members = jax.tree.map(lambda part: read(part, start, size), (vertices, member))
        places = start + lax.iota(np.int32, size)
        return start, own, members, (places < used) & (own.basis[:, -1] < question.end_bit)

    def is_new(index: Scalar, start: Scalar) -> Bool[Array, " tile"]:
        return start + lax.iota(np.int32, size) >= index * size

    def mark(index: Scalar, state: tuple[_Marks, Scalar]) -> tuple[_Marks, Scalar]:
        marks, rays = state
        start, own, members, is_present = tile_at(index)
        ends_ray = own.basis[:, 0] == 0
        positive = own.positive & bits.below(question.end_bit, plan.shape.words)
        keys = pairing.vertex_keys(terms, positive, own.basis) + members.astype(np.uint64) * _MEMBER_FACTOR
        height, error = _heights(question, own, members)
        new = _Marks(
            jnp.where(is_present & ~ends_ray, keys, LEFT_OUT),
            jnp.where(own.zero[:, 0] & 1 == 0, height, np.inf),
            error,
        )
        rays += (is_present & ends_ray & is_new(index, start)).sum(dtype=np.int32)
        return jax.tree.map(lambda buffer, part: write(buffer, start, part), marks, new), rays

    def add(index: Scalar, totals: Int[Array, "members d+1"]) -> Int[Array, "members d+1"]:
        start, own, members, is_present = tile_at(index)
        stars = _stars(question, own)
        rising = _inside(plan, own.basis) & stars.edges & ~read(falling, start, size)
        counts = is_present & is_new(index, start) & (own.zero[:, 0] & 1 == 0) & stars.is_vertex
        cells = (_cells_above(rising, stars.matches, _on_cuts(question, own.basis)) * counts).T
        if len(totals) == 1:
            return totals + cells.sum(0, dtype=np.int32)
        return totals.at[members].add(cells, mode="drop", wrap_negative_indices=False)

    def over_rows(step: Callable[[Scalar, Carry], Carry], carry: Carry) -> Carry:
        return step(jnp.int32(0), carry) if size == rows else lax.fori_loop(jnp.int32(0), steps, step, carry)

    blank = _Marks(jnp.zeros(rows, np.uint64), jnp.zeros(rows), jnp.zeros(rows))
    marks, rays = over_rows(mark, (blank, jnp.zeros_like(used) + omitted))
    edges, collided = _edges(plan, terms, marks.keys, vertices.basis, used, rays)
    falling = _falling(plan, edges, marks)
    totals = over_rows(add, jnp.zeros((len(question.slopes), d + 1), np.int32))
    tests = edges.steps + _steps(plan, edges.taken, plan.pair_tile) + 2 + (size < rows) * 2 * (steps + 1)
    return Counts(totals, falling >= _UNSURE, collided, tests)


def _steps(plan: Plan, items: Scalar, size: int) -> Scalar:
    return plan.most((items + (size - 1)) // size)


def _edges(
    plan: Plan, terms: HashTerms, keys: Array, basis: Int[Array, "rows d"], used: Scalar, rays: Scalar
) -> tuple[Pairs, Bool[Array, ""]]:
    rows, d = basis.shape
    none = jnp.zeros_like(used)
    pairs = Pairs(
        table=jnp.zeros(max(2 * d * rows, pairing.LEAST_SLOTS), np.uint64),
        retries=jnp.zeros(2 * d * rows + plan.pair_tile + 1, np.int32),
        segments=jnp.zeros(d * rows + plan.pair_tile + 1, np.uint64),
        taken=none,
        balance=-rays,  # a ray has one half, which holds its slot and is never found
        steps=none,
    )
    sources = Sources(none, used, none + d, keys, basis, terms.releases)
    return pairing.pair(plan, sources, pairs, lambda halves, _: jnp.ones_like(halves))


def _heights(
    question: Question, vertices: Vertices, member: Int[Array, " rows"]
) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
    """With a bound on the error of each."""

    def own(table: Array) -> Array:
        return table[0][..., None] if len(table) == 1 else jnp.moveaxis(take(table, member), 0, -1)

    point = jnp.pad(vertices.point.T, ((0, 1), (0, 0)), constant_values=1)
    height = lanes.total(jnp.abs(lanes.total((own(question.terms) * point).swapaxes(0, 1))))
    error = own(question.slopes) * vertices.error + lanes.total(own(question.rounding) * jnp.abs(point))
    # A height that overflows must not pass for one at infinity.
    return jnp.where(jnp.isfinite(height), height, np.nan), error


def _falling(plan: Plan, edges: Pairs, marks: _Marks) -> Int[Array, " rows"]:
    """The edges that fall from each vertex. A ray never does."""
    size = plan.pair_tile

    def step(index: Scalar, falling: Int[Array, " rows"]) -> Int[Array, " rows"]:
        ends = jnp.stack(pairing.halves_of(read(edges.segments, index * size, size)))
        heights = take(marks.height, pairing.row_of(ends))
        errors = take(marks.error, pairing.row_of(ends))
        is_ray = jnp.isinf(heights[0]) | jnp.isinf(heights[1])
        is_sure = is_ray | (jnp.abs(heights[0] - heights[1]) > errors[0] + errors[1])
        falls = (heights > heights[::-1]).astype(np.int32) << (ends >> ROW_BITS)
        is_edge = index * size + lax.iota(np.int32, size) < edges.taken
        owners = falling.at[jnp.where(is_edge, pairing.row_of(ends), len(falling))]
        return owners.add(jnp.where(is_sure, falls, _UNSURE), mode="drop", wrap_negative_indices=False)

    none = jnp.zeros(len(marks.height), np.int32)
    return lax.fori_loop(jnp.int32(0), _steps(plan, edges.taken, size), step, none)


def _inside(plan: Plan, basis: Int[Array, "rows d"]) -> Int[Array, " rows"]:
    """The edges that stay in the domain: a wall is never released to -."""
    sides = jnp.where(WORD * plan.shape.wall_words > basis.T, np.int32(2), np.int32(3))
    return lanes.reduced(lax.bitwise_or, sides << 2 * np.arange(len(sides), dtype=np.int32)[:, None])


def _on_cuts(question: Question, basis: Int[Array, "rows d"]) -> Int[AnyArray, "2 d #rows"]:
    if question.cuts is None:
        return np.zeros((2, basis.shape[1], 1), np.int32)
    words = jnp.stack([take(own, basis.T >> 5) for own in question.cuts])
    return (words >> (basis.T & WORD - 1).astype(np.uint32) & 1).astype(np.int32)


class _Stars(NamedTuple):
    """What is left of each vertex and its edges once the matches that decide nothing are merged away."""

    is_vertex: Bool[AnyArray, "#rows"]
    edges: Int[AnyArray, "#rows"]
    matches: Int[AnyArray, "#rows"]  # how many of its zeros are matches. They are the last.


def _stars(question: Question, vertices: Vertices) -> _Stars:
    """Where m top logits tie, m - 1 matches are zero, and an edge that releases one drops one logit."""
    d = vertices.basis.shape[1]
    if not question.beaten_by.shape[1]:
        return _Stars(np.True_, np.int32(4**d - 1), np.int32(0))
    signs = jnp.stack([~vertices.positive, vertices.positive]) & ~vertices.zero
    is_top = ~(signs[:, :, None] & question.beaten_by[:, None]).any((0, 3))
    masks = jnp.moveaxis(take(jnp.moveaxis(question.beaten_by, 2, 0), vertices.basis >> 5), 3, 0)
    is_player = (
        masks >> (vertices.basis[..., None] & 31).astype(np.uint32) & 1 == 1
    )  # classes, rows, d, sides
    is_match = is_player.any((0, 3))
    dropped = (is_player & is_top.T[..., None, None]).sum(0, dtype=np.int32)
    is_edge = (~is_match[..., None] | (dropped == 1)).reshape(-1, 2 * d)
    matches = is_match.sum(1, dtype=np.int32)
    edges = (is_edge.astype(np.int32) << np.arange(2 * d, dtype=np.int32)).sum(1, dtype=np.int32)
    return _Stars(is_top.sum(1) == matches + 1, edges, matches)


def _cells_above(
    edges: Int[Array, " rows"], matches: Int[AnyArray, "#rows"], on_cuts: Int[AnyArray, "2 d #rows"]
) -> Int[Array, "d+1 rows"]:
    """How many k-cells each vertex's edges span: the coefficients of a product over the basis's positions.

    A cell has neither of a position's two edges, or one. It can have both only if they drop two logits.
    """
    d = on_cuts.shape[1]
    none = jnp.zeros_like(edges)
    cells = [none + 1, *[none] * d]
    for position in range(d):
        to_minus = edges >> 2 * position & 1
        to_plus = edges >> 2 * position + 1 & 1
        both = to_minus & to_plus & (position >= d - matches)
        on_lower, on_upper = on_cuts[:, position]
        stays = 1 - on_lower - on_upper
        leaves = to_minus + to_plus - on_lower
        lower = zip(cells, [none, *cells], [none, none, *cells], strict=False)
        cells = [stays * neither + leaves * one + both * two for neither, one, two in lower]
    return jnp.stack(cells)
