"""Reading a Keras model in this process if its back end allows that, or else in a worker that runs on JAX.

A process chooses its back end once, when it imports Keras. So a worker reads a model on TensorFlow, and it
reads a file for a program that has yet to import Keras, which keeps its choice.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpoly._errors import InputError, JaxpolyError, TooLargeError
from jaxpoly._layers.labels import Chain
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.builder import HEADS, MismatchError, check_layers, read_function, unreadable
from jaxpoly._readers.keras_models.saved import load, require_loadable
from jaxpoly._readers.options import GIVE_SHAPE, Feed, Options, find_feed
from jaxpoly._readers.torch_models import read_torch_model
from jaxpoly._readers.translation.batches import in_batches

_BACK_ENDS = ("jax", "torch")  # Those whose own reader can follow a Keras model.


def is_keras_model(value: Any) -> bool:
    layer = getattr(sys.modules.get("keras"), "Layer", None)
    return layer is not None and isinstance(value, layer)


def read_keras_file(path: Path, options: Options) -> Chain:
    if find_spec("keras") is None:  # It is not imported here, since that would choose its back end.
        raise ImportError("No module named 'keras'")
    require_loadable(path)
    if _back_end() in _BACK_ENDS:
        return _read_natively(load(path), options)
    return _read_in_worker(path, options)


def read_keras_model(model: Any, options: Options) -> Chain:
    if _back_end() in _BACK_ENDS:
        return _read_natively(model, options)
    shape = _feed_of(model, options).shape
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(path)
            layers = _read_in_worker(path, options._replace(input_shape=shape[1:]))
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


def _read_natively(model: Any, options: Options) -> Chain:
    import keras

    shape = _feed_of(model, options).shape
    if keras.backend.backend() == "torch":
        return read_torch_model(model, options._replace(input_shape=shape[1:]))
    # A model whose one input is in a list or a dict warns when it is given the bare array.
    with warnings.catch_warnings(action="ignore"):
        return read_function(partial(model, training=False), shape, options)


def _feed_of(model: Any, options: Options) -> Feed:
    if not model.built:
        raise InputError(f"The Keras model '{model.name}' has no weights yet. Build, load or train it first.")
    inputs = getattr(model, "inputs", None) or ()
    outputs = getattr(model, "outputs", None) or ()
    if len(inputs) > 1 or len(outputs) > 1:
        raise unreadable(
            f"it has {len(inputs)} inputs and {len(outputs)} outputs, and not one of each",
            "Make a keras.Model with one input, and the output that you want to analyse.",
        )
    # A subclassed model remembers only the shape that it was built for.
    shape = inputs[0].shape if inputs else (model.get_build_config() or {}).get("input_shape")
    if shape is not None:
        return find_feed((None, *shape[1:]), options.input_shape, first_output_axis=None)
    if options.input_shape is None:
        raise InputError(f"The Keras model '{model.name}' does not show the shape of its input. {GIVE_SHAPE}")
    return Feed((1, *options.input_shape))


def _read_in_worker(path: Path, options: Options) -> Chain:
    """Raises the worker's own error, or a `RuntimeError` if it failed in some other way."""
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        # Only our two processes can reach this pickle. Standard output would hold whatever Keras prints.
        answer = Path(folder, "answer")
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        request = pickle.dumps((path, options, answer))
        done = subprocess.run(command, input=request, env=os.environ | settings, capture_output=True)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"Keras stopped with status {done.returncode}: {last_line}")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def serve() -> None:
    """The worker's side."""
    path, options, answer = pickle.load(sys.stdin.buffer)
    result: Chain | Exception
    try:
        result = _read_natively(load(path), options)
    except Exception as error:  # Unpickling one of Keras's own errors would import Keras.
        result = error if isinstance(error, JaxpolyError) else RuntimeError(str(error))
    answer.write_bytes(pickle.dumps(result))


def _check(model: Any, layers: list[Layer], options: Options) -> None:
    """The worker has checked the layers against its copy. This checks them against the model itself."""
    original = in_batches(lambda x: model(x, training=False), _feed_of(model, options))
    eps = float(max(jnp.finfo(model.compute_dtype).eps, np.finfo(np.float32).eps))
    failures = []
    for head in (None, *HEADS) if options.logits else (None,):
        try:
            return check_layers(layers, original, eps=eps, head=head, frame=options.frame)
        except MismatchError as error:
            failures.append(error)
    raise failures[0]
