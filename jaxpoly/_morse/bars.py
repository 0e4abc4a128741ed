"""The ends of some bars as smooth functions of the weights, with the pairing and the signs held fixed.

An end is F at a vertex. With the vertex's gates fixed, every unit is an affine map of the input, so the
vertex solves d linear equations, and differentiating that solve moves it as the weights do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._bits import unpack
from jaxpoly._errors import InputError
from jaxpoly._layers.steps import composed
from jaxpoly._network import Frame, Layer, Network, read_layers
from jaxpoly._problem import Skeleton
from jaxpoly._problem.problem import Output
from jaxpoly._traced.carriers import Bits, carried, widened
from jaxpoly._traced.sealed import sealed


class Choice(NamedTuple):
    """The keywords with which `complex_of` made F of the user's last layer."""

    level: float | None = None
    output: Output = None


class Source(NamedTuple):
    """How the network of a complex follows from the user's parameters."""

    network: Network
    choice: Choice


class _Ends(NamedTuple):
    """The vertex at each end of each bar. Floats travel as `Bits`, so a float32 program cannot round them."""

    gates: tuple[Any, ...]  # for each hidden layer, (n, 2, units): the factor by which a unit passes on
    neurons: tuple[Any, ...]  # for each hidden layer, (n, 2, d, units): whether equation j is that unit = 0
    planes: Any  # (n, 2, d, d + 1): the equations that no weight moves, such as walls, and zeros for the rest
    present: Bool[np.ndarray | Array, " n"]  # False for padding


class _Head(NamedTuple):
    """What lies between the user's layers and F."""

    lift: Bits  # (d + 1, inputs + 1): takes a slice's coordinates to the model's inputs, both with a final 1
    logits: Int[np.ndarray | Array, " chosen"]  # none, one, or two to subtract
    level: Bits


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Bars:
    """What `Diagram.longest` returns: a pytree that holds the pairing of some bars, and no weights."""

    _ends: _Ends
    _head: _Head

    def __call__(self, params: Any) -> Float[Array, "n 2"]:
        """The birth and the death of each bar, differentiable in `params`. Padding is (0, 0).

        Args:
            params: what was given to `complex_of`, or other weights of that architecture. The complex's
                `level`, `output` and slopes apply again. The values are those of the diagram at its own
                weights, and follow the bars for as long as no sign changes and no two values cross.

        Raises:
            InputError: if the layers of `params` have other shapes.
        """
        layers = composed(read_layers(params))
        self._check(layers, params.frame if isinstance(params, Network) else None)
        weights = carried([(layer.kernel, layer.bias) for layer in layers])
        is_slice = isinstance(params, Network) and params.frame is not None
        own_lift = carried(_lift_of(params)) if is_slice else None
        dtype = jax.dtypes.canonicalize_dtype(float)
        return sealed(_values, weights, own_lift, self._ends, self._head, dtype=dtype)

    def __repr__(self) -> str:
        return f"Bars(n={self._ends.present.shape[-1]})"

    def _check(self, layers: Sequence[Layer], frame: Frame | None) -> None:
        d, inputs = (size - 1 for size in self._head.lift.words.shape[:2])
        hidden = [flags.shape[-1] for flags in self._ends.neurons]
        given = [len(layers[0].kernel), *(layer.units for layer in layers)]
        chosen = len(self._head.logits)
        fits_output = given[-1] >= chosen if chosen else given[-1] == 1
        if frame is not None and frame.origin.size == given[0] != d:
            raise InputError(
                "These bars are of a part of a slice of full rank, whose inputs could be the slice's or its "
                "model's. Take the part with one call of slice_through, and pass the model's parameters."
            )
        if given[0] not in (d, inputs) or given[1:-1] != hidden or not fits_output:
            expected = "-".join(map(str, [inputs, *hidden, "logits" if chosen else 1]))
            raise InputError(
                f"These bars are of a {expected} network, but the parameters have the widths "
                f"{'-'.join(map(str, given))}. Pass what was given to complex_of."
            )


def bars_of(critical: Skeleton, ends: Int[np.ndarray, "bars 2"], size: int, source: Source) -> Bars:
    """`ends` are rows of `critical`, and are padded to `size` bars."""
    columns = critical.columns
    d = columns.dimension
    hidden = composed(source.network.layers)[:-1]
    _memory.require(
        2 * size * (8 + d) * sum(layer.units for layer in source.network.layers), f"{size:,} bars"
    )

    def padded(array: np.ndarray) -> np.ndarray:
        by_bar = array.reshape(len(ends), 2, *array.shape[1:])
        return np.concatenate([by_bar, np.zeros((size - len(ends), *by_bar.shape[1:]), array.dtype)])

    positive = critical.vertices.positive[ends.ravel()]
    basis = critical.vertices.basis[ends.ravel()]
    layer_bits = np.split(
        columns.bits[columns.axes :], np.cumsum([layer.neurons for layer in hidden], dtype=int)
    )
    gates = []
    neurons = []
    for layer, bits in zip(hidden, layer_bits, strict=False):
        unbent = (0, layer.units - layer.neurons)
        bent_gates = np.where(unpack(positive, bits), 1.0, layer.slopes)
        gates.append(padded(np.pad(bent_gates, [(0, 0), unbent], constant_values=1)))
        neurons.append(padded(np.pad(basis[..., None] == bits, [(0, 0), (0, 0), unbent])))
    planes = padded(_fixed_planes(critical)[basis])
    planes[len(ends) :] = np.eye(d, d + 1)  # x = 0, so that no NaN arises in padding, nor in any derivative
    return Bars(
        _Ends(carried(tuple(gates)), tuple(neurons), carried(planes), np.arange(size) < len(ends)),
        _head_of(source),
    )


def _fixed_planes(skeleton: Skeleton) -> Float[np.ndarray, "bits d+1"]:
    """The equation of each bit that is a wall or a helper's axis, and zeros for the neurons."""
    columns = skeleton.columns
    d = columns.dimension
    planes = np.zeros((len(columns.column_of_bit), d + 1))
    planes[columns.wall_bits] = skeleton.problem.domain.walls
    first = skeleton.problem.layers[0]
    planes[columns.bits[: columns.axes]] = np.vstack([first.kernel, first.bias]).T[: columns.axes]
    return planes


def _lift_of(network: Network) -> Float[np.ndarray, "coordinates inputs"]:
    d = network.widths[0]
    lift = np.eye(d + 1)
    if (frame := network.frame) is None:
        return lift
    return np.hstack([np.vstack([frame.axes.reshape(d, -1), frame.origin.ravel()]), lift[:, -1:]])


def _head_of(source: Source) -> _Head:
    output = source.choice.output
    logits = np.ravel(() if output is None else output).astype(np.int32)
    return _Head(carried(_lift_of(source.network)), logits, carried(source.choice.level or 0.0))


def _values(
    weights: Sequence[tuple[Any, Any]], own_lift: Bits | None, ends: _Ends, head: _Head, *, dtype: Any
) -> Float[Array, "n 2"]:
    *hidden, last = widened(weights)
    equations = widened(ends.planes)
    d = equations.shape[-2]
    constant = np.eye(d + 1)[:, -1:]

    # Each unit is a column: its gradient, then its value at the origin. The parameters may be a slice's own.
    lift = widened(head.lift)
    maps = lift[:, :-1] if len([*hidden, last][0][0]) == lift.shape[1] - 1 else np.eye(d + 1, d)
    if own_lift is not None and own_lift.words.shape[:2] == lift.shape:
        # A slice of full rank has the shapes of its model, so only its frame tells it apart.
        maps = jnp.where((widened(own_lift) == lift).all(), np.eye(d + 1, d), maps)
    for (kernel, bias), gates, neurons in zip(hidden, widened(ends.gates), ends.neurons, strict=True):
        maps = maps @ kernel + constant * bias
        equations += jnp.where(neurons[..., None, :], maps[..., None, :, :], 0).sum(-1)
        maps = maps * gates[..., None, :]
    logits = maps @ last[0] + constant * last[1]
    if len(head.logits):
        logits = logits.at[..., head.logits].get(mode="fill", fill_value=np.nan)
    output = logits[..., 0] - logits[..., 1:].sum(-1)

    # Rows of one size let the solve choose its pivots well, however the neurons are scaled.
    equations /= jax.lax.stop_gradient(jnp.abs(equations[..., :d]).max(-1, keepdims=True))
    points = jnp.linalg.solve(equations[..., :d], -equations[..., d:])[..., 0]
    values = (output[..., :d] * points).sum(-1) + output[..., d] - widened(head.level)
    return jnp.where(ends.present[:, None], values, 0).astype(dtype)
