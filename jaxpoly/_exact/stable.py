"""The very same function on a box, without the neurons that surely keep one sign there."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxpoly._exact import ranges
from jaxpoly._layers.frame import halves
from jaxpoly._layers.labels import Chain, Stable
from jaxpoly._layers.layer import Layer
from jaxpoly._layers.steps import merged

_HALVINGS = 4  # Ranges are tighter on the parts of a box than on the whole.


def without_stable(layers: Chain, bounds: Float[np.ndarray, "2 d"]) -> Chain:
    """Nothing is rounded: such a neuron becomes a carried unit, or is left out if it is zero throughout."""
    result, kept, stable, labels = [], [], [], iter(layers.labels)
    read = np.arange(len(layers[0].kernel))
    for layer, signs in zip(layers[:-1], _sure_signs(layers[:-1], bounds), strict=True):
        kernel = layer.kernel[read]
        gains = np.ones(layer.units)
        gains[: layer.neurons] = np.where(signs < 0, layer.slopes, 1)
        is_live = (gains != 0) & (kernel.any(0) | (layer.bias != 0))
        bent = np.flatnonzero((signs == 0) & is_live[: layer.neurons])
        signs = np.where(is_live[: layer.neurons], signs, -1)
        is_live[0] |= not is_live.any()  # A layer needs a unit.
        read = np.append(bent, np.setdiff1d(np.flatnonzero(is_live), bent))
        result.append(Layer(kernel[:, read], layer.bias[read], layer.slopes[bent]))
        if layer.neurons:
            kept.append(next(labels)[bent])
            stable.append(Stable(signs, layer.slopes))
        if (gains[read] != 1).any():
            result.append(Layer(np.diag(gains[read]), np.zeros(len(read)), np.zeros(0)))
    result.append(layers[-1]._replace(kernel=layers[-1].kernel[read]))
    return Chain(merged(result), [*kept, *labels], stable)


@np.errstate(all="ignore")
def _sure_signs(layers: Sequence[Layer], bounds: Float[np.ndarray, "2 d"]) -> list[np.ndarray]:
    """For each layer's neurons, with 0 for one that may bend."""
    boxes = [bounds]
    for _ in range(_HALVINGS):
        boxes = [half for box in boxes for half in halves(box)]
    steps = ranges.steps_of(layers)
    sums = [np.zeros(layer.neurons) for layer in layers]
    for box in boxes:
        for total, own in zip(sums, ranges.ranges(steps, box[None]), strict=True):
            total += np.where(own.may_vanish, 0, np.sign(own.values.centre))[0, : len(total)]
    return [np.trunc(total / len(boxes)) for total in sums]
