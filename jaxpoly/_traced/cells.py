"""Every cell of the perturbed complex, from its vertices, and the true cells that they tend to.

A *flag* is a vertex with a choice of -, 0 or + for each bit of its basis. That names a perturbed cell
(Lemma 21), so a cell has one flag at each of its vertices. One of them, its *holder*, stands for it.

A neuron is truly zero on a cell if it is so at all the vertices. Perturbed cells with the same true signs
tend to one true cell, which has the least of their dimensions. Those of more dimensions have *collapsed*.
"""

from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, UInt32

from jaxpoly._traced.groups import common_bits, holders_of, lower, take
from jaxpoly._traced.rows import Rows

Choices = Int[np.ndarray, "choices d"]

_MAX_FLAGS = 2**23  # for the true cells of one network, at about 150 bytes each


class Flags(NamedTuple):
    """Row by row, and within a row in the order of the choices."""

    positive: UInt32[Array, "flags words"]  # perturbed
    zero: UInt32[Array, "flags words"]  # perturbed
    exists: Bool[Array, " flags"]  # the row is in use, and no wall is released to the outside

    def holders(self) -> Int[Array, " flags"]:
        return holders_of(jnp.hstack([self.positive, self.zero]), self.exists)


class Limits(NamedTuple):
    """What becomes of each perturbed cell. Except for `holders`, only a holder's entries mean anything."""

    holders: Int[Array, " flags"]
    positive: UInt32[Array, "flags words"]  # true
    zero: UInt32[Array, "flags words"]  # true
    dimensions: Int[Array, " flags"]  # perturbed
    has_collapsed: Bool[Array, " flags"]
    is_true_cell: Bool[Array, " flags"]  # just one flag for each true cell has this, and none at infinity


@cache
def all_choices(d: int) -> Choices:
    """In order of the cell's dimension, which is the number of bits released."""
    return np.array(sorted(product((0, -1, 1), repeat=d), key=np.count_nonzero))


@cache
def places_of(d: int, k: int) -> slice:
    """Where the choices for k-cells are in `all_choices`."""
    dimensions = np.count_nonzero(all_choices(d), axis=1)
    return slice(*np.searchsorted(dimensions, [k, k + 1]).tolist())


@cache
def place_of(d: int) -> dict[tuple[int, ...], int]:
    """The inverse of `all_choices`."""
    return {tuple(choice): place for place, choice in enumerate(all_choices(d).tolist())}


def max_rows(d: int) -> int:
    """The most rows that `limits_of` is given, so that a network that needs none of this pays little."""
    return _MAX_FLAGS // 3**d


def first_rows(rows: Rows) -> Rows:
    return jax.tree.map(lambda part: part[: max_rows(rows.dimension)], rows)


def flags_of(rows: Rows, choices: Choices) -> Flags:
    own = rows.basis_words()[:, None]

    def chosen(sign: int) -> UInt32[Array, "rows choices words"]:
        return jnp.where((choices == sign)[..., None], own, np.uint32(0)).sum(2, dtype=np.uint32)

    positive = rows.positive[:, None] | chosen(1)
    leaves = (rows.form.is_wall(rows.basis)[:, None] & (choices < 0)).any(-1)
    return Flags(
        *(jax.lax.collapse(part, 0, 2) for part in (positive, chosen(0), rows.mask[:, None] & ~leaves))
    )


def limits_of(rows: Rows) -> Limits:
    """Of all the flags. Where it can, a cell of the perturbed decision boundary stands for a true cell."""
    choices = all_choices(rows.dimension)
    flags = flags_of(rows, choices)
    entries = jnp.arange(len(flags.exists), dtype=np.int32)
    holders = flags.holders()
    zero = common_bits(jnp.repeat(rows.zero, len(choices), 0), holders, flags.exists)
    positive = flags.positive & ~zero
    is_cell = flags.exists & (holders == entries) & rows.form.is_finite(zero)

    alike = holders_of(jnp.hstack([positive, zero]), is_cell)
    dimensions = jnp.tile(np.count_nonzero(choices, axis=1).astype(np.int32), len(rows.mask))
    is_second_best = ~rows.form.is_boundary(flags.positive, flags.zero)
    ranks = (2 * dimensions + is_second_best) * _MAX_FLAGS + entries
    best = take(lower(ranks, alike, ranks), alike)
    has_collapsed = best < 2 * dimensions * _MAX_FLAGS
    return Limits(holders, positive, zero, dimensions, has_collapsed, is_cell & (best == ranks))


def without_output(rows: Rows) -> Rows:
    """The rows of the hidden neurons' complex."""
    columns = rows.form.columns
    kept = ~columns.mask(columns.head_bits)
    mask = rows.mask & ~rows.form.is_match(rows.basis[:, -1])
    return replace(rows, positive=rows.positive & kept, zero=rows.zero & kept, mask=mask)
