"""A network as the kernel reads it: homogeneous, rescaled, padded and stacked.

A point x is the ray through X = (x / scale, 1), so a bias is one more row of its kernel, and the directions
of R^d are ordinary points, on a wall at infinity. Everything here works on NumPy arrays and on tracers alike,
with any leading axes over networks.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt32

from jaxpoly._bits import pack_in_order
from jaxpoly._caches import remembered
from jaxpoly._domain import Domain
from jaxpoly._kernel.arrays import Array
from jaxpoly._kernel.bits import only
from jaxpoly._kernel.layout import FIRST_WALL, WORD, Layout, RunShape, Shape
from jaxpoly._kernel.scaling import NO_EXPONENT, SMALLEST, axis_exponents, exponents_of, power_of_two, shifted
from jaxpoly._layers.steps import as_matrix
from jaxpoly._network import Layer

UNIT_ROUNDOFF = 2.0**-53
LEAST_MAGNITUDE = 2.0**-40  # see `signs`
_TWINS_SOUGHT = 2048  # in layers up to this wide, since the search compares all pairs
_LEAST_BIAS = 2.0**-300

# For each layer, the true matrices whose product its weights are near. The last row of each is a bias.
Factors = Sequence[Sequence[Float[Array, "*batch _rows _units"]]]


class Run(NamedTuple):
    """Consecutive layers of one shape. Each column's largest entry is between 1/2 and 1 in size."""

    kernel: Float[Array, "*batch layers inputs+1 width"]  # the last row is the bias
    transposed: Float[Array, "*batch layers width inputs"]  # XLA's quickest product takes no transpose
    magnitudes: Float32[Array, "*batch layers width inputs+1"]  # at least the true weights' sizes
    # A unit rounds by at most roundoff * size * (|inputs| + largest_bias * X[d]).
    size: Float[Array, "*batch layers width"]
    largest_bias: Float[Array, "*batch layers"]
    slopes: Float[Array, "*batch layers width"]  # 1 for a carried unit
    twins: Int[Array, "*batch layers width"]  # units with the same number here are multiples of one another


class ScaledDomain(NamedTuple):
    """The domain, in the kernel's coordinates."""

    walls: Float[Array, "*batch d+1 wall_bits"]  # positive inside; an unused bit repeats the wall at infinity
    nearness: Float[Array, "*batch wall_bits"]  # a power of two, about the largest X[d] on the wall
    bounds: Float[Array, "*batch 2 d"]
    box_walls: UInt32[Array, "*batch"]  # the bits of word 0 whose walls are at those bounds
    scale: Float[Array, "*batch d"]


class Weights(NamedTuple):
    runs: tuple[Run, ...]
    domain: ScaledDomain
    cutting: UInt32[Array, "*batch words"]  # the bits of the neurons, except the seeds
    rounds: Int[Array, "*batch layers+1"]  # the most neurons of one layer that can define a vertex
    # Later layers cut only on the - side of these first-layer neurons, and on the + side of these.
    fences: UInt32[Array, "*batch 2 words"]
    # The coordinates that each wall and first-layer neuron mentions, as the bits that note them to be zero.
    mentions: UInt32[Array, "*batch wall_bits+width"]
    # The first layer's equations, scaled so that their lengths add up to 2 at most: see `solve._guesses`.
    # The first table has the seeds alone.
    first_neurons: Float[Array, "*batch 2 d+1 width"]
    inward: Float[Array, "*batch d+1"]  # the mean of the unit walls
    roundoff: Float[Array, "*batch"]  # the relative error of one layer's sums
    is_exact: Bool[Array, "*batch"]  # these are the true weights and walls, or `factors` has those
    factors: Factors | None  # from X on, and not rescaled


def prepare(
    layers: Sequence[Layer],
    domain: Domain,
    seeds: Int[Array, "*batch seeds"],
    shape: Shape,
    xp: ModuleType,
    errors: Sequence[Float[Array, "*batch inputs+1 units"]] | None = None,
    factors: Factors | None = None,
) -> Weights:
    """`errors` bounds how far the true weights are from these."""
    d = shape.dimension
    batch = layers[0].bias.shape[:-1]
    roundoff = 1.01 * UNIT_ROUNDOFF * (max(layer.units for layer in layers) + d + len(layers) + 4)
    axes = axis_exponents(layers[0], domain, xp)
    scaled = _scaled(domain, axes, shape, xp)
    is_exact = _is_unclamped(scaled.walls, 2)
    for error in errors if errors and not factors else ():
        is_exact = is_exact & (error == 0).all((-2, -1))

    runs = []
    exponents = _padded(axes, shape.runs[0].inputs, xp)
    for run_shape in shape.runs:
        span = slice(run_shape.start, run_shape.stop)
        slack = None if errors is None else [error / roundoff for error in errors[span]]
        run, exponents = _rescaled(layers[span], slack, exponents, run_shape, xp)
        is_exact = is_exact & _is_unclamped(run.kernel, 3) & _is_unclamped(run.slopes, 2)
        runs.append(run)
    if factors:
        helpers = [[as_matrix(layer)] for layer in layers[len(factors) :]]
        factors = [[np.eye(d + 1, d) * scaled.scale, *factors[0]], *factors[1:], *helpers]

    # The first layer as equations in X, without the inputs that are padding.
    equations = runs[0].kernel[..., 0, np.r_[:d, -1], :]
    magnitudes = runs[0].magnitudes[..., 0, :, :].mT[..., np.r_[:d, -1], :] if factors else equations
    is_seed = (seeds[..., None] == np.arange(equations.shape[-1])).any(-2)
    neurons = tuple(layer.neurons for layer in layers)
    cutting, rounds = _neuron_tables(shape.layout, neurons)
    # The walls that `with_parts` adds after a box's own do not hold all of the domain.
    outer = min(domain.walls.shape[-2], 2 * d) if domain.is_box else domain.walls.shape[-2]
    walls = scaled.walls[..., FIRST_WALL : FIRST_WALL + outer]
    return Weights(
        runs=tuple(_with_twins(run, is_exact, xp) for run in runs),
        domain=scaled,
        cutting=cutting & ~only(shape.layout.first_unit_bit + seeds, shape.words).sum(-2, dtype=np.uint32),
        rounds=xp.broadcast_to(rounds, (*batch, len(rounds))),
        fences=xp.zeros((*batch, 2, shape.words), np.uint32),
        mentions=_mentions(xp.concatenate([scaled.walls, magnitudes], -1)),
        first_neurons=_first_neurons(equations, is_seed, neurons[0], xp),
        inward=_unit(walls, xp).sum(-1) / max(walls.shape[-1], 1),
        roundoff=xp.full(batch, roundoff),
        is_exact=is_exact,
        factors=factors,
    )


def _rescaled(
    layers: Sequence[Layer],
    slack: Sequence[Float[Array, "*batch inputs+1 units"]] | None,
    incoming: Int[Array, "*batch inputs"],
    shape: RunShape,
    xp: ModuleType,
) -> tuple[Run, Int[Array, "*batch width"]]:
    """A run whose inputs are measured in units of 2^incoming, and the exponents of its outputs' units.

    Rescaling makes the error bound blind to how the neurons happen to be scaled.
    """

    def stacked(kernels: Sequence[Array], biases: Sequence[Array]) -> Array:
        columns = (_padded(_padded(kernel, shape.width, xp), shape.inputs, xp, axis=-2) for kernel in kernels)
        rows = (_padded(bias, shape.width, xp)[..., None, :] for bias in biases)
        return xp.stack([xp.concatenate(parts, -2) for parts in zip(columns, rows, strict=True)], -3)

    kernel = stacked([layer.kernel for layer in layers], [layer.bias for layer in layers])
    magnitudes = kernel
    if slack is not None:
        magnitudes = xp.abs(kernel) + stacked(
            [part[..., :-1, :] for part in slack], [p[..., -1, :] for p in slack]
        )

    exponents = exponents_of(magnitudes, xp)
    shifts = []
    for index in range(len(layers)):
        units = _padded(incoming, shape.inputs + 1, xp)[..., None]
        largest = (exponents[..., index, :, :] + units).max(-2)
        incoming = xp.where(largest > NO_EXPONENT // 2, largest, 0)
        shifts.append(units - incoming[..., None, :])
    kernel = shifted(kernel, xp.stack(shifts, -3), xp)
    magnitudes = xp.abs(kernel) if slack is None else shifted(magnitudes, xp.stack(shifts, -3), xp)

    # The factor covers the rounding of a layer of float32 sums, and of the step to float32 itself.
    raised = xp.maximum(magnitudes, (magnitudes != 0) * LEAST_MAGNITUDE) * (1 + (shape.inputs + 8) * 2.0**-23)
    slopes = xp.stack([_padded(layer.slopes, shape.width, xp, 1) for layer in layers], -2)
    biases = magnitudes[..., -1, :]
    largest_bias = xp.maximum(biases.max(-1), _LEAST_BIAS)
    run = Run(
        kernel=kernel,
        transposed=kernel[..., :-1, :].mT.copy(),
        magnitudes=raised.astype(np.float32).mT.copy(),
        size=xp.sqrt((magnitudes[..., :-1, :] ** 2).sum(-2) + (biases / largest_bias[..., None]) ** 2),
        largest_bias=largest_bias,
        slopes=xp.where(xp.abs(slopes) < SMALLEST, xp.sign(slopes) * (SMALLEST / 2), slopes),
        twins=None,
    )
    return run, incoming


def _with_twins(run: Run, is_exact: Bool[Array, "*batch"], xp: ModuleType) -> Run:
    """Finds the units that are equal up to their sign and a power of two. Missing one only costs time."""
    *_, rows, width = run.kernel.shape
    units = np.arange(width, dtype=np.int32)
    # A traced program does without, as each one would have to compile the search.
    if width > _TWINS_SOUGHT or xp is not np or not np.any(is_exact):
        return run._replace(twins=xp.broadcast_to(units, run.size.shape))
    marks = abs((run.kernel * np.cos(np.arange(rows))[:, None]).sum(-2))
    ordered = np.sort(marks)
    if not ((ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] > 0)).any():
        return run._replace(twins=np.broadcast_to(units, run.size.shape))
    first = xp.where(marks[..., None] == marks[..., None, :], units[:, None], units).min(-2)
    like = xp.take_along_axis(run.kernel, first[..., None, :], -1)
    is_twin = (run.kernel == like).all(-2) | (run.kernel == -like).all(-2)
    return run._replace(twins=xp.where(is_twin & xp.asarray(is_exact)[..., None, None], first, units))


def _scaled(domain: Domain, axes: Int[Array, "*batch d"], shape: Shape, xp: ModuleType) -> ScaledDomain:
    *batch, d = axes.shape
    units = _padded(axes, d + 1, xp)[..., None]
    largest = (exponents_of(domain.walls.mT, xp) + units).max(-2, keepdims=True)
    own = shifted(domain.walls.mT, units - largest, xp)
    after = WORD * shape.layout.wall_words - FIRST_WALL - own.shape[-1]
    infinity = np.eye(d + 1)[:, d:]
    unused = [xp.broadcast_to(infinity, (*batch, d + 1, count)) for count in (FIRST_WALL, after)]
    walls = xp.concatenate([unused[0], own, unused[1]], -1)
    # Nearness stops where the squares of a system's entries would underflow.
    steepest = exponents_of(walls[..., :-1, :], xp).max(-2)
    nearness = xp.where(steepest > NO_EXPONENT, power_of_two(xp.clip(steepest + 1, -340, 0), xp), 1)
    box_walls = np.uint32(4**d - 1 << FIRST_WALL if domain.is_box else 0)
    return ScaledDomain(
        walls, nearness, domain.bounds, xp.full(tuple(batch), box_walls), power_of_two(axes, xp)
    )


def _mentions(equations: Float[Array, "*batch d+1 n"]) -> UInt32[Array, "*batch n"]:
    """X[d] has the bit of the wall at infinity, where it is zero."""
    notes = np.roll(np.uint32(1) << np.arange(equations.shape[-2], dtype=np.uint32), -1)
    return ((equations != 0) * notes[:, None]).sum(-2, dtype=np.uint32)


def _first_neurons(
    equations: Float[Array, "*batch d+1 width"],
    is_seed: Bool[Array, "*batch width"],
    neurons: int,
    xp: ModuleType,
) -> Float[Array, "*batch 2 d+1 width"]:
    seed_shares = is_seed / (equations.shape[-2] - 1)
    shares = xp.stack(
        [seed_shares, seed_shares + (np.arange(is_seed.shape[-1]) < neurons) / max(neurons, 1)], -2
    )
    return _unit(equations, xp)[..., None, :, :] * shares[..., None, :]


def _unit(columns: Float[Array, "*batch d+1 n"], xp: ModuleType) -> Float[Array, "*batch d+1 n"]:
    """Takes rescaled columns, whose length is 0, or at least 1/2 unless they are only approximate."""
    return columns / xp.maximum(xp.sqrt((columns**2).sum(-2, keepdims=True)), 0.5)


@remembered
def _neuron_tables(
    layout: Layout, neurons: tuple[int, ...]
) -> tuple[UInt32[np.ndarray, " words"], Int[np.ndarray, " layers+1"]]:
    flags = np.zeros(WORD * layout.words, bool)
    rounds = np.zeros(len(neurons) + 1, np.int32)
    for layer, count in enumerate(neurons):
        flags[layout.bits(layer)[:count]] = True
        rounds[layer] = min(layout.dimension, count)
    return pack_in_order(flags[None])[0], rounds


def _is_unclamped(values: Float[Array, "..."], axes: int) -> Bool[Array, "*batch"]:
    return ((abs(values) >= SMALLEST) | (values == 0)).all(tuple(range(-axes, 0)))


def _padded(array: Array, size: int, xp: ModuleType, value: int = 0, axis: int = -1) -> Array:
    """This is many times quicker than `pad` on small arrays, and a device takes the result as it lies."""
    shape = list(array.shape)
    if shape[axis] == size:
        return array
    if xp is np:
        shape[axis] = size
        padded = np.full(shape, value, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded
    shape[axis] = size - shape[axis]
    return xp.concatenate([array, xp.full(shape, value, array.dtype)], axis)
