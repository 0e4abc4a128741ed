"""The edges at each vertex of a generic complex.

One output counts as two logits, F and 0. A vertex where m logits tie lies on d - m + 1 hidden neurons and
walls. An edge leaves it by releasing one of those to either side, or by dropping one logit from the tie.
The cells at the vertex are the sets of edges that release nothing twice and leave some logit on top.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, UInt32

from jaxpoly._kernel import WORD
from jaxpoly._problem.columns import Columns, unpack
from jaxpoly._problem.tournament import tournament


class Stars(NamedTuple):
    """For each vertex, each bit of its basis, and the sides - and +: the edge that releases it."""

    real: Bool[Array, "vertices d 2"]  # it is in the domain, and is no cut between logits that are not top
    is_match: Bool[Array, "vertices d"]  # the bit is the output or a match, so its edges drop logits
    names: UInt32[Array, "vertices d 2 name_words"]  # equal only for the two ends of one edge


def stars_of(
    columns: Columns, positive: UInt32[Array, "vertices words"], basis: Int[Array, "vertices d"]
) -> Stars:
    own = _words(basis, columns.layout.words)
    zero = own.sum(1, dtype=np.uint32)
    rises = np.array([False, True])
    edge_zero = jnp.repeat((zero[:, None] & ~own)[:, :, None], 2, 2)
    edge_positive = (positive & ~zero)[:, None, None] | jnp.where(rises[:, None], own[:, :, None], 0)
    top = top_logits(columns, edge_positive, edge_zero)
    matches = is_match(columns, basis)
    keeps_ties = top.sum(-1) == (1 + matches.sum(1, keepdims=True) - matches)[..., None]

    kept = columns.mask(np.r_[columns.wall_bits, columns.bits[: columns.hidden]])
    logits = jnp.where(top[..., None], _words(np.arange(top.shape[-1]), -(-top.shape[-1] // WORD)), 0)
    names = [edge_positive & kept, edge_zero & kept, logits.sum(-2, dtype=np.uint32)]
    return Stars(
        keeps_ties & ((basis >= columns.layout.first_unit_bit)[..., None] | rises),
        matches,
        jnp.concatenate(names, -1),
    )


def is_match(columns: Columns, basis: Int[Array, "vertices d"]) -> Bool[Array, "vertices d"]:
    return basis >= columns.head_bits[0]


def top_logits(
    columns: Columns, positive: UInt32[Array, "*cells words"], zero: UInt32[Array, "*cells words"]
) -> Bool[Array, "*cells logits"]:
    flags = (unpack(part.reshape(-1, part.shape[-1]), columns.head_bits) for part in (positive, zero))  # type: ignore[arg-type]
    top = tournament(max(columns.outputs, 2)).top(*flags)
    return jnp.reshape(top, (*zero.shape[:-1], top.shape[-1]))


def _words(bits: Int[Array | np.ndarray, "*bits"], words: int) -> UInt32[Array, "*bits words"]:
    """A row for each bit, in which that alone is set."""
    values = np.uint32(1) << (bits % WORD).astype(np.uint32)
    return jnp.where(bits[..., None] // WORD == np.arange(words), values[..., None], np.uint32(0))
