"""One dense layer, the only building block of a network, and when two of them fold into one exactly.

A *linear step* is a hidden layer without neurons. A rounded product would break a point where many planes
meet into many tiny cells. So a step stays a layer of its own unless folding it rounds nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxpoly._layers.arrays import is_traced, namespace

# Which unit of which module or node each neuron and each output came from.
Labels = np.ndarray  # Of the type `_LABEL`, with an entry for each neuron of one layer, or for each output.

_LABEL = np.dtype([("name", object), ("unit", int)])


class Layer(NamedTuple):
    """The map `z = x @ kernel + bias`, then `z if z > 0 else slope * z` on its neurons.

    The first `len(slopes)` units are the neurons. The others are carried: they pass on unbent and have
    no sign column, which is how skip connections are written. An output layer has no slopes.

    Inside the library the arrays may also be tracers, or have a leading axis over networks.
    """

    kernel: Float[np.ndarray, "*batch inputs units"]
    bias: Float[np.ndarray, "*batch units"]
    slopes: Float[np.ndarray, "*batch neurons"]

    @property
    def units(self) -> int:
        return self.kernel.shape[-1]

    @property
    def neurons(self) -> int:
        return self.slopes.shape[-1]

    def activate(self, z: Float[Any, "*points units"]) -> Float[Any, "*points units"]:
        if not self.neurons:
            return z
        xp, bent = namespace(z), z[..., : self.neurons]
        return xp.concatenate([xp.where(bent > 0, bent, self.slopes * bent), z[..., self.neurons :]], -1)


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


class Stable(NamedTuple):
    """One of a model's hidden layers, as it was before the neurons that keep their sign were left out."""

    signs: Float[np.ndarray, " neurons"]  # 0 for those that were kept
    slopes: Float[np.ndarray, " neurons"]


class Chain(list[Layer]):
    """The layers that a reader gives, with the `labels` of each that has neurons, and of the outputs."""

    def __init__(
        self, layers: Iterable[Layer], labels: Iterable[Labels], stable: Sequence[Stable] = ()
    ) -> None:
        super().__init__(layers)
        self.labels = tuple(filter(len, labels))
        self.stable = tuple(stable)

    @property
    def is_traced(self) -> bool:
        return any(is_traced(array) for layer in self for array in layer)


def labels_of(name: str | np.ndarray, units: Int[np.ndarray, " n"]) -> Labels:
    labels = np.empty(len(units), _LABEL)
    labels["name"], labels["unit"] = name, units
    return labels


def as_table(labels: tuple[Labels, ...]) -> dict[str, np.ndarray]:
    layers = np.repeat(np.arange(len(labels)) + 1, [len(own) for own in labels])
    rows = np.concatenate(labels)
    return {"layer": layers, "name": rows["name"].astype(str), "unit": rows["unit"].copy()}


def from_table(table: Mapping[str, np.ndarray], prefix: str = "") -> tuple[Labels, ...]:
    rows = labels_of(table[prefix + "name"], table[prefix + "unit"])
    return tuple(np.split(rows, np.flatnonzero(np.diff(table[prefix + "layer"])) + 1))
