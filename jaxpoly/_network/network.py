"""A piecewise linear function, as a chain of dense layers in float64."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._network.layer import Layer


class Network:
    """A chain of dense layers in float64. Results are exact for these weights."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self.layers = tuple(Layer(*(np.array(a, dtype=np.float64) for a in layer)) for layer in layers)

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of inputs, of neurons in each hidden layer, and of outputs."""
        hidden = (layer.neurons for layer in self.layers[:-1])
        return (self.layers[0].kernel.shape[0], *hidden, self.layers[-1].units)

    def __call__(self, points: ArrayLike) -> Float[np.ndarray, "*points outputs"]:
        x = np.asarray(points, dtype=np.float64)
        for layer in self.layers:
            x = layer.activate(x @ layer.kernel + layer.bias)
        return x
