"""The restriction of a model with many inputs to a line, a plane or a space of few dimensions."""

import os
from typing import Any

from jaxpoly._domain import on_slice
from jaxpoly._layers.frame import frame_through
from jaxpoly._network.network import Network, read_layers, traits_of, with_traits
from jaxpoly._readers.files import read_file
from jaxpoly._readers.options import read_options
from jaxpoly._readers.params import on_input, read_params


def slice_through(
    model: Any, points: Any, *, negative_slope: float | None = None, logits: bool = False
) -> Network:
    """The model on the line through 2 of its inputs, the plane through 3, and so on up to 11.

    `model` is a JAX function of one input, the path of a saved model, or anything that `complex_of` takes.
    `points` has shape (n, *input_shape). `negative_slope` and `logits` are as in `Network.from_params`.

    The result has n - 1 inputs. Its coordinates are orthonormal and centred on the mean of the points. Its
    `anchors` are the points' coordinates. Its `lift` and `project` convert between coordinates and inputs.
    If the model has a `domain`, the slice's is the part of that on it.

    Raises `InputError` if the points span too few dimensions, or if the model cannot be read on them.
    """
    frame = frame_through(points)
    options = read_options(frame.origin.shape, logits, frame)
    if isinstance(model, Network):
        layers = on_input(read_layers(model, negative_slope), options)
    elif isinstance(model, str | os.PathLike):
        model = read_file(model, options, negative_slope=negative_slope)
        layers = model.layers
    else:
        layers = read_params(model, negative_slope, options)
    traits = traits_of(model)
    return with_traits(layers, traits._replace(frame=frame, domain=on_slice(traits.domain, frame)))
