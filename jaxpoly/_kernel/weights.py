"""A network and its domain as the kernel reads them: homogeneous, rescaled, padded and stacked.

A point x is the ray through X = (x / scale, 1), so biases become one more row of each kernel, and the
directions of R^d become ordinary points, on a wall at infinity. Everything here works on NumPy arrays
and on tracers alike, with any leading axes over networks.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._domain import Domain
from jaxpoly._kernel.layout import COORDINATES, FIRST_WALL, WORD, Layout, words_for
from jaxpoly._network import Layer

Array = Any  # of NumPy or of JAX

UNIT_ROUNDOFF = 2.0**-53
_TINY = 2.0**-1022
_NO_EXPONENT = -(2**24)


class Run(NamedTuple):
    """Consecutive layers of one padded shape."""

    kernel: Float[Array, "*batch layers inputs+1 width"]  # the last row is the bias
    transposed: Float[Array, "*batch layers width inputs"]  # XLA's quickest product takes no transpose
    slopes: Float[Array, "*batch layers width"]  # 1 for a carried unit
    size: Float[Array, "*batch layers width"]  # a unit rounds by at most roundoff * size * |inputs|
    support: UInt32[Array, "*batch layers width input_words+1"]  # the nonzero entries of each column


class Weights(NamedTuple):
    runs: tuple[Run, ...]
    walls: Float[Array, "*batch d+1 wall_bits"]  # the equation of each bit before the first layer's
    box_walls: UInt32[Array, "*batch"]  # in a box, the bits of its walls, and otherwise none
    height: Float[Array, "*batch d+1"]  # X[d], plus the mean unit wall of an unbounded domain
    bounds: Float[Array, "*batch 2 d"]  # infinite on R^d
    scale: Float[Array, "*batch d"]
    chart: Float[Array, "*batch d+1 first_width"]  # the seeds' unit normals, and zeros elsewhere
    neurons: UInt32[Array, "*batch words"]  # the bits of the neurons that are not seeds
    signed: UInt32[Array, "*batch words"]  # the bits that are not padding
    fence: Int[Array, "*batch 2"]  # a first-layer bit or -1, and the only side of it that later layers cut
    reads: UInt32[Array, "*batch near_bits"]  # the coordinates in each wall and first-layer neuron
    rounds: Int[Array, "*batch layers"]  # the most neurons of one layer that can define a vertex
    stretch: Float[Array, "*batch layers"]  # a Lipschitz constant of the map from X to a layer's inputs
    roundoff: Float[Array, "*batch"]  # the relative error of one layer's sums
    drift: Float[Array, "*batch"]  # a forward pass errs no more than moving X this far could


def frame(first: Layer, domain: Domain, xp: ModuleType) -> Int[Array, "*batch d"]:
    """The base 2 logarithm of the scale of each axis: that of the box, or of the first hyperplanes."""
    if domain.is_bounded:
        return xp.frexp(xp.abs(domain.bounds).max(-2))[1] - 1
    steepness = xp.abs(first.kernel).max(-2)
    usable = (steepness > 0) & (first.bias != 0)
    distances = xp.where(usable, xp.frexp(first.bias)[1] - xp.frexp(steepness)[1], 0)
    typical = xp.maximum(distances.sum(-1) // xp.maximum(usable.sum(-1), 1), 0).astype(np.int32)
    return xp.broadcast_to(xp.minimum(typical, 1000)[..., None], first.kernel.shape[:-1])


def prepare(
    layers: Sequence[Layer],
    domain: Domain,
    seeds: Int[Array, "*batch seeds"],
    layout: Layout,
    xp: ModuleType,
    errors: Sequence[Float[Array, "*batch inputs+1 units"]] | None = None,
) -> Weights:
    """`errors` bounds the distance to the true weights."""
    d, batch = layout.dimension, layers[0].bias.shape[:-1]
    roundoff = 1.01 * UNIT_ROUNDOFF * (max(layout.widths) + d + len(layers) + 4)
    scale = exponents = frame(layers[0], domain, xp)
    stretch, drift = [xp.ones(batch)], xp.full(batch, 2 * roundoff)
    singles = []
    for index, (layer, inputs) in enumerate(zip(layers, (d, *layout.widths), strict=False)):
        error = None if errors is None else errors[index] / roundoff
        single, exponents = _rescaled(layer, error, exponents, inputs, layout.widths[index], xp)
        singles.append(single)
        # The spectral norm of the true kernel, and what rounding adds, relative to that.
        total = xp.sqrt((single.size**2).sum(-1))
        norm = _spectral_norm(single.kernel, xp) + roundoff * total + UNIT_ROUNDOFF
        drift = drift + 1.01 * roundoff * total / norm
        stretch.append(xp.hypot(norm * xp.maximum(xp.abs(single.slopes).max(-1), 1) * stretch[-1], 1))

    walls, wall_reads, height = _walls(domain, scale, layout, xp)
    is_seed = (seeds[..., None] == np.arange(layout.widths[0])).any(-2)
    wall_bits = np.arange(layout.first_unit_bit)
    is_wall = (wall_bits == 0) | (wall_bits >= FIRST_WALL) & (wall_bits < FIRST_WALL + domain.walls.shape[-2])
    first = singles[0]
    flags = [np.arange(width) < layer.neurons for layer, width in zip(layers, layout.widths, strict=True)]
    later = [np.zeros(layout.wall_words, np.uint32), *(pack_flags(neurons, np) for neurons in flags)]
    seed_words = _pad(pack_flags(is_seed, xp), layout.wall_words, layout.words - layout.first_words[1], xp)
    reads = first.support[..., 0] << np.uint32(COORDINATES) | first.support[..., 1]
    reads = reads.reshape(*batch, words_for(layout.widths[0]), -1)
    reads = _pad(reads, 0, WORD - reads.shape[-1], xp).reshape(*batch, -1)
    return Weights(
        runs=tuple(
            Run(*(xp.stack(parts, len(batch)) for parts in zip(*singles[run.start : run.stop], strict=True)))
            for run in layout.runs
        ),
        walls=walls,
        box_walls=xp.full(batch, np.uint32((4**d - 1 << FIRST_WALL) * domain.is_box)),
        height=height,
        bounds=domain.bounds,
        scale=xp.ldexp(1.0, scale),
        chart=xp.where(is_seed[..., None, :], first.kernel / xp.maximum(first.size, 0.5)[..., None, :], 0),
        neurons=np.concatenate(later) & ~seed_words,
        signed=xp.full((*batch, layout.words), np.concatenate([pack_flags(is_wall, np), *later[1:]])),
        fence=xp.full((*batch, 2), np.int32(-1)),
        reads=xp.concatenate([wall_reads, reads], -1),
        rounds=xp.full(
            (*batch, len(layers)), np.array([min(d, layer.neurons) for layer in layers], np.int32)
        ),
        stretch=xp.stack(stretch[:-1], -1),
        roundoff=xp.full(batch, roundoff),
        drift=1.01 * drift,
    )


def pack_flags(flags: Bool[Array, "*batch width"], xp: ModuleType) -> UInt32[Array, "*batch words"]:
    grouped = flags.reshape(*flags.shape[:-1], words_for(flags.shape[-1]), -1).astype(np.uint32)
    return (grouped << np.arange(grouped.shape[-1], dtype=np.uint32)).sum(-1, dtype=np.uint32)


def _rescaled(
    layer: Layer,
    error: Float[Array, "*batch inputs+1 units"] | None,
    exponents: Int[Array, "*batch inputs"],
    inputs: int,
    width: int,
    xp: ModuleType,
) -> tuple[Run, Int[Array, "*batch units"]]:
    """One padded layer in which a power of two brings each column's largest entry into [1/2, 1).

    That changes no sign, and makes the error bound blind to how the neurons happen to be scaled.
    """

    def grown(matrix: Array) -> Array:
        rows, units = matrix.shape[-2] - 1, matrix.shape[-1]
        if rows < inputs:
            gap = xp.zeros((*matrix.shape[:-2], inputs - rows, units), matrix.dtype)
            matrix = xp.concatenate([matrix[..., :-1, :], gap, matrix[..., -1:, :]], -2)
        return _pad(matrix, 0, width - units, xp)

    matrix = xp.concatenate([layer.kernel, layer.bias[..., None, :]], -2)
    magnitude = xp.abs(matrix) if error is None else xp.abs(matrix) + error
    incoming = _pad(exponents, 0, 1, xp)[..., None]
    present = magnitude != 0
    largest = xp.where(present, xp.frexp(magnitude)[1] + incoming, _NO_EXPONENT).max(-2)
    outgoing = xp.where(present.any(-2), largest, 0)
    shift = incoming - outgoing[..., None, :]
    kernel = grown(xp.ldexp(matrix, shift))
    magnitude = kernel if error is None else grown(xp.ldexp(magnitude, shift))
    columns = grown(present).swapaxes(-1, -2)
    support = xp.concatenate([pack_flags(columns[..., :-1], xp), columns[..., -1:].astype(np.uint32)], -1)
    slopes = xp.concatenate([layer.slopes, xp.ones((*matrix.shape[:-2], width - layer.neurons))], -1)
    # A device would read a denormal slope as 0. This moves it by far less than a layer rounds.
    slopes = xp.where(xp.abs(slopes) < _TINY, xp.sign(slopes) * _TINY, slopes)
    return Run(
        kernel, kernel[..., :-1, :].swapaxes(-1, -2), slopes, xp.sqrt((magnitude**2).sum(-2)), support
    ), outgoing


def _spectral_norm(matrix: Float[Array, "*batch rows columns"], xp: ModuleType) -> Float[Array, "*batch"]:
    """An upper bound: the Schatten 16-norm, with a margin far above its own rounding."""
    wide = matrix if matrix.shape[-2] <= matrix.shape[-1] else matrix.swapaxes(-1, -2)
    gram = wide @ wide.swapaxes(-1, -2)
    for _ in range(2):
        gram = gram @ gram
    return 1.01 * (gram**2).sum((-2, -1)) ** (1 / 16)


def _walls(
    domain: Domain, scale: Int[Array, "*batch d"], layout: Layout, xp: ModuleType
) -> tuple[Float[Array, "*batch d+1 bits"], UInt32[Array, "*batch bits"], Float[Array, "*batch d+1"]]:
    """Each wall's equation, the coordinates in it, and `Weights.height`. Unused bits repeat infinity."""
    batch, d = scale.shape[:-1], scale.shape[-1]
    infinity = np.eye(d + 1)[d]
    count = domain.walls.shape[-2]
    present = domain.walls != 0
    incoming = _pad(scale, 0, 1, xp)[..., None, :]
    largest = xp.where(present, xp.frexp(domain.walls)[1] + incoming, _NO_EXPONENT).max(-1, keepdims=True)
    own = xp.ldexp(domain.walls, incoming - largest)
    height = xp.broadcast_to(infinity, (*batch, d + 1))
    if count and not domain.is_bounded:
        height = height + (own / xp.sqrt((own**2).sum(-1, keepdims=True))).mean(-2)
    after = layout.first_unit_bit - FIRST_WALL - count
    unused = [xp.broadcast_to(infinity, (*batch, size, d + 1)) for size in (FIRST_WALL, after)]
    walls = xp.concatenate([unused[0], own, unused[1]], -2).swapaxes(-1, -2)
    values = np.roll(np.uint32(1) << np.arange(d + 1, dtype=np.uint32), -1)
    reads = xp.where(present, values, np.uint32(0)).sum(-1, dtype=np.uint32)
    return (
        walls,
        xp.concatenate([xp.ones((*batch, FIRST_WALL), np.uint32), _pad(reads, 0, after, xp)], -1),
        height,
    )


def _pad(array: Array, before: int, after: int, xp: ModuleType) -> Array:
    """Zeros on the last axis. This is many times quicker than `numpy.pad` on small arrays."""
    if not before + after:
        return array
    left, right = (xp.zeros((*array.shape[:-1], size), array.dtype) for size in (before, after))
    return xp.concatenate([left, array, right], -1)
