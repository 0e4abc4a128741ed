"""Reductions and scans, written so that XLA's CPU code runs along whole vectors of a tile."""

from collections.abc import Callable

import numpy as np
from jax import Array, lax
from jaxtyping import Float, Shaped

_UNROLLED = 32
_BLOCK = 16


def reduced(
    combine: Callable[[Array, Array], Array], rows: Shaped[Array, "rows *tile"]
) -> Shaped[Array, "*tile"]:
    """Reduces the first axis by halves, which is three times quicker than `lax.reduce`."""
    if len(rows) == 1:
        return lax.squeeze(rows, [0])
    half = len(rows) // 2
    halved = reduced(
        combine, combine(lax.slice_in_dim(rows, 0, half), lax.slice_in_dim(rows, half, 2 * half))
    )
    return combine(halved, lax.index_in_dim(rows, -1, keepdims=False)) if len(rows) % 2 else halved


def total(rows: Float[Array, "rows tile"]) -> Float[Array, " tile"]:
    if len(rows) <= 2 * _UNROLLED or len(rows) % _UNROLLED:
        return reduced(lax.add, rows)
    return reduced(lax.add, rows.reshape(_UNROLLED, -1, rows.shape[1])).sum(0)


def running(counts: Float[Array, " tile"]) -> Float[Array, " tile"]:
    """The running sums of whole numbers, exact below 2^53. A product with a triangle beats `cumsum`."""
    if len(counts) <= 8 * _BLOCK or len(counts) % _BLOCK:
        return lax.dot(np.tri(len(counts)), counts)
    within = lax.dot(counts.reshape(-1, _BLOCK), np.tri(_BLOCK).T)
    return (within + (running(within[:, -1]) - within[:, -1])[:, None]).reshape(-1)
