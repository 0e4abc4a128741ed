"""The model that the command line names, and what the report says about it."""

import logging
import os
import sys
from argparse import Namespace

import numpy as np

from jaxpoly._caches import remembered
from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame, frame_through
from jaxpoly._readers.files import SavedModel, read_file
from jaxpoly._readers.options import read_options


def read_frame(options: Namespace) -> Frame:
    """Of the slice through the points in the file that `--slice` names."""
    if options.input_shape is not None:
        raise InputError("The points of --slice show the shape of an input. Leave --input-shape out.")
    try:
        with options.slice.open("rb") as stream:
            points = np.lib.format.read_array(stream)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--slice could not read '{options.slice}' ({error}). Give one array, saved by numpy.save."
        ) from error
    return frame_through(points)


def read_model(options: Namespace, frame: Frame | None = None) -> SavedModel:
    # This process is ours, so it can run Keras on JAX and spare the reader a second one.
    os.environ.setdefault("KERAS_BACKEND", "jax")
    if options.model.is_dir():
        _quieten_orbax()
    return read_file(
        options.model,
        read_options(options.input_shape if frame is None else frame.origin.shape, options.logits, frame),
        key=options.key,
        layout=options.layout,
        order=options.order,
        negative_slope=options.negative_slope,
    )


def common_slope(model: SavedModel, given_slope: float | None) -> float | None:
    """The negative slope of every neuron, or None if they differ."""
    if not model.records_activations:
        return given_slope or 0.0
    slopes = np.unique(np.concatenate([layer.slopes for layer in model.layers]))
    return None if len(slopes) > 1 else float(slopes.sum())


def activation(model: SavedModel, given_slope: float | None) -> str:
    if not model.records_activations and given_slope is None:
        return "ReLU (assumed: a file does not record it)"
    if not model.records_activations:
        return f"negative slope {given_slope:g}"
    if not any(layer.neurons for layer in model.layers):
        return "none (read from the file)"
    slope = common_slope(model, given_slope)
    kind = "mixed slopes" if slope is None else f"negative slope {slope:g}" if slope else "ReLU"
    return f"{kind} (read from the file)"


@remembered  # so it runs once
def _quieten_orbax() -> None:
    """When one read fails, each that is still under way would print a traceback, at any later time."""
    import orbax.checkpoint  # noqa: F401  (it sets up the loggers)

    for name in "absl", "asyncio":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if "loop is closed" in str(event.exc_value) else report(event)
