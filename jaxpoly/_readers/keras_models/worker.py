"""Reading a Keras file in a second process, which runs Keras on JAX.

A process chooses its back end once, when it imports Keras. So this is how a model on TensorFlow is read, and
how a file is read without choosing for a program that has yet to import Keras.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from jaxpoly._errors import JaxpolyError
from jaxpoly._layers.labels import Chain
from jaxpoly._readers.keras_models.native import read_natively
from jaxpoly._readers.keras_models.saved import load
from jaxpoly._readers.options import Options


def read_in_worker(path: Path, options: Options) -> Chain:
    """Raises the worker's own error, or a `RuntimeError` if it failed in some other way."""
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        # Only our two processes can reach this pickle. Standard output would hold whatever Keras prints.
        answer = Path(folder, "answer")
        command = [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"]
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
        result = read_natively(load(path), options)
    except Exception as error:  # Unpickling one of Keras's own errors would import Keras.
        result = error if isinstance(error, JaxpolyError) else RuntimeError(str(error))
    answer.write_bytes(pickle.dumps(result))
