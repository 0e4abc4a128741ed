"""The network and the domain that the flags of `jaxpoly analyze` name."""

import logging
import os
import sys
from argparse import Namespace

import numpy as np

from jaxpoly._caches import remembered
from jaxpoly._domain import Box, GivenDomain, Polyhedron, split_pins
from jaxpoly._domain.domain import box_walls
from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame, frame_through
from jaxpoly._network import Network, traits_of, with_traits
from jaxpoly._network.slices import domain_on, frame_for, sliced
from jaxpoly._readers.files import SavedModel, read_file
from jaxpoly._readers.options import read_options


def read_network(options: Namespace) -> tuple[SavedModel, Network]:
    """Where the flags give no domain, this fills them in with the model's own, or with the slice's hull."""
    if options.slice is None:
        model = _read_model(options, options.input_shape, None)
        options.box = options.box or model.domain
        return model, with_traits(model.layers, traits_of(model))
    frame = _read_frame(options)
    domain = domain_of(options, len(frame.axes)) or domain_on(frame, "hull")
    if isinstance(domain, Box):
        options.box = domain
    elif domain is not None and options.halfspace is None:
        options.halfspace = np.column_stack([domain.normals, domain.offsets]).tolist()
    model = _read_model(options, frame.origin.shape, frame_for(frame, domain))
    return model, sliced(model, model.layers, frame, domain)


def domain_of(options: Namespace, inputs: int) -> GivenDomain:
    """With both flags, the box's 2d walls follow the half-spaces."""
    if options.halfspace is None:
        return options.box
    if wrong := [row for row in options.halfspace if len(row) != inputs + 1]:
        raise InputError(
            f"--halfspace needs {inputs + 1} numbers, one for each input and then the bound, not {wrong[0]}."
        )
    rows = np.array(options.halfspace)
    if options.box is not None:
        if split_pins(options.box, inputs)[0] is not None:
            raise InputError(
                "--halfspace cannot go with a --box that pins an input, since a polyhedron must not be flat. "
                "Give that input a range, or leave the half-spaces out."
            )
        walls = box_walls(options.box.bounds(inputs))
        rows = np.vstack([rows, np.column_stack([-walls[:, :-1], walls[:, -1]])])
    return Polyhedron(rows[:, :-1], rows[:, -1])


def _read_frame(options: Namespace) -> Frame:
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


def _read_model(options: Namespace, shape: tuple[int, ...] | None, frame: Frame | None) -> SavedModel:
    # This process is ours, so it can run Keras on JAX and spare the reader a second one.
    os.environ.setdefault("KERAS_BACKEND", "jax")
    if options.model.is_dir():
        _quieten_orbax()
    keywords = {name: getattr(options, name) for name in ("key", "layout", "order", "negative_slope")}
    return read_file(options.model, read_options(shape, options.logits, frame), **keywords)


@remembered  # so it runs once
def _quieten_orbax() -> None:
    """When one read fails, each that is still under way would print a traceback, at any later time."""
    import orbax.checkpoint  # noqa: F401  (it sets up the loggers)

    for name in "absl", "asyncio":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if "loop is closed" in str(event.exc_value) else report(event)
