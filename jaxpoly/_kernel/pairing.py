"""Brings each half together with its partner: in NumPy by sorting their keys, and in JAX through a table.

Sorting is slow in XLA on a CPU, and a hash table gains nothing in NumPy.

A plain sort is far quicker than argsort. So each half's number is written over the low bits of its key, and
is read back from there. Partners have the same key, so a key that occurs just twice is surely a segment's.
Where the high bits occur more often, the whole keys decide. If those do too, two hashes have met.
"""

from __future__ import annotations

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jaxpoly._kernel import bits, pair_by_table
from jaxpoly._kernel.halves import LEFT_OUT, PlacesFor, Segments, Sources, joined
from jaxpoly._kernel.jax_plans import CpuPlan
from jaxpoly._kernel.plan import ROW_BITS, Flag, Plan

_BLOCK = 2**15  # halves or segments at once, which then stay in the cache
_WORTH_SIFTING = 2**12  # halves

Tagged = UInt64[np.ndarray, " halves"]  # a key's high bits, then 2 * position + side, then the source


def pair(plan: Plan, sources: Sources, segments: Segments, places_for: PlacesFor) -> tuple[Segments, Flag]:
    """Lists each segment with as many places as `places_for` gives it, and says whether keys collided.

    No collision goes unseen. The order of the list depends on the plan.
    """
    if isinstance(plan, CpuPlan):
        return pair_by_table.pair(plan, sources, segments, places_for)
    return _by_sorting(sources, segments, places_for)


def _by_sorting(sources: Sources, segments: Segments, places_for: PlacesFor) -> tuple[Segments, np.bool_]:
    source_bits = int(sources.stop - sources.start).bit_length()
    low = np.uint64(2 ** (source_bits + (2 * int(sources.positions)).bit_length()) - 1)

    def rows_of(tagged: Tagged) -> Int[np.ndarray, " halves"]:
        return (tagged.view(np.int64) & 2**source_bits - 1) + sources.start

    def halves_of(tagged: Tagged) -> Int[np.ndarray, " halves"]:
        return (tagged & low).view(np.int64) >> source_bits << ROW_BITS | rows_of(tagged)

    def whole_keys(tagged: Tagged) -> UInt64[np.ndarray, " halves"]:
        rows, choices = rows_of(tagged), (tagged & low).view(np.int64) >> source_bits
        return sources.keys[rows] + sources.releases[2 * sources.basis[rows, choices >> 1] + (choices & 1)]

    tagged = _tagged(sources, source_bits, low)
    if sources.sifts and sources.marks is not None and len(tagged) > _WORTH_SIFTING:
        tagged = _sifted(tagged, bits.any_set(sources.marks[: sources.stop]).take(rows_of(tagged)))
    tagged.sort()

    matches_next = tagged[1:] ^ tagged[:-1] <= low
    if len(middles := np.flatnonzero(matches_next[1:] & matches_next[:-1])):
        mixed = np.unique(middles + np.arange(3)[:, None])  # the runs of three or more
        keys = whole_keys(tagged[mixed])
        order = np.lexsort((keys, tagged[mixed] & ~low))
        tagged[mixed] = tagged[mixed[order]]
        matches_next[mixed[:-1]] = is_same = np.diff(keys[order]) == 0
        if (is_same[1:] & is_same[:-1]).any():
            return segments, np.True_
    if len(tagged) - 2 * np.count_nonzero(matches_next) != sources.rays:
        return segments, np.True_
    if sources.rays:
        tagged = tagged.take(np.flatnonzero(matches_next)[:, None] + np.arange(2))

    taken = int(segments.taken)
    for start in range(0, tagged.size, 2 * _BLOCK):
        pairs = tagged.reshape(-1)[start : start + 2 * _BLOCK].reshape(-1, 2)
        places = places_for(rows_of(pairs[:, 0]), rows_of(pairs[:, 1]))
        listed = np.flatnonzero(places > 0)
        places = places.take(listed)
        firsts = taken + places.cumsum() - places
        taken += int(places.sum())
        if taken < len(segments.ends):
            segments.ends[firsts] = joined(*halves_of(pairs.take(listed, 0)).T)
    return segments._replace(taken=np.int32(min(taken, 2**30))), np.False_


def _tagged(sources: Sources, source_bits: int, low: np.uint64) -> Tagged:
    """Each half that is not left out."""
    choices = np.arange(2 * sources.positions, dtype=np.uint64).reshape(-1, 2, 1) << np.uint64(source_bits)
    releases = sources.releases.reshape(-1, 2).T.copy()
    parts = [np.zeros(0, np.uint64)]
    size = _BLOCK // max(choices.size, 1)
    for start in range(sources.start, sources.stop, size):
        keys = sources.keys[start : min(start + size, sources.stop)]
        basis = sources.basis[start : start + len(keys), : sources.positions].T
        tagged = releases.take(basis, 1, mode="clip").swapaxes(0, 1)
        is_real = (tagged != LEFT_OUT) & (keys != LEFT_OUT)
        tagged += keys
        tagged &= ~low
        tagged |= choices
        tagged |= np.arange(len(keys), dtype=np.uint64) + np.uint64(start - sources.start)
        parts.append(tagged.swapaxes(0, 1).ravel().compress(is_real.swapaxes(0, 1).ravel()))
    return np.concatenate(parts)


def _sifted(tagged: Tagged, marks: Bool[np.ndarray, " halves"]) -> Tagged:
    """Drops most of the segments whose ends have the same mark, which is cheaper than sorting them."""
    slot_bits = len(tagged).bit_length() + 1
    slots = (tagged >> np.uint64(64 - slot_bits)).view(np.int64)
    last_mark = np.empty(2**slot_bits, bool)
    last_mark[slots] = marks
    is_mixed = np.zeros(2**slot_bits, bool)
    is_mixed[slots.compress(last_mark.take(slots) != marks)] = True
    return tagged.compress(is_mixed.take(slots))
