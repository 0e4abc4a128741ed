"""The cells of the perturbed complex, as its vertices see them.

A *flag* is a vertex with a choice of -, 0 or + for each bit of its basis. That names a perturbed cell
(Lemma 21), so a cell has one flag at each of its vertices. The first of them, its *holder*, stands for it.
"""

import operator
from functools import cache, reduce
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxpoly._errors import TooLargeError
from jaxpoly._traced.groups import NOWHERE, Entries, Names, Span, Words, take
from jaxpoly._traced.rows import Rows

_MOST_FLAGS = 2**29  # so that the slots of their hash table can be counted in int32


class Flags:
    """Numbers the flags choice by choice, and so by rising dimension. Their signs are never stored."""

    def __init__(self, rows: Rows, choices: Int[np.ndarray, "choices d"]) -> None:
        if len(rows.mask) * len(choices) > _MOST_FLAGS:
            raise TooLargeError(
                f"size needs room for {len(rows.mask) * len(choices):,} cells around vertices, and at most "
                f"{_MOST_FLAGS:,} can be numbered. Pass a smaller size, or call complex_of without it."
            )
        self.rows = rows
        self.choices = choices.astype(np.int8)
        self.stride = Span.covering(rows.mask).stop
        self.span = Span(self.stride * len(choices), len(rows.mask) * len(choices))
        self._basis_words = rows.basis_words()

    def entry(self, row: Array | int, place: Array | np.ndarray) -> Entries:
        """The flag of each row that has the choice at this place."""
        return place * self.stride + row

    def row(self, entries: Entries) -> Entries:
        return lax.rem(entries, self.stride)

    def place(self, entries: Entries) -> Entries:
        return lax.div(entries, self.stride)

    def choice(self, entries: Entries) -> Int[Array, "tile d"]:
        return take(self.choices, self.place(entries))

    def dimension(self, entries: Entries) -> Int[Array, " tile"]:
        return take(np.count_nonzero(self.choices, axis=1).astype(np.int32), self.place(entries))

    def exists(self, entries: Entries) -> Bool[Array, " tile"]:
        """Whether the row is in use, and no wall is released to the outside."""
        row = self.row(entries)
        leaves = self.rows.form.is_wall(take(self.rows.basis, row)) & (self.choice(entries) < 0)
        return (entries != NOWHERE) & take(self.rows.mask, row) & ~leaves.any(1)

    def positive(self, entries: Entries) -> Words:
        return take(self.rows.positive, self.row(entries)) | self._chosen(entries, 1)

    def zero(self, entries: Entries) -> Words:
        return self._chosen(entries, 0)

    def names(self, entries: Entries) -> Names:
        """Equal only for the flags of one cell."""
        return self.positive(entries), self.zero(entries)

    def _chosen(self, entries: Entries, sign: int) -> Words:
        own = take(self._basis_words, self.row(entries))
        is_chosen = self.choice(entries) == sign
        # Written out, this is several times quicker than a sum over the short axis.
        parts = (jnp.where(is_chosen[:, i, None], own[:, i], 0) for i in range(self.rows.dimension))
        return reduce(operator.or_, parts)


@cache
def all_choices(d: int) -> Int[np.ndarray, "3**d d"]:
    """In order of the cell's dimension, which is the number of bits released. Edge 2i releases bit i."""
    return np.array(sorted(product((0, -1, 1), repeat=d), key=np.count_nonzero))[:, ::-1]


@cache
def places_of(d: int, k: int) -> Int[np.ndarray, " cells"]:
    """Where the choices for k-cells are in `all_choices`."""
    return np.flatnonzero(np.count_nonzero(all_choices(d), axis=1) == k).astype(np.int32)


def find(choices: Int[np.ndarray, "*choices d"]) -> Int[np.ndarray, "*choices"]:
    """The inverse of `all_choices`."""
    d = choices.shape[-1]
    digits = 3 ** np.arange(d)
    return np.argsort((all_choices(d) + 1) @ digits)[(choices + 1) @ digits].astype(np.int32)
