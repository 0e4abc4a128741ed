"""Proves, exactly, that the suspects of a candidate are zero.

A neuron vanishes at a vertex if the determinant of its equation and the vertex's d equations does. Each
weight is a whole number times a power of two, and so is that determinant, with a bound on the whole number
that the weights' bits give. It is zero if it is zero modulo odd primes whose product exceeds the bound.

Residues are kept in floats, between -p/2 and p/2 or so. The primes are so small that a layer's sums of
products stay below 2^53, where floats are exact in any order. So the device's matrix product does the work.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._exact.residues import largest_primes
from jaxpoly._kernel import bits, lanes
from jaxpoly._kernel.candidates import Candidates, gates, last_layer, layer_fields
from jaxpoly._kernel.layout import FIELD
from jaxpoly._kernel.one_run import as_one_run
from jaxpoly._kernel.plan import Plan, Scalar
from jaxpoly._kernel.scaling import binary_parts
from jaxpoly._kernel.state import entry, take
from jaxpoly._kernel.tables import Tables
from jaxpoly._kernel.weights import Weights

_PRIMES = 512
_WORTH_PADDING = 64  # units
_EXPONENT_BITS = 11
_LOW_BITS = 5  # of an exponent. Its power is the product of one for these and one for the rest.
_SPLIT = 2.0**26


class _Numbers(NamedTuple):
    """One value for each number in the equations."""

    kernels: tuple[Float[Array, "slots width inputs+1"], ...]
    slopes: tuple[Float[Array, "slots width"], ...]
    walls: Float[Array, "d+1 wall_bits"]


class _Cells(NamedTuple):
    """The network on each candidate's cell, modulo one prime."""

    plan: Plan
    tables: Tables
    residues: _Numbers
    positive: UInt32[Array, "fields tile"]
    prime: Float[Array, ""]


def are_zero(
    plan: Plan, tables: Tables, weights: Weights, claims: Candidates, wanted: Bool[Array, " tile"]
) -> tuple[Bool[Array, " tile"], Scalar]:
    """Whether each wanted candidate's claimed zeros are proved, and how many primes that took.

    Its other signs must follow from those zeros.
    """
    # Every traced program has to compile this, and few ever run it.
    if plan.careful and len(plan.shape.runs) > 1 and plan.shape.widest <= _WORTH_PADDING:
        plan, tables, weights, claims = as_one_run(plan, tables, weights, claims)
    claimed = jnp.where(wanted, claims.zero & bits.as_fields(weights.cutting[None]), bits.NONE)
    claim_layers = plan.most(jnp.where(claimed.any(1), tables.layer_of_field, 0).max()) + 1
    basis_layers = last_layer(plan, tables, jnp.where(wanted, claims.basis[-1], 0)) + 1

    numbers = _Numbers(
        tuple(run.kernel.mT for run in weights.runs),
        tuple(run.slopes for run in weights.runs),
        weights.frame.walls,
    )
    flat, restore = ravel_pytree(numbers)
    whole, exponents = _as_binary(flat)
    primes = largest_primes((54 - (max(plan.shape.widest, FIELD) + 2).bit_length()) // 2, _PRIMES)
    # A determinant is at most the product of its rows' sums of sizes.
    row_bits = partial(_row_bits, tables, numbers, restore(_fraction_bits(whole, exponents)))
    total_bits = plan.shape.dimension * row_bits(basis_layers) + row_bits(claim_layers)
    needed = (total_bits + 1) / np.log2(primes.min())

    def undecided(proof: tuple[Scalar, Array]) -> Bool[Array, ""]:
        tried, stands = proof
        return plan.anywhere(stands.any() & (tried < needed))

    def next_prime(proof: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        tried, stands = proof
        prime = entry(jnp.asarray(primes, float), tried)
        cells = _Cells(plan, tables, restore(_residues(whole, exponents, prime)), claims.positive, prime)
        point = _null_vector(_equations(cells, claims.basis, basis_layers), prime)
        return tried + 1, stands & _vanish(cells, point, claimed, claim_layers)

    can_stand = wanted & weights.is_exact & (needed <= _PRIMES)
    tried, stands = lax.while_loop(undecided, next_prime, (jnp.int32(0), can_stand))
    return stands, tried


def _as_binary(numbers: Float[Array, " n"]) -> tuple[Float[Array, " n"], Int[Array, " n"]]:
    """Whole numbers below 2^53 in size, and the powers of two that they are multiplied by."""
    fractions, exponents = binary_parts(numbers, jnp)
    return fractions * 2.0**53, exponents - 53


def _fraction_bits(whole: Float[Array, " n"], exponents: Int[Array, " n"]) -> Float[Array, " n"]:
    """How many binary digits each number has after the point."""
    integers = whole.astype(np.int64)
    trailing_zeros = lax.population_count((integers & -integers) - 1)
    return jnp.maximum(-exponents - trailing_zeros, 0).astype(float)


def _row_bits(tables: Tables, numbers: _Numbers, fractions: _Numbers, layers: Scalar) -> Float[Array, ""]:
    """Scaled to whole numbers, an equation of a wall or of the first `layers` has sizes whose sum is below
    2 to this power."""

    def digits(sizes: Array) -> Array:
        raised = 1.01 * jnp.maximum(sizes, 1)
        # A steep slope can overflow, and infinity has no exponent.
        return jnp.where(jnp.isinf(raised), 2**_EXPONENT_BITS, binary_parts(raised, jnp)[1])

    total = jnp.zeros(())
    for index, (kernel, slopes) in enumerate(zip(numbers.kernels, numbers.slopes, strict=True)):
        after = fractions.kernels[index].max((1, 2)) + fractions.slopes[index].max(1)
        before = digits(jnp.abs(kernel).sum(2).max(1) * jnp.maximum(jnp.abs(slopes).max(1), 1))
        depths = tables.run_starts[index] + np.arange(len(kernel), dtype=np.int32)
        is_used = depths < jnp.minimum(layers, tables.run_starts[index + 1])
        total += jnp.where(is_used, after + before, 0).sum()
    return jnp.maximum(total, fractions.walls.max() + digits(jnp.abs(numbers.walls).sum(0).max()))


def _reduced(values: Array, prime: Float[Array, ""]) -> Array:
    """Exact for whole numbers below 2^52 in size. The result is 0 if and only if the prime divides them."""
    return values - prime * jnp.floor(values * (1 / prime) + 0.5)


def _residues(
    whole: Float[Array, " n"], exponents: Int[Array, " n"], prime: Float[Array, ""]
) -> Float[Array, " n"]:
    """Of `whole * 2^exponents`."""
    high = jnp.floor(whole / _SPLIT)
    residues = _reduced(_reduced(high, prime) * _SPLIT + (whole - high * _SPLIT), prime)
    small = np.arange(2**_LOW_BITS, dtype=np.int32)
    large = np.arange(-(2**_EXPONENT_BITS) + len(small), 2**_EXPONENT_BITS, len(small), dtype=np.int32)
    powers = _powers_of_two(np.concatenate([small, large]), prime)
    residues = _reduced(residues * take(powers, exponents & len(small) - 1), prime)
    return _reduced(residues * take(powers, len(small) + (exponents - large[0] >> _LOW_BITS)), prime)


def _powers_of_two(exponents: Int[np.ndarray, " n"], prime: Float[Array, ""]) -> Float[Array, " n"]:
    """By repeated squaring. Modulo an odd prime, halving is multiplying by (prime + 1) / 2."""

    def with_digit(digit: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        powers, squares = state
        factors = jnp.where(np.abs(exponents) >> digit & 1 == 1, squares, 1)
        return _reduced(powers * factors, prime), _reduced(squares * squares, prime)

    first = jnp.ones(len(exponents)), jnp.where(exponents < 0, (prime + 1) / 2, 2)
    return lax.fori_loop(np.int32(0), np.int32(_EXPONENT_BITS), with_digit, first)[0]


def _equations(cells: _Cells, basis: Int[Array, "d tile"], layers: Scalar) -> Float[Array, "d d+1 tile"]:
    """A unit's equation is its values at the d + 1 unit vectors."""
    d, tile = basis.shape

    def note(first_bit: Scalar, values: Float[Array, "width d+1 tile"], equations: Array) -> Array:
        units = (basis - first_bit)[:, None]
        is_here = (units >= 0) & (units < len(values))
        return jnp.where(is_here, jnp.take_along_axis(values, units, 0, mode="clip"), equations)

    axes = jnp.broadcast_to(np.eye(d + 1)[..., None], (d + 1, d + 1, tile))
    return _forward(cells, axes, layers, note, take(cells.residues.walls.T, basis).swapaxes(1, 2))


def _vanish(
    cells: _Cells, point: Float[Array, "d+1 tile"], claimed: UInt32[Array, "fields tile"], layers: Scalar
) -> Bool[Array, " tile"]:
    """Whether all the claimed units are zero at the point."""

    def note(first_bit: Scalar, values: Float[Array, "width 1 tile"], vanish: Array) -> Array:
        is_claimed = bits.unpack(layer_fields(claimed, first_bit, len(values)), len(values))
        return vanish & ~lanes.reduced(lax.bitwise_or, is_claimed & (values[:, 0] != 0))

    return _forward(cells, point[:, None], layers, note, jnp.ones(point.shape[1], bool))


def _forward(
    cells: _Cells,
    points: Float[Array, "d+1 points tile"],
    layers: Scalar,
    note: Callable[[Scalar, Array, Array], Array],
    notes: Array,
) -> Array:
    """Takes each candidate's points through the first `layers`, and shows `note` each layer's values."""
    plan, tables, residues, positive, prime = cells

    def through(run: int, slot: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        inputs, notes = state
        kernel = entry(residues.kernels[run], slot)
        first_bit = entry(tables.first_bits, tables.run_starts[run] + slot)
        product = lax.dot(kernel[:, :-1], inputs.reshape(len(inputs), -1)).reshape(-1, *points.shape[1:])
        values = _reduced(product + kernel[:, -1, None, None] * points[-1], prime)
        factors = gates(layer_fields(positive, first_bit, len(kernel)), entry(residues.slopes[run], slot))
        return _reduced(values * factors[:, None], prime), note(first_bit, values, notes)

    def skipped(width: int, notes: Array) -> tuple[Array, Array]:
        return jnp.zeros((width, *points.shape[1:])), notes

    padding = plan.shape.runs[0].inputs - plan.shape.dimension
    state = jnp.pad(points[:-1], ((0, padding), (0, 0), (0, 0))), notes
    for run, shape in enumerate(plan.shape.runs):
        start = tables.run_starts[run]
        count = jnp.clip(layers, start, tables.run_starts[run + 1]) - start
        if shape.is_square:
            state = plan.over_slots(count, shape.slots, partial(through, run), state)
        else:
            work = partial(through, run, jnp.int32(0), state)
            state = plan.either(count > 0, work, partial(skipped, shape.width, state[1]))
    return state[1]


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
