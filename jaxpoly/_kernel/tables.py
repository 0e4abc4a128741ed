"""What the networks of one architecture share: where their layers lie, and the terms of the hash."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt64

from jaxpoly._caches import remembered
from jaxpoly._kernel.layout import FIELD, WORD, Layout, Shape
from jaxpoly._kernel.state import AnyArray


class HashTerms(NamedTuple):
    """A cell's key is the sum of `factors` times its words of + signs, and of `zeros` at its zeros.

    Sums wrap round at 2^64. Since the key is a sum, changing one sign changes it by one term.
    """

    factors: UInt64[AnyArray, " words"]
    zeros: UInt64[AnyArray, " bits"]
    # What is added when a zero becomes - or +, at 2 * bit + side. It is 0 for the outside of a wall.
    releases: UInt64[AnyArray, " 2*bits"]


class Tables(NamedTuple):
    run_starts: Int[AnyArray, " runs+1"]  # each run's first layer, then the number of layers
    first_bits: Int[AnyArray, " slots+1"]  # each layer's first bit; past the last, the end of that one
    layer_of_field: Int[AnyArray, " fields"]  # -1 for the walls
    terms: HashTerms

    @property
    def layers(self) -> AnyArray:
        return self.run_starts[-1]


@remembered
def tables_for(layout: Layout, shape: Shape, salt: int) -> Tables:
    run_starts = np.cumsum([0, *(run.slots for run in layout.shape.runs)])
    first_bits = np.pad(layout.first_bits, (0, shape.slots - len(layout.widths)), "edge")
    fields = np.arange(0, WORD * shape.words, FIELD)
    layer_of_field = np.searchsorted(layout.first_bits[:-1], fields, "right") - 1
    terms = hash_terms(shape.words, shape.wall_words, salt)
    return Tables(
        run_starts.astype(np.int32), first_bits.astype(np.int32), layer_of_field.astype(np.int32), terms
    )


@remembered
def hash_terms(words: int, wall_words: int, salt: int) -> HashTerms:
    """A word's terms do not depend on how many words follow, so neither does the order of the vertices."""
    random = np.random.PCG64(salt).random_raw((words, 1 + WORD))
    factors = random[:, 0] | np.uint64(1)
    zeros = random[:, 1:]
    pluses = factors[:, None] << np.arange(WORD, dtype=np.uint64)
    releases = np.stack([-zeros, pluses - zeros], -1)
    releases[:wall_words, :, 0] = 0
    return HashTerms(factors, zeros.ravel(), releases.ravel())
