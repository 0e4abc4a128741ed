"""One output of a network at vertices, in floats, with a rigorous bound on the error.

The rough bound carries each error forward by the norms of whole layers, so it grows quickly with depth.

The sharp one costs a backward pass. A vertex's signs are certain, so they fix each neuron's gate, and the
output is affine under those gates. Each rounding error then reaches the output times the exact adjoint of its
layer, and the error of the point times the exact gradient. The norms of whole layers enter only the bound on
the rounding of those adjoints.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._bits import is_finite, unpack
from jaxpoly._network import Layer
from jaxpoly._problem import Skeleton

_FLOOR = 2.0**-300  # added to every norm, which covers all underflow
_NO_EXPONENT = -(2**24)  # of a unit that is always 0, so that the weights which read it count for nothing
_BLOCK = 2**16  # values of one layer in a block of work, which stays in the cache


class Estimates(NamedTuple):
    values: Float[np.ndarray, "*vertices"]
    errors: Float[np.ndarray, "*vertices"]  # the true value is no farther than this; it may be infinite


class _Sizes(NamedTuple):
    """Upper bounds for one layer of each network."""

    spectral: Float[np.ndarray, "members 1"]
    frobenius: Float[np.ndarray, "members 1"]
    bias: Float[np.ndarray, "members 1"]
    gate: Float[np.ndarray, "members 1"]


class _Tiles(NamedTuple):
    """Some vertices. Each tile has the weights of its own network."""

    layers: Sequence[Layer]
    sizes: Sequence[_Sizes]
    points: Float[np.ndarray, "tiles size d"]
    point_errors: Float[np.ndarray, "tiles size"]
    height: Float[np.ndarray, "tiles #size 1"]  # 1, or 0 at infinity, where a direction meets no bias


class Estimator:
    """`layers` is a stack of the skeleton's first layers, whose last has the one unit that is wanted."""

    def __init__(self, skeleton: Skeleton, layers: Sequence[Layer]) -> None:
        self._skeleton = skeleton
        self._layers, self._exponents = _balanced(layers)
        with np.errstate(all="ignore"):
            self._sizes = [_sizes_of(layer) for layer in self._layers]

    @np.errstate(all="ignore")  # an overflow only makes an error infinite
    def estimate(self, rows: Int[np.ndarray, " n"], member: Int[np.ndarray, " n"], sharp: bool) -> Estimates:
        """At these rows of the skeleton's vertices, which belong to these networks."""
        bits = self._skeleton.columns.bits[: sum(layer.neurons for layer in self._layers)]
        values = np.empty(len(rows))
        errors = np.empty(len(rows))
        for places in _blocks(member, max(_BLOCK // max(layer.units for layer in self._layers), 64)):
            tiles = self._tiles(rows[places], member[places[:, 0]])
            if sharp:
                active = unpack(self._skeleton.vertices.positive.take(rows[places.ravel()], 0), bits)
                values[places], errors[places] = _sharp(tiles, active.reshape(*places.shape, len(bits)))
            else:
                values[places], errors[places] = _rough(tiles)
        values = np.ldexp(values, self._exponents[member])
        errors = np.ldexp(errors, self._exponents[member]) + 2.0**-1070  # either may have underflowed
        failed = ~np.isfinite(np.abs(values) + errors)
        return Estimates(np.where(failed, 0, values), np.where(failed, np.inf, errors))

    def _tiles(self, rows: Int[np.ndarray, "tiles size"], owners: Int[np.ndarray, " tiles"]) -> _Tiles:
        vertices = self._skeleton.vertices
        points = vertices.point.take(rows, 0)
        finite = is_finite(vertices.zero.take(rows, 0))
        own = slice(owners[0], owners[0] + 1) if owners[0] == owners[-1] else owners  # a slice copies nothing
        return _Tiles(
            [Layer(*(part[own] for part in layer)) for layer in self._layers],
            [_Sizes(*(part[own] for part in size)) for size in self._sizes],
            points,
            # A point that was solved exactly has a stated error of 0, but is still rounded.
            vertices.error.take(rows) + 2.0**-48 * _norm(points),
            np.ones((len(rows), 1, 1)) if finite.all() else finite[..., None].astype(float),
        )


def _balanced(layers: Sequence[Layer]) -> tuple[list[Layer], Int[np.ndarray, " members"]]:
    """The same networks, with each unit's largest weight in [1/2, 1), and the output's power of two.

    Norms are then blind to how the neurons happen to be scaled.
    """
    balanced = []
    exponents = np.zeros(layers[0].kernel.shape[:2], np.int32)
    for layer in layers:
        matrix = np.concatenate([layer.kernel, layer.bias[:, None]], 1)
        incoming = np.pad(exponents, [(0, 0), (0, 1)])[..., None]
        exponents = (np.frexp(matrix)[1] + incoming).max(1, where=matrix != 0, initial=_NO_EXPONENT)
        matrix = np.ldexp(matrix, incoming - exponents[:, None])
        balanced.append(Layer(matrix[:, :-1], matrix[:, -1], layer.slopes))
    return balanced, exponents[:, 0]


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


def _rough(tiles: _Tiles) -> Estimates:
    values = tiles.points
    errors = tiles.point_errors
    for layer, size in zip(tiles.layers, tiles.sizes, strict=True):
        errors = size.gate * (size.spectral * errors + _rounding(layer, size, values)) + _FLOOR
        values = values @ layer.kernel
        values += tiles.height * layer.bias[:, None]
        bent = values[..., : layer.neurons]
        if layer.slopes.any():
            bent *= _gates(layer, bent > 0)
        else:
            np.maximum(bent, 0, out=bent)
    return Estimates(values[..., 0], 1.01 * errors)


def _sharp(tiles: _Tiles, active: Bool[np.ndarray, "tiles size neurons"]) -> Estimates:
    sides = np.split(active, np.cumsum([layer.neurons for layer in tiles.layers[:-1]], dtype=int), -1)
    values = tiles.points
    steps = []
    for layer, size, side in zip(tiles.layers, tiles.sizes, sides, strict=True):
        gates = _gates(layer, side)
        steps.append((layer, size, gates, _rounding(layer, size, values)))
        values = values @ layer.kernel
        values += tiles.height * layer.bias[:, None]
        values[..., : layer.neurons] *= gates

    adjoint = np.ones_like(values)
    slack = np.zeros_like(tiles.point_errors)  # how far the exact adjoint may be from the computed one
    errors = np.zeros_like(tiles.point_errors)
    for layer, size, gates, rounding in reversed(steps):
        adjoint[..., : layer.neurons] *= gates
        slack *= size.gate
        length = _norm(adjoint)
        errors += (length + slack) * rounding
        adjoint = adjoint @ layer.kernel.mT
        slack = size.spectral * slack + _roundoff(layer) * size.frobenius * length
    errors += (_norm(adjoint) + slack) * tiles.point_errors
    return Estimates(values[..., 0], 1.01 * errors)


def _rounding(
    layer: Layer, size: _Sizes, inputs: Float[np.ndarray, "tiles size inputs"]
) -> Float[np.ndarray, "tiles size"]:
    """A bound on the norm of the errors that a layer makes."""
    return _roundoff(layer) * (size.frobenius * _norm(inputs) + size.bias)


def _gates(layer: Layer, active: Bool[np.ndarray, "tiles size neurons"]) -> np.ndarray:
    return np.where(active, 1.0, layer.slopes[:, None]) if layer.slopes.any() else active


def _sizes_of(layer: Layer) -> _Sizes:
    return _Sizes(
        spectral=1.01 * np.linalg.svdvals(layer.kernel)[:, :1] + _FLOOR,
        frobenius=_norm(layer.kernel.reshape(len(layer.kernel), 1, -1)),
        bias=_norm(layer.bias[:, None]),
        gate=np.abs(layer.slopes).max(1, keepdims=True, initial=1),
    )


def _norm(vectors: Float[np.ndarray, "*shape n"]) -> Float[np.ndarray, "*shape"]:
    return np.sqrt(np.einsum("...n,...n->...", vectors, vectors)) + _FLOOR


def _roundoff(layer: Layer) -> float:
    """The relative error of the layer's sums and gates, forward or backward, in any order."""
    return (max(layer.kernel.shape[1:]) + 4) * 2.0**-52
