"""A network as the paper has it, with a threshold on every neuron."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.linalg import block_diag

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import has_traced, read_inputs
from jaxpoly._layers.steps import groups, merged
from jaxpoly._network import Layer, Network
from jaxpoly._problem.problem import read_output
from jaxpoly.tropical._points import read_numbers
from jaxpoly.tropical._terms import Array


class Stage(NamedTuple):
    """The map `z = x @ kernel + bias`, then `slope * z + (1 - slope) * max(z, threshold)`.

    A unit that is not bent has slope 1 and threshold 0.
    """

    kernel: Shaped[np.ndarray, "inputs units"]  # floats or exact numbers, like the next three
    bias: Shaped[np.ndarray, " units"]
    slopes: Shaped[np.ndarray, " units"]
    thresholds: Shaped[np.ndarray, " units"]
    bent: Bool[np.ndarray, " units"]

    @classmethod
    def affine(cls, kernel: np.ndarray, bias: np.ndarray) -> "Stage":
        units = len(bias)
        return cls(kernel, bias, np.ones(units), np.zeros(units), np.zeros(units, dtype=bool))

    def bending(self, chosen: Bool[np.ndarray, " n"], slopes: np.ndarray, thresholds: np.ndarray) -> "Stage":
        """Gives the chosen ones among its first n units these activations, in place."""
        units = np.flatnonzero(chosen)
        self.slopes[units], self.thresholds[units], self.bent[units] = slopes[units], thresholds[units], True
        return self

    def take(self, units: Any) -> "Stage":
        return Stage(*(array[..., units] for array in self))


class Step(Stage):
    """A network's linear step, which users do not count as a layer."""


def read_stages(layers: Sequence[Layer], thresholds: Any, output: Any) -> list[Stage]:
    stages: list[Stage] = []
    counted = list(groups(layers))
    per_layer = _per_layer(thresholds, len(counted))
    for depth, (*steps, layer) in enumerate(counted):
        stages += [Step.affine(step.kernel, step.bias) for step in steps]
        slopes = layer.slopes if depth + 1 < len(counted) else np.zeros(layer.units)
        limits = _read_thresholds(per_layer[depth], len(slopes), depth)
        stages.append(Stage.affine(layer.kernel, layer.bias).bending(limits > -np.inf, slopes, limits))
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
    """The network that runs both side by side, and subtracts."""
    if min(len(one), len(other)) > 1 and all(map(np.array_equal, one[0], other[0])):
        return [one[0], *difference_of(one[1:], other[1:])]  # twin neurons would only make ties to settle
    identity = _identity_after(one[-1])
    joint: list[Stage] = []
    for left, right in zip_longest(one, other, fillvalue=identity):
        kernel = block_diag(left.kernel, right.kernel) if joint else np.hstack([left.kernel, right.kernel])
        joint.append(Stage(kernel, *map(np.concatenate, zip(left[1:], right[1:], strict=True))))
    return [*joint, Stage.affine(np.vstack([identity.kernel, -identity.kernel]), identity.bias)]


def evaluate(stages: Sequence[Stage], points: Any) -> Float[Array, "*points outputs"]:
    x = read_inputs(points, len(stages[0].kernel))
    for stage in stages:
        # JAX must get copies: a NumPy array that a float32 trace has captured stays rounded for it.
        stage = Stage._make(array.copy() for array in stage) if has_traced(x) else stage
        product = jnp.matmul(x, stage.kernel, precision="highest") if has_traced(x) else x @ stage.kernel
        z = product + stage.bias
        below = stage.slopes * z + (1 - stage.slopes) * stage.thresholds
        x = (jnp if has_traced(x) else np).where(z > stage.thresholds, z, below)
    return x


def as_network(stages: Sequence[Stage]) -> Network:
    """Exactly the same function. Its neurons are the bent units, in order."""
    layers: list[Layer] = []
    order = np.arange(len(stages[0].kernel))  # of the last stage's units in its layer: bent ones come first
    for stage in [*stages, _identity_after(stages[-1])] if stages[-1].bent.any() else stages:
        stage = stage._replace(kernel=stage.kernel[order])
        order = np.argsort(~stage.bent, kind="stable")
        kernel, bias, slopes, t, bent = stage.take(order)
        if t.any():
            # max(z, t) = relu(z - t) + t. Each shift is a layer of its own, so that no sum rounds.
            eye, linear = np.eye(len(t)), np.zeros(0)
            layers += [Layer(kernel, bias, linear), Layer(eye, -t, slopes[bent]), Layer(eye, t, linear)]
        else:
            layers.append(Layer(kernel, bias, slopes[bent]))
    return Network(merged(layers))


def _identity_after(stage: Stage) -> Stage:
    return Stage.affine(np.eye(len(stage.bias)), np.zeros(len(stage.bias)))
