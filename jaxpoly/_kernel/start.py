"""The complex that the first layer cuts: the domain, cut by one first-layer neuron, a seed, per line.

Like `weights`, this works on NumPy arrays and on tracers, with any leading axes over networks.
"""

from __future__ import annotations

from types import ModuleType

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxpoly._bits import pack
from jaxpoly._domain import Corners
from jaxpoly._kernel.arrays import Array
from jaxpoly._kernel.bits import only
from jaxpoly._kernel.layout import FIRST_WALL, Shape
from jaxpoly._kernel.scaling import exponents_of, shifted
from jaxpoly._kernel.state import Cursor, Selection, Vertices
from jaxpoly._network import Layer

# A pivot above this proves independence, as it is far above the rounding of ten projections.
_SOUND_PIVOT = 1e-4


def choose_seeds(
    first: Layer, lines: Float[Array, "*batch seeds d"], xp: ModuleType
) -> tuple[Int[Array, "*batch seeds"], Bool[Array, "*batch"]]:
    """Well-spread neurons, by pivoted Gram-Schmidt, and whether they surely cut every one of the lines."""
    batch = first.kernel.shape[:-2]
    count = lines.shape[-2]
    if first.neurons < count or not count:
        return xp.zeros((*batch, count), np.int32), xp.full(batch, not count)
    normals = first.kernel[..., : first.neurons]
    normals = lines @ shifted(normals, -exponents_of(normals, xp).max(-2, keepdims=True), xp)
    seeds = []
    volume = xp.ones(batch)
    for _ in range(count):
        squares = (normals**2).sum(-2)
        longest = squares.max(-1, keepdims=True)
        seed = xp.where(squares == longest, np.arange(first.neurons), first.neurons - 1).min(-1)
        pivot = xp.take_along_axis(normals, seed[..., None, None], -1)
        overlap = (pivot * normals).sum(-2) / xp.maximum(longest, _SOUND_PIVOT**2)
        normals = normals - pivot * overlap[..., None, :]
        seeds.append(seed)
        volume = volume * xp.minimum(xp.sqrt(longest[..., 0]), 1)
    return xp.stack(seeds, -1).astype(np.int32), volume > _SOUND_PIVOT


def first_cursor(corners: Corners, batch: tuple[int, ...]) -> Int[np.ndarray, "*batch fields"]:
    """Every corner is a candidate that awaits its solve."""
    count = len(corners.basis)
    cursor = Cursor(*[0] * len(Cursor._fields))._replace(used=count, queued=count)
    return np.full((*batch, len(cursor)), cursor, np.int32)


def first_vertices(
    corners: Corners,
    rows: Int[np.ndarray, " window"],
    seeds: Int[Array, "*batch seeds"],
    cutting: UInt32[Array, "*batch words"],
    shape: Shape,
    xp: ModuleType,
) -> Selection:
    """The corners at these rows, of which those past the last are unused. `cutting` is as in `Weights`."""
    batch = seeds.shape[:-1]
    count, columns = corners.zero.shape
    chosen = Corners(*(part[np.minimum(rows, count - 1)] for part in corners))
    wall_bits = np.r_[0, FIRST_WALL : FIRST_WALL + columns - 1 - seeds.shape[-1]].astype(np.int32)
    seed_bits = shape.layout.first_unit_bit + seeds
    own_words = only(seed_bits, shape.words)

    def packed(flags: Bool[np.ndarray, "window columns"]) -> UInt32[Array, "*batch window words"]:
        words = pack(flags[:, : len(wall_bits)], wall_bits, shape.words)
        for seed, flag in enumerate(flags.T[len(wall_bits) :]):
            words = words | flag[:, None].astype(np.uint32) * own_words[..., seed, None, :]
        return xp.broadcast_to(words, (*batch, len(rows), shape.words))

    bits = xp.concatenate([xp.broadcast_to(wall_bits, (*batch, len(wall_bits))), seed_bits], -1)
    basis = bits[..., chosen.basis]
    vertices = Vertices(
        # A neuron that is truly zero at a corner is perturbed to +.
        positive=packed(chosen.positive) | cutting[..., None, :],
        zero=packed(chosen.zero),
        basis=basis,
        point=xp.zeros(basis.shape),
        error=xp.zeros(basis.shape[:-1]),
    )
    used_rows = np.where(rows < count, rows, -1).astype(np.int32)
    return Selection(xp.broadcast_to(used_rows, (*batch, len(rows))), vertices)
