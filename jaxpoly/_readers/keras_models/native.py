"""A Keras model on the JAX or the PyTorch back end, read by the reader for that library."""

import warnings
from functools import partial
from typing import Any

from jaxpoly._errors import InputError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.builder import read_function, unreadable
from jaxpoly._readers.options import GIVE_SHAPE, Feed, Options, find_feed
from jaxpoly._readers.torch_models import read_torch_model

BACK_ENDS = ("jax", "torch")


def read_natively(model: Any, options: Options) -> Chain:
    """On the JAX or the PyTorch back end, by the reader for that library."""
    import keras

    shape = feed_of(model, options).shape
    if keras.backend.backend() == "torch":
        return read_torch_model(model, options._replace(input_shape=shape[1:]))
    # A model whose one input is in a list or a dict warns when it is given the bare array.
    with warnings.catch_warnings(action="ignore"):
        return read_function(partial(model, training=False), shape, options)


def feed_of(model: Any, options: Options) -> Feed:
    if not model.built:
        raise InputError(f"The Keras model '{model.name}' has no weights yet. Build, load or train it first.")
    inputs = getattr(model, "inputs", None) or ()
    outputs = getattr(model, "outputs", None) or ()
    if len(inputs) > 1 or len(outputs) > 1:
        raise unreadable(
            f"it has {len(inputs)} inputs and {len(outputs)} outputs, and not one of each",
            "Make a keras.Model with one input, and the output that you want to analyse.",
        )
    # A subclassed model remembers only the shape that it was built for.
    shape = inputs[0].shape if inputs else (model.get_build_config() or {}).get("input_shape")
    if shape is not None:
        return find_feed((None, *shape[1:]), options.input_shape, first_output_axis=None)
    if options.input_shape is None:
        raise InputError(f"The Keras model '{model.name}' does not show the shape of its input. {GIVE_SHAPE}")
    return Feed((1, *options.input_shape))
