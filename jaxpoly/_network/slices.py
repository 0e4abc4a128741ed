"""The restriction of a model with many inputs to a line, a plane or a space of few dimensions."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxpoly._domain import (
    Box,
    GivenDomain,
    Polyhedron,
    TracedHull,
    is_traced_domain,
    on_slice,
    part_of,
    read_domain,
)
from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy, has_traced, is_traced
from jaxpoly._layers.frame import BoundedFrame, Frame, frame_through, frames_around, within
from jaxpoly._layers.labels import Chain
from jaxpoly._network.network import Network, read_chain, traits_of, with_traits
from jaxpoly._readers.files import read_file
from jaxpoly._readers.options import Options, read_options
from jaxpoly._readers.params import on_input, read_params


def slice_through(
    model: Any,
    points: Any,
    *,
    domain: GivenDomain | str = None,
    negative_slope: float | None = None,
    logits: bool = False,
) -> Network:
    """The model on the line through 2 of its inputs, the plane through 3, and so on up to 11.

    `model` is a JAX function of one input, the path of a saved model, or anything that `complex_of` takes.
    `points` has shape (n, *input_shape). `negative_slope` and `logits` are as in `Network.from_params`.
    `domain` is "hull" for the convex hull of the points, or a `Box` or `Polyhedron` in the slice's
    coordinates. If it is bounded, the model is reduced to the neurons that may bend, as in `slice_around`.

    The result has n - 1 inputs. Its coordinates are orthonormal and centred on the mean of the points. Its
    `anchors` are the points' coordinates. Its `lift` and `project` convert between coordinates and inputs.
    Its `domain` is the given one, or else the part of the model's own that lies on the slice.

    The weights, the points and a box's bounds may be traced. All neurons are then kept.

    Raises `InputError` if the points span too few dimensions, or if the model cannot be read on them.
    Raises `TooLargeError` if the model is too large for the domain.
    """
    frame = frame_through(points)
    return next(_slices(model, [frame], domain_on(frame, domain), negative_slope, logits))


def slice_around(
    model: Any,
    point: Any,
    directions: Any,
    radius: float,
    *,
    negative_slope: float | None = None,
    logits: bool = False,
) -> Any:
    """The model at `point + t @ axes`, for t in [-radius, radius]^k, with only the neurons that may bend.

    `directions` has shape (k, *input_shape), and the axes are those, made orthonormal in turn. The other
    arguments are as in `slice_through`. The result is a `Network`, and that box is its `domain`.

    If `point` is a stack of shape (n, *input_shape), the result is a list of n networks, which
    `complexes_of` takes. The model's graph is then read only once.

    The weights, the point, the directions and the radius may be traced. All neurons are then kept.

    Raises `InputError` if the directions span too few dimensions, or if the model cannot be read.
    Raises `TooLargeError` if too many neurons may bend, and names a radius that would do.
    """
    size: Any = radius if is_traced(radius) else as_numpy(radius, "radius").astype(np.float64)
    if size.ndim or not (is_traced(size) or 0 < size < np.inf):
        raise InputError(f"radius must be one finite number above 0, but got {radius!r}.")
    frames = frames_around(point, directions)
    if isinstance(frames, Frame):
        return next(_slices(model, [frames], Box(-size, size), negative_slope, logits))
    return list(_slices(model, frames, Box(-size, size), negative_slope, logits))


def domain_on(frame: Frame, given: Any) -> Any:
    if isinstance(given, Box | Polyhedron | None):
        return given
    if not isinstance(given, str) or given != "hull":
        raise InputError(f'domain must be "hull", a Box, a Polyhedron or None, but got {given!r:.80}.')
    points: Any = frame.anchors
    if is_traced(points):
        return TracedHull(points)
    return Box(points.min(), points.max()) if len(frame.axes) == 1 else Polyhedron.hull(points)


def frame_for(frame: Frame, domain: GivenDomain) -> Frame:
    """What a reader needs to know of a slice with this domain."""
    if has_traced(frame) or is_traced_domain(domain):
        return frame
    inputs = len(frame.axes)
    return within(
        frame, domain.bounds(inputs) if isinstance(domain, Box) else read_domain(domain, inputs).bounds
    )


def sliced(model: Any, layers: Any, frame: Frame, domain: GivenDomain) -> Network:
    """From the layers that were read on this frame."""
    traits = traits_of(model)
    if traits.domain and (has_traced(frame) or any(map(is_traced_domain, (traits.domain, domain)))):
        raise InputError(
            "The model has a domain of its own, in which a traced slice cannot be checked to lie. Slice the "
            "original model, or Network(model.layers) if that is the model there too."
        )
    domain = part_of(on_slice(traits.domain, frame), domain, len(frame.axes))
    return with_traits(layers, traits._replace(frame=frame, domain=domain))


def _slices(
    model: Any, frames: Sequence[Frame], domain: GivenDomain, negative_slope: float | None, logits: bool
) -> Iterator[Network]:
    source, first, whole = model, None, None
    for frame in frames:
        bounded = frame_for(frame, domain)
        options = read_options(frame.origin.shape, logits, bounded)
        if has_traced(frame):  # the model is read on all its inputs, and the slice is a step before those
            whole = whole or _read(model, negative_slope, options._replace(frame=None))
            source, layers = whole[0], on_input(whole[1], options)
        elif isinstance(first, BoundedFrame) and isinstance(bounded, BoundedFrame) and first.read_another:
            layers = first.read_another(bounded)
        else:
            source, layers = _read(model, negative_slope, options)
        first = first or bounded
        yield sliced(source, layers, frame, domain)


def _read(model: Any, negative_slope: float | None, options: Options) -> tuple[Any, Chain]:
    """What shows the model's traits, and its layers."""
    if isinstance(model, Network):
        return model, on_input(read_chain(model, negative_slope), options)
    if isinstance(model, str | os.PathLike):
        saved = read_file(model, options, negative_slope=negative_slope)
        return saved, saved.layers
    return model, read_params(model, negative_slope, options)
