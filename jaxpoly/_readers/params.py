"""Whatever a user passes as `params`, read as layers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from jaxpoly._errors import InputError
from jaxpoly._exact.stable import without_stable
from jaxpoly._layers.arrays import read_number
from jaxpoly._layers.frame import BoundedFrame
from jaxpoly._layers.labels import Chain
from jaxpoly._layers.layer import Layer
from jaxpoly._layers.steps import merged
from jaxpoly._readers.builder import read_function
from jaxpoly._readers.jax_models import JaxModel, as_jax_model
from jaxpoly._readers.keras_models import is_keras_model, read_keras_model
from jaxpoly._readers.onnx_models import is_onnx_model, read_onnx_model
from jaxpoly._readers.options import Options
from jaxpoly._readers.sklearn_models import is_estimator, read_estimator
from jaxpoly._readers.torch_models import is_torch_model, read_torch_model
from jaxpoly._readers.trees.chain import read_tree

# Keras comes before PyTorch, since on that back end its models are PyTorch modules too.
_OTHER_LIBRARIES = (
    (is_keras_model, read_keras_model),
    (is_torch_model, read_torch_model),
    (is_estimator, read_estimator),
    (is_onnx_model, read_onnx_model),
)


def read_params(
    params: Any,
    negative_slope: float | None,
    options: Options,
    *,
    stacked: bool = False,
    order: Iterable[str] | None = None,
) -> Chain:
    slope = read_slope(negative_slope)
    params = list(params) if isinstance(params, Iterator) else params
    layers = _read_own_function(params, options, stacked)
    if layers is None:
        return on_input(read_tree(params, slope or 0.0, stacked=stacked, order=read_order(order)), options)
    if order is not None:
        raise InputError(f"A {type(params).__name__} shows the order of its layers itself. Leave order out.")
    require_slope(layers, slope)
    return layers


def is_bare_tree(params: Any) -> bool:
    """Of what `read_params` takes: whether nothing in it shows how its arrays are used."""
    if isinstance(params, dict | list):
        return True
    return not (callable(params) or _other_librarys_reader(params) or as_jax_model(params))


def read_callable(f: Any, shape: tuple[int, ...], options: Options) -> Chain:
    """The layers of a JAX function, or of another library's model that was given as a function."""
    reader = _other_librarys_reader(f)
    return reader(f, options) if reader else read_function(f, shape, options)


def on_input(layers: Chain, options: Options) -> Chain:
    """Layers that were read without the options, held to their input shape and restricted to their slice."""
    first = layers[0]
    if options.input_shape is not None and prod(options.input_shape) != len(first.kernel):
        raise InputError(
            f"Got inputs of shape {options.input_shape}, but the network has {len(first.kernel)} inputs. "
            "Give inputs with that many elements."
        )
    if (frame := options.frame) is None:
        return layers
    step = Layer(frame.axes.reshape(len(frame.axes), -1), frame.origin.reshape(-1), np.zeros(0))
    if (sliced := Chain([step, *layers], layers.labels)).is_traced:
        return sliced
    sliced = Chain(merged(sliced), layers.labels)
    if not isinstance(frame, BoundedFrame):
        return sliced
    frame.read_another = lambda bounded: on_input(layers, options._replace(frame=bounded))
    return without_stable(sliced, frame.bounds)


def _other_librarys_reader(model: Any) -> Callable[[Any, Options], Chain] | None:
    return next((reader for is_its_model, reader in _OTHER_LIBRARIES if is_its_model(model)), None)


def _read_own_function(params: Any, options: Options, stacked: bool) -> Chain | None:
    """The layers of an object that shows what it computes, or None for a bare tree."""
    if isinstance(params, dict | list):
        return None
    if reader := _other_librarys_reader(params):
        if stacked:
            raise InputError(
                f"Got one {type(params).__name__}, not a stack. Use complex_of, or put it in a list."
            )
        return reader(params, options)
    if model := params if isinstance(params, JaxModel) else as_jax_model(params, stacked=stacked):
        return model.layers(options)
    if callable(params):
        if options.input_shape is not None:
            return read_function(params, options.input_shape, options)
        raise InputError(
            f"Got a {type(params).__name__} that holds no weights. Pass the parameters, or read a function "
            "with Network.from_function(f, input_shape)."
        )
    if _is_own_module(params):
        raise InputError(
            f"The module {type(params).__name__} has no __call__, so nothing shows how its layers are used. "
            "Pass its method to Network.from_function(f, input_shape)."
        )
    return None


def _is_own_module(value: Any) -> bool:
    """Whether this is the user's subclass of an NNX or Equinox module, and not a library's container."""
    own, *bases = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__)
    return own[0] != "flax" and not {("flax", "Module"), ("equinox", "Module")}.isdisjoint(bases)


def read_slope(negative_slope: Any) -> float | None:
    return None if negative_slope is None else read_number(negative_slope, "negative_slope")


def require_slope(layers: Sequence[Layer], slope: float | None) -> None:
    """Refuse a `negative_slope` that contradicts a network's own activation."""
    if slope is None:
        return
    for layer in layers:
        # A float32 model holds the slope that it was given rounded.
        if (others := layer.slopes[layer.slopes.astype(np.float32) != np.float32(slope)]).size:
            raise InputError(
                f"Got negative_slope={slope}, but this network has its own activation, with slope "
                f"{others[0]}. Leave negative_slope out: it is for bare parameter trees."
            )


def read_order(order: Any) -> tuple[str, ...] | None:
    if order is None:
        return None
    if isinstance(order, str | set | frozenset) or not isinstance(order, Iterable):
        raise InputError(f"order must list the layers' names from input to output, but got {order!r}.")
    return tuple("/".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in order)
