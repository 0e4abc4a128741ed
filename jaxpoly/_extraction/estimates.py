"""Guessing how many vertices there are, and where, from a few forward passes. No result rests on it."""

from collections.abc import Sequence
from math import comb, prod

import numpy as np
from jaxtyping import Float

from jaxpoly._extraction.plans import SMALL
from jaxpoly._kernel import Cursor, axis_exponents
from jaxpoly._network import Layer
from jaxpoly._problem import Columns, Problem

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


def likely_rows(problem: Problem) -> float:
    """From the architecture, unless a bounded domain looks to hold far fewer."""
    guess = problem.columns.guess
    if guess <= SMALL or not problem.domain.is_bounded:
        return guess
    typical = typical_vertices(crossings(problem.layers, problem.domain.bounds[None]))[0]
    # Where biases are zero, many rows lie at one point, and no crossing shows them.
    has_zero_biases = (
        not problem.layers[0].bias.all()
        and problem.domain.contains(np.zeros((1, len(problem.layers[0].kernel))))[0]
    )
    return guess if has_zero_biases else min(guess, 4 * typical + 4 * problem.columns.corners)


def extrapolate(columns: Columns, cursor: Cursor) -> float:
    """The rows in all after an overflow, if the later rounds and layers go as they would for hyperplanes."""
    d = columns.dimension
    layer = int(cursor.layer)
    done = int(cursor.round) + 1
    made = int(cursor.needed - cursor.used)
    # Each round's growth is that of the last, as the binomial coefficients change from one to the next.
    growth = made / max(int(cursor.used - cursor.sources), 1) * done / (d - done + 1)
    later = [0.8 * growth * (d - k) / (k + 1) for k in range(done, min(d, columns.neurons[layer]))]
    through_layer = int(cursor.needed) + made * sum(prod(later[: k + 1]) for k in range(len(later)))
    return through_layer * (sum(columns.neurons) / sum(columns.neurons[: layer + 1])) ** d


@np.errstate(all="ignore")
def few_vertices(problem: Problem) -> int:
    """An estimate that errs low, unless many neurons are parallel."""
    first, bounds, axes = problem.layers[0], _box(problem, 10), problem.columns.axes
    normals = first.kernel[:, axes : first.neurons]
    rank = np.linalg.matrix_rank(np.nan_to_num(normals / np.abs(normals).max(0))) if normals.size else 0
    return comb(int(crossings(problem.layers, bounds[None]).min()), rank)


@np.errstate(all="ignore")
def halving_neuron(problem: Problem) -> int:
    """The first-layer neuron that has most nearly half of the vertices on each side."""
    (low, high), d = _box(problem, 2), problem.columns.dimension
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (256, d)).clip(0, 1)  # the walls hold many
    x, values = low * (1 - shares) + high * shares, []
    for layer in problem.layers:
        z = x @ layer.kernel + layer.bias
        values.append(z[:, : layer.neurons])
        x = layer.activate(z)
    # Vertices are dense where many neurons are near zero.
    nearby = sum(np.nansum(1 / (1 + 3 * (z / z.std(0)) ** 2) ** 2, 1) for z in values)
    balance = np.abs(nearby ** (d / 2) @ np.sign(values[0]))
    return int(np.nan_to_num(np.where(values[0].any(0), balance, np.inf), nan=np.inf).argmin())


def _box(problem: Problem, doublings: int) -> Float[np.ndarray, "2 d"]:
    """Where the domain is open, one that reaches some way past the first layer's planes."""
    domain = problem.domain
    if domain.is_bounded:
        return domain.bounds
    reach = np.ldexp([[-1.0], [1.0]], axis_exponents(problem.layers[0], domain, np) + doublings)
    return (np.zeros(domain.dimension).clip(*domain.bounds) + reach).clip(*domain.bounds)
