"""Running another library's model on a few inputs, whatever size of batch it insists on."""

from collections.abc import Callable

import numpy as np

from jaxpoly._readers.builder import Original
from jaxpoly._readers.options import Feed


def in_batches(run: Callable[[np.ndarray], np.ndarray], feed: Feed) -> Original:
    """`run` calls the model on one array. A batch that is too short is filled up with repeats."""

    def original(inputs: np.ndarray) -> np.ndarray:
        batches = (np.resize(inputs[i:], feed.full_shape) for i in range(0, len(inputs), feed.batch))
        outputs = [np.asarray(run(batch), np.float64).reshape(feed.batch, -1) for batch in batches]
        return np.concatenate(outputs)[: len(inputs)]

    return original
