"""A network as the paper has it, with a threshold on every neuron."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.linalg import block_diag

from jaxpoly._errors import InputError
from jaxpoly._layers.steps import groups
from jaxpoly._network import Layer, Network
from jaxpoly._problem.problem import read_output
from jaxpoly.tropical._points import read_numbers
from jaxpoly.tropical._terms import Array, is_traced, read_inputs

to_fractions = np.frompyfunc(Fraction, 1, 1)


class Stage(NamedTuple):
    """The map `z = x @ kernel + bias`, then `slope * z + (1 - slope) * max(z, threshold)`.

    A unit that is not bent has slope 1 and threshold 0.
    """

    kernel: Shaped[np.ndarray, "inputs units"]  # floats, like the next three, or their numerators
    bias: Shaped[np.ndarray, " units"]
    slopes: Shaped[np.ndarray, " units"]
    thresholds: Shaped[np.ndarray, " units"]
    bent: Bool[np.ndarray, " units"]

    @classmethod
    def affine(cls, kernel: np.ndarray, bias: np.ndarray) -> "Stage":
        units = len(bias)
        return cls(kernel, bias, np.ones(units), np.zeros(units), np.zeros(units, dtype=bool))

    def take(self, units: Any) -> "Stage":
        return Stage(*(array[..., units] for array in self))


class Step(Stage):
    """A network's linear step, which users do not count as a layer."""


def read_stages(layers: Sequence[Layer], thresholds: Any, output: Any) -> list[Stage]:
    stages: list[Stage] = []
    counted = list(groups(layers))
    for depth, ((*steps, layer), given) in enumerate(
        zip(counted, _per_layer(thresholds, len(counted)), strict=True)
    ):
        stages += [Step.affine(step.kernel, step.bias) for step in steps]
        slopes = layer.slopes if depth + 1 < len(counted) else np.zeros(layer.units)
        limits = _read_thresholds(given, len(slopes), depth)
        stage = Stage.affine(layer.kernel, layer.bias)
        neurons = np.flatnonzero(limits > -np.inf)
        stage.slopes[neurons] = slopes[neurons]
        stage.thresholds[neurons] = limits[neurons]
        stage.bent[neurons] = True
        stages.append(stage)
    if output is None:
        return stages
    logits = read_output(output, len(stages[-1].bias))
    # A difference is one more layer, since folding it into the last would round.
    difference = [Stage.affine(np.array([[1.0], [-1.0]]), np.zeros(1))] if len(logits) == 2 else []
    return [*stages[:-1], stages[-1].take(logits), *difference]


def _per_layer(thresholds: Any, depth: int) -> list[Any]:
    if not isinstance(thresholds, list | tuple) and not np.ndim(thresholds):
        thresholds = [0.0 if thresholds is None else thresholds] * (depth - 1)
    if len(thresholds) not in (depth - 1, depth):
        raise InputError(
            f"Got thresholds for {len(thresholds)} layers. Give one entry for each of the {depth - 1} hidden "
            "layers, and one more if the output layer has a threshold too."
        )
    return [*thresholds, -np.inf][:depth]


def _read_thresholds(given: Any, neurons: int, depth: int) -> Float[np.ndarray, " neurons"]:
    name = f"Layer {depth}'s thresholds"
    limits = read_floats(given, name)
    if limits.shape not in ((), (neurons,)) or not (limits < np.inf).all():
        raise InputError(f"{name} must be one number or {neurons}, each finite or -inf, but got {given!r}.")
    return np.broadcast_to(limits, neurons)


def read_floats(values: Any, name: str) -> Float[np.ndarray, "*shape"]:
    """For the numbers that become part of a network, which holds float64 only."""
    numbers = read_numbers(values, name)
    for number in numbers.ravel():
        if not isinstance(number, float) and (abs(number) >= 2**1023 or float(number) != number):
            raise InputError(f"{name} must be exact in float64, but got {number}. Round it with float().")
    return numbers.astype(np.float64)


def difference_of(one: Sequence[Stage], other: Sequence[Stage]) -> list[Stage]:
    """The network that runs both side by side, and subtracts. Units that they have in common are shared."""
    outputs = np.eye(len(one[-1].bias))
    identity = Stage.affine(outputs, np.zeros(len(outputs)))
    depth = max(len(one), len(other))
    padded = [[*stages, *[identity] * (depth - len(stages))] for stages in (one, other)]
    # The unit of the last joint stage that each input of `left`, and then each input of `right`, reads.
    reads = np.tile(np.arange(len(one[0].kernel)), 2)
    joint = []
    for left, right in zip(*padded, strict=True):
        kernel = _rewired(block_diag(left.kernel, right.kernel), reads)
        stage = Stage(kernel, *map(np.concatenate, zip(left[1:], right[1:], strict=True)))
        reads = _twins(stage, len(left.bias))
        kept, reads = np.unique(reads, return_inverse=True)
        joint.append(stage.take(kept))
    return [*joint, Stage.affine(_rewired(np.vstack([outputs, -outputs]), reads), identity.bias)]


def _rewired(kernel: np.ndarray, reads: np.ndarray) -> np.ndarray:
    """Moves row i to row `reads[i]`. Rows that meet are from different networks, so no sum rounds."""
    moved = np.zeros((reads.max() + 1, kernel.shape[1]))
    np.add.at(moved, reads, kernel)
    return moved


def _twins(stage: Stage, left_units: int) -> np.ndarray:
    """Each unit's own index, except that one on the right takes that of a free, equal unit on the left."""
    units = list(map(tuple, np.vstack(stage).T.tolist()))
    free = defaultdict(list)
    for index in range(left_units):
        free[units[index]].append(index)
    twins = np.arange(len(units))
    for index in range(left_units, len(units)):
        if free[units[index]]:
            twins[index] = free[units[index]].pop(0)
    return twins


def evaluate(stages: Sequence[Stage], points: Any) -> Float[Array, "*points outputs"]:
    x = read_inputs(points, len(stages[0].kernel))
    for stage in stages:
        # JAX must get copies: a NumPy array that a float32 trace has captured stays rounded for it.
        stage = Stage._make(array.copy() for array in stage) if is_traced(x) else stage
        product = jnp.matmul(x, stage.kernel, precision="highest") if is_traced(x) else x @ stage.kernel
        z = product + stage.bias
        below = stage.slopes * z + (1 - stage.slopes) * stage.thresholds
        x = (jnp if is_traced(x) else np).where(z > stage.thresholds, z, below)
    return x


def as_network(stages: Sequence[Stage], level: float = 0.0) -> Network:
    """Exactly the same function, less `level`. Its neurons are the bent units, in order.

    Since max(z, t) = r(z - t) + t, thresholds move into biases. A bias that is then no float is split into a
    sum of floats, of which all except the first are weights on carried units of constant value 1.
    """
    if stages[-1].bent.any():
        stages = [*stages, Stage.affine(np.eye(len(stages[-1].bias)), np.zeros(len(stages[-1].bias)))]
    stages = [*stages[:-1], stages[-1]._replace(thresholds=np.full(len(stages[-1].bias), level))]
    dimension = len(stages[0].kernel)
    layers: list[Layer] = []
    order = np.arange(dimension)  # of the last stage's units in its layer: the bent ones come first
    raised = np.zeros(dimension)  # what the last layer's values lack, which is their thresholds
    for stage in stages:
        stage = stage._replace(kernel=stage.kernel[order])
        order = np.argsort(~stage.bent, kind="stable")
        stage = stage.take(order)
        bias, *rest = _shifted_bias(stage.kernel, stage.bias, raised, stage.thresholds)
        if rest:
            before = layers.pop() if layers else Layer(np.eye(dimension), np.zeros(dimension), np.zeros(0))
            wider = np.pad(before.kernel, ((0, 0), (0, len(rest))))
            layers.append(Layer(wider, np.append(before.bias, np.ones(len(rest))), before.slopes))
        layers.append(Layer(np.vstack([stage.kernel, *rest]), bias, stage.slopes[stage.bent]))
        raised = stage.thresholds
    return Network(layers)


def _shifted_bias(
    kernel: np.ndarray, bias: np.ndarray, raised: np.ndarray, limits: np.ndarray
) -> list[Float[np.ndarray, " units"]]:
    """Floats that add up to exactly `bias + raised @ kernel - limits`."""
    if not raised.any() and not limits.any():
        return [bias]
    rest = to_fractions(bias) + to_fractions(raised) @ to_fractions(kernel) - to_fractions(limits)
    if any(abs(value) >= 2**1023 or math.log2(value.denominator) > 1074 for value in rest):
        raise InputError("The thresholds times the weights leave the range of float64. Rescale the network.")
    parts = [rest.astype(np.float64)]
    while (rest := rest - to_fractions(parts[-1])).any():
        parts.append(rest.astype(np.float64))
    return parts
