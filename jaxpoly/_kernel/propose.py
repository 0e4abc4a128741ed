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

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._kernel import bits, halves
from jaxpoly._kernel.arrays import Array, Scalar, chosen, entry, kept, read, reduced, running_max, take, write
from jaxpoly._kernel.halves import LEFT_OUT, HashTerms, Segments, Sources
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.pairing import pair
from jaxpoly._kernel.plan import Flag, Plan
from jaxpoly._kernel.state import Cursor, Store, Vertices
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
    plan: Plan, terms: HashTerms, weights: Weights, store: Store, cursor: Cursor
) -> tuple[Store, Cursor]:
    """Appends the next round's candidates, with the signs that they inherit, once the last's are solved.

    A network that overflows or meets a collision is marked so in its cursor, and gets no more candidates.
    """
    xp = plan.xp
    ready = ~plan.anywhere(cursor.solved < cursor.queued)  # if not, the steps below get no vertices
    rounds = entry(weights.rounds, cursor.layer)
    this = _next_round(plan, weights, cursor, ready & ~cursor.has_failed & (cursor.round < rounds))
    store = _describe_sources(plan, terms, store, this)
    store, taken, collided = _find_segments(plan, terms, store, this)
    overflowed = ~collided & (taken > plan.room)
    used = xp.where(overflowed | collided, cursor.used, taken)
    store, queued = _cut_segments(plan, store, this, used, cursor.queued)

    stayed = cursor._replace(
        needed=xp.where(overflowed, taken, cursor.needed), collided=cursor.collided | collided
    )
    layer_goes_on = plan.anywhere((used > cursor.used) & (cursor.round + 1 < rounds))
    moved = stayed._replace(
        layer=cursor.layer + ~layer_goes_on,
        round=xp.where(layer_goes_on, cursor.round + 1, 0),
        sources=xp.where(layer_goes_on, cursor.used, 0),
        used=used,
        queued=queued,
    )
    # Once every network has failed, the cursor stays at that round, from which the host guesses the size.
    moves = ready & plan.anywhere(~stayed.has_failed)
    return store, Cursor(*(xp.where(moves, new, old) for new, old in zip(moved, stayed, strict=True)))


def _next_round(plan: Plan, weights: Weights, cursor: Cursor, works: Flag) -> _Round:
    xp = plan.xp
    shape = plan.shape
    first_bit = entry(shape.first_bits, cursor.layer)
    before = bits.below(first_bit, shape.words)
    through = bits.below(entry(shape.first_bits, cursor.layer + 1), shape.words)
    return _Round(
        start=xp.where(works, cursor.sources, cursor.used),
        stop=cursor.used,
        number=cursor.round,
        old=before | ~weights.cutting,
        new=through & ~before & weights.cutting,
        word=xp.minimum(first_bit >> 5, shape.words - shape.layer_words),
        fences=kept(weights.fences, cursor.layer > 0),
    )


def _describe_sources(plan: Plan, terms: HashTerms, store: Store, this: _Round) -> Store:
    """Writes each source's key and the signs that can still change, and clears its share of the table."""
    layer_words = plan.shape.layer_words
    slots = len(store.table) // plan.rows

    def step(at: Scalar, buffers: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        keys, ahead, table = buffers
        size = len(plan.lanes(at, this.stop, plan.copy_tile))
        positive = read(store.vertices.positive, at, size)
        basis = read(store.vertices.basis, at, size)
        # The key leaves out this layer's signs, but has its zeros. So it names a straight line in one cell of
        # the complex so far, and the cell is convex, so that line has just two ends.
        key = halves.vertex_keys(terms, positive & this.old, basis)
        if plan.needs(this.fences):
            key = kept(key, _is_inside(this.fences, positive, basis))
        # Only neurons after the last of the basis may cut, so that each combination is offered once.
        first = kept(basis[:, -1] + 1 - WORD * this.word, this.number > 0)
        signs = read(positive, this.word, layer_words, axis=1) & read(this.new, this.word, layer_words)
        return (
            write(keys, at, key),
            write(ahead, at, signs & ~bits.below(first, layer_words)),
            write(table, slots * (at - this.start), plan.xp.zeros(slots * size, np.uint64)),
        )

    buffers = store.keys, store.ahead, store.table
    keys, ahead, table = plan.over_tiles(this.start, this.stop, plan.copy_tile, step, buffers)
    return store._replace(keys=keys, ahead=ahead, table=table)


def _is_inside(
    fences: UInt32[Array, "2 words"], positive: UInt32[Array, "tile words"], basis: Int[Array, "tile d"]
) -> Bool[Array, " tile"]:
    """A vertex on a fence is inside too, though it lacks that + sign."""
    minus, plus = fences
    on_plus = take(plus, basis.T >> 5) >> (basis.T & WORD - 1).astype(np.uint32) & 1
    return bits.count(positive & minus | ~positive & plus) == reduced(np.add, on_plus.astype(np.int32))


def _find_segments(plan: Plan, terms: HashTerms, store: Store, this: _Round) -> tuple[Store, Scalar, Flag]:
    """Gives each segment one new row for each neuron that cuts it. Also returns the rows then needed."""

    def cuts(one: Int[Array, " tile"], other: Int[Array, " tile"]) -> Int[Array, " tile"]:
        return bits.count(take(store.ahead, one) ^ take(store.ahead, other))

    # A fence acts as a wall: no segment leaves it to the outside.
    is_barred = this.fences[::-1].T[:, None] >> np.arange(WORD, dtype=np.uint32)[:, None] & 1 == 1
    releases = plan.xp.where(is_barred.ravel(), LEFT_OUT, terms.releases)

    old_zeros = plan.shape.dimension - this.number  # a basis rises, so they come first
    sources = Sources(this.start, this.stop, old_zeros, store.keys, store.vertices.basis, releases)
    # One neuron alone, as the output is, cuts few of the segments.
    sources = sources._replace(marks=store.ahead, sifts=bits.count(this.new[None])[0] == 1)
    found, collided = pair(
        plan, sources, Segments(store.segments, this.stop, store.table, store.retries), cuts
    )
    return (
        store._replace(segments=found.ends, table=found.table, retries=found.retries),
        found.taken,
        collided,
    )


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
        rows = plan.lanes(at, used, plan.copy_tile)
        is_first = read(store.segments, at, len(rows)) != 0
        segment_rows = running_max(chosen(is_first, rows, cutting.segment_row))
        segments = take(store.segments, segment_rows)
        new, is_copy = _candidates(plan, cutting.vertices, store.ahead, this, segments, rows - segment_rows)
        return _Cutting(
            cutting.vertices.map(
                lambda buffer, part: buffer if part is None else write(buffer, at, part), new
            ),
            *plan.append(cutting.queue, cutting.queued, rows, (rows < used) & ~is_copy),
            segment_rows[-1],
        )

    cutting = _Cutting(store.vertices, store.queue, queued, this.stop)
    cutting = plan.over_tiles(this.stop, used, plan.copy_tile, step, cutting)
    return store._replace(vertices=cutting.vertices, queue=cutting.queue), cutting.queued


def _candidates(
    plan: Plan,
    vertices: Vertices,
    ahead: UInt32[Array, "rows layer_words"],
    this: _Round,
    segments: UInt64[Array, " tile"],
    rank: Int[Array, " tile"],
) -> tuple[Vertices, Bool[Array, " tile"]]:
    """Where the neuron of this rank among those that cut each segment does so, and whether that is a copy.

    If the neuron is truly zero at the segment's + end, the candidate is truly at that very point. It is
    then a *copy*: it takes that end's point and true signs, and needs no solve. A true zero is always
    perturbed to + here, so this cannot happen at the other end. With no copy, there may be no points.
    """
    half, partner = halves.halves_of(segments)
    one = halves.row_of(half)
    other = halves.row_of(partner)
    signs = take(ahead, one)
    cut = bits.nth(plan, signs ^ take(ahead, other), rank)
    one_is_high = bits.any_set(signs & bits.only(cut, ahead.shape[1]))
    cut += WORD * this.word
    high = chosen(one_is_high, one, other)
    low = high ^ one ^ other

    # The basis loses the zero that was released, and gains the neuron, which is its latest.
    old_basis = take(vertices.basis, one).T
    shifted = plan.xp.concatenate([old_basis[1:], cut[None]])
    is_before = np.arange(len(old_basis), dtype=np.int32)[:, None] < halves.position_of(half)
    basis = chosen(is_before, old_basis, shifted).T

    # Old neurons keep the segment's signs. The others get the sign that they take if they prove to be zero.
    # Raising the cutting neuron moves its zero towards the - end, which is `low`, and that move dwarfs the
    # earlier neurons' own. So those take their sign at `low`, and the later ones are raised to +.
    words = len(this.old)
    at_cut, before_cut = bits.only(cut, words), bits.below(cut, words)
    high_positive = take(vertices.positive, high)
    low_positive = take(vertices.positive, low)
    high_zero = take(vertices.zero, high)
    if_zero = low_positive & before_cut | ~(before_cut | at_cut)
    positive = (high_positive | low_positive) & this.old | if_zero & ~this.old
    zero = high_zero & take(vertices.zero, low) & (this.old | this.new) | at_cut

    is_copy = bits.any_set(high_zero & at_cut)
    if not plan.needs(is_copy):
        return Vertices(positive, zero, basis, None, None), is_copy
    positive = chosen(is_copy[:, None], positive & high_zero | high_positive & ~high_zero, positive)
    zero = chosen(is_copy[:, None], high_zero, zero)
    return Vertices(positive, zero, basis, take(vertices.point, high), take(vertices.error, high)), is_copy
