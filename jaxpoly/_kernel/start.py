"""The complex that the first layer cuts: the domain, cut by one first-layer neuron, a seed, per line.

Like `weights`, this works on NumPy arrays and on tracers, with any leading axes over networks.
"""

from types import ModuleType

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._domain import Corners
from jaxpoly._kernel.layout import FIRST_WALL, WORD, Layout
from jaxpoly._kernel.state import Cursor, Plan, Selection, Vertices
from jaxpoly._kernel.weights import Array
from jaxpoly._network import Layer

# A pivot above this proves independence, as it is far above the rounding of ten projections.
_SOUND_PIVOT = 1e-4


def choose_seeds(
    first: Layer, lines: Float[Array, "*batch seeds d"], xp: ModuleType
) -> tuple[Int[Array, "*batch seeds"], Bool[Array, "*batch"]]:
    """Well-spread neurons, by pivoted Gram-Schmidt, and whether they surely cut every one of the lines."""
    batch, count = first.kernel.shape[:-2], lines.shape[-2]
    if first.neurons < count or not count:
        return xp.zeros((*batch, count), np.int32), xp.full(batch, not count)
    normals = first.kernel[..., : first.neurons]
    normals = lines @ xp.ldexp(normals, -xp.frexp(xp.abs(normals).max(-2, keepdims=True))[1])
    seeds, volume = [], xp.ones(batch)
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


def first_vertices(
    corners: Corners, seeds: Int[Array, "*batch seeds"], plan: Plan, xp: ModuleType, salt: int = 0
) -> tuple[Int[Array, "*batch fields"], Selection]:
    """The cursor and the vertices that a run starts from. They fill a window, or a power of two of rows."""
    layout, batch = plan.layout, seeds.shape[:-1]
    count, columns = corners.zero.shape
    size = plan.window if count <= plan.window else 1 << (count - 1).bit_length()
    corners = Corners(*(part[np.minimum(np.arange(size), count - 1)] for part in corners))
    walls = np.r_[0, FIRST_WALL : FIRST_WALL + columns - 1 - seeds.shape[-1]].astype(np.int32)
    seed_bits = xp.asarray(layout.bits(0))[seeds]
    words = _words(seed_bits, layout, xp)

    def packed(flags: np.ndarray) -> Array:
        spread = np.zeros((size, WORD * layout.words), bool)
        spread[:, walls] = flags[:, : len(walls)]
        on_walls = np.packbits(spread, axis=1, bitorder="little").view(np.uint32)
        return on_walls | _union(words, flags[:, len(walls) :], xp)

    # A neuron that is truly zero at one of these vertices is perturbed to +.
    neurons = np.where(layout.layer_of_word >= 0, ~np.uint32(0), np.uint32(0))
    positive = neurons & ~packed(np.ones_like(corners.zero)) | packed(corners.positive)
    basis = xp.concatenate([xp.broadcast_to(walls, (*batch, len(walls))), seed_bits], -1)[..., corners.basis]
    vertices = Vertices(
        positive, packed(corners.zero), basis, xp.zeros(basis.shape), xp.zeros(basis.shape[:-1])
    )
    rows = np.where(np.arange(size) < count, np.arange(size), plan.capacity - 1)
    cursor = [{"used": count, "salt": salt}.get(field, 0) for field in Cursor._fields]
    return (
        xp.full((*batch, len(cursor)), np.array(cursor, np.int32)),
        Selection(xp.full((*batch, size), rows.astype(np.int32)), vertices),
    )


def _words(bits: Int[Array, "*batch n"], layout: Layout, xp: ModuleType) -> Int[Array, "*batch n words"]:
    values = np.uint32(1) << (bits % WORD).astype(np.uint32)
    return xp.where(bits[..., None] // WORD == np.arange(layout.words), values[..., None], np.uint32(0))


def _union(
    words: Int[Array, "*batch n words"], chosen: Bool[np.ndarray, "rows n"], xp: ModuleType
) -> Int[Array, "*batch rows words"]:
    return xp.where(chosen[:, :, None], words[..., None, :, :], np.uint32(0)).sum(-2, dtype=np.uint32)
