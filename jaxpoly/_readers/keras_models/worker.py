"""Reading a Keras file in a second process, which runs Keras on JAX.

A process chooses its back end once, when it imports Keras. So this is how a model on TensorFlow is read, and
how a file is read without choosing for a program that has yet to import Keras. The two processes exchange
arrays and JSON through a folder.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from jaxpoly._errors import InputError, TooLargeError
from jaxpoly._layers.frame import BoundedFrame, Frame, within
from jaxpoly._layers.labels import Chain, as_table, from_table
from jaxpoly._layers.layer import Layer
from jaxpoly._readers.keras_models.native import read_natively
from jaxpoly._readers.keras_models.saved import load
from jaxpoly._readers.options import Options, read_options

_ERRORS = {"InputError": InputError, "MismatchError": InputError, "TooLargeError": TooLargeError}


def read_in_worker(path: Path, options: Options) -> Chain:
    """Raises the worker's own error, or a `RuntimeError` if it failed in some other way."""
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        request = {"path": str(path), "input_shape": options.input_shape, "logits": options.logits}
        (folder / "request.json").write_text(json.dumps(request))
        bounds = [options.frame.bounds] if isinstance(options.frame, BoundedFrame) else []
        np.savez(folder / "frame.npz", *options.frame or (), *bounds)
        command = [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve({name!r})"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True)
        if (folder / "error.json").exists():
            kind, message = json.loads((folder / "error.json").read_text())
            raise _ERRORS.get(kind, RuntimeError)(message)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"Keras stopped with status {done.returncode}: {last_line}")
        arrays = _arrays(folder / "layers.npz")
        labels = from_table(json.loads((folder / "labels.json").read_text()))
    return Chain((Layer(*arrays[i : i + 3]) for i in range(0, len(arrays), 3)), labels)


def serve(name: str) -> None:
    """The worker's side."""
    folder = Path(name)
    request = json.loads((folder / "request.json").read_text())
    parts = _arrays(folder / "frame.npz")
    frame = within(Frame(*parts[:3]), *parts[3:]) if parts else None
    options = read_options(request["input_shape"], request["logits"], frame)
    try:
        layers = read_natively(load(Path(request["path"])), options)
    except Exception as error:  # Whatever it is, the caller reports it.
        (folder / "error.json").write_text(json.dumps([type(error).__name__, str(error)]))
    else:
        np.savez(folder / "layers.npz", *(array for layer in layers for array in layer))
        table = {key: column.tolist() for key, column in as_table(layers.labels).items()}
        (folder / "labels.json").write_text(json.dumps(table))


def _arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as saved:
        return [saved[f"arr_{i}"] for i in range(len(saved))]
