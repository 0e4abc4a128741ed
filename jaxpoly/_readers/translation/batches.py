"""Reading one input's function from a graph, whatever size of batch the graph insists on."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from jaxpoly._errors import JaxpolyError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.builder import (
    MismatchError,
    Original,
    read_translation,
    unreadable,
)
from jaxpoly._readers.options import Feed, Options


def for_one_input(shape: Sequence[int], x: Any, batch: int) -> list[int]:
    """The new shape of `x`, which holds one input, in a graph that was exported for a batch of this size."""
    sizes = [int(size) for size in shape]
    if sizes and sizes[0] > 0 and sizes[0] % batch == 0 and prod(sizes) != x.size:
        sizes[0] //= batch
    return sizes


def read_graph(
    translation: Callable[[Any], Any],
    run: Callable[[np.ndarray], np.ndarray],
    feed: Feed,
    options: Options,
    eps: float,
) -> Chain:
    """Read the translation on one input, and check it against the model, which `run` calls on a batch."""
    try:
        return read_translation(translation, feed.shape, options, in_batches(run, feed), eps)
    except Exception as error:  # Shapes that were fixed for the batch can clash in any operator.
        if feed.batch == 1 or (isinstance(error, JaxpolyError) and not isinstance(error, MismatchError)):
            raise
        raise unreadable(
            f"it was exported for arrays of shape {feed.full_shape}, and does not treat each input of a "
            "batch alone, or has the batch's size built in",
            "Export it with a batch of one or a dynamic batch axis. If the whole array is one input, give "
            f"input_shape={feed.full_shape}, or --input-shape on the command line.",
        ) from error


def in_batches(run: Callable[[np.ndarray], np.ndarray], feed: Feed) -> Original:
    """`run` calls the model on one array. A batch that is too short is filled up with repeats."""

    def original(inputs: np.ndarray) -> np.ndarray:
        batches = (np.resize(inputs[i:], feed.full_shape) for i in range(0, len(inputs), feed.batch))
        outputs = [np.asarray(run(batch), np.float64).reshape(feed.batch, -1) for batch in batches]
        return np.concatenate(outputs)[: len(inputs)]

    return original
