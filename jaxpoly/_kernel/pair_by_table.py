"""Brings each half together with its partner in JAX, through a hash table.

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

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt64

from jaxpoly._kernel import bits
from jaxpoly._kernel.arrays import Scalar, read, take
from jaxpoly._kernel.halves import (
    LEFT_OUT,
    Halves,
    PlacesFor,
    Segments,
    Sources,
    joined,
    position_of,
    row_of,
    side_of,
)
from jaxpoly._kernel.jax_plans import CpuPlan, PairSteps, running
from jaxpoly._kernel.plan import ROW_BITS, Flag

_LAST_HALF = 2**31 - 1
_CHECK_BITS = 30
_CHECK_MASK = np.uint64(2**_CHECK_BITS - 1)
_ATTEMPTS = 8  # Each leaves about the square of the share that the one before left.
_ATTEMPT_SHIFT = _CHECK_BITS + 31
LEAST_SLOTS = 64
_SCRAMBLERS = np.random.PCG64(0).random_raw(_ATTEMPTS) | np.uint64(1)  # each attempt has other slots
_RETRY_BITS = 22  # more than a step has halves
_MOST_PLACES = 2**30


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
    segments: Segments
    balances: Int[Array, " tile"]  # each lane's holders less its finders, added up only at the end


def pair(plan: CpuPlan, sources: Sources, segments: Segments, places_for: PlacesFor) -> tuple[Segments, Flag]:
    """The table's first LEAST_SLOTS must start at 0 too."""
    halves = 2 * sources.positions * (sources.stop - sources.start)
    none = jnp.zeros_like(halves)
    attempt = _Attempt(number=none, halves=halves, done=none, retries=none)
    if plan.sifts and sources.marks is not None:
        # A loop of one step or none writes in place, where a branch would copy.
        sift = partial(_sift, plan, sources)
        attempt, retries = plan.loop(0, sources.sifts.astype(np.int32), sift, (attempt, segments.retries))
        segments = segments._replace(retries=retries)
    balance = none
    for steps in plan.pair_steps:
        attempt, segments, gained = _in_steps(plan, steps, sources, attempt, segments, places_for)
        balance += gained
    # A ray has one half, which holds its slot and is never found.
    return segments, (balance != sources.rays) | (attempt.halves > 0)


def _sift(
    plan: CpuPlan, sources: Sources, zero: Scalar, state: tuple[_Attempt, Halves]
) -> tuple[_Attempt, Halves]:
    """In place of the first attempt, lists the halves whose slot has some half of the other mark."""
    attempt, retries = state
    size, count = plan.pair_tile, sources.stop - sources.start
    tiles = lax.div(count + (size - 1), np.int32(size))
    steps = 2 * sources.positions * tiles
    slots = jnp.minimum(4 * attempt.halves, len(retries) // 2).astype(np.uint64)
    idle = len(retries) // 2 * 2

    def places_of(step: Scalar) -> tuple[Halves, Int[Array, " tile"]]:
        """Each slot has a place for either mark. The last tile may overlap the one before."""
        choice, at = lax.div(step, tiles), sources.start + lax.rem(step, tiles) * size
        start = jnp.minimum(at, len(sources.keys) - size)
        rows = start + lax.iota(np.int32, size)
        own, basis, marks = (read(part, start, size) for part in (sources.keys, sources.basis, sources.marks))
        change = take(sources.releases, 2 * read(basis, choice >> 1, 1, axis=1)[:, 0] + (choice & 1))
        is_real = (rows >= at) & (rows < sources.stop) & (own != LEFT_OUT) & (change != LEFT_OUT)
        slot = ((own + change >> 32) * slots >> 32).astype(np.int32)
        return choice << ROW_BITS | rows, jnp.where(is_real, 2 * slot + bits.any_set(marks), idle)

    def note(step: Scalar, seen: Array) -> Array:
        return seen.at[places_of(step)[1]].set(1, mode="promise_in_bounds", wrap_negative_indices=False)

    def keep(step: Scalar, state: tuple[Array, Scalar, Halves, Array]) -> tuple[Array, Scalar, Halves, Array]:
        """The places come from the step before, since XLA is slow to look them up as it works them out."""
        retries, kept, halves, places = state
        return *plan.append(retries, kept, halves, take(seen, places ^ 1) != 0), *places_of(step + 1)

    # Starting from the loop's own index keeps XLA from moving this work out of that loop.
    seen = plan.loop(0, steps, note, jnp.full(idle + 2, zero, np.uint8))
    retries, kept, *_ = plan.loop(0, steps, keep, (retries, zero, *places_of(zero)))
    return attempt._replace(number=zero + 1, halves=kept), retries


def _in_steps(
    plan: CpuPlan,
    steps: PairSteps,
    sources: Sources,
    attempt: _Attempt,
    segments: Segments,
    places_for: PlacesFor,
) -> tuple[_Attempt, Segments, Scalar]:
    """Makes the attempts that are large enough for these steps. Also returns the holders less the finders."""
    size = steps.lanes

    def unfinished(search: _Search) -> Flag:
        return plan.anywhere((search.attempt.halves > steps.fewest) & (search.attempt.number < _ATTEMPTS))

    def step(search: _Search) -> _Search:
        claims, attempt, segments, balances = search
        segments = segments._replace(table=plan.keep_largest(segments.table, *claims))
        segments, retries, changes = _record(plan, claims, attempt.retries, segments, places_for)
        attempt = _moved_on(attempt._replace(retries=retries), size)
        # The next step's halves are read only now. XLA can then see that no write to `retries` comes between
        # a read and its use, and need not copy the whole buffer.
        claims = _next_claims(size, sources, attempt, segments.retries)
        return _Search(claims, attempt, segments, balances + changes)

    def several(search: _Search) -> _Search:
        return plan.over_run(steps.at_once, lambda _, so_far: step(so_far), search)

    if plan.branches:  # the first step has no halves, and only reads the next ones, so that is compiled once
        attempt = attempt._replace(done=attempt.done - size)
        claims = _Claims(jnp.zeros(size, np.int32), jnp.zeros(size, np.uint64))
    else:
        claims = _next_claims(size, sources, attempt, segments.retries)
    search = _Search(claims, attempt, segments, jnp.zeros(size, np.int32))
    _, attempt, segments, balances = plan.repeat(unfinished, several, search)
    return attempt, segments, balances.sum(dtype=np.int32)


def _moved_on(attempt: _Attempt, size: int) -> _Attempt:
    """One that has had all its attempts keeps the halves that are left."""
    done = attempt.done + size
    is_over = done >= attempt.halves
    return _Attempt(
        number=jnp.minimum(attempt.number + is_over, _ATTEMPTS),
        halves=jnp.where(is_over & (attempt.number < _ATTEMPTS), attempt.retries, attempt.halves),
        done=jnp.where(is_over, 0, done),
        retries=jnp.where(is_over, 0, attempt.retries),
    )


def _next_claims(lanes: int, sources: Sources, attempt: _Attempt, retries: Int[Array, " halves"]) -> _Claims:
    count = sources.stop - sources.start
    index = attempt.done + lax.iota(np.int32, lanes)
    # The choice is 2 * position + side. Floats divide whole vectors at once, and exactly enough.
    choice = ((index + 0.5) * (1 / count.astype(float))).astype(np.int32)
    listed = choice << ROW_BITS | sources.start + index - choice * count
    halves = jnp.where(attempt.number == 0, listed, read(retries, attempt.done, lanes))

    own = take(sources.keys, row_of(halves))
    bit = take(sources.basis.reshape(-1), row_of(halves) * sources.basis.shape[1] + position_of(halves))
    change = take(sources.releases, 2 * bit + side_of(halves))
    is_real = (
        (index < attempt.halves) & (attempt.number < _ATTEMPTS) & (own != LEFT_OUT) & (change != LEFT_OUT)
    )

    key = own + change
    key ^= key >> 32
    size = jnp.maximum(2 * sources.basis.shape[1] * count, LEAST_SLOTS).astype(np.uint64)
    share = key * take(jnp.asarray(_SCRAMBLERS), attempt.number) >> 32  # of the table, in units of 2^-32
    entries = attempt.number.astype(np.uint64) << _ATTEMPT_SHIFT
    entries |= (_LAST_HALF - halves).astype(np.uint64) << _CHECK_BITS | key & _CHECK_MASK
    return _Claims((share * size >> 32).astype(np.int32), jnp.where(is_real, entries, 0))


def _half_in(entries: UInt64[Array, " tile"]) -> Halves:
    return ~(entries >> _CHECK_BITS).astype(np.int32) & _LAST_HALF


def _record(
    plan: CpuPlan,
    claims: _Claims,
    retries: Scalar,
    segments: Segments,
    places_for: PlacesFor,
) -> tuple[Segments, Scalar, Int[Array, " tile"]]:
    """Files each half by what is in its slot. Also returns the count of retries, and each balance."""
    held = take(segments.table, claims.slots)
    is_real = claims.entries != 0
    is_lost = is_real & ((held ^ claims.entries) & _CHECK_MASK != 0)
    holds = is_real & (held == claims.entries)
    finds = is_real & ~is_lost & ~holds
    halves = _half_in(claims.entries)
    partners = _half_in(held)
    places = jnp.where(finds, places_for(row_of(halves), row_of(partners)), 0)

    # Running sums are the slowest part. One serves for both lists, with the retries in its low bits.
    # It is in floats, which are exact here, since `running` is a matrix product.
    sums = running(places * 2.0**_RETRY_BITS + is_lost).astype(np.int64)
    retries_so_far = retries + (sums & 2**_RETRY_BITS - 1).astype(np.int32)
    places_so_far = jnp.minimum(segments.taken + (sums >> _RETRY_BITS), _MOST_PLACES).astype(np.int32)

    fits = (places > 0) & (places_so_far < len(segments.ends))
    segments = segments._replace(
        retries=plan.put(segments.retries, retries_so_far - 1, halves, is_lost),
        ends=plan.put(segments.ends, places_so_far - places, joined(halves, partners), fits),
        taken=places_so_far[-1],
    )
    return segments, retries_so_far[-1], holds.astype(np.int32) - finds
