"""Random networks of each architecture, and the topology of their decision boundaries."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

import jaxpoly
from benchmarks.common import Layers, flax_tree, normal_stack

DIMENSIONS, DEPTHS, WIDTHS = (2, 3, 4), (1, 2), range(5, 16)


class Architecture(NamedTuple):
    d: int
    depth: int
    width: int

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.d, *[self.width] * self.depth, 1)

    def __str__(self) -> str:
        return "-".join(map(str, self.widths))


class Sample(NamedTuple):
    """One row for each network. The Betti numbers are those of the one-point compactification."""

    betti: np.ndarray
    bounded: np.ndarray
    unbounded: np.ndarray


def pytorch_stack(widths: tuple[int, ...], count: int, rng: np.random.Generator) -> Layers:
    """As `torch.nn.Linear` starts: weights and biases uniform within 1 / sqrt(inputs)."""
    return [
        (rng.uniform(-1, 1, (count, m, n)) / np.sqrt(m), rng.uniform(-1, 1, (count, n)) / np.sqrt(m))
        for m, n in pairwise(widths)
    ]


INITIALIZATIONS = {"normal": normal_stack, "pytorch": pytorch_stack}
ARCHITECTURES = [Architecture(*shape) for shape in product(DIMENSIONS, DEPTHS, WIDTHS)]
Samples = dict[tuple[str, Architecture], Sample]


def sample(initialization: str, architecture: Architecture, count: int, seed: int) -> Sample:
    rng = np.random.default_rng([seed, list(INITIALIZATIONS).index(initialization), *architecture])
    stack = flax_tree(INITIALIZATIONS[initialization](architecture.widths, count, rng))
    batch = jaxpoly.complexes_of(stack, progress=False)
    return Sample(batch.boundary_betti(compactified=True), *batch.boundary_components().T)


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))
