"""Solves one small linear system for each candidate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from jaxpoly._kernel import bits, lanes
from jaxpoly._kernel.assemble import Systems, assemble
from jaxpoly._kernel.candidates import Candidates, last_layer
from jaxpoly._kernel.layout import fields_for
from jaxpoly._kernel.plan import Plan
from jaxpoly._kernel.state import entry
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights

GUESS_LENGTH = 4  # at most


class NullVector(NamedTuple):
    point: Float[Array, "d+1 *tile"]  # of length 1
    residual: Float[Array, "*tile"]  # the largest entry of the rows times the point
    amplification: Float[Array, "*tile"]  # a residual r puts a point at most this times r off the null space
    height: Float[Array, "*tile"]  # the point's product with the guess


class Solutions(NamedTuple):
    systems: Systems
    null: NullVector


def solve(plan: Plan, tables: Tables, weights: Weights, tile: Candidates) -> Solutions:
    """One batched solve over the tile's systems."""
    systems = assemble(plan, tables, weights, tile)
    guess = guesses(plan, tables, weights, tile, systems.nearness)
    return Solutions(systems, null_vectors(systems.rows, guess))


def null_vectors(rows: Float[Array, "d d+1 tile"], guess: Float[Array, "d+1 tile"]) -> NullVector:
    """The nearer a guess is to its null vector, the smaller is the residual."""
    return jax.vmap(_solve_one, in_axes=-1, out_axes=-1)(rows, guess)


def guesses(
    plan: Plan, tables: Tables, weights: Weights, tile: Candidates, nearness: Float[Array, " tile"]
) -> Float[Array, "d+1 tile"]:
    """The gradient of a function that is positive on the whole closed domain.

    A system has two unit solutions, Y and -Y, and this tells them apart. The function is the sum of Y[d], the
    walls, and the sizes of the first-layer neurons whose signs are known.
    """
    width = plan.shape.runs[0].width
    first = 2 * plan.shape.wall_words
    sides = jnp.where(bits.unpack(tile.positive[first : first + fields_for(width)], width), 1.0, -1.0)
    slants = entry(weights.slants, jnp.clip(last_layer(plan, tables, tile.basis[-1]), 0, 1))
    gradient = lax.dot(slants, sides) + weights.inward[:, None]
    is_last = np.arange(len(gradient))[:, None] == len(gradient) - 1
    return jnp.where(is_last, gradient * nearness + 1, gradient)


class _Projection(NamedTuple):
    rest: Float[Array, "d+1 d+1 *tile"]  # the rows, then the guess, less their parts along the pivots so far
    pivot: Float[Array, "d+1 *tile"]  # the vector to project them off next ...
    overlaps: Float[Array, "d+1 *tile"]  # ... their products with it ...
    scale: Float[Array, "*tile"]  # ... and one over its length
    # Forward substitution in the triangular factor's comparison matrix, which bounds the factor's inverse:
    growth: Float[Array, "d+1 *tile"]  # the right-hand side
    grown: Float[Array, "*tile"]  # its entry at the pivot
    squares: Float[Array, "*tile"]  # of the solution's entries before the pivot


def _null_vector(rows: Float[Array, "d d+1 *tile"], guess: Float[Array, "d+1 *tile"]) -> NullVector:
    """Projects the guess off each row in turn. Modified Gram-Schmidt is stable with no pivoting."""

    def products(matrix: Array, vector: Array) -> Array:
        return lanes.reduced(lax.add, (matrix * vector).swapaxes(0, 1))

    def project(k: Array, last: _Projection) -> _Projection:
        shares = last.overlaps * last.scale**2
        rest = last.rest - shares[:, None] * last.pivot
        growth = last.growth + jnp.abs(shares) * last.grown
        pivot = entry(rest, k)
        overlaps = products(rest, pivot)
        scale = 1 / jnp.sqrt(entry(overlaps, k))
        squares = last.squares + (last.grown * last.scale) ** 2
        return _Projection(rest, pivot, overlaps, scale, growth, entry(growth, k), squares)

    zeros = jnp.zeros_like(guess)
    first = _Projection(
        jnp.concatenate([rows, guess[None]]), zeros, zeros, zeros[0], zeros + 1, zeros[0], zeros[0]
    )
    last = lax.fori_loop(np.int32(0), np.int32(len(guess)), project, first)
    point = last.pivot * last.scale
    residual = lanes.reduced(lax.max, jnp.abs(products(rows, point)))
    return NullVector(point, residual, jnp.sqrt(last.squares), lanes.reduced(lax.add, guess * point))


_solve_one = custom_vmap(_null_vector)


@_solve_one.def_vmap
def _solve_many(_: int, __: list[bool], *system: Array) -> tuple[NullVector, NullVector]:
    """Left to itself, `vmap` would put the systems on the first axis, which is several times slower."""
    null = _null_vector(*(jnp.moveaxis(part, 0, -1) for part in system))
    return NullVector(*(jnp.moveaxis(part, -1, 0) for part in null)), jax.tree.map(lambda _: True, null)
