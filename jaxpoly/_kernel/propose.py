"""Offers the (cell, hyperplane combination) pairs that hold a vertex, each once, and no others.

A layer is added in rounds. Round 0 finds the edges of the complex so far, and puts a candidate wherever one
of the layer's neurons changes sign along an edge. Round k joins the candidates of round k - 1 into segments.
Each of those lies on k of the layer's neurons, inside a (k + 1)-cell of the complex so far, and a later
neuron that changes sign along it completes a combination. docs/architecture.md has a picture.

This needs a simple complex, so the kernel builds that of a perturbed network: each neuron is raised by an
infinitesimal that dwarfs those of the neurons before it. No arithmetic is needed for that. A true zero of a
neuron later than the whole basis becomes +. The last neuron of a basis moves its vertex towards the segment's
negative end, so a true zero of an earlier neuron takes the sign that it has there.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._kernel import bits, pairing
from jaxpoly._kernel.lanes import reduced, running
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.pairing import LEFT_OUT, Halves, Pairs, Sources
from jaxpoly._kernel.plan import Plan, Scalar
from jaxpoly._kernel.state import Cursor, Store, Vertices, entry, read, take, write
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights


class _Round(NamedTuple):
    start: Scalar  # the rows of the vertices that it starts from
    stop: Scalar
    number: Scalar  # within its layer. So many zeros of each of those vertices belong to the layer.
    old: UInt32[Array, " words"]  # the walls and neurons of the complex so far, and all bits that never cut
    new: UInt32[Array, " words"]  # this layer's neurons
    word: Scalar  # they lie within `layer_words` words from this one
    fences: UInt32[Array, "2 words"]  # see `Weights`


def propose(
    plan: Plan, tables: Tables, weights: Weights, store: Store, cursor: Cursor
) -> tuple[Store, Cursor]:
    """Appends the next round's candidates, with the signs that they inherit, once the last's are solved.

    A network that overflows or meets a collision is marked so in its cursor, and gets no more candidates.
    """
    ready = ~plan.anywhere(cursor.solved < cursor.queued)
    rounds = entry(weights.rounds, cursor.layer)
    this = _next_round(plan, tables, weights, cursor, ready & ~cursor.has_failed & (cursor.round < rounds))
    store = _describe_sources(plan, tables, store, this)
    store, pairs, collided = _find_segments(plan, tables, store, this)
    overflowed = ~collided & (pairs.taken > plan.room)
    used = jnp.where(overflowed | collided, cursor.used, pairs.taken)
    store, queued = _cut_segments(plan, store, this, used, cursor.queued)

    tests = plan.loop_tests(this.start, this.stop) + pairs.steps + 1 + plan.loop_tests(this.stop, used)
    stayed = cursor._replace(
        needed=jnp.where(overflowed, pairs.taken, cursor.needed),
        collided=cursor.collided | collided,
        loop_tests=cursor.loop_tests + tests,
    )
    layer_goes_on = plan.anywhere((used > cursor.used) & (cursor.round + 1 < rounds))
    moved = stayed._replace(
        layer=cursor.layer + ~layer_goes_on,
        round=jnp.where(layer_goes_on, cursor.round + 1, 0),
        sources=jnp.where(layer_goes_on, cursor.used, 0),
        used=used,
        queued=queued,
    )
    # Once every network has failed, the cursor stays at that round, from which the host guesses the size.
    moves = ready & plan.anywhere(~stayed.has_failed)
    return store, jax.tree.map(lambda new, old: jnp.where(moves, new, old), moved, stayed)


def _next_round(
    plan: Plan, tables: Tables, weights: Weights, cursor: Cursor, works: Bool[Array, ""]
) -> _Round:
    shape = plan.shape
    first_bit = entry(tables.first_bits, cursor.layer)
    before = bits.below(first_bit, shape.words)
    through = bits.below(entry(tables.first_bits, cursor.layer + 1), shape.words)
    return _Round(
        start=jnp.where(works, cursor.sources, cursor.used),
        stop=cursor.used,
        number=cursor.round,
        old=before | ~weights.cutting,
        new=through & ~before & weights.cutting,
        word=jnp.minimum(first_bit >> 5, shape.words - shape.layer_words),
        fences=jnp.where(cursor.layer > 0, weights.fences, bits.NONE),
    )


def _describe_sources(plan: Plan, tables: Tables, store: Store, this: _Round) -> Store:
    """Writes each source's key and the signs that can still change, and clears its share of the table."""
    layer_words = plan.shape.layer_words
    slots = 2 * plan.shape.dimension

    def step(at: Scalar, buffers: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        keys, ahead, table = buffers
        positive = read(store.vertices.positive, at, plan.tile)
        basis = read(store.vertices.basis, at, plan.tile)
        # The key leaves out this layer's signs, but has its zeros. So it names a straight line in one cell of
        # the complex so far, and the cell is convex, so that line has just two ends.
        key = pairing.vertex_keys(tables.terms, positive & this.old, basis)
        # Only neurons after the last of the basis may cut, so that each combination is offered once.
        first = jnp.where(this.number > 0, basis[:, -1] + 1 - WORD * this.word, 0)
        signs = lax.dynamic_slice_in_dim(positive & this.new, this.word, layer_words, 1)
        return (
            write(keys, at, jnp.where(_is_inside(this.fences, positive, basis), key, LEFT_OUT)),
            write(ahead, at, signs & ~bits.below(first, layer_words)),
            write(table, slots * (at - this.start), jnp.zeros(slots * plan.tile, np.uint64)),
        )

    keys, ahead, table = plan.over_tiles(this.start, this.stop, step, (store.keys, store.ahead, store.table))
    return store._replace(keys=keys, ahead=ahead, table=table)


def _is_inside(
    fences: UInt32[Array, "2 words"], positive: UInt32[Array, "tile words"], basis: Int[Array, "tile d"]
) -> Bool[Array, " tile"]:
    """A vertex on a fence is inside too, though it lacks that + sign."""
    minus, plus = fences
    on_plus = take(plus, basis.T >> 5) >> (basis.T & WORD - 1).astype(np.uint32) & 1
    return bits.count(positive & minus | ~positive & plus) == reduced(lax.add, on_plus.astype(np.int32))


def _find_segments(
    plan: Plan, tables: Tables, store: Store, this: _Round
) -> tuple[Store, Pairs, Bool[Array, ""]]:
    """Gives each segment one new row for each neuron that cuts it."""

    def cuts(one: Halves, other: Halves) -> Int[Array, " tile"]:
        return bits.count(take(store.ahead, pairing.row_of(one)) ^ take(store.ahead, pairing.row_of(other)))

    # A fence acts as a wall: no segment leaves it to the outside.
    is_barred = this.fences[::-1].T[:, None] >> np.arange(WORD, dtype=np.uint32)[:, None] & 1 == 1
    releases = jnp.where(is_barred.ravel(), LEFT_OUT, tables.terms.releases)

    old_zeros = plan.shape.dimension - this.number  # a basis rises, so they come first
    sources = Sources(this.start, this.stop, old_zeros, store.keys, store.vertices.basis, releases)
    none = jnp.zeros_like(this.stop)
    pairs = Pairs(store.table, store.retries, store.segments, taken=this.stop, balance=none, steps=none)
    pairs, collided = pairing.pair(plan, sources, pairs, cuts)
    return store._replace(table=pairs.table, retries=pairs.retries, segments=pairs.segments), pairs, collided


class _Cutting(NamedTuple):
    vertices: Vertices
    queue: Int[Array, " rows"]
    queued: Scalar
    segment_row: Scalar  # where the segment of the last row so far is listed


def _cut_segments(
    plan: Plan, store: Store, this: _Round, used: Scalar, queued: Scalar
) -> tuple[Store, Scalar]:
    """Fills the new rows, and queues those that need a solve."""

    def step(at: Scalar, cutting: _Cutting) -> _Cutting:
        rows = at + lax.iota(np.int32, plan.tile)
        is_first = read(store.segments, at, plan.tile) != 0
        segment_rows = lax.cummax(jnp.where(is_first, rows, cutting.segment_row))
        segments = take(store.segments, segment_rows)
        new, is_copy = _candidates(cutting.vertices, store.ahead, this, segments, rows - segment_rows)

        needs_solve = (rows < used) & ~is_copy
        queued = cutting.queued + running(needs_solve.astype(float)).astype(np.int32)
        return _Cutting(
            jax.tree.map(lambda buffer, part: write(buffer, at, part), cutting.vertices, new),
            plan.put(cutting.queue, queued - 1, rows, needs_solve),
            queued[-1],
            segment_rows[-1],
        )

    cutting = plan.over_tiles(this.stop, used, step, _Cutting(store.vertices, store.queue, queued, this.stop))
    return store._replace(vertices=cutting.vertices, queue=cutting.queue), cutting.queued


def _candidates(
    vertices: Vertices,
    ahead: UInt32[Array, "rows layer_words"],
    this: _Round,
    segments: UInt64[Array, " tile"],
    rank: Int[Array, " tile"],
) -> tuple[Vertices, Bool[Array, " tile"]]:
    """Where the neuron of this rank among those that cut each segment does so, and whether that is a copy.

    If the neuron is truly zero at the segment's + end, the candidate is truly at that very point. It is
    then a *copy*: it takes that end's point and true signs, and needs no solve. A true zero is always
    perturbed to + here, so this cannot happen at the other end.
    """
    half, partner = pairing.halves_of(segments)
    one = pairing.row_of(half)
    other = pairing.row_of(partner)
    signs = take(ahead, one)
    cut = bits.nth(signs ^ take(ahead, other), rank)
    one_is_high = bits.count(signs & _only(cut, ahead.shape[1])) > 0
    cut += WORD * this.word
    high = jnp.where(one_is_high, one, other)
    low = jnp.where(one_is_high, other, one)

    # The basis loses the zero that was released, and gains the neuron, which is its latest.
    kept = take(vertices.basis, one)
    shifted = jnp.concatenate([kept[:, 1:], cut[:, None]], 1)
    is_before = np.arange(kept.shape[1], dtype=np.int32) < pairing.position_of(half)[:, None]
    basis = jnp.where(is_before, kept, shifted)

    # Old neurons keep the segment's signs. The others get the sign that they take if they prove to be zero.
    # Raising the cutting neuron moves its zero towards the - end, which is `low`, and that move dwarfs the
    # earlier neurons' own. So those take their sign at `low`, and the later ones are raised to +.
    words = len(this.old)
    high_positive = take(vertices.positive, high)
    low_positive = take(vertices.positive, low)
    high_zero = take(vertices.zero, high)
    if_zero = low_positive & bits.below(cut, words) | ~bits.below(cut + 1, words)
    positive = (high_positive | low_positive) & this.old | if_zero & ~this.old
    zero = high_zero & take(vertices.zero, low) & (this.old | this.new) | _only(cut, words)

    is_copy = bits.count(high_zero & _only(cut, words)) > 0
    positive = jnp.where(is_copy[:, None], positive & high_zero | high_positive & ~high_zero, positive)
    zero = jnp.where(is_copy[:, None], high_zero, zero)
    return Vertices(positive, zero, basis, take(vertices.point, high), take(vertices.error, high)), is_copy


def _only(bit: Int[Array, " tile"], words: int) -> UInt32[Array, "tile words"]:
    """The rows in which this bit alone is set. A shift that is negative, or 32 or more, gives 0."""
    return bits.ONE << (bit[:, None] - WORD * np.arange(words, dtype=np.int32)).astype(np.uint32)
