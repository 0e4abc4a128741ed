"""Proves, exactly, that the suspects of a candidate are zero.

A neuron vanishes at a vertex if the determinant of its equation and the vertex's d equations does. Each
weight is a whole number times a power of two, and so is that determinant, with a bound on the whole number
that the weights' bits give. It is zero if it is zero modulo odd primes whose product exceeds the bound.

Residues are kept in floats, between -p/2 and p/2 or so. The primes are so small that a layer's sums of
products stay below 2^53, where floats are exact in any order. So the device's matrix product does the work.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._exact.residues import largest_primes
from jaxpoly._kernel import bits, lanes
from jaxpoly._kernel.candidates import Candidates, gates, layer_fields
from jaxpoly._kernel.layout import FIELD, WORD
from jaxpoly._kernel.plan import Plan, Scalar
from jaxpoly._kernel.state import entry, take, write
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights

_PRIMES = 512
_PERMUTATION_BITS = 26  # a determinant has at most 11! terms
_EXPONENT_BITS = 11
_SPLIT = 2.0**26


class _Numbers(NamedTuple):
    """One value for each number in the equations."""

    kernels: tuple[Float[Array, "slots width inputs+1"], ...]
    slopes: tuple[Float[Array, "slots width"], ...]
    walls: Float[Array, "d+1 wall_bits"]


class _Proof(NamedTuple):
    primes: Scalar  # how many have been tried
    stands: Bool[Array, " tile"]  # all the claimed zeros were zero modulo each of them
    maps: Float[Array, "unit_bits d+1 tile"]  # scratch


def are_zero(
    plan: Plan, tables: Tables, weights: Weights, claims: Candidates, wanted: Bool[Array, " tile"]
) -> Bool[Array, " tile"]:
    """Whether each wanted candidate's claimed zeros are proved. Its other signs must follow from them."""
    shape = plan.shape
    claimed = (claims.zero & bits.as_fields(weights.cutting[None]))[2 * shape.wall_words :]
    is_claimed = jnp.where(wanted, claimed, bits.NONE).any(1)
    layers = plan.most(jnp.where(is_claimed, tables.layer_of_field[2 * shape.wall_words :], 0).max()) + 1

    numbers = _Numbers(
        tuple(run.kernel.mT for run in weights.runs),
        tuple(run.slopes for run in weights.runs),
        weights.frame.walls,
    )
    flat, restore = ravel_pytree(numbers)
    whole, exponents = _as_binary(flat)
    size = (54 - (max(shape.widest, FIELD) + 2).bit_length()) // 2
    row_bits = _row_bits(tables, numbers, restore(_fraction_bits(whole, exponents)), layers)
    needed = ((shape.dimension + 1) * row_bits + _PERMUTATION_BITS) / (
        size - 1
    )  # each prime is over 2^(size-1)
    primes = jnp.asarray(largest_primes(size, _PRIMES), float)

    def undecided(proof: _Proof) -> Bool[Array, ""]:
        return plan.anywhere(proof.stands.any() & (proof.primes < needed))

    def next_prime(proof: _Proof) -> _Proof:
        prime = entry(primes, proof.primes)
        residues = restore(_residues(whole, exponents, prime))
        maps = _maps(plan, tables, residues, claims.positive, layers, prime, proof.maps)
        point = _null_vector(_equations(maps, residues.walls, claims.basis), prime)
        values = _reduced(lanes.reduced(lax.add, (maps * point).swapaxes(0, 1)), prime)
        refutes = bits.pack(values != 0, jnp.zeros(values.shape, bool)) & claimed
        return _Proof(proof.primes + 1, proof.stands & ~refutes.any(0), maps)

    maps = jnp.zeros((WORD * (shape.words - shape.wall_words), shape.dimension + 1, len(wanted)))
    first = _Proof(jnp.int32(0), wanted & weights.is_exact & (needed <= _PRIMES), maps)
    return lax.while_loop(undecided, next_prime, first).stands


def _as_binary(numbers: Float[Array, " n"]) -> tuple[Float[Array, " n"], Int[Array, " n"]]:
    """Whole numbers below 2^53 in size, and the powers of two that they are multiplied by."""
    fractions, exponents = jnp.frexp(numbers)
    return fractions * 2.0**53, exponents - 53


def _fraction_bits(whole: Float[Array, " n"], exponents: Int[Array, " n"]) -> Float[Array, " n"]:
    """How many binary digits each number has after the point."""
    integers = whole.astype(np.int64)
    trailing_zeros = lax.population_count((integers & -integers) - 1)
    return jnp.maximum(-exponents - trailing_zeros, 0).astype(float)


def _row_bits(tables: Tables, numbers: _Numbers, fractions: _Numbers, layers: Scalar) -> Float[Array, ""]:
    """A bound on the digits, before and after the point, of the walls' and the first layers' equations."""

    def digits(sizes: Array) -> Array:
        return jnp.frexp(1.01 * jnp.maximum(sizes, 1))[1]

    total = jnp.zeros(())
    for index, (kernel, slopes) in enumerate(zip(numbers.kernels, numbers.slopes, strict=True)):
        after = fractions.kernels[index].max((1, 2)) + fractions.slopes[index].max(1)
        before = digits(jnp.abs(kernel).sum(2).max(1)) + digits(jnp.abs(slopes).max(1))
        depths = tables.run_starts[index] + np.arange(len(kernel), dtype=np.int32)
        total += jnp.where(
            depths < jnp.minimum(layers, tables.run_starts[index + 1]), after + before, 0
        ).sum()
    return jnp.maximum(total, fractions.walls.max())


def _reduced(values: Array, prime: Float[Array, ""]) -> Array:
    """Exact for whole numbers below 2^52 in size. The result is 0 if and only if the prime divides them."""
    return values - prime * jnp.floor(values * (1 / prime) + 0.5)


def _residues(
    whole: Float[Array, " n"], exponents: Int[Array, " n"], prime: Float[Array, ""]
) -> Float[Array, " n"]:
    """Modulo an odd prime, halving is multiplying by (prime + 1) / 2. Powers come by repeated squaring."""

    def with_digit(digit: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        residues, powers = state
        factors = jnp.where(
            jnp.abs(exponents) >> digit & 1 == 1, jnp.where(exponents < 0, powers[0], powers[1]), 1
        )
        return _reduced(residues * factors, prime), _reduced(powers * powers, prime)

    high = jnp.floor(whole / _SPLIT)
    residues = _reduced(_reduced(high, prime) * _SPLIT + (whole - high * _SPLIT), prime)
    powers = jnp.stack([(prime + 1) / 2, jnp.full_like(prime, 2)])
    return lax.fori_loop(np.int32(0), np.int32(_EXPONENT_BITS), with_digit, (residues, powers))[0]


def _maps(
    plan: Plan,
    tables: Tables,
    residues: _Numbers,
    positive: UInt32[Array, "fields tile"],
    layers: Scalar,
    prime: Float[Array, ""],
    maps: Float[Array, "unit_bits d+1 tile"],
) -> Float[Array, "unit_bits d+1 tile"]:
    """Writes each unit of the first `layers` as a map of X, on each candidate's cell."""
    d = plan.shape.dimension
    tile = positive.shape[1]
    last = np.eye(d + 1)[d][:, None]

    def through(run: int, slot: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        inputs, maps = state
        kernel = entry(residues.kernels[run], slot)
        first_bit = entry(tables.first_bits, tables.run_starts[run] + slot)
        product = lax.dot(kernel[:, :-1], inputs.reshape(len(inputs), -1)).reshape(-1, d + 1, tile)
        own = _reduced(product + kernel[:, -1, None, None] * last, prime)
        factors = gates(layer_fields(positive, first_bit, len(kernel)), entry(residues.slopes[run], slot))
        return _reduced(own * factors[:, None], prime), write(maps, first_bit - tables.first_bits[0], own)

    coordinates = np.eye(plan.shape.runs[0].inputs, d + 1) * (1 - last.T)
    state = jnp.broadcast_to(coordinates[..., None], (*coordinates.shape, tile)), maps
    for run, shape in enumerate(plan.shape.runs):
        if shape.is_square:
            start = tables.run_starts[run]
            count = jnp.clip(layers, start, tables.run_starts[run + 1]) - start
            state = plan.over_slots(count, shape.slots, partial(through, run), state)
        else:
            state = through(run, jnp.int32(0), state)
    return state[1]


def _equations(
    maps: Float[Array, "unit_bits d+1 tile"],
    walls: Float[Array, "d+1 wall_bits"],
    basis: Int[Array, "d tile"],
) -> Float[Array, "d d+1 tile"]:
    def of_lane(maps: Array, basis: Array) -> Array:
        units = basis - walls.shape[1]
        return jnp.where(units[:, None] < 0, take(walls.T, basis), take(maps, units))

    return jax.vmap(of_lane, in_axes=-1, out_axes=-1)(maps, basis)


def _null_vector(equations: Float[Array, "d d+1 tile"], prime: Float[Array, ""]) -> Float[Array, "d+1 tile"]:
    """A solution that is not zero, if the equations are independent modulo the prime. Otherwise zero.

    In that case every determinant with them is zero modulo the prime too, so the outcome is still right.
    """

    def meet(k: Scalar, spanning: Float[Array, "d+1 d+1 tile"]) -> Float[Array, "d+1 d+1 tile"]:
        """From vectors that span the solutions so far, those that also solve equation k."""
        values = _reduced(lanes.reduced(lax.add, (spanning * entry(equations, k)).swapaxes(0, 1)), prime)
        # The pivot is the last vector that does not solve it. That one becomes zero.
        is_pivot = order == lanes.reduced(lax.max, jnp.where(values != 0, order, -1))
        pivot = lanes.reduced(lax.add, jnp.where(is_pivot[:, None], spanning, 0))
        pivot_value = lanes.reduced(lax.add, jnp.where(is_pivot, values, 0))
        return _reduced(spanning * pivot_value - values[:, None] * pivot, prime)

    d, size, tile = equations.shape
    order = np.arange(size, dtype=np.int32)[:, None]
    everything = jnp.broadcast_to(np.eye(size)[..., None], (size, size, tile))
    return lanes.reduced(lax.add, lax.fori_loop(np.int32(0), np.int32(d), meet, everything))
