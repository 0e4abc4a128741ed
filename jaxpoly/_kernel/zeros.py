"""Proves, exactly, that the suspects of a candidate are zero.

A neuron vanishes at a vertex if the determinant of its equation and the vertex's d equations does. Each
weight is a whole number times a power of two, and so is that determinant, with a bound on the whole number
that the weights' bits give. It is zero if it is zero modulo odd primes whose product exceeds the bound.

Residues are kept in floats, between -p/2 and p/2 or so. The primes are so small that a layer's sums of
products stay below 2^53, where floats are exact in any order. So the device's matrix product does the work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._caches import remembered
from jaxpoly._kernel import arrays, bits
from jaxpoly._kernel.arrays import Array, Scalar, dots, entry, kept, namespace, padded, reduced, take
from jaxpoly._kernel.candidates import Candidates, gates, last_layer, layer_fields
from jaxpoly._kernel.layout import FIELD, RunShape, fields_for
from jaxpoly._kernel.plan import Flag, Plan
from jaxpoly._kernel.scaling import binary_parts
from jaxpoly._kernel.weights import Weights

_PRIMES = 512
_WORTH_PADDING = 64  # units
_LEAST_EXPONENT = -1074 - 52
_LOW_BITS = 5  # of an exponent. Its power is the product of one for these and one for the rest.
_SPLIT = 2.0**26


class _Numbers(NamedTuple):
    """One value for each number in the equations."""

    kernels: tuple[Float[Array, "layers width inputs+1"], ...]  # of each run, or of each factor
    slopes: tuple[Float[Array, "layers width"], ...]
    walls: Float[Array, "d+1 wall_bits"]


class _Cells(NamedTuple):
    """The network on each candidate's cell, modulo one prime."""

    plan: Plan
    runs: tuple[RunShape, ...]
    residues: _Numbers
    positive: UInt32[Array, "fields tile"]
    prime: Float[Array, ""]


def are_zero(
    plan: Plan, weights: Weights, claims: Candidates, wanted: Bool[Array, " tile"]
) -> Bool[Array, " tile"]:
    """Whether each wanted candidate's claimed zeros are proved. Its other signs must follow from those."""
    xp = plan.xp
    claimed = kept(claims.zero & bits.as_fields(weights.cutting[None]), wanted)
    claim_layers = plan.most(kept(plan.shape.layout.layer_of_field, claimed.any(1)).max()) + 1
    basis_layers = last_layer(plan, kept(claims.basis[-1], wanted)) + 1

    runs, positive = plan.shape.runs, claims.positive
    kernels = tuple(run.kernel.mT for run in weights.runs)
    numbers = _Numbers(kernels, tuple(run.slopes for run in weights.runs), weights.domain.walls)
    # Every traced program has to compile this, and few ever run it.
    if plan.without_host and len(runs) > 1 and (width := plan.shape.widest) <= _WORTH_PADDING:
        runs, numbers = (RunShape(0, plan.shape.layers, width, width),), _as_one_run(numbers, width)
        positive, claimed = (padded(part, len(part) + fields_for(width)) for part in (positive, claimed))
    depths = [np.arange(run.start, run.stop, dtype=np.int32) for run in runs]
    if weights.factors:
        numbers = numbers._replace(kernels=tuple(own.T[None] for part in weights.factors for own in part))
        depths = [np.array([depth], np.int32) for depth, part in enumerate(weights.factors) for _ in part]

    flat, restore = _flattened(numbers)
    fractions, exponents = binary_parts(flat, xp)
    whole, exponents = fractions * 2.0**53, exponents - 53  # each number is whole * 2^exponents
    terms = max(plan.shape.widest, FIELD, *(own.shape[-1] - 1 for own in numbers.kernels)) + 2
    primes, powers = _primes_and_powers((54 - terms.bit_length()) // 2)
    # A determinant is at most the product of its rows' sums of sizes.
    row_bits = partial(_row_bits, depths, numbers, restore(_fraction_bits(whole, exponents)))
    total_bits = plan.shape.dimension * row_bits(basis_layers) + row_bits(claim_layers)
    needed = (total_bits + 1) / np.log2(primes.min())

    def undecided(proof: tuple[Scalar, Array]) -> Flag:
        tried, stands = proof
        return plan.anywhere(stands.any() & (tried < needed))

    def next_prime(proof: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        tried, stands = proof
        prime = entry(primes.astype(float), tried)
        residues = restore(_residues(whole, exponents, prime, entry(powers, tried).astype(float)))
        if weights.factors:
            residues = residues._replace(kernels=_multiplied_out(residues.kernels, depths, runs, prime))
        cells = _Cells(plan, runs, residues, positive, prime)
        point = _null_vector(cells, _equations(cells, claims.basis, basis_layers))
        return tried + 1, stands & _vanish(cells, point, claimed, claim_layers)

    can_stand = wanted & weights.is_exact & (needed <= _PRIMES)
    return plan.repeat(undecided, next_prime, (xp.int32(0), can_stand))[1]


def largest_primes(size: int, count: int) -> Int[np.ndarray, " count"]:
    """The largest primes below 2^size."""
    candidates = np.arange(2**size - 1, max(2**size - 64 * count - 256, 2 ** (size - 1)), -2)
    for divisors in np.array_split(np.arange(3, int(2 ** (size / 2)) + 1, 2), 16):
        candidates = candidates[(candidates[:, None] % divisors).all(1)]
    return candidates[:count]


def _as_one_run(numbers: _Numbers, width: int) -> _Numbers:
    """With the layers padded to one square shape. A pass through them is slower, but is compiled once.

    The signs stay where they are. So a layer's padding, whose values are zero, shares bits with later layers.
    """
    xp = namespace(numbers.walls)
    kernels = xp.concatenate([_resized(kernel, width, width) for kernel in numbers.kernels])
    slopes = xp.concatenate([padded(own.T, width).T for own in numbers.slopes])
    return _Numbers((kernels,), (slopes,), numbers.walls)


def _resized(kernel: Float[Array, "layers _ _"], width: int, inputs: int) -> Float[Array, "layers width _"]:
    xp = namespace(kernel)
    weights = xp.pad(kernel[..., :-1], ((0, 0), (0, 0), (0, inputs + 1 - kernel.shape[2])))
    return xp.pad(
        xp.concatenate([weights, kernel[..., -1:]], 2), ((0, 0), (0, width - kernel.shape[1]), (0, 0))
    )


def _multiplied_out(
    factors: Sequence[Array], depths: Sequence[np.ndarray], runs: Sequence[RunShape], prime: Float[Array, ""]
) -> tuple[Array, ...]:
    """The runs' kernels, from the residues of their factors. Unlike floats, residues multiply exactly."""
    products: dict[int, Array] = {}
    for (factor,), (depth,) in zip(factors, depths, strict=True):
        if (earlier := products.get(depth)) is not None:
            factor = _reduced(arrays.product(factor[:, :-1], earlier).at[:, -1].add(factor[:, -1]), prime)
        products[depth] = factor
    layers = (
        [_resized(products[i][None], run.width, run.inputs) for i in range(run.start, run.stop)]
        for run in runs
    )
    return tuple(map(namespace(prime).concatenate, layers))


def _flattened(numbers: _Numbers) -> tuple[Float[Array, " n"], Callable[[Array], _Numbers]]:
    """All in one array, and the way back from any array like it."""
    xp = namespace(numbers.walls)
    parts, structure = jax.tree.flatten(numbers)
    ends = np.cumsum([part.size for part in parts])[:-1]

    def restore(flat: Array) -> _Numbers:
        pairs = zip(xp.split(flat, ends), parts, strict=True)
        return jax.tree.unflatten(structure, [new.reshape(old.shape) for new, old in pairs])

    return xp.concatenate([part.ravel() for part in parts]), restore


def _fraction_bits(whole: Float[Array, " n"], exponents: Int[Array, " n"]) -> Float[Array, " n"]:
    """How many binary digits each number has after the point."""
    xp = namespace(whole)
    integers = whole.astype(np.int64)
    trailing_zeros = xp.bitwise_count(((integers & -integers) - 1).astype(np.uint64))
    return xp.maximum(-exponents - trailing_zeros, 0).astype(float)


def _row_bits(
    depths: Sequence[Int[np.ndarray, " _"]], numbers: _Numbers, fractions: _Numbers, layers: Scalar
) -> Float[Array, ""]:
    """Scaled to whole numbers, an equation of a wall or of the first `layers` has sizes whose sum is below
    2 to this power. `depths` says which layers each of the kernels belongs to."""
    xp = namespace(numbers.walls)

    def digits(sizes: Array) -> Array:
        raised = 1.01 * xp.maximum(sizes, 1)
        # A steep slope can overflow, and infinity has no exponent.
        return xp.where(xp.isinf(raised), 2048, binary_parts(raised, xp)[1])

    own = zip(numbers.kernels, fractions.kernels, strict=True)
    terms = [after.max((1, 2)) + digits(abs(kernel).sum(2).max(1)) for kernel, after in own]
    own = zip(numbers.slopes, fractions.slopes, strict=True)
    terms += [after.max(1) + digits(abs(slopes).max(1)) for slopes, after in own]
    is_used = np.concatenate([*depths, np.unique(np.concatenate(depths))]) < layers
    total = kept(xp.concatenate(terms), is_used).sum()
    return xp.maximum(total, fractions.walls.max() + digits(abs(numbers.walls).sum(0).max()))


def _reduced(values: Array, prime: Float[Array, ""]) -> Array:
    """Exact for whole numbers below 2^52 in size. The result is 0 if and only if the prime divides them."""
    return values - prime * namespace(values).floor(values * (1 / prime) + 0.5)


def _residues(
    whole: Float[Array, " n"],
    exponents: Int[Array, " n"],
    prime: Float[Array, ""],
    powers: Float[Array, " _"],
) -> Float[Array, " n"]:
    """Of `whole * 2^exponents`."""
    high = namespace(whole).floor(whole / _SPLIT)
    residues = _reduced(_reduced(high, prime) * _SPLIT + (whole - high * _SPLIT), prime)
    places = exponents - _LEAST_EXPONENT
    residues = _reduced(residues * take(powers, places & 2**_LOW_BITS - 1), prime)
    return _reduced(residues * take(powers, 2**_LOW_BITS + (places >> _LOW_BITS)), prime)


@remembered
def _primes_and_powers(size: int) -> tuple[Int[np.ndarray, " primes"], Int[np.ndarray, "primes powers"]]:
    """Modulo each prime, 2 to each value of an exponent's low bits, and then to each value of its rest."""
    primes = largest_primes(size, _PRIMES)
    powers = [np.ones_like(primes)]
    for _ in range(2**_LOW_BITS):
        powers.append(2 * powers[-1] % primes)
    stride = powers.pop()
    powers.append(np.array([pow(2, _LEAST_EXPONENT, prime) for prime in primes.tolist()]))
    for _ in range(_LEAST_EXPONENT, 1024, 2**_LOW_BITS):
        powers.append(stride * powers[-1] % primes)
    return primes, ((np.stack(powers) + primes // 2) % primes - primes // 2).T.astype(np.int32, order="C")


def _equations(cells: _Cells, basis: Int[Array, "d tile"], layers: Scalar) -> Float[Array, "d d+1 tile"]:
    """A unit's equation is its values at the d + 1 unit vectors."""
    xp = cells.plan.xp
    d, tile = basis.shape

    def note(first_bit: Scalar, values: Float[Array, "width d+1 tile"], equations: Array) -> Array:
        units = (basis - first_bit)[:, None]
        is_here = (units >= 0) & (units < len(values))
        return xp.where(is_here, xp.take_along_axis(values, units.clip(0, len(values) - 1), 0), equations)

    axes = xp.broadcast_to(np.eye(d + 1)[..., None], (d + 1, d + 1, tile))
    return _forward(cells, axes, layers, note, take(cells.residues.walls.T.copy(), basis).swapaxes(1, 2))


def _vanish(
    cells: _Cells, point: Float[Array, "d+1 tile"], claimed: UInt32[Array, "fields tile"], layers: Scalar
) -> Bool[Array, " tile"]:
    """Whether all the claimed units are zero at the point."""

    def note(first_bit: Scalar, values: Float[Array, "width 1 tile"], vanish: Array) -> Array:
        is_claimed = bits.unpack(layer_fields(claimed, first_bit, len(values)), len(values))
        return vanish & ~reduced(np.bitwise_or, is_claimed & (values[:, 0] != 0))

    return _forward(cells, point[:, None], layers, note, cells.plan.xp.ones(point.shape[1], bool))


def _forward(
    cells: _Cells,
    points: Float[Array, "d+1 points tile"],
    layers: Scalar,
    note: Callable[[Scalar, Array, Array], Array],
    notes: Array,
) -> Array:
    """Takes each candidate's points through the first `layers`, and shows `note` each layer's values."""
    plan, runs, residues, positive, prime = cells

    def through(run: int, index: Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        inputs, notes = state
        kernel = entry(residues.kernels[run], index)
        first_bit = entry(plan.shape.first_bits, runs[run].start + index)
        product = arrays.affine(
            kernel[:, :-1], kernel[:, -1], inputs.reshape(len(inputs), -1), points[-1].ravel()
        )
        values = _reduced(product, prime).reshape(-1, *points.shape[1:])
        factors = gates(layer_fields(positive, first_bit, len(kernel)), entry(residues.slopes[run], index))
        passed = values * factors[:, None]
        return passed if factors.dtype == bool else _reduced(passed, prime), note(first_bit, values, notes)

    def skipped(width: int, notes: Array) -> tuple[Array, Array]:
        return plan.xp.zeros((width, *points.shape[1:])), notes

    state = padded(points[:-1], runs[0].inputs), notes
    for run, shape in enumerate(runs):
        count = plan.xp.minimum(layers, shape.stop) - shape.start
        if shape.inputs == shape.width:
            state = plan.over_layers(count, shape.layers, partial(through, run), state)
        else:
            state = plan.either(
                count > 0, partial(through, run, 0, state), partial(skipped, shape.width, state[1])
            )
    return state[1]


def _null_vector(cells: _Cells, equations: Float[Array, "d d+1 tile"]) -> Float[Array, "d+1 tile"]:
    """A solution that is not zero, if the equations are independent modulo the prime. Otherwise zero.

    In that case every determinant with them is zero modulo the prime too, so the outcome is still right.
    """

    def meet(k: Scalar, spanning: Float[Array, "d+1 d+1 tile"]) -> Float[Array, "d+1 d+1 tile"]:
        """From vectors that span the solutions so far, those that also solve equation k."""
        values = _reduced(dots(spanning, entry(equations, k)), cells.prime)
        # The pivot is the last vector that does not solve it. That one becomes zero.
        is_pivot = order == reduced(np.maximum, kept(order, values != 0))
        pivot = reduced(np.add, kept(spanning, is_pivot[:, None]))
        pivot_value = reduced(np.add, kept(values, is_pivot))
        return _reduced(spanning * pivot_value - values[:, None] * pivot, cells.prime)

    d, size, tile = equations.shape
    order = np.arange(1, size + 1, dtype=np.int32)[:, None]
    everything = cells.plan.xp.broadcast_to(np.eye(size)[..., None], (size, size, tile))
    return reduced(np.add, cells.plan.loop(0, d, meet, everything))
