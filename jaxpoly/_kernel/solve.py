"""Assembles and solves one small linear system for each candidate.

Tiles are the last axis throughout, so that every operation runs along a long vector.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from jaxpoly._kernel import bits
from jaxpoly._kernel.layout import COORDINATES, WORD, Layout, unit_bits, words_for
from jaxpoly._kernel.state import read, write
from jaxpoly._kernel.weights import Run, Weights

_UNDERFLOW = 2.0**-400  # covers flushed denormals, and distrusts rows too short to square


class Solution(NamedTuple):
    point: Float[Array, "d+1 *tile"]  # a unit vector in the null space
    residual: Float[Array, "*tile"]  # the largest entry of the unit rows times the point
    amplification: Float[Array, "*tile"]  # a residual r puts a point at most this times r off the null space
    height: Float[Array, "*tile"]  # the point's product with the guess


def assemble(
    layout: Layout,
    weights: Weights,
    positive: UInt32[Array, "words tile"],
    basis: Int[Array, "d tile"],
    top: Int[Array, ""],
) -> tuple[Float[Array, "d d+1 tile"], Float[Array, "layers tile"]]:
    """The unit rows of each basis, as affine maps on the cell with signs `positive`, by backpropagation.

    No basis has a neuron after layer `top`. The second result is each layer's exposure: its rounding
    changes a row's value at the true vertex by at most roundoff * exposure * |the layer's inputs|.
    """

    def through(
        run: Run, span: range, index: Array, carry: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array]:
        above, constant, exposure = carry
        kernel, slopes, size, _ = (part[index] for part in run)
        width = len(slopes)
        word = layout.first_words[span.start] + index * words_for(width)
        gates = jnp.where(bits.unpack(read(positive, word, words_for(width)), width), 1.0, slopes[:, None])
        chosen = basis - WORD * word == unit_bits(width)[:, None, None]
        adjoint = jnp.where(chosen, 1.0, above[:-1] * gates[:, None])
        exposed = (jnp.abs(adjoint) * size[:, None, None]).sum(0)
        below = lax.dot(kernel, adjoint.reshape(width, -1)).reshape(-1, *basis.shape)
        return below, constant + above[-1], write(exposure, span.start + index, exposed[None])

    carry = (
        jnp.zeros((layout.widths[-1] + 1, *basis.shape)),
        jnp.zeros(basis.shape),
        jnp.zeros((len(layout.widths), *basis.shape)),
    )
    for run, span in zip(reversed(weights.runs), reversed(layout.runs), strict=True):
        if len(span) == 1:
            carry = through(run, span, jnp.int32(0), carry)
        else:
            depth = jnp.clip(top + 1 - span.start, 0, len(span))
            carry = lax.fori_loop(
                jnp.int32(0), depth, lambda i, c, r=run, s=span, n=depth: through(r, s, n - 1 - i, c), carry
            )
    gradients, constant, exposure = carry
    rows = gradients + jnp.where(np.arange(len(gradients))[:, None, None] == layout.dimension, constant, 0)
    walls = weights.walls.at[:, basis].get(mode="clip", wrap_negative_indices=False)
    rows = jnp.where(basis < WORD, walls, rows)
    scale = 1 / jnp.sqrt(sum(row * row for row in rows))
    return (rows * scale).swapaxes(0, 1), ((exposure + _UNDERFLOW) * scale).max(1)


def guesses(
    layout: Layout, weights: Weights, positive: UInt32[Array, "words tile"]
) -> Float[Array, "d+1 tile"]:
    """The gradient of X[d] + the sum of |seeds|, which is positive on the whole closed domain."""
    sides = jnp.where(bits.unpack(positive[1 : layout.first_words[1]], layout.widths[0]), 1.0, -1.0)
    return lax.dot(weights.chart, sides) + np.eye(layout.dimension + 1)[:, -1:]


def solve(rows: Float[Array, "d d+1 tile"], guess: Float[Array, "d+1 tile"]) -> Solution:
    return jax.vmap(_null_vector, in_axes=(2, 1), out_axes=Solution(1, 0, 0, 0))(rows, guess)  # type: ignore[arg-type]


def _null_vector(rows: Float[Array, "d d+1"], guess: Float[Array, " d+1"]) -> Solution:
    """Projects the guess off each row in turn. Modified Gram-Schmidt is stable with no pivoting."""

    def products(matrix: Array, vector: Array) -> Array:
        return sum((matrix[:, i] * vector[i] for i in range(1, len(vector))), matrix[:, 0] * vector[0])

    rest = jnp.concatenate([rows, guess[None]])
    # `growth` solves the triangular factor's comparison matrix, which bounds its inverse.
    growth, amplification = jnp.ones(len(rest)), jnp.zeros(())
    for _ in range(len(rows)):
        overlaps = products(rest, rest[0])
        factors = overlaps[1:] / overlaps[0]
        amplification += growth[0] ** 2 / overlaps[0]
        growth = growth[1:] + jnp.abs(factors) * growth[0]
        rest = rest[1:] - factors[:, None] * rest[0]
    point = rest[0] / jnp.sqrt(products(rest, rest[0])[0])
    residual = jnp.abs(products(rows, point)).max()
    return Solution(point, residual, jnp.sqrt(amplification), products(guess[None], point)[0])


def coordinates(
    weights: Weights,
    point: Float[Array, "d+1 tile"],
    radius: Float[Array, " tile"],
    zero: UInt32[Array, " tile"],
) -> tuple[Float[Array, "d tile"], Float[Array, " tile"]]:
    """Each solution as a point or a direction of the input space, and a bound on its error.

    `zero` is word 0 of the true zeros. A coordinate on a wall, or known to vanish, comes out exact.
    """
    axes = np.arange(len(point) - 1, dtype=np.uint32)[:, None]
    low, high = weights.bounds[..., None]
    infinite = (zero & 1 == 1) & jnp.isinf(low[0])
    scale = jnp.where(infinite, 1.0, weights.scale[:, None])
    divisor = jnp.where(infinite, 1.0, point[-1])
    x = jnp.where(zero >> COORDINATES + axes & 1 == 1, 0.0, point[:-1] / divisor * scale)
    x = jnp.where((zero >> 2 * axes & 1 == 1) & ~infinite, low, jnp.clip(x, low, high))
    x = jnp.where(zero >> 2 * axes + 1 & 1 == 1, high, x)
    largest = jnp.where(infinite, 1.0, weights.scale.max())
    error = 2 * radius * (largest + sum(jnp.abs(row) for row in x)) / divisor
    return x, jnp.where(divisor > 2 * radius, error, np.inf)
