"""Offers the (cell, hyperplane combination) pairs that hold a vertex, each once, and no others.

Round k of a layer joins the vertices of round k - 1 into segments. Each lies on k - 1 of the layer's
neurons, inside a k-cell of the complex so far. A later neuron whose sign differs at the two ends
completes a combination.

This needs a simple complex, so the kernel builds that of a perturbed network: each neuron is raised by
an infinitesimal that dwarfs those of the neurons before it. No arithmetic is needed for that. A true zero
of a neuron later than the whole basis becomes +. The last neuron of a basis moves its vertex towards
the segment's negative end, so a true zero of an earlier neuron takes the sign that it has there.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32

from jaxpoly._kernel import bits
from jaxpoly._kernel.layout import WORD
from jaxpoly._kernel.pairing import HALF_BITS, Round, pair
from jaxpoly._kernel.state import Cursor, Plan, Store, Vertices, read, take, write
from jaxpoly._kernel.weights import Weights


def propose(
    plan: Plan, weights: Weights, store: Store, cursor: Cursor, ready: Bool[Array, ""]
) -> tuple[Store, Cursor]:
    """Appends the next round's candidates, if `ready`, with the signs that they inherit."""
    layout = plan.layout
    layer = jnp.minimum(cursor.layer, len(layout.widths) - 1)
    working = ready & (cursor.needed == 0) & (cursor.collided == 0) & (cursor.round < weights.rounds[layer])
    this = Round(
        start=jnp.where(working, cursor.sources, cursor.used),
        stop=cursor.used,
        new_zeros=cursor.round,
        old=jnp.where(layout.layer_of_word < layer, bits.ALL, ~weights.neurons),
        new=jnp.where(layout.layer_of_word == layer, weights.neurons, bits.NONE),
        word=jnp.minimum(jnp.int32(layout.first_words)[layer], layout.words - layout.layer_words),
        fence=jnp.where(layer > 0, weights.fence, -1),
        salt=cursor.salt,
    )
    store, count, collided = pair(plan, store, this, cursor.used)
    overflowed = ~collided & (count > plan.room)
    needed = jnp.where(overflowed, count, cursor.needed)
    count = jnp.where(overflowed | collided, cursor.used, count)
    store = _append(plan, store, this, count, weights.signed)

    goes_on = (count > cursor.used) & (cursor.round + 1 < weights.rounds[layer])
    last_round = plan.most(goes_on.astype(np.int32)) == 0
    failed = cursor._replace(needed=needed, collided=cursor.collided | collided)
    moved = failed._replace(
        layer=cursor.layer + last_round,
        round=jnp.where(last_round, 0, cursor.round + 1),
        sources=jnp.where(last_round, 0, cursor.used),
        used=count,
    )
    moves = ready & ~stuck(plan, failed)
    return store, Cursor(*(jnp.where(moves, new, old) for new, old in zip(moved, failed, strict=True)))


def stuck(plan: Plan, cursor: Cursor) -> Bool[Array, ""]:
    """Whether every network must start again. The cursor then stays at the round that failed."""
    return plan.most(((cursor.needed == 0) & (cursor.collided == 0)).astype(np.int32)) == 0


def _append(
    plan: Plan, store: Store, this: Round, count: Int[Array, ""], signed: UInt32[Array, " words"]
) -> Store:
    """Expands each segment into one candidate for each neuron that cuts it."""
    lanes = np.arange(plan.tile, dtype=np.int32)

    def step(at: Array, carry: tuple[Vertices, Array, Array]) -> tuple[Vertices, Array, Array]:
        vertices, copied, last_first = carry
        first = lax.cummax(jnp.where(read(store.segments, at, plan.tile) != 0, at + lanes, last_first))
        ends = take(store.segments, first)
        one, other = (ends >> 32 + HALF_BITS).astype(np.int32), ends.astype(np.int32) - 1
        signs = take(store.ahead, one)
        cut = bits.nth(signs ^ take(store.ahead, other), at + lanes - first)
        rises = take(signs, lanes, cut // WORD) >> (cut % WORD).astype(np.uint32) & 1 == 1
        cut = cut + WORD * this.word

        kept = take(vertices.basis, one)
        shifted = jnp.concatenate([kept[:, 1:], cut[:, None]], 1)
        released = (ends >> 33 & 15).astype(np.int32)
        basis = jnp.where(np.arange(kept.shape[1], dtype=np.int32) < released[:, None], kept, shifted)
        high, low = jnp.where(rises, one, other), jnp.where(rises, other, one)
        positive, zero, is_copy = _inherit(vertices, this, high, low, cut)
        new = positive & signed, zero, basis, take(vertices.point, high), take(vertices.error, high)
        vertices = Vertices(*(write(part, at, rows) for part, rows in zip(vertices, new, strict=True)))
        return vertices, write(copied, at, is_copy), first[-1]

    vertices, copied, _ = plan.tiled(
        this.stop, count, plan.tile, step, (store.vertices, store.copied, this.stop)
    )
    return store._replace(vertices=vertices, copied=copied)


def _inherit(
    vertices: Vertices,
    this: Round,
    high: Int[Array, " tile"],
    low: Int[Array, " tile"],
    cut: Int[Array, " tile"],
) -> tuple[UInt32[Array, "tile words"], UInt32[Array, "tile words"], Bool[Array, " tile"]]:
    """The signs where neuron `cut` crosses from + at row `high` to - at row `low`.

    Old neurons keep the segment's signs. The others get the sign that they take if they prove to be zero.
    If `cut` is truly zero at `high`, the new vertex is a copy of it, and all its signs are known.
    """
    words = len(this.old)
    high_positive, low_positive = take(vertices.positive, high), take(vertices.positive, low)
    high_zero, low_zero = take(vertices.zero, high), take(vertices.zero, low)
    earlier, later = bits.below(cut, words), ~bits.below(cut + 1, words)
    own = ~earlier & ~later
    positive = (high_positive | low_positive) & this.old | (low_positive & earlier | later) & ~this.old
    zero = high_zero & low_zero & (this.old | this.new) | own
    is_copy = (high_zero & own != 0).any(1)
    copy_positive = positive & high_zero | high_positive & ~high_zero
    return (
        jnp.where(is_copy[:, None], copy_positive, positive),
        jnp.where(is_copy[:, None], high_zero, zero),
        is_copy,
    )
