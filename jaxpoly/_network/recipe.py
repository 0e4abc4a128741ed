"""Which leaves make which layer. This depends on no weight, so it is worked out once per architecture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._network.arrays import read_weights
from jaxpoly._network.layer import Layer


class Step(NamedTuple):
    """The positions of one layer's kernel and bias among the leaves, and its neurons' slopes."""

    name: str
    kernel: int
    bias: int | None
    transposed: bool
    slopes: Float[np.ndarray, " neurons"]


def assemble(recipe: Sequence[Step], leaves: Sequence[Any], *, stacked: bool) -> list[Layer]:
    return [_layer(step, leaves, stacked) for step in recipe]


def _layer(step: Step, leaves: Sequence[Any], stacked: bool) -> Layer:
    kernel = read_weights(leaves[step.kernel], f"The kernel of layer '{step.name}'", stacked=stacked)
    if step.transposed:
        kernel = kernel.swapaxes(-1, -2).copy()
    batch = kernel.shape[:-2]
    if step.bias is None:
        bias = np.zeros((*batch, kernel.shape[-1]))
    else:
        bias = read_weights(leaves[step.bias], f"The bias of layer '{step.name}'", stacked=stacked)
        if bias.ndim != kernel.ndim - 1:
            bias = bias.reshape(*batch, kernel.shape[-1])
    return Layer(kernel, bias, np.tile(step.slopes, (*batch, 1)) if stacked else step.slopes.copy())
