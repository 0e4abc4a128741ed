"""Orthonormal coordinates on the line, plane or space through a few inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy
from jaxpoly._layers.labels import Chain

# Directions shorter than this, relative to the points' size, are float32 rounding and not data.
_FLAT = 4 * float(np.finfo(np.float32).eps)
_MAX_AXES = 10  # The most that a complex can have.


class Frame(NamedTuple):
    """The input at coordinates c is `origin + c @ axes`. `anchors` are the defining points' coordinates."""

    origin: Float[np.ndarray, "*input"]
    axes: Float[np.ndarray, "d *input"]
    anchors: Float[np.ndarray, "points d"]


class Patch(Frame):
    """A frame on which a model is wanted only within a box of coordinates, its `bounds`.

    A reader that is given one leaves `read_another` on it, which needs no second look at the model's graph.
    """

    bounds: Float[np.ndarray, "2 d"]
    read_another: Callable[["Patch"], Chain] | None = None


def within(frame: Frame, bounds: Float[np.ndarray, "2 d"] | None = None) -> Frame:
    """A `Patch`, if the bounds are finite."""
    if bounds is None or not np.isfinite(bounds).all():
        return frame
    patch = Patch(*frame)
    patch.bounds = bounds
    return patch


def halves(box: Float[np.ndarray, "2 d"]) -> Float[np.ndarray, "2 2 d"]:
    """Cut across its longest side."""
    axis, parts = np.ptp(box, axis=0).argmax(), np.stack([box, box])
    parts[0, 1, axis] = parts[1, 0, axis] = box[:, axis].mean()
    return parts


def frames_around(point: Any, directions: Any) -> Frame | list[Frame]:
    """The axes are the directions, made orthonormal in turn. A stack of points gives a frame for each."""
    vectors = _read_inputs(directions, "Direction", "slice_around needs {} to {} directions of one shape", 1)
    shape, count = vectors.shape[1:], len(vectors)
    origins = as_numpy(point, "point").astype(np.float64)
    if shape not in (origins.shape, origins.shape[1:]) or not np.isfinite(origins).all():
        raise InputError(
            f"Got a point of shape {origins.shape} and directions of shape {vectors.shape}, but expected a "
            "finite input, or a stack of those, and directions of shape (k, *input_shape)."
        )
    flat = vectors.reshape(count, -1)
    if (axes := _orthonormal(flat, _noise(flat))) is None:
        raise InputError(
            f"The directions span fewer than {count} dimensions, to rounding. Give others, or fewer."
        )
    frames = [
        Frame(own, axes.reshape(vectors.shape), np.zeros((1, count))) for own in origins.reshape(-1, *shape)
    ]
    return frames[0] if origins.shape == shape else frames


def frame_through(points: Any) -> Frame:
    """The first axis runs from the first point to the second, and each later one toward the next point."""
    inputs = _read_inputs(points, "Point", "slice_through needs {} to {} inputs of one shape", 2)
    flat = inputs.reshape(len(inputs), -1)
    if (axes := _orthonormal(flat[1:] - flat[0], _noise(flat).max())) is None:
        fault = {2: "equal", 3: "collinear", 4: "coplanar"}.get(len(flat), "affinely dependent")
        raise InputError(
            f"The {len(flat)} points are {fault}, to rounding, so they span fewer than {len(flat) - 1} "
            "dimensions. Give other points, or fewer."
        )
    origin, shape = flat.mean(0), inputs.shape[1:]
    return Frame(origin.reshape(shape), axes.reshape(-1, *shape), (flat - origin) @ axes.T)


def _orthonormal(vectors: Float[np.ndarray, "d n"], noise: Any) -> Float[np.ndarray, "d n"] | None:
    """None if one of them is within the noise of the span of those before it."""
    q, r = np.linalg.qr(vectors.T)
    heights = np.diag(r)
    if len(heights) < len(vectors) or (np.abs(heights) <= noise).any():
        return None
    return (q * np.sign(heights)).T


def _noise(vectors: Float[np.ndarray, "d n"]) -> Float[np.ndarray, " d"]:
    is_single = np.array_equal(vectors, vectors.astype(np.float32))
    return (_FLAT if is_single else 1e-12) * np.linalg.norm(vectors, axis=1)


def _read_inputs(points: Any, name: str, needs: str, least: int) -> Float[np.ndarray, "points *input"]:
    most = least - 1 + _MAX_AXES
    expected = needs.format(least, most)
    if not isinstance(points, list | tuple):
        points = np.atleast_1d(as_numpy(points, f"{name.lower()}s"))
    if not least <= len(points) <= most:
        raise InputError(f"{expected}, but got {len(points)}.")
    inputs = [as_numpy(point, f"{name} {i}").astype(np.float64) for i, point in enumerate(points)]
    if len({point.shape for point in inputs}) > 1 or inputs[0].ndim == 0 or inputs[0].size == 0:
        raise InputError(f"{expected}, but got the shapes {[point.shape for point in inputs]}.")
    if not np.isfinite(inputs).all():
        raise InputError(f"{expected}, all finite, but they hold NaN or infinity.")
    return np.stack(inputs)
