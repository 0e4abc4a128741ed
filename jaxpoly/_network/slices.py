"""The restriction of a model with many inputs to a line, a plane or a 3-space."""

from typing import Any

from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame, frame_through
from jaxpoly._layers.layer import Layer
from jaxpoly._network.network import Network, read_layers
from jaxpoly._readers.builder import read_function
from jaxpoly._readers.jax_models import as_jax_model
from jaxpoly._readers.params import read_slope, require_slope
from jaxpoly._readers.torch_modules import is_torch_module


def slice_through(model: Any, points: Any, *, negative_slope: float | None = None) -> Network:
    """The model on the line, plane or 3-space through 2, 3 or 4 of its inputs.

    `model` is a JAX function of one input, or anything that `complex_of` takes. The result's coordinates are
    orthonormal and centred on the mean of the points. Its `anchors` are the points' coordinates, and its
    `lift` and `project` convert between coordinates and inputs.
    """
    frame = frame_through(points)
    if isinstance(model, Network) or is_torch_module(model):
        layers = _restrict(read_layers(model), frame)
    elif parts := as_jax_model(model):
        layers = parts.sliced(frame)
    elif callable(model):
        layers = read_function(model, frame.origin.shape, frame)
    else:
        layers = _restrict(read_layers(model, negative_slope), frame)
    require_slope(layers, read_slope(negative_slope))
    return Network(layers, frame)


def _restrict(layers: list[Layer], frame: Frame) -> list[Layer]:
    (kernel, bias, slopes), *rest = layers
    if frame.origin.size != len(kernel):
        raise InputError(
            f"The points have shape {frame.origin.shape}, but the network has {len(kernel)} inputs. "
            "Give a list of 2 to 4 of its inputs."
        )
    axes = frame.axes.reshape(len(frame.axes), -1)
    return [Layer(axes @ kernel, frame.origin.ravel() @ kernel + bias, slopes), *rest]
