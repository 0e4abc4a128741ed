"""Checking layers against the model that they were read from."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._layers.frame import BoundedFrame, Frame
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder.heads import HEADS

# The model as its own library runs it: a row of outputs for each row of flattened inputs.
Original = Callable[[np.ndarray], np.ndarray]

# Two inputs on each of four lines through the origin. Each costs one call of the model.
_SCALES = np.array([[1e-3, -10], [1, -1], [300, -300], [1e6, -1e6]])
_TRIALS = 12  # Of simulated rounding, at each point.


class MismatchError(InputError):
    """The layers do not compute what the model does."""


def check_layers(
    layers: Sequence[Layer], original: Original, *, eps: float, head: str | None, frame: Frame | None
) -> None:
    """Refuse layers that differ from the model by more than its own rounding, on seeded inputs of all sizes.

    `eps` is the precision that the model computes in, and `head` names what the layers leave out of it.
    """
    rng = np.random.default_rng(0)
    scales = _SCALES if eps < 1e-6 else _SCALES.clip(-10, 10)  # Half precision soon overflows.
    points = scales.reshape(-1, 1) * rng.normal(size=(len(scales), len(layers[0].kernel))).repeat(2, 0)
    if frame is None:
        inputs = points = points.astype(np.float32).astype(np.float64)
    else:
        if isinstance(frame, BoundedFrame):
            points = rng.uniform(frame.bounds[0], frame.bounds[1], points[:4].shape)
        else:
            points = np.vstack([frame.anchors, points * np.abs(frame.anchors).max()])
        inputs = frame.origin.ravel() + points @ frame.axes.reshape(len(frame.axes), -1)
    with np.errstate(all="ignore"):
        expected = original(inputs)
        sizes = np.abs(points) if frame is None else np.abs(inputs).max(1, keepdims=True)
        runs = _run_with_noise(layers, points, sizes, eps)
        if head == "log_softmax":  # The logarithm of a probability that underflows is not accurate.
            head, expected = "softmax", np.exp(expected)
        actual, *noisy = runs if head is None else HEADS[head](runs)
    if actual.shape != expected.shape:
        difference = f"returns {expected.shape[1]} outputs where its traced operations give {actual.shape[1]}"
    else:
        tolerance = np.abs(noisy - actual).max(0) + 16 * eps * (head is not None)
        # Huge terms that cancel in the layers, as those of a mask may, must not excuse any difference.
        size = 1 + np.abs(expected) + np.abs(inputs).max(1, keepdims=True)
        tolerance = np.where(tolerance < 100 * size, tolerance, np.sqrt(eps) * size)
        if isinstance(frame, BoundedFrame):  # Most of what rounds in the model may be in no layer.
            tolerance += np.sqrt(eps) * (1 + np.abs(expected).max(1, keepdims=True))
        wrong = ~(np.abs(actual - expected) <= tolerance)
        if (finite := np.isfinite(expected).all(1)).any():  # Far out, the model may overflow.
            wrong[~finite] = False
        if not wrong.any():
            return
        difference = f"returns {expected[wrong][0]} where its traced operations give {actual[wrong][0]}"
    raise MismatchError(
        f"The model {difference}. It must be deterministic and finite, treat each input of a batch alone, "
        "and do the same when it is traced as when it is called."
    )


def _run_with_noise(
    layers: Sequence[Layer], points: Float[np.ndarray, "points d"], sizes: np.ndarray, eps: float
) -> Float[np.ndarray, "runs points outputs"]:
    """The outputs, and then those of runs in which every unit errs by far more than the model's rounding.

    Their spread is what rounding can do at that very point. Unlike a bound, it does not grow with depth.
    """
    rng = np.random.default_rng(1)

    def noise(size: np.ndarray) -> np.ndarray:
        # The absolute term is for constants of the model that cancel, and so are in no layer.
        errors = (eps ** (2 / 3) * size + 4 * eps) * rng.normal(size=(_TRIALS // 2, *size.shape))
        return np.concatenate([np.zeros((1, *size.shape)), errors, -errors])

    x = points + noise(np.broadcast_to(sizes, points.shape))
    for layer in layers:
        z = x @ layer.kernel + layer.bias
        terms = np.sqrt(np.nan_to_num(x[0] ** 2) @ layer.kernel**2)
        # A clamp at the least float overflows here, on the side where its neuron is flat.
        size = np.nan_to_num(terms + np.abs(z[0]))
        x = layer.activate(np.nan_to_num(z + noise(size)))
    return x
