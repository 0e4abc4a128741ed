"""Counts the cells of a generic complex from its vertices, with no list of the cells.

Take a height that is affine on each cell and grows along every ray. Then each cell has one lowest vertex, at
which all its edges rise. So the sets of rising edges at the vertices count every cell once.

The edges at a vertex are the bits of one number. Releasing the zero at some position of the basis to - has
the bit 2 * position, and releasing it to + has the next.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._kernel import bits, lanes, pairing
from jaxpoly._kernel.pairing import LEFT_OUT, Pairs, Sources
from jaxpoly._kernel.plan import ROW_BITS, Plan, Scalar
from jaxpoly._kernel.state import AnyArray, Vertices, read, take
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


class Counts(NamedTuple):
    cells: Int[AnyArray, "members d+1"]  # of each dimension
    is_unsure: Bool[AnyArray, " rows"]  # the vertex has an edge that may rise or fall, which voids its count
    collided: Bool[AnyArray, ""]  # two hashes met, which voids all the counts


def count(
    plan: Plan,
    terms: HashTerms,
    question: Question,
    vertices: Vertices,
    member: Int[Array, " rows"],
    used: Scalar,
) -> Counts:
    """Takes the perturbed vertices of some networks in the first `used` rows, and whose each is.

    A count is right if no finite vertex of that network has more than d zeros before `end_bit`.
    """
    rows, d = vertices.basis.shape
    is_present = (lax.iota(np.int32, rows) < used) & (vertices.basis[:, -1] < question.end_bit)
    is_finite = vertices.zero[:, 0] & 1 == 0
    positive = vertices.positive & bits.below(question.end_bit, plan.shape.words)
    keys = pairing.vertex_keys(terms, positive, vertices.basis) + member.astype(np.uint64) * _MEMBER_FACTOR
    edges, collided = _edges(plan, terms, jnp.where(is_present, keys, LEFT_OUT), vertices.basis, used)
    height, error = _heights(question, vertices, member)
    rising = _rising(plan, edges, jnp.where(is_finite, height, np.inf), error)

    stars = _stars(question, vertices)
    own = _cells_above(rising & stars.edges, stars.matches, d) * (is_present & is_finite & stars.is_vertex)
    totals = jnp.zeros((d + 1, len(question.slopes)), np.int32)
    totals = (
        own.sum(1, keepdims=True, dtype=np.int32) if totals.shape[1] == 1 else totals.at[:, member].add(own)
    )
    return Counts(totals.T, rising >= _UNSURE, collided)


def _edges(
    plan: Plan, terms: HashTerms, keys: Array, basis: Int[Array, "rows d"], used: Scalar
) -> tuple[Pairs, Bool[Array, ""]]:
    rows, d = basis.shape
    none = jnp.zeros_like(used)
    pairs = Pairs(
        table=jnp.zeros(max(2 * d * rows, pairing.LEAST_SLOTS), np.uint64),
        retries=jnp.zeros(2 * d * rows + plan.pair_tile + 1, np.int32),
        segments=jnp.zeros(d * rows + plan.pair_tile + 1, np.uint64),
        taken=none,
        balance=none,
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


def _rising(
    plan: Plan, edges: Pairs, height: Float[Array, " rows"], error: Float[Array, " rows"]
) -> Int[Array, " rows"]:
    size = plan.pair_tile

    def step(index: Scalar, rising: Int[Array, " rows"]) -> Int[Array, " rows"]:
        ends = jnp.stack(pairing.halves_of(read(edges.segments, index * size, size)))
        heights = take(height, pairing.row_of(ends))
        errors = take(error, pairing.row_of(ends))
        is_ray = jnp.isinf(heights[0]) | jnp.isinf(heights[1])
        is_sure = is_ray | (jnp.abs(heights[0] - heights[1]) > errors[0] + errors[1])
        is_lower = ~jnp.isinf(heights) & ~(heights > heights[::-1])
        marks = jnp.where(is_sure, is_lower.astype(np.int32) << (ends >> ROW_BITS), _UNSURE)
        is_edge = index * size + lax.iota(np.int32, size) < edges.taken
        owners = jnp.where(is_edge, pairing.row_of(ends), len(height))
        return rising.at[owners].add(marks, mode="drop", wrap_negative_indices=False)

    steps = plan.most((edges.taken + (size - 1)) // size)
    return lax.fori_loop(jnp.int32(0), steps, step, jnp.zeros(len(height), np.int32))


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
    edges: Int[Array, " rows"], matches: Int[AnyArray, "#rows"], d: int
) -> Int[Array, "d+1 rows"]:
    """How many k-cells each vertex's edges span: the coefficients of a product over the basis's positions.

    A cell has neither of a position's two edges, or one. It can have both only if they drop two logits.
    """
    none = jnp.zeros_like(edges)
    cells = [none + 1, *[none] * d]
    for position in range(d):
        to_minus = edges >> 2 * position & 1
        to_plus = edges >> 2 * position + 1 & 1
        both = to_minus & to_plus & (position >= d - matches)
        lower = zip(cells, [none, *cells], [none, none, *cells], strict=False)
        cells = [neither + (to_minus + to_plus) * one + both * two for neither, one, two in lower]
    return jnp.stack(cells)
