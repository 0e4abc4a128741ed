"""Choosing where a Keras model is read: in this process if its back end allows that, or else in a worker."""

import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._layers.labels import Chain
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder import HEADS, MismatchError, check_layers, unreadable
from jaxpoly._readers.keras_models.native import BACK_ENDS, feed_of, read_natively
from jaxpoly._readers.keras_models.saved import load, require_loadable
from jaxpoly._readers.keras_models.worker import read_in_worker
from jaxpoly._readers.options import Options
from jaxpoly._readers.translation.batches import in_batches


def is_keras_model(value: Any) -> bool:
    layer = getattr(sys.modules.get("keras"), "Layer", None)
    return layer is not None and isinstance(value, layer)


def read_keras_file(path: Path, options: Options) -> Chain:
    if find_spec("keras") is None:
        raise InputError(
            f"'{path}' is a Keras file, and reading it needs Keras 3. Install the keras package."
        )
    require_loadable(path)
    return read_natively(load(path), options) if _back_end() in BACK_ENDS else read_in_worker(path, options)


def read_keras_model(model: Any, options: Options) -> Chain:
    if _back_end() in BACK_ENDS:
        return read_natively(model, options)
    shape = feed_of(model, options).shape
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(path)
            layers = read_in_worker(path, options._replace(input_shape=shape[1:]))
        except TooLargeError:
            raise
        except Exception as error:  # Saving runs the user's get_config, which may raise anything.
            if isinstance(error, InputError) and str(path) not in str(error):
                raise
            raise unreadable(
                f"on the {_back_end()} back end it is read from a saved copy, which must consist of Keras's "
                "own layers, with no Lambda",
                "Set KERAS_BACKEND=jax before importing Keras, and any layer made of keras.ops can be read.",
            ) from error
    _check(model, layers, options)
    return layers


def _back_end() -> str | None:
    """The one that Keras has, or is sure to take when it is imported."""
    keras = sys.modules.get("keras")
    return keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")


def _check(model: Any, layers: list[Layer], options: Options) -> None:
    """The worker has checked the layers against its copy. This checks them against the model itself."""
    original = in_batches(lambda x: model(x, training=False), feed_of(model, options))
    eps = float(max(jnp.finfo(model.compute_dtype).eps, np.finfo(np.float32).eps))
    failures = []
    for head in (None, *HEADS) if options.logits else (None,):
        try:
            return check_layers(layers, original, eps=eps, head=head, frame=options.frame)
        except MismatchError as error:
            failures.append(error)
    raise failures[0]
