"""The affine maps that a network's units are on its regions. A map's row has its constant last."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from jaxtyping import Float, Int, Int8, Shaped

from jaxpoly import _memory
from jaxpoly._blocks import blocks, for_blocks, in_blocks, serial_blas
from jaxpoly._exact import ExactNetwork
from jaxpoly._exact.integers import as_floats
from jaxpoly._network import Layer

_ACCURACY = 1e-7  # of a plane with a unit normal, in the worst case

Signs = Int8[np.ndarray, "regions hidden"]


def output_maps(layers: Sequence[Layer], signs: Signs) -> Float[np.ndarray, "regions outputs columns"]:
    """The d + 1 columns go forward through the network, or the outputs go backward, whichever are fewer."""
    outputs = layers[-1].units
    columns = len(layers[0].kernel) + 1
    shape = len(signs), outputs, columns
    _memory.require(8 * prod(shape), f"The affine maps of {len(signs):,} regions")
    maps = np.empty(shape)

    def write(block: slice) -> None:
        if outputs <= columns:
            maps[block] = _backward(layers, signs[block]).transpose(1, 0, 2)
        else:
            *_, last = _forward(layers, signs[block])
            maps[block] = last.transpose(1, 2, 0)

    with serial_blas():
        for_blocks(write, len(signs), min(outputs, columns) * max(layer.units for layer in layers))
    return maps


def neuron_planes(
    layers: Sequence[Layer], signs: Signs, regions: Int[np.ndarray, " n"], neurons: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n columns"]:
    """Each hidden neuron's map on its region, scaled to a unit gradient. The regions must be in order."""
    columns = len(layers[0].kernel) + 1
    rows = np.empty((len(neurons), columns))
    if not len(neurons):
        return rows
    for block in blocks(len(signs), columns * max(layer.units for layer in layers)):
        span = slice(*np.searchsorted(regions, [block.start, block.stop]))
        rows[span] = _rounded_planes(layers[:-1], signs[block], regions[span] - block.start, neurons[span])
    rough = np.flatnonzero(np.isnan(rows[:, 0]))
    network = ExactNetwork(layers)
    for some in in_blocks(rough, 16):
        rows[some] = as_floats(network.rows(signs[regions[some]] > 0, np.arange(len(some)), neurons[some]))
    return rows / _gradient_lengths(rows)[:, None]


@np.errstate(all="ignore")
def _rounded_planes(
    hidden: Sequence[Layer], signs: Signs, regions: Int[np.ndarray, " n"], neurons: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n columns"]:
    """In floats. A row is NaN where it cancels down to its rounding error, and so has lost its direction."""
    rows = _chosen_maps(hidden, signs, regions, neurons)
    # The same pass on the weights' sizes bounds every partial sum.
    sizes = _chosen_maps([Layer(*map(np.abs, layer)) for layer in hidden], signs, regions, neurons)
    roundoff = sum(len(layer.kernel) + 2 for layer in hidden) * 2.0**-52
    lengths = _gradient_lengths(rows)
    # The constant's error counts in proportion to the plane's distance, as a vertex's does.
    shifts = sizes[:, -1] * np.minimum(lengths / np.abs(rows[:, -1]), 1)
    errors = roundoff * (sizes[:, :-1].sum(1) + shifts) + 2.0**-1000
    rows[~(errors < _ACCURACY * lengths)] = np.nan
    return rows


def _chosen_maps(
    hidden: Sequence[Layer], signs: Signs, regions: Int[np.ndarray, " n"], neurons: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n columns"]:
    rows = np.empty((len(neurons), len(hidden[0].kernel) + 1))
    first = 0
    for layer, maps in zip(hidden, _forward(hidden, signs), strict=True):
        here = np.flatnonzero((first <= neurons) & (neurons < first + layer.neurons))
        rows[here] = maps[:, regions[here], neurons[here] - first].T
        first += layer.neurons
    return rows


def _forward(layers: Sequence[Layer], signs: Signs) -> Iterator[Float[np.ndarray, "columns regions units"]]:
    """Each layer's maps, before it bends them."""
    maps = np.repeat(np.vstack([layers[0].kernel, layers[0].bias])[:, None], len(signs), 1)
    yield maps
    for depth, layer in enumerate(layers[1:]):
        maps = np.tensordot(maps * _gates(layers, depth, signs), layer.kernel, 1)
        maps[-1] += layer.bias
        yield maps


def _backward(layers: Sequence[Layer], signs: Signs) -> Float[np.ndarray, "outputs regions columns"]:
    """The outputs' maps, by backpropagation."""
    gradients = layers[-1].kernel.T[:, None]  # by the last layer's inputs, and the same on every region
    maps = np.empty((layers[-1].units, len(signs), len(layers[0].kernel) + 1))
    maps[..., -1] = layers[-1].bias[:, None]
    for depth in reversed(range(len(layers) - 1)):
        gradients = gradients * _gates(layers, depth, signs)
        maps[..., -1] += gradients @ layers[depth].bias
        gradients = np.tensordot(gradients, layers[depth].kernel.T, 1)
    maps[..., :-1] = gradients
    return maps


def _gates(layers: Sequence[Layer], depth: int, signs: Signs) -> Shaped[np.ndarray, "regions units"]:
    """What each unit of one layer is multiplied by on each region. Plain ReLUs need only booleans."""
    layer = layers[depth]
    first = sum(earlier.neurons for earlier in layers[:depth])
    active = np.ones((len(signs), layer.units), bool)
    np.greater(signs[:, first : first + layer.neurons], 0, out=active[:, : layer.neurons])
    if not layer.slopes.any():
        return active
    return active + ~active * np.pad(layer.slopes, (0, layer.units - layer.neurons))


def _gradient_lengths(rows: Float[np.ndarray, "n columns"]) -> Float[np.ndarray, " n"]:
    return np.hypot.reduce(rows[:, :-1].T, initial=0)
