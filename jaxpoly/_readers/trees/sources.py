"""Which leaves make which layer. This depends on no weight, so it is worked out once per architecture."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._layers.arrays import read_weights
from jaxpoly._layers.labels import Chain, Labels
from jaxpoly._layers.layer import Layer


class LayerSource(NamedTuple):
    """The positions of one layer's kernel and bias among the leaves, and its neurons' slopes."""

    name: str
    kernel: int
    bias: int | None
    transposed: bool
    slopes: Float[np.ndarray, " neurons"]
    labels: Labels


def module_named(key: str) -> str:
    """From a key among a model's variables, without the Flax collection that it starts with."""
    return re.sub(r"^((params|batch_stats)/)+", "", key)


def copy_layers(sources: Sequence[LayerSource], leaves: Sequence[Any], *, stacked: bool) -> Chain:
    return Chain((_layer(source, leaves, stacked) for source in sources), (own.labels for own in sources))


def _layer(source: LayerSource, leaves: Sequence[Any], stacked: bool) -> Layer:
    kernel = read_weights(leaves[source.kernel], f"The kernel of layer '{source.name}'", stacked=stacked)
    if source.transposed:
        kernel = kernel.swapaxes(-1, -2).copy()
    batch = kernel.shape[:-2]
    if source.bias is None:
        bias = np.zeros((*batch, kernel.shape[-1]))
    else:
        bias = read_weights(leaves[source.bias], f"The bias of layer '{source.name}'", stacked=stacked)
        if bias.ndim != kernel.ndim - 1:
            bias = bias.reshape(*batch, kernel.shape[-1])
    return Layer(kernel, bias, np.tile(source.slopes, (*batch, 1)) if stacked else source.slopes.copy())
