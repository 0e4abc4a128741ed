"""Guessing how many vertices there are, from a few forward passes. No result rests on it."""

from collections.abc import Iterator, Sequence
from math import comb, gamma, pi, prod
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxpoly._extraction.strategies import SMALL
from jaxpoly._kernel import Cursor, axis_exponents
from jaxpoly._network import Layer
from jaxpoly._problem import Columns, Problem

Boxes = Float[np.ndarray, "boxes 2 d"]  # a bound may be infinite

_FLOATS_AT_ONCE = 2**19
_CHORDS = 512
_STEPS = 4  # along each line, since a bent neuron can cross it more than once
# In the unit of an axis:
_VAST = 2.0**5
_OPEN_END = 2.0**10


def points_in(
    problem: Problem, boxes: Boxes, shares: Float[np.ndarray, "#boxes n d"]
) -> Float[np.ndarray, "boxes n d"]:
    """The points at these shares of the way along each axis. On a vast one, most lie near the planes."""
    low, high = boxes[:, :1], boxes[:, 1:]
    evenly = low * (1 - shares) + high * shares
    reach = np.abs(problem.domain.bounds).max(0)
    if (reach < _VAST).all():
        return evenly
    unit = np.ldexp(1.0, axis_exponents(problem.layers[0], problem.domain, np))
    angles = np.arctan(low / unit) * (1 - shares) + np.arctan(high / unit) * shares
    farthest = np.maximum(np.maximum(low, -high), unit) * _OPEN_END
    return np.where(
        reach > _VAST * unit, (unit * np.tan(angles)).clip(-farthest, farthest).clip(low, high), evenly
    )


def neuron_values(
    layers: Sequence[Layer], points: Float[np.ndarray, "*points d"]
) -> Iterator[Float[np.ndarray, "*points neurons"]]:
    """Of each layer in turn."""
    inputs = points.reshape(-1, points.shape[-1])
    for layer in layers:
        z = inputs @ layer.kernel + layer.bias
        yield z[:, : layer.neurons].reshape(*points.shape[:-1], layer.neurons)
        inputs = layer.activate(z)


@np.errstate(all="ignore")
def crossings(problem: Problem, boxes: Boxes, steps: int = _STEPS) -> Float[np.ndarray, "boxes d"]:
    """How often the neurons change sign between the middles of opposite walls."""
    d = boxes.shape[2]
    shares = np.where(np.eye(d, dtype=bool), np.linspace(0, 1, steps + 1)[:, None, None], 0.5)
    floats = shares.size // d * len(boxes) * max(problem.columns.units)
    counts = []
    for some in np.array_split(boxes, min(floats // _FLOATS_AT_ONCE + 1, len(boxes))):
        points = points_in(problem, some, shares.reshape(1, -1, d)).reshape(len(some), *shares.shape)
        signs = (z > 0 for z in neuron_values(problem.layers, points))
        counts.append(sum((own[:, 1:] != own[:, :-1]).sum((1, 3), dtype=float) for own in signs))
    return np.concatenate(counts) * _independence(problem.columns)


def _independence(columns: Columns) -> float:
    """Behind a narrow layer the neurons' normals are alike, so they meet as fewer random planes would."""
    layers = zip(columns.units, columns.neurons, np.cumsum(columns.neurons), strict=True)
    hidden = [units for units, neurons, end in layers if neurons and end <= columns.axes + columns.hidden]
    d = columns.dimension
    if len(hidden) < 2:
        return 1
    share = prod(max(1 - k / min(hidden[:-1]), 0.3) for k in range(d))  # few neurons lie behind the last
    return share ** (min(len(hidden) - 1, 2) / d)


def typical_vertices(crossed: Float[np.ndarray, "*boxes d"]) -> Any:
    """For random planes that cross each box so often, with the vertices on its walls."""
    # Entry k is the sum, over the box's k-faces, of the product of the crossings along their axes.
    sums: list[Any] = [np.ones(crossed.shape[:-1])]
    for along in np.moveaxis(crossed, -1, 0):
        sums = [2 * same + along * fewer for same, fewer in zip([*sums, 0], [0, *sums], strict=True)]
    return sum(_density(k) * own for k, own in enumerate(sums))


def inner_vertices(crossed: Float[np.ndarray, "*boxes d"]) -> Any:
    return _density(crossed.shape[-1]) * np.prod(crossed, -1)


def _density(d: int) -> float:
    """Of the vertices of random planes that cross a unit length once: the volume of a ball of width 1."""
    return (pi / 4) ** (d / 2) / gamma(d / 2 + 1)


def likely_rows(problem: Problem) -> float:
    """Errs high. It goes by the architecture, unless a bounded domain looks to hold far fewer."""
    guess = problem.columns.guess
    if guess <= SMALL or not problem.domain.is_bounded:
        return guess
    typical = typical_vertices(crossings(problem, problem.domain.bounds[None]))[0]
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
    # Walls define vertices too. In many dimensions they define most, so later neurons add fewer.
    walls = min(len(columns.wall_bits), 2 * d)
    planes_so_far = walls + sum(columns.neurons[: layer + 1])
    return through_layer * ((walls + sum(columns.neurons)) / planes_so_far) ** d


@np.errstate(all="ignore")
def few_vertices(problem: Problem) -> int:
    """An estimate that errs low, unless many neurons are parallel."""
    first = problem.layers[0]
    normals = first.kernel[:, problem.columns.axes : first.neurons]
    rank = np.linalg.matrix_rank(np.nan_to_num(normals / np.abs(normals).max(0))) if normals.size else 0
    falling = np.sort(crossings(problem, problem.domain.bounds[None], steps=1)[0])[::-1]
    # Thin axes, and those that the network ignores, are left out.
    least = max(comb(int(least), min(axes, rank)) for axes, least in enumerate(falling, 1))
    if rank < len(falling):
        return least
    # In many dimensions most vertices lie far from the middle lines, and the figure above misses them.
    return max(least, int(min(typical_vertices(falling), problem.columns.guess) / 100))


@np.errstate(all="ignore")
def boundary_share(problem: Problem) -> float:
    """Of the vertices. Each lies on d neurons, and the output has its share of random chords' crossings."""
    d = problem.columns.dimension
    shares = np.random.default_rng(0).random((1, 2 * _CHORDS, d))
    ends = points_in(problem, problem.domain.bounds[None], shares).reshape(2, _CHORDS, d)
    is_positive = np.concatenate([z > 0 for z in neuron_values(problem.layers, ends)], 2)
    crossed = (is_positive[0] != is_positive[1]).sum(0)
    return min(d * crossed[-1] / max(crossed.sum(), 1), 1)
