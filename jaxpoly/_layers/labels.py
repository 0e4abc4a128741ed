"""Which unit of which module or node each neuron and each output came from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxpoly._layers.arrays import is_traced
from jaxpoly._layers.layer import Layer

# Which unit of which module or node each neuron and each output came from.
Labels = np.ndarray  # Of the type `_LABEL`, with an entry for each neuron of one layer, or for each output.
_LABEL = np.dtype([("name", object), ("unit", int)])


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
