"""The affine maps that a network's units are on its regions. A row has its constant last."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from jaxtyping import Float, Int, Int8

from jaxpoly import _memory
from jaxpoly._exact import ExactNetwork
from jaxpoly._exact.integers import as_floats
from jaxpoly._network import Layer

_BLOCK = 2**18  # floats in one layer's maps
_ACCURACY = 1e-7  # of a plane with a unit normal, in the worst case

Signs = Int8[np.ndarray, "regions hidden"]


def output_maps(layers: Sequence[Layer], signs: Signs) -> Float[np.ndarray, "regions outputs d+1"]:
    shape = len(signs), layers[-1].units, len(layers[0].kernel) + 1
    _memory.require(8 * prod(shape), f"The affine maps of {len(signs):,} regions")
    maps = np.empty(shape)
    for block in _blocks(layers, len(signs)):
        *_, last = _forward(layers, signs[block])
        maps[block] = last.transpose(1, 2, 0)
    return maps


def neuron_planes(
    layers: Sequence[Layer], signs: Signs, regions: Int[np.ndarray, " n"], neurons: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n d+1"]:
    """Each hidden neuron's map on its region, scaled to a unit gradient. The regions must be in order."""
    hidden, d = layers[:-1], len(layers[0].kernel)
    rows, errors = np.empty((len(neurons), d + 1)), np.empty(len(neurons))
    firsts = np.cumsum([0, *(layer.neurons for layer in hidden)])
    sizes = [Layer(*map(np.abs, layer)) for layer in hidden]
    roundoff = sum(len(layer.kernel) + 2 for layer in hidden) * 2.0**-52
    with np.errstate(all="ignore"):
        for block in _blocks(layers, len(signs)):
            span = np.arange(*np.searchsorted(regions, [block.start, block.stop]))
            passes = _forward(hidden, signs[block]), _forward(sizes, signs[block])
            for first, last, maps, bounds in zip(firsts, firsts[1:], *passes, strict=False):
                here = span[(first <= neurons[span]) & (neurons[span] < last)]
                places = np.s_[:, regions[here] - block.start, neurons[here] - first]
                rows[here] = maps[places].T
                # The constant's error counts in proportion to the plane's distance, as a vertex's does.
                shifts = bounds[places][-1] * np.minimum(_lengths(rows[here]) / np.abs(rows[here, -1]), 1)
                errors[here] = roundoff * (bounds[places][:-1].sum(0) + shifts) + 2.0**-1000
        # Where a row cancels down to its rounding error, floats do not even give its direction.
        rough = np.flatnonzero(~(errors < _ACCURACY * _lengths(rows)))
    if len(rough):
        active = signs[regions[rough]] > 0
        rows[rough] = as_floats(ExactNetwork(layers).rows(active, np.arange(len(rough)), neurons[rough]))
    return rows / _lengths(rows)[:, None]


def _forward(layers: Sequence[Layer], signs: Signs) -> Iterator[Float[np.ndarray, "d+1 regions units"]]:
    """Each layer's maps, before it bends them."""
    first = 0
    for depth, (kernel, bias, slopes) in enumerate(layers):
        if depth == 0:
            maps = np.repeat(np.vstack([kernel, bias])[:, None], len(signs), 1)
        else:
            maps = (maps.reshape(-1, len(kernel)) @ kernel).reshape(len(maps), len(signs), -1)
            maps[-1] += bias
        yield maps
        gates = np.ones(maps.shape[1:])
        gates[:, : len(slopes)] = np.where(signs[:, first : first + len(slopes)] > 0, 1, slopes)
        maps, first = maps * gates, first + len(slopes)


def _blocks(layers: Sequence[Layer], count: int) -> list[slice]:
    size = max(_BLOCK // ((len(layers[0].kernel) + 1) * max(layer.units for layer in layers)), 64)
    return [slice(start, start + size) for start in range(0, count, size)]


def _lengths(rows: Float[np.ndarray, "n d+1"]) -> Float[np.ndarray, " n"]:
    return np.hypot.reduce(rows[:, :-1].T, initial=0)
