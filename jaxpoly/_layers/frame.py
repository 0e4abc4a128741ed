"""Orthonormal coordinates on the line, plane or space through a few inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxpoly._errors import InputError
from jaxpoly._float64.carriers import carried, in_float64, widened
from jaxpoly._layers.arrays import as_numpy, has_traced, is_traced, namespace, read_weights
from jaxpoly._layers.labels import Chain

# Directions shorter than this, relative to the points' size, are float32 rounding and not data.
_FLAT = 4 * float(np.finfo(np.float32).eps)
_MAX_AXES = 10  # The most that a complex can have.


class Frame(NamedTuple):
    """The input at coordinates c is `origin + c @ axes`. `anchors` are the defining points' coordinates.

    Inside the library, an array that is worked out from traced ones is `Wide`.
    """

    origin: Float[np.ndarray, "*input"]
    axes: Float[np.ndarray, "d *input"]
    anchors: Float[np.ndarray, "points d"]


class BoundedFrame(Frame):
    """A frame on which a model is wanted only within a box of coordinates, its `bounds`.

    A reader that is given one leaves `read_another` on it, which needs no second look at the model's graph.
    """

    bounds: Float[np.ndarray, "2 d"]
    read_another: Callable[["BoundedFrame"], Chain] | None = None


def within(frame: Frame, bounds: Float[np.ndarray, "2 d"] | None = None) -> Frame:
    """A `BoundedFrame`, if the bounds are finite."""
    if bounds is None or not np.isfinite(bounds).all():
        return frame
    bounded = BoundedFrame(*frame)
    bounded.bounds = bounds
    return bounded


def halves(box: Float[np.ndarray, "2 d"]) -> Float[np.ndarray, "2 2 d"]:
    """Cut across its longest side."""
    axis, parts = np.ptp(box, axis=0).argmax(), np.stack([box, box])
    parts[0, 1, axis] = parts[1, 0, axis] = box[:, axis].mean()
    return parts


def frames_around(point: Any, directions: Any) -> Frame | list[Frame]:
    """The axes are the directions, made orthonormal in turn. A stack of points gives a frame for each."""
    vectors = _read_inputs(directions, "Direction", "slice_around needs {} to {} directions of one shape", 1)
    shape, count = vectors[0].shape, len(vectors)
    origins = _read_input(point, "point")
    if shape not in (origins.shape, origins.shape[1:]) or not _is_finite(origins):
        raise InputError(
            f"Got a point of shape {origins.shape} and directions of shape {(count, *shape)}, but expected a "
            "finite input, or a stack of those, and directions of shape (k, *input_shape)."
        )
    if count > vectors[0].size or not _is_finite(axes := _worked_out(_along, vectors)):
        raise InputError(
            f"The directions span fewer than {count} dimensions, to rounding. Give others, or fewer."
        )
    frames = [Frame(own, axes, np.zeros((1, count))) for own in origins.reshape(-1, *shape)]
    return frames[0] if origins.shape == shape else frames


def frame_through(points: Any) -> Frame:
    """The first axis runs from the first point to the second, and each later one toward the next point."""
    inputs = _read_inputs(points, "Point", "slice_through needs {} to {} inputs of one shape", 2)
    count = len(inputs)
    if count - 1 > inputs[0].size or not _is_finite((frame := _worked_out(_through, inputs)).axes):
        fault = {2: "equal", 3: "collinear", 4: "coplanar"}.get(count, "affinely dependent")
        raise InputError(
            f"The {count} points are {fault}, to rounding, so they span fewer than {count - 1} "
            "dimensions. Give other points, or fewer."
        )
    return frame


def _worked_out(function: Callable[[Any], Any], inputs: list[Any]) -> Any:
    """`function` takes the inputs as one float64 array."""
    if has_traced(inputs):
        return in_float64(_on_a_stack, carried(inputs), apply=function)
    return function(np.stack(inputs))


def _on_a_stack(inputs: list[Any], *, apply: Callable[[Any], Any]) -> Any:
    return apply(jnp.stack(widened(inputs)))


def _along(vectors: Float[Any, "d *input"]) -> Float[Any, "d *input"]:
    """The axes are NaN if there are too few dimensions, here and in `_through`."""
    flat = vectors.reshape(len(vectors), -1)
    axes, is_flat = _orthonormal(flat, _noise(flat))
    return namespace(axes).where(is_flat, np.nan, axes).reshape(vectors.shape)


def _through(inputs: Float[Any, "points *input"]) -> Frame:
    xp = namespace(inputs)
    flat, shape = inputs.reshape(len(inputs), -1), inputs.shape[1:]
    axes, is_flat = _orthonormal(flat[1:] - flat[0], _noise(flat).max())
    origin = flat.mean(0)
    anchors = xp.where(is_flat, np.eye(len(flat), len(axes)), (flat - origin) @ axes.T)
    return Frame(origin.reshape(shape), xp.where(is_flat, np.nan, axes).reshape(-1, *shape), anchors)


def _orthonormal(vectors: Float[Any, "d n"], noise: Any) -> tuple[Float[Any, "d n"], Bool[Any, ""]]:
    """Also whether one is within the noise of the span of those before it.

    Other vectors then take their place, so that no derivative is NaN.
    """
    xp = namespace(vectors)
    is_flat = xp.asarray((abs(xp.diag(xp.linalg.qr(vectors.T)[1])) <= noise).any())
    q, r = xp.linalg.qr(xp.where(is_flat, xp.eye(*vectors.shape), vectors).T)
    return (q * xp.sign(xp.diag(r))).T, is_flat


def _noise(vectors: Float[Any, "d n"]) -> Float[Any, " d"]:
    xp = namespace(vectors)
    is_single = (vectors == vectors.astype(np.float32)).all()
    return xp.where(is_single, _FLAT, 1e-12) * xp.linalg.norm(vectors, axis=1)


def _is_finite(array: Any) -> bool:
    """A traced one counts as finite here, and is flagged when it is used."""
    return is_traced(array) or bool(np.isfinite(array).all())


def _read_input(value: Any, name: str) -> Any:
    if not has_traced(value):
        return as_numpy(value, name).astype(np.float64)
    return read_weights(jnp.asarray(value), name)


def _read_inputs(points: Any, name: str, needs: str, least: int) -> list[Any]:
    most = least - 1 + _MAX_AXES
    expected = needs.format(least, most)
    if not isinstance(points, list | tuple):
        points = _read_input(points, f"{name.lower()}s")
        points = points if points.ndim else points[None]
    if not least <= len(points) <= most:
        raise InputError(f"{expected}, but got {len(points)}.")
    inputs = [_read_input(point, f"{name} {i}") for i, point in enumerate(points)]
    if len({point.shape for point in inputs}) > 1 or inputs[0].ndim == 0 or inputs[0].size == 0:
        raise InputError(f"{expected}, but got the shapes {[point.shape for point in inputs]}.")
    if not all(map(_is_finite, inputs)):
        raise InputError(f"{expected}, all finite, but they hold NaN or infinity.")
    return inputs
