"""Finds segments: the pairs of vertices that lie at the two ends of one line of the complex.

A vertex has d zeros. *Releasing* one of them to - or to + gives the signs of a segment that starts there. A
vertex with one such choice is a *half*. The other end of the segment has a half with the very same signs, so
halves come in pairs, and a hash table brings each pair together:

1. The key of a half's signs picks a slot of the table. Its partner has the same key, and so the same slot.
2. Every half writes an entry to its slot, and the largest entry stays. That needs no locks, and the outcome
   does not depend on the order of the writes, so it is the same on every device.
3. Every half reads its slot. It sees its own entry, and *holds* the slot; or its partner's, and so *finds*
   the segment; or a stranger's. Then its partner sees that stranger too, and both try again elsewhere.

An entry is, from the highest bits down: the attempt, so that a retry overwrites old entries and needs no
clean table; the half's number, inverted, so that a holder keeps its slot against the halves of later
steps; and 30 bits of the key, which tell a partner from a stranger. A stranger can match those by chance. It
never goes unseen. A slot has one holder, so each such match adds finders and no holder, and nothing can make
up for that: at the end, more halves have found a segment than have held a slot.

Halves go through the steps in rising order, retries included. So the first half to claim a slot holds it for
the whole attempt, and two partners see the same entry even if their steps differ.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._kernel.lanes import reduced, running
from jaxpoly._kernel.plan import ROW_BITS, Plan, Scalar
from jaxpoly._kernel.state import read, take
from jaxpoly._kernel.tables import HashTerms

LEFT_OUT = np.uint64(0)  # in place of a vertex's key, or of the term that releases a zero

_NO_HALF = np.int32(-1)
_LAST_HALF = 2**31 - 1
_CHECK_BITS = 30
_CHECK_MASK = np.uint64(2**_CHECK_BITS - 1)
_ATTEMPTS = 8  # Each leaves about the square of the share that the one before left.
_ATTEMPT_SHIFT = _CHECK_BITS + 31
LEAST_SLOTS = 64
_SCRAMBLERS = np.random.PCG64(0).random_raw(_ATTEMPTS) | np.uint64(1)  # each attempt has other slots
_RETRY_BITS = 22  # more than a step has halves
_MOST_PLACES = 2**30

# A half is the number (position in the basis, side, row), in 4, 1 and ROW_BITS bits. Side 1 is +.
Halves = Int[Array, " tile"]


def row_of(halves: Halves) -> Int[Array, " tile"]:
    return halves & 2**ROW_BITS - 1


def side_of(halves: Halves) -> Int[Array, " tile"]:
    return halves >> ROW_BITS & 1


def position_of(halves: Halves) -> Int[Array, " tile"]:
    return halves >> ROW_BITS + 1


def halves_of(segments: UInt64[Array, " tile"]) -> tuple[Halves, Halves]:
    return (segments >> 32).astype(np.int32), segments.astype(np.int32)


def vertex_keys(
    terms: HashTerms, positive: UInt32[Array, "tile words"], basis: Int[Array, "tile d"]
) -> UInt64[Array, " tile"]:
    pluses = positive.astype(np.uint64) * terms.factors
    return reduced(lax.add, pluses.T) + reduced(lax.add, take(terms.zeros, basis).T)


class Sources(NamedTuple):
    """The vertices whose halves are to be paired."""

    start: Scalar  # their rows
    stop: Scalar
    positions: Scalar  # each releases the first so many zeros of its basis
    keys: UInt64[Array, " rows"]
    basis: Int[Array, "rows d"]
    releases: UInt64[Array, " 2*bits"]  # see `HashTerms`


class Pairs(NamedTuple):
    """The buffers of a search, and what it has found so far."""

    table: UInt64[Array, " slots"]  # its first 2d slots for each source, and at least 64, must start at 0
    retries: Int[Array, " halves"]
    segments: UInt64[Array, " places"]  # two halves each, at the first of the places that the segment takes
    taken: Scalar  # the places in use, which may be more than there are
    balance: Scalar  # holders minus finders, which is 0 at the end unless two keys collided
    steps: Scalar


class _Attempt(NamedTuple):
    number: Scalar
    halves: Scalar  # how many take part. The first attempt has all, and a later one those in `retries`.
    done: Scalar
    retries: Scalar  # how many of those done must try again


class _Claims(NamedTuple):
    """What the halves of one step write to the table."""

    slots: Int[Array, " tile"]
    entries: UInt64[Array, " tile"]  # 0 in an idle lane


class _Search(NamedTuple):
    claims: _Claims
    attempt: _Attempt
    pairs: Pairs
    balances: Int[Array, " tile"]  # each lane's share of the balance, which is added up only at the end


def pair(
    plan: Plan, sources: Sources, pairs: Pairs, places_for: Callable[[Halves, Halves], Int[Array, " tile"]]
) -> tuple[Pairs, Bool[Array, ""]]:
    """Lists each segment with as many places as `places_for` gives it, and says whether keys collided."""

    def unfinished(search: _Search) -> Bool[Array, ""]:
        return plan.anywhere((search.attempt.halves > 0) & (search.attempt.number < _ATTEMPTS))

    def step(search: _Search) -> _Search:
        claims, attempt, pairs, balances = search
        pairs = pairs._replace(table=_claim(plan, pairs.table, claims), steps=pairs.steps + 1)
        pairs, retries, changes = _record(plan, claims, attempt.retries, pairs, places_for)
        attempt = _moved_on(plan, attempt._replace(retries=retries))
        # The next step's halves are read only now. XLA can then see that no write to `retries` comes between
        # a read and its use, and need not copy the whole buffer.
        return _Search(
            _next_claims(plan, sources, attempt, pairs.retries), attempt, pairs, balances + changes
        )

    halves = 2 * sources.positions * (sources.stop - sources.start)
    none = jnp.zeros_like(halves)
    # The first step has no halves, and only reads the next ones. So that code is compiled once.
    attempt = _Attempt(number=none, halves=halves, done=none - plan.pair_tile, retries=none)
    claims = _Claims(jnp.zeros(plan.pair_tile, np.int32), jnp.zeros(plan.pair_tile, np.uint64))
    if plan.for_gpu:
        attempt = attempt._replace(done=none)
        claims = _next_claims(plan, sources, attempt, pairs.retries)
    search = _Search(claims, attempt, pairs, jnp.zeros(plan.pair_tile, np.int32))
    _, attempt, pairs, balances = lax.while_loop(unfinished, step, search)
    pairs = pairs._replace(balance=pairs.balance + balances.sum(dtype=np.int32))
    return pairs, (pairs.balance != 0) | (attempt.halves > 0)


def _moved_on(plan: Plan, attempt: _Attempt) -> _Attempt:
    done = attempt.done + plan.pair_tile
    is_over = done >= attempt.halves
    return _Attempt(
        number=attempt.number + is_over,
        halves=jnp.where(is_over, attempt.retries, attempt.halves),
        done=jnp.where(is_over, 0, done),
        retries=jnp.where(is_over, 0, attempt.retries),
    )


def _next_claims(plan: Plan, sources: Sources, attempt: _Attempt, retries: Int[Array, " halves"]) -> _Claims:
    count = sources.stop - sources.start
    index = attempt.done + lax.iota(np.int32, plan.pair_tile)
    # The choice is 2 * position + side. Floats divide whole vectors at once, and exactly enough.
    choice = ((index + 0.5) * (1 / count.astype(float))).astype(np.int32)
    listed = choice << ROW_BITS | sources.start + index - choice * count
    halves = jnp.where(attempt.number == 0, listed, read(retries, attempt.done, plan.pair_tile))

    own = take(sources.keys, row_of(halves))
    bit = take(sources.basis.reshape(-1), row_of(halves) * sources.basis.shape[1] + position_of(halves))
    change = take(sources.releases, 2 * bit + side_of(halves))
    is_real = (index < attempt.halves) & (own != LEFT_OUT) & (change != LEFT_OUT)

    key = own + change
    key ^= key >> 32
    size = jnp.maximum(2 * plan.shape.dimension * count, LEAST_SLOTS).astype(np.uint64)
    share = key * take(jnp.asarray(_SCRAMBLERS), attempt.number) >> 32  # of the table, in units of 2^-32
    entries = attempt.number.astype(np.uint64) << _ATTEMPT_SHIFT
    entries |= (_LAST_HALF - halves).astype(np.uint64) << _CHECK_BITS | key & _CHECK_MASK
    return _Claims((share * size >> 32).astype(np.int32), jnp.where(is_real, entries, 0))


def _claim(plan: Plan, table: UInt64[Array, " slots"], claims: _Claims) -> UInt64[Array, " slots"]:
    if plan.for_gpu:  # idle lanes would queue for one slot
        slots = jnp.where(claims.entries == 0, len(table), claims.slots)
        return table.at[slots].max(claims.entries, mode="drop", wrap_negative_indices=False)
    return table.at[claims.slots].max(claims.entries, mode="promise_in_bounds", wrap_negative_indices=False)


def _half_in(entries: UInt64[Array, " tile"]) -> Halves:
    return ~(entries >> _CHECK_BITS).astype(np.int32) & _LAST_HALF


def _record(
    plan: Plan,
    claims: _Claims,
    retries: Scalar,
    pairs: Pairs,
    places_for: Callable[[Halves, Halves], Int[Array, " tile"]],
) -> tuple[Pairs, Scalar, Int[Array, " tile"]]:
    """Files each half by what is in its slot. Also returns the count of retries, and each balance."""
    held = take(pairs.table, claims.slots)
    is_real = claims.entries != 0
    is_lost = is_real & ((held ^ claims.entries) & _CHECK_MASK != 0)
    holds = is_real & (held == claims.entries)
    finds = is_real & ~is_lost & ~holds
    halves = _half_in(claims.entries)
    partners = _half_in(held)
    places = jnp.where(finds, places_for(halves, partners), 0)

    # Running sums are the slowest part. One serves for both lists, with the retries in its low bits.
    # It is in floats, which are exact here, since `running` is a matrix product.
    sums = running(places * 2.0**_RETRY_BITS + is_lost).astype(np.int64)
    retries_so_far = retries + (sums & 2**_RETRY_BITS - 1).astype(np.int32)
    places_so_far = jnp.minimum(pairs.taken + (sums >> _RETRY_BITS), _MOST_PLACES).astype(np.int32)

    segments = halves.astype(np.uint64) << 32 | partners.astype(np.uint64)
    fits = (places > 0) & (places_so_far < len(pairs.segments))
    pairs = pairs._replace(
        retries=plan.put(pairs.retries, retries_so_far - 1, halves, is_lost),
        segments=plan.put(pairs.segments, places_so_far - places, segments, fits),
        taken=places_so_far[-1],
    )
    return pairs, retries_so_far[-1], holds.astype(np.int32) - finds
