"""Linear steps, which are hidden layers without neurons, and when folding one into the next layer is exact.

A rounded product would break a point where many planes meet into many tiny cells. So a step stays a layer of
its own unless folding it rounds nothing.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxpoly._layers.arrays import namespace
from jaxpoly._layers.layer import Layer


def groups(layers: Sequence[Layer]) -> Iterator[Sequence[Layer]]:
    """Each layer that has neurons, and the last, with the steps that come before it."""
    start = 0
    for end, layer in enumerate(layers, 1):
        if layer.neurons or end == len(layers):
            yield layers[start:end]
            start = end


def composed(layers: Sequence[Layer]) -> list[Layer]:
    """With every step folded away, however that rounds."""
    return [reduce(_product, group) for group in groups(layers)]


def merged(layers: Sequence[Layer]) -> list[Layer]:
    """The very same network or stack, without the steps that fold exactly."""
    kept: list[Layer] = []
    for layer in layers:
        while kept and not kept[-1].neurons and folds_exactly(kept[-1], layer).all():
            layer = _product(kept.pop(), layer)
        kept.append(layer)
    return kept


@np.errstate(all="ignore")
def folds_exactly(step: Layer, layer: Layer) -> Bool[np.ndarray, "*batch"]:
    matrix = as_matrix(step)
    may_be = np.asarray(is_exact_product(spans(matrix, layer.kernel[..., :1]), (-2, -1)))
    if not may_be.any():  # as a rule one column tells
        return may_be
    is_added = is_exact_sum(matrix[..., -1:, :] @ layer.kernel, layer.bias[..., None, :]).all((-2, -1))
    return np.asarray(is_added & is_exact_product(spans(matrix, layer.kernel), (-2, -1)))


def is_exact_sum(a: Any, b: Any) -> Bool[Any, "..."]:
    """Taking the larger term off the sum rounds nothing, so it leaves the other only if the sum is exact."""
    total = a + b
    return (total - a == b) & (total - b == a)


def is_exact_product(span: Float[Any, "..."], axes: tuple[int, ...] | None = None) -> Any:
    """Whether `a @ b` is sure to be exact, given the `spans` of its entries.

    An entry's terms and partial sums are then all multiples of one power of two, by at most 53 bits.
    """
    return (span < 2.0**53).all(axes)


def spans(a: Any, b: Any) -> Float[Any, "..."]:
    """For each entry of `a @ b`, at least the sum of its terms' sizes over the worth of their last bit."""
    return (abs(a) @ abs(b)) * (fineness(a) @ fineness(b))


def fineness(values: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    """One over the worth of each number's last binary 1, and 0 for zero."""
    sizes = abs(values)
    bits = sizes.view(np.int64)
    is_power_of_two = bits & (2**52 - 1) == 0
    last = np.where(is_power_of_two, sizes, sizes - (bits & (bits - 1)).view(np.float64))
    return 1 / np.where(sizes == 0, np.inf, last)


def as_matrix(layer: Layer) -> Float[Any, "*batch rows units"]:
    """The kernel, with the bias as its last row."""
    return namespace(*layer).concatenate([layer.kernel, layer.bias[..., None, :]], -2)


def _product(step: Layer, layer: Layer) -> Layer:
    bias = (step.bias[..., None, :] @ layer.kernel)[..., 0, :] + layer.bias
    return Layer(step.kernel @ layer.kernel, bias, layer.slopes)
