"""The ends of some bars as smooth functions of the weights, with the pairing and the signs held fixed.

An end is F at a vertex, which moves with the weights as in `_traced.implicit`. It is known by its neurons
alone, so the weights may be read in another form, with other linear steps or with all stable neurons kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxpoly import _memory
from jaxpoly._bits import unpack
from jaxpoly._errors import InputError
from jaxpoly._float64.carriers import Bits, carried, widened
from jaxpoly._float64.sealed import sealed
from jaxpoly._kernel import arrays
from jaxpoly._layers.arrays import has_traced
from jaxpoly._layers.labels import Stable
from jaxpoly._layers.steps import composed
from jaxpoly._network import Frame, Layer, Network, read_layers, traits_of
from jaxpoly._problem import Skeleton
from jaxpoly._problem.problem import Output
from jaxpoly._traced.implicit import NO_NEURON, Bases, solved


class Choice(NamedTuple):
    """The keywords with which `complex_of` made F of the user's last layer."""

    level: float | None = None
    output: Output = None


class Source(NamedTuple):
    """How the network of a complex follows from the user's parameters."""

    network: Network
    choice: Choice


class _Ends(NamedTuple):
    """The vertex at each end of each bar. The model's hidden neurons are numbered from 0."""

    positive: Bool[Any, "ends neurons"]
    basis: Int[Any, "ends d"]  # NO_NEURON for a plane that no weight moves, such as a wall
    planes: Bits  # (ends, d, d + 1): the equations of those, and zeros for the neurons
    present: Bool[Any, " ends"]  # False for padding


class _Head(NamedTuple):
    """What lies between the user's layers and F."""

    lift: Bits  # (d + 1, inputs): takes a slice's coordinates, with a final 1, to the model's inputs
    slopes: list[Bits]  # of each hidden layer's neurons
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
        layers, traits = read_layers(params), traits_of(params)
        widths = [layer.neurons for layer in layers if layer.neurons]
        neurons = np.arange(sum(widths), dtype=np.int32)
        if traits.stable and widths != self._widths():
            widths = [len(own.signs) for own in traits.stable]
            neurons = np.flatnonzero(np.concatenate([own.signs for own in traits.stable]) == 0).astype(
                np.int32
            )
        inputs, frame = len(layers[0].kernel), traits.frame
        self._check([inputs, *widths, layers[-1].units], frame)
        if traits.is_assumed and not isinstance(params, Network):  # bare weights do not show their slopes
            layers[:-1] = map(
                Layer, *zip(*(layer[:2] for layer in layers[:-1]), strict=True), self._head.slopes
            )
        is_lifted = inputs == self._head.lift.shape[1] and not has_traced(frame)
        own_lift = carried(_lift_of(frame, inputs)) if frame and is_lifted else None
        arguments = carried(layers), neurons, own_lift, self._ends, self._head
        return sealed(_values, *arguments, is_lifted=is_lifted, dtype=jax.dtypes.canonicalize_dtype(float))

    def __repr__(self) -> str:
        return f"Bars(n={self._ends.present.shape[-1] // 2})"

    def _widths(self) -> list[int]:
        return [own.shape[-1] for own in self._head.slopes]

    def _check(self, given: list[int], frame: Frame | None) -> None:
        d, inputs = self._ends.basis.shape[-1], self._head.lift.shape[-1]
        chosen = len(self._head.logits)
        fits_output = given[-1] >= chosen if chosen else given[-1] == 1
        if frame is not None and np.prod(frame.origin.shape) == given[0] != d:
            raise InputError(
                "These bars are of a part of a slice of full rank, whose inputs could be the slice's or its "
                "model's. Take the part with one call of slice_through, and pass the model's parameters."
            )
        if given[0] not in (d, inputs) or given[1:-1] != self._widths() or not fits_output:
            expected = "-".join(map(str, [inputs, *self._widths(), "logits" if chosen else 1]))
            raise InputError(
                f"These bars are of a {expected} network, but the parameters have the widths "
                f"{'-'.join(map(str, given))}. Pass what was given to complex_of."
            )


def bars_of(critical: Skeleton, ends: Int[np.ndarray, "bars 2"], size: int, source: Source) -> Bars:
    """`ends` are rows of `critical`, and are padded to `size` bars."""
    network, (level, output) = source
    columns = critical.columns
    hidden = traits_of(network).stable or [
        Stable(np.zeros(layer.neurons), layer.slopes) for layer in network.layers if layer.neurons
    ]
    signs = np.concatenate([np.zeros(0), *(own.signs for own in hidden)])
    _memory.require(2 * size * (8 + columns.dimension) * (len(signs) + 64), f"{size:,} bars")

    padded = partial(arrays.padded, size=2 * size)

    bits = columns.bits[columns.axes :][: columns.hidden]
    positive = np.tile(signs > 0, (ends.size, 1))
    positive[:, signs == 0] = unpack(critical.vertices.positive[ends.ravel()], bits)
    neuron_of_bit = np.full(len(columns.column_of_bit), NO_NEURON, np.int32)
    neuron_of_bit[bits] = np.flatnonzero(signs == 0)
    basis = critical.vertices.basis[ends.ravel()]
    planes = carried(padded(_fixed_planes(critical)[basis]))
    lift = _lift_of(network.frame, columns.dimension)
    logits = np.ravel(() if output is None else output).astype(np.int32)
    return Bars(
        _Ends(padded(positive), padded(neuron_of_bit[basis]), planes, np.arange(2 * size) < ends.size),
        _Head(carried(lift), carried([own.slopes for own in hidden]), logits, carried(level or 0.0)),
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


def _lift_of(frame: Frame | None, d: int) -> Float[np.ndarray, "coordinates inputs"]:
    return np.eye(d + 1, d) if frame is None else np.vstack([frame.axes.reshape(d, -1), frame.origin.ravel()])


def _values(
    given: Sequence[Layer],
    neurons: Int[Array, " kept"],
    own_lift: Bits | None,
    ends: _Ends,
    head: _Head,
    *,
    is_lifted: bool,
    dtype: Any,
) -> Float[Array, "n 2"]:
    """`neurons` numbers those of the given layers. `own_lift` is their frame, if they are a slice."""
    layers = widened(given)
    if is_lifted:
        lift = widened(head.lift)
        if own_lift is not None and own_lift.shape == lift.shape:
            # A slice of full rank has the shapes of its model, so only its frame tells it apart.
            lift = jnp.where((widened(own_lift) == lift).all(), np.eye(*lift.shape), lift)
        layers = [Layer(lift[:-1], lift[-1], np.zeros(0)), *layers]
    layers = composed(layers)
    positive = ends.positive.T[neurons]
    places = jnp.full(ends.positive.shape[1] + 1, NO_NEURON).at[neurons].set(jnp.arange(len(neurons)))
    values = solved(
        layers, Bases(places[ends.basis.T], widened(ends.planes).T, positive, ends.present)
    ).points
    for layer in layers:
        is_positive, positive = jnp.split(positive, [layer.neurons])
        values = layer.kernel.T @ values + layer.bias[:, None]
        values = values.at[: layer.neurons].multiply(jnp.where(is_positive, 1, layer.slopes[:, None]))
    if len(head.logits):
        values = values.at[head.logits].get(mode="fill", fill_value=np.nan)
    output = values[0] - values[1:].sum(0) - widened(head.level)
    return jnp.where(ends.present, output, 0).reshape(-1, 2).astype(dtype)
