"""Solves one small linear system for each candidate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float, UInt32

from jaxpoly._kernel import bits
from jaxpoly._kernel.lanes import fold
from jaxpoly._kernel.layout import COORDINATES, FIRST_WALL, Layout
from jaxpoly._kernel.weights import UNIT_ROUNDOFF, Weights


class Solution(NamedTuple):
    point: Float[Array, "d+1 *tile"]  # a unit vector in the null space
    residual: Float[Array, "*tile"]  # the largest entry of the unit rows times the point
    amplification: Float[Array, "*tile"]  # a residual r puts a point at most this times r off the null space
    height: Float[Array, "*tile"]  # the point's product with the guess


def guesses(
    layout: Layout, weights: Weights, positive: UInt32[Array, "words tile"]
) -> Float[Array, "d+1 tile"]:
    """The gradient of X[d] + the sum of |seeds| + the mean wall, which is positive on the closed domain."""
    sides = jnp.where(
        bits.unpack(positive[layout.wall_words : layout.first_words[1]], layout.widths[0]), 1.0, -1.0
    )
    return lax.dot(weights.chart, sides) + weights.height[:, None]


def solve(rows: Float[Array, "d d+1 tile"], guess: Float[Array, "d+1 tile"]) -> Solution:
    """One batched solve over the tile's systems."""
    return jax.vmap(_solve_one, in_axes=-1, out_axes=-1)(rows, guess)


class _Projection(NamedTuple):
    rest: Float[Array, "d+1 d+1 *tile"]  # the rows, then the guess
    pivot: Float[Array, "d+1 *tile"]  # the unit vector to project them off next ...
    overlaps: Float[Array, "d+1 *tile"]  # ... and their products with it
    # Forward substitution in the triangular factor's comparison matrix, which bounds the factor's inverse:
    growth: Float[Array, "d+1 *tile"]  # the right-hand side
    inverse: Float[Array, "*tile"]  # the last entry of the solution
    amplification: Float[Array, "*tile"]  # the squares of those before it


def _null_vector(rows: Float[Array, "d d+1 *tile"], guess: Float[Array, "d+1 *tile"]) -> Solution:
    """Projects the guess off each row in turn. Modified Gram-Schmidt is stable with no pivoting."""

    def products(matrix: Array, vector: Array) -> Array:
        return fold(lax.add, (matrix * vector).swapaxes(0, 1))

    def project(k: Array, last: _Projection) -> _Projection:
        rest = last.rest - last.overlaps[:, None] * last.pivot
        growth = last.growth + jnp.abs(last.overlaps) * last.inverse
        row, grown = (lax.dynamic_index_in_dim(part, k, keepdims=False) for part in (rest, growth))
        scale = lax.rsqrt(fold(lax.add, row * row))
        amplification = last.amplification + last.inverse**2
        return _Projection(
            rest, row * scale, products(rest, row) * scale, growth, grown * scale, amplification
        )

    zeros = jnp.zeros_like(guess)
    first = _Projection(jnp.concatenate([rows, guess[None]]), zeros, zeros, zeros + 1, zeros[0], zeros[0])
    _, point, *_, amplification = lax.fori_loop(jnp.int32(0), jnp.int32(len(guess)), project, first)
    residual = fold(lax.max, jnp.abs(products(rows, point)))
    return Solution(point, residual, jnp.sqrt(amplification), fold(lax.add, guess * point))


_solve_one = custom_vmap(_null_vector)


@_solve_one.def_vmap
def _solve_many(_: int, __: list[bool], *system: Array) -> tuple[Solution, Solution]:
    """Left to itself, `vmap` would put the systems on the first axis, which is several times slower."""
    solution = _null_vector(*(jnp.moveaxis(part, 0, -1) for part in system))
    return Solution(*(jnp.moveaxis(part, -1, 0) for part in solution)), jax.tree.map(lambda _: True, solution)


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
    infinite = zero & 1 == 1
    scale = jnp.where(infinite, 1.0, weights.scale[:, None])
    divisor = jnp.where(infinite, 1.0, point[-1])
    largest = jnp.where(infinite, 1.0, weights.scale.max())
    ratios = point[:-1] / divisor
    x = jnp.where(zero >> COORDINATES + axes & 1 == 1, 0.0, ratios * scale)
    walls = (zero & weights.box_walls) >> FIRST_WALL + 2 * axes
    x = jnp.where(infinite, x, jnp.clip(x, low, high))
    x = jnp.where(walls & 1 != 0, jnp.where(infinite, 0.0, low), x)
    x = jnp.where(walls & 2 != 0, jnp.where(infinite, 0.0, high), x)
    reach = largest * jnp.sqrt(1 + fold(lax.add, (ratios * (scale / largest)) ** 2))
    error = 1.01 * (radius + 2 * UNIT_ROUNDOFF) * reach / (divisor - radius)
    return x, jnp.where(divisor > 2 * radius, error, np.inf)
