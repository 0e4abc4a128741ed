"""Names the segments: the pairs of vertices that lie at the two ends of one line of the complex.

A vertex has d zeros. *Releasing* one of them to - or to + gives the signs of a segment that starts there. A
vertex with one such choice is a *half*. The other end of the segment has a half with the very same signs, so
halves come in pairs. A hash of those signs is the half's *key*, by which the pairing finds its partner.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32, UInt64

from jaxpoly._caches import remembered
from jaxpoly._kernel.arrays import Array, Scalar, reduced, take
from jaxpoly._kernel.layout import WORD, Layout
from jaxpoly._kernel.plan import ROW_BITS

LEFT_OUT = np.uint64(0)  # in place of a vertex's key, or of the term that releases a zero

# A half is the number (position in the basis, side, row), in 4, 1 and ROW_BITS bits. Side 1 is +.
Halves = Int[Array, " tile"]
# Takes the rows at the two ends of some segments, and says how many places each is to get in the list.
PlacesFor = Callable[[Int[Array, " tile"], Int[Array, " tile"]], Int[Array, " tile"]]


class HashTerms(NamedTuple):
    """A cell's key is the sum of `factors` times its words of + signs, and of `zeros` at its zeros.

    Sums wrap round at 2^64. Since the key is a sum, changing one sign changes it by one term.
    """

    factors: UInt64[Array, " words"]
    zeros: UInt64[Array, " bits"]
    # What is added when a zero becomes - or +, at 2 * bit + side. It is LEFT_OUT for the outside of a wall.
    releases: UInt64[Array, " 2*bits"]


class Sources(NamedTuple):
    """The vertices whose halves are to be paired."""

    start: Scalar  # their rows
    stop: Scalar
    positions: Scalar  # each releases the first so many zeros of its basis
    keys: UInt64[Array, " rows"]
    basis: Int[Array, "rows d"]
    releases: UInt64[Array, " 2*bits"]  # see `HashTerms`
    rays: Scalar = 0  # how many halves have no partner
    # With `sifts`, a segment gets no place unless just one of its ends has a bit set in `marks`. Partners
    # share a slot of any table, so the halves of a slot that has only one kind can be dropped at once.
    marks: UInt32[Array, "rows words"] | None = None
    sifts: Bool[Array, ""] = np.False_


class Segments(NamedTuple):
    """The list that a pairing fills."""

    ends: UInt64[Array, " places"]  # two halves each, at the first of the places that the segment takes
    taken: Scalar  # the places in use, which may be more than there are
    table: UInt64[Array, " slots"]  # scratch, whose first 2d slots for each source must start at 0
    retries: Int[Array, " halves"]  # scratch


@remembered
def hash_terms(layout: Layout, salt: int) -> HashTerms:
    random = np.random.PCG64(salt).random_raw((layout.words, 1 + WORD))
    factors = random[:, 0] | np.uint64(1)
    zeros = random[:, 1:]
    pluses = factors[:, None] << np.arange(WORD, dtype=np.uint64)
    releases = np.stack([-zeros, pluses - zeros], -1)
    releases[: layout.wall_words, :, 0] = LEFT_OUT
    return HashTerms(factors, zeros.ravel(), releases.ravel())


def vertex_keys(
    terms: HashTerms, positive: UInt32[Array, "tile words"], basis: Int[Array, "tile d"]
) -> UInt64[Array, " tile"]:
    pluses = positive.astype(np.uint64) * terms.factors
    return reduced(np.add, pluses.T) + reduced(np.add, take(terms.zeros, basis.T))


def row_of(halves: Halves) -> Int[Array, " tile"]:
    return halves & 2**ROW_BITS - 1


def side_of(halves: Halves) -> Int[Array, " tile"]:
    return halves >> ROW_BITS & 1


def position_of(halves: Halves) -> Int[Array, " tile"]:
    return halves >> ROW_BITS + 1


def joined(one: Halves, other: Halves) -> UInt64[Array, " tile"]:
    return one.astype(np.uint64) << 32 | other.astype(np.uint64)


def halves_of(segments: UInt64[Array, " tile"]) -> tuple[Halves, Halves]:
    return (segments >> 32).astype(np.int32), segments.astype(np.int32)
