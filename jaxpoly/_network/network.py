"""A piecewise linear function, as a chain of dense layers in float64."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxpoly._domain import Box, GivenDomain, is_traced_domain, read_domain
from jaxpoly._errors import InputError
from jaxpoly._float64.carriers import Wide, narrowed
from jaxpoly._layers.arrays import (
    is_traced,
    namespace,
    read_inputs,
    read_weights,
    require_finite,
)
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.labels import Chain, Labels, as_table, labels_of
from jaxpoly._layers.layer import Layer
from jaxpoly._network.traits import Traits
from jaxpoly._readers.files import SavedModel, read_file
from jaxpoly._readers.options import Options, read_options, read_shape
from jaxpoly._readers.params import (
    is_bare_tree,
    on_input,
    read_callable,
    read_params,
    read_slope,
    require_slope,
)
from jaxpoly._readers.sklearn_models import is_multilabel


class Network:
    """A chain of dense layers in float64. Results are exact for these weights.

    Make one with `from_params`, `from_function`, `from_file`, `jaxpoly.slice_through` or
    `jaxpoly.slice_around`. Its arrays are read-only. Inside `jit` or `grad` they may be traced, and the
    network is then for `complex_of(..., size=...)` and for the bars of a diagram.

    Args:
        layers: `Layer` tuples, as another network's `layers` gives them.
        frame: a slice's `frame`, or None.
        domain: the `Box` or `Polyhedron` on which the layers are the model, or None if they are everywhere.

    Raises:
        InputError: if the layers' shapes do not chain, or a weight is not finite.
    """

    def __init__(
        self, layers: Iterable[Layer], frame: Frame | None = None, domain: GivenDomain = None
    ) -> None:
        self._layers = tuple(_frozen_layer(layer, i) for i, layer in enumerate(layers))
        _check_chain(self._layers)
        inputs = len(self._layers[0].kernel)
        if domain is not None and not is_traced_domain(domain):  # these refuse one that does not fit
            domain.bounds(inputs) if isinstance(domain, Box) else read_domain(domain, inputs)
        self._is_traced = any(is_traced(array) for layer in self._layers for array in layer)
        self._traits = Traits(None if frame is None else _frozen_frame(frame, inputs), domain)

    @classmethod
    def from_params(
        cls,
        params: Any,
        *,
        negative_slope: float | None = None,
        order: Iterable[str] | None = None,
        input_shape: int | Sequence[int] | None = None,
        logits: bool = False,
    ) -> "Network":
        """Read a parameter tree, or a Flax, Equinox, PyTorch, Keras, scikit-learn or ONNX model.

        `negative_slope` gives a bare parameter tree the activation `x if x > 0 else negative_slope * x`.
        `order` names such a tree's layers from input to output, where shapes and numbers leave that open.
        `input_shape` is the shape of one input, with no batch axis, for a model that does not show it.
        The network takes that input flattened.
        `logits` drops a final sigmoid, tanh, softmax or log-softmax. A scikit-learn classifier is always read
        as its logits.

        Raises `InputError` for a model that is not continuous and piecewise linear, and names the operation.
        Raises `TooLargeError` if it needs over 2^27 weights as dense layers.
        """
        options = read_options(input_shape, logits)
        if not isinstance(params, Network):
            return with_traits(read_params(params, negative_slope, options, order=order), traits_of(params))
        if order is not None:
            raise InputError("A Network's layers are in order already. Leave order out.")
        on_input(read_chain(params, negative_slope), options)
        return params

    @classmethod
    def from_function(
        cls, f: Callable[[Any], Any], input_shape: int | Sequence[int], *, logits: bool = False
    ) -> "Network":
        """Read a continuous piecewise linear JAX function of one input, from the operations it performs.

        `input_shape` is the shape of that input, with no batch axis. The network takes it flattened, and
        gives the output flattened. Each kink is a neuron, and the result is checked against `f` itself.
        `logits` and the errors are as in `from_params`.
        """
        if not callable(f):
            raise InputError(
                f"from_function needs a function, but got a {type(f).__name__}. Use from_params."
            )
        shape = read_shape(input_shape)
        traits = Traits(domain=f.domain if isinstance(f, Network) else None)
        return with_traits(read_callable(f, shape, read_options(shape, logits)), traits)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        key: str | None = None,
        layout: str | None = None,
        order: Iterable[str] | None = None,
        negative_slope: float | None = None,
        input_shape: int | Sequence[int] | None = None,
        logits: bool = False,
    ) -> "Network":
        """Read a saved model, as `jaxpoly analyze` does. Nothing is unpickled, and no stored code runs.

        ONNX, Keras and `.nnet` files record their graph. A `.nnet` network takes and gives values in their
        own units, and has the bounds in the header, which clip its inputs, as its `domain`. Safetensors, Flax
        msgpack, Orbax and `.npz` files hold bare weights, which are read as a chain of dense ReLU layers.

        `key` picks a part of a file of weights, such as "ema/params", or one output of an ONNX model.
        `layout` is "in-out" or "out-in": the axes of bare weights that fit either way round.
        The other keywords are as in `from_params`.

        Raises `InputError` for a file that is missing, damaged or ambiguous, or whose model cannot be read.
        """
        options = read_options(input_shape, logits)
        saved = read_file(path, options, key=key, layout=layout, order=order, negative_slope=negative_slope)
        return with_traits(saved.layers, traits_of(saved))

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Each layer's `kernel[in, out]`, `bias` and the `slopes` of its neurons.

        A hidden layer without neurons is a linear step that would round if it were folded into the next.
        """
        return narrowed(self._layers) if self._is_traced else self._layers

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of inputs, of neurons in each hidden layer that has some, and of outputs."""
        hidden = (layer.neurons for layer in self.layers if layer.neurons)
        return (self.layers[0].kernel.shape[0], *hidden, self.layers[-1].units)

    @property
    def neurons(self) -> dict[str, np.ndarray]:
        """Arrays of shape (N,), with a row for each sign column.

        "layer" counts from 1 as `widths` does, with the outputs last. "name" is that of the module or node
        whose output the neuron bends, or "" if the model shows none. "unit" is its flat index there.
        """
        return as_table(self._labels())

    @property
    def frame(self) -> Frame | None:
        """A slice's `origin`, `axes` and `anchors`. None for any other network."""
        return narrowed(self._traits.frame)

    @property
    def domain(self) -> GivenDomain:
        """The `Box` or `Polyhedron` on which this network is the model, or None if it is everywhere.

        Every entry point takes it by default, takes any part of it, and refuses one that reaches beyond.
        """
        return self._traits.domain

    @property
    def anchors(self) -> Float[Any, "points d"]:
        """(points, d): the coordinates of the inputs that define a slice. Others raise `InputError`."""
        return self._slice_frame().anchors

    def lift(self, coordinates: ArrayLike) -> Float[Any, "..."]:
        """The original model's inputs (..., *input_shape) at a slice's `coordinates` (..., d).

        Raises:
            InputError: for another shape, or if this network is not a slice.
        """
        origin, axes, _ = self._slice_frame()
        points = read_inputs(coordinates, len(axes))
        return origin + namespace(points, axes).tensordot(points, axes, 1)

    def project(self, inputs: ArrayLike) -> Float[Any, "*points d"]:
        """The coordinates (..., d) of a slice's nearest points to the model's `inputs` (..., *input_shape).

        Raises:
            InputError: for another shape, or if this network is not a slice.
        """
        origin, axes, _ = self._slice_frame()
        shifts = read_inputs(inputs, *origin.shape) - origin
        xp = namespace(shifts, axes)
        return xp.tensordot(shifts, xp.moveaxis(axes, 0, -1), origin.ndim)

    def with_layers(self, layers: Iterable[Layer]) -> "Network":
        """Other layers on the same inputs. The frame and domain stay. The errors are the constructor's."""
        return Network(layers, self._traits.frame, self.domain)

    def __call__(self, points: ArrayLike) -> Float[Any, "*points outputs"]:
        """The outputs (..., outputs) at `points` (..., d), in float64. Traced ones go through JAX instead.

        Raises:
            InputError: for points of another shape.
        """
        x = read_inputs(points, self.widths[0])
        for layer in self.layers:
            if self._is_traced or is_traced(x):
                # Copies, since JAX remembers the precision in which it first met a NumPy array.
                layer = Layer(*(part.copy() for part in layer))
            x = layer.activate(x @ layer.kernel + layer.bias)
        return x

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return with_traits, (self.layers, self._traits)  # the constructor makes the copies read-only again

    def __repr__(self) -> str:
        notes = ["-".join(map(str, self.widths))]
        slopes = np.unique(np.concatenate([layer.slopes for layer in self.layers]))
        if slopes.any():
            notes.append(f"negative_slope={slopes[0]:g}" if len(slopes) == 1 else "mixed slopes")
        if carried := sum(layer.units - layer.neurons for layer in self.layers if layer.neurons):
            notes.append(f"{carried} carried")
        if self.frame is not None:
            notes.append(f"slice of inputs of shape {self.frame.origin.shape}")
        if self.domain is not None:
            notes.append("with a domain")
        if self._traits.is_assumed:
            notes.append("taken as a chain of ReLU layers")
        return f"Network({', '.join(notes)})"

    def _labels(self) -> tuple[Labels, ...]:
        return self._traits.labels or tuple(labels_of("", np.arange(width)) for width in self.widths[1:])

    def _slice_frame(self) -> Frame:
        if self.frame is None:
            raise InputError(f"{self!r} is not a slice. Only slice_through and slice_around give a frame.")
        return self.frame


def traits_of(params: Any) -> Traits:
    """Of a file that was read, or of anything that `complex_of` takes."""
    if isinstance(params, Network):
        return params._traits
    if isinstance(params, SavedModel):
        return Traits(domain=params.domain, is_assumed=not params.records_activations)
    return Traits(is_assumed=is_bare_tree(params), is_multilabel=is_multilabel(params))


def with_traits(layers: Iterable[Layer], traits: Traits) -> Network:
    """A `Chain` brings its own labels."""
    network = Network(layers, traits.frame, traits.domain)
    if isinstance(layers, Chain):
        traits = traits._replace(labels=layers.labels, stable=layers.stable)
    network._traits = traits._replace(frame=network._traits.frame)
    return network


def read_layers(params: Any, negative_slope: float | None = None) -> list[Layer]:
    """As a plain list, which JAX takes for a tree."""
    return list(read_chain(params, negative_slope))


def read_chain(params: Any, negative_slope: float | None = None, *, stacked: bool = False) -> Chain:
    """The layers of anything that `complex_of` takes, as finite float64 copies. Traced ones stay as they are.

    With `stacked`, every array has a leading axis over networks.
    """
    if not isinstance(params, Network):
        return read_params(params, negative_slope, Options(), stacked=stacked)
    if stacked:
        raise InputError(f"Got the single {params!r}, not a stack. Use complex_of, or put it in a list.")
    require_slope(params.layers, read_slope(negative_slope))
    return Chain(params._layers, params._labels())


def _frozen(value: Any, name: str) -> Any:
    if type(value) is np.ndarray and value.dtype == np.float64:
        require_finite(value, name)
        # Sharing what is frozen already saves copying the large kernels of a convolution.
        array = value if value.base is None and not value.flags.writeable else value.copy()
    elif is_traced(value):
        return value if isinstance(value, Wide) else read_weights(value, name)
    else:
        array = read_weights(value, name)
    array.setflags(write=False)
    return array


def _frozen_layer(layer: Layer, index: int) -> Layer:
    if not isinstance(layer, tuple) or len(layer) != len(Layer._fields):
        raise InputError(
            "Network takes (kernel, bias, slopes) layers. For parameters, use Network.from_params."
        )
    if is_traced(layer[2]):
        raise InputError(f"Layer {index}'s slopes are traced. Read a function with Network.from_function.")
    return Layer(
        *(_frozen(a, f"Layer {index}'s {name}") for name, a in zip(Layer._fields, layer, strict=True))
    )


def _frozen_frame(frame: Frame, dimension: int) -> Frame:
    origin, axes, anchors = (_frozen(array, "The slice's frame") for array in frame)
    if not origin.shape or axes.shape != (dimension, *origin.shape) or anchors.shape[1:] != (dimension,):
        raise InputError(
            f"A frame with an origin {origin.shape}, axes {axes.shape} and anchors {anchors.shape} "
            f"does not fit a network with {dimension} inputs."
        )
    return Frame(origin, axes, anchors)


def _check_chain(layers: tuple[Layer, ...]) -> None:
    if not layers:
        raise InputError("A Network needs at least one layer, but got none.")
    for i, (kernel, bias, slopes) in enumerate(layers):
        if len(kernel.shape) != 2 or 0 in kernel.shape or bias.shape != kernel.shape[1:] or slopes.ndim != 1:
            raise InputError(
                f"Layer {i} has a kernel {kernel.shape}, a bias {bias.shape} and slopes {slopes.shape}, "
                "but expected (inputs, units), (units,) and (neurons,), with some inputs and units."
            )
        if i and len(kernel) != layers[i - 1].units:
            raise InputError(f"Layer {i} takes {len(kernel)} inputs, but is given {layers[i - 1].units}.")
        if len(slopes) > (len(bias) if i + 1 < len(layers) else 0):
            raise InputError(
                f"Layer {i} has {len(slopes)} slopes. Expected at most one a unit, and none in the last."
            )
