"""Orthonormal coordinates on the line, plane or space through a few inputs."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._layers.arrays import as_numpy

# Directions shorter than this, relative to the points' size, are float32 rounding and not data.
_FLAT = 4 * float(np.finfo(np.float32).eps)
_MAX_POINTS = 11  # They span 10 dimensions, the most that a complex can have.


class Frame(NamedTuple):
    """The input at coordinates c is `origin + c @ axes`. `anchors` are the defining points' coordinates."""

    origin: Float[np.ndarray, "*input"]
    axes: Float[np.ndarray, "d *input"]
    anchors: Float[np.ndarray, "points d"]


def frame_through(points: Any) -> Frame:
    """The first axis runs from the first point to the second, and each later one toward the next point."""
    inputs = _read_inputs(points)
    flat = inputs.reshape(len(inputs), -1)
    q, r = np.linalg.qr((flat[1:] - flat[0]).T)
    heights = np.diag(r)
    single = np.array_equal(flat, flat.astype(np.float32))
    noise = (_FLAT if single else 1e-12) * np.linalg.norm(flat, axis=1).max()
    if len(heights) < len(flat) - 1 or (np.abs(heights) <= noise).any():
        fault = {2: "equal", 3: "collinear", 4: "coplanar"}.get(len(flat), "affinely dependent")
        raise InputError(
            f"The {len(flat)} points are {fault}, to rounding, so they span fewer than {len(flat) - 1} "
            "dimensions. Give other points, or fewer."
        )
    axes, origin = (q * np.sign(heights)).T, flat.mean(0)
    shape = inputs.shape[1:]
    return Frame(origin.reshape(shape), axes.reshape(-1, *shape), (flat - origin) @ axes.T)


def _read_inputs(points: Any) -> Float[np.ndarray, "points *input"]:
    expected = f"slice_through needs 2 to {_MAX_POINTS} inputs of one shape"
    if not isinstance(points, list | tuple):
        points = np.atleast_1d(as_numpy(points, "points"))
    if not 2 <= len(points) <= _MAX_POINTS:
        raise InputError(f"{expected}, but got {len(points)}.")
    inputs = [as_numpy(point, f"Point {i}").astype(np.float64) for i, point in enumerate(points)]
    if len({point.shape for point in inputs}) > 1 or inputs[0].ndim == 0 or inputs[0].size == 0:
        raise InputError(f"{expected}, but got the shapes {[point.shape for point in inputs]}.")
    if not np.isfinite(inputs).all():
        raise InputError(f"{expected}, all finite, but they hold NaN or infinity.")
    return np.stack(inputs)
