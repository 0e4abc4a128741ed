"""The complex that the first layer cuts: a box, or the orthants of d first-layer neurons, the seeds.

Like `weights`, this works on NumPy arrays and on tracers, with any leading axes over networks.
"""

from types import ModuleType

import numpy as np
from jaxtyping import Bool, Int

from jaxpoly._kernel.layout import WORD, Layout
from jaxpoly._kernel.state import Cursor, Plan, Selection, Vertices
from jaxpoly._kernel.weights import Array
from jaxpoly._network import Layer

# A pivot above this proves independence, as it is far above the rounding of ten projections.
_SOUND_PIVOT = 1e-4


def choose_seeds(first: Layer, xp: ModuleType) -> tuple[Int[Array, "*batch d"], Bool[Array, "*batch"]]:
    """d neurons with well-spread normals, by pivoted Gram-Schmidt, and whether they surely span R^d."""
    batch, d = first.kernel.shape[:-2], first.kernel.shape[-2]
    if first.neurons < d:
        return xp.zeros((*batch, d), np.int32), xp.zeros(batch, bool)
    normals = first.kernel[..., : first.neurons]
    normals = xp.ldexp(normals, -xp.frexp(xp.abs(normals).max(-2, keepdims=True))[1])
    seeds, volume = [], xp.ones(batch)
    for _ in range(d):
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
    seeds: Int[Array, "*batch d"] | None, batch: tuple[int, ...], plan: Plan, xp: ModuleType, salt: int = 0
) -> tuple[Int[Array, "*batch fields"], Selection]:
    """The cursor and the vertices that a run starts from. `seeds` is None in a box."""
    layout = plan.layout
    d = layout.dimension
    if seeds is None:
        constraints = xp.broadcast_to(np.arange(2 * d, dtype=np.int32), (*batch, 2 * d))
        signs = _corner_signs(d)
    else:
        infinity = xp.zeros((*batch, 1), np.int32)
        constraints = xp.concatenate([infinity, xp.asarray(layout.bits(0))[seeds]], -1)
        signs = _orthant_signs(d)
    count = len(signs)
    signs = signs[np.minimum(np.arange(plan.window), count - 1)]
    # A neuron that is truly zero at one of these vertices is perturbed to +.
    neurons = np.where(layout.layer_of_word >= 0, ~np.uint32(0), np.uint32(0))
    words = _words(constraints, layout, xp)
    positive = neurons & ~_union(words, np.ones_like(signs, bool), xp) | _union(words, signs > 0, xp)
    basis = constraints[..., np.nonzero(signs == 0)[1].reshape(-1, d)]
    zero = _union(words, signs == 0, xp)
    vertices = Vertices(positive, zero, basis, xp.zeros(basis.shape), xp.zeros(basis.shape[:-1]))
    rows = np.where(np.arange(plan.window) < count, np.arange(plan.window), plan.capacity - 1)
    cursor = [{"used": count, "salt": salt}.get(field, 0) for field in Cursor._fields]
    return (
        xp.full((*batch, len(cursor)), np.array(cursor, np.int32)),
        Selection(xp.full((*batch, plan.window), rows.astype(np.int32)), vertices),
    )


def _corner_signs(d: int) -> Int[np.ndarray, "corners 2*d"]:
    high = np.arange(2**d)[:, None] >> np.arange(d) & 1
    return np.stack([high, 1 - high], -1).reshape(2**d, 2 * d)


def _orthant_signs(d: int) -> Int[np.ndarray, "2*d+1 d+1"]:
    """The point where the seeds meet, then both ends of each axis. Column 0 is the wall at infinity."""
    return np.concatenate([np.eye(d + 1, dtype=int), -np.eye(d + 1, dtype=int)[1:]])


def _words(bits: Int[Array, "*batch n"], layout: Layout, xp: ModuleType) -> Int[Array, "*batch n words"]:
    values = np.uint32(1) << (bits % WORD).astype(np.uint32)
    return xp.where(bits[..., None] // WORD == np.arange(layout.words), values[..., None], np.uint32(0))


def _union(
    words: Int[Array, "*batch n words"], chosen: Bool[np.ndarray, "rows n"], xp: ModuleType
) -> Int[Array, "*batch rows words"]:
    return xp.where(chosen[:, :, None], words[..., None, :, :], np.uint32(0)).sum(-2, dtype=np.uint32)
