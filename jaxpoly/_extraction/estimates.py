"""Guessing a complex's size from how many neurons change sign along a few lines. No result rests on it."""

from collections.abc import Sequence
from math import comb

import numpy as np
from jaxtyping import Float

from jaxpoly._extraction.problem import Problem
from jaxpoly._kernel import frame
from jaxpoly._network import Layer

FLOATS_AT_ONCE = 2**20
Boxes = Float[np.ndarray, "boxes 2 d"]


@np.errstate(all="ignore")
def crossings(layers: Sequence[Layer], boxes: Boxes) -> Float[np.ndarray, "boxes d"]:
    """How many neurons differ in sign between the middles of opposite walls."""
    d, counts = boxes.shape[2], []
    blocks = 2 * d * len(boxes) * max(layer.units for layer in layers) // FLOATS_AT_ONCE + 1
    for some in np.array_split(boxes, blocks):
        x = np.where(np.eye(d, dtype=bool), some[:, :, None], (some[:, :1] / 2 + some[:, 1:] / 2)[:, :, None])
        counts.append(np.zeros((len(some), d)))
        for layer in layers:
            z = np.tensordot(x, layer.kernel, 1) + layer.bias
            counts[-1] += ((z[:, 0] > 0) != (z[:, 1] > 0))[..., : layer.neurons].sum(-1)
            x = layer.activate(z)
    return np.concatenate(counts)


def typical_vertices(crossed: Float[np.ndarray, "boxes d"]) -> Float[np.ndarray, " boxes"]:
    """For random planes that cross each box so often, with the vertices on its walls."""
    return np.prod(0.8 * crossed + 2, 1)


@np.errstate(all="ignore")
def few_vertices(problem: Problem) -> int:
    """An estimate that errs low, unless many neurons are parallel."""
    first, bounds, axes = problem.layers[0], problem.bounds, problem.columns.axes
    if bounds is None:
        bounds = np.ldexp([[-1.0], [1.0]], frame(first, None, np) + 10)
    normals = first.kernel[:, axes : first.neurons]
    rank = np.linalg.matrix_rank(np.nan_to_num(normals / np.abs(normals).max(0))) if normals.size else 0
    return comb(int(crossings(problem.layers, bounds[None]).min()), rank)
