"""The true cells that the perturbed ones tend to.

A neuron is truly zero on a perturbed cell if it is so at all the vertices. Cells with the same true signs
tend to one true cell, which has the least of their dimensions. Those of more dimensions have collapsed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, UInt32

from jaxpoly._bits import is_finite
from jaxpoly._traced.flags import Flags, all_choices
from jaxpoly._traced.groups import NOWHERE, Entries, Words, narrow, put, take
from jaxpoly._traced.rows import Rows

_MAX_FLAGS = 2**24  # of one network, at about 50 bytes each


class TrueCells(NamedTuple):
    flags: Flags
    holders: Int[Array, " flags"]  # NOWHERE for a flag that does not exist
    zero: UInt32[Array, "flags words"]  # at each holder, its cell's true zeros
    # At each holder, the first with the same true signs, which stands for the true cell and has its
    # dimension. It is NOWHERE at other flags, and for a cell at infinity.
    firsts: Int[Array, " flags"]

    def is_first(self, entries: Entries) -> Bool[Array, " tile"]:
        """Just one flag for each true cell is."""
        return (entries != NOWHERE) & (take(self.firsts, entries) == entries)

    def signs(self, holders: Entries) -> tuple[Words, Words]:
        """Where each cell's true sign is +, and where it is 0."""
        zero = take(self.zero, holders)
        return self.flags.positive(holders) & ~zero, zero


def max_rows(d: int) -> int:
    """A limit on the buffers, which a program reserves even if its networks turn out to be generic."""
    return _MAX_FLAGS // 3**d


def true_cells(rows: Rows) -> TrueCells:
    """The rows in use must be among the first `max_rows`."""
    rows = jax.tree.map(lambda part: part[: max_rows(rows.dimension)], rows)
    flags = Flags(rows, all_choices(rows.dimension))
    span = flags.span
    nowhere = jnp.full(span.room, NOWHERE)

    def group_flags(entries: Entries, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, holders, zero = state
        table, found = span.look_up(table, flags.names, jnp.where(flags.exists(entries), entries, NOWHERE))
        return table, put(holders, entries, found), narrow(zero, found, take(rows.zero, flags.row(entries)))

    all_bits = jnp.full((span.room, rows.zero.shape[1]), ~np.uint32(0))
    _, holders, zero = span.reduce_tiles(group_flags, (span.empty_table(), nowhere, all_bits))
    cells = TrueCells(flags, holders, zero, nowhere)

    def group_cells(entries: Entries, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, firsts = state
        is_cell = (take(holders, entries) == entries) & is_finite(take(zero, entries))
        table, found = span.look_up(table, cells.signs, jnp.where(is_cell, entries, NOWHERE))
        return table, put(firsts, entries, found)

    return cells._replace(firsts=span.reduce_tiles(group_cells, (span.empty_table(), nowhere))[1])
