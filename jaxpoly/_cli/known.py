"""Small networks, and their complexes in a box as a separate program in exact arithmetic finds them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

Layers = list[tuple[Float32[np.ndarray, "*batch inputs units"], Float32[np.ndarray, "*batch units"]]]

HALF_WIDTH = 2.0  # of the box
WIDTHS = (2, 6, 6, 1)


class Answer(NamedTuple):
    f_vector: tuple[int, ...]
    betti: tuple[int, ...]  # of the decision boundary
    reach: float  # the sum of the sizes of all the vertices' coordinates


class Case(NamedTuple):
    name: str
    layers: Layers
    answer: Answer


def drawn(widths: Sequence[int], seed: int, batch: tuple[int, ...] = ()) -> Layers:
    """Uniform between -1 and 1, from a stream of bits that every version of NumPy keeps."""
    bits = np.random.PCG64(seed)

    def uniform(*shape: int) -> Float32[np.ndarray, "..."]:
        return ((bits.random_raw((*batch, *shape)) >> 40) / 2**23 - 1).astype(np.float32)

    return [(uniform(inputs, units), uniform(units)) for inputs, units in pairwise(widths)]


def cases() -> list[Case]:
    """Those with two inputs share an architecture, so that each kind of call compiles once for them."""
    zero_biases = [(kernel, 0 * bias) for kernel, bias in drawn(WIDTHS, 0)]
    whole = [(np.round(2 * kernel), np.round(2 * bias)) for kernel, bias in drawn(WIDTHS, 7)]
    # Where the whole numbers' lines meet in a point, these miss it by less than float64 can see.
    near = [(kernel, bias + np.float32(2**-70) * (bias == 0)) for kernel, bias in whole]
    return [
        Case("generic", drawn(WIDTHS, 11), Answer((68, 120, 53), (2, 0, 0), 138.691838233)),
        Case("zero biases", zero_biases, Answer((35, 64, 30), (1, 0, 0), 110.893661216)),
        Case("whole numbers", whole, Answer((56, 109, 54), (2, 0, 0), 106.182263351)),
        Case("near misses", near, Answer((81, 146, 66), (1, 0, 0), 151.282263351)),
        Case("three inputs", drawn((3, 5, 5, 1), 0), Answer((207, 513, 420, 113), (1, 1, 0, 0), 737.3053155)),
    ]
