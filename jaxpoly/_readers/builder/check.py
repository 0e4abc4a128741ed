"""Checking layers against the model that they were read from."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from jaxpoly._errors import InputError
from jaxpoly._layers.frame import Frame
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder.heads import HEADS

# The model as its own library runs it: a row of outputs for each row of flattened inputs.
Original = Callable[[np.ndarray], np.ndarray]


class MismatchError(InputError):
    """The layers do not compute what the model does."""


def check_layers(
    layers: Sequence[Layer], original: Original, *, eps: float, head: str | None, frame: Frame | None
) -> None:
    """Refuse layers that differ from the model by more than its own rounding, on a few seeded inputs.

    `eps` is the precision that the model computes in, and `head` names what the layers leave out of it.
    """
    points = np.random.default_rng(0).normal(size=(6, len(layers[0].kernel)))
    points *= np.array([0, 0.1, 1, 1, 3, 10])[:, None]
    if frame is None:
        inputs = points = points.astype(np.float32).astype(np.float64)
    else:
        points = np.vstack([frame.anchors, points[:4] * np.abs(frame.anchors).max()])
        inputs = frame.origin.ravel() + points @ frame.axes.reshape(len(frame.axes), -1)
    expected = original(inputs)
    actual, size = _evaluate(layers, points, 16 * np.sqrt(eps) * np.abs(inputs).max())
    if head is not None:
        # No head magnifies the largest error of its logits more than twice.
        actual = HEADS[head](actual)
        size = 2 * size.max(1, keepdims=True)
    if actual.shape != expected.shape:
        difference = f"returns {expected.shape[1]} outputs where its traced operations give {actual.shape[1]}"
    else:
        wrong = ~(np.abs(actual - expected) <= np.sqrt(eps) * size + 16 * eps * np.abs(inputs).max())
        if not wrong.any():
            return
        difference = f"returns {expected[wrong][0]} where its traced operations give {actual[wrong][0]}"
    raise MismatchError(
        f"The model {difference}. It must be deterministic and finite, treat each input of a batch alone, "
        "and do the same when it is traced as when it is called."
    )


def _evaluate(
    layers: Sequence[Layer], x: Float[np.ndarray, "points d"], noise: float
) -> tuple[Float[np.ndarray, "points outputs"], Float[np.ndarray, "points outputs"]]:
    """The outputs, and the size of the terms that went into them, which sets the scale of their rounding."""
    variance = x**2 + noise**2
    for layer in layers:
        x = layer.activate(x @ layer.kernel + layer.bias)
        variance = variance @ layer.kernel**2 + layer.bias**2
        variance[:, : layer.neurons] *= np.maximum(layer.slopes**2, 1)
    return x, np.sqrt(variance)
