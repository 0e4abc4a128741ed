"""Solves one small linear system for each candidate."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from jaxpoly._kernel import arrays, bits
from jaxpoly._kernel.arrays import Array, Scalar, dots, entry, reduced, split_off
from jaxpoly._kernel.assemble import Systems, assemble
from jaxpoly._kernel.candidates import Candidates, last_layer, layer_fields
from jaxpoly._kernel.plan import Plan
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


def solve(plan: Plan, weights: Weights, tile: Candidates) -> Solutions:
    """One batched solve over the tile's systems."""
    systems = assemble(plan, weights, tile)
    guess = _guesses(plan, weights, tile, systems.nearness)
    return Solutions(systems, null_vectors(plan, systems.rows, guess))


def null_vectors(plan: Plan, rows: Float[Array, "d d+1 tile"], guess: Float[Array, "d+1 tile"]) -> NullVector:
    """The nearer a guess is to its null vector, the smaller is the residual."""
    if plan.xp is np:
        return _null_vector(plan, rows, guess)
    solve_one = custom_vmap(partial(_null_vector, plan))
    solve_one.def_vmap(partial(_solve_many, plan))
    return jax.vmap(solve_one, in_axes=-1, out_axes=-1)(rows, guess)


def _guesses(
    plan: Plan, weights: Weights, tile: Candidates, nearness: Float[Array, " tile"]
) -> Float[Array, "d+1 tile"]:
    """For each candidate, a vector that points to the same side as its vertex.

    A system has two unit solutions, Y and -Y, and only one lies in the domain. The sum of Y[d], the walls and
    the sizes |z| of the first-layer neurons is positive on the whole closed domain, even at infinity. On the
    candidate's cell each |z| is z times a known sign, so the sum is linear, and the guess is its gradient.
    A candidate of the first layer knows the seeds' signs alone, so it uses only those neurons.
    """
    xp = plan.xp
    width = plan.shape.runs[0].width
    sides = bits.unpack(layer_fields(tile.positive, plan.shape.first_bits[0], width), width) * 2.0 - 1
    is_past_first_layer = xp.sign(xp.maximum(last_layer(plan, tile.basis[-1]), 0))
    neurons = entry(weights.first_neurons, is_past_first_layer)
    gradient = arrays.product(neurons, sides) + weights.inward[:, None]
    return arrays.write(gradient, len(gradient) - 1, gradient[-1:] * nearness + 1)  # in Y, and with Y[d]


class _Projection(NamedTuple):
    rest: Float[Array, "rows d+1 *tile"]  # the rows, then the guess, less their parts along the pivots so far
    pivot: Float[Array, "d+1 *tile"]  # the vector to project them off next ...
    overlaps: Float[Array, "rows *tile"]  # ... their products with it ...
    scale: Float[Array, "*tile"]  # ... and one over its length
    # Forward substitution in the triangular factor's comparison matrix, which bounds the factor's inverse:
    growth: Float[Array, "rows *tile"]  # the right-hand side
    grown: Float[Array, "*tile"]  # its entry at the pivot
    squares: Float[Array, "*tile"]  # of the solution's entries before the pivot


def _null_vector(
    plan: Plan, rows: Float[Array, "d d+1 *tile"], guess: Float[Array, "d+1 *tile"]
) -> NullVector:
    """Projects the guess off each row in turn. Modified Gram-Schmidt is stable with no pivoting."""
    xp = plan.xp

    def pivoting_on(k: Scalar, rest: Array, growth: Array, squares: Array) -> _Projection:
        pivot, rest = split_off(rest, k)
        grown, growth = split_off(growth, k)
        scale = 1 / xp.sqrt(arrays.squared_length(pivot))
        return _Projection(rest, pivot, dots(rest, pivot), scale, growth, grown, squares)

    def project(k: Scalar, last: _Projection) -> _Projection:
        shares = last.overlaps * last.scale**2
        rest = arrays.less_multiples(last.rest, shares, last.pivot)
        growth = last.growth + abs(shares) * last.grown
        return pivoting_on(k, rest, growth, last.squares + (last.grown * last.scale) ** 2)

    first = pivoting_on(0, xp.concatenate([rows, guess[None]]), xp.ones_like(guess), xp.zeros_like(guess[0]))
    last = plan.loop(1, len(guess), project, first)
    point = last.pivot * last.scale
    residual = reduced(np.maximum, abs(dots(rows, point)))
    return NullVector(point, residual, xp.sqrt(last.squares), dots(guess[None], point)[0])


def _solve_many(plan: Plan, _: int, __: list[bool], *system: Array) -> tuple[NullVector, NullVector]:
    """Left to itself, `vmap` would put the systems on the first axis, which is several times slower."""
    null = _null_vector(plan, *(jnp.moveaxis(part, 0, -1) for part in system))
    return NullVector(*(jnp.moveaxis(part, -1, 0) for part in null)), jax.tree.map(lambda _: True, null)
