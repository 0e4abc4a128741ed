"""One output of a network at vertices, in floats, with a rigorous bound on the error.

A vertex's signs are certain, so they fix each neuron's gate, and the output is affine under those gates.
Each rounding error then reaches the output times the exact adjoint of its layer, and the error of the point
times the exact gradient. A backward pass bounds both. Products of whole layers' norms, which grow quickly
with depth, enter only the bound on that pass's own rounding. docs/persistence.md has the formula.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._network import Layer
from jaxpoly._problem import Skeleton
from jaxpoly._problem.columns import unpack

_FLOOR = 2.0**-300  # added to every norm, which covers all underflow
_BLOCK = 2**18  # gates in one block of work, which stays in the cache


class Estimates(NamedTuple):
    values: Float[np.ndarray, "*vertices"]
    errors: Float[np.ndarray, "*vertices"]  # the true value is no farther than this; it may be infinite


class _Sizes(NamedTuple):
    """Upper bounds for one layer of each network."""

    spectral: Float[np.ndarray, "members 1"]
    frobenius: Float[np.ndarray, "members 1"]
    bias: Float[np.ndarray, "members 1"]
    gate: Float[np.ndarray, "members 1"]


@np.errstate(all="ignore")  # an overflow only makes an error infinite
def estimate(
    skeleton: Skeleton, layers: Sequence[Layer], rows: Int[np.ndarray, " n"], member: Int[np.ndarray, " n"]
) -> Estimates:
    """`layers` is a stack of the skeleton's first layers, whose last has the one unit that is wanted."""
    vertices = skeleton.vertices
    hidden_bits = skeleton.columns.bits[: sum(layer.neurons for layer in layers)]
    sizes = [_sizes_of(layer) for layer in layers]
    values = np.empty(len(rows))
    errors = np.empty(len(rows))
    for tiles in _blocks(member, max(_BLOCK // sum(layer.units for layer in layers), 64)):
        chosen = rows[tiles]
        owners = member[tiles[:, 0]]
        active = unpack(vertices.positive.take(chosen.ravel(), 0), hidden_bits)
        is_finite = skeleton.problem.is_finite(vertices.zero.take(chosen.ravel(), 0))
        values[tiles], errors[tiles] = _both_passes(
            [Layer(*(part[owners] for part in layer)) for layer in layers],
            [_Sizes(*(part[owners] for part in size)) for size in sizes],
            active.reshape(*tiles.shape, len(hidden_bits)),
            vertices.point.take(chosen, 0),
            vertices.error.take(chosen),
            is_finite.reshape(tiles.shape),
        )
    failed = ~np.isfinite(np.abs(values) + errors)
    return Estimates(np.where(failed, 0, values), np.where(failed, np.inf, errors))


def _blocks(member: Int[np.ndarray, " n"], room: int) -> Iterator[Int[np.ndarray, "tiles size"]]:
    """All places in `member`, about `room` at a time. A tile is of one network, and is padded by repeats."""
    order = np.argsort(member, kind="stable")
    counts = np.unique(member, return_counts=True)[1]
    if not len(counts):
        return
    size = min(room, -(-len(member) // len(counts)))
    ends = np.repeat(np.cumsum(counts), counts)
    starts = np.flatnonzero((np.arange(len(member)) - ends + np.repeat(counts, counts)) % size == 0)
    for some in np.split(starts, range(room // size, len(starts), room // size)):
        yield order[np.minimum(some[:, None] + np.arange(size), ends[some, None] - 1)]


def _both_passes(
    layers: Sequence[Layer],
    sizes: Sequence[_Sizes],
    active: Bool[np.ndarray, "tiles size neurons"],
    points: Float[np.ndarray, "tiles size d"],
    point_errors: Float[np.ndarray, "tiles size"],
    is_finite: Bool[np.ndarray, "tiles size"],
) -> Estimates:
    """Each tile has weights of its own. A direction meets no bias, so its value is a slope."""
    sides = np.split(active, np.cumsum([layer.neurons for layer in layers[:-1]], dtype=int), -1)
    gates = [_gates(layer, side) for layer, side in zip(layers, sides, strict=True)]
    height = 1.0 if is_finite.all() else is_finite[..., None]

    values = points
    roundings = []  # of each layer, a bound on the norm of the errors that it makes
    for layer, size, gate in zip(layers, sizes, gates, strict=True):
        roundings.append(_roundoff(layer) * (size.frobenius * _norm(values) + size.bias))
        values = values @ layer.kernel
        values += height * layer.bias[:, None]
        values[..., : layer.neurons] *= gate

    adjoint = np.ones_like(values)
    slack = np.zeros(is_finite.shape)  # how far the exact adjoint may be from the computed one
    errors = np.zeros(is_finite.shape)
    for layer, size, gate, rounding in reversed(list(zip(layers, sizes, gates, roundings, strict=True))):
        adjoint[..., : layer.neurons] *= gate
        slack *= size.gate
        length = _norm(adjoint)
        errors += (length + slack) * rounding
        adjoint = adjoint @ layer.kernel.mT
        slack = size.spectral * slack + _roundoff(layer) * size.frobenius * length
    # A point that was solved exactly has a stated error of 0, but is still rounded.
    errors += (_norm(adjoint) + slack) * (point_errors + 2.0**-48 * _norm(points))
    return Estimates(values[..., 0], 1.01 * errors)


def _gates(layer: Layer, active: Bool[np.ndarray, "tiles size neurons"]) -> np.ndarray:
    return np.where(active, 1.0, layer.slopes[:, None]) if layer.slopes.any() else active


def _sizes_of(layer: Layer) -> _Sizes:
    return _Sizes(
        spectral=1.01 * np.linalg.matrix_norm(layer.kernel, ord=2)[:, None] + _FLOOR,
        frobenius=_norm(layer.kernel.reshape(len(layer.kernel), 1, -1)),
        bias=_norm(layer.bias[:, None]),
        gate=np.abs(layer.slopes).max(1, keepdims=True, initial=1),
    )


def _norm(vectors: Float[np.ndarray, "*shape n"]) -> Float[np.ndarray, "*shape"]:
    return np.sqrt(np.einsum("...n,...n->...", vectors, vectors)) + _FLOOR


def _roundoff(layer: Layer) -> float:
    """The relative error of the layer's sums and gates, forward or backward, in any order."""
    return (max(layer.kernel.shape[1:]) + 4) * 2.0**-52
